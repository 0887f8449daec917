"""`grad`, `value_and_grad` and `vjp` on functions, graphs and modules, and through to kernels."""

import json

import numpy as np
import pytest

import pysuper
from pysuper import grad, spec, value_and_grad, vjp
from pysuper.cli import main

rng = np.random.default_rng(0)
X, W, DY = (rng.normal(0, 0.5, shape).astype(np.float32) for shape in [(8, 32), (32, 16), (8, 16)])


def layer(x, w):
    return np.tanh(x @ w)


def loss(x, w):
    return layer(x, w).mean()


def by_both(x, w, dy):
    inner = dy * (1 - layer(x, w) ** 2)
    return inner @ w.T, x.T @ inner


def assert_near(got, wanted):
    for each, reference in zip(got, wanted, strict=True):
        np.testing.assert_allclose(each, reference, rtol=1e-4, atol=1e-5)


def search(program, *examples):
    return pysuper.superoptimize(program, *examples, measure=False, cache=False)


def test_the_kernels_give_the_value_and_the_gradients():
    best = search(value_and_grad(loss, ("x", 1)), X, W)
    assert best.report.signature.startswith("loss_value_and_grad(x=float32[8,32], w=")
    assert_near(best.simulate(X, W)[0], [loss(X, W), *by_both(X, W, 1 / DY.size)])


def test_an_embedding_gets_the_sum_of_its_rows_gradients():
    ids = rng.integers(-8, 8, 40, np.int32)
    wanted = np.zeros_like(X)
    np.add.at(wanted, ids, np.cos(X[ids]))
    assert_near([search(grad(lambda x, i: np.sin(x[i]).sum()), X, ids).simulate(X, ids)[0]], [wanted])


def test_a_gradient_has_its_arguments_dtype_and_is_zero_where_that_is_unused():
    half, unused = grad(lambda x, w: (x * np.float32(2)).sum(dtype=np.float32), (0, 1))(
        X.astype(np.float16), W
    )
    assert (half.dtype, set(half.flat), unused.shape, unused.any()) == (np.float16, {2}, W.shape, False)


def test_a_saved_graph_gives_a_graph():
    graph = pysuper.Graph.from_json(pysuper.trace(layer, X, W).to_json())
    derived = vjp(graph, (0, 1))
    assert list(derived.inputs) == ["x", "w", "cotangent"]
    assert_near(derived.evaluate(X, W, DY), by_both(X, W, DY))


def test_each_float_result_has_a_cotangent():
    def function(x):
        return x * x, x > 0, x.sum(0)

    assert_near([vjp(function, outputs=2)(X, X, X[0])], [2 * X * X + X[0]])


@pytest.mark.parametrize("as_graph", [False, True])
def test_sizes_stay_symbolic(as_graph):
    examples = spec((pysuper.Dim("n", 1, 300), 32), "float32"), W
    if as_graph:
        graph = grad(pysuper.trace(loss, *examples), (0, 1))
    else:
        graph = pysuper.trace(grad(loss, (0, 1)), *examples)
    assert len(graph.cases) == 1
    for rows in (1, 5):
        assert_near(graph.evaluate(X[:rows], W), by_both(X[:rows], W, 1 / rows / 16))


def test_it_is_traced_inside_a_step_and_tells_an_argument_from_what_is_closed_over():
    def step(x, w):
        return w - 0.5 * grad(lambda v: (layer(x, v) * w[:8]).sum())(w)

    assert_near([pysuper.trace(step, X, W).evaluate(X, W)], [W - 0.5 * by_both(X, W, W[:8])[1]])
    twice = pysuper.trace(lambda x: grad(lambda a, b: (a * a * b).sum(), (0, 1))(x, x), X)
    assert_near(twice.evaluate(X), [2 * X * X, X * X])


def test_a_gradient_has_a_gradient():
    assert grad(grad(lambda t: np.sin(t) * t))(0.5) == pytest.approx(2 * np.cos(0.5) - 0.5 * np.sin(0.5))


@pytest.mark.parametrize(
    ("program", "examples", "message"),
    [
        (grad(layer), (X, W), r"returns float32\[8, 16\]; sum it, or use pysuper.vjp"),
        (grad(lambda i: (i * 0.5).sum()), (np.arange(3),), "argument i of program is int64"),
        (grad(loss, 2), (X, W), r"no argument 2.*\(x, w\)"),
        (grad(loss, "y"), (X, W), "no argument 'y'"),
        (vjp(layer), (X, W, X), r"must be floats of shape \(8, 16\)"),
        (vjp(lambda x: (x, x)), (X, X), "pass outputs=2"),
        (grad(lambda x: (x.view(np.int32) + 1).view(np.float32).sum()), (X,), "to_bits.*no derivative"),
    ],
)
def test_what_has_no_gradient_is_an_error(program, examples, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(program, *examples)


def test_a_module_has_pytorchs_gradients_at_its_kinks_too():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.out = torch.nn.LayerNorm(6), torch.nn.Linear(6, 5)

        def forward(self, x, labels):
            kinks = (
                x.relu() + x.clamp(-1, 1) + torch.nn.functional.hardtanh(x) + x.max(1, keepdim=True).values
            )
            return torch.nn.functional.cross_entropy(
                self.out(torch.nn.functional.gelu(self.norm(kinks))), labels
            )

    torch.manual_seed(0)
    model, x, labels = Model(), torch.randint(-2, 3, (7, 6)).float().requires_grad_(), torch.randint(5, (7,))
    wanted = torch.autograd.grad(model(x, labels), [x, *model.parameters()])
    arrays = [each.detach().numpy() for each in (x, labels, *model.parameters())]
    graph = pysuper.trace(grad(model, parameters=True), *arrays)
    assert list(graph.inputs) == ["x", "labels", "norm_weight", "norm_bias", "out_weight", "out_bias"]
    assert_near(graph.evaluate(*arrays), wanted)
    assert_near([grad(model)(*arrays[:2])], wanted[:1])


def test_detach_cuts_a_gradient_and_reaches_no_kernel():
    def function(x):
        return (x * pysuper.detach(x)).sum()

    assert_near([grad(function)(X)], [X])
    assert pysuper.equivalent(function, lambda x: (x * x).sum(), X)
    assert pysuper.detach(X) is X


def test_the_command_line_differentiates(tmp_path, capsys):
    pysuper.trace(lambda x, gain: (x * x * gain).sum(), X, X[0]).save(path := tmp_path / "graph.json")
    assert main(["search", str(path), "--grad", "gain,x", "--no-measure", "--no-cache", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["signature"].endswith("-> float32[32], float32[8,32]")
