"""Calls a compiled program on the caller's arrays: on their GPU, and on their library's current stream."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from cupy.cuda import runtime

from pysuper.runtime import kinds
from pysuper.runtime._calls import Arguments, Caller
from pysuper.runtime.arguments import Signature
from pysuper.runtime.executable import Executable
from pysuper.runtime.gpu import CUDA_ERRORS, GpuError, LoadedProgram


class Library(NamedTuple):
    """What a call needs of CuPy or torch."""

    get_device: Callable[[], int]
    set_device: Callable[[int], None]
    get_stream: Callable[[int], int]  # the current one, of a GPU
    allocate_workspace: Callable[[Any], Any] | None  # see `kinds.allocator`


class Dispatcher:
    def __init__(self, executable: Executable, signature: Signature) -> None:
        self._executable, self._signature = executable, signature
        self._loaded: dict[int, LoadedProgram] = {}
        self._callers: dict[kinds.Place, Callable[[Arguments], list[Any]]] = {kinds.Place(): self._on_host}
        self._loading = threading.Lock()

    def call(self, arguments: Arguments) -> list[Any]:
        try:
            return (self._callers.get(arguments.fit.place) or self._new_caller(arguments))(arguments)
        except CUDA_ERRORS as error:
            raise GpuError(str(error)) from error

    def load(self) -> LoadedProgram:
        """The program on the current GPU."""
        ordinal = runtime.getDevice()
        with self._loading:
            if ordinal not in self._loaded:
                self._loaded[ordinal] = LoadedProgram(self._executable)
            return self._loaded[ordinal]

    def _on_host(self, arguments: Arguments) -> list[Any]:
        outputs = self.load().run_on_host_arrays(self._signature.host_inputs(arguments))
        return self._signature.results_from_host(arguments, outputs)

    def _new_caller(self, arguments: Arguments) -> Callable[[Arguments], list[Any]]:
        place, workspace = arguments.fit.place, self._executable.workspace
        library = Library(
            runtime.getDevice,
            runtime.setDevice,
            _torch_stream() if place.library == kinds.TORCH else lambda _: cupy.cuda.get_current_stream().ptr,
            kinds.allocator(arguments.arrays[0], workspace.buffer) if workspace.nbytes else None,
        )
        with cupy.cuda.Device(place.ordinal) as device:
            device.use()  # gives this thread a context
            launches = self.load().launches
        self._callers[place] = Caller(self._signature, launches, place.ordinal, library).call
        return self._callers[place]


def _torch_stream() -> Callable[[int], int]:
    """The public function takes microseconds, so Triton uses this one too."""
    import torch

    return getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
    )
