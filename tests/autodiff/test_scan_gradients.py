"""The gradient of a scan, against differences of the plain loop."""

import numpy as np
import pytest

import pysuper
from pysuper.ir.recurrence import recurrences
from pysuper.ir.traverse import nodes_of


def two_states(x, w, reverse=False):
    def step(states, row):
        h, c, count = states
        c = np.tanh(row @ w + h @ w.T) * c + row / count
        return (np.sin(c), c, count + 1), (h * c, row)

    (h, _, _), (ys, rows) = pysuper.scan(step, (x[0] * w[0], np.ones_like(x[0]), np.int32(1)), x, reverse)
    return (ys * rows).sum() + (h * h).sum()


def python_loop(x, w):
    h, out = np.zeros_like(x[0]), []
    for t in range(len(x)):
        h = np.exp(-(w[0] ** 2) * abs(x[t])) * h + x[t]
        out.append(h @ w)
    return np.sin(np.stack(out)).sum()


def solved(x, w):
    return np.sin(np.linalg.solve(np.eye(3) + np.tril(w, -1), x[0].T)).sum()


@pytest.mark.parametrize("function", [two_states, lambda x, w: two_states(x, w, True), python_loop, solved])
def test_against_differences(function):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, shape) for shape in ((15, 2, 3), (3, 3))]
    graph = pysuper.trace(pysuper.grad(function, (0, 1)), *(each.astype(np.float32) for each in arrays))
    assert sorted(each.reversed for each in recurrences(nodes_of(graph.kn))) == [False, True]
    moves = [1e-6 * rng.standard_normal(each.shape) for each in arrays]
    change = function(*map(np.add, arrays, moves)) - function(*map(np.subtract, arrays, moves))
    assert sum(map(np.vdot, graph.evaluate(*arrays), moves)) == pytest.approx(change / 2, rel=1e-5)


def test_with_a_run_time_length():
    specs = pysuper.spec((pysuper.Dim("n", 1, 40), 2, 3), "float32"), pysuper.spec((3, 3), "float32")
    x, w = (
        np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32) for shape in ((9, 2, 3), (3, 3))
    )
    gradient = pysuper.grad(two_states, 1)
    np.testing.assert_allclose(pysuper.trace(gradient, *specs).evaluate(x, w), gradient(x, w), rtol=1e-5)
