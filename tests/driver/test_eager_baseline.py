import numpy as np
import pytest
from scan_programs import PROGRAMS as SCANS

import pysuper
from pysuper.bench.figures import checked_error
from pysuper.bench.programs import BENCHMARKS
from pysuper.driver.autotune.eager_baseline import EagerBaseline


def run_plainly(function, *arrays):
    program = EagerBaseline(pysuper.trace(function, *arrays).kn, np)
    return program(program.inputs_from(arrays))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_it_computes_each_benchmark(name):
    inputs = BENCHMARKS[name].draw(small=True, seed=0)
    outputs = run_plainly(BENCHMARKS[name].function, *inputs)
    assert checked_error(outputs, BENCHMARKS[name].expected(inputs), slack=10) < 0.1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.T.reshape(3, 8)[::-1, 1::2],
        lambda x, i: np.concatenate([x[1:], -x[:2]]),
        lambda x, i: x[i] * np.float32([1, 2, 4, 8, 3, 5]),
        lambda x, i: np.tril(x).max() + i.sum(),
        lambda x, i: x[2, 3],
    ],
)
def test_it_computes_views_gathers_and_constants(function):
    x, i = np.arange(24, dtype=np.float32).reshape(4, 6), np.array([3, -4, 1])
    np.testing.assert_array_equal(run_plainly(function, x, i)[0], function(x, i))


@pytest.mark.parametrize("name", ["returns", "delta_rule", "automaton", "one_after_another"])
def test_it_runs_a_scan_as_a_loop(name):
    function, inputs = SCANS[name]
    wanted = function(*inputs)
    for got, want in zip(
        run_plainly(function, *inputs), wanted if type(wanted) is tuple else [wanted], strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
