"""A scatter, as a reduction over each place's *segment* of the ordered rows.

Every row is read once, and no block has much to do, however the rows fall:

- A place reduces a short segment by itself.
- A long one is reduced beforehand, in the *slot* of the first multiple of the short length that it holds.
- A slot takes its segment's rows up to the next *chunk*, and then a partial result from each chunk that
  begins inside it. Chunks have about the square root of all the rows.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TypeVar

from pysuper.frontend.expansion.grouping import Groups, grouped
from pysuper.frontend.expansion.rows import OrderedRows
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.primitives import apply, broadcast, cast, scalar_value
from pysuper.frontend.ranges import before_columns, first_terms, reduce_where
from pysuper.frontend.searching import count, places_along, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity

Number = TypeVar("Number", int, Traced)

SHORT = 4  # a segment is short up to so many times the mean


def scattered(
    op: str, table: Traced, values: Traced, ids: Traced, *, thresholds: Thresholds, kept: Collection[int]
) -> Traced:
    """The values are computed where they are read, but for the nodes in `kept`."""
    if not table.size or not values.size:
        return table
    rows, places, each = len(values), len(table), scalar_value(values)
    if min(rows, places) <= thresholds.dense_extent or places * values.size <= thresholds.dense_terms:
        totals = reduce_where(op, cast(count(places), ids.type)[:, None] == ids, values[None])
    elif op == "add" and each is not None and values.type != "bool" and math.isfinite(each):
        offsets = grouped(ids, places, thresholds, only_counts=True).offsets
        sizes = cast(take(offsets, count(places) + 1) - take(offsets, count(places)), values.type)
        totals = broadcast(before_columns(sizes if each == 1 else sizes * each, table.ndim), table.shape)
    else:
        totals = _Segments(op, values, grouped(ids, places, thresholds), thresholds, kept).totals()
    return totals if scalar_value(table) == identity(op, table.type) else apply(op, table, totals)


class _Segments:
    def __init__(
        self, op: str, values: Traced, groups: Groups, thresholds: Thresholds, kept: Collection[int]
    ) -> None:
        self.op, self.groups, self.columns = op, groups, values.shape[1:]
        self.values = OrderedRows(values, groups.row_at(count(len(values))), kept)
        self.rows, self.places = len(values), len(groups.offsets) - 1
        self.mean = self.rows / self.places
        self.chunk = max(thresholds.shortest_loop, power_of_two_from(math.sqrt(self.rows / 2)))
        self.short = SHORT
        if self.mean > 1:
            self.short = max(thresholds.shortest_loop, power_of_two_from(SHORT * self.mean))

    def totals(self) -> Traced:
        start, end = self._bounds(count(self.places))
        if self.short >= self.chunk:  # so nearly all are long
            return self._in_chunks(start, end, shortest=0, expected=self.mean)
        slots, is_long = self._slots(), end - start > self.short
        own = self._over_rows(start, numpy.where(is_long, 0, end - start), self.short, self.mean)
        slot = numpy.where(is_long, _ceiling(start, self.short), -1)
        return apply("select", before_columns(is_long, own.ndim), self._rows_of(slots, slot), own)

    def _slots(self) -> Traced:
        first = count(_ceiling(self.rows, self.short)) * self.short
        start, end = self._bounds_around(first)
        is_used = (end - start > self.short) & (first - start < self.short)
        return self._in_chunks(numpy.where(is_used, start, 0), numpy.where(is_used, end, 0), self.short, 0)

    def _in_chunks(self, start: Traced, end: Traced, shortest: int, expected: float) -> Traced:
        """For segments that are longer than `shortest`, or empty."""
        chunks = _ceiling(self.rows, self.chunk)
        first = count(chunks) * self.chunk
        low, high = self._bounds_around(first)
        share = numpy.where(high - low > shortest, high - first, 0)
        partials = self._over_rows(first, share, self.chunk, expected)
        later = _ceiling(start, self.chunk)
        head, turn = numpy.minimum(end, later * self.chunk) - start, count(self.chunk + chunks)
        usual = min(expected, self.chunk / 2 + expected / self.chunk)
        is_term = first_terms(head + _ceiling(end, self.chunk) - later, len(turn), usual)
        is_row = turn < head[:, None]
        rows = self.values.at(start[:, None] + turn, is_row)
        rest = self._rows_of(partials, numpy.where(is_term & ~is_row, (later - head)[:, None] + turn, -1))
        return reduce_where(self.op, is_term, apply("select", before_columns(is_row, rows.ndim), rows, rest))

    def _bounds(self, group: Traced) -> tuple[Traced, Traced]:
        """The rows that are in no group end at zero."""
        return take(self.groups.offsets, group), take(self.groups.offsets, group + 1)

    def _bounds_around(self, place: Traced) -> tuple[Traced, Traced]:
        """For multiples of the short length, or of a chunk. Their groups are found when the order is."""
        step = min(self.short, self.chunk)
        groups = take(self.groups.keys, self.groups.row_at(count(_ceiling(self.rows, step)) * step))
        return self._bounds(take(groups, place // step))

    def _over_rows(self, first: Traced, number: Traced, most: int, expected: float) -> Traced:
        is_term = first_terms(number, most, expected)
        return reduce_where(self.op, is_term, self.values.at(first[:, None] + count(most), is_term))

    def _rows_of(self, table: Traced, row: Traced) -> Traced:
        shape = (*row.shape, *self.columns)
        columns = [places_along(shape, dim) for dim in range(row.ndim, len(shape))]
        return take(table, before_columns(row, len(shape)), *columns)


def _ceiling(number: Number, divisor: int) -> Number:
    return (number + divisor - 1) // divisor
