"""Tiles in shared memory, and the widest instructions that move them to and from a layout.

The instruction is found from the address alone: the address of a register is an `Expr`, and `ldmatrix` or
a vector fits when that expression has the shape that the instruction needs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from math import gcd
from operator import mul

from pysuper.codegen.analysis.access import VECTOR_BYTES
from pysuper.codegen.context import Context
from pysuper.codegen.layout.banks import BANK_BYTES, WORD_BYTES, Pattern
from pysuper.codegen.layout.expr import Expr, at_positions, total, variable
from pysuper.codegen.layout.layouts import LANE, LANES, Layout, thread_number
from pysuper.codegen.layout.panels import Panels
from pysuper.codegen.loop_ir.nodes import Allocation, Assign, Block, Call
from pysuper.codegen.registers import Packing, Point, RegisterSlice, Tile, shifted
from pysuper.codegen.spelling import c_type, is_float, size_of
from pysuper.ir._core import Index

_GIVER = variable(
    "giver", LANES
)  # a lane that gives `ldmatrix` an address, as against those that get its data
_ROW, _PAIR = variable("row", 8), variable("pair", 4)  # of an 8 x 8 matrix: lane = 4 * row + pair


@dataclass(frozen=True)
class SharedTile:
    context: Context
    allocation: Allocation
    dtype: str
    place: Callable[[Mapping[int, Expr]], Expr]  # from a tile's coordinates to an offset in elements
    pitch: int = 0  # the bytes in a row whose 16-byte chunks are swizzled, or 0
    start: Expr = field(default_factory=Expr)  # bytes into the allocation: the slot of a pipeline
    is_tma: bool = False  # swizzled as TMA copies do it

    @staticmethod
    def dense(
        context: Context,
        name: str,
        dtype: str,
        tiles: Mapping[int, int],
        reader: Layout,
        writer: Layout,
        pairs: int | None = None,
    ) -> SharedTile:
        """`tiles` lists the axes fastest first. Its swizzle is the one that costs these layouts the least."""
        plain = SharedTile._strided(context, name, dtype, tiles)
        strides = list(accumulate(tiles.values(), mul, initial=size_of(dtype)))
        rows = (stride * times for times in (1, 2, 4, 8, 16) for stride in [*strides[1:-1], BANK_BYTES])
        pitches = [row for row in dict.fromkeys(rows) if row % (2 * VECTOR_BYTES) == 0 and row < strides[-1]]
        patterns = [plain._pattern(reader, True, pairs), plain._pattern(writer, False)]
        pitch = min([0, *pitches], key=lambda pitch: sum(each.passes(pitch) for each in patterns))
        return replace(plain, pitch=pitch)

    @staticmethod
    def padded(
        context: Context, name: str, dtype: str, tiles: Mapping[int, int], across: int | None = None
    ) -> SharedTile:
        """Rows are an odd number of vectors instead. An address at any shift then only adds a constant.

        So is the stride of the axis `across`, for a reader whose lanes lie along that.
        """
        return SharedTile._strided(context, name, dtype, tiles, {*list(tiles)[1:2], across})

    @staticmethod
    def of_steps(context: Context, name: str, dtype: str, tiles: Mapping[int, int]) -> SharedTile:
        """For several steps of a scan. It has no swizzle, so each step's addresses only add a constant."""
        has_rows = len(tiles) > 2 or next(iter(tiles)) in context.program.steps
        return (SharedTile.padded if has_rows else SharedTile._strided)(context, name, dtype, tiles)

    @staticmethod
    def in_panels(
        context: Context, allocation: Allocation, dtype: str, panels: Panels, slot: Expr
    ) -> SharedTile:
        return SharedTile(context, allocation, dtype, panels.place, panels.swizzle, slot * panels.bytes, True)

    @staticmethod
    def _strided(
        context: Context, name: str, dtype: str, tiles: Mapping[int, int], odd: Collection[int | None] = ()
    ) -> SharedTile:
        strides, elements, vector = {}, 1, VECTOR_BYTES // size_of(dtype)
        for axis, tile in tiles.items():
            strides[axis] = elements + vector if axis in odd and elements % (2 * vector) == 0 else elements
            elements = strides[axis] * tile
        return SharedTile(
            context,
            Allocation(name, -(-elements * size_of(dtype) // BANK_BYTES) * BANK_BYTES),
            dtype,
            lambda coordinates: total(coordinates[axis] * stride for axis, stride in strides.items()),
        )

    def through(self, indices: Mapping[int, Index]) -> SharedTile:
        """The same memory, as a tile over the axes from which `indices` compute some of its own."""

        def place(coordinates: Mapping[int, Expr]) -> Expr:
            own = {axis: at_positions(index, coordinates) for axis, index in indices.items()}
            return self.place({**coordinates, **own})

        return replace(self, place=place)

    def at(self, fixed: Mapping[int, Expr]) -> SharedTile:
        """The part that has these coordinates."""
        return (
            replace(self, place=lambda coordinates: self.place({**fixed, **coordinates})) if fixed else self
        )

    def address(self, offset: Expr) -> str:
        """The byte address of the element at an offset."""
        offset *= size_of(self.dtype)
        varying, known = offset.split()
        parts = [self.allocation.name, *([] if self.start == Expr() else [str(self.start)])]
        if self.pitch and not self._swizzles_apart(varying, known):
            # The pattern repeats every eight rows, so such steps can share one swizzled address.
            far = Expr(0, tuple(each for each in known.terms if each[1] % (8 * self.pitch) == 0))
            if (offset - far).span[0] < 0:
                far = Expr()
            steps = [far.grouped] if far.terms else []
            return " + ".join([*parts, f"ps::swizzle<{self._swizzle}>({offset - far})", *steps])
        if varying.terms:
            text = f"ps::swizzle<{self._swizzle}>({varying})" if self.pitch else str(varying)
            is_of_thread = varying.variables <= thread_number(self.context.program.threads).variables
            parts.append(self.context.invariant(f"{self.allocation.name}_at", text) if is_of_thread else text)
        if known == Expr():
            return " + ".join(parts)
        if self.pitch:
            return f"ps::step<{self._swizzle}>({' + '.join(parts)}, {known})"
        return " + ".join([*parts, known.grouped])

    @property
    def _swizzle(self) -> str:
        return f"{self.pitch}, true" if self.is_tma else str(self.pitch)

    def _swizzles_apart(self, a: Expr, b: Expr) -> bool:
        """Whether adding two offsets carries nothing among the bits that the swizzle reads and changes."""
        if a.span[0] < 0 or b.span[0] < 0 or (a % self.pitch + b % self.pitch).span[1] >= self.pitch:
            return False
        columns, rows = (
            [each % gcd(self.pitch, BANK_BYTES) for each in (a, b)],
            [a // self.pitch % 8, b // self.pitch % 8],
        )
        return not any(x.possible_bits & y.possible_bits for x, y in (columns, rows))

    def _offset(self, region: RegisterSlice, point: Point) -> Expr:
        return self.place(region.coordinates(point))

    def _probe(self, region: RegisterSlice, axis: int | None, width: int) -> tuple[Expr, Expr]:
        """The offset of any register, and the variable that counts elements in a pack along `axis`."""
        element = variable("element", width)
        point = region.visit(Block(), {} if axis is None else {axis: width})[1]
        return self._offset(region, point if axis is None else shifted(point, {axis: element})), element

    def vectors(self, region: RegisterSlice) -> Packing:
        """The widest packs that one plain access moves."""
        for width in (each for each in (16, 8, 4, 2) if each * size_of(self.dtype) <= VECTOR_BYTES):
            for axis in _axes_divisible(region, width):
                offset, element = self._probe(region, axis, width)
                if (offset - element).independent_of(element) and (offset - element).is_multiple_of(width):
                    return Packing(self.dtype, axis, width)
        return Packing(self.dtype)

    def write(self, block: Block, tile: Tile, cluster: int = 1) -> None:
        """`tile` is packed as `vectors` says. It goes to so many blocks of the cluster."""
        assert tile.packing
        block = block.when(tile.layout.first_copy(self.context.program.threads))
        body, point = tile.region.visit(block, tile.packing.strides)
        address = self.address(self._offset(tile.region, point))
        function, arguments = "ps::write", [address, tile.cell(point)]
        if cluster > 1:
            body, rank = body.unrolled(self.context.names.fresh("rank"), cluster)
            function, arguments = "ps::write_to", [str(rank), *arguments]
        body.add(Call(function, arguments, writes=[self.allocation]))

    def read(self, block: Block, name: str, region: RegisterSlice, pairs: int | None = None) -> Tile:
        """Given a choice, 16-bit elements are paired along the axis `pairs`."""
        packing, transposed = self._matrices(region, pairs) or (self.vectors(region), None)
        tile = Tile(name, "float32" if is_float(self.dtype) else self.dtype, region, packing).declare(block)
        if transposed is not None:
            return self._read_matrices(block, tile, transposed)
        body, point = region.visit(block, packing.strides)
        offset = self._offset(region, point)
        width = max(packing.width, self._free_width(offset))
        call = f"ps::read<{c_type(self.dtype)}, {width}>({self.address(offset // width * width)})"
        if width > packing.width:
            call = f"ps::slice<{packing.width}>({call}, {offset % width})"
        body.add(Assign(tile.cell(point), call, reads=[self.allocation]))
        return tile

    def passes(self, layout: Layout, reads: bool) -> int:
        """Through the banks, for a warp to read or write its part of a layout."""
        return self._pattern(layout, reads).passes(self.pitch)

    def _pattern(self, layout: Layout, reads: bool, pairs: int | None = None) -> Pattern:
        region = RegisterSlice(layout, self.context.program.threads, self.context.counters)
        size, first = size_of(self.dtype), dict.fromkeys(region.layout.axes, Expr())
        if reads and (found := self._matrices(region, pairs)):
            rows = self._row_offset(region, first, *found).replace(_GIVER, LANE % 8) * size
            return Pattern.of(rows, VECTOR_BYTES, region.layout.registers // found[0].width, lanes=8)
        width = self.vectors(region).width
        return Pattern.of(self._offset(region, first) * size, width * size, region.layout.registers // width)

    def _free_width(self, offset: Expr) -> int:
        """The elements around one that can be read in the same passes through the banks.

        Reads of a window's neighbouring taps then become equal, and the compiler merges them.
        """
        varying, size = offset.split()[0], size_of(self.dtype)
        if self.pitch or not varying.terms:
            return 1
        passes = Pattern.of(varying * size, WORD_BYTES).passes()
        fitting = (width for width in (16, 8, 4, 2) if width * size <= min(4 * passes, VECTOR_BYTES))
        return next((width for width in fitting if varying.is_multiple_of(width)), 1)

    def _matrices(self, region: RegisterSlice, pairs: int | None) -> tuple[Packing, bool] | None:
        """How `ldmatrix` fills a region, if it can: in which packs, and whether it transposes."""
        packing = self.vectors(region)
        if any(spread.splits_warps for _, spread in region.layout.spreads):
            return None
        if packing.width * size_of(self.dtype) == 4 and self._rows_fit(region, packing):
            return packing, False
        if size_of(self.dtype) == 2 and packing.width == 1:
            for axis in sorted(_axes_divisible(region, 2), key=lambda axis: axis != pairs):
                if self._columns_fit(region, axis):
                    return Packing(self.dtype, axis, 2), True
        return None

    def _rows_fit(self, region: RegisterSlice, packing: Packing) -> bool:
        """Whether each four lanes hold 16 aligned bytes between them."""
        offset, element = self._probe(region, packing.axis, packing.width)
        row = offset.replace(LANE, _ROW * 4 + _PAIR) - _PAIR * packing.width - element
        return row.independent_of(_PAIR) and row.is_multiple_of(4 * packing.width)

    def _columns_fit(self, region: RegisterSlice, axis: int) -> bool:
        """Whether every fourth lane holds the next of eight aligned neighbours."""
        row = self._probe(region, axis, 2)[0].replace(LANE, _ROW * 4 + _PAIR) - _ROW
        return row.independent_of(_ROW) and row.is_multiple_of(8)

    def _row_offset(self, region: RegisterSlice, point: Point, packing: Packing, transposed: bool) -> Expr:
        """Of the row that the lane `_GIVER` names, in the matrix that fills the word at a point."""
        if transposed and packing.axis is not None:
            return self._offset(region, shifted(point, {packing.axis: _GIVER % 2})).replace(
                LANE, _GIVER % 8 // 2
            )
        return self._offset(region, point).replace(LANE, _GIVER % 8 * 4)

    def _read_matrices(self, block: Block, tile: Tile, transposed: bool) -> Tile:
        """One `ldmatrix` fills up to four words. Lane l gives the address of row l % 8 of word l / 8.

        They land in neighbouring registers. In any order but the one that `mma` takes, each costs a move.
        """
        assert tile.packing
        strides, words = tile.packing.strides, list[tuple[int, int]]()
        axes = [axis for axis in tile.layout.axes if not tile.layout[axis].end]
        for axis in [*(axis for axis in tile.layout.word_order if axis in axes), *sorted(axes * 2)]:
            if len(words) < 2 and tile.region.span(axis).size % (2 * strides.get(axis, 1)) == 0:
                words.append((axis, strides.get(axis, 1)))
                strides[axis] = 2 * strides.get(axis, 1)
        body, point = tile.region.visit(block, strides)

        def word(bits: list[Expr]) -> dict[int, Expr]:
            moved = dict(point)
            for (axis, stride), bit in zip(words, bits, strict=True):
                moved[axis] += bit * stride
            return moved

        given = word([_GIVER // (8 << rank) % 2 for rank in range(len(words))])
        offset = self._row_offset(tile.region, given, tile.packing, transposed).replace(_GIVER, LANE)
        targets = (
            tile.word(word([Expr(b) for b in reversed(bits)])) for bits in product((0, 1), repeat=len(words))
        )
        function = f"ps::read_matrices<{'true' if transposed else 'false'}>"
        body.add(
            Call(function, [self.address(offset), *targets], changes=[tile.name], reads=[self.allocation])
        )
        return tile


def _axes_divisible(region: RegisterSlice, by: int) -> list[int]:
    """Those along which a thread's registers come in groups that lie inside the tile, or outside it."""
    layout = region.layout
    whole = (axis for axis in layout.axes if not layout[axis].end or layout[axis].run % by == 0)
    return [axis for axis in whole if region.span(axis).size % by == 0]
