"""What a load or store does to global memory: its addresses, its guards and how wide it can be."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from math import gcd, prod

from pysuper.codegen.layout.expr import Expr, at_positions, variable
from pysuper.codegen.layout.layouts import Digit, Layout, LayoutBuilder
from pysuper.ir._core import BlockProgram, Index
from pysuper.ir.records import Axis, Buffer
from pysuper.ir.specs import numpy_dtype

VECTOR_BYTES = 16
LINE_BYTES = 128


@dataclass(frozen=True)
class Access:
    number: int  # of the buffer
    buffer: Buffer
    axes: Mapping[int, Axis]  # all that the address depends on
    index: tuple[Index, ...]
    offset: Index  # in elements, without the gathered dimensions
    margins: tuple[Index, ...]  # an element is accessed where none of these is negative
    gathered: tuple[tuple[int, Index], ...] = ()  # each such dimension, and what is added to its data
    data_axes: Collection[int] = ()  # those along which a gathered index varies
    # The axes that count on from a start that is data, each with its gathered dimension.
    slices: Mapping[int, int] = field(default_factory=dict, kw_only=True)
    folded: Collection[int] = ()  # those that only say where a patch starts
    extents: tuple[Index, ...] = ()  # of the buffer, if they depend on run-time sizes
    may_be_empty: bool = False  # at some run-time size
    # Extents that multiply the stride of a dimension. The offset leaves such a dimension out.
    scales: Mapping[int, tuple[Index, ...]] = field(default_factory=dict)

    @staticmethod
    def of(
        graph: BlockProgram,
        number: int,
        index: Sequence[Index],
        gathered: Sequence[int] = (),
        data_axes: Collection[int] = (),
        axes: Sequence[Axis] = (),
    ) -> Access:
        """`axes` stand in for the program's, with other tiles."""
        buffer, axes = graph.buffers[number], axes or graph.axes
        used = sorted({*data_axes, *(axis for each in index for axis in each.axes)})
        margins = [axes[a].extent - 1 - Index.axis(a) for a in used if axes[a].extent % axes[a].tile]
        for dim, each in enumerate(index):
            low, high = each.range([axis.extent for axis in axes])
            if dim not in gathered and low < 0:
                margins.append(each)
            if dim not in gathered and high >= buffer.shape[dim]:
                margins.append(buffer.shape[dim] - 1 - each)
        offset = graph.offset(
            number, [Index() if dim in gathered else each for dim, each in enumerate(index)]
        )
        picks = tuple((dim, index[dim]) for dim in gathered)
        slices = {
            axis: dim
            for dim, each in picks
            for axis in each.axes
            if each == Index.axis(axis) and axis not in data_axes and sum(axis in x.axes for x in index) == 1
        }
        data_axes = {*data_axes, *(axis for _, each in picks for axis in each.axes)}
        own = {axis: axes[axis] for axis in used}
        return Access(
            number, buffer, own, tuple(index), offset, tuple(margins), picks, data_axes, slices=slices
        )

    def extent(self, dim: int) -> Index:
        return self.extents[dim] if self.extents else Index(self.buffer.shape[dim])

    @cached_property
    def itemsize(self) -> int:
        return numpy_dtype(self.buffer.dtype).itemsize

    @cached_property
    def tiles(self) -> dict[int, int]:
        """The tile of each axis that has one, fastest in memory first."""
        tiles = {a: axis.tile for a, axis in reversed(list(self.axes.items())) if a not in self.folded}
        order = sorted((a for a in tiles if tiles[a] > 1), key=lambda a: (self.stride(a), -tiles[a]))
        return {axis: tiles[axis] for axis in order}

    @property
    def fastest(self) -> int | None:
        return next(iter(self.tiles), None)

    @property
    def bytes(self) -> int:
        return prod(self.tiles.values()) * self.itemsize

    def stride(self, axis: int) -> float:
        """The usual distance between neighbours along an axis, in elements."""
        if axis in self.data_axes:
            return float("inf")
        offsets = [
            self.offset_at({axis: Expr(step)}).constant for step in range(min(self.axes[axis].tile, 9))
        ]
        steps = [abs(after - before) for before, after in pairwise(offsets)]
        return min((step for step in steps if step), default=float("inf"))

    def offset_at(self, positions: Mapping[int, Expr]) -> Expr:
        """Axes that are not given are at zero."""
        return at_positions(self.offset, {**dict.fromkeys(self.axes, Expr()), **positions})

    @cached_property
    def width(self) -> int:
        """How many elements along the fastest axis one instruction can move."""
        width = gcd(VECTOR_BYTES, self.buffer.alignment) // self.itemsize
        while width > 1 and not self._moves(width):
            width //= 2
        return max(width, 1)

    def _moves(self, width: int) -> bool:
        axis = self.fastest
        if axis is None or axis in self.data_axes or self.tiles[axis] % width:
            return False
        if any(self.buffer.strides[dim] % width for dim in (*dict(self.gathered), *self.scales)):
            return False
        positions, element = self._vector(width)
        start = self.offset_at(positions) - element
        cuts = [at_positions(self.margins[number], positions) + element for number in self.cuts(width)]
        return start.is_multiple_of(width) and all(each.independent_of(element) for each in (start, *cuts))

    def _vector(self, width: int) -> tuple[dict[int, Expr], Expr]:
        """The positions in any aligned vector, and the variable that counts its elements."""
        element, positions = variable("element", width), {}
        for id, axis in self.axes.items():
            inside = variable(f"in{id}", self.tiles.get(id, 1))
            if id == self.fastest:
                inside = variable("vector", axis.tile // width) * width + element
            positions[id] = variable(f"tile{id}", axis.tiles) * axis.tile + inside
        return positions, element

    def can_fail(self, margin: Index) -> bool:
        return at_positions(margin, self._vector(1)[0]).span[0] < 0

    def cuts(self, width: int) -> list[int]:
        """Which margins can cut a vector short."""
        if width == 1:
            return []
        positions, element = self._vector(width)
        margins = (at_positions(margin, positions) // width for margin in self.margins)
        return [number for number, margin in enumerate(margins) if not margin.independent_of(element)]

    def vector_in(self, layout: Layout) -> tuple[int | None, int]:
        """The axis and the width of the vectors that threads move, in a layout."""
        axis = self.fastest
        return axis, 1 if axis is None else gcd(self.width, layout[axis].run)

    def own_layout(self, threads: int) -> Layout:
        """Neighbouring lanes move neighbouring vectors, whatever the tile's sizes."""
        builder = LayoutBuilder(self.tiles, threads)
        if self.fastest is not None:
            builder.give(self.fastest, Digit(self.width))
            builder.cover(list(self.tiles), least=LINE_BYTES // (self.width * self.itemsize))
        return builder.finish()
