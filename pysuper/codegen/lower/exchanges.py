"""Windows of a scan's states, as the hidden units of a recurrent network each need all the others.

A step begins by writing such a state to shared memory: in a cluster, to that of every block. Then comes one
barrier. The steps write two copies in turn, so no second barrier need keep a write from the reads before it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr, at_positions
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Barrier, Block, Call
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.registers import Tile
from pysuper.ir._core import Index
from pysuper.ir.records import Loop


class _Opening(NamedTuple):
    writes: Block  # before the barrier
    turn: Expr | None  # which copy a step uses


class Exchanges:
    def __init__(self, context: Context, state_of: Callable[[int], Tile]) -> None:
        self._context, self._program, self._state_of = context, context.program, state_of
        self._openings: dict[int, _Opening] = {}  # by the state, or its last value
        self._shared: dict[tuple[int, str], SharedTile] = {}

    def prepare(self) -> None:
        """No block may write to another that has not started."""
        if self._program.shares_states:
            self._barrier()

    def open_step(self, loop: Loop) -> None:
        if states := [carry.state for carry in loop.carries if self._windowed_axes(carry.state)]:
            turn = self._context.positions_of({})[loop.axes[0]] % 2
            self._openings |= dict.fromkeys(states, self._opening(turn))

    def tile(self, id: int, layout: Layout, dtype: str, pairs: int | None = None) -> Tile:
        """The state passes through shared memory as `dtype`."""
        context, window = self._context, self._program.values[id]
        (source,) = window.args
        with context.inside(context.frame_of(source)):
            if source not in self._openings:
                self._openings[source] = self._opening(None)
            if (source, dtype) not in self._shared:
                self._shared[source, dtype] = self._publish(source, dtype)
        shared = self._seen_at(
            self._shared[source, dtype], source, dict(zip(window.over, window.index, strict=True))
        )
        return shared.read(context.code, context.name(id), context.region(layout), pairs)

    def _opening(self, turn: Expr | None) -> _Opening:
        opening = _Opening(self._context.code.add(Block()), turn)
        self._barrier()
        return opening

    def _barrier(self) -> None:
        self._context.code.add(Call("ps::sync_cluster") if self._program.shares_states else Barrier())

    def _windowed_axes(self, source: int) -> dict[int, int]:
        """Each with its size, over the tiles of all the blocks."""
        program = self._program
        windows = (program.values[id] for id in program.scope if program.is_window_of_state(id))
        axes = sorted({axis for each in windows if each.args == (source,) for axis in each.over})
        return {axis: program.axes[axis].tiles * program.axes[axis].tile for axis in axes}

    def _seen_at(self, shared: SharedTile, source: int, indices: Mapping[int, Index]) -> SharedTile:
        """A position outside the state wraps around, since any value will do there."""
        sizes = self._windowed_axes(source)

        def place(coordinates: Mapping[int, Expr]) -> Expr:
            positions, own = self._context.positions_of(coordinates), dict(coordinates)
            for axis, size in sizes.items():
                position = at_positions(indices.get(axis, Index.axis(axis)), positions)
                low, high = position.span
                own[axis] = position if low >= 0 and high < size else (position - low // size * size) % size
            return shared.place(own)

        return replace(shared, place=place)

    def _publish(self, source: int, dtype: str) -> SharedTile:
        context, program, state = self._context, self._program, self._state_of(source)
        sizes = dict(reversed(self._windowed_axes(source).items()))
        sizes |= {axis: program.axes[axis].tile for axis in state.layout.axes if axis not in sizes}
        shared = SharedTile.padded(context, context.name(source, "tile"), dtype, sizes)
        block, turn = self._openings[source]
        if turn is not None:
            shared = replace(shared, start=turn * shared.allocation.size)
            shared.allocation.size *= 2
        context.reserve(shared.allocation)

        own = self._seen_at(shared, source, {})
        packed = replace(state, name=context.name(source, "packed"), packing=own.vectors(state.region))
        packed.declare(block).pack_from(block, state)
        own.write(block, packed, program.cluster if program.shares_states else 1)
        return shared
