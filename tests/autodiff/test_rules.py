"""Each rule of reverse mode, held to PyTorch's autograd in float64."""

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import pysuper
from pysuper.ir._core import operators
from pysuper.ir.traverse import nodes_of

torch = pytest.importorskip("torch")
F = torch.nn.functional

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.normal(size=(4, 6)),
    "y": rng.normal(size=(4, 6)),
    "w": rng.normal(size=(6, 5)),
    "t": rng.normal(size=(2, 7, 8)),
    "k": rng.normal(size=(3, 2, 3, 2)),
    "p": rng.uniform(0.5, 2, (4, 6)),
    "a": rng.integers(-1, 2, (4, 6)).astype(float),  # these have ties and zeros
    "b": rng.integers(-1, 2, (4, 6)).astype(float),
    "v": rng.normal(size=100),
    "i": rng.integers(-4, 4, 20),
    "j": rng.integers(-6, 6, 20),
    "r": rng.integers(0, 6, (4, 2)),
    "n": rng.integers(0, 100, (2, 80)),
}
ARRAYS = {name: x.astype(np.float32 if x.dtype.kind == "f" else np.int32) for name, x in ARRAYS.items()}


def combined(ufunc, x, index, values):
    ufunc.at(x := x.copy(), index, values)
    return x


def assigned(x, key, values):
    (x := x.copy())[key] = values
    return x


def reduced(op, x, index, values):
    return x.scatter_reduce(0, (index % len(x))[:, None].expand_as(values), values, op)


# One spelling serves both libraries, unless PyTorch's follows.
CASES = """
x + y; x - y; x * y; x / p; -x; x * x; x % p; p ** y; x ** 3; abs(a); abs(a) ** (abs(b) * 2)
m.exp(x); m.exp2(x); m.expm1(x); m.sqrt(p); m.log(p); m.log2(p); m.log10(p); m.log1p(p); m.tanh(x)
m.sin(x); m.cos(x); m.tan(x); m.arctan2(x, y); m.sinh(x); m.arcsinh(x); m.hypot(x, y); m.logaddexp(a, b)
special.erf(x); special.erfc(x); special.expit(200 * x); np.cbrt(p) | p ** (1 / 3)
m.floor(x) * y; m.ceil(x) * y; m.trunc(x) * y; m.round(x) * y; x // p * y | torch.floor(x / p) * y
m.maximum(a, b); m.minimum(a, b); m.where(x > 0, x, y); pysuper.stored(x * y) | x * y
x.astype(np.int32) * x | x.int() * x; a.astype(np.float16).astype(np.float32) * y | a * y
x.sum(0); t.mean((0, 2)); m.amax(a, 1); m.amin(a, (0, 1)); m.prod(x, 1); m.prod(a, 0); m.cumsum(x, 1)
x.var(1) | x.var(1, correction=0); np.logaddexp.reduce(x, 1) | x.logsumexp(1)
x @ w; x.T @ x; m.einsum("ij,kl->ik", x, w); m.einsum("bij,bik->bjk", t, t); m.outer(v, v)
x.T; x.reshape(3, 8); x.reshape(6, 4); x.T.reshape(2, 12); t.reshape(-1)[5:50:3]; x[1]; x[1:3, ::2]; x[2, 3]
x[::-1, 4:0:-3] | x.flip(0)[:, [4, 1]]
m.diagonal(x)
m.broadcast_to(x[:, None], (4, 3, 6))
m.tile(x, (2, 3))
np.repeat(x, 3, 1)[:, 1:-3] | x.repeat_interleave(3, 1)[:, 1:-3]; m.roll(x, 2, 1); m.roll(x, 5); m.tril(x)
np.pad(x, 2) | F.pad(x, [2] * 4)
np.pad(t, ((0, 0), (2, 1), (0, 3)), "reflect") | F.pad(t, [0, 3, 2, 1], "reflect")
np.pad(v, 7, "wrap") | v[torch.arange(-7, 107) % 100]; m.concatenate([x, y, x], 1); m.stack([x, y], 1)
windows(v, 5) | v.unfold(0, 5, 1); windows(v, 7)[::3, ::2] | v.unfold(0, 7, 3)[:, ::2]
windows(v, 2)[::5] | v.unfold(0, 2, 5); assigned(x, np.s_[1:3], y[:2]) | torch.cat([x[:1], y[:2], x[3:]])
pysuper.ops.conv2d(t[None], k, stride=2, padding=1) | F.conv2d(t[None], k, stride=2, padding=1)
pysuper.ops.conv2d(t[None], k, dilation=2) | F.conv2d(t[None], k, dilation=2)
x[i]; x[:, j]; x[i, j]; x[i[:3]]; t[:, i, :]; t[i[:, None] % 2, :, j]; (x @ w)[i[0]]; x[np.arange(4), r[:, 0]]
np.take_along_axis(x, r, 1) | x.gather(1, r)
np.take_along_axis(np.stack([v, -v]), n, 1) | torch.stack([v, -v]).gather(1, n)
np.sort(x, 0) | x.sort(0).values; np.sort(v)[-5:] | v.sort().values[-5:]
combined(np.add, x, i[:4], y) | reduced("sum", x, i[:4], y)
combined(np.multiply, a, i[:4], b) | reduced("prod", a, i[:4], b)
combined(np.maximum, a, i[:4], b) | reduced("amax", a, i[:4], b)
combined(np.minimum, x, i[:4], y) | reduced("amin", x, i[:4], y)
pysuper.ops.softmax(x) | x.softmax(-1)
m.exp(x - m.amax(x, 1)[:, None])
m.exp(x - m.amax(x, 0)).sum(0) * y[0]
m.exp(x - m.amax(x, 1)[:, None]) / m.exp(x - m.amax(x, 1)[:, None]).sum(0)
"""
CASES = [each.strip() for line in CASES.strip().splitlines() for each in line.split(";")]
NAMES = {"np": np, "pysuper": pysuper, "torch": torch, "F": F, "windows": sliding_window_view}
NAMES |= {each.__name__: each for each in (combined, assigned, reduced)}


def function_of(text, library, special):
    return eval(f"lambda {', '.join(ARRAYS)}: {text}", {**NAMES, "m": library, "special": special})


@pytest.mark.parametrize("case", CASES)
def test_a_gradient_is_pytorchs(case):
    ours, _, theirs = case.partition(" | ")
    floats = tuple(at for at, each in enumerate(ARRAYS.values()) if each.dtype.kind == "f")
    tensors = [
        torch.tensor(x).double().requires_grad_() if x.dtype.kind == "f" else torch.tensor(x).long()
        for x in ARRAYS.values()
    ]
    result = function_of(theirs or ours, torch, torch.special)(*tensors)
    seed = np.random.default_rng(1).normal(size=result.shape).astype(np.float32)
    wanted = torch.autograd.grad(
        result, [tensors[at] for at in floats], torch.tensor(seed).double(), materialize_grads=True
    )
    got = pysuper.vjp(function_of(ours, np, scipy.special), floats)(*ARRAYS.values(), seed)
    assert any(each.any() for each in wanted)
    for each, reference in zip(got, wanted, strict=True):
        np.testing.assert_allclose(each, reference, rtol=1e-5, atol=1e-6)


def test_every_operator_from_floats_to_floats_has_a_rule():
    lacking = {
        name for name, op in operators().items() if op.cuda_real and not op.predicate and not op.derivative
    }
    assert lacking == {"to_bits", "to_bits_f16", "opaque"}


def test_a_masked_position_gives_zero():
    def entropy(p):
        return np.where(p > 0, -p * np.log(p), 0).sum() + np.where(p <= 0, 0, np.sqrt(p)).sum()

    np.testing.assert_array_equal(pysuper.grad(entropy)(np.array([0, 1, -1], np.float32)), [0, -0.5, 0])


def kinds_in_gradient(function, *examples):
    return [(x.kind, x.op) for x in nodes_of(pysuper.trace(pysuper.grad(function), *examples).kn)]


def test_a_maximum_that_is_only_subtracted_for_range_gets_no_gradient():
    def masked_softmax(x, y):
        scores = np.where(np.tri(4, 6, dtype=bool), x, -np.inf)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return np.sum(weights @ y.T / weights.sum(1, keepdims=True) * y[:, :4])

    assert ("map", "eq") not in kinds_in_gradient(masked_softmax, ARRAYS["x"], ARRAYS["y"])
    assert ("map", "eq") in kinds_in_gradient(lambda x: np.exp(x - x.max()).sum(), ARRAYS["x"])


def test_only_indices_that_are_data_need_a_scatter():
    table, ids = pysuper.spec((1000, 64), "float32"), pysuper.spec((1000,), "int32")
    assert ("scatter", "add") in kinds_in_gradient(lambda x, i: np.sin(x[i]).sum(), table, ids)
    for function in (
        lambda x, i: np.sin(x[np.arange(1000), i]).sum(),
        lambda x, i: np.sin(sliding_window_view(np.roll(x, 3, 1), 5, 0)[::2].reshape(-1, 10)).sum(),
    ):
        assert ("scatter", "add") not in kinds_in_gradient(function, table, ids)
