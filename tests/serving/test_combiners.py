"""Stores that combine with what their place holds."""

from dataclasses import replace

import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper import Dim, in_place, spec, verify
from pysuper.devices import DEVICES
from pysuper.driver import Options, Run
from pysuper.driver._search import Search
from pysuper.runtime import simulator


def count(counts, ids):
    np.add.at(counts, ids, 1)
    return counts


def combining(ufunc):
    def function(table, ids, rows):
        ufunc.at(table, ids - 3, rows * 5 - 11)
        return table

    return function


def rows_of(dtype, count=300):
    return in_place(spec((9, 21), dtype)), spec(count, "int32"), spec((count, 21), dtype)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.minimum])
def test_repeated_places_are_combined(ufunc, dtype):
    function, examples = combining(ufunc), rows_of(dtype)
    best = optimized(function, *examples)
    assert len(best.report.launches) == 1
    assert_agrees(best, function, *drawn(examples))


def test_a_place_that_never_varies_takes_every_value():
    def function(counts, x):
        np.add.at(counts, np.full(len(x), 2), 3)
        return counts, x + 1

    examples = in_place(spec(4, "int32")), spec(1000, "float32")
    assert_agrees(optimized(function, *examples), function, *drawn(examples))


def test_places_may_come_from_a_product():
    def route(counts, x, w):
        np.add.at(counts, (x @ w).argmax(-1), 1)
        return counts

    examples = in_place(spec(8, "int32")), spec((50, 32), "float32"), spec((32, 8), "float32")
    assert_agrees(optimized(route, *examples), route, *drawn(examples))


def test_values_past_a_run_time_size_are_not_counted():
    examples = in_place(spec(8, "int32")), spec(Dim("n", 1, 500), "int32")
    best = optimized(count, *examples)
    for n in (1, 77, 500):
        assert_agrees(best, count, *drawn(examples, n=n))


def test_a_saved_graph_keeps_its_combiner():
    graph = pysuper.Graph.from_json(
        pysuper.trace(count, in_place(spec(3, "int64")), spec(4, "int32")).to_json()
    )
    assert graph.evaluate(np.array([10, 20, 30]), np.array([2, 0, 2, -1], np.int32)).tolist() == [11, 20, 33]


def test_sampled_blocks_are_checked(monkeypatch):
    monkeypatch.setattr(simulator, "MOST_INSTRUCTIONS", 0)
    graph = pysuper.trace(combining(np.add), *rows_of("int32", 20000))
    assert "blocks were compared" in Run(graph, (), Options.from_user("a100")).best().report.verification[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"combine": ""}, "differs"),
        ({"combine": "max"}, "differs"),
        ({"over": ()}, "takes 1 writes, not 300"),
    ],
)
def test_another_combiner_or_fewer_writes_are_rejected(change, message):
    def function(counts, ids):
        np.add.at(counts, np.broadcast_to(ids, 300), 1)
        return counts

    graph = pysuper.trace(function, in_place(spec(8, "int32")), spec(1, "int32"))
    stage = Search(graph.kn, DEVICES["a100"]).best().steps[0].stage
    (launch,), (program,) = stage.launches, stage.launches[0].programs
    wrong = program.replace(stores=[replace(program.stores[0], **change)])
    verify.check_stage(stage)
    with pytest.raises(verify.Rejected, match=message):
        verify.check_stage(replace(stage, launches=(replace(launch, programs=(wrong,)),)))


@pytest.mark.parametrize("table", [in_place(spec(8, "float32")), spec(8, "int32"), in_place(spec(8, "int8"))])
def test_what_atomics_cannot_do_exactly_is_done_without_them(table):
    examples = table, spec(5, "int32")
    best = optimized(count, *examples)
    assert not [each for each in best.executable.binaries if "atomic" in each.kernel.source]
    assert_agrees(best, count, *drawn(examples))


def test_a_scatter_says_what_each_block_writes():
    graph = pysuper.trace(count, in_place(spec(8, "int32")), spec(5, "int32"))
    stage = Search(graph.kn, DEVICES["a100"]).best().steps[0].stage
    program, counts = stage.launches[0].programs[0], np.arange(8, dtype=np.int32)
    before = [counts, np.array([6, 1, 6, 6, 99], np.int32)]
    after = [counts.copy(), before[1]]
    for block in range(program.blocks):
        verify.run_block(program, block, after)
    assert after[0].tolist() == [0, 2, 2, 3, 4, 5, 9, 7]
    (elements,) = verify.written_by(program, 0, before)[0]
    assert (
        elements.size
        and verify.read_back(stage, program, 0, before, after)[0].tolist() == after[0][elements].tolist()
    )
    with pytest.raises(pysuper.Error, match="needs the arrays"):
        verify.written_by(program, 0)
