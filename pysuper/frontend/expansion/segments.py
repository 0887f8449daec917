"""A scatter, as a reduction over each place's *segment* of the ordered rows.

Every row is read once, and no block has much to do, however the rows fall:

- A place reduces a short segment by itself.
- A long one is cut into *pieces*, at multiples of a *chunk*. Each is reduced beforehand, in the *slot* of the
  first multiple of the short length that it holds.
- A segment of several pieces joins them in the place of its second one's chunk.

Where nearly all segments are long, a place takes its rows up to the next chunk, and then a partial result
from each chunk that begins inside its segment.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TypeVar

import numpy as np

from pysuper.frontend.examples import Lengths
from pysuper.frontend.expansion.grouping import Groups, grouped
from pysuper.frontend.expansion.rows import OrderedRows, rows_of
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.primitives import apply
from pysuper.frontend.ranges import before_columns, first_terms, reduce_where
from pysuper.frontend.searching import count, take
from pysuper.frontend.traced import Traced, numpy

Number = TypeVar("Number", int, Traced)

SPARSE = 6  # places for each row, from which a slot for every row costs less than a loop in every place
UNSEEN = 8  # terms for which a loop is planned that the examples leave empty, since other data may not


def counts(ids: Traced, places: int, thresholds: Thresholds) -> Traced:
    offsets = grouped(ids, places, thresholds, only_counts=True).offsets
    return offsets[1:] - offsets[:-1]


def totals(
    op: str,
    values: Traced,
    ids: Traced,
    places: int,
    *,
    thresholds: Thresholds,
    kept: Collection[int],
    sizes: np.ndarray | None,
) -> Traced:
    """The values are computed where they are read, but for the nodes in `kept`."""
    return _Segments(op, values, grouped(ids, places, thresholds), thresholds, kept, sizes).totals()


def usual_lengths(lengths: np.ndarray, loops: int, times: np.ndarray | int = 1) -> Lengths:
    """Of so many loops, if some have these lengths, each so many `times`, and the others are empty."""
    return Lengths.rounded((lengths * times).sum() / loops, lengths.max(initial=0) or UNSEEN)


def short_and_chunk(rows: int, places: int, thresholds: Thresholds) -> tuple[int, int]:
    """Their lengths. There are slots only if the first is less."""
    short = power_of_two_from(thresholds.short_segment * max(rows / places, 1))
    if rows > places:
        short = max(thresholds.shortest_loop, short)
    elif SPARSE * rows <= places:
        short = 1
    chunk = max(thresholds.shortest_loop, power_of_two_from(math.sqrt(rows / 2)))
    # There are many more slots than chunks, so their loops should be the shorter.
    return short, chunk if short >= chunk else max(2 * short, power_of_two_from(math.cbrt(rows * short / 2)))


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
        self.op, self.groups = op, groups
        self.values = OrderedRows(values, groups.row_at(count(len(values))), kept)
        self.rows, self.places = len(values), len(groups.offsets) - 1
        self.short, self.chunk = short_and_chunk(self.rows, self.places, thresholds)
        self.chunks, self.shortest_loop = _ceiling(self.rows, self.chunk), thresholds.shortest_loop
        self.is_measured = sizes is not None
        self.sizes = np.array([self.rows / self.places]) if sizes is None else sizes

    def totals(self) -> Traced:
        start, end = self._bounds(count(self.places))
        if self.short >= self.chunk:
            return self._in_chunks(start, end)
        pieces, is_long, slot = self._pieces(), end - start > self.short, _ceiling(start, self.short)
        second = slot * self.short // self.chunk + 1
        is_cut = is_long & (second * self.chunk < end)
        joined = rows_of(self._joined(pieces), numpy.where(is_cut, second, -1))
        whole = rows_of(pieces, numpy.where(is_long & ~is_cut, slot, -1))
        usual = self._usual(self.sizes[self.sizes <= self.short], self.places)
        usual = usual._replace(most=min(usual.most or self.short, self.short))
        own = self._over_rows(start, numpy.where(is_long, 0, end - start), self.short, usual)
        return _chosen(is_long, _chosen(is_cut, joined, whole), own)

    def _pieces(self) -> Traced:
        slots, long = _ceiling(self.rows, self.short), self.sizes[self.sizes > self.short]
        place = count(slots) * self.short
        start, end = self._bounds_around(place)
        is_first = place - start < self.short
        is_used = (end - start > self.short) & (is_first | (place % self.chunk == 0))
        first, stop = (
            numpy.where(is_first, start, place),
            numpy.minimum(end, (place // self.chunk + 1) * self.chunk),
        )
        longest = self.chunk + self.short - 1
        usual = self._usual(np.minimum(long, longest), slots, np.maximum(long / longest, 1))
        return self._over_rows(first, numpy.where(is_used, stop - first, 0), longest, usual)

    def _joined(self, pieces: Traced) -> Traced:
        chunk, turn = count(self.chunks), count(self.chunks)
        start, end = self._bounds_around(chunk * self.chunk)
        slot, long = _ceiling(start, self.short), self.sizes[self.sizes > self.short]
        is_second = (end - start > self.short) & (slot * self.short // self.chunk + 1 == chunk)
        number = numpy.where(is_second, _ceiling(end, self.chunk) - chunk + 1, 0)
        usual = self._usual(long // self.chunk + 2, self.chunks, np.minimum(long / self.chunk, 1))
        is_term = first_terms(number, self.chunks, usual)
        slots = numpy.where(
            turn == 0, slot[:, None], (chunk[:, None] + turn - 1) * (self.chunk // self.short)
        )
        return reduce_where(self.op, is_term, rows_of(pieces, numpy.where(is_term, slots, -1)))

    def _in_chunks(self, start: Traced, end: Traced) -> Traced:
        first, reach = count(self.chunks) * self.chunk, np.minimum(self.sizes, self.chunk)
        usual = self._usual(reach, self.chunks, self.sizes / self.chunk)
        partials = self._over_rows(first, self._bounds_around(first)[1] - first, self.chunk, usual)
        heads = reach if self.is_measured else np.minimum(reach, self.chunk / 2)
        usual = self._usual(heads + self.sizes // self.chunk, self.places)
        later = _ceiling(start, self.chunk)
        head, turn = numpy.minimum(end, later * self.chunk) - start, count(self.chunk + self.chunks)
        is_term = first_terms(head + _ceiling(end, self.chunk) - later, len(turn), usual)
        is_row = turn < head[:, None]
        rest = rows_of(partials, numpy.where(is_term & ~is_row, (later - head)[:, None] + turn, -1))
        return reduce_where(
            self.op, is_term, _chosen(is_row, self.values.at(start[:, None] + turn, is_row), rest)
        )

    def _usual(self, lengths: np.ndarray, loops: int, times: np.ndarray | int = 1) -> Lengths:
        return usual_lengths(lengths, loops, times) if self.is_measured else Lengths(math.ceil(lengths.sum()))

    def _bounds(self, group: Traced) -> tuple[Traced, Traced]:
        """The rows that are in no group end at zero."""
        return take(self.groups.offsets, group), take(self.groups.offsets, group + 1)

    def _bounds_around(self, place: Traced) -> tuple[Traced, Traced]:
        """For multiples of the short length, or of a chunk. Their groups are found when the order is."""
        step = min(self.short, self.chunk)
        groups = take(self.groups.keys, self.groups.row_at(count(_ceiling(self.rows, step)) * step))
        return self._bounds(take(groups, place // step))

    def _over_rows(self, first: Traced, number: Traced, most: int, usual: Lengths) -> Traced:
        most = max(most, self.shortest_loop) if most > 1 else most
        is_term = first_terms(number, most, usual)
        return reduce_where(self.op, is_term, self.values.at(first[:, None] + count(most), is_term))


def _chosen(condition: Traced, rows: Traced, others: Traced) -> Traced:
    return apply("select", before_columns(condition, rows.ndim), rows, others)


def _ceiling(number: Number, divisor: int) -> Number:
    return (number + divisor - 1) // divisor
