"""Runs compiled programs on a GPU, through CuPy. Import it late: CuPy is optional and slow to load.

Only CuPy's memory, streams and modules are used, never its own kernels, so a call launches nothing but ours.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from pysuper.arrays import FULL_ALIGNMENT
from pysuper.errors import Error
from pysuper.records import Buffer
from pysuper.runtime import memory, nvrtc
from pysuper.runtime.executable import Binary, Executable
from pysuper.runtime.hardware import describe_gpu


class GpuError(Error):
    """CUDA reported a failure."""


@contextlib.contextmanager
def cuda_errors() -> Iterator[None]:
    try:
        yield
    except (
        cupy.cuda.runtime.CUDARuntimeError,
        cupy.cuda.driver.CUDADriverError,
        cupy.cuda.memory.OutOfMemoryError,
    ) as error:
        raise GpuError(f"CUDA failed: {error}") from error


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
    def poisoned(cls, buffer: Buffer) -> "Allocation":
        allocation = cls.empty(buffer)
        allocation.lowest.memset_async(memory.POISON, memory.extent(buffer)[1])
        return allocation

    @property
    def address(self) -> int:
        return self.lowest.ptr + memory.extent(self.buffer)[0]

    def download(self) -> np.ndarray:
        host = memory.poisoned_bytes(memory.extent(self.buffer)[1])
        self.lowest.copy_to_host_async(host.ctypes.data, host.size)
        cupy.cuda.get_current_stream().synchronize()
        return memory.view(self.buffer, host)


class LoadedKernel:
    """A kernel on the current GPU. One compiled for another generation is compiled again from its source."""

    def __init__(self, binary: Binary) -> None:
        kernel, gpu = binary.kernel, describe_gpu(cupy.cuda.Device().id)
        if kernel.shared_bytes > gpu.shared_per_block:
            raise Error(
                f"{kernel.entry} needs {kernel.shared_bytes} bytes of shared memory, and a block of this "
                f"{gpu.name} has {gpu.shared_per_block}; superoptimize again without `target`"
            )
        compiled = binary.compiled
        if kernel.arch.removesuffix("a") != gpu.arch:
            compiled = nvrtc.compile_cuda(binary.prelude + kernel.source, gpu.arch)
        module = cupy.cuda.Module()
        module.load(compiled.cubin)
        self._kernel = kernel
        self._function = module.get_function(kernel.entry)
        limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cupy.cuda.driver.funcSetAttribute(self._function.ptr, limit, kernel.shared_bytes)

    def launch(self, addresses: Sequence[int], stream: Any) -> None:
        kernel = self._kernel
        self._function((kernel.blocks,), (kernel.threads,), addresses, kernel.shared_bytes, stream)


class LoadedProgram:
    """An Executable's kernels and constants, on the current GPU."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self._kernels = {binary: LoadedKernel(binary) for binary in executable.binaries}
        self._constants = {
            slot: Allocation.holding(executable.slots[slot].buffer, array)
            for slot, array in executable.constants.items()
        }
        self._constant_addresses = {slot: each.address for slot, each in self._constants.items()}

    def enqueue(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, stream: Any) -> None:
        """Launches it on these addresses. It neither allocates nor waits, so a CUDA graph can capture it."""
        executable = self.executable
        addresses = {
            **dict(zip(executable.inputs, inputs, strict=True)),
            **dict(zip(executable.outputs, outputs, strict=True)),
            **self._constant_addresses,
            **{slot: workspace + offset for slot, offset in executable.workspace.offsets.items()},
        }
        for call in executable.calls:
            self._kernels[call.binary].launch([addresses[slot] for slot in call.slots], stream)

    def run_on_host_arrays(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        operands = Operands(self.executable, inputs)
        self.enqueue(*operands.addresses, cupy.cuda.get_current_stream())
        return [output.download() for output in operands.outputs]


class Operands:
    """Copies of host inputs on the GPU, with poisoned outputs and workspace."""

    def __init__(self, executable: Executable, inputs: Sequence[np.ndarray]) -> None:
        buffers = [slot.buffer for slot in executable.slots]
        given = zip(executable.inputs, inputs, strict=True)
        self.inputs = [Allocation.holding(buffers[slot], array) for slot, array in given]
        self.outputs = [Allocation.poisoned(buffers[slot]) for slot in executable.outputs]
        self.workspace = Allocation.poisoned(
            Buffer("workspace", "uint8", (executable.workspace.nbytes,), (1,))
        )

    @property
    def addresses(self) -> tuple[list[int], list[int], int]:
        inputs, outputs = ([each.address for each in group] for group in (self.inputs, self.outputs))
        return inputs, outputs, self.workspace.address


class GpuRunner:
    """The current GPU as a Runner."""

    place = "on the GPU"
    most_instructions = math.inf
    most_elements = 2e9
    failure: type[Error] = GpuError

    def run(self, executable: Executable, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with cuda_errors():
            return LoadedProgram(executable).run_on_host_arrays(inputs)

    def run_blocks(
        self, binary: Binary, buffers: Sequence[Buffer], arrays: Sequence[np.ndarray], blocks: Sequence[int]
    ) -> None:
        with cuda_errors():
            copies = {each: Allocation.holding(buffers[each], arrays[each]) for each in binary.kernel.buffers}
            addresses = [copies[each].address for each in binary.kernel.buffers]
            LoadedKernel(binary).launch(addresses, cupy.cuda.get_current_stream())
            for number, copy in copies.items():
                after = copy.download()
                if after.tobytes() != arrays[number].tobytes():  # inputs may be read-only
                    arrays[number][...] = after
