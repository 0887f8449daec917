"""Puts a module's kernels and constants on a GPU, once it is sure that they belong together and run there."""

import base64
import ctypes
import hashlib
import io
import threading
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy

from pysuper.export.standalone.data import CUDA_MAJOR, KERNELS, PLAN, PLANS
from pysuper.runtime.compatibility import image_for
from pysuper.runtime.libcuda import DriverError, call_driver, driver_value, primary_context
from pysuper.runtime.lifetimes import DeviceMemory, is_capturing, release_ended_graphs

_FOLDER = Path(__file__).absolute().parent
_MAX_DYNAMIC_SHARED_BYTES = 8  # a function's attribute, by its number in cuda.h
_MULTIPROCESSORS = 16  # and a device's
_L2_BYTES = 38
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_MAX_SHARED_BYTES_OPTIN = 97

_programs: dict[int, "_Program"] = {}  # by GPU
_loading = threading.Lock()


def _buffers(role: str, plan: Mapping[str, Any] = PLAN) -> list[dict[str, Any]]:
    return [each for each in plan["buffers"] if each["role"] == role]


def _check_files() -> None:
    """The module needs only the constants. If the export's other files are here, they too must be its own."""
    for suffix in (".h", ".cu", ".json"):
        path = _FOLDER / (PLAN["name"] + suffix)
        if path.is_file() and PLAN["export_id"].encode() not in path.read_bytes():
            raise _from_another_export(path)
    for buffer in _buffers("constant"):
        _constant_file(buffer)


def _constant_file(buffer: Mapping[str, Any]) -> bytes:
    path = _FOLDER / buffer["file"]
    contents = path.read_bytes()
    if hashlib.sha256(contents).hexdigest() != buffer["sha256"]:
        raise _from_another_export(path)
    return contents


def _from_another_export(path: Path) -> RuntimeError:
    return RuntimeError(
        f"{path} is not from the same export as {Path(__file__).name}; export {PLAN['name']} again"
    )


class _Program:
    """The kernels stay loaded for good, and the constants while this module or a CUDA graph has them."""

    def __init__(self, gpu: int) -> None:
        with primary_context(gpu):
            self.plan, kind = _chosen(gpu)
            self.functions = _functions(self.plan, kind)
            self.constants = [_uploaded(gpu, each) for each in _buffers("constant")]


def _program(gpu: int, stream: int) -> _Program:
    with _loading:
        if gpu not in _programs:
            with primary_context(gpu):
                if _buffers("constant") and is_capturing(stream):
                    raise RuntimeError(
                        "constants cannot be loaded during a graph capture; call prepare() before it"
                    )
            _programs[gpu] = _Program(gpu)
        return _programs[gpu]


def _prepare(gpu: int, stream: int) -> None:
    release_ended_graphs()
    _program(gpu, stream)


def _uploaded(gpu: int, buffer: Mapping[str, Any]) -> DeviceMemory:
    array = numpy.ascontiguousarray(numpy.load(io.BytesIO(_constant_file(buffer))))
    memory = DeviceMemory(gpu, array.nbytes)
    source, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    call_driver("cuMemcpyHtoD_v2", ctypes.c_uint64(memory.address), source, size)
    call_driver("cuStreamSynchronize", None)  # the copy may still be under way, and any stream may read it
    return memory


def _functions(plan: Mapping[str, Any], kind: str) -> dict[str, ctypes.c_void_p]:
    shared_bytes = {each["entry"]: each["shared_bytes"] for each in plan["launches"]}
    functions = {}
    for entry in shared_bytes:
        kernel = KERNELS[entry]
        try:
            image = zlib.decompress(base64.b64decode(kernel[kind]))
            module = driver_value(ctypes.c_void_p, "cuModuleLoadData", image)
        except DriverError as error:
            raise DriverError(
                f"the driver refused the {kind} of {entry} for {plan['arch']}: {error}; "
                "update the driver, or export again for this GPU"
            ) from error
        functions[entry] = driver_value(
            ctypes.c_void_p, "cuModuleGetFunction", module, kernel["symbol"].encode()
        )
        call_driver("cuFuncSetAttribute", functions[entry], _MAX_DYNAMIC_SHARED_BYTES, shared_bytes[entry])
    return functions


def _chosen(gpu: int) -> tuple[dict[str, Any], str]:
    """The plan of the latest target that runs there, and the kind of image to load."""

    def attribute(number: int) -> int:
        return driver_value(ctypes.c_int, "cuDeviceGetAttribute", number, gpu).value

    def rank(plan: Mapping[str, Any]) -> tuple[int, bool, bool]:
        return (
            int(plan["arch"].removeprefix("sm_").removesuffix("a")),
            plan.get("sms") == attribute(_MULTIPROCESSORS),
            plan.get("l2_bytes") == attribute(_L2_BYTES),
        )

    capability = 10 * attribute(_CAPABILITY_MAJOR) + attribute(_CAPABILITY_MINOR)
    driver_major = driver_value(ctypes.c_int, "cuDriverGetVersion").value // 1000
    most_bytes = attribute(_MAX_SHARED_BYTES_OPTIN)
    cause = f"is for {' and '.join(each['arch'] for each in PLANS)}, and GPU {gpu} is sm_{capability}"
    for plan in sorted(PLANS, key=rank, reverse=True):
        shared_bytes = max((each["shared_bytes"] for each in plan["launches"]), default=0)
        if not (kind := image_for(plan["arch"], capability)):
            continue
        if shared_bytes > most_bytes:
            cause = f"needs {shared_bytes} bytes of shared memory, and a block of GPU {gpu} has {most_bytes}"
        elif driver_major < CUDA_MAJOR:
            cause = f"was compiled by CUDA {CUDA_MAJOR}, and the driver is for CUDA {driver_major}"
        else:
            return plan, kind
    raise RuntimeError(f"{PLAN['name']} {cause}; export it again for this machine")


_check_files()
