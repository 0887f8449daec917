"""Random arrays from an explicit key, by Philox4x32-10. They take traced and plain keys alike.

An element depends only on the key, the stream and its own place. So any kernel can make it again, and
a backward pass needs no stored mask. Draws that should be independent need other keys or other streams.
"""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from pysuper.errors import Error
from pysuper.frontend.dynamic.numbers import Symbolic
from pysuper.frontend.extents import most
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import apply
from pysuper.frontend.recording import is_recording
from pysuper.frontend.traced import Traced
from pysuper.ir.philox import philox
from pysuper.ir.specs import FLOATS, INTEGERS, dtype_name, is_array, numpy_dtype, to_host
from pysuper.ops.operation import Array

__all__ = ["bernoulli", "bits", "dropout", "integers", "normal", "split", "uniform"]

Shape = int | Sequence[int]

STREAM_BITS = 40  # of a place within one stream
STREAMS = 2**22  # and one more, from which `split` takes keys


def bits(key: Array, shape: Shape, *, stream: int = 0) -> Array:
    """Uniform `uint32`. The key is one integer: an argument of the program, or else a constant."""
    if type(stream) is not int or not 0 <= stream < STREAMS:
        raise Error(f"a stream is a whole number from 0 to {STREAMS - 1}, not {stream!r}")
    return _words(key, _extents(shape), stream)


def split(key: Array, count: int = 2) -> Array:
    """So many new keys, as `uint64`."""
    return _joined(_words(key, (count, 2), STREAMS))


def uniform(key: Array, shape: Shape, dtype: Any = np.float32, *, stream: int = 0) -> Array:
    """In [0, 1), with as many random bits as the dtype has digits."""
    digits = ml_dtypes.finfo(_float(dtype)).nmant + 1
    whole = bits(key, shape, stream=stream) >> (32 - digits)
    return (whole.astype(np.float32) * 2.0**-digits).astype(_float(dtype))


def normal(key: Array, shape: Shape, dtype: Any = np.float32, *, stream: int = 0) -> Array:
    """Of mean 0 and variance 1, by the Box-Muller transform."""
    pairs = uniform(key, (*_extents(shape), 2), stream=stream)
    radius = np.sqrt(-2 * np.log(1 - pairs[..., 0]))
    return (radius * np.cos(2 * math.pi * pairs[..., 1])).astype(_float(dtype))


def integers(
    key: Array, shape: Shape, low: int, high: int, dtype: Any = np.int64, *, stream: int = 0
) -> Array:
    """From `low` up to, and without, `high`. Each is a remainder of 64 bits."""
    name = dtype_name(dtype)
    if name not in INTEGERS or not np.iinfo(name).min <= low < high <= np.iinfo(name).max + 1:
        raise Error(f"integers needs a range that is not empty and fits {name}, not {low} to {high}")
    drawn = _joined(bits(key, (*_extents(shape), 2), stream=stream))
    offsets = drawn if most(high - low) == 2**64 else drawn % (high - low)
    return offsets.astype(name) + low


def bernoulli(key: Array, shape: Shape, p: Array = 0.5, *, stream: int = 0) -> Array:
    """True with the probability `p`, which may be an array."""
    if not isinstance(p, int | float) or isinstance(p, Symbolic):
        return uniform(key, shape, stream=stream) < p
    if not 0 <= p <= 1:
        raise Error(f"a probability lies between 0 and 1, and this is {p}")
    return bits(key, shape, stream=stream) < round(p * 2**32)


def dropout(key: Array, x: Array, rate: Array, *, stream: int = 0) -> Array:
    """Zero with the probability `rate`, and else `x / (1 - rate)`."""
    if isinstance(rate, int | float) and not 0 < rate < 1:
        if rate not in (0, 1):
            raise Error(f"dropout's rate lies between 0 and 1, and this is {rate}")
        return np.zeros_like(x) if rate else x
    return np.where(bernoulli(key, x.shape, 1 - rate, stream=stream), x * (1 / (1 - rate)), 0).astype(x.dtype)


def _words(key: Array, shape: tuple[int, ...], stream: int) -> Array:
    if most(math.prod(shape)) > 2**STREAM_BITS:
        raise Error(f"one stream has 2**{STREAM_BITS} numbers, which is too few for the shape {shape}")
    key = _key(key)
    places: Array = np.zeros((), np.int64, like=key)
    for extent in shape:
        places = places[..., None] * extent + np.arange(extent, like=key)
    places = (places + (stream << STREAM_BITS)).astype(np.uint64)
    return (apply("philox", key, places) if isinstance(key, Traced) else philox(key, places)).astype(
        np.uint32
    )


def _key(key: Array) -> Array:
    if not isinstance(key, Traced):
        key = np.array(key % 2**64, np.uint64) if type(key) is int else to_host(key) if is_array(key) else key
    if getattr(key, "size", 0) != 1 or key.dtype.name not in INTEGERS:
        found = f"{key.dtype.name}{list(key.shape)}" if hasattr(key, "size") else type(key).__name__
        raise Error(f"a key is one integer, such as np.array(7, np.uint64), not {found}")
    return (as_traced(key) if is_recording() else key).reshape(()).astype(np.uint64)


def _joined(pairs: Array) -> Array:
    return pairs[..., 0].astype(np.uint64) << 32 | pairs[..., 1].astype(np.uint64)


def _extents(shape: Shape) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def _float(dtype: Any) -> np.dtype:
    if dtype_name(dtype) not in FLOATS:
        raise Error(f"random floats are one of {', '.join(FLOATS)}, not {dtype_name(dtype)}")
    return numpy_dtype(dtype_name(dtype))
