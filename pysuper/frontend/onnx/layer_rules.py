"""The ONNX operators that are layers of a network."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pysuper import ops
from pysuper.errors import Error
from pysuper.frontend import layers
from pysuper.frontend.onnx.guards import GUARDED_SOFTMAX
from pysuper.frontend.onnx.rules import RULES, Ints, Rule, alike, dtype_of, fixed, in_dtype_of_first, rule
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import replaced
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


@rule("MatMulInteger")
def integer_product(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    a, b = (each.astype(np.int32) for each in alike(a, b))
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)
    return a @ (b if b_zero is None else b - b_zero)


def _along(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, of the tensor, of each slice or of each block, made to broadcast."""
    if block_size:
        return np.take(np.repeat(parameter, block_size, axis), np.arange(x.shape[axis]), axis)
    return parameter.reshape(replaced([1] * x.ndim, axis % x.ndim, -1) if parameter.size > 1 else ())


@rule("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    offset = 0 if zero is None else _along(zero, x, axis, block_size)
    return ops.quantize(x, _along(scale, x, axis, block_size), offset, dtype)


@rule("DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero: Array = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    offset = 0 if zero is None else _along(zero, x, axis, block_size)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    stored = as_traced(x)  # a weight is not folded, so that it stays narrow in memory
    return ops.dequantize(stored, _along(scale, x, axis, block_size), offset, dtype)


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
        seen = np.tri(queries.shape[2], keys.shape[2], past, bool)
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
        totals = (spread - window.stride + window.spans + extra - (output_shape or spread)).tolist()
        window = replace(
            window, padding=tuple((max(total, 0) // 2, total - max(total, 0) // 2) for total in totals)
        )
        window = window if auto_pad == "SAME_UPPER" or min(totals) < 0 else _mirrored(window)
    return layers.transposed_convolution(x, weight, bias, window, group, extra)


@rule("AveragePool")
def average_pool(x: Array, ceil_mode: int = 0, count_include_pad: int = 0, **options: Any) -> Array:
    """Unlike PyTorch, ONNX takes what a last window hangs over for padding."""
    window = _window(x, **options)
    window = window.overhanging(x.shape[2:]) if ceil_mode else window
    return layers.average_pool(x, window, False, bool(count_include_pad))


RULES |= {
    "MaxPool": lambda x, ceil_mode=0, storage_order=0, **window: layers.max_pool(
        x, _window(x, **window), bool(ceil_mode)
    ),
    "GlobalAveragePool": lambda x: np.mean(x, tuple(_from(2, x)), keepdims=True),
    "GlobalMaxPool": lambda x: np.max(x, tuple(_from(2, x)), keepdims=True),
}

# Where each element of a resized axis lies in the source, from its place, the scale, and the two extents.
SOURCES = {
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda at, scale, old, new: (at + 0.5 - new / 2) / scale + old / 2 - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else at,
    "align_corners": lambda at, scale, old, new: at * (old - 1) / (new - 1) if new > 1 else at,
    "asymmetric": lambda at, scale, old, new: at / scale,
}
NEAREST: dict[str, Rule] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@rule("Resize", reads_constants=True)
def resize(
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    axes: Ints = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Array:
    if (
        mode == "cubic"
        or antialias
        or keep_aspect_ratio_policy != "stretch"
        or coordinate_transformation_mode not in SOURCES
    ):
        raise Error(
            "only nearest and linear modes are supported, without antialiasing, cropping or a kept ratio"
        )
    for at, dim in enumerate(axes or range(x.ndim)):
        old = x.shape[dim]
        scale = fixed(sizes)[at] / old if fixed(sizes) else fixed(scales)[at]
        new = fixed(sizes)[at] if fixed(sizes) else int(old * scale)
        source = np.clip(SOURCES[coordinate_transformation_mode](np.arange(new), scale, old, new), 0, old - 1)
        if mode == "nearest" or (source % 1 == 0).all():
            x = np.take(x, NEAREST[nearest_mode](source).astype(int), dim)
            continue
        below, above = (np.take(x, side(source).astype(int), dim) for side in (np.floor, np.ceil))
        share = (source % 1).reshape(replaced([1] * x.ndim, dim % x.ndim, new))
        x = (below + (above - below) * share).astype(x.dtype)
    return x
