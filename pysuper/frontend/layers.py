"""The layers that PyTorch and ONNX both have. They take traced arrays and constants alike."""

import math
from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from pysuper import ops
from pysuper.frontend.extents import maximum, minimum, surely
from pysuper.frontend.operands import as_traced
from pysuper.frontend.rules.scattering import scatter_along
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir.specs import FLOAT8, numpy_dtype
from pysuper.ops import windows
from pysuper.ops.operation import Array
from pysuper.ops.windows import Window


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def elu(x: Array, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))


def leaky_relu(x: Array, slope: Array = 0.01) -> Array:
    return np.where(x < 0, x * slope, x)


def log_softmax(x: Array, axis: int) -> Array:
    if not x.size:
        return x
    shifted = x - np.max(x, axis, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def scaled(x: Array, factor: float) -> Array:
    return x if not isinstance(factor, Traced) and surely(factor == 1) else x * factor


def quotient_toward_zero(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def saturated_float8(x: Array, dtype: str = FLOAT8) -> Array:
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x.astype(np.float32), -largest, largest).astype(numpy_dtype(dtype))


def along_channels(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def channel_affine(x: Array, weight: Array, bias: Array) -> Array:
    x = x if weight is None else x * along_channels(weight, x)
    return x if bias is None else x + along_channels(bias, x)


def batch_norm(x: Array, weight: Array, bias: Array, mean: Array, variance: Array, eps: float) -> Array:
    """One product and one sum, whose operands are folded in float32 where they are constant."""
    scale = (1 if weight is None else weight.astype(np.float32)) / np.sqrt(variance.astype(np.float32) + eps)
    shift = (0 if bias is None else bias.astype(np.float32)) - mean.astype(np.float32) * scale
    return channel_affine(x, scale, shift).astype(x.dtype)


def group_norm(x: Array, weight: Array, bias: Array, groups: int, eps: float) -> Array:
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    return channel_affine(ops.layer_norm(grouped, eps=eps).reshape(x.shape), weight, bias)


def convolution(x: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    if x.ndim == 4:
        return ops.conv2d(x, weight, bias, window.stride, window.padding, window.dilation, groups)
    return windows.convolve(x, weight, bias, window, groups)


def transposed_convolution(
    x: Array, weight: Array, bias: Array, window: Window, groups: int, output_padding: Sequence[int]
) -> Array:
    """A convolution, by the mirrored weight, of `x` with zeros between its elements."""
    for dim, (step, span, (before, after), extra) in enumerate(
        zip(window.stride, window.spans, window.padding, output_padding, strict=True), 2
    ):
        gaps = [(0, step - 1) if each == dim + 1 else (0, 0) for each in range(x.ndim + 1)]
        x = np.pad(np.expand_dims(x, dim + 1), gaps).reshape(*x.shape[:dim], -1, *x.shape[dim + 1 :])
        x = pad(x, {dim: (span - 1 - before, span - step - after + extra)})
    inputs, outputs, *taps = weight.shape
    filters = weight.reshape(groups, inputs // groups, outputs, *taps).swapaxes(1, 2)
    mirrored = np.flip(filters.reshape(groups * outputs, inputs // groups, *taps), window.axes)
    dense = replace(window, stride=(1,) * len(taps), padding=((0, 0),) * len(taps))
    return windows.convolve(x, mirrored, bias, dense, groups)


def max_pool(x: Array, window: Window, ceil_mode: bool) -> Array:
    if (x.ndim, len(window.size)) == (4, 2):
        return ops.max_pool2d(x, window.size, window.stride, window.padding, window.dilation, ceil_mode)
    return windows.max_pool(x, window, ceil_mode)


def average_pool(x: Array, window: Window, ceil_mode: bool, count_padding: bool) -> Array:
    if (x.ndim, window.dilation) == (4, (1, 1)):
        return ops.avg_pool2d(x, window.size, window.stride, window.padding, ceil_mode, count_padding)
    return windows.average_pool(x, window, ceil_mode, count_padding)


def pad(x: Array, widths: dict[int, Sequence[int]], mode: str = "constant", value: Array = 0) -> Array:
    """`widths` has a (before, after) for some dimensions. A negative one cuts."""
    pairs = [widths.get(dim, widths.get(dim - x.ndim, (0, 0))) for dim in range(x.ndim)]
    cut = x[
        tuple(
            slice(maximum(-a, 0), maximum(n + minimum(b, 0), 0))
            for (a, b), n in zip(pairs, x.shape, strict=True)
        )
    ]
    totals = [n + a + b - left for (a, b), n, left in zip(pairs, x.shape, cut.shape, strict=True)]
    befores = [minimum(maximum(a, 0), total) for (a, _), total in zip(pairs, totals, strict=True)]
    fill = {"constant_values": value} if mode == "constant" else {}
    return numpy.pad(cut, [(a, total - a) for a, total in zip(befores, totals, strict=True)], mode, **fill)


def take_repeating(x: Array, places: np.ndarray, axis: int) -> Array:
    """`np.take`, and a view where it takes every element equally often."""
    count = len(places) // max(x.shape[axis], 1)
    if count and np.array_equal(places, np.arange(x.shape[axis]).repeat(count)):
        return np.repeat(x, count, axis)
    return np.take(x, places, axis)


def gather_elements(x: Array, index: Array, axis: int) -> Array:
    """The index may be shorter than `x` in the other dimensions."""
    axis %= x.ndim
    kept = tuple(slice(None if dim == axis else extent) for dim, extent in enumerate(index.shape))
    return np.take_along_axis(x[kept], index, axis)


def scatter_elements(x: Array, index: Array, values: Array, axis: int, op: str = "") -> Array:
    """With `op`, each value is combined with its place. The index may be shorter than `x`."""
    result, axis = x.copy(), axis % x.ndim
    kept = tuple(slice(None if dim == axis else extent) for dim, extent in enumerate(index.shape))
    if op:
        result[kept] = scatter_along(op, result[kept], as_traced(index), as_traced(values, x.dtype), axis)
    else:
        np.put_along_axis(result[kept], index, values, axis)
    return result


def top(x: Array, count: int | None, axis: int, largest: bool) -> tuple[Array, Array]:
    """The values and positions of the first `count` in order. Of equal elements, the first comes first."""
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    order = order[(*[slice(None)] * (axis % x.ndim), slice(count))]
    return np.take_along_axis(x, order, axis), order
