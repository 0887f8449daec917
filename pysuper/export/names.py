"""The names in an export: of its launcher, its kernels and its buffers."""

import ctypes
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pysuper.errors import Error
from pysuper.ir.dims import Dim
from pysuper.runtime import nvrtc
from pysuper.runtime.executable import Binary, Executable
from pysuper.support.identifiers import distinct_identifiers, identifier, is_reserved

LAUNCHER_LOCALS = ("workspace", "stream", "status", "Address", "Argument", "arguments", "are_valid", "maps")


@dataclass(frozen=True)
class Names:
    launcher: str
    entries: Mapping[Binary, str]
    buffers: Mapping[int, str]  # by slot
    dims: Mapping[Dim, str]
    owner: str = ""  # the export for several GPUs that this one is part of, and whose constants it shares

    @classmethod
    def choose(cls, executable: Executable, name: str) -> "Names":
        check_name(name)
        entries = {binary: f"{name}_{number}" for number, binary in enumerate(executable.binaries)}
        externals = [(call.binary, call.origin.external) for call in executable.calls if call.origin.external]
        symbols = {external.symbol for _, external in externals}
        for taken in symbols & {name, f"{name}_workspace_bytes", *LAUNCHER_LOCALS, *entries.values()}:
            raise Error(
                f"the export {name} needs the name {taken}, to which a composite is bound; change either"
            )
        entries |= {binary: external.symbol for binary, external in externals if external.source}
        slots = [
            number
            for number, slot in enumerate(executable.slots)
            if slot.role != "workspace" or number in executable.workspace.offsets
        ]
        wanted = [executable.slots[slot].buffer.name for slot in slots]
        buffers = distinct_identifiers(wanted, taken=[*LAUNCHER_LOCALS, *entries.values(), *symbols])
        by_slot = dict(zip(slots, buffers, strict=True))
        return cls(name, entries, by_slot, {dim: by_slot[slot] for slot, dim in executable.dims.items()})

    @property
    def sizes(self) -> dict[str, str]:
        """By their Dims' names."""
        return {dim.name: name for dim, name in self.dims.items()}

    def constant_file(self, slot: int) -> str:
        return f"{self.owner or self.launcher}.{self.buffers[slot]}.npy"


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise Error(
            f"an export's name must be a C identifier, such as {default_name(str(name))}, not {name!r}"
        )
    if _is_taken(name):
        raise Error(
            f"C or CUDA already uses the name {name}; export under another, such as {default_name(name)}"
        )


def default_name(program: str) -> str:
    name = identifier(program).rstrip("_")
    return f"{name}_kernel" if _is_taken(name) else name


def _is_taken(name: str) -> bool:
    """A launcher named like a function of the C library would silently replace it in the user's program."""
    if is_reserved(name) or name in LAUNCHER_LOCALS or hasattr(ctypes.CDLL(None), name):
        return True
    try:  # CUDA's own functions, such as `norm`, are declared in every compilation
        nvrtc.compile_cuda(f"__device__ int {name};", f"sm_{min(nvrtc.architectures())}")
    except nvrtc.CompileError:
        return True
    return False
