"""A model's graph has PyTorch's gradients, however it was read, and after it is saved."""

import numpy as np
import pytest

import pysuper

torch = pytest.importorskip("torch")
F = torch.nn.functional


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def whole_numbers():
    """With ties, and values at every kink."""
    x = torch.randint(-2, 3, (2, 5, 6), generator=torch.Generator().manual_seed(0)).float()
    x[0, 1] = 0
    return x


def irregular(x):
    with torch.no_grad():
        scale = x.exp().mul_(2)
        kept = torch.zeros_like(x).copy_(x)
    rows = F.embedding(torch.tensor([1, 3, 1, 0, 4]), x[1], padding_idx=3)
    mask = (x[0, :, :5] > 0).tril()
    terms = [
        *(x * x.detach(), x * scale, x * kept, x.relu(), x.clamp(-1, 1), x.clamp(min=0), F.hardtanh(x)),
        *(F.leaky_relu(x), x.sign(), x.max(1, keepdim=True).values, x.min(0).values, rows),
        *(x.norm(dim=-1, keepdim=True), x.std(-1, keepdim=True), F.max_pool2d(x, 3, 1, 1)),
        *(F.scaled_dot_product_attention(x, x, x, mask), torch.vmap(lambda row: row * row.detach())(x)),
    ]
    weights = torch.arange(60.0).reshape(2, 5, 6).sin()
    return sum((term * weights * at).sum() for at, term in enumerate(terms, 1))


def assert_has_pytorchs_gradient(graph, function):
    x = whole_numbers().requires_grad_()
    (wanted,) = torch.autograd.grad(function(x), x)
    saved = pysuper.Graph.from_json(graph.to_json())
    np.testing.assert_allclose(pysuper.grad(saved).evaluate(x.detach()), wanted, rtol=1e-4, atol=1e-4)


def test_a_traced_module():
    assert_has_pytorchs_gradient(pysuper.trace(Function(irregular), whole_numbers()), irregular)


def test_an_exported_file(tmp_path):
    torch.export.save(torch.export.export(Function(irregular), (whole_numbers(),)), tmp_path / "model.pt2")
    assert_has_pytorchs_gradient(pysuper.load(tmp_path / "model.pt2"), irregular)


def test_an_onnx_file(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """
        <ir_version: 9, opset_import: ["" : 18]>
        model (float[2, 5, 6] x) => (float y) <float low = {-1}, float high = {1}> {
            a = Relu(x)
            b = Clip(x, low, high)
            c = LeakyRelu(x)
            d = MaxPool <kernel_shape = [3], pads = [1, 1]> (x)
            e = Sum(a, b, c, d)
            y = ReduceSum <keepdims = 0> (e)
        }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    assert_has_pytorchs_gradient(
        pysuper.load(tmp_path / "model.onnx"),
        lambda x: (x.relu() + x.clamp(-1, 1) + F.leaky_relu(x) + F.max_pool1d(x, 3, 1, 1)).sum(),
    )


def test_the_search_sees_no_marks():
    x = pysuper.spec((8, 16), "float32")
    graph = pysuper.trace(Function(lambda x: x.half().relu().detach()), x).without_marks()
    assert [graph.kn.node(id).op for id in range(len(graph.kn)) if graph.kn.node(id).args] == ["cast", "max"]


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, g: -g)


def clipped_unrecorded(x):
    (y := x * 2).detach().clamp_(-1, 1)
    return y.sum()


@pytest.mark.parametrize("function", [lambda x: Reversed.apply(x).sum(), clipped_unrecorded])
def test_what_a_graph_cannot_say_is_refused(function):
    graph = pysuper.trace(Function(function), x := whole_numbers())
    assert graph.evaluate(x) == function(x)
    with pytest.raises(pysuper.Error, match="does not say what its gradient is"):
        pysuper.grad(graph)


def test_a_pattern_matches_through_marks_and_the_gradient_is_then_refused():
    graph = pysuper.trace(Function(lambda x: (x * 2).relu().sum()), whole_numbers())
    merged = pysuper.merge_composite(graph, {"unit": lambda x: np.maximum(x * 2, 0)})
    assert [each.name for each in merged.composites] == ["unit"]
    with pytest.raises(pysuper.Error, match="merge_composite came before grad"):
        pysuper.grad(merged)
