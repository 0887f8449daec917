"""The ONNX operators that make quantized values, and those that take them."""

from typing import Any

import numpy as np

from pysuper import ops
from pysuper.frontend import layers
from pysuper.frontend.onnx.rules import alike, dtype_of, rule
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import replaced, rounded
from pysuper.ir.specs import NARROW_FLOATS
from pysuper.ops.operation import HALVES, Array
from pysuper.ops.quantized import saturated


@rule("MatMulInteger")
def integer_product(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    """A vector of zero points has one for each row of `a`, or for each column of `b`."""
    a, b = (each.astype(np.int32) for each in alike(a, b))
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.ndim == 1 < a.ndim else a_zero)
    return a @ (b if b_zero is None else b - b_zero)


def _along(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, of the tensor, of each slice or of each block, made to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return np.take(np.repeat(parameter, block_size, axis), np.arange(x.shape[axis]), axis)
    return parameter.reshape(replaced([1] * x.ndim, axis % x.ndim, parameter.size))


def _quotient(x: Array, scale: Array) -> Array:
    """Rounded to its dtype, as it is in ONNX Runtime: it is rounded again, and is often near a tie."""
    return rounded(as_traced(x) / scale)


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
    scale = as_traced(scale).astype(np.float32) if scale.dtype.name in NARROW_FLOATS else scale
    scale = _along(scale, x, axis, block_size)
    offset = 0 if zero is None else _along(zero, x, axis, block_size)
    if dtype.name not in NARROW_FLOATS and x.dtype.name in HALVES:
        return ops.quantize(_quotient(x, scale).astype(np.float32), 1.0, offset, dtype)
    if dtype.name not in NARROW_FLOATS:
        return ops.quantize(x, scale, offset, dtype)
    values = _quotient(x, scale) + as_traced(offset, np.float32)
    return layers.saturated_float8(values, dtype.name) if saturate else values.astype(dtype)


@rule("DynamicQuantizeLinear")
def quantize_by_range(x: Array) -> tuple[Array, Array, Array]:
    x = as_traced(x)
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(low == high, 1, _quotient(rounded(high - low), 255))
    zero = np.clip(np.rint(-_quotient(low, scale)), 0, 255)
    return saturated(np.rint(_quotient(x, scale)) + zero, np.dtype(np.uint8)), scale, zero.astype(np.uint8)


@rule("DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero: Array = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    if scale.dtype.name in NARROW_FLOATS:  # it too stays narrow in memory
        scale = as_traced(scale).astype(np.float32)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = _along(scale, x, axis, block_size)
    offset: Any = 0 if zero is None else _along(zero, x, axis, block_size)
    stored = as_traced(x)  # a weight is not folded, so that it stays narrow in memory
    if stored.type not in NARROW_FLOATS:
        return ops.dequantize(stored, scale, offset, dtype)
    values = stored.astype(dtype) if zero is None else stored.astype(dtype) - offset.astype(dtype)
    return (values * scale).astype(dtype)
