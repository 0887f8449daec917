"""Orders rows by a small integer key, stably: a radix sort that also finds where each key's rows begin.

In a pass each tile sorts its digits, with their positions in the low bits. The rows of one digit in one tile
are a *cell*. Cells follow each other by digit and then by tile, so prefix sums of their sizes place them, and
a search in those sums finds the row for each place of the result.

    keys     2 0 2 1 | 0 2 0 0         two tiles
    cells    0 1, 4 5, 5 7             for each digit, where each tile's rows begin
    order    1 4 6 7 3 0 2 5
    offsets  0 4 5 8

One or two tiles need no cells: a search along their merge path finds each place's row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.primitives import cast, reduce, scalar, sort
from pysuper.frontend.rules.ordering import in_runs, scanned
from pysuper.frontend.searching import count, last_true, take
from pysuper.frontend.traced import Traced, numpy

ROWS_PER_CELL = 4  # at least, on average, once there are many
KEY_BITS = 30  # of an int32, so that one digit past the last still fits


class Groups(NamedTuple):
    """All int32. The rows of group g stand at the places from `offsets[g]` to `offsets[g + 1]`, in order."""

    keys: Traced  # the group of each row, or the number of groups if it is in none
    row_at: Callable[[Traced], Traced]  # a permutation. Each call is a search, whose result is best stored.
    offsets: Traced


def grouped(ids: Traced, groups: int, thresholds: Thresholds, only_counts: bool = False) -> Groups:
    """`ids` is a vector of signed integers. Those that name no group come last.

    With `only_counts`, the offsets do without the tables that only the order needs.
    """
    keys = numpy.where((ids >= 0) & (ids < groups), ids, groups).astype("int32")
    rows, bits, every = len(keys), groups.bit_length(), count(groups + 1)
    tile, passes = radix_plan(rows, groups, thresholds)
    if not passes:
        return _merged(keys, groups, tile)
    width, is_paired = -(-bits // passes), -(-rows // tile) <= thresholds.paired_tiles
    mask = (1 << width) - 1
    last = _Pass(_Tiles(keys & mask, min(groups, mask) + 1, tile), is_paired)
    offsets = last.first_place(every & mask)
    if only_counts and passes == 1:
        offsets = reduce("add", last.tiles.rank(count(last.count), every[:, None]), [1])
    for shift in range(width, bits, width):
        order = last.row_at(count(rows))
        last = _Pass(
            _Tiles(take(keys, order) >> shift & mask, min(groups >> shift, mask) + 1, tile, order), is_paired
        )
        offsets = last.destination(every >> shift & mask, offsets)
    return Groups(keys, last.row_at, offsets)


def in_order(keys: Traced, groups: int, thresholds: Thresholds) -> tuple[Traced, int]:
    """Each key above its row, in order, and the bits of a row. The keys are all below `groups`."""
    rows, bits = count(len(keys)), (len(keys) - 1).bit_length()
    wide = cast(keys, _type_for(groups << bits))
    if len(keys) <= thresholds.longest_sort:
        return sort("sort", (wide << bits) + rows, 0), bits
    order = (found := grouped(keys, groups, thresholds)).row_at(rows)
    return (cast(take(found.keys, order), wide.type) << bits) + order, bits


def _type_for(keys: int) -> str:
    return "int32" if keys <= 2**KEY_BITS else "int64"


def radix_plan(rows: int, groups: int, thresholds: Thresholds) -> tuple[int, int]:
    """The rows of a tile, and the number of passes, which is zero for one or two tiles."""
    if rows <= max(thresholds.merge_tile, 2 * thresholds.longest_sort):
        return power_of_two_from(rows if rows <= thresholds.merge_tile else rows / 2), 0
    tile = thresholds.radix_tile * (2 if rows > thresholds.sms * thresholds.radix_tile else 1)
    most_digits = min(max(thresholds.cells, rows // ROWS_PER_CELL) // -(-rows // tile), 2**KEY_BITS // tile)
    return tile, 1 if groups < most_digits else -(
        -groups.bit_length() // max(most_digits.bit_length() - 1, 1)
    )


def _merged(keys: Traced, groups: int, tile: int) -> Groups:
    """Of one or two tiles. Each key carries its row in its low bits, so no two are equal."""
    tiles = -(-len(keys) // tile)
    unit, first, second = tiles * tile, scalar(0, "int32"), scalar(1, "int32")
    type = _type_for((groups + 1) * unit)
    padded = cast(in_runs(keys, 0, tile, scalar(groups, "int32")), type)
    runs = sort("sort", padded * unit + count(unit).reshape(tiles, tile), 1)

    def rank(run: Traced) -> Traced:
        least = cast(count(groups + 1), type) * unit
        return last_true(lambda number: take(runs, run, number - 1) < least, tile)

    def is_before(own: Traced, other: Traced) -> Traced:
        """Of the keys with these ranks in the first tile and in the second."""
        return (take(runs, first, own) < take(runs, second, other)) | (other >= tile)

    def key_at(place: Traced) -> Traced:
        if tiles == 1:
            return take(runs, first, place)
        taken = last_true(lambda number: is_before(number - 1, place - number) & (number <= place), tile)
        is_first = is_before(taken, place - taken) & (taken < tile)
        return numpy.where(is_first, take(runs, first, taken), take(runs, second, place - taken))

    offsets = rank(first) if tiles == 1 else rank(first) + rank(second)
    return Groups(keys, lambda place: cast(key_at(place) & unit - 1, "int32"), offsets)


class _Tiles:
    """Each is sorted by digit, and then by position. Below those, a key may carry its row."""

    def __init__(self, digit: Traced, digits: int, tile: int, rows: Traced | None = None) -> None:
        self.digits, self.tile, self.carries = digits, tile, rows is not None
        self.unit = 2**31 if self.carries else 1
        self.type = _type_for(digits * tile * self.unit)
        keys = self._key(in_runs(digit, 0, tile, scalar(digits - 1, "int32")), count(tile))
        if rows is not None:
            keys = keys + cast(in_runs(rows, 0, tile, scalar(0, "int32")), self.type)
        self.sorted = sort("sort", keys, 1)

    def _key(self, digit: Traced, position: Traced | int) -> Traced:
        return (cast(digit, self.type) * self.tile + position) * self.unit

    def rank(
        self, tile: Traced, digit: Traced, position: Traced | int = 0, is_shared: bool = False
    ) -> Traced:
        """How many of a tile's rows would come before one with this digit and position."""
        key = self._key(digit, position)
        return last_true(lambda number: take(self.sorted, tile, number - 1) < key, self.tile, is_shared)

    def row(self, tile: Traced, rank: Traced) -> Traced:
        key = take(self.sorted, tile, rank)
        if self.carries:
            return cast(key & self.unit - 1, "int32")
        return tile * self.tile + cast(key & self.tile - 1, "int32")


class _Pass:
    """`table[0]` has the first place of each cell. `table[1]` turns a rank in its tile into a place."""

    def __init__(self, tiles: _Tiles, is_paired: bool) -> None:
        self.tiles, self.count = tiles, len(tiles.sorted)
        tile, digit = count(self.count), count(tiles.digits)[:, None]
        is_shift = count(2)[:, None, None] == 1
        if is_paired:
            is_end = count(2)[:, None]
            ranks = tiles.rank(tile, digit[..., None] + is_end, is_shared=True)
            own = tile[:, None, None]
            is_taken = numpy.where(
                is_end == 1, tile < own, tile >= own + cast(is_shift[..., None, None], "int32")
            )
            self.table = reduce("add", numpy.where(is_taken, ranks[:, None], 0), [3, 4])
        else:
            starts = tiles.rank(tile, count(tiles.digits + 1)[:, None])
            first, end = take(starts, digit, tile), take(starts, digit + 1, tile)
            cells = reduce("add", first, [1])[:, None] + scanned("add", end - first, 1, lag=1)
            self.table = cells - numpy.where(is_shift, first, 0)

    def _cell(self, digit: Traced, tile: Traced) -> Traced:
        return take(self.table, scalar(0, "int32"), digit, tile)

    def _shift(self, digit: Traced, tile: Traced) -> Traced:
        return take(self.table, scalar(1, "int32"), digit, tile)

    def first_place(self, digit: Traced) -> Traced:
        return self._cell(digit, scalar(0, "int32"))

    def row_at(self, place: Traced) -> Traced:
        digit = last_true(lambda digit: self.first_place(digit) <= place, self.tiles.digits - 1)
        tile = last_true(lambda tile: self._cell(digit, tile) <= place, self.count - 1)
        return self.tiles.row(tile, place - self._shift(digit, tile))

    def destination(self, digit: Traced, place: Traced) -> Traced:
        """Where a row with this digit would go, if it stood just before `place` when the pass began."""
        tile = numpy.minimum(place // self.tiles.tile, self.count - 1)
        return self._shift(digit, tile) + self.tiles.rank(tile, digit, place - tile * self.tiles.tile)
