"""Recurrences from the search to the executor, and the schedules that they get."""

import numpy as np
import pytest
from scan_programs import PROGRAMS, lstm_step, normal, running

import pysuper
from pysuper import spec
from pysuper.devices import DEVICES
from pysuper.driver._search import Search

TOLERANCE = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_matches(best, function, *arrays):
    results, counters = best.simulate(*arrays)
    wide = [each.astype(np.float64) if "float" in each.dtype.name else each for each in arrays]
    with np.errstate(over="ignore"):
        expected = as_tuple(function(*wide))
    for got, want in zip(as_tuple(results), expected, strict=True):
        error = np.abs(got.astype(np.float64) - want).max()
        assert error <= TOLERANCE.get(got.dtype.name, 0) * np.abs(want).max()
    return counters


def optimized(function, *examples, target="h100"):
    best = pysuper.superoptimize(function, *examples, target=target, cache=False)
    assert not best.report.rejections
    return best


def programs_of(function, *examples, target="h100"):
    """Of the graph as it is written."""
    plan = Search(pysuper.trace(function, *examples).kn, DEVICES[target]).best()
    return [program for step in plan.steps for launch in step.stage.launches for program in launch.programs]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_result_is_the_loops(name):
    function, examples = PROGRAMS[name]
    assert_matches(optimized(function, *examples), function, *examples)


@pytest.mark.parametrize("name", PROGRAMS)
def test_views_and_maps_around_a_scan_join_its_launch(name):
    function, examples = PROGRAMS[name]
    (program,) = programs_of(function, *examples)
    assert any(loop.carries for loop in program.loops)


def network(x, u):
    zeros = np.zeros_like(x[0, :, : len(u)])
    return pysuper.scan(lstm_step(u), (zeros, zeros), x)[1]


def wide_lstm(steps, target):
    (program,) = programs_of(
        network, spec((steps, 10, 1024), "float32"), spec((256, 1024), "float32"), target=target
    )
    return program


def test_weights_that_fit_no_block_are_divided_among_a_cluster():
    program = wide_lstm(512, "h100")
    assert program.cluster == 8 and len(program.loops) == 1


def test_without_clusters_such_weights_are_streamed_in_each_step():
    short, long = wide_lstm(512, "a100"), wide_lstm(2**16, "a100")
    assert long.cluster == 1 and len(long.loops) > 1 and len(long.values) == len(short.values)


def test_streamed_weights_give_the_loops_result():
    x, u = normal(5, 2, 1024), normal(256, 1024, scale=0.05)
    assert_matches(optimized(network, x, u, target="a100"), network, x, u)


def test_a_chunks_products_run_on_the_tensor_cores():
    function, examples = PROGRAMS["chunked_attention"]
    (program,) = programs_of(function, *examples)
    assert [each.instruction for each in program.values if each.kind == "product"] == ["mma.sync"] * 4


def test_small_steps_share_a_tile_of_long_rows():
    (program,) = programs_of(lambda x: np.cumsum(x, 1), spec((32768, 32768), "float32"))
    (loop,) = program.loops
    assert loop.steps >= 32 and [each.kind for each in program.values].count("load") == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: running(x)[7],
        lambda x: running(x).sum(0),
        lambda x: np.diff(running(x), axis=0),
        lambda x: running(x) * running(x, reverse=True),
        lambda x: running(running(x).T),
        lambda x: running(x)[3:-2:2],
        lambda x: running(x)[5:-2],
    ],
)
def test_any_reader_of_the_steps_has_a_plan(function):
    x = normal(40, 6)
    assert_matches(optimized(function, x), function, x)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_call_takes_only_the_steps_of_its_length(reverse):
    def function(x):
        return pysuper.scan(lambda h, row: (np.tanh(h + row), h), np.zeros_like(x[0]), x, reverse)

    best = optimized(function, spec((pysuper.Dim("n", 2049, 4096), 8), "float32"))
    (few,), (many,) = (assert_matches(best, function, normal(n, 8)) for n in (2100, 4096))
    assert few.warp_instructions < 0.75 * many.warp_instructions


def test_the_batch_of_a_network_may_be_a_dim():
    u = normal(32, 128, dtype="float16", scale=0.2)
    best = optimized(network, spec((9, pysuper.Dim("batch", 33, 64), 128), "float16"), u)
    assert_matches(best, network, normal(9, 40, 128, dtype="float16"), u)


def test_a_step_may_sort_a_long_row():
    def function(x):
        return pysuper.scan(lambda row, more: (np.sort(row + more), None), x[0], x)[0]

    x = normal(6, 9000)
    assert_matches(optimized(function, x), function, x)


def test_a_state_may_be_updated_in_place():
    def function(state, x):
        state[...], ys = pysuper.scan(lambda h, row: (np.tanh(h + row), h.sum(-1)), state, x)
        return state, ys

    state, x = normal(6, 20), normal(9, 6, 20)
    best = optimized(function, pysuper.in_place(state), x)
    assert len(best.report.launches) == 1
    for got, want in zip(best.simulate(state.copy(), x)[0], function(state.copy(), x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("accumulate", [np.cumsum, np.cumprod, np.maximum.accumulate])
def test_a_running_total_of_many_rows_is_a_scan(accumulate):
    def function(x):
        return accumulate(x, axis=1)

    x = 1 + normal(2048, 70, scale=0.1)
    assert '"scan"' in pysuper.trace(function, x).to_json()
    assert_matches(optimized(function, x), function, x)


def test_the_gradient_of_a_running_total_of_many_rows():
    x = normal(2048, 70)
    by_x = pysuper.trace(pysuper.grad(lambda x: (np.cumsum(x, 1) * np.arange(70)).sum()), x).evaluate(x)
    np.testing.assert_allclose(by_x, np.broadcast_to(np.cumsum(np.arange(70)[::-1])[::-1], x.shape))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_running_total_of_few_rows_becomes_a_tree(reverse):
    def function(x):
        return pysuper.scan(lambda top, each: (np.maximum(top, each), top), x[5], x, reverse)

    x = normal(5000)
    best = optimized(function, x)
    assert any("tree" in step for step in best.report.steps)
    assert_matches(best, function, x)
