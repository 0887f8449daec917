"""Runs compiled programs in the PTX executor."""

from collections.abc import Sequence

import numpy as np

from pysuper import sim
from pysuper.runtime import memory
from pysuper.runtime.executable import Binary, Executable


def simulate(
    executable: Executable, inputs: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], list[sim.Counters]]:
    """The outputs, and the counters of each launch. The workspace is packed as it is on a GPU."""
    buffers = [slot.buffer for slot in executable.slots]
    given = {**dict(zip(executable.inputs, inputs, strict=True)), **executable.constants}
    arrays = {slot: memory.placed(buffers[slot], array) for slot, array in given.items()}
    arrays |= {slot: memory.poisoned(buffers[slot]) for slot in executable.outputs}
    workspace = memory.poisoned_bytes(executable.workspace.nbytes)
    for slot, offset in executable.workspace.offsets.items():
        arrays[slot] = memory.view(buffers[slot], workspace[offset:])
    counters = [_launch(call.binary, [arrays[slot] for slot in call.slots]) for call in executable.calls]
    return [arrays[slot] for slot in executable.outputs], counters


def run_blocks(binary: Binary, arrays: Sequence[np.ndarray], blocks: Sequence[int]) -> None:
    """Runs these blocks of one kernel, in place. `arrays` has one for each buffer of its stage."""
    _launch(binary, [arrays[number] for number in binary.kernel.buffers], blocks)


def _launch(binary: Binary, args: list[np.ndarray], blocks: Sequence[int] | None = None) -> sim.Counters:
    kernel = binary.kernel
    grid, block = (kernel.blocks, 1, 1), (kernel.threads, 1, 1)
    return sim.launch(
        binary.compiled.ptx, kernel.entry, grid, block, args, kernel.shared_bytes, blocks=blocks
    )
