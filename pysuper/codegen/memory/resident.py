"""Resident loads: all the tiles that a loop walks are copied before it, and later loops read them there too.

for k in this block's run: copy x[m, k] to its own slot
wait;  barrier
for k: read slot k ...
for n: read slot n ...
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod

from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr, at_positions, variable
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Assign, Barrier, CommitCopies, Define, For, WaitCopies
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.memory.transfer import Transfer
from pysuper.codegen.registers import Tile


class ResidentRows:
    def __init__(self, context: Context) -> None:
        self._context, self._program = context, context.program
        self._copied: dict[Hashable, tuple[int, SharedTile]] = {}  # the first load of each row, and its tile

    def tile(self, id: int, layout: Layout, shared: SharedTile) -> SharedTile:
        """This iteration's. A row that no earlier loop has is copied in `layout`, to slots like `shared`."""
        context = self._context
        first, shared = self._copied.setdefault(self._row_of(id), (id, shared))
        if first == id:
            with context.inside(context.frames[0]):
                self._copy(id, layout, shared)
        size = shared.allocation.size // self._run(id)
        twins = dict(zip(self._axes(id), self._axes(first), strict=True))
        iteration = Expr()
        for axis in twins:
            iteration = iteration * self._program.axes[axis].tiles + context.origins[axis]

        def place(coordinates: Mapping[int, Expr]) -> Expr:
            return shared.place({twins.get(axis, axis): each for axis, each in coordinates.items()})

        return replace(shared, place=place, start=(iteration - context.rank * self._run(id)) * size)

    def _axes(self, id: int) -> tuple[int, ...]:
        return self._program.loops[self._program.scope[id]].axes

    def _iterations(self, id: int) -> int:
        return prod(self._program.axes[axis].tiles for axis in self._axes(id))

    def _run(self, id: int) -> int:
        """The iterations of one block."""
        is_divided = self._program.schedule.kind == "clustered"
        return -(-self._iterations(id) // (self._program.cluster if is_divided else 1))

    def _row_of(self, id: int) -> Hashable:
        """Equal for loads that touch the same tiles in the same order."""
        axes, load, own = self._program.axes, self._program.values[id], self._axes(id)
        positions = {
            axis: variable(f"pass{own.index(axis)}" if axis in own else f"axis{axis}", each.extent)
            for axis, each in enumerate(axes)
        }
        sizes = tuple((axes[axis].extent, axes[axis].tile) for axis in own)
        return load.buffer, sizes, tuple(at_positions(each, positions) for each in load.index)

    def _copy(self, id: int, layout: Layout, shared: SharedTile) -> None:
        context, run, count = self._context, self._run(id), self._iterations(id)
        name = context.names.fresh("slot")
        slot, size = variable(name, run), shared.allocation.size
        iteration = context.rank * run + slot
        more = f"{name} < {run}" + f" && {iteration} < {count}" * (iteration.span[1] >= count)
        body = context.frame.early.add(For(Define("int", {name: "0"}), more, [Assign(name, "1", "+")]))
        origins = dict(context.origins)
        first, *others = self._axes(id)
        for axis in reversed(others):
            iteration, origins[axis] = (
                iteration // self._program.axes[axis].tiles,
                iteration % self._program.axes[axis].tiles,
            )
        origins[first] = iteration

        shared.allocation.size *= run
        target = replace(shared, start=slot * size)
        transfer = Transfer(context, self._program.patches[id].access, layout)
        value = self._program.values[id]
        if value.copy.method == "cp.async":
            transfer.copy(body, target, origins)
            context.frame.early.add(CommitCopies())
            context.code.add(WaitCopies(0, completes=[shared.allocation]))
        else:
            tile = Tile(context.name(id, "in"), value.dtype, context.region(layout), transfer.packing)
            transfer.load(body, tile.declare(body), origins)
            target.write(body, tile)
        context.code.add(Barrier())
