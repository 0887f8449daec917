"""Calls a compiled program on the caller's arrays: on their GPU, and on their library's current stream."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from pysuper.arrays import to_host
from pysuper.runtime import kinds
from pysuper.runtime.arguments import Arguments, Signature
from pysuper.runtime.executable import Executable
from pysuper.runtime.gpu import CUDA_ERRORS, GpuError, LoadedProgram
from pysuper.runtime.launches import word_of


class Dispatcher:
    """Each call takes a workspace from the caller's allocator, so streams and threads may share a program."""

    def __init__(self, executable: Executable, signature: Signature) -> None:
        self._executable, self._signature = executable, signature
        self._numbers = [slot for slot in executable.inputs if executable.slots[slot].buffer.by_value]
        self._workspace_bytes = executable.workspace.nbytes
        self._loaded: dict[int, LoadedProgram] = {}
        self._loading = threading.Lock()

    def __call__(self, arguments: Arguments) -> list[Any]:
        library, ordinal = arguments.fit.place
        try:
            if library is None:
                outputs = self.load().run_on_host_arrays([to_host(each) for each in arguments.inputs])
                return self._signature.results_from_host(arguments, outputs)
            previous = runtime.getDevice()
            runtime.setDevice(ordinal)  # even if it is the same: that gives a new thread a context
            try:
                return self._signature.results(arguments, self._enqueue(arguments, library, ordinal))
            finally:
                if previous != ordinal:
                    runtime.setDevice(previous)
        except CUDA_ERRORS as error:
            raise GpuError(str(error)) from error

    def load(self) -> LoadedProgram:
        """The program on the current GPU."""
        ordinal = runtime.getDevice()
        with self._loading:
            if ordinal not in self._loaded:
                self._loaded[ordinal] = LoadedProgram(self._executable)
            return self._loaded[ordinal]

    def _enqueue(self, arguments: Arguments, library: str, ordinal: int) -> list[Any]:
        first, outputs = arguments.arrays[0], []
        count = len(arguments.inputs) - len(self._numbers)
        words, targets = arguments.addresses[:count], iter(arguments.addresses[count:])
        for slot in self._numbers:
            words.insert(slot, word_of(arguments.inputs[slot]))
        is_torch = library == kinds.TORCH
        for allocate, given in zip(arguments.fit.allocators, arguments.outputs, strict=True):
            if given is None:
                outputs.append(new := allocate(first))
                words.append(new.data_ptr() if is_torch else new.data.ptr)
            else:
                outputs.append(given)
                words.append(next(targets))
        address = 0
        if self._workspace_bytes and is_torch:
            workspace = first.new_empty(self._workspace_bytes, dtype=sys.modules["torch"].uint8)
            address = workspace.data_ptr()
        elif self._workspace_bytes:
            workspace = cupy.cuda.alloc(self._workspace_bytes)
            address = workspace.ptr
        stream = _torch_stream()(ordinal) if is_torch else cupy.cuda.get_current_stream().ptr
        (self._loaded.get(ordinal) or self.load()).launches.enqueue(words, address, stream)
        return outputs


@functools.cache
def _torch_stream() -> Callable[[int], int]:
    """Gives a GPU's current stream. The public function takes microseconds, so Triton uses this one too."""
    import torch

    return getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
    )
