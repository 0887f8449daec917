"""The kernels of sorts and scatters, in the executor."""

from dataclasses import replace

import numpy as np
import pytest
from serving.agreement import assert_agrees, optimized
from verify.proposals import mutants

import pysuper
from pysuper import Dim, in_place, ops, spec
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.frontend.expansion import expanded
from pysuper.verify import Rejected, check_stage

RNG = np.random.default_rng(0)


def tied(dtype, *shape):
    x = RNG.integers(-500, 500, shape).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[::97], x.flat[1::89], x.flat[2::83], x.flat[3::79] = -np.nan, -0.0, -np.inf, np.inf
    elif x.dtype.kind != "b":
        x.flat[::97], x.flat[1::89] = np.iinfo(dtype).max, np.iinfo(dtype).min
    return x


def both_sorts(axis):
    return lambda x: (np.sort(x, axis), np.argsort(x, axis, stable=True))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        ("float32", (3, 1000), 1),
        ("float16", (37, 70), 0),
        ("int8", (301, 64), 1),
        ("int64", (2, 257), 1),
        ("bool", (100,), 0),
    ],
)
def test_sorts(dtype, shape, axis):
    x = tied(dtype, *shape)
    assert_agrees(optimized(both_sorts(axis), x), both_sorts(axis), x)


def test_a_long_argsort_of_computed_keys():
    def function(x):
        return np.argsort(-x, stable=True)

    x = tied("float16", 9000)
    assert_agrees(optimized(function, x), function, x)


def test_a_sort_fuses_with_what_is_around_it():
    def gaps(x):
        return np.diff(np.sort(abs(x - x.mean(-1, keepdims=True)))).max(-1)

    x = RNG.standard_normal((40, 300), np.float32)
    best = optimized(gaps, x)
    assert len(best.report.launches) == 1
    assert_agrees(best, gaps, x)


def test_top_k_over_a_vocabulary_takes_two_launches():
    x = tied("float32", 2, 128256)
    best = optimized(lambda x: ops.top_k(x, 50), x)
    assert len(best.report.launches) == 2
    assert_agrees(best, lambda x: ops.top_k(x, 50), x)


def add_rows(places):
    def function(rows, ids):
        table = np.zeros((places, rows.shape[1]), rows.dtype, like=rows)
        np.add.at(table, ids, rows)
        return table

    return function


@pytest.mark.parametrize(
    ("rows", "places", "target"), [(5000, 9000, "a100"), (20000, 700, "h100"), (3001, 20000, "h100")]
)
def test_work_is_linear_however_the_rows_fall(rows, places, target):
    x, function = RNG.standard_normal((rows, 8), np.float32), add_rows(places)
    best = optimized(function, x, spec(rows, "int32"), target=target)
    work = []
    for ids in (
        RNG.integers(-places, places, rows),
        np.minimum(RNG.zipf(1.2, rows), places) - 1,
        np.full(rows, 7),
    ):
        counters = assert_agrees(best, function, x, ids.astype(np.int32))
        work.append(sum(each.warp_instructions for each in counters))
    assert max(work) < 2 * min(work) < 400 * (rows + places)
    assert not [each for each in best.executable.binaries if "atomic" in each.kernel.source]


def test_a_large_output_is_filled_beside_the_sort_and_then_written_only_where_it_changes():
    def function(table, ids, rows):
        table = table.copy()
        np.maximum.at(table, ids, rows)
        return table

    table, rows = tied("float16", 8000, 24), tied("float16", 1000, 24)
    ids = np.minimum(RNG.zipf(1.2, 1000), 8000) - 1
    best = pysuper.superoptimize(function, table, ids, rows, measure=False, max_workspace=table.nbytes // 2)
    counters = assert_agrees(best, function, table, ids, rows)
    assert sum(each.footprint_bytes for each in counters[1:]) < table.nbytes


def highest(ids, x):
    table = np.full(5000, -7, x.dtype, like=x)
    np.maximum.at(table, ids, x)
    return table


@pytest.mark.parametrize("function", [highest, lambda ids, x: np.bincount(ids, minlength=5000)])
def test_integers_are_combined_by_atomics_in_three_launches(function):
    ids, x = np.minimum(RNG.zipf(1.2, 100_001), 5000) - 1, tied("int64", 100_001)
    best = optimized(function, ids, x)
    assert len(best.report.launches) == 3
    assert_agrees(best, function, ids, x)


def test_run_time_sizes():
    def function(x, ids):
        return np.bincount(ids, x, 100), np.argsort(x, stable=True)

    n = Dim("n", 100, 500)
    best = optimized(function, spec(n, "float32"), spec(n, "int32"))
    for size in (100, 333):
        assert_agrees(best, function, tied("float32", size), RNG.integers(0, 100, size, np.int32))


def test_fills_and_atomics_under_run_time_sizes():
    def function(x, ids):
        return add_rows(9000)(x, ids), np.bincount(ids // 2, minlength=90000)

    n = Dim("n", 600, 1000)
    best = optimized(function, spec((n, 16), "float32"), spec(n, "int32"))
    for size in (600, 777):
        ids = np.minimum(RNG.zipf(1.2, size), 9000).astype(np.int32) - 1
        assert_agrees(best, function, RNG.standard_normal((size, 16), np.float32), ids)


def test_floats_are_added_in_place():
    def function(table, ids, rows):
        np.add.at(table, ids, rows)
        return table

    table, rows = RNG.standard_normal((5000, 16), np.float32), RNG.standard_normal((100, 16), np.float32)
    ids = RNG.integers(-9, 9, 100)
    assert_agrees(optimized(function, in_place(table), ids, rows), function, table, ids, rows)


@pytest.fixture(scope="module")
def stages():
    graph = expanded(pysuper.trace(add_rows(2000), spec((6000, 8), "float32"), spec(6000, "int32")))
    return [step.stage for step in Search(graph.kn, DEVICES["a100"]).best().steps]


def lose_a_row(loop, _):
    return (
        replace(loop, limits=tuple(replace(x, offset=x.offset - 1) for x in loop.limits))
        if loop.limits
        else None
    )


def count_a_row_twice(value, _):
    return replace(value, op="le") if value.op == "lt" and value.kind == "map" else None


def shift_the_rank(value, _):
    return replace(value, index=(value.index[0] + 1,)) if value.kind == "sort" else None


@pytest.mark.parametrize(
    ("stage", "part", "damage"),
    [(-1, "loops", lose_a_row), (-1, "values", count_a_row_twice), (0, "values", shift_the_rank)],
)
def test_a_damaged_stage_is_rejected(stages, stage, part, damage):
    check_stage(stages[stage])
    for mutant in mutants(stages[stage], part, damage):
        with pytest.raises(Rejected):
            check_stage(mutant)
