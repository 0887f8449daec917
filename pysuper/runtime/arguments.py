"""Checks a call's arrays against what the kernels were compiled for."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pysuper.arrays import Spec, dtype_name, is_array, row_major, spec_of
from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime.kinds import empty_like, is_torch, place_of
from pysuper.runtime.memory import has_strides, is_row_major


def check_values(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    """Raises unless there is an array of the right dtype and shape for each buffer."""
    if len(arrays) != len(buffers):
        names = ", ".join(buffer.name for buffer in buffers)
        raise Error(f"{name} takes {len(buffers)} array(s) ({names}), but was given {len(arrays)}")
    for buffer, array in zip(buffers, arrays, strict=True):
        if mismatch := _wrong_values(buffer, array):
            raise Error(f"{name}: argument {buffer.name} {mismatch}")


def check_arguments(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    """As `check_values`; and the arrays must be in one place, and laid out as the buffers are."""
    check_values(name, buffers, arrays)
    for buffer, array in zip(buffers, arrays, strict=True):
        if mismatch := _wrong_layout(buffer, spec_of(array)):
            way_out = "pass an array laid out like the example, or superoptimize again with this one"
            raise Error(f"{name}: argument {buffer.name} {mismatch}; {way_out}")
        if place_of(array) != place_of(arrays[0]):
            first = f"{buffers[0].name} is {place_of(arrays[0])}"
            raise Error(f"{name}: argument {buffer.name} is {place_of(array)}, but {first}")


def fitted(name: str, buffers: Sequence[Buffer], arrays: Any) -> list[Any]:
    """The arrays of Mirage's form of a call, `graph(inputs=[...])`, which takes more than the kernels do.

    A contiguous array of the right size is read as the buffer's memory, whatever its shape. One of the right
    shape in another layout is copied.
    """
    if not isinstance(arrays, list | tuple):
        raise Error(f"{name}: inputs must be a list of arrays, not {type(arrays).__name__}")
    arrays = [*map(_reshaped, buffers, arrays), *arrays[len(buffers) :]]
    check_values(name, buffers, arrays)
    for number, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
        if mismatch := _wrong_layout(buffer, spec_of(array)):
            warnings.warn(f"{name}: argument {buffer.name} {mismatch}, so it is copied", stacklevel=3)
            arrays[number] = empty_like(array, buffer)
            arrays[number][...] = array
    return arrays


def _reshaped(buffer: Buffer, array: Any) -> Any:
    if not is_array(array) or tuple(array.shape) == buffer.shape:
        return array
    order = sorted(range(len(buffer.shape)), key=lambda dim: -buffer.strides[dim])
    in_memory = replace(
        buffer,
        shape=tuple(buffer.shape[dim] for dim in order),
        strides=tuple(buffer.strides[dim] for dim in order),
    )
    given = spec_of(array)
    if (
        math.prod(given.shape) != math.prod(buffer.shape)
        or given.strides != row_major(given.shape)
        or not is_row_major(in_memory)
    ):
        return array
    array, back = array.reshape(in_memory.shape), [order.index(dim) for dim in range(len(order))]
    return array.permute(back) if is_torch(array) else array.transpose(back)


def _wrong_values(buffer: Buffer, array: Any) -> str | None:
    if not is_array(array):
        return f"must be a NumPy, CuPy or torch array, not {type(array).__name__}"
    dtype = dtype_name(array.dtype)
    if dtype != buffer.dtype:
        return f"is {dtype}, but the kernels take {buffer.dtype}"
    if tuple(array.shape) != buffer.shape:
        return f"has shape {tuple(array.shape)}, but the kernels take {buffer.shape}"
    return None


def _wrong_layout(buffer: Buffer, given: Spec) -> str | None:
    if not has_strides(buffer, given.strides):
        return f"has strides {given.strides}, in elements, but the kernels take {buffer.strides}"
    if given.alignment < buffer.alignment and 0 not in buffer.shape:
        return f"is aligned to {given.alignment} bytes, but the kernels need {buffer.alignment}"
    return None
