"""Stores an Executable in a zip file: a JSON index, and the code and constants that it names. No pickle."""

import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pysuper.arrays import numpy_dtype
from pysuper.decoding import decode
from pysuper.errors import Error
from pysuper.kernel import Kernel
from pysuper.plan import Slot
from pysuper.records import Buffer
from pysuper.runtime.executable import Binary, Call, Executable
from pysuper.runtime.nvrtc import Compiled, Resources

FORMAT = 1
SUFFIX = ".pysuper"
INDEX = "pysuper-result.json"
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError)


def is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return INDEX in archive.namelist()
    except (OSError, *DAMAGE):
        return path.suffix == SUFFIX


def pack(executable: Executable, notes: Mapping[str, Any]) -> bytes:
    """`notes` is any JSON that should come back with it."""
    numbers = {binary: number for number, binary in enumerate(executable.binaries)}
    index = {
        "format": FORMAT,
        "arch": executable.arch,
        "prelude": executable.prelude,
        "slots": [dataclasses.asdict(slot) for slot in executable.slots],
        "kernels": [
            {
                "kernel": dataclasses.asdict(binary.kernel),
                "prelude": binary.prelude,
                "resources": dataclasses.asdict(binary.resources),
            }
            for binary in numbers
        ],
        "calls": [{"kernel": numbers[call.binary], "slots": call.slots} for call in executable.calls],
        "notes": notes,
    }
    members = {INDEX: json.dumps(index).encode()}
    for binary, number in numbers.items():
        members[f"kernels/{number}.ptx"] = binary.compiled.ptx.encode()
        members[f"kernels/{number}.cubin"] = binary.compiled.cubin
    members |= {f"constants/{slot}": array.tobytes() for slot, array in executable.constants.items()}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            archive.writestr(
                zipfile.ZipInfo(name), contents
            )  # undated, so that equal results are equal files
    return file.getvalue()


def unpack(path: Path) -> tuple[Executable, Any]:
    """What `pack` was given. Raises one of DAMAGE if the file is not as `pack` left it."""
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read(INDEX))
        if index["format"] != FORMAT:
            raise Error(f"{path} has result format {index['format']}, and this pysuper reads format {FORMAT}")
        slots = decode(tuple[Slot, ...], index["slots"])
        binaries = [_binary(archive, number, each) for number, each in enumerate(index["kernels"])]
        constants = {
            number: _array(archive.read(f"constants/{number}"), slot.buffer)
            for number, slot in enumerate(slots)
            if slot.role == "constant"
        }
    calls = tuple(Call(binaries[each["kernel"]], tuple(each["slots"])) for each in index["calls"])
    return Executable(index["arch"], index["prelude"], slots, constants, calls), index["notes"]


def _array(contents: bytes, buffer: Buffer) -> np.ndarray:
    return np.frombuffer(contents, numpy_dtype(buffer.dtype)).reshape(buffer.shape)


def _binary(archive: zipfile.ZipFile, number: int, fields: Mapping[str, Any]) -> Binary:
    kernel = decode(Kernel, fields["kernel"])
    ptx, cubin = (archive.read(f"kernels/{number}.{kind}") for kind in ("ptx", "cubin"))
    resources = {kernel.entry: decode(Resources, fields["resources"])}
    return Binary(kernel, fields["prelude"], Compiled(ptx.decode(), cubin, resources))
