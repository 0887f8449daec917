"""Arguments of the wrong kind get an error that names them, and are never taken for something else."""

import os
import threading

import pytest
from small_programs import best, draw, gated

import pysuper


@pytest.fixture
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pysuper.trace(gated, *draw(gated))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda graph: pysuper.superoptimize(graph, allow_tf32="false"), "allow_tf32 must be True or False"),
        (lambda graph: pysuper.superoptimize(graph, cache="folder"), "cache must be True or False"),
        (lambda graph: pysuper.superoptimize(best(gated), *draw(gated)), "result of a search"),
        (lambda graph: pysuper.equivalent(best(gated), graph), "result of a search"),
        (lambda graph: graph.save(None), "expected a path"),
        (lambda graph: pysuper.load("a\0b"), "null character"),
        (lambda graph: pysuper.load("/dev/zero"), "not valid JSON"),
        (lambda graph: pysuper.Graph.from_json({}), "not dict"),
        (lambda graph: best(gated).export("kernels", python=True), "cupy and torch"),
    ],
)
def test_the_cause_is_named(use, message, graph):
    with pytest.raises(pysuper.Error, match=message):
        use(graph)


def test_a_graph_opens_under_a_results_suffix_and_from_a_pipe(graph, tmp_path):
    graph.save("graph.pysuper")
    os.mkfifo("pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[graph.to_json()], daemon=True).start()
    for name in "graph.pysuper", "pipe":
        assert pysuper.load(name).to_json() == graph.to_json()
