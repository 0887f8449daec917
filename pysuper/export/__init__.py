"""Writes a compiled program as CUDA that builds with the toolkit alone, and its launch plan as JSON."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pysuper.export import launcher, plan, python, several
from pysuper.export.names import Names, check_name, default_name
from pysuper.export.stamp import Stamp
from pysuper.ir.specs import EXTRA_DTYPES
from pysuper.runtime.executable import Executable
from pysuper.support.files import write_files

__all__ = ["default_name", "single_source", "write", "write_together"]


def write(
    executable: Executable, directory: Path, name: str, libraries: str | Sequence[str], *, returns_tuple: bool
) -> list[Path]:
    names = Names.choose(executable, name)
    constants = _constant_files(executable, names)
    _, described, texts = _exported(executable, names, constants)
    part = python.Part(executable, names, {"name": name, "returns_tuple": returns_tuple, **described})
    return _write_all(directory, name, texts, constants, [part], libraries)


def write_together(
    targets: Sequence[tuple[str, Executable]],
    directory: Path,
    name: str,
    libraries: str | Sequence[str],
    *,
    returns_tuple: bool,
) -> list[Path]:
    check_name(name)
    members = [several.Member.of(target, executable, name) for target, executable in targets]
    several.check_members(members)
    constants = _constant_files(members[0].executable, members[0].names)
    stamps, plans, own = zip(
        *(_exported(each.executable, each.names, constants) for each in members), strict=True
    )
    listed = [each.describe() | {"plan": f"{each.names.launcher}.json"} for each in members]
    stamp = Stamp.of_several(stamps, listed)
    texts = {
        f"{name}.cu": several.source(members, name, stamp, stamps),
        f"{name}.h": several.header(members, name, stamp),
        f"{name}.json": _json({"format": plan.FORMAT, "export_id": stamp.export_id, "targets": listed}),
        **{file: text for each in own for file, text in each.items()},
    }
    common = {"name": name, "returns_tuple": returns_tuple, "export_id": stamp.export_id}
    parts = [
        python.Part(each.executable, each.names, described | each.describe() | common)
        for each, described in zip(members, plans, strict=True)
    ]
    return _write_all(directory, name, texts, constants, parts, libraries)


def _exported(
    executable: Executable, names: Names, constants: Mapping[str, bytes]
) -> tuple[Stamp, dict[str, Any], dict[str, str]]:
    """Its stamp, its plan, and its text files by name."""
    unstamped = plan.describe(executable, names)
    stamp = Stamp.of(executable, unstamped, constants)
    described = stamp.on(unstamped)
    texts = {
        f"{names.launcher}.cu": launcher.source(executable, names, stamp),
        f"{names.launcher}.h": launcher.header(executable, names, stamp),
        f"{names.launcher}.json": _json(described),
    }
    return stamp, described, texts


def _write_all(
    directory: Path,
    name: str,
    texts: Mapping[str, str],
    constants: Mapping[str, bytes],
    parts: Sequence[python.Part],
    libraries: str | Sequence[str],
) -> list[Path]:
    """Until the last file is in place, the header is one that fails: a kill leaves no usable mixture."""
    modules = {
        python.file_name(name, library): python.module(library, parts).encode()
        for library in python.libraries_to_write(libraries, parts[0].executable, directory, name)
    }
    contents = {**{file: text.encode() for file, text in texts.items()}, **constants, **modules}
    files = {directory / file: data for file, data in contents.items()}
    # A module from before exports were stamped looks at no header, so it goes before the constants do.
    in_order = {directory / file: data for file, data in modules.items()} | files
    write_files(in_order, placeholders={directory / f"{name}.h": launcher.unfinished_header(name).encode()})
    return list(files)


def _json(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


def single_source(executable: Executable, name: str) -> str:
    """The .cu with its header written into it."""
    names = Names.choose(executable, name)
    stamp = Stamp.of(executable, plan.describe(executable, names), _constant_files(executable, names))
    return launcher.source(executable, names, stamp).replace(
        f'#include "{name}.h"', launcher.header(executable, names, stamp)
    )


def _constant_files(executable: Executable, names: Names) -> dict[str, bytes]:
    return {names.constant_file(slot): _npy(array) for slot, array in executable.constants.items()}


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array.view(EXTRA_DTYPES.get(array.dtype.name, array.dtype)))
    return file.getvalue()
