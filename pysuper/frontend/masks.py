"""Finds tests of position in a constant mask, so that the search can skip the tiles that it hides.

Each row of a usual mask shows one run of columns, whose ends climb in steps, and perhaps the first few
columns too: blocks on the diagonal, a causal mask with a prefix, a window with sinks. Such a mask needs no
memory. Any other is stored, and joined to the diagonals that bound it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pysuper.frontend.primitives import positions
from pysuper.frontend.traced import Traced

Test = Callable[[Any, Any], Any]  # of rows and columns, which are NumPy's or traced
LEAST_HIDDEN = 1 / 8  # of a stored mask, for its bounds to be worth testing


class Stair(NamedTuple):
    """A column for each row. It is `start` at row `origin`, and climbs by `rise` every `period` rows."""

    origin: int
    start: int
    rise: int
    period: int

    @classmethod
    def through(cls, columns: np.ndarray) -> Stair:
        """A guess from the middle steps, since the first and last may be cut short."""
        steps = (np.flatnonzero(np.diff(columns)) + 1).tolist()
        if not steps:
            return cls(0, int(columns[0]), 0, 1)
        middle = (len(steps) - 1) // 2
        row = steps[middle]
        period = steps[middle + 1] - row if len(steps) > 1 else len(columns)
        return cls(row, int(columns[row]), int(columns[row] - columns[row - 1]), period)

    def __call__(self, row: Any) -> Any:
        return (row - self.origin) // self.period * self.rise + self.start


def exact_test(shown: np.ndarray) -> Test | None:
    """A test that is true just where this matrix is."""
    rows, columns = np.ogrid[: len(shown), : shown.shape[1]]
    last = _last_in_rows(shown)
    first = _last_in_rows(~shown & (columns < last[:, None])) + 1
    low, high = Stair.through(first), Stair.through(last)
    sinks = int(np.argmin(shown[-1])) if first[-1] else 0
    prefix = int(last[0]) + 1 if last[0] > high(0) else 0

    def test(row: Any, column: Any) -> Any:
        after, before = column >= low(row), column <= high(row)
        if sinks:
            after = after | (column < sinks)
        if prefix:
            before = before | (column < prefix)
        return after & before if first.any() else before

    return test if (test(rows, columns) == shown).all() else None


def bounding_test(shown: np.ndarray) -> Test | None:
    """A band of diagonals outside which this matrix is false."""
    rows, columns = np.ogrid[: len(shown), : shown.shape[1]]
    filled = np.flatnonzero(shown.any(1))
    low, high = (
        int((shown.argmax(1)[filled] - filled).min()),
        int((_last_in_rows(shown)[filled] - filled).max()),
    )
    sides: list[Test] = [lambda row, column: column >= row + low, lambda row, column: column <= row + high]
    sides = [side for side in sides if side(rows, columns).mean() <= 1 - LEAST_HIDDEN]
    if not sides:
        return None
    return lambda row, column: functools.reduce(operator.and_, (side(row, column) for side in sides))


def traced(test: Test, shape: tuple[int, ...]) -> Traced:
    return test(positions(shape, len(shape) - 2), positions(shape, len(shape) - 1))


def _last_in_rows(matrix: np.ndarray) -> np.ndarray:
    """The last true column of each row, or -1."""
    return np.where(matrix.any(1), matrix.shape[1] - 1 - matrix[:, ::-1].argmax(1), -1)
