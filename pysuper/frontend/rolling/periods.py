"""Finds where a sequence repeats itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_IN_A_PERIOD = 8  # occurrences of the rarest symbol


class Repeat(NamedTuple):
    start: int
    stop: int
    period: int


def repeats(symbols: Sequence[int], fewest: int) -> list[Repeat]:
    """The longest stretches with at least `fewest` periods, in order. One may lie inside another."""
    places = defaultdict[int, list[int]](list)
    for at, symbol in enumerate(symbols):
        places[symbol].append(at)
    array, found = np.array(symbols), list[Repeat]()
    covered = np.zeros(len(symbols), int)  # by a repeat of this period
    for own in sorted(places.values(), key=len):
        for number, at in enumerate(own[: max(len(own) - fewest + 1, 0)]):
            for count in range(1, MOST_IN_A_PERIOD + 1):
                if (last := number + count * (fewest - 1)) >= len(own):
                    break
                period = own[number + count] - at
                if covered[at] == period or (covered[at] and count > 1):
                    break
                end = at + period * (fewest - 1)
                if own[last] == end and symbols[at : end - period] == symbols[at + period : end]:
                    found.append(repeat := _around(array, at, period))
                    inside = covered[repeat.start : repeat.stop]
                    inside[:] = period
                    break
    return sorted(set(found), key=lambda each: (each.start, -each.stop))


def _around(symbols: np.ndarray, at: int, period: int) -> Repeat:
    differs = symbols[period:] != symbols[:-period]
    before, after = differs[:at][::-1], differs[at:]
    start = at - int(before.argmax()) if before.any() else 0
    return Repeat(start, at + period + (int(after.argmax()) if after.any() else len(after)), period)
