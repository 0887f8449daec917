"""A program's launches, laid out once as the driver reads them, so that a call costs little host time."""

import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from pysuper.runtime.executable import Binary, Call, Executable
from pysuper.runtime.libcuda import call_driver, encode_tensor_map, launch_configuration

WORD_BYTES = 8
REMEMBERED_MAPS = 64  # for each launch; an allocator hands out the same few addresses again and again


class Launches:
    """Each slot has one word, an address or a number's bits, and every launch that takes it points there.

    The driver copies the words as it launches, so the next call may change them at once.
    """

    def __init__(
        self, executable: Executable, functions: Mapping[Binary, int], constants: Mapping[int, int]
    ) -> None:
        self._words = (ctypes.c_uint64 * len(executable.slots))()
        for slot, address in constants.items():
            self._words[slot] = address
        self._launches = [_Launch(call, functions[call.binary], self._words) for call in executable.calls]
        self._given = [*executable.inputs, *executable.new_outputs]
        self._layout = executable.workspace
        self._workspace: int | None = None
        self._writing = threading.Lock()

    def enqueue(self, given: Sequence[int], workspace: int, stream: int) -> None:
        """Takes a word for each input and new output. The calling thread must have the GPU's context.

        It neither allocates nor waits, so a CUDA graph can capture it.
        """
        words = self._words
        with self._writing:
            for slot, word in zip(self._given, given, strict=True):
                words[slot] = word
            if workspace != self._workspace:
                for slot, address in self._layout.addresses(workspace).items():
                    words[slot] = address
                self._workspace = workspace
            for launch in self._launches:
                launch.enqueue(stream)


class _Launch:
    def __init__(self, call: Call, function: int, words: Any) -> None:
        kernel = call.binary.kernel
        self._call, self._words = call, words
        self._configuration = launch_configuration(
            kernel.grid, kernel.threads, kernel.shared_bytes, kernel.waits
        )
        places = [ctypes.addressof(words) + WORD_BYTES * slot for slot in call.slots]
        self._parameters = (ctypes.c_void_p * (len(places) + len(kernel.tensor_maps)))(*places)
        self._arguments = ctypes.byref(self._configuration), ctypes.c_void_p(function), self._parameters, None
        self._has_maps = bool(kernel.tensor_maps)
        self._maps = functools.lru_cache(REMEMBERED_MAPS)(functools.partial(_tensor_maps, call.binary))

    def enqueue(self, stream: int) -> None:
        call, words = self._call, self._words
        if call.when and not call.is_wanted(words):
            return
        if self._has_maps:
            maps = self._maps(*[words[slot] for slot in call.slots])
            self._parameters[len(call.slots) :] = list(map(ctypes.addressof, maps))
        self._configuration.stream = stream
        call_driver("cuLaunchKernelEx", *self._arguments)


def _tensor_maps(binary: Binary, *words: int) -> list[Any]:
    return [encode_tensor_map(vars(each), words[each.argument]) for each in binary.kernel.maps_for(words)]


def word_of(number: Any) -> int:
    """The bits of a NumPy scalar. A kernel that takes 32 reads the low ones."""
    return int.from_bytes(number.tobytes(), "little")
