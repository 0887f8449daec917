"""Checks a call's arguments, and launches through the CUDA driver."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pysuper.export.standalone.data import PLAN
from pysuper.export.standalone.loading import _buffers, _program
from pysuper.runtime.libcuda import call_driver, encode_tensor_map, launch_configuration, primary_context
from pysuper.runtime.lifetimes import capture_of

_SCALARS: dict[str, Any] = {"float32": ctypes.c_float, "int32": ctypes.c_int32, "int64": ctypes.c_int64}
_DERIVATIONS: dict[str, Any] = {
    "*": lambda *factors: math.prod(factors),
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
}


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


def _at(
    described: dict[str, Any], sizes: Mapping[str, int], plan: Mapping[str, Any] = PLAN
) -> dict[str, Any]:
    """A buffer or a tensor map, with its shape at these sizes."""
    if "extents" not in described:
        return described
    known = dict(sizes)
    for each in plan.get("derived_sizes", ()):
        known[each["name"]] = _DERIVATIONS[each["op"]](*_values(each["operands"], known))
    return described | {"shape": [max(each, 0) for each in _values(described["extents"], known)]}


def _values(extents: Sequence[Any], sizes: Mapping[str, int]) -> list[int]:
    return [start + sum(n * sizes[name] for name, n in terms.items()) for start, terms in extents]


def _sized(role: str, sizes: Mapping[str, int]) -> list[dict[str, Any]]:
    """The buffers that have memory of their own."""
    return [_at(each, sizes) for each in _buffers(role) if "same_as" not in each]


def _returned(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """An output that is written in place is its input."""
    given, new = dict(zip([each["name"] for each in _buffers("input")], inputs, strict=True)), iter(outputs)
    results = [given[each["same_as"]] if "same_as" in each else next(new) for each in _buffers("output")]
    return tuple(results) if PLAN["returns_tuple"] else results[0]


def _launch(
    gpu: int,
    stream: int,
    pointers: Sequence[int],
    workspace: int,
    sizes: Mapping[str, int],
    scalars: Sequence[Any],
) -> None:
    """`pointers` has the address of each input and new output."""
    program = _program(gpu, stream)
    named = [*_buffers("input"), *_sized("output", sizes), *_buffers("constant")]
    pointers = [*pointers, *(each.address for each in program.constants)]
    addresses = {each["name"]: pointer for each, pointer in zip(named, pointers, strict=True)}
    addresses |= {each["name"]: workspace + each["offset"] for each in _buffers("workspace", program.plan)}
    addresses |= {
        each["name"]: value for each, value in zip(PLAN.get("scalars", ()), scalars, strict=True)
    } | dict(sizes)
    with primary_context(gpu):
        if program.constants and (capture := capture_of(stream)):
            capture.kept.add(program)
        for launch in program.plan["launches"]:
            if not all(low <= sizes[name] <= high for name, (low, high) in launch.get("when", {}).items()):
                continue
            values = [_argument(each, addresses, program.plan) for each in launch["args"]]
            parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            configuration = launch_configuration(
                launch["grid"][0], launch["block"][0], launch["shared_bytes"], "waits" in launch
            )
            configuration.stream = stream
            function = program.functions[launch["entry"]]
            call_driver("cuLaunchKernelEx", ctypes.byref(configuration), function, parameters, None)


def _argument(described: Mapping[str, Any], addresses: Mapping[str, int], plan: Mapping[str, Any]) -> Any:
    if "tensor_map" in described:
        return encode_tensor_map(
            _at(described["tensor_map"], addresses, plan), addresses[described["tensor_map"]["buffer"]]
        )
    if "scalar" in described:
        return _SCALARS[described["dtype"]](addresses[described["scalar"]])
    return ctypes.c_void_p(addresses[described["buffer"]])
