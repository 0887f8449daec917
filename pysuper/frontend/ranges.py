"""Reductions over ranges of rows whose ends are data.

A range takes the whole runs inside it from their totals, and runs have about the square root of all the rows.
So no block has much to do, however long a range is.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from pysuper.frontend.examples import Lengths
from pysuper.frontend.extents import most
from pysuper.frontend.primitives import apply, broadcast, cast, iota, reduce, scalar, stored
from pysuper.frontend.searching import count
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity

Rows = Callable[[Traced], Traced]  # gathers rows; for a number past the last it may give anything

SHORTEST_RUN = 64  # the search gives a shorter reduction no loop that could end early


def first_terms(number: Traced, longest: int, usual: Lengths) -> Traced:
    """A mask of so many terms, which the search makes a loop's limit, and costs as if it left the `usual`."""
    return count(longest) < usual.attached_to(number)[:, None]


def before_columns(x: Traced, rank: int) -> Traced:
    return x[(..., *[None] * (rank - x.ndim))]


def reduce_where(op: str, is_term: Traced, terms: Traced) -> Traced:
    """Over the second dimension."""
    neutral = scalar(identity(op, stored(terms.type)), terms.type)
    return reduce(op, apply("select", before_columns(is_term, terms.ndim), terms, neutral), [1])


def reduce_ranges(
    op: str, rows: Rows, length: int, start: Traced, end: Traced, are_apart: bool = False
) -> Traced:
    """Of each `x[start:end]`. If the ranges rise and `are_apart`, no row is read twice."""
    start, end = (cast(numpy.clip(each, 0, length), "int32") for each in (start, end))
    bound = most(length)
    mean, run = bound / max(most(start.shape[0]), 1), max(SHORTEST_RUN, 1 << bound.bit_length() // 2)

    def over(table: Rows, number: Traced, place: Rows, longest: int, expected: float) -> Traced:
        is_term = first_terms(number, longest, Lengths(min(math.ceil(expected), longest)))
        return reduce_where(op, is_term, table(numpy.where(is_term, place(count(longest)), bound)))

    if bound <= 4 * run:
        return over(rows, end - start, start[:, None].__add__, bound, mean)
    edges = cast(iota(bound // run), "int32") * run
    if are_apart:
        is_needed = numpy.searchsorted(start, edges, "right") == numpy.searchsorted(
            start, edges + run, "left"
        )
    else:
        is_needed = broadcast((end - start).max(initial=0) >= run, edges.shape)
    totals = over(rows, cast(is_needed, "int32") * run, edges[:, None].__add__, run, mean * (2 * mean >= run))
    first = (start + run - 1) // run
    runs = numpy.maximum(end // run - first, 0)

    def outside_runs(turn: Traced) -> Traced:
        place = start[:, None] + turn
        return place + numpy.where(place >= (first * run)[:, None], (runs * run)[:, None], 0)

    middle = over(totals.__getitem__, runs, first[:, None].__add__, bound // run, mean // run)
    return apply(op, middle, over(rows, end - start - runs * run, outside_runs, 2 * run, min(mean, run)))
