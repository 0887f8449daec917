"""Holds every finalist of a program against NumPy in float64.

No fixed tolerance suits random programs, which cancel and have steps. So NumPy also runs the program with
noise on each statement that rounds, and an element may be off by a few times what that noise moves it.
"""

import re
from functools import partial

import ml_dtypes
import numpy as np

from pysuper.driver import finalists
from tests.random.programs import WIDE_NAMES, widened

NOISY_RUNS = 12
MARGIN = 4
FLOAT32_NOISE = 4e-6  # long sums, and approximate instructions
# A search may propose these in good faith. Any other rejection hides a fault behind a fallback.
FAIR_REJECTIONS = re.compile("spill|unfused program")


def noise_of(program):
    halves = [each for each in ("bfloat16", "float16") if re.search(rf"\b{each}", repr(program))]
    return float(ml_dtypes.finfo(halves[0]).eps) if halves else FLOAT32_NOISE


def shaken(array, noise, rng):
    if not noise or array.dtype.kind != "f":
        return array
    # Of unequal sizes, or the noise on a result could undo that on the operand that it copies.
    shares = rng.choice([-1, 1], array.shape) * rng.uniform(0.7, 1.3, array.shape)
    return array + noise * (np.abs(array) + 0.02) * shares


@np.errstate(all="ignore")
def run_in_numpy(program, arrays, noise=0, seed=0):
    rng = np.random.default_rng(seed)
    values = {each.name: widened(array) for each, array in zip(program.inputs, arrays, strict=True)}
    for each in program.statements:
        shake = np.asarray if each.exact else partial(shaken, noise=noise, rng=rng)
        operands = {name: np.asarray(shake(values[name])) for name in dict.fromkeys(each.operands)}
        values[each.name] = np.asarray(shake(np.asarray(eval(each.expression, WIDE_NAMES | operands))))
    return [values[name] for name in program.outputs]


@np.errstate(all="ignore")
def wrong_elements(got, wanted, noisy):
    if wanted.dtype.kind != "f":
        return (got != wanted) & np.all([each == wanted for each in noisy], axis=0)
    moved = np.max([np.abs(each - wanted) for each in noisy], axis=0)
    limits = ml_dtypes.finfo(got.dtype)
    allowed = MARGIN * moved + float(limits.eps) * np.abs(wanted) + float(limits.smallest_normal)
    is_stable = np.all([np.isnan(each) == np.isnan(wanted) for each in noisy], axis=0)
    is_near = np.where(np.isnan(wanted), np.isnan(widened(got)), np.abs(widened(got) - wanted) <= allowed)
    return is_stable & ~is_near


def check(program, target="a100"):
    """Returns how many candidates it checked."""
    arrays = [each.array() for each in program.inputs]
    reference = partial(run_in_numpy, program, arrays)
    return check_finalists(program.function(), arrays, program.outputs, reference, noise_of(program), target)


def check_finalists(function, arrays, names, reference, noise, target):
    """`reference(noise, seed)` gives the outputs, which have these names."""
    wanted = reference(0, 0)
    runs = [reference(noise * (-1) ** run, run // 2) for run in range(NOISY_RUNS)]
    results = list(finalists(function, *arrays, target=target))
    for number, result in enumerate(results):
        outputs = result.simulate(*arrays)[0]
        for name, got, want, *noisy in zip(names, outputs, wanted, *runs, strict=True):
            where = f"candidate {number}, output {name}"
            assert (got.shape, widened(got).dtype) == (want.shape, want.dtype), (
                f"{where} is {got.dtype}{got.shape}"
            )
            wrong = wrong_elements(got, want, noisy)
            assert not wrong.any(), (
                f"{where}: {wrong.sum()} of {wrong.size} elements are wrong, "
                f"such as {got[wrong][0]} for {want[wrong][0]}"
            )
    for each in results[-1].report.rejections:
        assert FAIR_REJECTIONS.search(each.reason), f"rejected by the {each.by}: {each.reason}"
    return len(results)
