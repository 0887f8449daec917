"""Writes a compiled program as CUDA that builds with the toolkit alone, and its launch plan as JSON."""

import io
import json
from pathlib import Path

import numpy as np

from pysuper.export import launcher, plan
from pysuper.export.names import Names, default_name
from pysuper.files import write_files
from pysuper.runtime.executable import Executable

__all__ = ["default_name", "write"]


def write(executable: Executable, directory: Path, name: str) -> list[Path]:
    names = Names.choose(executable, name)
    contents = {
        f"{name}.cu": launcher.source(executable, names).encode(),
        f"{name}.h": launcher.header(executable, names).encode(),
        f"{name}.json": (json.dumps(plan.describe(executable, names), indent=1) + "\n").encode(),
        **{names.constant_file(slot): _npy(array) for slot, array in executable.constants.items()},
    }
    files = {directory / file: data for file, data in contents.items()}
    write_files(files)
    return list(files)


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array.view(np.uint16) if array.dtype.name == "bfloat16" else array)
    return file.getvalue()
