"""Past a limit the refusal is quick and names it, and depth overflows no stack. See docs/limits.md."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import pysuper
from pysuper import spec
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.support import host_memory, json_text

X = spec((6, 10), "float32")


def view_file(index, shape=(4,)):
    nodes = [
        {"id": 0, "kind": "input", "name": "x", "dtype": "float32", "shape": [4]},
        {"id": 1, "kind": "view", "args": [0], "shape": shape, "index": [index]},
    ]
    return json.dumps({"format": 1, "nodes": nodes, "outputs": [1]})


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        ("[" * 10**6, "limit of 64"),
        ('{"format": ' + "[" * 65 + "]" * 65 + "}", "limit of 64"),
        ('{"format": "' + "[" * 65 + '"}', "expected an integer"),
        ('"' + '\\"' * 10**5, "not valid JSON"),
        ('{"format": ' + "9" * 10**5 + "}", "not valid JSON"),
        ("{" + ",".join(f'"{n % 10**5}": 0' for n in range(10**5 + 1)) + "}", "'0' occurs twice"),
        (view_file("a0", [1] * 10**5), "rank 100000 is over the limit of 32"),
        (view_file("a0", [2**29, 0, 2**29]), r"limit is 2\*\*56"),
        (view_file(f"a0 * {2**62} * 4"), r"limit of 2\*\*56"),
        (view_file(f"(a0 * {2**61} + 1) % 7"), r"limit of 2\*\*56"),
        (view_file(f"a0 // {2**40} // {2**40}"), r"limit of 2\*\*56"),
        (view_file(" + ".join(f"a0 // {n}" for n in range(2, 200))), "limit of 256 terms"),
        (view_file("-" * 10**5 + "a0"), "expected integers and axes"),
    ],
    ids=lambda each: each[:20],
)
def test_a_file_past_a_limit_is_refused(contents, problem, tmp_path):
    (tmp_path / "graph.json").write_text(contents)
    with pytest.raises(pysuper.Error, match=problem):
        pysuper.load(tmp_path / "graph.json")


@pytest.mark.parametrize(("size", "problem"), [(2**32 + 1, "limit of 4,096 MiB"), (2**32, "does not start")])
@pytest.mark.parametrize("load", [pysuper.load, lambda path: pysuper.new_kernel_graph().from_json(path)])
def test_a_huge_file_is_not_read(size, problem, load, tmp_path):
    with open(tmp_path / "graph.json", "wb") as file:
        file.truncate(size)
    with pytest.raises(pysuper.Error, match=problem):
        load(tmp_path / "graph.json")


def test_a_graph_that_would_not_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("pysuper.graph.MOST_GRAPH_BYTES", 100)
    with pytest.raises(pysuper.Error, match="over the limit"):
        pysuper.trace(np.exp, X).save(tmp_path / "graph.json")
    assert not list(tmp_path.iterdir())


def test_a_file_of_many_chunks_is_read_whole(tmp_path):
    (tmp_path / "file").write_text(text := json.dumps(["x" * 2 * json_text.CHUNK]), "utf-16")
    assert json_text.parse(json_text.read(tmp_path / "file")) == json.loads(text)


@pytest.mark.parametrize(
    ("shape", "strides", "problem"),
    [((1,) * 33, (), "limit of 32"), ((2**28, 2**29), (), r"2\*\*56"), ((3,), (2**56,), r"2\*\*56")],
)
def test_python_and_the_ir_have_the_same_limits(shape, strides, problem):
    with pytest.raises(pysuper.Error, match=problem):
        spec(shape, "float32", strides or None)
    with pytest.raises(pysuper.Error, match=problem):
        KernelGraph().add(Node("input", shape=shape, strides=strides))


def test_the_largest_tensor_is_traced():
    graph = pysuper.trace(lambda x: x.T.reshape(-1), spec((2**28, 2**28), "float32"))
    assert graph.outputs[0].shape == (2**56,)


def test_an_index_never_wraps():
    with pytest.raises(pysuper.Error, match="limit"):
        Index.axis(0) * 2**62 + Index.axis(0) * 2**62


@pytest.mark.parametrize(
    "work",
    [
        lambda f: pysuper.trace(f, spec((), "float32")).evaluate(np.float32(1)),
        lambda f: pysuper.equivalent(f, lambda x: f(x + 1), spec((), "float32")),
        lambda f: pysuper.superoptimize(f, spec((), "float32"), target="a100"),
    ],
)
def test_more_than_memory_holds_is_refused(work):
    with pytest.raises(pysuper.Error, match=r"GiB.*limit"):
        work(lambda x: np.broadcast_to(x, (2**20, 2**20)))


def test_running_out_of_memory_is_an_error():
    with pytest.raises(pysuper.Error, match="work ran out of memory"), host_memory.needing_memory("work"):
        np.empty(2**60, np.uint8)


def test_reshapes_and_transposes_in_turn_stay_small():
    def shuffled(x):
        for _ in range(24):
            x = x.T.reshape(6, 10)
        return x

    x = np.arange(60, dtype=np.float32).reshape(6, 10)
    graph = pysuper.trace(shuffled, x)
    assert len(graph.to_json()) < 20_000
    np.testing.assert_array_equal(graph.evaluate(x), shuffled(x))
    best = pysuper.superoptimize(graph, target="a100", measure=False)
    np.testing.assert_array_equal(best.simulate(x)[0], shuffled(x))


def test_a_write_reaches_through_views_deeper_than_pythons_stack():
    def through(x):
        view = y = x + 0
        for _ in range(sys.getrecursionlimit()):
            view = view[::-1]
        view[0] = 7
        y[1] = 8
        return y, view

    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(pysuper.trace(through, x).evaluate(x), through(x))


def test_a_deep_graph_passes_every_stage_on_a_small_stack():
    """A stage that took 210 bytes of stack for each node would overflow. A kernel's own nodes take some."""
    script = """
        import threading, runpy, sys
        threading.stack_size(2**21)
        thread = threading.Thread(target=runpy.run_path, args=[sys.argv.pop(1), None, "__main__"])
        thread.start()
        threading.stack_size(0)  # NVRTC, on threads of its own, needs more
        thread.join()
    """
    benchmark = Path(__file__).parent.parent / "benchmarks" / "depth.py"
    command = [sys.executable, "-Xfaulthandler", "-c", textwrap.dedent(script), benchmark, "10000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert "superoptimize" in done.stdout and "Traceback" not in done.stderr, done.stderr
