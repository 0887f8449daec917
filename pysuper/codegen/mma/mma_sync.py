"""Products on the tensor cores: the layouts that `mma.sync` needs, and the loops that issue it.

An instruction multiplies a 16 x k tile by a k x 8 tile. Each side may be made of several axes: the bits of
the instruction's row, column and depth are assigned to the axes in turn, and what is left goes to registers
and then to warps. The accumulator's layout equals that of a first operand, so one product can feed the next.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Block, Call, Scope
from pysuper.codegen.registers import Packing, Point, Span, Tile, shifted
from pysuper.codegen.spelling import c_type, size_of
from pysuper.ir.records import Axis

# For each bit of a coordinate, least significant first: its weight in the lane's number, or 0 for a register.
_ROWS = (4, 8, 16, 0)
_PAIRED_ROWS = (0, 4, 8, 16)
_COLUMNS = (0, 1, 2)
_OPERAND_COLUMNS = (4, 8, 16)
_DEPTH_LANES = (1, 2)


class Operand(NamedTuple):
    id: int
    layout: Layout


class Scaled(NamedTuple):
    """What a block-scaled instruction has beside its operands."""

    function: str
    scales_at: Callable[[Point, Point], list[str]]  # from the first registers of both operands


class _Assigned(NamedTuple):
    layout: Layout
    bits: list[dict[int, int]]  # the step in register indices for each of the instruction's register bits

    @property
    def covered(self) -> dict[int, int]:
        """How many registers of each axis one instruction takes."""
        return {axis: 2 * step for bit in self.bits for axis, step in bit.items()}


@dataclass(frozen=True)
class Mma:
    a: Operand
    b: Operand
    result: Layout
    packing: Packing  # of both operands
    dtypes: tuple[str, ...]  # of each, since two FP8 operands may differ in format
    rows: _Assigned
    columns: _Assigned
    depth: _Assigned
    second: Mapping[int, int]  # registers to a step's second instruction, if it has two to read in wide loads

    @property
    def packings(self) -> list[Packing]:
        return [self.packing._replace(dtype=each) for each in self.dtypes]

    @property
    def steps(self) -> dict[int, int]:
        """How many registers of each reduced axis go into one step."""
        both = {axis: 2 * step for axis, step in self.second.items()}
        return {**dict.fromkeys(self.depth.layout.axes, 1), **self.depth.covered, **both}

    def multiply(
        self, block: Block, sums: Tile, a: Tile, b: Tile, depth: Point, scaled: Scaled | None = None
    ) -> None:
        """Adds to `sums` the product of one step of each operand, which starts at the registers `depth`."""
        block, half = block.unrolled("half", 2 if self.second else 1)
        depth = shifted(depth, {axis: half * step for axis, step in self.second.items()})
        function, word = f"ps::mma<{', '.join(map(c_type, dict.fromkeys(self.dtypes)))}>", Tile.word
        if self.packing.dtype == "float32":
            block, function, word = block.add(Scope()), "ps::mma_3xtf32", Tile.cell
            a, b = self._split(block, "a_halves", a, depth), self._split(block, "b_halves", b, depth)
        body, point = sums.region.visit(block, {**self.rows.covered, **self.columns.covered})
        (below,), (beside,), deeper = self.rows.bits, self.columns.bits, self.depth.bits[-1]
        in_a = {**point, **depth}
        in_b = {**in_a, **{axis: point[axis] // 2 for axis in beside}}
        arguments = [
            [
                sums.cell(shifted(shifted(point, row), column))
                for row in ({}, below)
                for column in ({}, beside)
            ],
            [word(a, shifted(shifted(in_a, row), half)) for half in ({}, deeper) for row in ({}, below)],
            [word(b, shifted(in_b, half)) for half in ({}, deeper)],
        ]
        if scaled:
            function = scaled.function
            arguments.append(scaled.scales_at(in_a, in_b))
        body.add(Call(function, [", ".join(group) for group in arguments], changes=[sums.name], lines="each"))

    def _split(self, block: Block, name: str, operand: Tile, depth: Point) -> Tile:
        """The TF32 halves of one instruction's depth of an operand."""
        window = {axis: Span(first, self.depth.covered.get(axis, 1)) for axis, first in depth.items()}
        halves = Tile(name, "3xtf32", replace(operand.region, window=window)).declare(block)
        return halves.assign(block, lambda _, point: f"ps::split({operand.word(point)})")


class Sides(NamedTuple):
    """The axes of a product. The first of each side takes the instruction's lowest bits."""

    rows: Sequence[int]
    columns: Sequence[int]
    depth: Sequence[int]
    batch: Sequence[int]


def arrange(
    axes: Sequence[Axis],
    sides: Sides,
    operands: Mapping[int, Sequence[int]],
    dtype: str,
    paired: Collection[int],
    fields: int | None = None,
) -> Mma | None:
    """The arrangement of a product, if its tiles fit the instruction. `operands` gives the axes of each.

    Rows and depth may be in any order. Along `paired` axes, a thread's two rows or words are neighbours.
    If the first operand is packed, with `fields` along an axis of the depth, a thread takes eight neighbours.
    """
    per_word = 4 // size_of(dtype)
    word = (0,) * (per_word.bit_length() - 1)
    ordered = sorted(
        sides.depth, key=lambda axis: (axes[axis].tile // axes[axis].warps % per_word != 0, axis != fields)
    )
    rows = _assign(axes, sides.rows, _PAIRED_ROWS if sides.rows[0] in paired else _ROWS)
    columns = _assign(axes, sides.columns, _COLUMNS)
    depth = _assign(
        axes, ordered, (*word, 0, *_DEPTH_LANES) if ordered[0] in paired else (*word, *_DEPTH_LANES, 0)
    )
    later: dict[int, int] = {}
    if ordered[0] == fields and (wide := _assign(axes, ordered, (*word, 0, 0, *_DEPTH_LANES))):
        depth, later = wide._replace(bits=wide.bits[:-1]), wide.bits[-1]
    operand_columns, batch = _assign(axes, sides.columns, _OPERAND_COLUMNS), _assign(axes, sides.batch, ())
    if not (rows and columns and depth and operand_columns and batch):
        return None
    if any(ordered[0] not in bit for bit in depth.bits[: len(word)]):
        return None
    # TF32 operands that are widened from 16 bits are read as many at a time as 16-bit ones.
    is_widened = per_word == 1 and ordered[0] in paired and depth.covered.keys() == {ordered[0]}
    if is_widened and not later and depth.layout[ordered[0]].registers % 4 == 0:
        later = depth.covered
    a, b = operands
    first = (rows.layout | depth.layout | batch.layout).only(operands[a])
    second = (operand_columns.layout | depth.layout | batch.layout).only(operands[b])
    return Mma(
        Operand(a, replace(first, word_order=(*rows.bits[0], *depth.bits[-1]))),
        Operand(b, replace(second, word_order=(*depth.bits[-1],))),
        rows.layout | columns.layout | batch.layout,
        Packing(dtype, ordered[0], per_word),
        (dtype, dtype),
        rows,
        columns,
        depth,
        later,
    )


def _assign(axes: Sequence[Axis], side: Sequence[int], weights: Sequence[int]) -> _Assigned | None:
    pending, spreads, bits = list(weights), {}, []
    for axis in side:
        left, digits, step = axes[axis].tile // axes[axis].warps, [], 1
        while pending and left % 2 == 0:
            digits.append(Digit(2, pending.pop(0)))
            left //= 2
            if not digits[-1].thread:
                bits.append({axis: step})
                step *= 2
        warps = Digit(axes[axis].warps, LANES * prod(each.warps for each in axes[:axis]))
        spreads[axis] = Spread.of([*digits, Digit(left), warps])
    return None if pending else _Assigned(Layout.of(spreads), bits)
