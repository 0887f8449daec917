"""Affine quantization to 8 bits: a real value is `(stored - zero_point) * scale`."""

import math
import operator
from typing import Any

import numpy as np

from pysuper.arrays import dtype_name, is_float, numpy_dtype
from pysuper.ops.operation import Array, operation, require_floats

QUANTIZED = ("int8", "uint8")
LARGEST_SHIFT = 31


@operation
def quantize(x: Array, scale: Array, zero_point: Array = 0, dtype: Any = "int8") -> Array:
    """`x / scale`, rounded to nearest even, plus the zero point, saturated. Array arguments broadcast."""
    require_floats(x)
    target = _quantized(dtype)
    _check_zero_point("zero_point", zero_point, target)
    if isinstance(scale, int | float | np.generic) and not 0 < float(scale) < math.inf:
        raise ValueError(f"scale must be positive and finite, not {scale}")
    return saturated(np.rint(x / scale) + zero_point, target)


@operation
def dequantize(x: Array, scale: Array, zero_point: Array = 0, dtype: Any = "float32") -> Array:
    """`(x - zero_point) * scale`. It also takes the int32 sums of a quantized product."""
    if x.dtype != np.int32:
        _check_zero_point("zero_point", zero_point, _quantized(x.dtype))
    if not is_float(dtype_name(dtype)):
        raise TypeError(f"dtype must be a float's, not {dtype_name(dtype)}")
    target = numpy_dtype(dtype_name(dtype))
    wide = np.float32 if x.dtype == np.int32 else target  # every 8-bit integer is exact in every float
    values = x.astype(wide)
    if not isinstance(zero_point, int) or zero_point:
        values = values - (zero_point if isinstance(zero_point, int) else zero_point.astype(wide))
    return (values * scale).astype(target)


@operation
def quantized_relu(
    x: Array, in_zero_point: int, out_zero_point: int, out_multiplier: int, out_shift: int
) -> Array:
    """`max(x - in_zero_point, 0)` times `out_multiplier / 2**31 * 2**out_shift`, quantized again.

    The product is taken in float32 and rounded to nearest even. The result has the dtype of `x`.
    """
    target = _quantized(x.dtype)
    before, after, multiplier, shift = map(
        operator.index, (in_zero_point, out_zero_point, out_multiplier, out_shift)
    )
    _check_zero_point("in_zero_point", before, target)
    _check_zero_point("out_zero_point", after, target)
    if not -(2**31) <= multiplier < 2**31 or abs(shift) > LARGEST_SHIFT:
        raise ValueError(
            f"out_multiplier must fit in int32, and out_shift lie within {LARGEST_SHIFT} of 0, "
            f"not {multiplier} and {shift}"
        )
    scale = float(np.float32(math.ldexp(multiplier, shift - 31)))
    above = np.maximum(x.astype(np.int32) - before, 0)
    return saturated(np.rint(above.astype(np.float32) * scale) + after, target)


def saturated(x: Array, dtype: np.dtype) -> Array:
    return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _quantized(dtype: Any) -> np.dtype:
    if dtype_name(dtype) not in QUANTIZED:
        raise TypeError(f"quantized values are int8 or uint8, not {dtype_name(dtype)}")
    return np.dtype(dtype_name(dtype))


def _check_zero_point(what: str, value: Array, dtype: np.dtype) -> None:
    if isinstance(value, float):
        raise TypeError(f"{what} must be an integer, not {value}")
    if isinstance(value, int | np.integer) and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(f"{what} {value} is out of bounds for {dtype}")
