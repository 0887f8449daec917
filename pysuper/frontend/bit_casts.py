"""`x.view(dtype)`: the same bytes as another dtype, in the order of a little-endian machine."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.operands import as_traced, type_named
from pysuper.frontend.primitives import apply, cast, positions, promote, rounded
from pysuper.frontend.recording import current_recording
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir.specs import E5M2, E8M0, FLOAT4, FLOAT8, FLOATS, INTEGERS, NARROW_FLOATS, numpy_dtype

VIEWABLE = (*INTEGERS, "bool", *FLOATS, *NARROW_FLOATS)
E4M3_OVER_FLOAT16, E2M1_OVER_FLOAT16 = 2**8, 2**14  # of two numbers with the same exponent field
E4M3_NAN, FLOAT16_NAN = 0x7F, 0x7E00  # as NumPy writes them


def reinterpret(x: Traced, dtype: Any) -> Traced:
    type = type_named(dtype)
    if type == x.type:
        return x
    if x.type not in VIEWABLE or type not in VIEWABLE:
        raise Error(f"the bits of {x.type} cannot be viewed as {type}; use one of {', '.join(VIEWABLE)}")
    return _from_bits(_resized(_to_bits(x), _unsigned(type)), type)


def _unsigned(type: str) -> str:
    return f"uint{8 * numpy_dtype(type).itemsize}"


def _to_bits(x: Traced) -> Traced:
    match x.type:
        case "float32":
            bits = apply("to_bits", x)
        case "bfloat16":
            bits = apply("to_bits", rounded(x)) >> 16
        case "float16":
            bits = numpy.where(x != x, FLOAT16_NAN, apply("to_bits_f16", x))
        case type if type == E5M2:
            bits = apply("to_bits_f16", promote(x, "float32")) >> 8
        case type if type == FLOAT8:
            half = apply("to_bits_f16", promote(x, "float32") / E4M3_OVER_FLOAT16)
            bits = (half >> 8 & 0x80) | (half >> 7 & 0x7F)
        case type if type == FLOAT4:
            half = apply("to_bits_f16", promote(x, "float32") / E2M1_OVER_FLOAT16)
            bits = (half >> 12 & 8) | (half >> 9 & 7)
        case type if type == E8M0:
            bits = apply("to_bits", promote(x, "float32")) >> 23
        case _:
            bits = x
    return cast(bits, _unsigned(x.type))


def _from_bits(bits: Traced, type: str) -> Traced:
    if type not in (*FLOATS, *NARROW_FLOATS):
        return cast(bits, type)
    if type == FLOAT4:
        if current_recording().facts.largest(bits.id) > 15:  # NumPy takes any of the upper five for the sign
            bits = numpy.minimum(bits, (bits & 7) | 8)
        return as_traced(np.arange(16, dtype=np.uint8).view(numpy_dtype(type)))[bits]
    word = cast(bits, "uint32")
    if type in ("float32", "bfloat16"):
        value = apply("from_bits", word if type == "float32" else word << 16)
    elif type == E8M0:  # its least value is subnormal as a float32, and its NaN has the bits of infinity
        value = apply(
            "from_bits", numpy.where((word == 0) | (word == 0xFF), word << 23 | 1 << 22, word << 23)
        )
    elif type == FLOAT8:
        half = apply("from_bits_f16", (word & 0x80) << 8 | (word & 0x7F) << 7)
        value = numpy.where(word & 0x7F == E4M3_NAN, np.nan, half * E4M3_OVER_FLOAT16)
    else:
        value = apply("from_bits_f16", word if type == "float16" else word << 8)
    return promote(value, type)


def _resized(bits: Traced, type: str) -> Traced:
    """Unsigned integers of another width, along the last axis."""
    old, new = 8 * bits.itemsize, np.iinfo(type).bits
    if old == new:
        return bits
    if not bits.ndim:
        raise Error(f"an array of rank 0 cannot be viewed as a dtype of {new} bits, as it has {old}")
    *leading, last = bits.shape
    if new < old:
        shifts = cast(positions((*bits.shape, old // new), bits.ndim) * new, bits.type)
        return cast(bits[..., None] >> shifts, type).reshape(*leading, last * (old // new))
    if last % (count := new // old):
        raise Error(f"a last axis of {last} elements of {old} bits does not divide into elements of {new}")
    return functools.reduce(
        operator.or_, (cast(bits[..., at::count], type) << at * old for at in range(count))
    )
