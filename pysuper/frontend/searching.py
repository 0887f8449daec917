"""Searches in ordered tables, as gathers. Each step reads a few places side by side, to wait less often."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from pysuper.frontend.primitives import apply, cast, gather, positions, reduce, scalar
from pysuper.frontend.traced import Traced

FAN_OUT, WIDE_FAN_OUT = 5, 64  # a step leaves at least one in so many of the candidates


def last_true(holds: Callable[[Traced], Traced], last: int, is_shared: bool = False) -> Traced:
    """The greatest int32 from 0 to `last` for which a test holds.

    The test must hold up to some number and for none after it. It is taken to hold for 0.
    If the result `is_shared` by many threads, its last step is a reduction, which only one of them computes.
    """
    found, candidates = scalar(0, "int32"), last + 1
    while candidates > 1:
        if is_shared and candidates <= FAN_OUT:
            last_ones = found + places_along((candidates, *holds(found).shape), 0)
            return reduce("max", apply("select", holds(last_ones), last_ones, found), [0])
        fan_out = _steps(candidates, FAN_OUT)[1]
        step, start = -(-candidates // fan_out), found
        for offset in sorted({min(step * times, candidates - step) for times in range(1, fan_out)}):
            found = apply("select", holds(start + offset), start + offset, found)
        candidates = step
    return found


def last_true_by_block(holds: Callable[[Traced], Traced], last: int) -> Traced:
    """The same, for a few searches that many threads share: each step counts the tests that hold, of many.

    The numbers lie along one more dimension, which is last. The test must fail past `last`.
    """
    steps, fan_out = _steps(last, WIDE_FAN_OUT)
    found = scalar(0, "int32", [1])
    for step in (fan_out**power for power in reversed(range(steps))):
        passed = holds(found + (count(fan_out) + 1) * step)
        found = found + passed.sum(-1, dtype="int32", keepdims=True) * step
    return found


def _steps(candidates: int, widest: int) -> tuple[int, int]:
    """The fewest that tell so many apart, and the least fan-out that they need."""
    steps = next(each for each in itertools.count(1) if widest**each >= candidates)
    return steps, next(each for each in itertools.count(2) if each**steps >= candidates)


def take(table: Traced, *places: Traced) -> Traced:
    """`table[places]`, for int32 places. It reads zero outside the table, on either side."""
    return gather(table, [cast(each, "uint32") for each in places])


def count(extent: int) -> Traced:
    return places_along((extent,), 0)


def places_along(shape: tuple[int, ...], dim: int) -> Traced:
    return cast(positions(shape, dim), "int32")


def comes_before(a: Traced, b: Traced) -> Traced:
    """Strictly, in the order of a sort, which has NaN last."""
    return (a < b) | ((b != b) & (a == a)) if "float" in a.type + b.type else a < b
