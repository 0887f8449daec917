"""The fusions that serving systems write by hand, as NumPy. Each takes one launch, or two if a sum is split.

Run it for the time of each on an A100, for 16 tokens of a model of 8 billion parameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pysuper
from pysuper import in_place, ops, spec

Array = Any


def add_rmsnorm(x: Array, residual: Array, gain: Array, eps: float) -> tuple[Array, Array]:
    residual += x
    return residual / np.sqrt(np.mean(residual * residual, -1, keepdims=True) + eps) * gain, residual


def add_rmsnorm_float8_per_token(x: Array, residual: Array, gain: Array) -> tuple[Array, ...]:
    residual += x
    return *ops.quantize_float8(ops.rms_norm(residual, gain)), residual


def add_rmsnorm_float8_per_128(x: Array, residual: Array, gain: Array) -> tuple[Array, ...]:
    residual += x
    return *ops.quantize_float8(ops.rms_norm(residual, gain), group=128), residual


def silu_times_up(both: Array) -> Array:
    gate, up = np.split(both, 2, axis=-1)
    return ops.silu(gate) * up


def rotated(x: Array, cos: Array, sin: Array) -> Array:
    """RoPE on [tokens, heads, depth], from tables of [tokens, depth / 2]."""
    first, second = np.split(x, 2, axis=-1)
    cos, sin = cos[:, None], sin[:, None]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def qk_norm_rope(qkv: Array, q_gain: Array, k_gain: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    """Of each six heads in `qkv`, four are queries, one is a key and one is a value."""
    heads = qkv.shape[1] // 6
    q, k = qkv[:, : 4 * heads], qkv[:, 4 * heads : 5 * heads]
    return rotated(ops.rms_norm(q, q_gain), cos, sin), rotated(ops.rms_norm(k, k_gain), cos, sin)


def rope_into_pages(
    q: Array, k: Array, v: Array, cos: Array, sin: Array, slots: Array, keys: Array, values: Array
) -> tuple[Array, Array, Array]:
    page, row = np.divmod(slots, keys.shape[1])
    keys[page, row] = rotated(k, cos, sin)
    values[page, row] = v
    return rotated(q, cos, sin), keys, values


def norm_then_matmul(x: Array, gain: Array, w: Array) -> Array:
    return ops.rms_norm(x, gain) @ w


def gate_and_up(x: Array, gate: Array, up: Array) -> Array:
    return ops.silu(x @ gate) * (x @ up)


def paged_decode(q: Array, keys: Array, values: Array, pages: Array, lengths: Array) -> Array:
    """One query for each sequence. `pages` lists its pages, and it has `lengths` keys in them."""
    (batch, _, depth), (_, rows, heads, _) = q.shape, keys.shape
    k, v = (each[pages].reshape(batch, pages.shape[1] * rows, heads, depth) for each in (keys, values))
    scores = np.einsum("bhgd,bshd->bhgs", q.reshape(batch, heads, q.shape[1] // heads, depth), k) / depth**0.5
    seen = np.arange(k.shape[1], like=q) < lengths[:, None, None, None]
    return np.einsum("bhgs,bshd->bhgd", ops.softmax(np.where(seen, scores, -np.inf)), v).reshape(q.shape)


def router(logits: Array) -> tuple[Array, Array]:
    return ops.top_k(ops.softmax(logits), 4)


def lora(x: Array, w: Array, down: Array, up: Array) -> Array:
    return x @ w + (x @ down) @ up


def softmax_over_vocabulary(logits: Array, temperature: float) -> Array:
    return ops.softmax(logits / temperature)


def cross_entropy(logits: Array, labels: Array) -> Array:
    top = logits.max(-1)
    total = np.exp(logits - top[:, None]).sum(-1)
    return top + np.log(total) - logits[np.arange(len(labels)), labels]


def int4_matmul(x: Array, packed: Array, scales: Array) -> Array:
    """Weights of [outputs, inputs / 2] bytes, with a scale for each group of inputs."""
    w = ops.unpack_int4(packed).astype(x.dtype).reshape(*scales.shape, -1) * scales[..., None]
    return x @ w.reshape(len(packed), -1).T


def float8_matmul(x: Array, w: Array, scales: Array) -> Array:
    return x @ w.astype(x.dtype).T * scales


def bias_residual_layernorm(x: Array, bias: Array, residual: Array, gain: Array, shift: Array) -> Array:
    return ops.layer_norm(x + bias + residual, gain, shift)


class Model(NamedTuple):
    width: int = 4096
    hidden: int = 14336
    heads: int = 8  # of keys; there are four times as many of queries
    depth: int = 128
    experts: int = 64
    vocabulary: int = 128256
    pages: int = 4096  # of 16 keys
    context: int = 4096


def fusions(model: Model, tokens: int | pysuper.Dim) -> dict[Callable[..., Any], list[Any]]:
    """The examples of each function's arguments."""

    def half(*shape: Any) -> Any:
        return spec(shape, "float16")

    width, hidden, heads, depth = model.width, model.hidden, model.heads, model.depth
    x, gain, angles = half(tokens, width), half(width), [half(tokens, depth // 2)] * 2
    q, k, cache = (
        half(tokens, 4 * heads, depth),
        half(tokens, heads, depth),
        half(model.pages, 16, heads, depth),
    )
    integers, logits = spec(tokens, "int32"), spec((tokens, model.vocabulary), "float32")
    return {
        add_rmsnorm: [x, in_place(x), gain, pysuper.scalar()],
        add_rmsnorm_float8_per_token: [x, in_place(x), gain],
        add_rmsnorm_float8_per_128: [x, in_place(x), gain],
        silu_times_up: [half(tokens, 2 * hidden)],
        qk_norm_rope: [half(tokens, 6 * heads, depth), half(depth), half(depth), *angles],
        rope_into_pages: [q, k, k, *angles, integers, in_place(cache), in_place(cache)],
        norm_then_matmul: [x, gain, half(width, width)],
        gate_and_up: [x, half(width, hidden), half(width, hidden)],
        paged_decode: [q, cache, cache, spec((tokens, model.context // 16), "int32"), integers],
        router: [spec((tokens, model.experts), "float32")],
        lora: [x, half(width, width), half(width, 16), half(16, width)],
        softmax_over_vocabulary: [logits, pysuper.scalar()],
        cross_entropy: [logits, integers],
        int4_matmul: [x, spec((width, width // 2), "uint8"), half(width, width // 128)],
        float8_matmul: [x, spec((width, width), "float8_e4m3fn"), gain],
        bias_residual_layernorm: [x, gain, x, gain, gain],
    }


if __name__ == "__main__":
    for function, examples in fusions(Model(), tokens=16).items():
        microseconds = pysuper.estimate(function, *examples, target="a100")
        print(f"{function.__name__:30}{microseconds:7.1f} us modelled")
