"""Tells the kinds of array apart without importing CuPy or torch, and gives results back in kind."""

import contextlib
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pysuper.errors import Error
from pysuper.ir.records import Buffer
from pysuper.ir.specs import EXTRA_DTYPES, FLOAT4, numpy_dtype
from pysuper.runtime import memory

TORCH, CUPY = "torch tensor", "CuPy array"


class Place(NamedTuple):
    """Where an array lives. One call's arrays must all be in one place."""

    library: str | None = None  # if it is on a GPU
    ordinal: int = 0

    def __str__(self) -> str:
        return f"a {self.library} on GPU {self.ordinal}" if self.library else "in host memory"


class Fit(NamedTuple):
    """What follows from the layouts of a call's arrays, which have passed the checks."""

    place: Place
    sizes: Sequence[int]  # the run-time ones
    allocators: Sequence[Callable[[Any], Any]]  # for each output that needs memory; see `allocator`
    check_apart: Callable[..., None] | None  # takes their addresses, if any is written


def is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def place_of(array: Any) -> Place:
    if is_cupy(array):
        return Place(CUPY, array.device.id)
    return Place(TORCH, array.get_device()) if is_torch(array) and array.is_cuda else Place()


def in_kind(outputs: Sequence[np.ndarray], inputs: Sequence[Any]) -> list[Any]:
    """Host outputs as torch tensors if any input was one, and otherwise as they are."""
    return [to_torch(each) for each in outputs] if any(map(is_torch, inputs)) else list(outputs)


def allocator(array: Any, buffer: Buffer) -> Callable[[Any], Any]:
    """Given an array like this one, it makes a new one in the same place, laid out as the buffer is."""
    if is_torch(array):
        dtype = _torch_dtype(buffer.dtype)
        options = {} if dtype == array.dtype else {"dtype": dtype}  # a keyword costs a microsecond
        return operator.methodcaller("new_empty_strided", buffer.shape, buffer.strides, **options)
    if not is_cupy(array):
        return lambda _: memory.poisoned(buffer)
    cupy, dtype, nbytes = sys.modules["cupy"], numpy_dtype(buffer.dtype), memory.extent(buffer)[1]
    if memory.is_row_major(buffer):  # CuPy is quicker without strides
        return lambda _: cupy.ndarray(buffer.shape, dtype)
    strides = [step * dtype.itemsize for step in buffer.strides]
    return lambda _: cupy.ndarray(buffer.shape, dtype, cupy.cuda.alloc(nbytes), strides)


def laid_out(array: Any, buffer: Buffer) -> Any:
    """A copy of the array in the buffer's layout, which a graph that captures it may go on using."""
    with contextlib.ExitStack() as scope:
        if is_cupy(array):
            from pysuper.runtime.capture_pool import allocating_on

            gpu = scope.enter_context(array.device).id
            scope.enter_context(allocating_on(gpu, sys.modules["cupy"].cuda.get_current_stream().ptr))
        copy = allocator(array, buffer)(array)
        copy[...] = array
    return copy


def assign(target: Any, values: np.ndarray) -> None:
    """Copies host values into an array of any kind."""
    if is_torch(target):
        target.detach().copy_(to_torch(values))
    else:
        target[...] = sys.modules["cupy"].asarray(values) if is_cupy(target) else values


def to_torch(array: np.ndarray) -> Any:
    import torch

    if (name := array.dtype.name) in EXTRA_DTYPES:  # torch takes no such NumPy array
        return torch.from_numpy(array.view(EXTRA_DTYPES[name])).view(_torch_dtype(name))
    return torch.from_numpy(array)


def _torch_dtype(name: str) -> Any:
    if name == FLOAT4:
        raise Error(f"PyTorch has {FLOAT4} only in pairs; return ops.pack_fp4 of it")
    return getattr(sys.modules["torch"], name)
