"""What both modules begin with: checks the arguments, and launches through the CUDA driver."""

import base64
import contextlib
import ctypes
import functools
import math
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pysuper.runtime.tensor_maps import encode_tensor_map

PLAN: dict[str, Any] = {}  # as in the export's JSON
KERNELS: dict[str, dict[str, str]] = {}  # by entry: its symbol, and its cubin and PTX, compressed

_MOST_SHARED_BYTES, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 8, 75, 76  # attributes, by their numbers in cuda.h
_loading = threading.Lock()


def _buffers(role: str) -> list[dict[str, Any]]:
    return [each for each in PLAN["buffers"] if each["role"] == role]


def _constant_file(buffer: Mapping[str, Any]) -> Path:
    return Path(__file__).with_name(buffer["file"])


def _strides(buffer: Mapping[str, Any]) -> list[int]:
    """In elements."""
    shape = buffer["shape"]
    return buffer.get("strides", [math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def _check(
    buffer: Mapping[str, Any], dtype: str, shape: Sequence[int], strides: Sequence[int], address: int
) -> None:
    name = buffer["name"]
    if (dtype, list(shape)) != (buffer["dtype"], buffer["shape"]):
        raise ValueError(f"{name} must be {buffer['dtype']}{buffer['shape']}, not {dtype}{list(shape)}")
    if 0 in shape:
        return
    if any(extent > 1 and a != b for extent, a, b in zip(shape, strides, _strides(buffer), strict=True)):
        raise ValueError(f"{name} must have the strides {_strides(buffer)}, in elements, not {list(strides)}")
    if address % buffer["alignment"]:
        raise ValueError(f"{name} must be aligned to {buffer['alignment']} bytes")


def _check_count(arrays: Sequence[Any]) -> None:
    names = [each["name"] for each in _buffers("input")]
    if len(arrays) != len(names):
        raise TypeError(f"expected {len(names)} arrays ({', '.join(names)}), not {len(arrays)}")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        name = ctypes.c_char_p(b"an unknown error")
        _library().cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"{function} failed with {(name.value or b'').decode()} ({status})")


def _fetched(kind: Any, function: str, *arguments: Any) -> Any:
    """What a function of the driver writes through its first argument."""
    value = kind()
    _driver(function, ctypes.byref(value), *arguments)
    return value


@functools.cache
def _context(gpu: int) -> ctypes.c_void_p:
    _driver("cuInit", 0)
    return _fetched(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", gpu)


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    _driver("cuCtxPushCurrent_v2", _context(gpu))
    try:
        yield
    finally:
        _fetched(ctypes.c_void_p, "cuCtxPopCurrent_v2")


@functools.cache
def _functions(gpu: int) -> dict[str, ctypes.c_void_p]:
    """On a GPU of another generation, the driver compiles the PTX."""
    functions = {}
    with _on(gpu):
        major, minor = (
            _fetched(ctypes.c_int, "cuDeviceGetAttribute", each, gpu).value
            for each in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        kind = "cubin" if PLAN["arch"].removesuffix("a") == f"sm_{major}{minor}" else "ptx"
        for entry, shared_bytes in {each["entry"]: each["shared_bytes"] for each in PLAN["launches"]}.items():
            image = zlib.decompress(base64.b64decode(KERNELS[entry][kind]))
            module = _fetched(ctypes.c_void_p, "cuModuleLoadData", image)
            symbol = KERNELS[entry]["symbol"].encode()
            functions[entry] = _fetched(ctypes.c_void_p, "cuModuleGetFunction", module, symbol)
            _driver("cuFuncSetAttribute", functions[entry], _MOST_SHARED_BYTES, shared_bytes)
    return functions


def _launch(gpu: int, stream: int, pointers: Sequence[int], workspace: int) -> None:
    """`pointers` has the address of each input, constant and output."""
    named = [*_buffers("input"), *_buffers("constant"), *_buffers("output")]
    addresses = {each["name"]: pointer for each, pointer in zip(named, pointers, strict=True)}
    addresses |= {each["name"]: workspace + each["offset"] for each in _buffers("workspace")}
    with _on(gpu):
        for launch in PLAN["launches"]:
            values = [_argument(each, addresses) for each in launch["args"]]
            parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            function, sizes = _functions(gpu)[launch["entry"]], [*launch["grid"], *launch["block"]]
            _driver(
                "cuLaunchKernel",
                function,
                *sizes,
                launch["shared_bytes"],
                ctypes.c_void_p(stream),
                parameters,
                None,
            )


def _argument(described: Mapping[str, Any], addresses: Mapping[str, int]) -> Any:
    if "tensor_map" in described:
        return encode_tensor_map(described["tensor_map"], addresses[described["tensor_map"]["buffer"]])
    return ctypes.c_void_p(addresses[described["buffer"]])
