"""Packs a program's intermediates into one allocation. Two share bytes if no launch needs both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pysuper.ir.records import Buffer
from pysuper.runtime.memory import extent

ALIGNMENT = 256


@dataclass(frozen=True)
class Workspace:
    offsets: Mapping[int, int]  # in bytes, by slot
    nbytes: int

    @property
    def buffer(self) -> Buffer:
        return Buffer("workspace", "uint8", (self.nbytes,), (1,))


def plan_workspace(buffers: Mapping[int, Buffer], launches: Sequence[Sequence[int]]) -> Workspace:
    """`launches` lists the slots that each one touches. A buffer lives from its first launch to its last."""
    last_use = {slot: time for time, slots in enumerate(launches) for slot in slots}
    sizes = {slot: padded_size(buffers[slot]) for slot in last_use if slot in buffers}
    largest_first = _packed(sizes, launches, last_use, lambda slot: (0, sizes[slot]))
    longest_lived_first = _packed(sizes, launches, last_use, lambda slot: (last_use[slot], sizes[slot]))
    return min(largest_first, longest_lived_first, key=lambda each: each.nbytes)


def _packed(
    sizes: Mapping[int, int],
    launches: Sequence[Sequence[int]],
    last_use: Mapping[int, int],
    priority: Callable[[int], tuple[int, int]],
) -> Workspace:
    """The buffers that a launch begins each take the first gap, in order of priority."""
    offsets: dict[int, int] = {}
    live: dict[int, range] = {}
    nbytes = 0
    for time, slots in enumerate(launches):
        live = {slot: taken for slot, taken in live.items() if last_use[slot] >= time}
        born = {slot: sizes[slot] for slot in slots if slot in sizes and slot not in live}
        for slot in sorted(born, key=priority, reverse=True):
            offsets[slot] = _first_gap(born[slot], list(live.values()))
            live[slot] = range(offsets[slot], offsets[slot] + born[slot])
            nbytes = max(nbytes, live[slot].stop)
    return Workspace(offsets, nbytes)


def padded_size(buffer: Buffer) -> int:
    return -(-extent(buffer)[1] // ALIGNMENT) * ALIGNMENT


def _first_gap(size: int, taken: list[range]) -> int:
    start = 0
    for other in sorted(taken, key=lambda each: each.start):
        if other.start - start >= size:
            break
        start = max(start, other.stop)
    return start
