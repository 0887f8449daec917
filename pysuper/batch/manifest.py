"""Reads a manifest: programs, each with its shapes and targets. docs/many-programs.md has the format."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pysuper.errors import Error
from pysuper.export.names import default_name
from pysuper.loading import programs
from pysuper.support.decoding import MOST_BYTES, read_json, unknown_key

FORMAT = 1
MOST_JOBS = 100_000
SHARED_KEYS = {"targets": (str, list), "budget": (int, float), "allow_tf32": (bool,), "max_workspace": (int,)}
PROGRAM_KEYS = {
    "program": (str,),
    "name": (str,),
    "inputs": (dict, list),
    "dims": (dict,),
    "ref_input": (str,),
    **SHARED_KEYS,
}
WORDS = {
    str: "text",
    list: "a list",
    dict: "an object",
    int: "an integer",
    float: "a number",
    bool: "true or false",
}


@dataclass(frozen=True)
class Job:
    """One program, at one shape, for one target. What is wrong with it shows only when it runs."""

    name: str
    program: str
    inputs: tuple[str, ...] = ()  # as for --input
    target: str | None = None
    budget: float | None = None
    allow_tf32: bool = False
    ref_input: str | None = None
    dims: tuple[str, ...] = ()  # as for --dim
    max_workspace: int | None = None


def is_manifest(program: str) -> bool:
    """A pipe is never one, since looking would use it up."""
    try:
        if (
            programs.is_function(program)
            or not os.path.isfile(program)
            or os.path.getsize(program) > MOST_BYTES
        ):
            return False
        fields = json.loads(Path(program).read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and "programs" in fields


def read_manifest(path: Path, defaults: Mapping[str, Any]) -> list[Job]:
    """`defaults` holds the shared keys' values where the file has none. Its paths start from its folder."""
    fields = _checked(read_json(path, "manifest", FORMAT), {"programs": (list,), **SHARED_KEYS}, str(path))
    jobs: dict[tuple[str, str | None], Job] = {}
    for number, entry in enumerate(fields.get("programs", ())):
        where = f"{path}: programs[{number}]"
        for job in _jobs({**defaults, **fields, **_checked(entry, PROGRAM_KEYS, where)}, path.parent, where):
            if jobs.setdefault((job.name, job.target), job) is not job:
                raise Error(f'{where} repeats the name {job.name} for one target; give it another "name"')
            if len(jobs) > MOST_JOBS:
                raise Error(f"{path} has over {MOST_JOBS:,} searches; split it")
    if not jobs:
        raise Error(f"{path} lists no programs")
    return list(jobs.values())


def _checked(fields: Any, keys: Mapping[str, Sequence[type]], where: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise Error(f"{where} must be an object")
    for key, value in fields.items():
        if key not in keys:
            raise unknown_key(where, key, keys)
        if type(value) not in keys[key]:
            raise Error(
                f"{where}: {key} must be {' or '.join(WORDS[each] for each in keys[key])}, not {value!r:.60}"
            )
    return fields


def _jobs(entry: Mapping[str, Any], folder: Path, where: str) -> Iterator[Job]:
    if "program" not in entry:
        raise Error(f'{where} lacks "program", such as "model.py:function"')
    shapes, targets = _listed(entry.get("inputs", {})), _listed(entry.get("targets"))
    if not shapes or not all(isinstance(each, dict) for each in shapes):
        raise Error(
            f'{where}: inputs must be an object such as {{"x": "float16[16,4096]"}}, or a list of them'
        )
    if not targets or not all(isinstance(each, str) for each in targets if targets != [None]):
        raise Error(f'{where}: targets must name one or more GPUs, such as ["a100", "h100"]')
    program = str(_beside(folder, entry["program"]))
    file, function = programs.parts_of(program)
    name = entry.get("name") or default_name(function or file.stem)
    for number, inputs in enumerate(shapes):
        for target in targets:
            yield Job(
                f"{name}_{number}" if len(shapes) > 1 else name,
                program,
                tuple(f"{key}={value}" for key, value in inputs.items()),
                str(_beside(folder, target)) if target and target.lower().endswith(".json") else target,
                entry.get("budget"),
                entry.get("allow_tf32", False),
                entry.get("ref_input") and str(_beside(folder, entry["ref_input"])),
                tuple(f"{key}={_range(value)}" for key, value in entry.get("dims", {}).items()),
                entry.get("max_workspace"),
            )


def _range(value: Any) -> str:
    return ":".join(map(str, _listed(value)))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _beside(folder: Path, name: str) -> Path:
    """A manifest written on Windows has backslashes."""
    return folder / name.strip().replace("\\", "/")
