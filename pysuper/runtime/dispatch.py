"""Calls a compiled program on the caller's arrays: on their GPU, and on their library's current stream."""

import threading
from typing import Any

import cupy

from pysuper.arrays import to_host
from pysuper.runtime import kinds
from pysuper.runtime.arguments import Arguments, Signature
from pysuper.runtime.executable import Executable
from pysuper.runtime.gpu import LoadedProgram, cuda_errors


class Dispatcher:
    """Each call takes a workspace from the caller's allocator, so streams and threads may share a program."""

    def __init__(self, executable: Executable, signature: Signature) -> None:
        self._executable, self._signature = executable, signature
        self._by_value = [executable.slots[slot].buffer.by_value for slot in executable.inputs]
        self._loaded: dict[int, LoadedProgram] = {}
        self._loading = threading.Lock()

    def __call__(self, arguments: Arguments) -> list[Any]:
        arrays = arguments.arrays
        with cuda_errors():
            if not arrays or kinds.on_host(arrays[0]):
                outputs = self.load().run_on_host_arrays([to_host(each) for each in arguments.inputs])
                return self._signature.results_from_host(arguments, outputs)
            call = self._call_with_cupy if kinds.is_cupy(arrays[0]) else self._call_with_torch
            return self._signature.results(arguments, call(arguments))

    def load(self) -> LoadedProgram:
        """The program on the current GPU."""
        ordinal = cupy.cuda.runtime.getDevice()
        with self._loading:
            if ordinal not in self._loaded:
                self._loaded[ordinal] = LoadedProgram(self._executable)
            return self._loaded[ordinal]

    def _call_with_cupy(self, arguments: Arguments) -> list[Any]:
        with arguments.arrays[0].device:
            outputs = _outputs(arguments)
            workspace = cupy.cuda.alloc(self._executable.workspace.nbytes)
            self.load().enqueue(
                [
                    each[()] if is_number else each.data.ptr
                    for each, is_number in zip(arguments.inputs, self._by_value, strict=True)
                ],
                [each.data.ptr for each in outputs],
                workspace.ptr,
                cupy.cuda.get_current_stream(),
            )
        return outputs

    def _call_with_torch(self, arguments: Arguments) -> list[Any]:
        import torch

        first, ordinal = arguments.arrays[0], arguments.arrays[0].get_device()
        outputs = _outputs(arguments)
        workspace = first.new_empty(self._executable.workspace.nbytes, dtype=torch.uint8)
        with cupy.cuda.Device(ordinal):
            self.load().enqueue(
                [
                    each[()] if is_number else each.data_ptr()
                    for each, is_number in zip(arguments.inputs, self._by_value, strict=True)
                ],
                [each.data_ptr() for each in outputs],
                workspace.data_ptr(),
                cupy.cuda.Stream.from_external(_StreamHandle(torch.cuda.current_stream(ordinal).cuda_stream)),
            )
        return outputs


def _outputs(arguments: Arguments) -> list[Any]:
    pairs = zip(arguments.buffers, arguments.outputs, strict=True)
    return [kinds.empty_like(arguments.arrays[0], each) if given is None else given for each, given in pairs]


class _StreamHandle:
    """Speaks the CUDA stream protocol, which the streams of older torch releases do not."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
