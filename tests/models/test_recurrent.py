"""PyTorch's and ONNX's recurrent layers and scans."""

import numpy as np
import pytest

import pysuper
from pysuper.ir.recurrence import recurrences
from pysuper.ir.traverse import nodes_of

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
nn, associative_scan_op = torch.nn, torch.ops.higher_order.associative_scan


class Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, *args):
        results = self.function(*args) if self.layer is None else self.function(self.layer, *args)
        return tuple(torch.utils._pytree.tree_leaves(results))


def assert_as_in_pytorch(module, *shapes, loops=1):
    torch.manual_seed(0)
    tensors = [torch.randn(shape) / 2 for shape in shapes]
    graph = pysuper.trace(module.eval(), *tensors)
    assert len(recurrences(nodes_of(graph.kn))) == loops
    got = graph.evaluate(*tensors)
    for own, wanted in zip(got if graph.returns_tuple else [got], module(*tensors), strict=True):
        np.testing.assert_allclose(own, wanted.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("layer", "loops"),
    [
        (lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bias=False), 2),
        (lambda: nn.GRU(3, 4, 2, bidirectional=True, batch_first=True), 4),
        (lambda: nn.LSTM(3, 4, 2, dropout=0.5), 2),
        (lambda: nn.LSTM(3, 4, bidirectional=True, proj_size=2), 2),
    ],
)
def test_layers(layer, loops):
    assert_as_in_pytorch(Calling(lambda own, x: own(x), layer()), (5, 2, 3), loops=loops)


def test_a_layer_with_a_first_state_and_no_batch():
    assert_as_in_pytorch(Calling(lambda own, x, h: own(x, h), nn.RNN(3, 4)), (5, 3), (1, 4))


def test_pytorch_runs_no_step_of_a_layer():
    """A million would take it an hour."""
    graph = pysuper.trace(nn.GRU(3, 4, batch_first=True), pysuper.spec((2, 10**6, 3), "float32"))
    assert [each.shape for each in graph.outputs] == [(2, 10**6, 4), (1, 2, 4)]


@pytest.mark.filterwarnings("ignore:.*_flat_weights")
def test_a_saved_layer_with_a_random_first_state_takes_a_key(tmp_path):
    layer, x = nn.RNN(3, 4), torch.randn(5, 2, 3)
    model = Calling(lambda own, x: own(x, torch.randn(1, 2, 4))[0], layer)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    graph, key = pysuper.load(tmp_path / "model.pt2"), np.array(7)
    assert list(graph.inputs)[-1] == "random_key"
    first = torch.as_tensor(pysuper.ops.random.normal(key, (1, 2, 4), "float32"))
    np.testing.assert_allclose(graph.evaluate(x, key), layer(x, first)[0].detach(), atol=1e-5)


def test_a_saved_model_whose_dropout_is_on_is_refused(tmp_path):
    torch.export.save(torch.export.export(nn.Dropout(), (torch.ones(4),)), tmp_path / "model.pt2")
    with pytest.raises(pysuper.Error, match=r"call \.eval"):
        pysuper.load(tmp_path / "model.pt2")


def test_scan():
    def function(x, w):
        def step(h, row):
            h = torch.tanh(h @ w + row)
            return h, h.sum(-1)

        return torch._higher_order_ops.scan(step, torch.zeros(2, 3), x, dim=1, reverse=True)

    assert_as_in_pytorch(Calling(function), (2, 5, 3), (3, 3))


def test_python_loops():
    def function(cell, x):
        h = c = torch.zeros(2, 4)
        out, total = torch.empty(2, 14, 4), []
        for t, row in enumerate(x.unbind(1)):
            h, c = cell(row, (h, c))
            out[:, t] = h
            total.append(c.sum(-1))
        return out, torch.stack(total, -1)

    assert_as_in_pytorch(Calling(function, nn.LSTMCell(3, 4)), (2, 14, 3))


def test_triangular_solves():
    def function(a, b):
        solve = torch.linalg.solve_triangular
        return solve(a, b, upper=False, unitriangular=True), solve(
            a + 3 * torch.eye(4), b.mT, upper=True, left=False
        )

    assert_as_in_pytorch(Calling(function), (2, 4, 4), (4, 3), loops=2)


def onnx_model(node, arrays):
    make = onnx.helper
    inputs = [
        make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [make.make_empty_tensor_value_info(name) for name in node.output]
    return make.make_model(make.make_graph([node], "layer", inputs, outputs))


def test_onnx_lengths_and_activations(tmp_path):
    rng = np.random.default_rng(0)
    x, w, r = (rng.standard_normal(shape, np.float32) for shape in ((5, 2, 3), (2, 4, 3), (2, 4, 4)))
    arrays = {"x": x, "w": w, "r": r, "lengths": np.array([5, 3], np.int32)}
    options = {"activations": ["LeakyRelu", "HardSigmoid"], "activation_alpha": [0.1, 0.3], "clip": 1.5}
    node = onnx.helper.make_node(
        "RNN", ["x", "w", "r", "", "lengths"], ["y", "h"], direction="bidirectional", **options
    )
    onnx.save(onnx_model(node, arrays), tmp_path / "rnn.onnx")
    ys, lasts = pysuper.load(tmp_path / "rnn.onnx").evaluate(*arrays.values())
    for row, length in enumerate(arrays["lengths"]):
        for at, function in enumerate(
            [lambda z: np.maximum(z, z / 10), lambda z: np.clip(0.3 * z + 0.5, 0, 1)]
        ):
            h = np.zeros(4)
            for t in range(length)[:: 1 - 2 * at]:
                h = function(np.clip(w[at] @ x[t, row] + r[at] @ h, -1.5, 1.5))
                np.testing.assert_allclose(ys[t, at, row], h, atol=1e-5)
            np.testing.assert_allclose(lasts[at, row], h, atol=1e-5)
        assert not ys[length:, :, row].any()


def test_onnx_scan_with_axes_directions_and_a_value_from_outside(tmp_path):
    make, rng = onnx.helper, np.random.default_rng(0)
    nodes = [
        make.make_node("Mul", ["s", "scale"], ["kept"]),
        make.make_node("Add", ["kept", "row"], ["next"]),
    ]
    names = [
        [make.make_empty_tensor_value_info(x) for x in each] for each in (["s", "row"], ["next", "kept"])
    ]
    options = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    body = make.make_graph(nodes, "step", *names)
    node = make.make_node("Scan", ["first", "x"], ["last", "ys"], body=body, num_scan_inputs=1, **options)
    arrays = {
        name: rng.standard_normal(shape, np.float32)
        for name, shape in [("first", 2), ("x", (2, 5)), ("scale", 2)]
    }
    onnx.save(onnx_model(node, arrays), tmp_path / "scan.onnx")
    last, ys = pysuper.load(tmp_path / "scan.onnx").evaluate(*arrays.values())
    state = arrays["first"]
    for t, row in enumerate(arrays["x"].T[::-1]):
        np.testing.assert_allclose(ys[:, t], state * arrays["scale"], atol=1e-5)
        state = state * arrays["scale"] + row
    np.testing.assert_allclose(last, state, atol=1e-5)


def test_associative_scan():
    def function(a, b):
        def combine(left, right):
            return left[0] * right[0], left[1] * right[0] + right[1]

        return associative_scan_op(lambda *x: combine(x[:2], x[2:]), [a, b], ())[1]

    assert_as_in_pytorch(Calling(function), (6, 3), (6, 3))


def test_a_layer_under_torch_compile(monkeypatch):
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")
    layer, x = nn.GRU(8, 16, bidirectional=True).eval(), torch.randn(5, 2, 8)
    model = Calling(lambda own, x: own(x), layer)
    with torch.no_grad():
        got = torch.compile(model, backend="pysuper", fullgraph=True, options={"fallback": False})(x)
        torch.testing.assert_close(got, model(x), rtol=1e-4, atol=1e-5)
