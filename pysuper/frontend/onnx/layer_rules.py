"""The ONNX operators that are layers of a network."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pysuper import ops
from pysuper.errors import Error
from pysuper.frontend import kinks, layers
from pysuper.frontend.extents import maximum
from pysuper.frontend.onnx.guards import GUARDED_SOFTMAX
from pysuper.frontend.onnx.rules import RULES, Ints, alike, in_dtype_of_first, rule
from pysuper.ops import transformer
from pysuper.ops.operation import Array
from pysuper.ops.windows import Window

# Products

RULES["MatMul"] = lambda a, b: a @ b
RULES["Einsum"] = in_dtype_of_first(lambda *operands, equation: np.einsum(equation, *operands))


@rule("Gemm")
def gemm(
    a: Array, b: Array, c: Array = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    product = layers.scaled((a.mT if transA else a) @ (b.mT if transB else b), alpha)
    return (product + layers.scaled(c, beta) if c is not None and beta else product).astype(a.dtype)


# Norms


def _from(axis: int, x: Array) -> list[int]:
    return list(range(axis % x.ndim, x.ndim))


@rule("LayerNormalization")
def layer_norm(
    x: Array, scale: Array, bias: Array = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    wide, axes = x.astype(np.float32), tuple(_from(axis, x))
    moments = wide.mean(axes, keepdims=True), 1 / np.sqrt(wide.var(axes, keepdims=True) + epsilon)
    return ops.layer_norm(x, scale, bias, epsilon, axes), *moments


@rule("RMSNormalization")
def rms_norm(x: Array, scale: Array, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    return ops.rms_norm(x, scale, epsilon, _from(axis, x)).astype(scale.dtype)


@rule("BatchNormalization", reads_constants=True)
def batch_norm(
    x: Array, *parameters: Array, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> Array:
    if training_mode:
        raise Error("training_mode is not supported; export the model for inference")
    scale, bias, mean, variance = parameters
    return layers.batch_norm(x, scale, bias, mean, variance, epsilon)


@rule("GroupNormalization")
def group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    """Before opset 21, the scale and bias have an entry for each group."""
    scale, bias = (np.repeat(each, x.shape[1] // len(each)) for each in (scale, bias))
    return layers.group_norm(x, scale, bias, num_groups, epsilon)


@rule("LpNormalization")
def unit_vectors(x: Array, axis: int = -1, p: int = 2) -> Array:
    length = np.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return np.where(length == 0, 0, x / length)


RULES["InstanceNormalization"] = lambda x, scale, bias, epsilon=1e-5: layers.group_norm(
    x, scale, bias, x.shape[1], epsilon
)


# Attention


@rule(GUARDED_SOFTMAX, reads_constants=True)
def guarded_softmax(scores: Array, fill: Array, *terms: Array, axis: int = -1) -> Array:
    if len(terms) <= 1 and axis in (-1, scores.ndim - 1) and not any(map(transformer.may_hide_a_row, terms)):
        return ops.softmax(scores, axis)
    if isinstance(fill, np.ndarray) and not fill.ndim and not fill:
        return transformer.softmax_or_zeros(scores, axis)
    weights = ops.softmax(scores, axis)
    return np.where(np.isnan(weights), fill, weights)


def _split_heads(x: Array, heads: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _join_heads(x: Array, like: Array) -> Array:
    return x if like.ndim == 4 else x.swapaxes(1, 2).reshape(*like.shape[:2], -1)


@rule("Attention", reads_constants=True)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> tuple[Array, Array, Array]:
    queries, keys, values = (
        _split_heads(q, q_num_heads),
        *(_split_heads(each, kv_num_heads) for each in (k, v)),
    )
    past = 0 if past_key is None else past_key.shape[2]
    if past:
        keys, values = np.concatenate([past_key, keys], 2), np.concatenate([past_value, values], 2)
    if mask is not None and 1 != mask.shape[-1] < keys.shape[2]:
        hidden = False if mask.dtype == bool else -math.inf
        mask = layers.pad(mask, {-1: (0, keys.shape[2] - mask.shape[-1])}, value=hidden)
    if is_causal and past:
        seen = np.tri(queries.shape[2], keys.shape[2], past, bool, like=queries)
        mask = seen if mask is None else np.where(seen, mask, False if mask.dtype == bool else -math.inf)
    result = ops.attention(queries, keys, values, mask, bool(is_causal and not past), scale, softcap or None)
    return _join_heads(result, q), keys, values


@rule("RotaryEmbedding")
def rope(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = _split_heads(x, num_heads)
    cos, sin = (
        (each if positions is None else alike(each, positions)[0][positions])[:, None] for each in (cos, sin)
    )
    width = rotary_embedding_dim or heads.shape[-1]
    turned = ops.rope(heads[..., :width], cos[..., : width // 2], sin[..., : width // 2], bool(interleaved))
    return _join_heads(np.concatenate([turned, heads[..., width:]], -1), x)


# Windows


def _window(
    x: Array,
    kernel_shape: Ints,
    strides: Any = 1,
    pads: Ints = (),
    dilations: Any = 1,
    auto_pad: str = "NOTSET",
) -> Window:
    rank = x.ndim - 2
    pairs = list(zip(pads[:rank], pads[rank:], strict=True)) or 0
    window = Window.over(
        x.shape[2:], kernel_shape, strides, "same" if "SAME" in auto_pad else pairs, dilations
    )
    return _mirrored(window) if auto_pad == "SAME_LOWER" else window


def _mirrored(window: Window) -> Window:
    return replace(window, padding=tuple((after, before) for before, after in window.padding))


@rule("Conv")
def convolution(
    x: Array, weight: Array, bias: Array = None, group: int = 1, kernel_shape: Ints = (), **window: Any
) -> Array:
    return layers.convolution(x, weight, bias, _window(x, weight.shape[2:], **window), group)


@rule("ConvTranspose")
def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array = None,
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    auto_pad: str = "NOTSET",
    **options: Any,
) -> Array:
    window, extra = _window(x, weight.shape[2:], **options), output_padding or [0] * (x.ndim - 2)
    if output_shape or "SAME" in auto_pad:
        spread = np.multiply(x.shape[2:], window.stride)
        totals = spread - window.stride + window.spans + extra - (output_shape or spread)
        totals = totals if output_shape else np.maximum(totals, 0)
        befores = (np.maximum(totals, 0) + (auto_pad != "SAME_UPPER")) // 2
        window = replace(
            window, padding=tuple(zip(befores.tolist(), (totals - befores).tolist(), strict=True))
        )
    return layers.transposed_convolution(x, weight, bias, window, group, extra)


def _pooled(x: Array, options: dict[str, Any]) -> tuple[Array, Window]:
    """Where strides skip elements, "SAME" asks for negative padding. A pool then centres its windows too."""
    window, mode = _window(x, **options), options.get("auto_pad", "")
    if "SAME" not in mode:
        return x, window
    spare = (
        maximum((extent - 1) % step + 1 - span, 0)
        for extent, step, span in zip(x.shape[2:], window.stride, window.spans, strict=True)
    )
    starts = (maximum(each - (mode == "SAME_LOWER"), 0) // 2 for each in spare)
    return x[(..., *(slice(each, None) for each in starts))], window


@rule("AveragePool")
def average_pool(x: Array, ceil_mode: int = 0, count_include_pad: int = 0, **options: Any) -> Array:
    return layers.average_pool(*_pooled(x, options), bool(ceil_mode), bool(count_include_pad))


@rule("MaxPool")
def max_pool(x: Array, ceil_mode: int = 0, storage_order: int = 0, **options: Any) -> Array:
    given = *_pooled(x, options), bool(ceil_mode)
    return kinks.marked(kinks.max_pool, layers.max_pool(*given), *given)


RULES |= {
    "GlobalAveragePool": lambda x: np.mean(x, tuple(_from(2, x)), keepdims=True),
    "GlobalMaxPool": lambda x: np.max(x, tuple(_from(2, x)), keepdims=True),
}
