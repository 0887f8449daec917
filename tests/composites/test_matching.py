import numpy as np
import pytest

import pysuper
from pysuper import merge_composite, ops, spec, trace

X, W, B = spec((8, 32), "float16"), spec((32, 32), "float16"), spec((32,), "float16")
TABLE = np.linspace(0, 1, 32 * 32, dtype=np.float16).reshape(32, 32)


def linear_relu(x, w, b):
    return np.maximum(x @ w + b, 0)


def matches(graph):
    """Each composite's name, and the names of the graph's inputs among its own."""
    nodes = [[graph.kn.node(id) for id in each.inputs] for each in graph.composites]
    inputs = [" ".join(node.name if node.kind == "input" else node.kind for node in each) for each in nodes]
    return [f"{each.name}({names})" for each, names in zip(graph.composites, inputs, strict=True)]


def test_two_convolutions_give_two_composites():
    def layer(x, w, bias):
        return np.maximum(ops.conv2d(x, w, padding=1) + bias[:, None, None], 0)

    shapes = [(1, 3, 224, 224), (16, 3, 3, 3), (16,), (16, 16, 3, 3), (16,)]
    graph = trace(
        lambda x, u, a, v, b: layer(layer(x, u, a), v, b), *(spec(each, "float32") for each in shapes)
    )
    merged = merge_composite(graph, {"dnnl.conv_bias_relu": layer})
    assert matches(merged) == ["dnnl.conv_bias_relu(x u a)", "dnnl.conv_bias_relu(map v b)"]
    assert not graph.composites and pysuper.equivalent(graph, merged)


@pytest.mark.parametrize(
    ("program", "wanted"),
    [
        (lambda x, w, b: np.maximum(0, b + np.matmul(x, w)), ["p(x w b)"]),
        (lambda x, w, b: linear_relu(np.tanh(x), w.T, b) * 2, ["p(map view b)"]),
        (lambda x, w, b: linear_relu(x, TABLE, b) @ w, ["p(x array b)"]),
        (lambda x, w, b: linear_relu(x, w, x) + b, ["p(x w x)"]),
        (lambda x, w, b: (linear_relu(x, w, b), x @ w), ["p(x w b)"]),
        (lambda x, w, b: np.maximum(x @ w + b, 1), []),
        (lambda x, w, b: np.maximum(x @ w - b, 0), []),
        (lambda x, w, b: np.maximum(x * x + b, 0) @ w, []),
    ],
)
def test_what_matches(program, wanted):
    assert matches(merge_composite(trace(program, X, W, B), {"p": linear_relu})) == wanted


def test_earlier_patterns_win_and_matches_do_not_overlap():
    graph = trace(lambda x, w, b: linear_relu(x, w, b) @ w, X, W, B)
    patterns = [("fused", linear_relu), ("gemm", lambda a, b: a @ b)]
    assert matches(merge_composite(graph, patterns)) == ["fused(x w b)", "gemm(map w)"]
    assert matches(merge_composite(graph, patterns[::-1])) == ["gemm(x w)", "gemm(map w)"]


def test_long_patterns_in_many_layers():
    def attend(q, k, v):
        return ops.softmax(q @ k.T / 4) @ v

    def model(x, w, b):
        for _ in range(12):
            x = ops.layer_norm(x + attend(x @ w, x, x + b), b, b)
        return x

    patterns = {"attend": attend, "norm": lambda x, gain, bias: ops.layer_norm(x, gain, bias)}
    assert [each.name for each in merge_composite(trace(model, X, W, B), patterns).composites] == [
        "attend",
        "norm",
    ] * 12


@pytest.mark.parametrize(
    ("patterns", "named"),
    [
        ([linear_relu], "map each name"),
        ({"p": 3}, "a name and a function"),
        ({"p": lambda *xs: xs[0]}, "takes 0 arrays"),
        ({"p": lambda x: (x + 1, x)}, "returns 2 arrays"),
        ({"p": lambda x: relu(x)}, "NameError"),  # noqa: F821
        ({"p": lambda x: np.linalg.svd(x)}, "svd"),
    ],
)
def test_a_bad_pattern_is_named(patterns, named):
    with pytest.raises(pysuper.Error, match=named):
        merge_composite(trace(linear_relu, X, W, B), patterns)
