"""Tiles in shared memory, and the widest instructions that move them to and from a layout.

The instruction is found from the address alone: the address of a register is an `Expr`, and `ldmatrix` or
a vector fits when that expression has the shape that the instruction needs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from math import gcd, prod

from pysuper.codegen.access import VECTOR_BYTES
from pysuper.codegen.code import Allocation, Block, Line
from pysuper.codegen.expr import Expr, total, variable
from pysuper.codegen.layout import LANE
from pysuper.codegen.registers import Packing, Point, Region, Tile, shifted
from pysuper.codegen.spelling import c_type, is_float, size_of

BANK_BYTES = 128
_ROW, _PAIR = variable("row", 8), variable("pair", 4)  # of an 8 x 8 matrix: lane = 4 * row + pair


@dataclass(frozen=True)
class SharedTile:
    allocation: Allocation
    dtype: str
    place: Callable[[Mapping[int, Expr]], Expr]  # from a tile's coordinates to an offset in elements
    pitch: int = 0  # the bytes in a row whose 16-byte chunks are swizzled, or 0
    start: Expr = Expr()  # bytes into the allocation: the slot of a ring

    @staticmethod
    def dense(name: str, dtype: str, tiles: Mapping[int, int]) -> SharedTile:
        """`tiles` lists the axes fastest first."""
        sizes = list(tiles.values())
        strides = {axis: prod(sizes[:rank]) for rank, axis in enumerate(tiles)}
        row = sizes[0] * size_of(dtype) if len(sizes) > 1 else 0
        return SharedTile(
            Allocation(name, -(-prod(sizes) * size_of(dtype) // BANK_BYTES) * BANK_BYTES),
            dtype,
            lambda coordinates: total(coordinates[axis] * stride for axis, stride in strides.items()),
            pitch=0 if row % (2 * VECTOR_BYTES) else row,
        )

    def address(self, offset: Expr) -> str:
        """The byte address of the element at an offset."""
        offset *= size_of(self.dtype)
        if not self.pitch:
            parts = [each for each in (offset + self.start).split() if each != Expr()]
            return " + ".join([self.allocation.name, *(each.grouped for each in parts)])
        varying, known = offset.split()
        arguments = f"{varying}, {known}" if self._swizzles_apart(varying, known) else str(offset)
        start = "" if self.start == Expr() else f" + {self.start}"
        return f"{self.allocation.name}{start} + ps::swizzle<{self.pitch}>({arguments})"

    def _swizzles_apart(self, a: Expr, b: Expr) -> bool:
        """Whether adding two offsets carries nothing among the bits that the swizzle reads and changes."""
        if a.span[0] < 0 or b.span[0] < 0 or (a % self.pitch + b % self.pitch).span[1] >= self.pitch:
            return False
        columns, rows = (
            [each % gcd(self.pitch, BANK_BYTES) for each in (a, b)],
            [a // self.pitch % 8, b // self.pitch % 8],
        )
        return not any(x.possible_bits & y.possible_bits for x, y in (columns, rows))

    def _offset(self, region: Region, point: Point) -> Expr:
        return self.place(region.layout.coordinates(point))

    def _probe(self, region: Region, axis: int | None, width: int) -> tuple[Expr, Expr]:
        """The offset of any register, and the variable that counts elements in a pack along `axis`."""
        element = variable("element", width)
        point = region.visit(Block(), {} if axis is None else {axis: width})[1]
        return self._offset(region, point if axis is None else shifted(point, {axis: element})), element

    def vectors(self, region: Region) -> Packing:
        """The widest packs that one plain access moves."""
        for width in (each for each in (16, 8, 4, 2) if each * size_of(self.dtype) <= VECTOR_BYTES):
            for axis in _axes_divisible(region, width):
                offset, element = self._probe(region, axis, width)
                if (offset - element).independent_of(element) and (offset - element).is_multiple_of(width):
                    return Packing(self.dtype, axis, width)
        return Packing(self.dtype)

    def write(self, block: Block, tile: Tile, threads: int) -> None:
        """`tile` is packed as `vectors` says."""
        assert tile.packing
        body, point = tile.region.visit(block.when(tile.layout.first_copy(threads)), tile.packing.strides)
        address = self.address(self._offset(tile.region, point))
        body.items.append(Line(f"ps::write({address}, {tile.cell(point)});", writes=[self.allocation]))

    def read(self, block: Block, name: str, region: Region, pairs: int | None = None) -> Tile:
        """Given a choice, 16-bit elements are paired along the axis `pairs`."""
        packing, dtype = self.vectors(region), "float32" if is_float(self.dtype) else self.dtype
        if packing.width * size_of(self.dtype) == 4 and self._rows_fit(region, packing):
            return self._read_matrices(block, Tile(name, dtype, region, packing), transposed=False)
        if size_of(self.dtype) == 2 and packing.width == 1:
            for axis in sorted(_axes_divisible(region, 2), key=lambda axis: axis != pairs):
                if self._columns_fit(region, axis):
                    tile = Tile(name, dtype, region, Packing(self.dtype, axis, 2))
                    return self._read_matrices(block, tile, transposed=True)
        tile = Tile(name, dtype, region, packing).declare(block)
        body, point = region.visit(block, packing.strides)
        call = f"ps::read<{c_type(self.dtype)}, {packing.width}>({self.address(self._offset(region, point))})"
        body.items.append(Line(f"{tile.cell(point)} = {call};", reads=[self.allocation]))
        return tile

    def _rows_fit(self, region: Region, packing: Packing) -> bool:
        """Whether each four lanes hold 16 aligned bytes between them."""
        offset, element = self._probe(region, packing.axis, packing.width)
        row = offset.replace(LANE, _ROW * 4 + _PAIR) - _PAIR * packing.width - element
        return row.independent_of(_PAIR) and row.is_multiple_of(4 * packing.width)

    def _columns_fit(self, region: Region, axis: int) -> bool:
        """Whether every fourth lane holds the next of eight aligned neighbours."""
        row = self._probe(region, axis, 2)[0].replace(LANE, _ROW * 4 + _PAIR) - _ROW
        return row.independent_of(_ROW) and row.is_multiple_of(8)

    def _read_matrices(self, block: Block, tile: Tile, transposed: bool) -> Tile:
        """One `ldmatrix` fills up to four words. Lane l gives the address of row l % 8 of word l / 8."""
        assert tile.packing
        strides, words = tile.packing.strides, []
        for axis in tile.layout.axes:
            while len(words) < 2 and tile.region.span(axis).size % (2 * strides.get(axis, 1)) == 0:
                words.append((axis, strides.get(axis, 1)))
                strides[axis] = 2 * strides.get(axis, 1)
        tile.declare(block)
        body, point = tile.region.visit(block, strides)

        def word(bits: list[Expr]) -> dict[int, Expr]:
            moved = dict(point)
            for (axis, stride), bit in zip(words, bits, strict=True):
                moved[axis] += bit * stride
            return moved

        giver = variable("giver", 32)  # the lane that gives an address, as against those that get its data
        given = word([giver // (8 << rank) % 2 for rank in range(len(words))])
        if transposed and tile.packing.axis is not None:
            given[tile.packing.axis] += giver % 2
        getter = giver % 8 // 2 if transposed else giver % 8 * 4
        offset = self._offset(tile.region, given).replace(LANE, getter).replace(giver, LANE)
        targets = (
            tile.word(word([Expr(b) for b in reversed(bits)])) for bits in product((0, 1), repeat=len(words))
        )
        call = f"ps::read_matrices<{'true' if transposed else 'false'}>({self.address(offset)}, {', '.join(targets)});"
        body.items.append(Line(call, reads=[self.allocation]))
        return tile


def _axes_divisible(region: Region, by: int) -> list[int]:
    return [axis for axis in region.layout.axes if region.span(axis).size % by == 0]
