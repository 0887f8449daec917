"""The rewrites of scans keep their values."""

import numpy as np
import pytest

import pysuper
from pysuper.ir.recurrence import recurrences, step_nodes
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites import rewritten
from pysuper.rewrites.scans import ChunkedScans, HoistedWork, ParallelScans, SunkReads, UnrolledScans
from tests import linear_steps
from tests.frontend.checks import as_tuple, widened
from tests.linear_steps import STEPS, arrays, looped, outer, read


def after(rules, function, *given):
    """The rewritten graph, which must have the function's values."""
    graph = pysuper.trace(function, *given)
    for rule in rules:
        change = rewritten(graph, rule)
        assert change, rule.name
        graph = change.after.pruned()
    for got, wanted in zip(
        as_tuple(graph.evaluate(*given)), as_tuple(function(*map(widened, given))), strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9, equal_nan=False)
    return graph


def lengths_of(graph):
    return [graph.kn.node(each.steps).shape[0] for each in recurrences(nodes_of(graph.kn))]


def products_in_steps(graph):
    nodes = nodes_of(graph.kn)
    return sum(nodes[id].kind == "contract" for id in step_nodes(nodes))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("length", "reverse"), [(128, False), (141, True)])
def test_chunks(step, length, reverse):
    assert max(lengths_of(after([ChunkedScans], looped(step, reverse), *arrays(length)))) <= 64


@pytest.mark.parametrize("step", [linear_steps.gated_delta_rule, linear_steps.channel_decay])
def test_chunks_with_decays_that_are_zero_tiny_or_negative(step):
    given = arrays(100)
    given[4][[0, 7, 31, 32]], given[4][40:60], given[4][70] = 0, 1e-30, -0.5
    after([ChunkedScans], looped(step), *given)


def test_a_function_of_the_keys_adds_no_products():
    plain, mapped = (
        products_in_steps(after([ChunkedScans], looped(step), *arrays(64, heads=4)))
        for step in (linear_steps.channel_decay, linear_steps.mapped_keys)
    )
    assert mapped == plain


def test_chunks_of_a_python_loop_with_a_second_state_and_another_first_step():
    def normalized(first, q, k, v, a, b):
        out, products = [], k[..., None] * v[:, :, None]
        for t in range(len(q)):
            state = products[t] if t == 0 else a[t, :, :1, None] * state + products[t]  # noqa: F821
            total = b[t] if t == 0 else a[t, :, :1] * total + b[t]  # noqa: F821
            out.append(read(q[t], state) / (1 + (b[t] * total).sum(-1, keepdims=True)))
        return np.stack(out), out[-1], state

    after([ChunkedScans], normalized, *arrays(70))


@pytest.mark.parametrize(
    "step",
    [
        lambda s, q, k, v, a, b: (np.tanh(s + outer(k, v)), read(q, s)),
        lambda s, q, k, v, a, b: (s + outer(k, np.tanh(read(k, s))), read(q, s)),
        lambda s, q, k, v, a, b: (s * outer(a, v) + outer(k, v), read(q, s)),
        lambda s, q, k, v, a, b: (s + outer(k, v), read(q, s * s)),
        lambda s, q, k, v, a, b: (s[:, ::-1] + outer(k, v), read(q, s)),
        lambda s, q, k, v, a, b: (s + outer(k, v), s * read(q, s)[:, None]),
    ],
)
def test_other_steps_are_not_chunked(step):
    assert not rewritten(pysuper.trace(looped(step), *arrays(100)), ChunkedScans)


def discounted(state, x):
    state = x[1] + np.where(x[0] > 0.9, 0, x[0] * state)
    return state, np.tanh(state)


def second_order(states, x):
    new = x[1] + 0.5 * states[0] - states[1] / (2 + x[0])
    return (new, states[0]), new


def state_space(state, x):
    state = state @ (np.arange(9).reshape(3, 3) / 16 - 0.25) - x[1]
    return state, (state * x[0]).sum(-1)


@pytest.mark.parametrize(("step", "states"), [(discounted, 1), (second_order, 2), (state_space, 1)])
@pytest.mark.parametrize(("length", "reverse"), [(256, False), (301, True)])
def test_parallel_scans(step, states, length, reverse):
    def function(a, x):
        last, ys = pysuper.scan(step, x[0] if states == 1 else (x[0], a[0]), (a, x), reverse)
        return *as_tuple(last), ys

    given = np.random.default_rng(0).uniform(0, 1, (2, length, 5, 3)).astype(np.float32)
    assert max(lengths_of(after([ParallelScans], function, *given))) <= 19


@pytest.mark.parametrize("step", [lambda s, x: (np.tanh(s) + x, s), lambda s, x: (s * s + x, s)])
def test_other_steps_stay_serial(step):
    graph = pysuper.trace(lambda x: pysuper.scan(step, x[0], x), np.ones((500, 2), np.float32))
    assert not rewritten(graph, ParallelScans)


X, W = np.random.default_rng(0).standard_normal((2, 20, 4, 4)).astype(np.float32)


def test_a_projection_leaves_the_loop():
    def function(x, w):
        return pysuper.scan(lambda h, row: (np.tanh(np.sin(row) @ w[0] + h @ w[1]), h), x[0], x)

    assert products_in_steps(after([HoistedWork], function, X, W)) == 1


def test_unrolling():
    def function(x, w):
        return pysuper.scan(lambda h, row: (np.tanh(h @ w[0] + row), h), x[0], x, reverse=True)

    assert not lengths_of(after([UnrolledScans], function, X[:4], W))


def test_a_state_that_only_accumulates_is_a_reduction():
    def function(x, w):
        return pysuper.scan(lambda h, row: (h + row[0] * row[1], None), x[0], (x, w))[0]

    assert not lengths_of(after([HoistedWork], function, X, W))


def test_a_read_of_stacked_states_enters_the_loop_and_is_chunked():
    def function(first, q, k, v, a, b):
        last, states = pysuper.scan(
            lambda s, x: (s * x[0] + x[1],) * 2, first, (a[..., None], k[..., None] * v[:, :, None])
        )
        return np.einsum("htkv,thk->htv", 2 * states.swapaxes(0, 1), q), last

    assert max(lengths_of(after([SunkReads, ChunkedScans], function, *arrays(50)))) == 16
