"""`pysuper.stored`."""

import numpy as np
import pytest
from small_programs import assert_computes

import pysuper
from pysuper import stored

X, W = (np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32) for shape in [(8, 32), (32, 16)])
ROWS = np.array([5, -1], np.int32)


def summed(x, w):
    return stored(np.tanh(x @ w)).sum(1)


def also_returned(x, w):
    y = stored(x @ w)
    return y, y + 1


def between_maps(x, w):
    return stored(stored(x.T > 0) * w[:, :8]) * 2


def gathered(x, w):
    return stored(x @ w)[ROWS]


@pytest.mark.parametrize(
    ("function", "launches"), [(summed, 2), (also_returned, 2), (between_maps, 3), (gathered, 2)]
)
def test_nothing_is_fused_across_it(function, launches):
    graph = pysuper.Graph.from_json(pysuper.trace(function, X, W).to_json())
    best = pysuper.superoptimize(graph, measure=False, cache=False)
    assert len(best.report.launches) == launches
    assert_computes(function, best.simulate(X, W)[0], [X, W])


def test_it_holds_at_every_size():
    best = pysuper.superoptimize(
        summed, pysuper.spec((pysuper.Dim("n", 5, 8), 32), "float32"), W, measure=False
    )
    assert len(best.report.launches) == 2
    assert_computes(summed, best.simulate(X[:6], W)[0], [X[:6], W])


def test_it_changes_no_value():
    assert stored(X) is X
    assert pysuper.equivalent(lambda x, w: stored(x * 2) @ w, lambda x, w: 2 * (x @ w), X, W)
    rounding = pysuper.trace(lambda x: x - stored(x.astype(np.float16)), X)
    np.testing.assert_array_equal(rounding.evaluate(X), X - X.astype(np.float16))


def test_it_takes_one_array():
    with pytest.raises(pysuper.Error, match="one array, not tuple"):
        pysuper.trace(lambda x: stored((x, x)), X)
