"""Checks a call's arrays against what the kernels were compiled for."""

from collections.abc import Sequence
from typing import Any

from pysuper.arrays import Spec, spec_of
from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime.kinds import place_of
from pysuper.runtime.memory import has_strides


def check_arguments(name: str, buffers: Sequence[Buffer], arrays: Sequence[Any]) -> None:
    if len(arrays) != len(buffers):
        names = ", ".join(buffer.name for buffer in buffers)
        raise Error(f"{name}({names}) takes {len(buffers)} arrays, but was given {len(arrays)}")
    for buffer, array in zip(buffers, arrays, strict=True):
        if mismatch := _mismatch(buffer, array):
            raise Error(f"{name}: argument {buffer.name} {mismatch}")
        if place_of(array) != place_of(arrays[0]):
            raise Error(
                f"{name}: argument {buffer.name} is {place_of(array)}, "
                f"but {buffers[0].name} is {place_of(arrays[0])}"
            )


def _mismatch(buffer: Buffer, array: Any) -> str | None:
    if not hasattr(array, "dtype") or isinstance(array, Spec):
        return f"must be a NumPy, CuPy or torch array, not {type(array).__name__}"
    dtype = str(array.dtype).removeprefix("torch.")
    if dtype != buffer.dtype:
        return f"is {dtype}, but the kernels take {buffer.dtype}"
    given = spec_of(array)
    if given.shape != buffer.shape:
        return f"has shape {given.shape}, but the kernels take {buffer.shape}"
    way_out = "pass an array laid out like the example, or superoptimize again with this one"
    if not has_strides(buffer, given.strides):
        return f"has strides {given.strides} (in elements), but the kernels take {buffer.strides}; {way_out}"
    if given.alignment < buffer.alignment and 0 not in buffer.shape:
        return f"is aligned to {given.alignment} bytes, but the kernels need {buffer.alignment}; {way_out}"
    return None
