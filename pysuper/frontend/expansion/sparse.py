"""A scatter of few rows into a large output, which is filled and then written only where it changes.

The fill runs beside the sort, and all later work follows the rows alone. The sorted rows are cut into short
*tiles*. Each combines the segments that begin in it, by comparing its rows with each other. Only the last can
go on past the tile. It takes the rows up to the next *chunk*, and a partial result from each later one.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from pysuper.frontend.expansion.grouping import grouped
from pysuper.frontend.expansion.rows import OrderedRows, rows_of
from pysuper.frontend.expansion.segments import over_chunks, usual_lengths
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.expansion.writing import filled, written_at
from pysuper.frontend.primitives import apply, reduce, scalar, scalar_value, stored
from pysuper.frontend.ranges import before_columns
from pysuper.frontend.searching import count, last_true, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity
from pysuper.ir.records import Buffer, Node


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
    rows, places, tile = len(values), len(table), thresholds.segment_tile
    result = filled(Node("empty", table.type, table.shape, strides=layout.strides), table)
    groups = grouped(ids, places, thresholds)
    order = groups.row_at(count(rows))
    keys = take(groups.keys, order)
    numbers = numpy.where(keys < places, keys + 1, 0)  # so zero, which is read past either end, is no place

    reader, sizes = OrderedRows(values, order, kept), np.ones(rows, int) if sizes is None else sizes
    chunk = max(thresholds.shortest_loop, 2 * tile, power_of_two_from(math.sqrt(rows / 2)))

    def run_from(place: Traced, most: int) -> Traced:
        """How many rows from there on are in its segment."""
        own = take(numbers, place)
        more = last_true(lambda more: take(numbers, place + more) == own, most - 1)
        return numpy.where(own > 0, more + 1, 0)

    starts, reach = count(-(-rows // chunk)) * chunk, np.minimum(sizes, chunk)
    usual = usual_lengths(reach, len(starts), sizes / chunk)
    partials = reader.reduced(op, starts, run_from(starts, chunk), chunk, usual)

    tiles = count(-(-rows // tile))
    place, after = tiles[:, None] * tile + count(tile), (tiles + 1) * tile
    number, before, last = (take(numbers, each) for each in (place, after - tile - 1, after - 1))
    ends = after + numpy.where((last != before) & (last > 0), run_from(after - 1, rows) - 1, 0)
    usual = usual_lengths(reach - 1 + sizes // chunk, len(tiles), np.minimum((sizes - 1) / tile, 1))
    beyond = over_chunks(op, reader, partials, chunk, after, take(ends, tiles), usual)

    neutral = scalar(identity(op, stored(table.type)), table.type)
    own = reader.at(place, (number != before[:, None]) & (number > 0))
    is_same = before_columns(number[:, :, None] == number[:, None], own.ndim + 1)
    inside = reduce(op, apply("select", is_same, own[:, None], neutral), [2])
    is_last = before_columns(number == last[:, None], own.ndim)
    totals = apply(op, inside, apply("select", is_last, beyond[:, None], neutral))
    target = numpy.where(number != take(numbers, place - 1), number - 1, -1)
    if (each := scalar_value(table)) != identity(op, table.type):
        totals = apply(op, rows_of(table, target) if each is None else scalar(each, table.type), totals)
    return written_at(result, 0, target, totals)
