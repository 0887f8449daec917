"""Training through `torch.compile`. The kernels run in the executor."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pysuper

torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from pysuper.pytorch import FallbackWarning, backend  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::pysuper.pytorch.FallbackWarning")


@pytest.fixture(autouse=True)
def with_gradients(results):
    with torch.enable_grad():
        yield


def compiled(function, fullgraph=True, **options):
    return torch.compile(
        function, backend=backend, fullgraph=fullgraph, options={"fallback": False} | options
    )


def variables(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def loss_of(outputs):
    listed = outputs if isinstance(outputs, tuple) else [outputs]
    return sum(each.float().sin().sum() for each in listed if each.requires_grad)


def assert_as_in_eager(function, inputs, fast=None, tolerance=1e-4):
    got, wanted = (fast or compiled(function))(*inputs), function(*inputs)
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)
    if isinstance(got, tuple):
        assert [each.requires_grad for each in got] == [each.requires_grad for each in wanted]
    found = [torch.autograd.grad(loss_of(each), inputs, allow_unused=True) for each in (got, wanted)]
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


def saved_by(function, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        return function(*inputs), saved


def test_a_model_with_tied_weights_and_a_batch_norm_accumulates_gradients(results):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm = nn.Embedding(12, 8, padding_idx=0), nn.BatchNorm1d(8)
            self.head = nn.Linear(8, 12, bias=False)
            self.head.weight = self.table.weight

        def forward(self, ids):
            return F.cross_entropy(self.head(self.norm(self.table(ids)).relu()), ids)

    theirs = copy.deepcopy(ours := Model())
    fast = compiled(ours)
    for ids in (torch.arange(6), torch.randint(12, (6,))):
        fast(ids).backward()
        theirs(ids).backward()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (ours, theirs)))
    forward, _ = results
    assert len(forward.executable.written_inputs) == 3


def test_outputs_that_are_views_constants_or_unused():
    def function(x, w, other):
        y = (x * w).tanh()
        with torch.no_grad():
            scale = y.abs().mean()
        return y.T, y[1:], x[0], y.detach(), (x.T * x.detach().T * scale), y > 0, other * 2

    inputs, fast = variables((4, 8), (8,), (3,)), compiled(function)
    assert_as_in_eager(function, inputs, fast)
    changed = fast(*inputs)[-1].mul_(3)
    by_x, by_other = torch.autograd.grad(changed.sum(), inputs[::2], allow_unused=True)
    assert (by_x, by_other.tolist()) == (None, [6] * 3)


def test_a_write_into_an_argument_has_a_gradient():
    def function(h, w):
        return h.mul_(w).sum()

    x, w = variables((4,), (4,))
    found = [
        torch.autograd.grad(f(h := x * 2, w) + h.square().sum(), (x, w))
        for f in (compiled(function), function)
    ]
    torch.testing.assert_close(*found)


def test_autocast_saves_halves(results):
    def function(x, w):
        return F.layer_norm(F.linear(x, w * 0.2), [16]).amax(-1)

    inputs = variables((16, 16), (16, 16))
    with torch.autocast("cpu", torch.bfloat16):
        assert_as_in_eager(function, inputs, tolerance=0.08)
    _, backward = results
    assert "bfloat16" in {each.dtype for each in backward.signature.inputs if each.name.startswith("forward")}


def test_attention_saves_no_scores():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    inputs = variables(*[(2, 1024, 32)] * 3, dtype=torch.bfloat16)
    _, saved = saved_by(compiled(attend), *inputs)
    assert max(each.numel() for each in saved) == inputs[0].numel()


def test_dropout_follows_the_seed_and_saves_only_its_key():
    fast, (x,) = compiled(lambda x: F.dropout(x, 0.25) + F.dropout(x * 2, 0.25)), variables((64, 64))
    torch.manual_seed(1)
    (first, saved), second = saved_by(fast, x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(first, fast(x)) and not torch.equal(first, second)
    assert [each.numel() for each in saved] == [1]
    assert (first == 0).float().mean() == pytest.approx(0.25**2, abs=0.015)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0] * x, first)


def test_a_checkpoint_saves_only_its_arguments_and_repeats_its_dropout():
    def function(x, w):
        return checkpoint(lambda x: F.dropout((x @ w).exp()), x, use_reentrant=False)

    x, w = variables((4, 8), (8, 8))
    y, saved = saved_by(compiled(function), x, w)
    assert {each.data_ptr() for each in saved if each.numel()} == {x.data_ptr(), w.data_ptr()}
    torch.testing.assert_close(torch.autograd.grad(y.sum(), w)[0], x.T @ y, rtol=1e-4, atol=1e-4)


def test_an_autograd_function_has_its_own_backward_compiled(results):
    class Rounded(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, step):
            ctx.save_for_backward(x)
            return (x / step).round() * step

        @staticmethod
        def backward(ctx, g):
            return g * (ctx.saved_tensors[0].abs() < 1), None

    assert_as_in_eager(lambda x: Rounded.apply(x, 0.5) * 3, variables((8,)))
    assert len(results) == 4


def test_an_operator_that_falls_back_has_pytorchs_gradient():
    def function(x):
        return x.exp().lgamma()

    with pytest.warns(FallbackWarning, match="lgamma"):
        assert_as_in_eager(function, variables((8,)), compiled(function, fallback=True))


def test_a_second_derivative_falls_back_and_says_so():
    def function(x, y):
        return (x * y).sin().sum()

    def second(f):
        (first,) = torch.autograd.grad(f(x, x * 2), x, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), x)

    (x,) = variables((8,))
    with pytest.warns(FallbackWarning, match="first derivatives only"):
        torch.testing.assert_close(second(compiled(function, fallback=True)), second(function))
    with pytest.raises(pysuper.Error, match="create_graph"):
        second(compiled(function))


def test_a_second_derivative_falls_back_with_the_same_random_numbers():
    def function(x):
        return F.dropout(x.T.exp(), 0.4) * torch.rand(6, 8)

    (x,) = variables((8, 6))
    y = compiled(function, fallback=True)(x)
    with pytest.warns(FallbackWarning, match="first derivatives only"):
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert 0 < y.count_nonzero() < y.numel()
    torch.testing.assert_close((first, *torch.autograd.grad(first.sum(), x)), (y.T, y.T))


def test_a_write_that_autograd_does_not_record_falls_back():
    def function(x):
        y = x * 2
        with torch.no_grad():
            y.clamp_(-1, 1)
        return y * x

    with pytest.warns(FallbackWarning, match="does not record"):
        assert_as_in_eager(function, variables((8,)), compiled(function, fallback=True))


@pytest.mark.parametrize(("kind", "settings"), [("AdamW", {}), ("SGD", {"momentum": 0.9, "foreach": True})])
def test_an_optimizer_steps_many_tensors_in_two_launches(kind, settings, results):
    def trained(wrap):
        torch.manual_seed(0)
        weights = [nn.Parameter(torch.randn(shape)) for shape in [(4, 8), (8,)] * 5]
        step = wrap(getattr(torch.optim, kind)(weights, lr=0.05, **settings).step)
        for _ in range(3):
            for each in weights:
                each.grad = torch.randn_like(each)
            step()
        return weights

    torch.testing.assert_close(
        trained(lambda step: compiled(step, fullgraph=False)), trained(lambda step: step)
    )
    assert max(len(each.report.launches) for each in results) <= 2
    assert not results[-1].executable.new_outputs


def test_two_processes_average_their_gradients(tmp_path):
    """The last layer fills a bucket, so Dynamo cuts the graph for its gradients to be sent early."""
    command = [sys.executable, Path(__file__).with_name("distributed_worker.py")]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [
        subprocess.Popen(
            [*command, rank, tmp_path / "store"], env=loopback, stdout=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    try:
        assert [each.communicate(timeout=600)[0] for each in workers] == ["2\n"] * 2
    finally:
        for each in workers:
            each.kill()
