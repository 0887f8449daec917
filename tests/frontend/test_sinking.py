"""A gather from a computed table reads the arrays that the table comes from."""

import numpy as np
import pytest

import pysuper

rng = np.random.default_rng(0)
X, W = rng.standard_normal((24, 40), np.float32), rng.standard_normal((40, 40), np.float32)
INDICES = np.array([0, 7, -1, -20, 1000, -1000], np.int32)

TABLES = {
    "transpose": lambda x, w: x.T,
    "slice": lambda x, w: x[2:-1, ::3],
    "reshape": lambda x, w: x.reshape(60, 16),
    "broadcast": lambda x, w: np.broadcast_to(x[0], (30, 40)),
    "cast": lambda x, w: x.astype(np.int8).T,
    "map": lambda x, w: np.exp(w) + np.arange(40, like=x)[:, None],
    "norm": lambda x, w: w - np.log(np.sum(np.exp(w), -1, keepdims=True)),
    "product": lambda x, w: np.tanh(w @ x.T),
    "sum": lambda x, w: (x[:, None] * w).max(-1).T,
}


def tables_of(graph):
    nodes = map(graph.kn.node, range(len(graph.kn)))
    return {graph.kn.node(node.args[0]).kind for node in nodes if node.kind == "gather"}


def expected_rows(table):
    inside = np.abs(INDICES) < 1000
    return np.where(inside[:, None], table[np.where(inside, INDICES, 0)], 0)


@pytest.mark.parametrize("name", TABLES)
def test_the_table_is_never_computed_and_an_index_out_of_range_reads_zero(name):
    graph = pysuper.trace(lambda x, w, rows: TABLES[name](x, w)[rows], X, W, INDICES)
    wanted = expected_rows(TABLES[name](X.astype(float), W.astype(float)))
    np.testing.assert_allclose(graph.evaluate(X, W, INDICES), wanted, atol=1e-12)
    assert tables_of(graph) <= {"input"}


def test_one_element_of_each_row_of_a_product():
    label = rng.integers(-40, 40, 24)
    graph = pysuper.trace(lambda x, w, label: (x @ w)[np.arange(24), label], X, W, label)
    np.testing.assert_allclose(graph.evaluate(X, W, label), (X @ W)[np.arange(24), label], atol=1e-5)
    assert max(np.prod(graph.kn.node(id).shape) for id in range(2, len(graph.kn))) == 24 * 40


@pytest.mark.parametrize(
    "table",
    [lambda x, w: np.concatenate([x, w]), lambda x, w: sum((w + n) @ w for n in range(5))],
    ids=["padded", "many products"],
)
def test_a_table_that_is_better_computed_whole(table):
    graph = pysuper.trace(lambda x, w, rows: table(x, w)[rows], X, W, INDICES)
    np.testing.assert_allclose(graph.evaluate(X, W, INDICES), expected_rows(table(X, W)), atol=1e-3)
    assert tables_of(graph) == {"map"}
