"""Runs compiled programs on a GPU, through CuPy. Import it late: CuPy is optional and slow to load.

Only CuPy's memory, streams and modules are used, never its own kernels, so a call launches nothing but ours.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from pysuper.arrays import FULL_ALIGNMENT
from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime import memory, nvrtc
from pysuper.runtime._calls import Launches, word_of
from pysuper.runtime.executable import Binary, Executable
from pysuper.runtime.hardware import describe_gpu
from pysuper.runtime.libcuda import DriverError

CUDA_ERRORS = (
    cupy.cuda.runtime.CUDARuntimeError,
    cupy.cuda.driver.CUDADriverError,
    cupy.cuda.memory.OutOfMemoryError,
    DriverError,
)


class GpuError(Error):
    """CUDA reported a failure."""

    def __str__(self) -> str:
        return f"CUDA failed: {self.args[0]}"


@contextlib.contextmanager
def cuda_errors() -> Iterator[None]:
    try:
        yield
    except CUDA_ERRORS as error:
        raise GpuError(str(error)) from error


@dataclass(frozen=True)
class Allocation:
    """Device memory for one buffer. Its copies are ordered on CuPy's current stream."""

    buffer: Buffer
    lowest: Any  # a MemoryPointer to its lowest byte

    @classmethod
    def empty(cls, buffer: Buffer) -> "Allocation":
        before, count = memory.extent(buffer)
        padding = -before % FULL_ALIGNMENT  # the first element is the one that must be aligned
        return cls(buffer, cupy.cuda.alloc(padding + max(count, 1)) + padding)

    @classmethod
    def holding(cls, buffer: Buffer, array: np.ndarray) -> "Allocation":
        allocation = cls.empty(buffer)
        source = memory.spanned(buffer, memory.placed(buffer, array))
        allocation.lowest.copy_from_host_async(source.ctypes.data, source.size)
        cupy.cuda.get_current_stream().synchronize()  # `source` may be a temporary
        return allocation

    @classmethod
    def filled(cls, buffer: Buffer, byte: int) -> "Allocation":
        allocation = cls.empty(buffer)
        allocation.lowest.memset_async(byte, memory.extent(buffer)[1])
        return allocation

    def copy(self) -> "Allocation":
        allocation = self.empty(self.buffer)
        allocation.lowest.copy_from_device_async(self.lowest, memory.extent(self.buffer)[1])
        return allocation

    @property
    def address(self) -> int:
        return self.lowest.ptr + memory.extent(self.buffer)[0]

    def download(self) -> np.ndarray:
        host = memory.poisoned_bytes(memory.extent(self.buffer)[1])
        self.lowest.copy_to_host_async(host.ctypes.data, host.size)
        cupy.cuda.get_current_stream().synchronize()
        return memory.view(self.buffer, host)


@dataclass(frozen=True)
class Number:
    """Stands in for the Allocation of an argument that is passed by value."""

    buffer: Buffer
    value: Any  # a NumPy scalar

    @property
    def address(self) -> int:
        return word_of(self.buffer, self.value)

    def copy(self) -> "Number":
        return self

    def download(self) -> np.ndarray:
        return np.asarray(self.value)


def _loaded(binary: Binary) -> Any:
    """Its function on the current GPU. One for another generation is compiled again from its source."""
    kernel, gpu = binary.kernel, describe_gpu(cupy.cuda.Device().id)
    if kernel.shared_bytes > gpu.shared_per_block:
        raise Error(
            f"{kernel.entry} needs {kernel.shared_bytes} bytes of shared memory, and a block of this "
            f"{gpu.name} has {gpu.shared_per_block}; superoptimize again without `target`"
        )
    compiled = binary.compiled
    if kernel.arch.removesuffix("a") != gpu.arch:
        if kernel.tensor_maps or (kernel.waits and gpu.capability < 90):
            raise Error(
                f"{kernel.entry} needs {kernel.arch}, which this {gpu.name} is not; "
                "superoptimize again without `target`"
            )
        compiled = nvrtc.compile_cuda(binary.prelude + kernel.source, gpu.arch)
    module = cupy.cuda.Module()
    module.load(compiled.cubin)
    function = module.get_function(kernel.entry)
    limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cupy.cuda.driver.funcSetAttribute(function.ptr, limit, kernel.shared_bytes)
    return function


@dataclass(frozen=True)
class Operands:
    """All the memory of one call."""

    executable: Executable
    allocations: Mapping[int, Allocation | Number]  # of the inputs, constants and outputs, by slot
    workspace: Allocation

    def copy(self) -> "Operands":
        copies = {slot: each.copy() for slot, each in self.allocations.items()}
        return Operands(self.executable, copies, self.workspace.copy())

    def download_outputs(self) -> list[np.ndarray]:
        return [self.allocations[slot].download() for slot in self.executable.outputs]


class LoadedProgram:
    """An Executable's kernels and constants, on the current GPU."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self._functions = {binary: _loaded(binary) for binary in executable.binaries}
        self._constants = {
            slot: Allocation.holding(executable.slots[slot].buffer, array)
            for slot, array in executable.constants.items()
        }
        self.launches = Launches(
            executable,
            {binary: each.ptr for binary, each in self._functions.items()},
            {slot: each.address for slot, each in self._constants.items()},
        )

    def launch(self, operands: Operands, stream: Any) -> None:
        given = [*self.executable.inputs, *self.executable.new_outputs]
        cupy.cuda.Device().use()  # gives this thread a context
        self.launches.enqueue(
            {slot: operands.allocations[slot].address for slot in given},
            operands.workspace.address,
            stream.ptr,
        )

    def operands(self, inputs: Sequence[np.ndarray], poison: int = memory.POISON) -> Operands:
        """Copies of host inputs, with outputs and workspace whose every byte is `poison`."""
        executable = self.executable
        buffers = executable.buffers_for(inputs)
        given = zip(executable.inputs, inputs, strict=True)
        allocations: dict[int, Allocation | Number] = {
            slot: Number(buffers[slot], array[()])
            if buffers[slot].by_value
            else Allocation.holding(buffers[slot], array)
            for slot, array in given
        }
        allocations |= {slot: Allocation.filled(buffers[slot], poison) for slot in executable.new_outputs}
        workspace = executable.workspace.buffer
        return Operands(executable, allocations | self._constants, Allocation.filled(workspace, poison))

    def run_on_host_arrays(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        operands = self.operands(inputs)
        self.launch(operands, cupy.cuda.get_current_stream())
        return operands.download_outputs()
