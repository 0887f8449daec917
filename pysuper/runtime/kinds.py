"""Tells the kinds of array apart without importing CuPy or torch, and gives results back in kind."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pysuper.arrays import EXTRA_DTYPES, FULL_ALIGNMENT, numpy_dtype
from pysuper.records import Buffer
from pysuper.runtime import memory

TORCH, CUPY = "torch tensor", "CuPy array"
_NUMPY = (np.ndarray, np.generic)


class Place(NamedTuple):
    """Where an array lives. One call's arrays must all be in one place."""

    library: str | None = None  # if it is on a GPU
    ordinal: int = 0

    def __str__(self) -> str:
        return f"a {self.library} on GPU {self.ordinal}" if self.library else "in host memory"


def is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def place_of(array: Any) -> Place:
    if is_cupy(array):
        return Place(CUPY, array.device.id)
    return Place(TORCH, array.get_device()) if is_torch(array) and array.is_cuda else Place()


def glance(arrays: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """All that a call's checks read of each array, and its address. Every call pays for this, so it is bare.

    Raises AttributeError or RuntimeError if one is not a dense array.
    """
    facts, addresses = list[Any](), []
    for array in arrays:
        if hasattr(array, "data_ptr"):
            address, strides, place = array.data_ptr(), array.stride(), array.device
        elif isinstance(array, _NUMPY):
            address, strides, place = np.asarray(array).ctypes.data, array.strides, array.flags.writeable
        else:
            address, strides, place = array.data.ptr, array.strides, array.data.device_id
        facts += type(array), array.dtype, array.shape, strides, place, address % FULL_ALIGNMENT
        addresses.append(address)
    return facts, addresses


def in_kind(outputs: Sequence[np.ndarray], inputs: Sequence[Any]) -> list[Any]:
    """Host outputs as torch tensors if any input was one, and otherwise as they are."""
    return [to_torch(each) for each in outputs] if any(map(is_torch, inputs)) else list(outputs)


def allocator(array: Any, buffer: Buffer) -> Callable[[Any], Any]:
    """Given an array of this one's kind, it makes a new one in the same place, laid out as the buffer is."""
    if is_torch(array):
        dtype = getattr(sys.modules["torch"], buffer.dtype)
        return operator.methodcaller("new_empty_strided", buffer.shape, buffer.strides, dtype=dtype)
    if not is_cupy(array):
        return lambda _: memory.poisoned(buffer)
    cupy, dtype, nbytes = sys.modules["cupy"], numpy_dtype(buffer.dtype), memory.extent(buffer)[1]
    strides = [step * dtype.itemsize for step in buffer.strides]
    return lambda _: cupy.ndarray(buffer.shape, dtype, cupy.cuda.alloc(nbytes), strides)


def assign(target: Any, values: np.ndarray) -> None:
    """Copies host values into an array of any kind."""
    if is_torch(target):
        target.detach().copy_(to_torch(values))
    else:
        target[...] = sys.modules["cupy"].asarray(values) if is_cupy(target) else values


def to_torch(array: np.ndarray) -> Any:
    import torch

    if (name := array.dtype.name) in EXTRA_DTYPES:  # torch takes no such NumPy array
        return torch.from_numpy(array.view(EXTRA_DTYPES[name])).view(getattr(torch, name))
    return torch.from_numpy(array)
