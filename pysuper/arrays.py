"""What pysuper knows of the user's arrays: NumPy's, CuPy's and torch's, and specs that stand for them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from pysuper.errors import Error

FLOATS = ("float16", "bfloat16", "float32")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
MOST_RANK, ELEMENT_BITS = 32, 56  # as in src/ir/limits.h
FULL_ALIGNMENT = 16  # bytes; no access is wider


@dataclass(frozen=True)
class Spec:
    """An array without its values. Strides are in elements, and the alignment is in bytes."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    alignment: int = FULL_ALIGNMENT

    @property
    def nbytes(self) -> int:
        """The least that holds it. Strides may repeat elements."""
        return (
            min(math.prod(self.shape), _span(self.shape, self.strides) + 1) * numpy_dtype(self.dtype).itemsize
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def spec(shape: int | Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> Spec:
    """Stands for an aligned array, row-major unless `strides` (in elements) says otherwise."""
    extents = _integers(shape, "shape")
    if len(extents) > MOST_RANK:
        raise Error(f"rank {len(extents)} is over the limit of {MOST_RANK}")
    if any(abs(extent) >= 2**64 for extent in extents):  # too long to print, perhaps
        raise Error(f"a shape has too many elements: the limit is 2**{ELEMENT_BITS}")
    if any(extent < 0 for extent in extents):
        raise Error(f"shape {extents} has a negative extent")
    if math.prod(max(extent, 1) for extent in extents) > 2**ELEMENT_BITS:
        raise Error(f"shape {extents} has too many elements: the limit is 2**{ELEMENT_BITS}")
    steps = row_major(extents) if strides is None else _integers(strides, "strides")
    if len(steps) != len(extents):
        raise Error(f"strides {steps} do not fit shape {extents}")
    steps = _canonical_strides(extents, steps)
    if _span(extents, steps) > 2**ELEMENT_BITS:
        raise Error(f"its strides make shape {extents} span over the limit of 2**{ELEMENT_BITS} elements")
    return Spec(extents, supported_dtype(dtype), steps)


def output_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides for an output, checked: each must step over all that the smaller ones span."""
    steps, span = spec(shape, "bool", strides).strides, 1
    for step, extent in sorted(zip(steps, shape, strict=True)):
        if extent > 1 and step < span and 0 not in shape:
            raise Error(
                f"strides {tuple(strides)} make elements of an output of shape {tuple(shape)} overlap"
            )
        span += step * (extent - 1)
    return steps


def spec_of(array: Any) -> Spec:
    """The shape, dtype, strides and alignment of an array or a spec.

    A stride that cannot matter (of an extent of 1, or of an empty array) is given its row-major value,
    so arrays that are laid out alike have equal specs.
    """
    if isinstance(array, Spec):
        return array
    if isinstance(array, np.generic):
        return spec((), array.dtype)
    if not is_array(array):
        raise Error(f"expected a NumPy, CuPy or torch array or a pysuper.spec, not {type(array).__name__}")
    shape, dtype = tuple(array.shape), supported_dtype(array.dtype)
    if 0 in shape:
        return spec(shape, dtype)
    size = numpy_dtype(dtype).itemsize
    address, byte_strides = _placement(array)
    if address % size or any(step % size for step, n in zip(byte_strides, shape, strict=True) if n > 1):
        raise Error(f"the elements of a {dtype} array must lie at multiples of {size} bytes; pass a copy")
    strides = _canonical_strides(shape, [step // size for step in byte_strides])
    return Spec(shape, dtype, strides, math.gcd(address, FULL_ALIGNMENT))


def to_host(array: Any) -> np.ndarray:
    """The values of an array in NumPy. Host memory is shared, not copied."""
    if is_instance(array, "torch", "Tensor"):
        tensor = array.detach()
        if tensor.is_meta:
            raise Error("a tensor on the meta device has no values")
        if dtype_name(tensor.dtype) == "bfloat16":
            return tensor.cpu().view(sys.modules["torch"].int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy(force=True)
    if is_instance(array, "cupy", "ndarray"):
        return array.get()
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    raise Error(f"expected a NumPy, CuPy or torch array, not {type(array).__name__}")


def is_array(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray | np.generic)
        or is_instance(value, "torch", "Tensor")
        or is_instance(value, "cupy", "ndarray")
    )


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype in any spelling, torch's included."""
    if is_instance(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{dtype!r} is not a dtype; use one of {', '.join(DTYPES)}") from None
    if not found.isnative:
        raise Error(f"dtype {found.str} has the wrong byte order; convert with .astype('{found.name}')")
    return found.name


def supported_dtype(dtype: Any) -> str:
    name = dtype_name(dtype)
    if name == "float64":
        raise Error("float64 is not supported; use float32, as in x.astype(np.float32)")
    if name not in DTYPES:
        raise Error(f"dtype {name} is not supported; use one of {', '.join(DTYPES)}")
    return name


def is_float(name: str) -> bool:
    return name in FLOATS or name == "float64"


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def is_instance(value: Any, module: str, name: str) -> bool:
    """Never imports the module: if nobody has, the value is not one of its objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _placement(array: Any) -> tuple[int, Sequence[int]]:
    """The address of the first element, and the strides in bytes."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.strides
    if is_instance(array, "cupy", "ndarray"):
        return array.data.ptr, array.strides
    if array.layout != sys.modules["torch"].strided:
        raise Error(f"a tensor with layout {array.layout} is not supported; pass a dense one")
    return array.data_ptr(), [step * array.element_size() for step in array.stride()]


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return sum(abs(step) * max(extent - 1, 0) for step, extent in zip(strides, shape, strict=True))


def _canonical_strides(shape: tuple[int, ...], strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(
        stride if extent > 1 and 0 not in shape else usual
        for extent, stride, usual in zip(shape, strides, row_major(shape), strict=True)
    )


def _integers(values: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values if np.iterable(values) else [values]))
    except TypeError:
        raise Error(f"{what} must be a sequence of integers, not {values!r}") from None
