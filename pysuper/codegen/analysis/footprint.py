"""The box of memory that a tile touches, described so that it moves in wide vectors and only once.

Two kinds of tile are not such a box as they stand:

- A *window* has axes that overlap. With 56 columns q and 3 taps r, `x[q + r - 1]` touches 58 elements, and
  the aligned vectors around them hold 72. One new axis of 72 replaces q and r, which then only say where it
  starts. A shifted, strided or reversed row is a window of one axis.
- A *run* has short axes that follow each other in memory. `w[n, k, l, r]` with 3 x 3 taps has rows of 3
  elements, but k, l and r together are one row of 9 times k's tile.

A patch holds every element of its tile, and zeros where it leaves the buffer.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import gcd, prod

from pysuper.codegen.analysis.access import VECTOR_BYTES, Access
from pysuper.ir._core import Index
from pysuper.ir.records import Axis

MOST_GAPS = 4  # a row is copied whole if the tile takes at least one in so many of its elements


@dataclass(frozen=True)
class Patch:
    access: Access  # over the new axes, and the tile's other ones
    windows: Mapping[int, Index] = field(default_factory=dict)  # each new axis, from the tile's coordinates
    run: Mapping[int, Index] = field(default_factory=dict)

    @property
    def is_folded(self) -> bool:
        return bool(self.windows or self.run)


def patch_of(access: Access, first_axis: int, may_widen: bool = True) -> Patch:
    """New axes are numbered from `first_axis`. Unless it `may_widen`, the patch is exactly the tile."""
    patch = Patch(access)
    for dim in range(len(access.index)) if may_widen else ():
        patch = _with_window(patch, dim, first_axis + len(patch.windows))
    if patch.windows and (patch.access.bytes < access.bytes or patch.access.width > access.width):
        return patch
    joined = as_run(access, first_axis, access.tiles)
    return joined if joined.access.width > access.width else Patch(access)


def _with_window(patch: Patch, dim: int, new: int) -> Patch:
    access, index = patch.access, patch.access.index[dim]
    steps = {axis: index.coefficient(axis) for axis in index.axes if axis in access.tiles}
    elsewhere = {axis for other, each in enumerate(access.index) if other != dim for axis in each.axes}
    is_affine = not steps.keys() & {*index.divided_axes, *elsewhere, *access.data_axes}
    if not steps or not is_affine or dim in dict(access.gathered):
        return patch
    low = sum(min(step, 0) * (access.tiles[axis] - 1) for axis, step in steps.items())
    size = 1 + sum(abs(step) * (access.tiles[axis] - 1) for axis, step in steps.items())
    stride, points = access.buffer.strides[dim], prod(access.tiles[axis] for axis in steps)
    is_narrow_row = stride == 1 and access.width * access.itemsize < VECTOR_BYTES
    if size >= points and not (is_narrow_row and size <= MOST_GAPS * points):
        return patch
    if stride == 1:
        low, size = _aligned(access, dim, low, size)

    within = Index.axis(new) + low
    moved = index + within
    margins = [each for each in access.margins if not steps.keys() & set(each.axes)]
    margins += [moved, access.extent(dim) - 1 - moved]
    if len(index.axes) == 1 and min(steps.values()) > 0:  # so that what lies past its extent is still zero
        ((axis, step),) = steps.items()
        margins.append((access.axes[axis].extent - 1 - Index.axis(axis)) * step - within)
    coordinate = sum((Index.axis(axis) * step for axis, step in steps.items()), Index(-low))
    folded = _folded(access, set(steps), new, size, within * stride, margins)
    return Patch(folded, {**patch.windows, new: coordinate})


def _aligned(access: Access, dim: int, low: int, size: int) -> tuple[int, int]:
    """Widens a run of a row to whole vectors, as far as every tile's start is equally aligned."""
    index = access.index[dim]
    starts = [index.coefficient(a) * access.axes[a].tile for a in index.axes if access.axes[a].tiles > 1]
    others = [stride for other, stride in enumerate(access.buffer.strides) if access.index[other].axes]
    others.remove(1)
    width = gcd(gcd(VECTOR_BYTES, access.buffer.alignment) // access.itemsize or 1, *starts, *others)
    before = (access.offset.constant + low) % width
    return low - before, -(-(size + before) // width) * width


def as_run(access: Access, new: int, axes: Collection[int]) -> Patch:
    """Joins as many of these axes as it can."""
    steps, size, margins = {}, 1, list(access.margins)
    for axis, tile in access.tiles.items():
        edge = access.axes[axis].extent - 1 - Index.axis(axis)
        is_bounded = any(axis in each.axes and each != edge for each in margins)
        if access.offset.coefficient(axis) != size or is_bounded or axis not in axes:
            break
        if axis in (*access.offset.divided_axes, *access.data_axes):
            break
        steps[axis] = size
        if edge in margins:
            margins[margins.index(edge)] = (edge + 1) * size - 1 - Index.axis(new)
        size *= tile
        if tile != access.axes[axis].extent:
            break
    if len(steps) < 2:
        return Patch(access)
    coordinate = sum((Index.axis(axis) * step for axis, step in steps.items()), Index())
    return Patch(_folded(access, set(steps), new, size, Index.axis(new), margins), run={new: coordinate})


def _folded(
    access: Access, old: set[int], new: int, size: int, offset: Index, margins: list[Index]
) -> Access:
    axes = {**access.axes, new: Axis("", size, size)}
    folded = replace(access, axes=axes, folded={*access.folded, *old}, offset=access.offset + offset)
    return replace(folded, margins=tuple(each for each in margins if folded.can_fail(each)))
