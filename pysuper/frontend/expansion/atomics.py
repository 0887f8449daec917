"""A scatter of integers, by atomics. Those allow any order, so the bits are the same on every run.

Atomics on one address wait for each other. So each run of rows has its own copy of the table, and a last
launch combines the copies.
"""

from __future__ import annotations

from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.expansion.writing import filled, written_at
from pysuper.frontend.primitives import broadcast, reduce, scalar
from pysuper.frontend.rules.ordering import in_runs
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity
from pysuper.ir.records import ATOMIC_OPS, Node

ROWS_PER_COUNTER = 8  # at least, on average, unless one place could then get too many
MOST_COPIES = 1024  # by the same condition


def copies(rows: int, places: int, thresholds: Thresholds) -> int:
    spread = min(rows / places / ROWS_PER_COUNTER, MOST_COPIES)
    return power_of_two_from(max(spread, rows / thresholds.longest_queue))


def totals(op: str, values: Traced, ids: Traced, places: int, thresholds: Thresholds) -> Traced:
    run = -(-len(values) // copies(len(values), places, thresholds))
    place = numpy.where((ids >= 0) & (ids < places), ids, -1).astype("int32")
    place, neutral = (
        in_runs(place, 0, run, scalar(-1, "int32")),
        scalar(identity(op, values.type), values.type),
    )
    shape = (len(place), places, *values.shape[1:])
    tables = filled(Node("empty", values.type, shape), broadcast(neutral, shape))
    return reduce(op, written_at(tables, 1, place, in_runs(values, 0, run, neutral), ATOMIC_OPS[op]), [0])
