"""Decides whether a kernel's results are the expected ones, up to rounding.

An element is right if it is near the expected one. Failing that, it is still right if the expected one moves
as far when the inputs move by a few units in their last place: then it lies on a step, or is a small
difference of large numbers, and no kernel could do better.
"""

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from pysuper.ir.specs import FLOAT4, FLOATS, is_float

Evaluate = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

LEAST_TOLERANCE = 1e-4  # float32 sums in another order, and approximate instructions
ULPS = 8
NUDGES = 3
NOISE_MARGIN = 8  # times the worst error that rounding was seen to cause


def tolerance_of(dtypes: Sequence[str]) -> float:
    """The relative error to allow where values are rounded to each of these dtypes."""
    return max([LEAST_TOLERANCE, *(ULPS * _epsilon(dtype) for dtype in dtypes if dtype in FLOATS)])


def disagreement(
    got: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: float,
    evaluate: Evaluate,
    inputs: Sequence[np.ndarray],
    slack: Sequence[float] = (),
) -> tuple[int, str] | None:
    """The first wrong result's number, and what is wrong with it. `expected` is `evaluate(inputs)`.

    `slack` has an absolute error to allow in each result as well.
    """
    with np.errstate(all="ignore"):
        wrong = [_far(mine, theirs, tolerance) for mine, theirs in zip(got, expected, strict=True)]
        for number, allowed in enumerate(slack):
            if allowed and wrong[number].any():
                wrong[number] &= ~(np.abs(got[number].astype(np.float64) - expected[number]) <= allowed)
        for trial in range(2 * NUDGES):
            if not any(each.any() for each in wrong):
                break
            moved = evaluate(_nudged(inputs, seed=trial // 2, sign=(-1) ** trial))
            wrong = [
                still & ~_explained(*each) for still, *each in zip(wrong, got, expected, moved, strict=True)
            ]
    for number, each in enumerate(wrong):
        if each.any():
            first = np.unravel_index(np.argmax(each), each.shape)
            values = f"such as {got[number][first]} for {expected[number][first]}"
            return number, f"{np.count_nonzero(each)} of {each.size} elements are wrong, {values}"
    return None


def rounding_noise(exact: Sequence[np.ndarray], rounded: Sequence[np.ndarray]) -> list[float]:
    """A `slack` for each result. Float32 itself can be far from float64, as in `(x + 1e6) - 1e6 - x`."""
    with np.errstate(all="ignore"):
        pairs = zip(exact, rounded, strict=True)
        errors = [np.abs(a.astype(np.float64) - b.astype(np.float64)) for a, b in pairs]
    return [NOISE_MARGIN * each.max(where=np.isfinite(each), initial=0) for each in errors]


def _epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _far(got: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    if not is_float(got.dtype.name):
        return np.asarray(got != expected)
    rounded = expected.astype(got.dtype).astype(np.float32)  # it may overflow, as the kernel's does
    mine, size = got.astype(np.float32), np.abs(rounded)
    finite = np.isfinite(size)
    typical = size.mean(where=finite, dtype=np.float64) if finite.any() else 0
    # What is subnormal may be flushed, except in FP4, where that is a quarter of all values.
    floor = 0 if got.dtype.name == FLOAT4 else ml_dtypes.finfo(got.dtype).smallest_normal
    allowed = tolerance * (size + np.float32(typical)) + np.float32(floor)
    near = finite & (np.abs(mine - rounded) <= allowed)
    return np.asarray(~(near | (mine == rounded) | (np.isnan(mine) & np.isnan(rounded))))


def _explained(got: np.ndarray, expected: np.ndarray, moved: np.ndarray) -> np.ndarray:
    mine, before, after = (each.astype(np.float64) for each in (got, expected, moved))
    within_reach = (np.abs(mine - before) <= 2 * np.abs(after - before)) & (after != before)
    return np.asarray(within_reach | (np.isfinite(before) != np.isfinite(after)))


def _nudged(inputs: Sequence[np.ndarray], seed: int, sign: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)

    def nudge(array: np.ndarray) -> np.ndarray:
        step = np.float32(sign * max(2 * _epsilon(array.dtype.name), LEAST_TOLERANCE / ULPS))
        directions = 2 * rng.integers(0, 2, array.shape, np.int8) - 1
        return np.asarray(array * (1 + step * directions)).astype(array.dtype)

    return [nudge(each) if each.dtype.name in FLOATS else each for each in inputs]
