"""Block-scaled formats, in which each run of the last axis shares a scale: MXFP8, MXFP4 and NVFP4.

Two FP4 values share a uint8, the first in its low half, as in PyTorch's float4_e2m1fn_x2 and in ONNX.
"""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.ir.specs import (
    E8M0,
    FLOAT4,
    FLOAT8,
    FLOATS,
    dtype_name,
    is_array,
    is_float,
    numpy_dtype,
    to_host,
)
from pysuper.ops.operation import Array, operation, require_floats
from pysuper.ops.quantized import LARGEST_FLOAT8, pack_int4, unpack_int4

MX_BLOCK, NV_BLOCK = 32, 16
LARGEST_FLOAT4 = 6
LEAST_MX_SCALE, LARGEST_MX_SCALE = 2.0**-127, 2.0**127
LEAST_NV_SCALE = 2.0**-6  # the least normal float8_e4m3fn, so that a block of zeros has a scale


def quantize_mxfp8(x: Array, rounding: str = "down") -> tuple[Array, Array]:
    """Values in float8_e4m3fn, and a float8_e8m0fnu scale for each 32 of them.

    With "down", as in the OCP specification, the largest values of a block may saturate. With "up" none do.
    """
    return _quantize_mx("quantize_mxfp8", x, FLOAT8, rounding)


def quantize_mxfp4(x: Array, rounding: str = "down") -> tuple[Array, Array]:
    """Packed FP4 values, and a float8_e8m0fnu scale for each 32 of them. See `quantize_mxfp8`."""
    values, scales = _quantize_mx("quantize_mxfp4", x, FLOAT4, rounding)
    return pack_fp4(values), scales


def quantize_nvfp4(x: Array, tensor_scale: Array = 1.0) -> tuple[Array, Array]:
    """Packed FP4 values, and a float8_e4m3fn scale for each 16. Times both scales, a value stands for `x`."""
    blocks = _in_blocks("quantize_nvfp4", x, NV_BLOCK)
    wanted = np.abs(blocks).max(-1) / (LARGEST_FLOAT4 * tensor_scale)
    scales = np.clip(wanted, LEAST_NV_SCALE, LARGEST_FLOAT8).astype(numpy_dtype(FLOAT8))
    values = blocks / (scales.astype(np.float32) * tensor_scale)[..., None]
    return pack_fp4(values.reshape(x.shape)), scales


@operation
def dequantize_blocks(values: Array, scales: Array, dtype: Any = "float32") -> Array:
    """Each run of the last axis times its scale. Values in uint8 are packed FP4."""
    values = unpack_fp4(values) if values.dtype == np.uint8 else values
    require_floats(values, scales)
    if dtype_name(dtype) not in FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(FLOATS)}, not {dtype_name(dtype)}")
    if (
        not values.ndim
        or scales.ndim != values.ndim
        or not scales.shape[-1]
        or values.shape[-1] % scales.shape[-1]
    ):
        raise ValueError(f"scales of shape {scales.shape} do not fit values of shape {values.shape}")
    spread = np.repeat(scales.astype(np.float32), values.shape[-1] // scales.shape[-1], -1)
    return (values.astype(np.float32) * spread).astype(numpy_dtype(dtype_name(dtype)))


@operation
def pack_fp4(x: Array, axis: int = -1) -> Array:
    """Rounds to float4_e2m1fn, and puts each pair along `axis` in one uint8."""
    require_floats(x)
    if x.shape[normalize_axis_index(axis, x.ndim)] % 2:
        raise ValueError(f"axis {axis} of shape {x.shape} is not even")
    return pack_int4(x.astype(numpy_dtype(FLOAT4)).view(np.uint8), axis)


@operation
def unpack_fp4(packed: Array, axis: int = -1) -> Array:
    """Each integer's 4-bit fields along `axis`, lowest first, as float4_e2m1fn."""
    if packed.dtype.kind not in "iu":
        raise TypeError(f"packed values are integers, not {packed.dtype.name}")
    return unpack_int4(packed, axis, signed=False).view(numpy_dtype(FLOAT4))


def rounded_scale(x: Array, mode: str) -> Array:
    """The float8_e8m0fnu that is next "up" or "down" from `x`, or "nearest" to it. It saturates."""
    size = np.clip(x.astype(np.float32), LEAST_MX_SCALE, LARGEST_MX_SCALE)
    nearest = size.astype(numpy_dtype(E8M0))
    if mode == "nearest":
        return nearest
    power = nearest.astype(np.float32)
    is_past, factor = (power < size, 2) if mode == "up" else (power > size, 0.5)
    return (power * np.where(is_past, factor, 1).astype(np.float32)).astype(numpy_dtype(E8M0))


def _quantize_mx(name: str, x: Array, dtype: str, rounding: str) -> tuple[Array, Array]:
    if rounding not in ("down", "up"):
        raise Error(f"{name}: rounding must be 'down' or 'up', not {rounding!r}")
    blocks, largest = _in_blocks(name, x, MX_BLOCK), float(ml_dtypes.finfo(dtype).max)
    top = largest if rounding == "up" else 2.0 ** int(np.log2(largest))
    scales = rounded_scale(np.abs(blocks).max(-1) / top, rounding)
    values = np.clip(blocks / scales.astype(np.float32)[..., None], -largest, largest)
    return values.astype(numpy_dtype(dtype)).reshape(x.shape), scales


def _in_blocks(name: str, x: Array, length: int) -> Array:
    x = to_host(x) if is_array(x) else x
    if not hasattr(x, "dtype") or not is_float(x.dtype.name):
        raise Error(f"{name}: expected an array of floats, not {getattr(x, 'dtype', type(x).__name__)}")
    if not x.ndim or x.shape[-1] % length:
        raise Error(f"{name}: blocks of {length} do not divide the last axis of shape {x.shape}")
    return x.astype(np.float32).reshape(*x.shape[:-1], x.shape[-1] // length, length)
