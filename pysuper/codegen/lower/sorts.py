"""Sorts of a whole axis. The keys are sorted in shared memory, and read there by rank, in any layout."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pysuper.codegen.context import Context
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.banks import BANK_BYTES
from pysuper.codegen.layout.expr import Expr, at_positions
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Allocation, Assign, Call
from pysuper.codegen.lower.assign import Arrangement
from pysuper.codegen.registers import Tile
from pysuper.codegen.spelling import c_type, size_of
from pysuper.ir.records import Value

BUSY_THREADS = 128  # these keep an SM busy, and with more keys each they make fewer passes
FEWEST_HELD_BITS, MOST_HELD_BITS = 2, 4  # a thread holds 4 to 16 keys in each pass


@dataclass(frozen=True)
class _Keys:
    allocation: Allocation
    c_type: str
    held_bits: int
    row_bits: int
    rows: Mapping[int, int]  # the tile of each of the operand's other axes

    def row_start(self, coordinates: Mapping[int, Expr]) -> Expr:
        row = Expr()
        for axis, tile in self.rows.items():
            row = row * tile + coordinates[axis]
        return row * 2**self.row_bits


class Sorts:
    def __init__(
        self, context: Context, arrangement: Arrangement, tile_of: Callable[[int, Layout], Tile]
    ) -> None:
        self._context, self._program, self._arrangement = context, context.program, arrangement
        self._tile_of = tile_of
        self._sorted: dict[tuple[str, int, int], _Keys] = {}  # values that differ only in rank share these

    def tile(self, id: int, layout: Layout) -> Tile:
        context, value = self._context, self._program.values[id]
        source = (value.kind, value.args[0], value.over[0])
        if source not in self._sorted:
            with context.inside(context.frame_of(value.args[0])):
                self._sorted[source] = self._sort(id)
        keys = self._sorted[source]
        tile = Tile(context.name(id), value.dtype, context.region(layout)).declare(context.code)
        body, point = tile.region.visit(context.code)
        place = keys.row_start(tile.region.coordinates(point))
        rank = at_positions(value.index[0], context.positions(layout, point))
        is_inside = rank.span[0] >= 0 and rank.span[1] < 2**keys.row_bits
        wrapped = place + (rank if is_inside else rank % 2**keys.row_bits)
        key = f"ps::key_at<{keys.c_type}, {keys.held_bits}>({keys.allocation.name}, {wrapped})"
        function = "position_in" if value.kind == "argsort" else f"from_ordinal<{c_type(value.dtype)}>"
        body.add(Assign(tile.cell(point), f"ps::{function}({key})", reads=[keys.allocation]))
        return tile

    def _sort(self, id: int) -> _Keys:
        context, program, value = self._context, self._program, self._program.values[id]
        (operand,), (axis,) = value.args, value.over
        axes, key_bytes = program.value_axes[operand], _key_bytes(value, program.values[operand].dtype)
        rows = {each: program.axes[each].tile for each in axes if each != axis}
        count, row_bits = program.elements(rows), (program.axes[axis].tile - 1).bit_length()
        per_thread = (count << row_bits) // min(program.threads, BUSY_THREADS)
        held_bits = min(max(per_thread.bit_length() - 1, FEWEST_HELD_BITS), MOST_HELD_BITS, row_bits)
        size = -(-(count << row_bits) // 32) * 32 * key_bytes
        keys = _Keys(
            Allocation(context.name(id, "keys"), -(-size // BANK_BYTES) * BANK_BYTES),
            "unsigned" if key_bytes == 4 else "unsigned long long",
            held_bits,
            row_bits,
            rows,
        )

        source = self._tile_of(
            operand, self._arrangement.natural(operand) or self._arrangement.coalesced(axes)
        )
        body, point = source.region.visit(context.code.when(source.layout.first_copy(program.threads)))
        coordinates = source.region.coordinates(point)
        element = f"({c_type(source.dtype)})({source.element(point)})"
        key = f"ps::ordinal({element})"
        if value.kind == "argsort":
            key = f"ps::stable_key<{keys.c_type}>({element}, {coordinates[axis]})"
        name, touched = keys.allocation.name, [keys.allocation]
        place = keys.row_start(coordinates) + coordinates[axis]
        body.add(Call(f"ps::write_key<{keys.c_type}, {held_bits}>", [name, str(place), key], writes=touched))
        sizes = (held_bits, count, row_bits, program.axes[axis].extent, program.threads)
        function = f"ps::sort_rows<{keys.c_type}, {', '.join(map(str, sizes))}>"
        context.code.add(Call(function, [name], reads=touched, writes=touched))
        return keys


def _key_bytes(sort: Value, dtype: str) -> int:
    """Half of the key of an `argsort` is its position."""
    wanted = size_of(dtype) * (2 if sort.kind == "argsort" else 1)
    if wanted > 8:
        raise Unsupported("algebra", f"a block has no argsort of {dtype}")
    return max(wanted, 4)
