"""Turns what a user passes as `target` into a Device."""

import contextlib
import dataclasses
import json
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pysuper.devices import DEVICES, Device, models_of, old_capability
from pysuper.errors import Error
from pysuper.runtime.hardware import OLDEST_CAPABILITY, present_gpu, recognized
from pysuper.support.codec import INTEGER, NUMBER, REQUIRED, TEXT, Key, record
from pysuper.support.decoding import read_json, suggestion, unknown_key
from pysuper.support.files import cache_folder, write_files
from pysuper.support.identifiers import identifier

Target = str | Device | Mapping[str, Any] | os.PathLike[str] | None

FORMAT = 1  # of a device description
DEFAULT = DEVICES["a100"]

# The keys of a description. Those with defaults are the fitted constants.
KEYS = (
    Key("name", TEXT),
    Key("capability", INTEGER),
    Key("sms", INTEGER),
    Key("clock_mhz", NUMBER),
    Key("shared_per_sm", INTEGER),
    Key("threads_per_sm", INTEGER),
    Key("l2_bytes", INTEGER),
    Key("memory_gbps", NUMBER),
    Key("tensor_tflops", NUMBER),
    Key("float32_tflops", NUMBER),
    Key("launch_microseconds", NUMBER, 2.6),
    Key("round_trip_microseconds", NUMBER, 0.45),
    Key("memory_share", NUMBER, 0.86),
    Key("tensor_share", NUMBER, 0.95),
)
DESCRIPTION = record(Device, *KEYS)


def resolve_target(target: Target) -> Device:
    """A target is a GPU's name or architecture, a Device, a Device's fields, or a JSON file of them."""
    if target is None:
        return calibrated(present_gpu() or DEFAULT)
    if isinstance(target, Device):
        return _described(DESCRIPTION.encode(target), "the device")
    if isinstance(target, Mapping):
        return _described(target, "the device")
    if not isinstance(target, str | os.PathLike):
        raise Error(f"target must be a GPU's name or a device description, not {type(target).__name__}")
    if isinstance(target, os.PathLike) or target.lower().endswith(".json"):
        return _described(read_json(Path(target), "device description", FORMAT), str(target))
    return calibrated(_named(target))


def same_hardware(gpu: Device, target: Device) -> bool:
    """Whether `gpu` can measure for `target`: it is that device, or a form of it such as an A100-40GB."""
    return any(is_exactly(each, target) for each in [gpu, *models_of(gpu.name, gpu.capability, gpu.sms)])


def is_exactly(a: Device, b: Device) -> bool:
    """Calibration aside."""
    return (a.name, a.capability, a.sms) == (b.name, b.capability, b.sms)


def calibrated(device: Device) -> Device:
    """With the constants that `pysuper calibrate` has stored for it, if any."""
    if os.path.isfile(path := _calibration_file(device)):
        try:
            stored = resolve_target(path)
        except Error as error:
            raise Error(f"{error}. Delete that file, or run `pysuper calibrate` again") from None
        return _with_constants(device, stored) if is_exactly(stored, device) else device
    # One that was calibrated before pysuper knew it is stored under the driver's name for it.
    for other in sorted(path.parent.glob("*.json")):
        with contextlib.suppress(Error):
            if is_exactly(recognized(stored := resolve_target(other)), device):
                return _with_constants(device, stored)
    return device


def _with_constants(device: Device, stored: Device) -> Device:
    """Its other figures may have been corrected since. What the tensor cores sustained has not changed."""
    constants = {key.name: getattr(stored, key.name) for key in KEYS if key.default is not REQUIRED}
    if stored.tensor_tflops != device.tensor_tflops:
        constants["tensor_share"] = min(
            1.0, stored.tensor_share * stored.tensor_tflops / device.tensor_tflops
        )
    return dataclasses.replace(device, **constants)


def store_calibration(device: Device) -> Path:
    path = _calibration_file(device)
    write_files(
        {path: (json.dumps({"format": FORMAT, **DESCRIPTION.encode(device)}, indent=1) + "\n").encode()}
    )
    return path


def _calibration_file(device: Device) -> Path:
    return cache_folder() / "devices" / f"{identifier(device.name)}.json"


def _named(name: str) -> Device:
    spelling = _plain(name)
    capability = int(found[1]) if (found := re.fullmatch(r"sm(\d{2,3})[af]?", spelling)) else None
    for device in DEVICES.values():
        if spelling == _plain(device.name) or capability == device.capability:
            return device
    if (capability := capability or old_capability(spelling)) and capability < OLDEST_CAPABILITY:
        raise Error(f"target {name!r} is sm_{capability}, and pysuper needs sm_{OLDEST_CAPABILITY} or later")
    if gpu := present_gpu():
        is_its_model = gpu in models_of(name, gpu.capability, gpu.sms)[:1]
        if spelling == _plain(gpu.name) or is_its_model:
            return gpu
    hint = suggestion(spelling, DEVICES)
    raise Error(
        f"unknown target {name!r}; {hint}the targets are {', '.join(DEVICES)}, or a device description"
    )


def _plain(name: str) -> str:
    return re.sub(r"nvidia|geforce|[\s_-]", "", name.lower())


def _described(fields: Mapping[str, Any], origin: str) -> Device:
    types = {key.name: key.codec for key in KEYS}
    values: dict[str, Any] = {}
    for key, value in fields.items():
        if key not in types:
            raise unknown_key(origin, key, types)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if types[key] is TEXT:
            valid, wanted = (
                isinstance(value, str) and value.isprintable() and value.strip() != "",
                "a line of text",
            )
        elif types[key] is INTEGER:
            valid, wanted = is_number and 0 < value < 2**31 and value == int(value), "a positive integer"
        else:
            valid, wanted = is_number and 1e-6 < value < 1e12, "a positive number"
        if not valid:
            raise Error(f"{origin}: {key} must be {wanted}, not {value!r:.60}")
        values[key] = (
            value.strip() if types[key] is TEXT else int(value) if types[key] is INTEGER else float(value)
        )
    required = [key.name for key in KEYS if key.default is REQUIRED]
    if missing := [key for key in required if key not in fields]:
        raise Error(f"{origin} lacks {', '.join(missing)}")
    device = DESCRIPTION.decode(values)
    if device.capability < OLDEST_CAPABILITY:
        raise Error(f"{origin} is {device.arch}, and pysuper needs sm_{OLDEST_CAPABILITY} or later")
    return device
