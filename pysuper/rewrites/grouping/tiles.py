"""Cuts the rows into tiles whose rows all have one key.

    keys     2 0 2 2 0 2 2             in tiles of 2 rows
    order    1 4 0 2 3 5 6
    tile     0  1  2  3  4             at most so many, however the keys fall
    group    0  2  2  2  4             the last tile is not used
    start    0  2  4  6  7             in the order
    end      2  7  7  7  7             of the group, in the order

The rows of one key, or of one run, are a *segment*. All keys that are out of range read zeros, so they are
one more group.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pysuper.frontend.expansion.grouping import grouped
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.frontend.primitives import apply, cast, iota, reduce, scalar
from pysuper.frontend.searching import count, take
from pysuper.frontend.storing import stored
from pysuper.frontend.traced import Traced, numpy

Integers = TypeVar("Integers", np.ndarray, Traced)

THRESHOLDS = Thresholds()
HEIGHTS = (8, 16, 32, 64, 128)
OTHER_HEIGHTS = (48, 80, 96, 160, 192, 224, 256)  # which suit only some instructions and some numbers of SMs
MOST_OTHERS, NEARLY = 2, 1.05  # of those that are searched, and their work over that of the first
MATRIX_ROWS = 32  # a tile takes about as long to load its matrix as to multiply so many rows
MOST_COUNTED = 2**24  # pairs of a row and a group that are compared, beside the sort and not after it


class Tiling(NamedTuple):
    height: int
    usual: int  # the tiles that are expected to have rows
    filled: int  # the mean rows of those


def tilings_for(sizes: np.ndarray) -> list[Tiling]:
    """For segments of these sizes: the best of the plain heights, and then others that may beat it."""

    def work(height: int, sizes: np.ndarray) -> int:
        return int(tiles_in(sizes, height).sum()) * (height + MATRIX_ROWS)

    first = min(HEIGHTS, key=lambda height: work(height, sizes))
    varied = sizes + np.sqrt(sizes).astype(int) * np.array([[-1], [0], [1]])  # as other keys may fall
    others = sorted(OTHER_HEIGHTS, key=lambda height: work(height, varied))[:MOST_OTHERS]
    heights = [first, *(each for each in others if work(each, varied) <= NEARLY * work(first, varied))]
    counts = {height: int(tiles_in(sizes, height).sum()) for height in heights}
    return [Tiling(height, count, round(int(sizes.sum()) / count)) for height, count in counts.items()]


def tiles_in(sizes: Integers, height: int) -> Integers:
    return (sizes + (height - 1)) // height


def most_tiles(rows: int, segments: int, height: int) -> int:
    """Each segment that has a row wastes under one tile."""
    return max((rows + min(segments, rows) * (height - 1)) // height, 2)


def start_of(tile: Integers, padding: Integers, height: int) -> Integers:
    """Where a tile's rows begin in the order, if the segments before its own leave so many slots empty."""
    return tile * height - padding


class Tiles(NamedTuple):
    """Each array has a dimension of tiles, and one of the rows in a tile. Either may be broadcast."""

    group: Traced  # uint32
    row: Traced  # unsigned, or an int64 that counts on from an unsigned start
    is_used: Traced  # a tile has rows. The search finds its share of the grid in this comparison.
    is_row: Traced  # and the report, the share of a tile that is not padding


def group_of(key: Traced, groups: int) -> Traced:
    """As a gather takes an index. It is `groups` where that reads zero."""
    wide = key if key.type == "int32" else cast(key, "int64")
    if key.type == "uint64":
        wide = numpy.where(wide < 0, groups, wide)
    wide = numpy.where(wide < 0, wide + groups, wide)
    return cast(numpy.where((wide >= 0) & (wide < groups), wide, groups), "int32")


class Ordered(NamedTuple):
    """Rows in the order of their groups. All int32."""

    starts: Traced
    sizes: Traced
    row_at: Callable[[Traced], Traced]


def ordered(ids: Traced, groups: int, thresholds: Thresholds = THRESHOLDS) -> Ordered:
    """An id that is out of range is in no group."""
    rows, every = len(ids), count(groups)
    sizes = reduce("add", cast(ids == every[:, None], "int32"), [1])  # first, to share the sort's launch
    found = grouped(ids, groups, thresholds)
    row_at = found.row_at
    if rows > thresholds.longest_sort:
        row_at = functools.partial(take, stored(found.row_at(count(rows))))
    if rows * groups <= MOST_COUNTED:
        return Ordered(_sums_before(sizes), sizes, row_at)
    starts = take(found.offsets, every)
    return Ordered(starts, take(found.offsets, every + 1) - starts, row_at)


def sorted_tiles(
    keys: Traced, groups: int, real_rows: Traced | None, tiling: Tiling, thresholds: Thresholds = THRESHOLDS
) -> Tiles:
    rows, ids = len(keys), group_of(keys, groups)
    order = ordered(
        ids if real_rows is None else numpy.where(count(rows) < real_rows, ids, -1), groups + 1, thresholds
    )
    cuts = _cut(order.sizes, count(groups + 1) > count(groups + 1)[:, None], rows, tiling)
    row = numpy.where(cuts.is_row, order.row_at(cast(cuts.start, "int32") + count(tiling.height)), rows)
    return Tiles(cuts.segment, cast(row, "uint32"), cuts.is_used, cuts.is_row)


def tiles_of_runs(
    keys: Traced, groups: int, edges: Sequence[Traced], real_rows: Traced | None, tiling: Tiling
) -> Tiles:
    """The keys change only at `edges`, which are int64 vectors. The first run has none."""
    end = scalar(len(keys), "int32") if real_rows is None else real_rows
    starts = numpy.concatenate([scalar(0, "int64", [1]), *edges])
    starts = numpy.minimum(cast(numpy.clip(starts, 0, len(keys)), "int32"), end)
    number = count(len(starts))
    is_later = numpy.where(number > number[:, None], starts >= starts[:, None], starts > starts[:, None])
    sizes = reduce("min", numpy.where(is_later, starts, end), [1]) - starts
    group = stored(cast(group_of(keys, groups), "uint32"))
    cuts = _cut(sizes, is_later, len(keys), tiling)
    row = cast(cuts.start, "int64") + iota(tiling.height)
    return Tiles(take(group, cuts.start), row, cuts.is_used, cuts.is_row)


def _sums_before(x: Traced) -> Traced:
    return reduce("add", numpy.where(count(len(x)) < count(len(x))[:, None], x, 0), [1])


class _Cuts(NamedTuple):
    segment: Traced  # uint32, as the start is. A tile that is not used has one past the last.
    start: Traced
    is_used: Traced
    is_row: Traced


def _cut(sizes: Traced, is_later: Traced, rows: int, tiling: Tiling) -> _Cuts:
    """`is_later[a, b]` says that segment b follows segment a in the order.

    One table is stored, so that a block's first loads give it all that it needs. It is one maximum over one
    prefix sum, so that the launch which counts the sizes can make it without counting them again.
    """
    height, segments = tiling.height, len(sizes)
    tile, bits = count(most_tiles(rows, segments, height))[:, None], rows.bit_length()
    type = "int32" if len(tile).bit_length() + bits < 32 else "int64"
    both = (cast(tiles_in(sizes, height), type) << bits) + cast(sizes, type)
    ends = reduce("add", numpy.where(is_later, 0, both), [1])
    end_tile, end_row = cast(ends >> bits, "int32"), cast(ends & (1 << bits) - 1, "int32")
    is_past = end_tile <= tile
    extremes = [
        numpy.where(is_past, count(segments) + 1, 0),
        numpy.where(is_past, end_tile * height - end_row, 0),
        numpy.where(is_past, 0, rows - end_row),
    ]
    terms, field = end_tile, count(len(extremes) + 1)
    for number, each in enumerate(extremes):
        terms = numpy.where(field[:, None] == number, each[:, None], terms)
    most = reduce("max", terms, [2])
    table = stored(
        numpy.where(field == 1, start_of(tile, most, height), numpy.where(field == 2, rows - most, most))
    )
    segment, start, end = (table[:, number, None] for number in range(len(extremes)))
    used = apply("expect", table[0, len(extremes)], scalar(tiling.usual, "int32"))
    left = apply("expect", end - start, scalar(tiling.filled, "int32"))
    return _Cuts(cast(segment, "uint32"), cast(start, "uint32"), tile < used, count(height) < left)
