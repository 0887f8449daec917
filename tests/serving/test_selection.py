import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper import ops, spec

VOCABULARY = 50257


@pytest.mark.parametrize(("length", "k"), [(7, 7), (600, 1), (3001, 20), (VOCABULARY, 50), (700, 150)])
def test_top_k_is_a_stable_sort_with_nan_first(length, k):
    x = np.random.default_rng(k).integers(0, length // 3, (3, length)).astype(np.float32)
    x[1], x[2, [1, -1]] = -np.inf, np.nan
    wanted = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:, :k]
    traced = pysuper.trace(lambda x: ops.top_k(x, k), x)
    for values, places in (ops.top_k(x, k), traced.evaluate(x)):
        np.testing.assert_array_equal(places, wanted)
        np.testing.assert_array_equal(values, np.take_along_axis(x, wanted, 1))


@pytest.mark.parametrize(
    "function", [lambda x: ops.top_k(x, 3), lambda x: x.argmax(-1), lambda x: np.cumsum(x, -1)]
)
def test_a_vocabulary_takes_linear_work(function):
    examples = [spec((2, VOCABULARY), "float32")]
    counters = assert_agrees(optimized(function, *examples), function, *drawn(examples))
    assert (
        sum(each.warp_instructions for each in counters) < 2 * VOCABULARY * 100
    )  # all pairs would take 1,570


@pytest.mark.parametrize("function", [np.cumsum, np.maximum.accumulate, np.cumprod])
def test_a_long_scan_along_any_axis_is_numpys(function):
    x = np.random.default_rng(0).integers(-3, 1000, (9001, 2)) | 1
    np.testing.assert_array_equal(
        pysuper.trace(lambda x: function(x, axis=0), x).evaluate(x), function(x, axis=0)
    )


def test_k_must_fit():
    with pytest.raises(pysuper.Error, match="k from 1 to its last extent"):
        ops.top_k(np.ones(3), 4)
