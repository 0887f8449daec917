"""Tells the kinds of array apart without importing CuPy or torch, and gives results back in kind."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper.arrays import EXTRA_DTYPES, numpy_dtype
from pysuper.records import Buffer
from pysuper.runtime import memory


def is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def place_of(array: Any) -> str:
    """Where an array lives, in words. One call's arrays must all be in one place."""
    if is_cupy(array):
        return f"a CuPy array on GPU {array.device.id}"
    if is_torch(array) and array.is_cuda:
        return f"a torch tensor on GPU {array.get_device()}"
    return "in host memory"


def on_host(array: Any) -> bool:
    return not (is_cupy(array) or (is_torch(array) and array.is_cuda))


def in_kind(outputs: Sequence[np.ndarray], inputs: Sequence[Any]) -> list[Any]:
    """Host outputs as torch tensors if any input was one, and otherwise as they are."""
    return [to_torch(each) for each in outputs] if any(map(is_torch, inputs)) else list(outputs)


def empty_like(array: Any, buffer: Buffer) -> Any:
    """A new array of this one's kind and place, laid out as the buffer is."""
    if is_torch(array):
        return array.new_empty_strided(
            buffer.shape, buffer.strides, dtype=getattr(sys.modules["torch"], buffer.dtype)
        )
    if not is_cupy(array):
        return memory.poisoned(buffer)
    cupy, dtype = sys.modules["cupy"], numpy_dtype(buffer.dtype)
    strides = [step * dtype.itemsize for step in buffer.strides]
    return cupy.ndarray(buffer.shape, dtype, cupy.cuda.alloc(memory.extent(buffer)[1]), strides)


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
