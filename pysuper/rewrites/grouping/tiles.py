"""Cuts the rows into tiles whose rows all have one key.

    keys     2 0 2 2 0 2 2             in tiles of 2 rows
    order    1 4 0 2 3 5 6
    tile     0  1  2  3  4             at most so many, however the keys fall
    group    0  2  2  2  3             of 3, so the last is out of range
    start    0  2  4  6  0             in the order
    spare    0  0  0  1  0             slots that have no row

The rows of one key, or of one run, are a *segment*. All keys that are out of range read zeros, so they are
one more group.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pysuper.frontend.expansion.grouping import grouped
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.frontend.primitives import apply, cast, iota, reduce, scalar
from pysuper.frontend.searching import count, take
from pysuper.frontend.storing import stored
from pysuper.frontend.traced import Traced, numpy

THRESHOLDS = Thresholds()
HEIGHTS = (8, 16, 32, 64, 128)
MATRIX_ROWS = 32  # a tile takes about as long to load its matrix as to multiply so many rows
MOST_COUNTED = 2**24  # pairs of a row and a group that are compared, beside the sort and not after it


class Tiling(NamedTuple):
    height: int
    usual: int  # the tiles that are expected to have rows


def tiling_for(sizes: np.ndarray) -> Tiling:
    """For segments of these sizes."""
    tilings = [Tiling(height, int((-(-sizes // height)).sum())) for height in HEIGHTS]
    return min(tilings, key=lambda each: each.usual * (each.height + MATRIX_ROWS))


class Tiles(NamedTuple):
    """Each array has a dimension of tiles, and one of the rows in a tile. Either may be broadcast."""

    group: Traced  # uint32
    row: Traced  # unsigned, or an int64 that counts on from an unsigned start
    is_used: Traced  # a tile has rows. The search finds its share of the grid in this comparison.
    is_row: Traced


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
    cuts = _cut(order.starts, order.sizes, rows, tiling)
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
    cuts = _cut(starts, sizes, len(keys), tiling)
    row = cast(cuts.start, "int64") + iota(tiling.height)
    return Tiles(take(group, cuts.start), row, cuts.is_used, cuts.is_row)


def _sums_before(x: Traced) -> Traced:
    return reduce("add", numpy.where(count(len(x)) < count(len(x))[:, None], x, 0), [1])


class _Cuts(NamedTuple):
    segment: Traced  # uint32, as the start is. A tile that is not used has the last.
    start: Traced
    is_used: Traced
    is_row: Traced


def _cut(starts: Traced, sizes: Traced, rows: int, tiling: Tiling) -> _Cuts:
    """One table is stored, so that a block's first loads give it all that it needs."""
    height, segments = tiling.height, len(sizes)
    tile = count(max((rows + min(segments, rows) * (height - 1)) // height, 2))[:, None]
    tiles = (sizes + (height - 1)) // height
    rank = tile - _sums_before(tiles)
    own = [
        count(segments) - (segments - 1),
        starts + rank * height,
        numpy.maximum((rank + 1) * height - sizes, 0),
    ]
    terms, field = tiles, count(len(own) + 1)[:, None]
    for number, each in enumerate(own):
        terms = numpy.where(
            field == number, numpy.where((rank >= 0) & (rank < tiles), each, 0)[:, None], terms
        )
    table = stored(reduce("add", terms, [2]) + numpy.where(field[:, 0] == 0, segments - 1, 0).astype("int32"))
    segment, start, spare = (table[:, number, None] for number in range(len(own)))
    used = apply("expect", table[0, len(own)], scalar(tiling.usual, "int32"))
    return _Cuts(cast(segment, "uint32"), cast(start, "uint32"), tile < used, count(height) + spare < height)
