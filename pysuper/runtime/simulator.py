"""Runs compiled programs in the PTX executor."""

from collections.abc import Sequence

import numpy as np

from pysuper import sim
from pysuper.kernel import Kernel
from pysuper.runtime import memory
from pysuper.runtime.executable import Binary, Executable

MOST_INSTRUCTIONS = 4e6  # of warps, in a program that is run whole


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
    counters: list[sim.Counters] = []
    for call in executable.calls:
        own = launch(call.binary.kernel, call.binary.compiled.ptx, [arrays[slot] for slot in call.slots])
        if call.origin.continues:
            before = counters.pop()
            own = sim.Counters.of(before.blocks + own.blocks, before.footprint_bytes + own.footprint_bytes)
        counters.append(own)
    return [arrays[slot] for slot in executable.outputs], counters


def run_blocks(binary: Binary, arrays: Sequence[np.ndarray], blocks: Sequence[int]) -> None:
    """Runs these blocks of one kernel, in place. `arrays` has one for each buffer of its stage."""
    launch(binary.kernel, binary.compiled.ptx, [arrays[number] for number in binary.kernel.buffers], blocks)


def launch(
    kernel: Kernel, ptx: str, arrays: Sequence[np.ndarray], blocks: Sequence[int] | None = None
) -> sim.Counters:
    """`arrays` are those of `kernel.buffers`. To run only some `blocks`, each gets a block of its own."""
    maps = [
        sim.TensorMap(
            arrays[each.argument], each.dtype, each.shape, each.strides_bytes, each.box, each.swizzle
        )
        for each in kernel.tensor_maps
    ]
    grid = kernel.grid if blocks is None else kernel.blocks
    return sim.launch(
        ptx, kernel.entry, grid, kernel.threads, [*arrays, *maps], kernel.shared_bytes, blocks=blocks
    )
