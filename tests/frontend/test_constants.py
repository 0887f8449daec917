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


QUERY, KEY = np.indices((100, 100))
MASKS = {
    "blocks on the diagonal": QUERY // 16 == KEY // 16,
    "two blocks": QUERY // 60 == KEY // 60,
    "causal by blocks": KEY // 32 <= QUERY // 32,
    "causal within blocks": (KEY <= QUERY) & (QUERY // 24 == KEY // 24),
    "causal with a prefix": (KEY <= QUERY) | (KEY < 20),
    "a window with sinks": (KEY <= QUERY) & ((QUERY - KEY < 30) | (KEY < 4)),
    "strided keys": 2 * KEY <= QUERY,
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_of_runs_is_not_stored(name):
    shown, x = MASKS[name], np.ones((100, 100), np.float32)
    additive = np.where(shown, 0, -np.inf)
    graph = assert_as_in_numpy(lambda x: (np.where(shown, x, 0), np.where(~shown, 2, x), x + additive), x)
    assert not stored_in(graph)


@pytest.mark.parametrize("hidden", [False, True, -np.inf, 0.0])
def test_any_other_mask_is_bounded_by_its_diagonals(hidden):
    values = np.random.default_rng(0).integers(0, 2, (3, 100, 100)).astype(type(hidden))
    mask = np.where(abs(QUERY - KEY) < 20, values, hidden)
    graph = assert_as_in_numpy(lambda x: x + mask, np.ones((100, 100), np.float32))
    assert len(stored_in(graph)) == 1
    assert "iota" in kinds_in(graph)
