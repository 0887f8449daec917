"""Builds exports with nvcc against cudart.cpp, so that their launchers run on the stand-in GPU."""

import ctypes
import inspect
import subprocess
import traceback
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

from stand_ins.gpu import Function

LAUNCH_FAILED = 719
Dim3 = POINTER(c_uint * 3)
OnLaunch = ctypes.CFUNCTYPE(c_int, c_char_p, c_char_p, Dim3, Dim3, c_size_t, c_size_t, c_size_t)
OnCall = ctypes.CFUNCTYPE(c_size_t, c_char_p, c_size_t, c_size_t, c_size_t)
Encode = ctypes.CFUNCTYPE(c_int, *[c_size_t] * 12)
SOURCE = Path(__file__).with_suffix(".cpp")
FLAGS = ["-Xcompiler", "-fPIC", "--no-compress"]


def link(sources, library, gpu, arch="compute_80"):
    """The sources as one loaded library, whose kernels run on `gpu`."""
    flags = ["-std=c++17", "-shared", "-cudart", "none", *FLAGS]
    flags += ["-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror"]  # as users' builds may
    flags += ["-gencode", f"arch={arch},code={arch}", "-Xlinker", "-Bsymbolic"]
    subprocess.run(["nvcc", *flags, *sources, SOURCE, "-o", library], check=True)
    return load(library, gpu)


def load(library, gpu):
    """A library that cudart.cpp is linked into."""

    def on_call(name, *words):
        method = getattr(gpu, name.decode())
        return method(*words[: len(inspect.signature(method).parameters)]) or 0

    def on_launch(ptx, entry, grid, block, shared_bytes, arguments, stream):
        try:
            function = gpu.keep(Function(ptx.decode(), entry.decode(), shared_bytes))
            gpu.launch(function, tuple(grid[0]), tuple(block[0]), shared_bytes, arguments, stream)
        except Exception:
            traceback.print_exc()
            return LAUNCH_FAILED
        return 0

    loaded = ctypes.CDLL(library)
    loaded.callbacks = {"on_launch": OnLaunch(on_launch), "on_call": OnCall(on_call)}
    loaded.callbacks["encode_tensor_map"] = Encode(lambda *words: gpu.encode_tensor_map(*words) or 0)
    for name, callback in loaded.callbacks.items():
        c_void_p.in_dll(loaded, name).value = ctypes.cast(callback, c_void_p).value
    return loaded
