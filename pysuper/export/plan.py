"""The launch plan: what a program that loads the kernels itself needs to know."""

import dataclasses
from typing import Any

from pysuper.export.names import Names
from pysuper.kernel import TensorMap
from pysuper.runtime import memory
from pysuper.runtime.executable import Call, Executable

FORMAT = 1


def describe(executable: Executable, names: Names) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "arch": executable.arch,
        "workspace_bytes": executable.workspace.nbytes,
        "buffers": [_buffer(executable, names, slot) for slot in names.buffers],
        "launches": [_launch(call, names) for call in executable.launches],
    }


def _buffer(executable: Executable, names: Names, slot: int) -> dict[str, Any]:
    buffer, role = executable.slots[slot].buffer, executable.slots[slot].role
    described: dict[str, Any] = {
        "name": names.buffers[slot],
        "role": role,
        "dtype": buffer.dtype,
        "shape": list(buffer.shape),
    }
    if role == "workspace":
        described["offset"] = executable.workspace.offsets[slot]
        if not memory.is_row_major(buffer):
            described["shape"] = [memory.extent(buffer)[1] // memory.itemsize(buffer)]
        return described
    if not memory.is_row_major(buffer):
        described["strides"] = list(buffer.strides)
    if role == "constant":
        described["file"] = names.constant_file(slot)
    return described | {"alignment": buffer.alignment}


def _launch(call: Call, names: Names) -> dict[str, Any]:
    kernel, origin = call.binary.kernel, call.origin
    operators = [dataclasses.asdict(each) for each in origin.operators]
    if origin.external and origin.function:
        return {
            "external": {"compiler": origin.external.compiler, "symbol": origin.function},
            "args": [{"buffer": names.buffers[slot]} for slot in origin.external_slots],
            "operators": operators,
        }
    buffers = [names.buffers[slot] for slot in call.slots]
    return {
        "entry": names.entries[call.binary],
        "grid": [kernel.grid, 1, 1],
        "block": [kernel.threads, 1, 1],
        "shared_bytes": kernel.shared_bytes,
        "args": [
            *({"buffer": name} for name in buffers),
            *(_map(each, buffers) for each in kernel.tensor_maps),
        ],
        "operators": operators,
    } | ({"cluster": [kernel.cluster, 1, 1]} if kernel.cluster > 1 else {})


def _map(described: TensorMap, buffers: list[str]) -> dict[str, Any]:
    fields = dataclasses.asdict(described)
    return {"tensor_map": {"buffer": buffers[fields.pop("argument")], **fields}}
