"""Writes a compiled program as CUDA that builds with the toolkit alone, and its launch plan as JSON."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pysuper.arrays import EXTRA_DTYPES
from pysuper.export import launcher, plan, python
from pysuper.export.names import Names, default_name
from pysuper.files import write_files
from pysuper.runtime.executable import Executable

__all__ = ["default_name", "single_source", "write"]


def write(
    executable: Executable, directory: Path, name: str, libraries: str | Sequence[str], *, returns_tuple: bool
) -> list[Path]:
    names = Names.choose(executable, name)
    described = plan.describe(executable, names)
    for_python = {"name": name, "returns_tuple": returns_tuple, **described}
    contents = {
        f"{name}.cu": launcher.source(executable, names).encode(),
        f"{name}.h": launcher.header(executable, names).encode(),
        f"{name}.json": (json.dumps(described, indent=1) + "\n").encode(),
        **{names.constant_file(slot): _npy(array) for slot, array in executable.constants.items()},
        **{
            f"{name}_{library}.py": python.module(library, executable, names, for_python).encode()
            for library in python.libraries_of(libraries)
        },
    }
    files = {directory / file: data for file, data in contents.items()}
    write_files(files)
    return list(files)


def single_source(executable: Executable, name: str) -> str:
    """The .cu with its header written into it."""
    names = Names.choose(executable, name)
    return launcher.source(executable, names).replace(
        f'#include "{name}.h"', launcher.header(executable, names)
    )


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array.view(EXTRA_DTYPES.get(array.dtype.name, array.dtype)))
    return file.getvalue()
