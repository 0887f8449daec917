"""Calls a compiled program on the caller's arrays: on their GPU, and on their library's current stream."""

import threading
from collections.abc import Sequence
from typing import Any

import cupy

from pysuper.arrays import to_host
from pysuper.runtime import kinds
from pysuper.runtime.executable import Executable
from pysuper.runtime.gpu import LoadedProgram, cuda_errors


class Dispatcher:
    """Each call takes a workspace from the caller's allocator, so streams and threads may share a program."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._outputs = [executable.slots[slot].buffer for slot in executable.outputs]
        self._loaded: dict[int, LoadedProgram] = {}
        self._loading = threading.Lock()

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        with cuda_errors():
            if not arrays or kinds.on_host(arrays[0]):
                outputs = self.load().run_on_host_arrays([to_host(each) for each in arrays])
                return kinds.in_kind(outputs, arrays)
            return self._call_with_cupy(arrays) if kinds.is_cupy(arrays[0]) else self._call_with_torch(arrays)

    def load(self) -> LoadedProgram:
        """The program on the current GPU."""
        ordinal = cupy.cuda.runtime.getDevice()
        with self._loading:
            if ordinal not in self._loaded:
                self._loaded[ordinal] = LoadedProgram(self._executable)
            return self._loaded[ordinal]

    def _call_with_cupy(self, arrays: Sequence[Any]) -> list[Any]:
        with arrays[0].device:
            outputs = [kinds.empty_like(arrays[0], each) for each in self._outputs]
            workspace = cupy.cuda.alloc(self._executable.workspace.nbytes)
            self.load().enqueue(
                [each.data.ptr for each in arrays],
                [each.data.ptr for each in outputs],
                workspace.ptr,
                cupy.cuda.get_current_stream(),
            )
        return outputs

    def _call_with_torch(self, tensors: Sequence[Any]) -> list[Any]:
        import torch

        first, ordinal = tensors[0], tensors[0].get_device()
        outputs = [kinds.empty_like(first, each) for each in self._outputs]
        workspace = first.new_empty(self._executable.workspace.nbytes, dtype=torch.uint8)
        with cupy.cuda.Device(ordinal):
            self.load().enqueue(
                [each.data_ptr() for each in tensors],
                [each.data_ptr() for each in outputs],
                workspace.data_ptr(),
                cupy.cuda.Stream.from_external(_StreamHandle(torch.cuda.current_stream(ordinal).cuda_stream)),
            )
        return outputs


class _StreamHandle:
    """Speaks the CUDA stream protocol, which the streams of older torch releases do not."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
