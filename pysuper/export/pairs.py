"""Writes a forward and a backward pass as two exports, and the PyTorch module that joins them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pysuper import export
from pysuper.errors import Error
from pysuper.export import python
from pysuper.export.names import check_name
from pysuper.runtime.executable import Executable
from pysuper.support.files import write_files


@dataclass(frozen=True)
class Wiring:
    """How the two passes fit together."""

    outputs: int  # how many of the forward pass's outputs are the program's own
    returns_tuple: bool
    saved: tuple[int, ...]  # what the backward pass takes first, among the forward's arguments and outputs
    results: tuple[int, ...]  # the outputs whose gradients it takes next
    variables: tuple[int, ...]  # the arguments whose gradients it gives


def write_pair(
    forward: Executable,
    backward: Executable,
    wiring: Wiring,
    directory: Path,
    name: str,
    libraries: str | Sequence[str],
) -> list[Path]:
    check_name(name)
    wanted = python.libraries_to_write(libraries, forward, directory, name)
    if "torch" in wanted and forward.written_inputs:
        raise Error(f"{name} works in place, and PyTorch gives such an operator no autograd formula")
    passes = {"forward": forward, "backward": backward}
    paths = [
        path
        for which, each in passes.items()
        for path in export.write(each, directory, f"{name}_{which}", wanted, returns_tuple=True)
    ]
    if "torch" not in wanted:
        return paths
    ids = {each: json.loads((directory / f"{name}_{each}.json").read_text())["export_id"] for each in passes}
    scalars = [at for at in forward.inputs if forward.slots[at].buffer.by_value]
    tensors = [at for at in range(len(forward.inputs) + len(forward.outputs)) if at not in scalars]
    described = {  # its operator takes a list of tensors and a list of scalars
        "name": name,
        **ids,
        "outputs": wiring.outputs,
        "returns_tuple": wiring.returns_tuple,
        "saved_tensors": [tensors.index(at) for at in wiring.saved if at in tensors],
        "saved_scalars": [scalars.index(at) for at in wiring.saved if at in scalars],
        "results": list(wiring.results),
        "variables": list(map(tensors.index, wiring.variables)),
    }
    write_files(
        {(path := directory / python.file_name(name, "torch")): python.pair_module(described).encode()}
    )
    return [*paths, path]
