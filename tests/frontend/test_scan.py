"""`pysuper.scan` on plain arrays and traced, and the graphs that it makes."""

import json
from collections import namedtuple

import numpy as np
import pytest

import pysuper
from pysuper.frontend.dynamic.padding import padded
from pysuper.ir import reference


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def cell(x, w, reverse=False):
    def step(state, row):
        hidden, memory = state
        memory = 0.5 * memory + np.tanh(row + hidden @ w)
        return (np.tanh(memory), memory), hidden * row

    zeros = np.zeros_like(x[0])
    (hidden, memory), ys = pysuper.scan(step, (zeros, zeros), x, reverse)
    return hidden, memory, ys


@pytest.mark.parametrize("reverse", [False, True])
def test_on_plain_arrays_it_is_the_loop(reverse):
    x = normal(5, 3)
    total, totals = pysuper.scan(lambda total, row: (total + row, total), 0.0, x, reverse)
    order = slice(None, None, -1 if reverse else 1)
    np.testing.assert_allclose(total, x.sum(0), atol=1e-6)
    np.testing.assert_allclose(totals, np.cumsum(x[order], 0)[order] - x, atol=1e-6)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [1, 7])
def test_a_traced_scan_has_the_loops_value_and_survives_its_file(reverse, steps):
    x, w = normal(steps, 2, 4), normal(4, 4, seed=1)
    graph = pysuper.trace(lambda x, w: cell(x, w, reverse), x, w)
    again = pysuper.Graph.from_json(graph.to_json())
    assert again.to_json() == graph.to_json()
    for got, want in zip(again.evaluate(x, w), cell(x, w, reverse), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_the_graph_does_not_grow_with_the_length():
    sizes = {
        len(pysuper.trace(cell, pysuper.spec((n, 2, 4), "float32"), normal(4, 4)).kn) for n in (3, 10**6)
    }
    assert len(sizes) == 1


def test_trees_numbers_and_steps_that_write_in_place():
    Pair = namedtuple("Pair", "total count")

    def function(x):
        def step(state, given):
            total, row = state.total, given["row"]
            total += row
            row *= 2
            return Pair(total, state.count + 1), [row, None, state.count]

        first = np.zeros_like(x[0])
        state, (doubled, nothing, counts) = pysuper.scan(step, Pair(first, 0), {"row": x})
        assert nothing is None
        return state.total + first, state.count, doubled - x, counts

    x = normal(4, 3)
    for results in function(x), pysuper.trace(function, x).evaluate(x):
        for got, want in zip(results, (x.sum(0), 4, x, np.arange(4)), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_plain_zero_takes_the_shape_and_dtype_that_the_step_returns():
    x = normal(4, 3).astype(np.float16)
    graph = pysuper.trace(lambda x: pysuper.scan(lambda h, row: (h + row, None), 0, x)[0], x)
    assert [(each.shape, each.dtype) for each in graph.kn.output_buffers] == [((3,), "float16")]


def test_an_inner_scan_and_an_index_into_the_state():
    def function(x, picks):
        def step(h, given):
            row, pick = given
            total, _ = pysuper.scan(lambda total, each: (0.5 * total + each, None), 0.0, h + row)
            return h[::-1] + total * row, h[pick]

        return pysuper.scan(step, x[0], (x, picks))

    x, picks = normal(5, 3), np.array([0, 2, -1, 1, -3], np.int32)
    for got, want in zip(
        pysuper.trace(function, x, picks).evaluate(x, picks), function(x, picks), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-4)


def test_no_steps_and_no_xs():
    def function(x):
        return *pysuper.scan(lambda h, row: (h + row, h), x.sum(0) + 1, x), pysuper.scan(
            lambda h, _: (2 * h, None), x.sum(0) + 1, None, length=3
        )[0]

    x = normal(0, 3)
    for last, ys, doubled in function(x), pysuper.trace(function, x).evaluate(x):
        assert (last.tolist(), ys.shape, doubled.tolist()) == ([1] * 3, (0, 3), [8] * 3)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_length_may_be_a_dim(reverse):
    n, w = pysuper.Dim("n", 1, 9), normal(4, 4, seed=1)
    graph = pysuper.trace(lambda x, w: cell(x, w, reverse), pysuper.spec((n, 2, 4), "float32"), w)
    bucket = padded(pysuper.Graph.from_json(graph.to_json()).cases[0])
    x = normal(5, 2, 4)
    *lasts, ys = reference.evaluate(bucket.kn, [np.pad(x, ((0, 4), (0, 0), (0, 0))), w, np.int32(5)])
    for results in graph.evaluate(x, w), (*lasts, ys[:5]):
        for got, want in zip(results, cell(x, w, reverse), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)


def leaks(x):
    seen = []
    pysuper.scan(lambda h, row: (seen.append(h + row) or h, None), x[0], x)
    return seen[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pysuper.scan(lambda h, row: h + row, x[0], x), r"must return a pair"),
        (
            lambda x: pysuper.scan(lambda h, row: ((h, h), row), x[0], x),
            r"as array, but returns it as \(array, array\)",
        ),
        (lambda x: pysuper.scan(lambda h, row: (h[:2], row), x[0], x), r"shape \(3,\), but returns \(2,\)"),
        (lambda x: pysuper.scan(lambda h, row: (h[None], row), x[0], x), "a larger state each time"),
        (lambda x: pysuper.scan(lambda h, rows: (h, h), x[0], (x, x[1:])), "one number of steps, not 4, 3"),
        (lambda x: pysuper.scan(lambda h, _: (h, h), x[0], None), "give the number of steps"),
        (lambda x: pysuper.scan(lambda h, row: (h, h), x[0], x[0, 0]), "first dimension counts the steps"),
        (lambda x: pysuper.scan(lambda h, row: (pysuper.stored(h + row), h), x[0], x), "cannot be stored"),
        (leaks, "is used outside it"),
    ],
)
def test_errors_name_their_cause(function, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(function, normal(4, 3))


def test_a_file_whose_scan_lacks_a_state_is_refused():
    document = json.loads(pysuper.trace(cell, normal(3, 2, 4), normal(4, 4)).to_json())
    del next(each for each in document["nodes"] if each["kind"] == "scan")["args"][-2:]
    with pytest.raises(pysuper.Error, match="which it does not carry"):
        pysuper.Graph.from_json(json.dumps(document))
