"""What a graph remembers of the operators, and what they refuse."""

import numpy as np
import pytest

import pysuper
from pysuper import ops, spec

IMAGE = spec((1, 64, 8, 8), "float16")


def test_an_operator_is_remembered_with_its_attributes(tmp_path):
    pysuper.trace(lambda x: ops.depth_to_space(x, 4, mode="CRD"), IMAGE).save(tmp_path / "graph.json")
    graph = pysuper.load(tmp_path / "graph.json")
    (operation,) = graph.operations
    assert (operation.name, operation.nodes) == ("depth_to_space", graph.kn.outputs)
    assert operation.attributes == {
        "block_size": 4,
        "layout": "NCHW",
        "mode": "CRD",
        "input_shape": [1, 64, 8, 8],
        "dtype": "float16",
        "shape": [1, 4, 32, 32],
    }


def test_a_view_is_remembered_after_another_absorbs_it():
    graph = pysuper.trace(lambda x: ops.depth_to_space(x, 4).T[1:], IMAGE)
    assert [each.nodes for each in graph.operations] == [graph.kn.outputs]


def test_only_outermost_and_live_operators_are_remembered():
    def layer(x):
        ops.silu(x)
        return ops.gelu(ops.attention(x, x, x))

    graph = pysuper.trace(layer, IMAGE)
    assert [each.name for each in graph.operations] == ["attention", "gelu"]
    assert {graph.kn.node(id).name for id in graph.operations[0].nodes} == {"attention"}


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: ops.quantized_relu(x, 0, 0, 1, 0), zeros(4, dtype="int16"), "int8 or uint8, not int16"),
        (lambda x: ops.quantized_relu(x, -1, 0, 1, 0), zeros(4, dtype="uint8"), "in_zero_point -1 is out"),
        (lambda x: ops.quantize(x, 0), zeros(4), "scale must be positive"),
        (lambda x: ops.depth_to_space(x, 3), zeros(1, 8, 2, 2), "8 channels do not fill"),
        (lambda x: ops.depth_to_space(x, 2, mode="dcr"), zeros(1, 8, 2, 2), "'DCR' or 'CRD'"),
        (lambda x: ops.space_to_depth(x, 2), zeros(8, 2, 2), "rank 4"),
        (lambda x: ops.conv2d(x, zeros(4, 2, 3, 3)), zeros(1, 3, 8, 8), "does not fit 3 channels"),
        (lambda x: ops.conv2d(x, zeros(4, 3, 3, 3), stride=0), zeros(1, 3, 8, 8), "stride must be"),
        (lambda x: ops.max_pool2d(x, 9), zeros(1, 3, 8, 8), r"does not fit in \(8, 8\)"),
        (lambda x: ops.attention(x, x[:2], x[:2]), zeros(3, 4, 8), "3 query heads cannot share 2"),
        (lambda x: ops.softmax(x, dim=0), zeros(3), "softmax: .*'dim'"),
        (ops.silu, zeros(3, dtype="int32"), "expected floats, not int32"),
    ],
)
def test_bad_arguments_are_named(function, x, message):
    with pytest.raises(pysuper.Error, match=message):
        function(x)
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(function, x)
