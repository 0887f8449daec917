"""Windows of a tile. The tile is written to shared memory once, and each window is read from there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pysuper.codegen.context import Context
from pysuper.codegen.layout.banks import BANK_BYTES
from pysuper.codegen.layout.expr import Expr, at_positions
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Allocation, Assign, Call
from pysuper.codegen.lower.assign import Arrangement
from pysuper.codegen.registers import Tile
from pysuper.codegen.spelling import c_type, size_of


@dataclass(frozen=True)
class _Staged:
    allocation: Allocation
    c_type: str
    strides: Mapping[int, int]  # in elements
    first: int  # the place of the tile's first element

    def pointer(self, coordinates: Mapping[int, Expr]) -> str:
        place = sum((coordinates[axis] * stride for axis, stride in self.strides.items()), Expr(self.first))
        parts = [each.grouped for each in place.split() if each != Expr()]
        return " + ".join([f"ps::cells<{self.c_type}>({self.allocation.name})", *parts])


class Windows:
    def __init__(
        self, context: Context, arrangement: Arrangement, tile_of: Callable[[int, Layout], Tile]
    ) -> None:
        self._context, self._program, self._arrangement = context, context.program, arrangement
        self._tile_of = tile_of
        self._staged: dict[int, _Staged] = {}  # by the value that is read

    def tile(self, id: int, layout: Layout) -> Tile:
        context, value = self._context, self._program.values[id]
        (source,) = value.args
        if source not in self._staged:
            with context.inside(context.frame_of(source)):
                self._staged[source] = self._stage(source)
        staged = self._staged[source]
        tile = Tile(context.name(id), value.dtype, context.region(layout)).declare(context.code)
        body, point = tile.region.visit(context.code)
        positions = context.positions(layout, point)
        read = {
            axis: at_positions(index, positions) for axis, index in zip(value.over, value.index, strict=True)
        }
        pointer = staged.pointer(tile.region.coordinates(point) | read)
        body.add(Assign(tile.cell(point), f"*({pointer})", reads=[staged.allocation]))
        return tile

    def _stage(self, id: int) -> _Staged:
        context, program, dtype = self._context, self._program, self._program.values[id].dtype
        strides, count = dict[int, int](), 1
        for axis in self._arrangement.fastest_first(program.value_axes[id]):
            strides[axis], count = count, count * program.axes[axis].tile
        least, most = self._reach(id, strides)
        size = (max(most + 1, count) - least) * size_of(dtype)
        allocation = Allocation(context.name(id, "tile"), -(-size // BANK_BYTES) * BANK_BYTES)
        staged = _Staged(allocation, c_type(dtype), strides, -least)

        arrangement = self._arrangement
        source = self._tile_of(id, arrangement.natural(id) or arrangement.in_rows(program.value_axes[id]))
        body, point = source.region.visit(context.code.when(source.layout.first_copy(program.threads)))
        arguments = [staged.pointer(source.region.coordinates(point)), source.element(point)]
        body.add(Call(f"ps::write_cell<{staged.c_type}>", arguments, writes=[allocation]))
        for first, margin in (0, -least), (count - least, most + 1 - count):
            if margin > 0:
                clear = f"ps::clear_cells<{staged.c_type}, {margin}, {program.threads}>"
                cells = f"ps::cells<{staged.c_type}>({allocation.name}) + {first}"
                context.code.add(Call(clear, [cells], writes=[allocation]))
        return staged

    def _reach(self, id: int, strides: Mapping[int, int]) -> tuple[int, int]:
        """The places that any window reads. Past an axis's extent, they may lie outside the tile."""
        program = self._program
        padded, least, most = [axis.tiles * axis.tile for axis in program.axes], 0, 0
        for window in (each for each in program.values if each.kind == "window" and each.args == (id,)):
            spans = {axis: (0, program.axes[axis].tile - 1) for axis in strides}
            spans |= {axis: x.range(padded) for axis, x in zip(window.over, window.index, strict=True)}
            least = min(least, sum(spans[axis][0] * stride for axis, stride in strides.items()))
            most = max(most, sum(spans[axis][1] * stride for axis, stride in strides.items()))
        return least, most
