"""An access as a tensor map sees it.

Each tiled axis is a dimension of the map, as long as the axis, so the copy engine handles the edges. One more
dimension carries the rest of the offset. `k[h, n, d]` with n and d tiled has the dimensions d, n and h.

A gathered dimension of the buffer is one of the map's too, whose coordinate is data. Where that data varies
within the tile, as a table of small pages does, each of its elements has a box of its own. A slice, as in
`x[start + m]`, is one box, whose dimension is as long as the buffer's.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import gcd

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.analysis.footprint import Patch
from pysuper.codegen.layout.expr import Expr, at_positions
from pysuper.codegen.layout.panels import Panels
from pysuper.ir._core import Index
from pysuper.ir.architecture import BoxLimits
from pysuper.ir.dims import Size
from pysuper.ir.kernel import TensorMap

_REST = -1  # stands for the dimension that is no axis


def panels_of(access: Access, last: Collection[int] = (), longest_row: int = 0) -> Panels:
    """In the order of memory, except that the axes `last` follow the others."""
    fastest, *others = access.tiles
    others.sort(key=lambda axis: (axis in last, access.stride(axis), axis))
    return Panels({axis: access.tiles[axis] for axis in (fastest, *others)}, access.itemsize, longest_row)


@dataclass(frozen=True)
class TmaBox:
    access: Access
    panels: Panels
    rest: Index  # of the offset, in elements
    strides: Mapping[int, int]  # of each dimension but the gathered ones, in elements, in the map's order
    halved: int | None = None  # the axis along which each block of a pair loads half of the tile
    row_start: Index = field(default_factory=Index)  # of a tile, if its rows are a run of several axes

    @staticmethod
    def of(patch: Patch, limits: BoxLimits, last: Collection[int] = (), halved: int | None = None) -> TmaBox:
        """Of an access for which the search's rules allow TMA."""
        access, row_start = patch.access, sum(patch.run.values(), Index())
        panels, offset = panels_of(access, last, limits.longest_side), access.offset - row_start
        if halved is not None:
            panels = replace(panels, tiles={**panels.tiles, halved: panels.tiles[halved] // 2})
        strides = {axis: offset.coefficient(axis) for axis in panels.tiles if axis not in access.data_axes}
        rest = offset - sum((Index.axis(axis) * stride for axis, stride in strides.items()), Index())
        strides |= {x: access.buffer.strides[dim] for x, dim in access.slices.items() if x in panels.tiles}
        order = [axis for axis in panels.tiles if axis in strides]
        if rest != Index():
            strides[_REST] = gcd(rest.constant, *(term[0] for term in rest.terms))
            order.insert(1 + sum(strides[axis] < strides[_REST] for axis in order[1:]), _REST)
        return TmaBox(access, panels, rest, {axis: strides[axis] for axis in order}, halved, row_start)

    @property
    def gathering(self) -> list[int]:
        """The tiled axes along which each element has a box."""
        return [axis for axis in self.panels.tiles if axis not in self.strides]

    def _last(self, index: Index) -> int:
        axes = self.access.axes
        return index.range([axes[axis].extent if axis in axes else 1 for axis in range(max(axes) + 1)])[1]

    @property
    def _sliced(self) -> dict[int, int]:
        return {axis: dim for axis, dim in self.access.slices.items() if axis in self.strides}

    def _extent(self, axis: int) -> int:
        if axis in self._sliced:
            return self.access.buffer.shape[self._sliced[axis]]
        if axis == self.panels.fastest and self.row_start.axes:
            return self._last(self.row_start) + 1
        return (
            self._last(self.rest) // self.strides[axis] + 1
            if axis == _REST
            else self.access.axes[axis].extent
        )

    def tensor_map(self, argument: int, sizes: Mapping[int, int]) -> TensorMap:
        """The map that moves so many elements along each tiled axis."""
        buffer, order = self.access.buffer, list(reversed(list(self.strides)))
        gathered = [dim for dim, _ in reversed(self.access.gathered) if dim not in self._sliced.values()]
        shape = (*(buffer.shape[dim] for dim in gathered), *map(self._extent, order))
        strides = (*(buffer.strides[dim] for dim in gathered), *(self.strides[axis] for axis in order))
        varying = {
            len(gathered) + order.index(axis): buffer.sizes[dim]
            for axis, dim in (_spanning(self.access) | self._sliced).items()
            if buffer.sizes and buffer.sizes[dim].terms
        }
        return TensorMap(
            argument,
            buffer.dtype,
            shape,
            tuple(stride * self.access.itemsize for stride in strides),
            (*(1 for _ in gathered), *(sizes.get(axis, 1) for axis in order)),
            self.panels.swizzle,
            tuple(varying.get(at, Size(extent)) for at, extent in enumerate(shape) if varying),
        )

    def corner(self, positions: Mapping[int, Expr], gathered: Mapping[int, str] | None = None) -> str:
        """The coordinates of a copy, from the position on each axis and along each gathered dimension."""
        rest, left = at_positions(self.rest, positions) // self.strides.get(_REST, 1), dict(gathered or {})
        row = self.panels.fastest
        positions = {**positions, row: positions[row] + at_positions(self.row_start, positions)}
        own = [
            left.pop(self._sliced[axis])
            if axis in self._sliced
            else str(rest if axis == _REST else positions[axis])
            for axis in self.strides
        ]
        return ", ".join([*own, *left.values()])


def _spanning(access: Access) -> dict[int, int]:
    """The tiled axes that are a whole dimension of run-time extent, with that dimension."""
    return {
        axis: dim
        for dim, size in enumerate(access.buffer.sizes)
        for axis in access.tiles
        if size.terms
        and access.index[dim] == Index.axis(axis)
        and access.axes[axis].extent == access.buffer.shape[dim]
    }
