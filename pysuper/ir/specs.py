"""What pysuper knows of the user's arrays: NumPy's, CuPy's and torch's, and specs that stand for them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from pysuper.errors import Error
from pysuper.ir.dims import Dim, Size

FLOATS = ("float16", "bfloat16", "float32")
FLOAT8, E5M2 = "float8_e4m3fn", "float8_e5m2"
FLOAT8S = (FLOAT8, E5M2)
FLOAT4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"  # each takes a byte, as in NumPy
NARROW_FLOATS = (*FLOAT8S, FLOAT4, E8M0)  # only stored: arithmetic on them takes a wider float
TORCH_FLOAT4_PAIR = "float4_e2m1fn_x2"  # which counts as the uint8 that holds it
# ml_dtypes has these, and others carry their bits.
EXTRA_DTYPES = {"bfloat16": "uint16", **dict.fromkeys(NARROW_FLOATS, "uint8")}
# The operator that rounds a real number to each float dtype.
ROUNDINGS = {
    FLOAT8: "round_e4m3",
    E5M2: "round_e5m2",
    FLOAT4: "round_e2m1",
    E8M0: "round_e8m0",
    "float16": "round_f16",
    "bfloat16": "round_bf16",
    "float32": "round_f32",
}
# Operators from a float to its bits in a uint32, and back.
TO_BITS, FROM_BITS = ("to_bits", "to_bits_f16"), ("from_bits", "from_bits_f16", "from_bits_e2m1")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")  # that have arithmetic
STORED_DTYPES = (*DTYPES, *NARROW_FLOATS)
SCALARS = ("float32", "int32", "int64")
MOST_RANK, ELEMENT_BITS = 32, 56  # as in src/ir/limits.h
FULL_ALIGNMENT = 16  # bytes; no access is wider


@dataclass(frozen=True)
class Spec:
    """An array without its values. Strides are in elements, and the alignment is in bytes."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    alignment: int = FULL_ALIGNMENT
    in_place: bool = False
    by_value: bool = False
    sizes: tuple[Size, ...] = ()  # its extents, if some depend on Dims; the shape then has their bounds
    dims: tuple[Dim, ...] = ()  # those Dims
    keeps_strides: bool = False  # at smaller sizes too; else it is row-major at each

    @property
    def nbytes(self) -> int:
        """The least that holds it. Strides may repeat elements."""
        return (
            min(math.prod(self.shape), _span(self.shape, self.strides) + 1) * numpy_dtype(self.dtype).itemsize
        )

    @property
    def declared(self) -> tuple[int | Dim, ...]:
        """Its shape as `spec` takes it."""
        dims = {Size.of(dim.name): dim for dim in self.dims}
        return tuple(dims.get(each, each.constant) for each in self.sizes) or self.shape

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.sizes or self.shape))}]"


def spec(shape: int | Dim | Sequence[int | Dim], dtype: Any, strides: Sequence[int] | None = None) -> Spec:
    """Stands for an aligned array, row-major unless `strides` (in elements) says otherwise."""
    listed: Any = [shape] if isinstance(shape, Dim) else shape
    if isinstance(listed, list | tuple) and any(isinstance(each, Dim) for each in listed):
        largest = spec([each.high if isinstance(each, Dim) else each for each in listed], dtype, strides)
        dims = tuple(dict.fromkeys(each for each in listed if isinstance(each, Dim)))
        if empty := [each for each in dims if not each.high]:
            raise Error(f"{empty[0].name} needs 1 <= high; for an extent that is always 0, write 0")
        sizes = tuple(Size.of(each.name if isinstance(each, Dim) else each) for each in listed)
        return replace(largest, sizes=sizes, dims=dims, keeps_strides=strides is not None)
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
    steps = spec(shape, "bool", strides).strides
    if _may_overlap(shape, steps):
        raise Error(f"strides {tuple(strides)} make elements of an output of shape {tuple(shape)} overlap")
    return steps


def _may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    span = 1
    for step, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and step < span and 0 not in shape:
            return True
        span += step * (extent - 1)
    return False


def scalar(dtype: Any = "float32") -> Spec:
    """Stands for a number that each call passes by value. A float is weak, as Python's are."""
    if (name := dtype_name(dtype)) not in SCALARS:
        raise Error(f"a scalar is {', '.join(SCALARS[:-1])} or {SCALARS[-1]}, not {name}")
    return replace(spec((), name), by_value=True)


def spec_at(example: Spec, sizes: Mapping[str, int]) -> Spec:
    """With a number for each Dim."""
    if not example.sizes:
        return example
    shape = tuple(each.extent_at(sizes) for each in example.sizes)
    strides = example.strides if example.keeps_strides else row_major(shape)
    return replace(example, shape=shape, strides=strides, sizes=(), dims=(), keeps_strides=False)


def dims_of(specs: Iterable[Spec]) -> tuple[Dim, ...]:
    """In the order of their first use."""
    found: dict[str, Dim] = {}
    for dim in (each for spec in specs for each in spec.dims):
        if found.setdefault(dim.name, dim) != dim:
            raise Error(f"{dim.name} has two ranges, {found[dim.name]} and {dim}; use one Dim for both")
    return tuple(found.values())


def in_place(example: Any) -> Spec:
    """Stands for an argument that the kernels overwrite. The function changes it, and returns it too."""
    found = spec_of(example)
    if found.by_value:
        raise Error("a scalar is passed by value, so it cannot be changed in place; use spec((), dtype)")
    if _may_overlap(found.shape, [abs(each) for each in found.strides]):
        raise Error(f"strides {found.strides} may give two elements one place, so they cannot be written")
    return replace(found, in_place=True)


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
    check_plain(array)
    shape, dtype = tuple(array.shape), supported_dtype(array.dtype)
    if 0 in shape:
        return spec(shape, dtype)
    size = numpy_dtype(dtype).itemsize
    address, byte_strides = placement(array)
    if address % size or any(step % size for step, n in zip(byte_strides, shape, strict=True) if n > 1):
        raise Error(f"the elements of a {dtype} array must lie at multiples of {size} bytes; pass a copy")
    strides = _canonical_strides(shape, [step // size for step in byte_strides])
    return Spec(shape, dtype, strides, math.gcd(address, FULL_ALIGNMENT))


def to_host(array: Any) -> np.ndarray:
    """The values of an array in NumPy. Host memory is shared, not copied."""
    check_plain(array)
    if is_instance(array, "torch", "Tensor"):
        tensor = array.detach()
        if tensor.is_meta:
            raise Error("a tensor on the meta device has no values")
        if (name := dtype_name(tensor.dtype)) in EXTRA_DTYPES:
            bits = getattr(sys.modules["torch"], EXTRA_DTYPES[name])
            return tensor.cpu().view(bits).numpy().view(numpy_dtype(name))
        return (tensor.view(sys.modules["torch"].uint8) if name == "uint8" else tensor).numpy(force=True)
    if is_instance(array, "cupy", "ndarray"):
        return array.get()
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    raise Error(f"expected a NumPy, CuPy or torch array, not {type(array).__name__}")


def check_plain(array: Any) -> None:
    """Refuses an array that means something other than a dense block of its elements."""
    if is_instance(array, "numpy.ma", "MaskedArray"):
        raise Error("a masked array is not supported; pass its .data and .mask, and use np.where")
    if isinstance(array, np.matrix):
        raise Error("np.matrix is not supported, as its * is a product; convert it with np.asarray")
    if is_instance(array, "torch", "Tensor"):
        if array.is_nested or array.is_quantized:
            raise Error(
                f"a {'nested' if array.is_nested else 'quantized'} tensor is not supported; pass a plain one"
            )
        if array.layout != sys.modules["torch"].strided:
            raise Error(f"a tensor with layout {array.layout} is not supported; pass a dense one")


def number_as(name: str, dtype: str, value: Any) -> np.ndarray:
    """A scalar argument, as an array of rank 0."""
    number = value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
    if not isinstance(number, int | float if is_float(dtype) else int):
        wanted = "a number" if is_float(dtype) else "an integer"
        raise Error(f"argument {name} is passed by value, so it must be {wanted}, not {type(value).__name__}")
    try:
        return np.asarray(number, dtype)
    except OverflowError:
        raise Error(f"argument {name} is {number}, which {dtype} cannot hold") from None


def is_array(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray | np.generic)
        or is_instance(value, "torch", "Tensor")
        or is_instance(value, "cupy", "ndarray")
    )


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, name) if name in EXTRA_DTYPES else name)


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype in any spelling, torch's included."""
    if is_instance(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.").replace(TORCH_FLOAT4_PAIR, "uint8")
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
    if name not in STORED_DTYPES:
        raise Error(f"dtype {name} is not supported; use one of {', '.join(STORED_DTYPES)}")
    return name


def is_float(name: str) -> bool:
    return name in FLOATS or name in ("float64", *NARROW_FLOATS)


def row_major(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def is_instance(value: Any, module: str, name: str) -> bool:
    """Never imports the module: if nobody has, the value is not one of its objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def placement(array: Any) -> tuple[int, Sequence[int]]:
    """The address of the first element, and the strides in bytes."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array).ctypes.data, array.strides
    if is_instance(array, "cupy", "ndarray"):
        return array.data.ptr, array.strides
    if array.is_neg():
        raise Error("this tensor's memory holds its values negated; pass its .resolve_neg()")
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
