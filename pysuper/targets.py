"""Turns what a user passes as `target` into a Device."""

import dataclasses
import difflib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pysuper.devices import DEVICES, Device
from pysuper.errors import Error
from pysuper.runtime.hardware import OLDEST_CAPABILITY, present_gpu

Target = str | Device | Mapping[str, Any] | os.PathLike[str] | None

DEFAULT = DEVICES["a100"]


def resolve_target(target: Target) -> Device:
    """A target is a GPU's name or architecture, a Device, a Device's fields, or a JSON file of them."""
    if target is None:
        return present_gpu() or DEFAULT
    if isinstance(target, Device):
        return _described(dataclasses.asdict(target), "the device")
    if isinstance(target, Mapping):
        return _described(target, "the device")
    if not isinstance(target, str | os.PathLike):
        raise Error(f"target must be a GPU's name or a device description, not {type(target).__name__}")
    if isinstance(target, os.PathLike) or target.lower().endswith(".json"):
        return _described(_read(Path(target)), str(target))
    return _named(target)


def _named(name: str) -> Device:
    spelling = name.lower().replace(" ", "").replace("-", "")
    for device in DEVICES.values():
        if spelling in (device.name, device.arch):
            return device
    near = difflib.get_close_matches(spelling, DEVICES, n=1)
    hint = f"did you mean {near[0]}? " if near else ""
    raise Error(
        f"unknown target {name!r}; {hint}The targets are {', '.join(DEVICES)}, or a device description"
    )


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read the device description {path}: {error.strerror}") from error
    except ValueError as error:
        raise Error(f"{path} is not JSON: {error}") from error


def _described(fields: Any, origin: str) -> Device:
    if not isinstance(fields, Mapping):
        raise Error(f"{origin} must hold a JSON object")
    types = {field.name: field.type for field in dataclasses.fields(Device)}
    for key, value in fields.items():
        if key not in types:
            raise Error(f"{origin} has the unknown key {key!r}; the keys are {', '.join(types)}")
        if types[key] is str:
            valid, wanted = isinstance(value, str), "text"
        elif types[key] is int:
            valid, wanted = type(value) is int and 0 < value < 2**31, "a positive integer"
        else:
            valid, wanted = type(value) in (int, float) and 0 < value < math.inf, "a positive number"
        if not valid:
            raise Error(f"{origin}: {key} must be {wanted}, not {value!r}")
    required = [field.name for field in dataclasses.fields(Device) if field.default is dataclasses.MISSING]
    if missing := [key for key in required if key not in fields]:
        raise Error(f"{origin} lacks {', '.join(missing)}")
    device = Device(**fields)
    if device.capability < OLDEST_CAPABILITY:
        raise Error(f"{origin} is {device.arch}, and pysuper needs sm_{OLDEST_CAPABILITY} or later")
    return device
