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

from pysuper.runtime.libcuda import call_driver, encode_tensor_map, launch_configuration

PLAN: dict[str, Any] = {}  # as in the export's JSON
KERNELS: dict[str, dict[str, str]] = {}  # by entry: its symbol, and its cubin and PTX, compressed

_MOST_SHARED_BYTES, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 8, 75, 76  # attributes, by their numbers in cuda.h
_SCALARS: dict[str, Any] = {"float32": ctypes.c_float, "int32": ctypes.c_int32, "int64": ctypes.c_int64}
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


def _split(arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The arrays, and the scalars."""
    names, scalars = [each["name"] for each in _buffers("input")], PLAN.get("scalars", [])
    for each in scalars:
        names.insert(each["position"], each["name"])
    if len(arguments) != len(names):
        raise TypeError(f"expected {len(names)} arrays ({', '.join(names)}), not {len(arguments)}")
    positions = [each["position"] for each in scalars]
    return [each for at, each in enumerate(arguments) if at not in positions], [
        arguments[at] for at in positions
    ]


def _sizes(arrays: Sequence[Any]) -> dict[str, Any]:
    """The run-time sizes, each from the first extent that has it."""
    sizes: dict[str, Any] = {}
    for buffer, array in zip(_buffers("input"), arrays, strict=True):
        for (_, terms), extent in zip(buffer.get("extents", ()), array.shape, strict=False):
            sizes = dict.fromkeys(terms, extent) | sizes
    return sizes


def _check_sizes(sizes: Mapping[str, int]) -> None:
    for each in PLAN.get("sizes", ()):
        if not each["low"] <= sizes.get(each["name"], -1) <= each["high"]:
            raise ValueError(
                f"{each['name']} must be from {each['low']} to {each['high']}, not {sizes.get(each['name'])}"
            )


def _at(described: dict[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """A buffer or a tensor map, with its shape at these sizes."""
    if "extents" not in described:
        return described
    shape = [
        start + sum(n * sizes[name] for name, n in terms.items()) for start, terms in described["extents"]
    ]
    return described | {"shape": [max(each, 0) for each in shape]}


def _sized(role: str, sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    """The buffers that have memory of their own."""
    return [_at(each, sizes) for each in _buffers(role) if "same_as" not in each]


def _returned(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """An output that is written in place is its input."""
    given, new = dict(zip([each["name"] for each in _buffers("input")], inputs, strict=True)), iter(outputs)
    results = [given[each["same_as"]] if "same_as" in each else next(new) for each in _buffers("output")]
    return tuple(results) if PLAN["returns_tuple"] else results[0]


def _fetched(kind: Any, function: str, *arguments: Any) -> Any:
    """What a function of the driver writes through its first argument."""
    value = kind()
    call_driver(function, ctypes.byref(value), *arguments)
    return value


@functools.cache
def _context(gpu: int) -> ctypes.c_void_p:
    call_driver("cuInit", 0)
    return _fetched(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", gpu)


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    call_driver("cuCtxPushCurrent_v2", _context(gpu))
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
            call_driver("cuFuncSetAttribute", functions[entry], _MOST_SHARED_BYTES, shared_bytes)
    return functions


def _launch(
    gpu: int,
    stream: int,
    pointers: Sequence[int],
    workspace: int,
    sizes: Mapping[str, int],
    scalars: Sequence[Any],
) -> None:
    """`pointers` has the address of each input, constant and new output."""
    named = [*_buffers("input"), *_buffers("constant"), *_sized("output", sizes)]
    addresses = {each["name"]: pointer for each, pointer in zip(named, pointers, strict=True)}
    addresses |= {each["name"]: workspace + each["offset"] for each in _buffers("workspace")}
    addresses |= {
        each["name"]: value for each, value in zip(PLAN.get("scalars", ()), scalars, strict=True)
    } | dict(sizes)
    with _on(gpu):
        for launch in PLAN["launches"]:
            if not all(low <= sizes[name] <= high for name, (low, high) in launch.get("when", {}).items()):
                continue
            values = [_argument(each, addresses) for each in launch["args"]]
            parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            configuration = launch_configuration(
                launch["grid"][0], launch["block"][0], launch["shared_bytes"], "waits" in launch
            )
            configuration.stream = stream
            function = _functions(gpu)[launch["entry"]]
            call_driver("cuLaunchKernelEx", ctypes.byref(configuration), function, parameters, None)


def _argument(described: Mapping[str, Any], addresses: Mapping[str, int]) -> Any:
    if "tensor_map" in described:
        return encode_tensor_map(
            _at(described["tensor_map"], addresses), addresses[described["tensor_map"]["buffer"]]
        )
    if "scalar" in described:
        return _SCALARS[described["dtype"]](addresses[described["scalar"]])
    return ctypes.c_void_p(addresses[described["buffer"]])
