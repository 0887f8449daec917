"""Composites in the search, the executor, the export and files."""

import ctypes
import json

import numpy as np
import pytest
from stand_ins import cudart
from stand_ins.gpu import Gpu

import pysuper
from pysuper import CudaKernel, bind_composite, merge_composite, ops, trace

rng = np.random.default_rng(0)
ARRAYS = [rng.standard_normal(shape).astype(np.float16) / 4 for shape in [(16, 64), (64, 64), (64,)]]
TABLE = rng.standard_normal((64, 64)).astype(np.float16) / 8
SHIFT = """extern "C" __global__ void {}(const float *x, float *y) {{
  const int i = blockIdx.x * 32 + threadIdx.x;
  y[i] = {};
}}"""


def linear_relu(x, w, b):
    return np.maximum(x @ w + b, 0)


def merged(function, bound=False):
    graph = merge_composite(trace(function, *ARRAYS), {"lib.linear": linear_relu})
    return bind_composite(graph, "lib.linear", compiler="lib", symbol="linear_{n}") if bound else graph


def plan_of(best, folder):
    best.export(folder, "model")
    return json.loads((folder / "model.json").read_text())


def names_in(plan):
    return [[each["name"] for each in launch["operators"]] for launch in plan["launches"]]


def assert_right(best, graph, arrays=ARRAYS):
    got, counters = best.simulate(*arrays)
    wanted = graph.evaluate(*arrays)
    for mine, theirs in zip(got, wanted, strict=True) if graph.returns_tuple else [(got, wanted)]:
        np.testing.assert_allclose(mine, theirs, atol=4e-3 * np.abs(theirs).max())
    assert len(counters) == len(best.report.launches) and not best.report.rejections


def test_an_unbound_composite_is_superoptimized_as_a_unit(tmp_path):
    graph = merged(lambda x, w, b: ops.softmax(linear_relu(ops.rms_norm(x), w, b)))
    best = pysuper.superoptimize(graph)
    assert_right(best, graph)
    assert names_in(plan_of(best, tmp_path)) == [["rms_norm"], ["lib.linear"], ["softmax"]]


def test_equal_composites_share_a_kernel():
    def layers(x, w, b):
        for _ in range(5):
            x = linear_relu(x, w, b)
        return x

    best = pysuper.superoptimize(merged(layers))
    assert len(best.report.launches) == 5 and len(best.executable.binaries) <= 2


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: (linear_relu(x, w, b), (x @ w).T, x),
        lambda x, w, b: linear_relu(x, w, b) * (x @ w + b).sum(-1, keepdims=True),
        lambda x, w, b: (y := linear_relu(x, TABLE, b), y, linear_relu(np.tanh(y), w.T, b)[::2] + y[:8]),
        lambda x, w, b: linear_relu(x, w, (x @ w).max(0)),
    ],
    ids=["an output", "an operand", "constants and views", "its own input"],
)
def test_a_value_that_is_also_used_outside_is_never_lost(function, bound):
    graph = merged(function, bound)
    assert graph.composites
    assert_right(pysuper.superoptimize(graph), graph)


def test_a_bound_composite_is_one_launch_of_its_symbol(tmp_path):
    def two_products(x, w):
        return np.tanh(x @ w).sum(0, keepdims=True) @ w

    arrays = [rng.standard_normal(shape).astype(np.float16) / 32 for shape in [(256, 512), (512, 512)]]
    graph = merge_composite(trace(lambda x, w: two_products(x, w) * 2, *arrays), {"lib.two": two_products})
    graph = bind_composite(graph, "lib.two", compiler="lib", symbol="lib_two")
    pysuper.superoptimize(graph).save(tmp_path / "best.pysuper")
    best = pysuper.load(tmp_path / "best.pysuper")
    assert_right(best, graph, arrays)
    assert len(best.executable.calls) > len(best.report.launches) == 2

    first, second = plan_of(best, tmp_path)["launches"]
    assert first["external"] == {"compiler": "lib", "symbol": "lib_two"} and "entry" in second
    assert [each["buffer"] for each in first["args"]] == ["x", "w", second["args"][0]["buffer"]]
    assert first["operators"][0]["attributes"]["shape"] == [1, 512]
    source = (tmp_path / "model.cu").read_text()
    assert source.count("__global__") == 1 and "lib_two(" in source
    assert (
        "int lib_two(const void *x0, const void *x1, void *out, cudaStream_t stream);"
        in (tmp_path / "model.h").read_text()
    )


@pytest.mark.nvcc
def test_the_exported_launcher_calls_the_function_that_is_linked_in(tmp_path):
    graph = merge_composite(trace(lambda x: x + 1, pysuper.spec(64, "float32")), {"shift": lambda x: x + 1})
    pysuper.superoptimize(bind_composite(graph, "shift", compiler="lib", symbol="lib_shift")).export(
        tmp_path, "model"
    )
    (tmp_path / "lib.cu").write_text(
        '#include "model.h"\n'
        "int lib_shift(const void *x, void *y, cudaStream_t) {"
        "  *(float *)y = *(const float *)x + 1; return 7; }"
    )
    library = cudart.link(sorted(tmp_path.glob("*.cu")), tmp_path / "model.so", Gpu())
    x, y = np.ones(64, np.float32), np.zeros(64, np.float32)
    assert library.model(*(ctypes.c_void_p(each.ctypes.data) for each in (x, y)), None, None) == 7
    assert y[0] == 2


def shifted(formula="x[i] + 1", name=None):
    graph = merge_composite(
        trace(lambda x: np.exp(x + 1), pysuper.spec(64, "float32")), {"shift": lambda x: x + 1}
    )
    return bind_composite(
        graph,
        "shift",
        compiler="me",
        symbol="my_shift",
        generate=lambda symbol, _: CudaKernel(SHIFT.format(name or symbol, formula), 2, 32),
    )


def test_a_kernel_given_as_source_runs_and_is_exported(tmp_path):
    shifted().save(tmp_path / "graph.json")
    graph = pysuper.load(tmp_path / "graph.json")
    best = pysuper.superoptimize(graph)
    assert_right(best, graph, [rng.standard_normal(64, np.float32)])
    launch = plan_of(best, tmp_path)["launches"][0]
    assert (launch["entry"], launch["grid"], launch["operators"][0]["attributes"]["compiler"]) == (
        "my_shift",
        [2, 1, 1],
        "me",
    )
    assert SHIFT.format("my_shift", "x[i] + 1") in (tmp_path / "model.cu").read_text()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"formula": "x[i] + 2"}, "does not compute"),
        ({"formula": "x[i + 1] + 1"}, "outside|out_of_bounds"),
        ({"formula": "z"}, "undefined"),
        ({"name": "other"}, "no `extern"),
    ],
)
def test_a_wrong_kernel_is_refused(options, named):
    with pytest.raises(pysuper.Error, match=f"(?s)my_shift that is bound to shift: .*({named})"):
        pysuper.superoptimize(shifted(**options))


@pytest.mark.parametrize(
    ("name", "symbol", "named"),
    [
        ("lib.conv", "f", "it has lib.linear"),
        ("lib.linear", "a.b", "C identifier"),
        ("lib.linear", "f", r"\{n\}"),
    ],
)
def test_a_bad_binding_is_named(name, symbol, named):
    graph = merged(lambda x, w, b: linear_relu(linear_relu(x, w, b)[:4] * 2, w, b))
    with pytest.raises(pysuper.Error, match=named):
        bind_composite(graph, name, compiler="lib", symbol=symbol)


@pytest.mark.parametrize("block", [4, 8])
def test_the_plan_lists_an_operator_with_its_attributes(block, tmp_path):
    best = pysuper.superoptimize(
        lambda x: ops.depth_to_space(x, block), pysuper.spec((1, 64, 8, 8), "float16")
    )
    ((operator,),) = (launch["operators"] for launch in plan_of(best, tmp_path)["launches"])
    shape = [1, 64 // block**2, 8 * block, 8 * block]
    assert operator["name"] == "depth_to_space"
    assert all(each in operator["attributes"].values() for each in (block, "NCHW", "DCR", "float16", shape))
