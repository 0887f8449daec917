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

import numpy as np

from pysuper.frontend.examples import Lengths
from pysuper.frontend.expansion.grouping import Groups, grouped
from pysuper.frontend.expansion.rows import OrderedRows
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.primitives import apply, broadcast, cast, scalar_value
from pysuper.frontend.ranges import before_columns, first_terms, reduce_where
from pysuper.frontend.searching import count, places_along, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity

Number = TypeVar("Number", int, Traced)


def scattered(
    op: str,
    table: Traced,
    values: Traced,
    ids: Traced,
    *,
    thresholds: Thresholds,
    kept: Collection[int],
    sizes: np.ndarray | None,
) -> Traced:
    """The values are computed where they are read, but for the nodes in `kept`."""
    if not table.size or not values.size:
        return table
    places, each = len(table), scalar_value(values)
    if thresholds.is_dense(values.shape, places):
        totals = reduce_where(op, cast(count(places), ids.type)[:, None] == ids, values[None])
    elif op == "add" and each is not None and values.type != "bool" and math.isfinite(each):
        offsets = grouped(ids, places, thresholds, only_counts=True).offsets
        counts = cast(take(offsets, count(places) + 1) - take(offsets, count(places)), values.type)
        totals = broadcast(before_columns(counts if each == 1 else counts * each, table.ndim), table.shape)
    else:
        totals = _Segments(op, values, grouped(ids, places, thresholds), thresholds, kept, sizes).totals()
    return totals if scalar_value(table) == identity(op, table.type) else apply(op, table, totals)


def short_and_chunk(rows: int, places: int, thresholds: Thresholds) -> tuple[int, int]:
    """Their lengths. There are slots only if the first is less."""
    short = power_of_two_from(thresholds.short_segment * max(rows / places, 1))
    if rows > places:
        short = max(thresholds.shortest_loop, short)
    return short, max(thresholds.shortest_loop, power_of_two_from(math.sqrt(rows / 2)))


class _Segments:
    def __init__(
        self,
        op: str,
        values: Traced,
        groups: Groups,
        thresholds: Thresholds,
        kept: Collection[int],
        sizes: np.ndarray | None,
    ) -> None:
        self.op, self.groups, self.columns = op, groups, values.shape[1:]
        self.values = OrderedRows(values, groups.row_at(count(len(values))), kept)
        self.rows, self.places = len(values), len(groups.offsets) - 1
        self.short, self.chunk = short_and_chunk(self.rows, self.places, thresholds)
        self.is_measured = sizes is not None
        self.sizes = np.array([self.rows / self.places]) if sizes is None else sizes

    def totals(self) -> Traced:
        start, end = self._bounds(count(self.places))
        if self.short >= self.chunk:  # so nearly all are long
            return self._in_chunks(start, end, shortest=0)
        slots, is_long = self._slots(), end - start > self.short
        usual = self._usual(self.sizes[self.sizes <= self.short], self.places)
        own = self._over_rows(start, numpy.where(is_long, 0, end - start), self.short, usual)
        slot = numpy.where(is_long, _ceiling(start, self.short), -1)
        return apply("select", before_columns(is_long, own.ndim), self._rows_of(slots, slot), own)

    def _slots(self) -> Traced:
        first = count(_ceiling(self.rows, self.short)) * self.short
        start, end = self._bounds_around(first)
        is_used = (end - start > self.short) & (first - start < self.short)
        return self._in_chunks(numpy.where(is_used, start, 0), numpy.where(is_used, end, 0), self.short)

    def _in_chunks(self, start: Traced, end: Traced, shortest: int) -> Traced:
        """For segments that are longer than `shortest`, or empty."""
        chunks, long = _ceiling(self.rows, self.chunk), self.sizes[self.sizes > shortest]
        first, reach = count(chunks) * self.chunk, np.minimum(long, self.chunk)
        low, high = self._bounds_around(first)
        share = numpy.where(high - low > shortest, high - first, 0)
        partials = self._over_rows(first, share, self.chunk, self._usual(reach, chunks, long / self.chunk))
        later = _ceiling(start, self.chunk)
        head, turn = numpy.minimum(end, later * self.chunk) - start, count(self.chunk + chunks)
        terms = (reach if self.is_measured else np.minimum(long, self.chunk / 2)) + long // self.chunk
        is_term = first_terms(
            head + _ceiling(end, self.chunk) - later, len(turn), self._usual(terms, len(start))
        )
        is_row = turn < head[:, None]
        rows = self.values.at(start[:, None] + turn, is_row)
        rest = self._rows_of(partials, numpy.where(is_term & ~is_row, (later - head)[:, None] + turn, -1))
        return reduce_where(self.op, is_term, apply("select", before_columns(is_row, rows.ndim), rows, rest))

    def _usual(self, lengths: np.ndarray, loops: int, times: np.ndarray | int = 1) -> Lengths:
        """Of so many loops, if some have these lengths, each so many `times`, and the others are empty."""
        if not self.is_measured:
            return Lengths(math.ceil(lengths.sum()))
        return Lengths.rounded((lengths * times).sum() / loops, lengths.max(initial=0))

    def _bounds(self, group: Traced) -> tuple[Traced, Traced]:
        """The rows that are in no group end at zero."""
        return take(self.groups.offsets, group), take(self.groups.offsets, group + 1)

    def _bounds_around(self, place: Traced) -> tuple[Traced, Traced]:
        """For multiples of the short length, or of a chunk. Their groups are found when the order is."""
        step = min(self.short, self.chunk)
        groups = take(self.groups.keys, self.groups.row_at(count(_ceiling(self.rows, step)) * step))
        return self._bounds(take(groups, place // step))

    def _over_rows(self, first: Traced, number: Traced, most: int, usual: Lengths) -> Traced:
        is_term = first_terms(number, most, usual)
        return reduce_where(self.op, is_term, self.values.at(first[:, None] + count(most), is_term))

    def _rows_of(self, table: Traced, row: Traced) -> Traced:
        shape = (*row.shape, *self.columns)
        columns = [places_along(shape, dim) for dim in range(row.ndim, len(shape))]
        return take(table, before_columns(row, len(shape)), *columns)


def _ceiling(number: Number, divisor: int) -> Number:
    return (number + divisor - 1) // divisor
