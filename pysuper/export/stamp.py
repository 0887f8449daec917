"""What tells the files of one export from those of another with the same name."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pysuper.runtime.executable import Executable

ID_DIGITS = 15  # so that the C preprocessor can compare two


@dataclass(frozen=True)
class Stamp:
    export_id: str  # every file but the .npy has it
    checksums: Mapping[str, str]  # the SHA-256 of each .npy, by its name

    @classmethod
    def of(cls, executable: Executable, plan: Mapping[str, Any], constants: Mapping[str, bytes]) -> "Stamp":
        """It depends on nothing but the program, so the same search still writes the same files."""
        checksums = {file: hashlib.sha256(contents).hexdigest() for file, contents in constants.items()}
        sources = [executable.prelude, *(each.kernel.source for each in executable.binaries)]
        return cls(_id_of([plan, checksums, sources]), checksums)

    @classmethod
    def of_several(cls, stamps: Sequence["Stamp"], targets: Sequence[Mapping[str, Any]]) -> "Stamp":
        return cls(_id_of([[each.export_id for each in stamps], targets]), stamps[0].checksums)

    def on(self, plan: Mapping[str, Any]) -> dict[str, Any]:
        buffers = [
            each | {"sha256": self.checksums[each["file"]]} if "file" in each else each
            for each in plan["buffers"]
        ]
        return {"format": plan["format"], "export_id": self.export_id, **plan, "buffers": buffers}


def _id_of(described: Any) -> str:
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:ID_DIGITS]
