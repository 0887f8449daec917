"""The benchmark programs: plain NumPy, at the sizes of small open models."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pysuper.bench import recurrences
from pysuper.errors import Error
from pysuper.frontend import trace
from pysuper.frontend.autodiff import grad, vjp
from pysuper.ir.specs import Spec, in_place, numpy_dtype, spec
from pysuper.ops import top_k

Array = Any  # NumPy's, or a traced one
Function = Callable[..., Any]


@dataclass(frozen=True)
class Benchmark:
    function: Function
    inputs: Sequence[str]  # each is its dtype and its dimensions: "float16 tokens width"
    sizes: Mapping[str, tuple[int, int]]  # of each dimension: in full, and for a quick trial
    is_batched: bool = False  # each row of the first axis is a problem of its own
    differentiates: bool = False
    reference: Function | None = None  # the same function, if NumPy would need too much memory for it
    changes_first: bool = False  # its first argument is written in place
    # By position, for values that have a structure: each gives them from a generator and the extents.
    draws: Mapping[int, Callable[[np.random.Generator, Mapping[str, int]], np.ndarray]] = field(
        default_factory=dict
    )

    def specs(self, small: bool, **changes: int) -> list[Spec]:
        extents = {name: sizes[small] for name, sizes in self.sizes.items()} | changes
        described = (each.split() for each in self.inputs)
        return self.marked([spec(tuple(extents[x] for x in names), dtype) for dtype, *names in described])

    def marked(self, examples: Sequence[Any]) -> list[Any]:
        return [in_place(each) if self.changes_first and not at else each for at, each in enumerate(examples)]

    def draw(self, small: bool, seed: int) -> list[np.ndarray]:
        """Matrices are scaled so that their products stay near 1."""
        rng, arrays = np.random.default_rng(seed), []
        for number, each in enumerate(self.specs(small)):
            if number in self.draws:
                extents = {name: sizes[small] for name, sizes in self.sizes.items()}
                arrays.append(self.draws[number](rng, extents).astype(each.dtype))
            elif each.dtype == "int8":
                arrays.append(rng.integers(-8, 8, each.shape, np.int8))
            elif each.dtype == "int32":
                arrays.append(rng.integers(0, self.sizes["words"][small], each.shape, np.int32))
            else:
                scale = math.pow(max(each.shape), -0.25) if len(each.shape) == 2 else 1
                arrays.append(
                    (scale * rng.standard_normal(each.shape, np.float32)).astype(numpy_dtype(each.dtype))
                )
        return arrays

    def expected(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """One that is batched goes a row at a time, so that its intermediates fit in memory."""
        if self.differentiates:  # NumPy cannot, so the graph is evaluated; PyTorch's autograd is held to that
            return as_tuple(trace(self.function, *arrays).evaluate(*arrays))
        parts = [np.split(each, len(each) if self.is_batched else 1) for each in arrays]
        results = [
            as_tuple((self.reference or self.function)(*[each.astype(np.float64) for each in part]))
            for part in zip(*parts, strict=True)
        ]
        return tuple(
            np.concatenate(each) if self.is_batched else each[0] for each in zip(*results, strict=True)
        )


BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(*inputs: str, **sizes: tuple[int, int]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        BENCHMARKS[function.__name__] = Benchmark(function, inputs, sizes)
        return function

    return register


def select(names: Sequence[str] | None) -> list[str]:
    for name in names or ():
        if name not in PROGRAMS:
            raise Error(f"there is no benchmark {name}; there are {', '.join(PROGRAMS)}")
    return list(BENCHMARKS | EXPERTS | RECURRENT | GRADIENTS | RAGGED if names is None else names)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _normalized(x: Array) -> Array:
    return x * ((x**2).mean(-1, keepdims=True) + 1e-5) ** -0.5


def _probabilities(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _swish(x: Array) -> Array:
    return x * (1 / (1 + np.exp(-x)))


@benchmark("float16 n d", "float16 d", "float16 out d", n=(4, 4), d=(3584, 128), out=(4608, 96))
def norm_projection(x: Array, gain: Array, w: Array) -> Array:
    return (gain * _normalized(x)) @ w.T


@benchmark("bfloat16 n d", "bfloat16 wide d", n=(2, 2), d=(1536, 128), wide=(2 * 8960, 128))
def packed_swiglu(x: Array, w: Array) -> Array:
    gate, up = np.split(x @ w.T, 2, axis=-1)
    return _swish(gate) * up


@benchmark("float16 n d", "float16 d r", "float16 r d", n=(64, 16), d=(2560, 128), r=(32, 16))
def bottleneck_adapter(x: Array, down: Array, up: Array) -> Array:
    return x + np.maximum(x @ down, 0) @ up


@benchmark("float16 n d", "float16 out d", "float16 out", n=(1536, 40), d=(768, 64), out=(3072, 72))
def squared_relu_layer(x: Array, w: Array, bias: Array) -> Array:
    return np.maximum(x @ w.T + bias, 0) ** 2


@benchmark("bfloat16 n d", "bfloat16 n d", "bfloat16 d", "bfloat16 d", n=(3152, 9), d=(768, 96))
def residual_layer_norm(x: Array, skip: Array, gain: Array, bias: Array) -> Array:
    y = x + skip
    return (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5) * gain + bias


@benchmark("float32 n words", n=(48, 3), words=(49152, 1000))
def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@benchmark("float16 n d", "int8 out d", "float16 out", n=(4, 4), d=(3072, 128), out=(8192, 64))
def int8_projection(x: Array, w: Array, scale: Array) -> Array:
    return (x @ w.T.astype(x.dtype)) * scale


@benchmark(*["float16 heads n d"] * 3, heads=(12, 2), n=(768, 96), d=(64, 32))
def masked_self_attention(q: Array, k: Array, v: Array) -> Array:
    position = np.arange(q.shape[1], like=q)
    logits = np.einsum("hid,hjd->hij", q, k, optimize=True) / math.sqrt(q.shape[-1])
    return _probabilities(np.where(position[None, :] > position[:, None], -np.inf, logits)) @ v


@benchmark(
    "bfloat16 groups heads d",
    *["bfloat16 groups n d"] * 2,
    groups=(4, 2),
    heads=(7, 3),
    n=(8192, 200),
    d=(128, 32),
)
def grouped_decoding(q: Array, k: Array, v: Array) -> Array:
    return _probabilities(q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])) @ v


@benchmark(
    "float16 n d", "float16 m d", "float16 m out", n=(2048, 33), m=(4096, 150), d=(32, 16), out=(16, 8)
)
def kernel_regression(queries: Array, points: Array, targets: Array) -> Array:
    """Nadaraya-Watson with a Gaussian kernel. A query's own norm cancels."""
    return _probabilities(queries @ points.T - 0.5 * (points * points).sum(-1)) @ targets


def _resized(name: str, *, is_batched: bool = False, **sizes: tuple[int, int]) -> Benchmark:
    return replace(BENCHMARKS[name], sizes=sizes, is_batched=is_batched)


# Their inputs exceed an A100's or H100's L2, so the order of blocks, or a second pass, costs memory traffic.
LARGER_THAN_L2 = {
    "wide_layer": _resized("squared_relu_layer", n=(1024, 160), d=(2048, 64), out=(14336, 328)),
    "many_heads": _resized(
        "masked_self_attention", is_batched=True, heads=(96, 5), n=(1024, 600), d=(128, 64)
    ),
    "long_rows": _resized("log_probabilities", is_batched=True, n=(264, 2), words=(65536, 3000)),
}

GRADIENTS: dict[str, Benchmark] = {}


def gradient_benchmark(*inputs: str, **sizes: tuple[int, int]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        GRADIENTS[function.__name__] = Benchmark(function, inputs, sizes, differentiates=True)
        return function

    return register


@gradient_benchmark("bfloat16 n d", "bfloat16 d", "bfloat16 d", "bfloat16 n d", n=(6304, 75), d=(768, 96))
def layer_norm_backward(x: Array, gain: Array, bias: Array, by_y: Array) -> Array:
    def norm(x: Array, gain: Array, bias: Array) -> Array:
        return _normalized(x - x.mean(-1, keepdims=True)) * gain + bias

    return vjp(norm, (0, 1, 2))(x, gain, bias, by_y)


@gradient_benchmark(
    "bfloat16 n d",
    *["bfloat16 wide d"] * 2,
    "bfloat16 d wide",
    "bfloat16 n d",
    n=(2048, 40),
    d=(576, 64),
    wide=(1536, 96),
)
def swiglu_backward(x: Array, gate: Array, up: Array, down: Array, by_y: Array) -> Array:
    def mlp(x: Array, gate: Array, up: Array, down: Array) -> Array:
        return (_swish(x @ gate.T) * (x @ up.T)) @ down.T

    return vjp(mlp, (0, 1, 2, 3))(x, gate, up, down, by_y)


@gradient_benchmark(*["bfloat16 heads n d"] * 4, heads=(24, 2), n=(1024, 160), d=(64, 32))
def attention_backward(q: Array, k: Array, v: Array, by_y: Array) -> Array:
    return vjp(masked_self_attention, (0, 1, 2))(q, k, v, by_y)


@gradient_benchmark(
    "bfloat16 n d", "bfloat16 words d", "int32 n", n=(4096, 130), d=(192, 32), words=(12000, 300)
)
def cross_entropy_backward(x: Array, w: Array, labels: Array) -> Array:
    def loss(x: Array, w: Array) -> Array:
        return -np.take_along_axis(log_probabilities(x @ w.T), labels[:, None], -1).mean()

    return grad(loss, (0, 1))(x, w)


def packed_attention(q: Array, k: Array, v: Array, sequence: Array) -> Array:
    """Causal, inside each of the sequences that are packed in a row."""
    position = np.arange(q.shape[1], like=q)
    seen = (sequence[:, None] == sequence) & (position[:, None] >= position)
    return _probabilities(np.where(seen, q @ k.mT / math.sqrt(q.shape[-1]), -np.inf)) @ v


def _packing(rng: np.random.Generator, extents: Mapping[str, int]) -> np.ndarray:
    return np.searchsorted(np.sort(rng.integers(0, extents["n"], 11)), np.arange(extents["n"]))


# Their work follows the data, so they are searched on arrays and not on specs.
RAGGED = {
    "packed_attention": Benchmark(
        packed_attention,
        [*["float16 heads n d"] * 3, "int32 n"],
        {"heads": (12, 2), "n": (3072, 256), "d": (64, 32)},
        draws={3: _packing},
    ),
}


def _uniform(low: float, high: float, *names: str) -> Callable[..., np.ndarray]:
    return lambda rng, extents: rng.uniform(low, high, [extents[name] for name in names])


def _recurrent(
    function: Function, inputs: Sequence[str], draws: Any, n: tuple[int, int], **sizes: Any
) -> Benchmark:
    """Decoding takes one token of each of `n` sequences, where prefill takes `n` tokens of one."""
    decodes = function.__name__.endswith("decoding")
    state = f"bfloat16 {'n ' * decodes}{inputs[0]}"
    described = [state, *(f"bfloat16 {each}" for each in inputs[1:])]
    return Benchmark(function, described, {"n": n, **sizes}, changes_first=decodes, draws=draws)


def _mamba2(function: Function, n: tuple[int, int]) -> Benchmark:
    inputs = ["heads p d", "n heads p", "n heads", "n d", "n d", "heads"]
    draws = {2: _uniform(0.001, 0.1, "n", "heads"), 5: _uniform(-16, -1, "heads")}
    return _recurrent(function, inputs, draws, n, heads=(80, 2), p=(64, 32), d=(128, 32))


def _deltanet(function: Function, n: tuple[int, int]) -> Benchmark:
    inputs = ["heads d d", *["n heads d"] * 3, "n heads", "n heads"]
    draws = dict.fromkeys((1, 2), _uniform(-0.15, 0.15, "n", "heads", "d"))
    draws |= {4: _uniform(-0.2, 0, "n", "heads"), 5: _uniform(0, 1, "n", "heads")}
    return _recurrent(function, inputs, draws, n, heads=(32, 2), d=(128, 32))


RECURRENT = {
    each.function.__name__: each
    for each in (
        _mamba2(recurrences.mamba2_prefill, (768, 100)),
        _mamba2(recurrences.mamba2_decoding, (16, 2)),
        _deltanet(recurrences.deltanet_prefill, (768, 100)),
        _deltanet(recurrences.deltanet_decoding, (16, 2)),
    )
}

CHOSEN = 2  # experts for each token


def _routed(x: Array, router: Array) -> tuple[Array, Array]:
    logits, chosen = top_k(x @ router.T, CHOSEN)
    return _probabilities(logits), chosen


def expert_layer(x: Array, router: Array, gate_and_up: Array, down: Array) -> Array:
    weights, chosen = _routed(x, router)
    gate, up = np.split(np.einsum("td,tkfd->tkf", x, gate_and_up[chosen]), 2, axis=-1)
    return np.einsum("tkf,tkdf,tk->td", _swish(gate) * up, down[chosen], weights)


def _by_expert(x: Array, router: Array, gate_and_up: Array, down: Array) -> Array:
    (weights, chosen), total = _routed(x, router), np.zeros_like(x)
    for expert, (first, second) in enumerate(zip(gate_and_up, down, strict=True)):
        tokens, rank = np.nonzero(chosen == expert)
        total[tokens] += packed_swiglu(x[tokens], first) @ second.T * weights[tokens, rank, None]
    return total


def _experts(tokens: tuple[int, int]) -> Benchmark:
    inputs = ["bfloat16 n d", "bfloat16 experts d", "bfloat16 experts both d", "bfloat16 experts d wide"]
    sizes = {"n": tokens, "d": (1024, 128), "experts": (32, 4), "both": (1024, 256), "wide": (512, 128)}
    return Benchmark(expert_layer, inputs, sizes, reference=_by_expert)


def grouped_linear(x: Array, w: Array, ends: Array) -> Array:
    return np.einsum("md,mnd->mn", x, w[np.searchsorted(ends, np.arange(len(x), like=x), side="right")])


def _by_group(x: Array, w: Array, ends: Array) -> Array:
    return np.concatenate([a @ b.T for a, b in zip(np.split(x, ends[:-1].astype(int)), w, strict=True)])


def _ends(rng: np.random.Generator, extents: Mapping[str, int]) -> np.ndarray:
    return np.append(np.sort(rng.integers(0, extents["n"], extents["groups"] - 1)), extents["n"])


EXPERTS = {
    "expert_decode": _experts((1, 1)),
    "expert_prefill": _experts((2048, 200)),
    "grouped_linear": Benchmark(
        grouped_linear,
        ["bfloat16 n d", "bfloat16 groups out d", "int32 groups"],
        {"n": (6144, 500), "d": (1024, 128), "groups": (12, 3), "out": (1536, 128)},
        reference=_by_group,
        draws={2: _ends},
    ),
}

PROGRAMS = BENCHMARKS | EXPERTS | RECURRENT | LARGER_THAN_L2 | GRADIENTS | RAGGED


def decoder(x: Array, *weights: Array) -> Array:
    """One token through as many layers as there are weights for, seven to a layer."""
    for start in range(0, len(weights), 7):
        query, keys, values, output, gate, up, down = weights[start : start + 7]
        q = (_normalized(x) @ query).reshape(keys.shape[0], -1, keys.shape[-1])
        x = x + grouped_decoding(q, keys, values).reshape(x.shape) @ output
        normal = _normalized(x)
        x = x + (_swish(normal @ gate) * (normal @ up)) @ down
    return x
