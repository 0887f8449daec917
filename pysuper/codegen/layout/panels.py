"""A tile in shared memory as TMA leaves it, and as `wgmma` reads it.

A swizzled row holds at most 128 bytes, so a wider tile lies as several *panels*, each of all its rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd, prod

from pysuper.codegen.layout.expr import Expr

SWIZZLE_ROWS = 8  # after which the pattern repeats
WIDEST_SWIZZLE = 128  # bytes


@dataclass(frozen=True)
class Panels:
    tiles: Mapping[int, int]  # fastest first
    itemsize: int
    longest_row: int = 0  # in elements, if anything but the swizzle bounds it

    @property
    def fastest(self) -> int:
        return next(iter(self.tiles))

    @property
    def width(self) -> int:
        """The elements in a row of a panel."""
        swizzled = WIDEST_SWIZZLE // self.itemsize if len(self.tiles) > 1 else 0
        return gcd(self.tiles[self.fastest], self.longest_row, swizzled)

    @property
    def pitch(self) -> int:
        return self.width * self.itemsize

    @property
    def swizzle(self) -> int:
        return self.pitch if len(self.tiles) > 1 else 0

    @property
    def sizes(self) -> dict[int, int]:
        """Of one panel."""
        return {**self.tiles, self.fastest: self.width}

    @property
    def count(self) -> int:
        return self.tiles[self.fastest] // self.width

    @property
    def alignment(self) -> int:
        return SWIZZLE_ROWS * self.swizzle or WIDEST_SWIZZLE

    @property
    def panel_bytes(self) -> int:
        """From one panel to the next."""
        return -(-prod(self.sizes.values()) * self.itemsize // self.alignment) * self.alignment

    @property
    def bytes(self) -> int:
        return self.count * self.panel_bytes

    def place(self, coordinates: Mapping[int, Expr]) -> Expr:
        """The offset of an element, in elements and before the swizzle."""
        offset, stride = coordinates[self.fastest] // self.width * (self.panel_bytes // self.itemsize), 1
        for axis, size in self.sizes.items():
            offset += (coordinates[axis] % size if axis == self.fastest else coordinates[axis]) * stride
            stride *= size
        return offset
