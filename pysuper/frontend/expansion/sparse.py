"""A scatter of few rows into a large output, which is filled and then written only where it changes.

The fill runs beside the sort, and all later work follows the rows alone. The sorted rows are cut into short
*tiles*. Each combines the segments that begin in it, by comparing its rows with each other. Only the last can
go on past the tile. Two earlier launches total what it has there: up to the next *chunk*, and after that.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from pysuper.frontend.expansion.grouping import in_order
from pysuper.frontend.expansion.rows import OrderedRows, rows_of
from pysuper.frontend.expansion.segments import usual_lengths
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.expansion.writing import filled, written_at
from pysuper.frontend.primitives import apply, cast, reduce, scalar, scalar_value, stored
from pysuper.frontend.ranges import before_columns, first_terms, reduce_where
from pysuper.frontend.searching import count, last_true, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity
from pysuper.ir.records import Buffer, Node

CHUNKS_PER_ROW = 32  # at most, for each row of one chunk: a partial result costs far less to read than a row


def scattered(
    op: str,
    table: Traced,
    values: Traced,
    ids: Traced,
    layout: Buffer,
    *,
    thresholds: Thresholds,
    kept: Collection[int],
    sizes: np.ndarray | None,
) -> Traced:
    """The values are computed where they are read, but for the nodes in `kept`."""
    result = filled(Node("empty", table.type, table.shape, strides=layout.strides), table)
    rows = _SortedRows(op, values, ids, len(table), thresholds, kept)
    partials = rows.partials()
    joined = rows.joined(partials, np.ones(len(ids), int) if sizes is None else sizes)
    target, totals = rows.by_tile(partials, joined)
    if (each := scalar_value(table)) != identity(op, table.type):
        totals = apply(op, rows_of(table, target) if each is None else scalar(each, table.type), totals)
    return written_at(result, 0, target, totals)


class _SortedRows:
    """A row's *number* is one more than its place. So zero, which is read past either end, is no place."""

    def __init__(
        self, op: str, values: Traced, ids: Traced, places: int, thresholds: Thresholds, kept: Collection[int]
    ) -> None:
        numbers = numpy.where((ids >= 0) & (ids < places), ids.astype("int32") + 1, 0)
        self.both, self.bits = in_order(numbers, places + 1, thresholds)
        self.op, self.values = op, OrderedRows(values, self._row_at, kept)
        self.rows, self.tile, self.shortest_loop = len(ids), thresholds.segment_tile, thresholds.shortest_loop
        self.chunk = max(2 * self.tile, power_of_two_from(math.sqrt(self.rows / CHUNKS_PER_ROW)))
        self.neutral = scalar(identity(op, stored(values.type)), values.type)

    def partials(self) -> Traced:
        """For each tile: the total of the rows that go on with a segment, from there to its chunk's end."""
        first = count(-(-self.rows // self.tile))[:, None] * self.tile
        place, own = first + count(self.chunk), self._number_at(first - 1)
        is_term = (
            (self._number_at(place) == own)
            & (own > 0)
            & (count(self.chunk) < self.chunk - first % self.chunk)
        )
        return reduce_where(self.op, is_term, self.values.at(place, is_term))

    def joined(self, partials: Traced, sizes: np.ndarray) -> Traced:
        """For the first chunk that a segment goes on into: the total of its rows from there on."""
        first = (chunks := count(-(-self.rows // self.chunk))) * self.chunk
        own, longest = self._number_at(first - 1), max(len(chunks), self.shortest_loop)
        reached = last_true(lambda more: self._number_at(first + (more - 1) * self.chunk) == own, len(chunks))
        reached = numpy.where((own > 0) & (own != self._number_at(first - self.chunk - 1)), reached, 0)
        usual = usual_lengths(-(-sizes // self.chunk), len(chunks), np.minimum((sizes - 1) / self.chunk, 1))
        is_term = first_terms(take(reached, chunks), longest, usual)  # so it is found a launch earlier
        terms = rows_of(
            partials, numpy.where(is_term, (chunks[:, None] + count(longest)) * (self.chunk // self.tile), -1)
        )
        return reduce_where(self.op, is_term, terms)

    def by_tile(self, partials: Traced, joined: Traced) -> tuple[Traced, Traced]:
        """For each row of each tile: its place, or -1 unless it begins a segment; and that one's total."""
        first = count(-(-self.rows // self.tile)) * self.tile
        place, after = first[:, None] + count(self.tile), first + self.tile
        number, before, last = map(self._number_at, (place, first - 1, after - 1))
        own = self.values.at(place, (number != before[:, None]) & (number > 0))
        is_same = number[:, :, None] == number[:, None]
        inside = reduce(self.op, self._only(is_same, own[:, None]), [2])

        later, begins_here = (after + self.chunk - 1) // self.chunk, (last != before) & (last > 0)
        is_near = begins_here & (after < later * self.chunk) & (self._number_at(after) == last)
        is_far = begins_here & (self._number_at(later * self.chunk) == last)
        near = self._only(is_near, rows_of(partials, numpy.where(is_near, after // self.tile, -1)))
        beyond = apply(self.op, near, self._only(is_far, rows_of(joined, numpy.where(is_far, later, -1))))
        totals = apply(self.op, inside, self._only(number == last[:, None], beyond[:, None]))
        return numpy.where(number != self._number_at(place - 1), number - 1, -1), totals

    def _only(self, condition: Traced, rows: Traced) -> Traced:
        return apply("select", before_columns(condition, rows.ndim), rows, self.neutral)

    def _number_at(self, place: Traced) -> Traced:
        return cast(take(self.both, place) >> self.bits, "int32")

    def _row_at(self, place: Traced) -> Traced:
        return cast(take(self.both, place) & (1 << self.bits) - 1, "int32")
