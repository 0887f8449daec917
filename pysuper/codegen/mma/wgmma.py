"""Products by warpgroups: the layouts that `wgmma` needs.

An instruction multiplies 64 x k by k x n, and each of four warps holds 16 rows just as `mma.sync` would. So
everything around a product is as on other GPUs. The first operand is read where a TMA copy left it, or comes
from registers. The second is read where a copy left it, or the threads write it to shared memory.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.layout.expr import Expr, total
from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread
from pysuper.codegen.mma import mma_sync
from pysuper.codegen.registers import Point, Tile, shifted
from pysuper.codegen.spelling import operand_type, size_of
from pysuper.ir.architecture import MmaInstruction

COLUMN_GROUP = 8  # of which a thread holds two
BAND_ROWS = 16  # that a warp has of one instruction


@dataclass(frozen=True)
class Side:
    """One warp's rows, columns or depth, as groups of the size that one instruction or fragment takes.

    The first axes give a group as many of their factors of two as it needs. What is left counts the groups.
    """

    inside: Mapping[int, int]  # of a group, along each axis
    groups: Mapping[int, int]

    @staticmethod
    def of(program: AnalyzedProgram, axes: Sequence[int], size: int) -> Side:
        inside, groups = {}, {}
        for axis in axes:
            share = program.axes[axis].tile // program.axes[axis].warps
            inside[axis] = gcd(share, size)
            groups[axis], size = share // inside[axis], size // inside[axis]
        return Side(inside, groups)

    @property
    def count(self) -> int:
        return prod(self.groups.values())

    @property
    def size(self) -> int:
        return self.count * prod(self.inside.values())

    def start(self, group: Expr, steps: Mapping[int, int]) -> dict[int, Expr]:
        """Where a group starts, if one takes so many `steps` along each axis."""
        found = {}
        for axis, count in self.groups.items():
            found[axis], group = group % count * steps.get(axis, 1), group // count
        return found

    def number(self, coordinates: Mapping[int, Expr]) -> Expr:
        """Of an element, in the instruction's order."""
        digits = [(coordinates[axis] % size, size) for axis, size in self.inside.items()]
        digits += [(coordinates[axis] // self.inside[axis], count) for axis, count in self.groups.items()]
        if all(size == 1 for size in list(self.inside.values())[1:]):  # the same, in fewer terms
            digits = [(coordinates[axis], self.inside[axis] * count) for axis, count in self.groups.items()]
        return total(digit * prod(size for _, size in digits[:at]) for at, (digit, _) in enumerate(digits))


@dataclass(frozen=True)
class Wgmma(mma_sync.Mma):
    instruction: MmaInstruction
    row_side: Side
    column_side: Side
    depth_side: Side
    first_load: int | None  # if it is read in place
    second_load: int | None
    is_paired: bool  # a thread's two terms of each step are neighbours, and not half a step apart

    @property
    def row(self) -> int:
        """The first axis of its rows."""
        return next(iter(self.row_side.groups))

    @property
    def column(self) -> int:
        return next(iter(self.column_side.groups))

    @property
    def steps(self) -> dict[int, int]:
        """A whole iteration is issued at once."""
        return {axis: spread.registers for axis, spread in self.depth.layout.spreads}

    def with_bands(self, digits: Sequence[Digit]) -> Wgmma:
        """With these digits numbering the bands of its one axis of rows."""
        rows = Layout.of({self.row: Spread.of([Digit(8, 4), Digit(2), *digits])})
        return replace(self, a=self.a._replace(layout=self.a.layout | rows), result=self.result | rows)

    def sum_at(self, band: Expr, at: Expr) -> Point:
        """The register of a band's result, by its number in the instruction's order."""
        point = self.row_side.start(band, self.rows.covered) | self.column_side.start(
            at // 4, self.columns.covered
        )
        for (steps,), bit in ((self.rows.bits, at // 2 % 2), (self.columns.bits, at % 2)):
            point = shifted(point, {axis: bit * each for axis, each in steps.items()})
        return point

    def words(self, first: Tile, band: Expr, step: Expr) -> str:
        """Of the first operand, that one instruction takes from a thread."""
        start = self.row_side.start(band, self.rows.covered) | self.depth_side.start(step, self.depth.covered)
        here: dict[int, int] = {}
        halves, downs = (here, self.depth.bits[-1]), (here, self.rows.bits[0])
        return ", ".join(first.word(shifted(shifted(start, down), half)) for half in halves for down in downs)


def arrange(
    program: AnalyzedProgram,
    id: int,
    sides: mma_sync.Sides,
    instruction: MmaInstruction,
    paired: Collection[int],
) -> Wgmma:
    """The side that the warps divide gives the rows. A load that is read in place orders its own axes."""
    value, warps = program.values[id], program.threads // LANES
    order = [0, 1]
    if all(program.axes[axis].warps == 1 for axis in sides.rows):
        sides = sides._replace(rows=sides.columns, columns=sides.rows)
        order.reverse()
    first, second = (
        program.operand_load(value.args[at]) if at in value.from_shared else None for at in order
    )
    dtype = operand_type(value.unit)
    per_word = 4 // size_of(dtype)
    depth = sorted(sides.depth, key=lambda axis: program.axes[axis].tile % (8 * per_word) != 0)
    depth.sort(key=lambda axis: program.axes[axis].tile % per_word != 0)
    sides = sides._replace(depth=depth)
    if second is not None:
        own = (program.loads if second in program.block_scales else program.panels)[second].tiles
        sides = sides._replace(
            columns=[axis for axis in own if axis in sides.columns],
            depth=[axis for axis in own if axis in depth],
        )
    is_paired = per_word == 1 and sides.depth[0] in paired and program.axes[sides.depth[0]].tile % 8 == 0
    is_paired &= first is None and second is None
    operands = {value.args[at]: program.value_axes[value.args[at]] for at in order}
    found = mma_sync.arrange(program.axes, sides, operands, dtype, sides.depth[:1] if is_paired else ())
    assert found, "whatever fits wgmma fits mma.sync"
    rows = Side.of(program, sides.rows, BAND_ROWS)
    arranged = Wgmma(
        **vars(found),
        instruction=instruction,
        row_side=rows,
        column_side=Side.of(program, sides.columns, COLUMN_GROUP),
        depth_side=Side.of(program, sides.depth, 8 * per_word),
        first_load=first,
        second_load=second,
        is_paired=is_paired,
    )
    # With one axis of rows, each band of a warpgroup is 64 rows in a run.
    return arranged.with_bands([Digit(warps, LANES), Digit(rows.count)]) if len(sides.rows) == 1 else arranged
