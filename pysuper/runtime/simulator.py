"""Runs compiled programs in the PTX executor."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pysuper import sim
from pysuper.ir.kernel import Kernel
from pysuper.ir.records import Buffer
from pysuper.runtime import memory
from pysuper.runtime.executable import Binary, Executable

MOST_INSTRUCTIONS = 4e6  # of warps, in a program that is run whole


class L2Model(NamedTuple):
    """What the executor needs to count `dram_read_bytes`."""

    l2_bytes: int
    resident_blocks: int


def simulate(
    executable: Executable, inputs: Sequence[np.ndarray], l2_for: Callable[[Binary], L2Model] | None = None
) -> tuple[list[np.ndarray], list[sim.Counters]]:
    """The outputs, and the counters of each launch. The workspace is packed as it is on a GPU."""
    buffers = executable.buffers_for(inputs)
    given = {**dict(zip(executable.inputs, inputs, strict=True)), **executable.constants}
    arrays = {slot: memory.placed(buffers[slot], array) for slot, array in given.items()}
    arrays |= {slot: memory.poisoned(buffers[slot]) for slot in executable.new_outputs}
    workspace = memory.poisoned_bytes(executable.workspace.nbytes)
    offsets = executable.workspace.offsets
    counters: list[sim.Counters] = []
    for call in executable.calls:
        if not call.is_wanted(arrays):
            continue
        for slot in offsets.keys() & call.slots:  # another bucket's buffers may be too small for these sizes
            arrays[slot] = memory.view(buffers[slot], workspace[offsets[slot] :])
        arguments = [_argument(buffers[slot], arrays[slot]) for slot in call.slots]
        # The caller's work, which may write any input, can still be running beside a first launch.
        unwritten = [
            each for each, slot in enumerate(call.slots) if slot in executable.unwritten and counters
        ]
        l2 = l2_for(call.binary) if l2_for else None
        own = launch(call.binary.kernel, call.binary.compiled.ptx, arguments, unwritten=unwritten, l2=l2)
        if call.origin.continues:
            before = counters.pop()
            own = sim.Counters.of(before.blocks + own.blocks, before.footprint_bytes + own.footprint_bytes)
        counters.append(own)
    return [arrays[slot] for slot in executable.outputs], counters


def run_blocks(
    binary: Binary,
    buffers: Sequence[Buffer],
    arrays: Sequence[np.ndarray],
    blocks: Sequence[int],
    sizes: Mapping[str, int],
    unwritten: Collection[int] = (),
) -> None:
    """Runs these blocks of one kernel, in place.

    `arrays` are its stage's, at their largest. It may read those that are `unwritten` before it waits.
    """
    kernel = binary.kernel
    parts = {each: memory.real_part(buffers[each], arrays[each], sizes) for each in kernel.buffers}
    placed = {each: memory.placed(buffers[each].at(sizes), part) for each, part in parts.items()}
    arguments = [_argument(buffers[each], placed[each]) for each in kernel.buffers]
    arguments += [np.int32(sizes[name]) for name in kernel.sizes]
    early = [position for position, each in enumerate(kernel.buffers) if each in unwritten]
    launch(kernel, binary.compiled.ptx, arguments, blocks, unwritten=early)
    for each, part in parts.items():
        if placed[each] is not part:
            part[...] = placed[each]


def _argument(buffer: Buffer, array: np.ndarray) -> Any:
    return array[()] if buffer.by_value else array


def launch(
    kernel: Kernel,
    ptx: str,
    arrays: Sequence[Any],
    blocks: Sequence[int] | None = None,
    *,
    unwritten: Sequence[int] = (),
    l2: L2Model | None = None,
) -> sim.Counters:
    """`arrays` are its buffers and its sizes. To run only some `blocks`, each gets a block of its own.

    A kernel that waits for the previous one may touch only the `unwritten` arguments before that.
    """
    maps = [
        sim.TensorMap(
            arrays[each.argument], each.dtype, each.shape, each.strides_bytes, each.box, each.swizzle
        )
        for each in kernel.maps_for(arrays)
    ]
    grid = kernel.grid if blocks is None else kernel.work_items
    readable = [
        *unwritten,
        *(n for n, each in enumerate(kernel.tensor_maps, len(arrays)) if each.argument in unwritten),
    ]
    return sim.launch(
        ptx,
        kernel.entry,
        grid,
        kernel.threads,
        [*arrays, *maps],
        kernel.shared_bytes,
        unwritten=readable if kernel.waits else None,
        blocks=None if blocks is None else kernel.items_of(blocks),
        **(l2._asdict() if l2 else {}),
    )
