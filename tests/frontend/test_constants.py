"""Closed-over arrays. The regular ones become arithmetic on positions."""

import ml_dtypes
import numpy as np
import pytest

import pysuper
from tests.frontend.checks import ARRAYS, assert_as_in_numpy, kinds_in, traced

ROWS, COLUMNS = np.indices((4, 6))
REGULAR = {
    "uniform": np.full((4, 6), 0.1),
    "uniform nan": np.full(6, np.nan, np.float32),
    "range": np.arange(6),
    "falling range": np.arange(9, -9, -3, np.int8),
    "float range": np.arange(6, dtype=np.float32),
    "fractions": np.arange(4)[:, None] / 8 - 1,
    "distances": ROWS - COLUMNS,
    "lower triangle": np.tril(np.ones((4, 6), bool)),
    "upper triangle": np.triu(np.ones((4, 6)), 2),
    "additive mask": np.triu(np.full((4, 6), -np.inf, np.float32), 1),
    "window": (COLUMNS <= ROWS) & (ROWS - COLUMNS < 2),
    "outside a window": abs(ROWS - COLUMNS) > 1,
    "identity": np.eye(4, 6, dtype=np.float16),
    "prefix": np.arange(6) < 4,
    "batched triangle": np.tile(np.tri(4, 6, dtype=np.uint8), (2, 3, 1, 1)),
}
IRREGULAR = {
    "squares": np.arange(6) ** 2,
    "nearly a range": np.array([0, 1, 2, 3, 5, 5]),
    "a range that wraps": (np.arange(6) * 100).astype(np.int8),
    "tenths": np.arange(6) / 10,
    "nearly a triangle": (COLUMNS <= ROWS) & (ROWS + COLUMNS != 3),
    "two bands": abs(ROWS - COLUMNS) == 1,
    "three values": np.sign(ROWS - COLUMNS),
    "bfloat16": np.sin(np.arange(6)).astype(ml_dtypes.bfloat16),
}


@pytest.mark.parametrize("name", REGULAR | IRREGULAR)
def test_only_an_irregular_constant_is_stored(name):
    array = (REGULAR | IRREGULAR)[name]
    graph = assert_as_in_numpy(lambda x: (x + array, np.where(array, x, 0)))
    assert ("array" in kinds_in(graph)) == (name in IRREGULAR)


def stored_in(graph):
    return [graph.kn.node(id) for id, kind in enumerate(kinds_in(graph)) if kind == "array"]


def test_a_constant_is_stored_once_and_without_its_repeats():
    array = np.tile(np.sin(np.arange(6)), (4, 1))
    (node,) = stored_in(traced(lambda h: h * array + array))
    assert (node.shape, node.dtype) == ((1, 6), "float16")


def test_a_constant_too_large_for_float16_keeps_its_values():
    array = np.array([1, 3e5, 2, -7e6, 0, 1])
    assert_as_in_numpy(lambda h: h * array / 1e6)


def test_a_later_change_to_the_constant_does_not_reach_the_graph():
    array = np.sin(np.arange(6, dtype=np.float32))
    graph, wanted = pysuper.trace(lambda v: v * array, ARRAYS["v"]), ARRAYS["v"] * array
    array[:] = 0
    np.testing.assert_allclose(graph.evaluate(ARRAYS["v"]), wanted, rtol=1e-6)
