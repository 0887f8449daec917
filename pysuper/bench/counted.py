"""Counted time: how long the work that the executor counted must take, at the GPU's published rates.

It asks nothing of the cost model, so it can judge any compiler's kernel. Each resource gives a floor. The
highest binds the launch, and waits on memory add to it unless they are much shorter. A fast kernel needs a
low counted time, but that alone does not make it fast.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pysuper.devices import KIB, Device
from pysuper.runtime.executable import Binary, Executable
from pysuper.sim import Counters

SECTOR_BYTES = 32
L2_OVER_MEMORY = 2.5  # in bandwidth
SM_BYTES_PER_CLOCK = 64  # from L2
SCHEDULERS = 4
REGISTERS_PER_SM = 65536
MOST_RESIDENT_BLOCKS = 32
HOPPER_MMA_SHARE = 0.63  # of the tensor cores' rate, without wgmma


@dataclass(frozen=True)
class CountedLaunch:
    microseconds: float
    floors: dict[str, float]  # microseconds, by resource

    @property
    def bound_by(self) -> str:
        return max(self.floors, key=self.floors.__getitem__)


def counted_launches(
    executable: Executable, counters: Sequence[Counters], device: Device
) -> list[CountedLaunch]:
    return [
        _counted(call.binary, each, device) for call, each in zip(executable.calls, counters, strict=True)
    ]


def _counted(binary: Binary, counters: Counters, device: Device) -> CountedLaunch:
    def busiest(count: str) -> int:
        """The most that one SM gets, when each block in turn goes to the least busy."""
        totals = [0] * device.sms
        for block in counters.blocks:
            heapq.heappush(totals, heapq.heappop(totals) + getattr(block, count))
        return max(totals)

    memory_rate, clock = 1e3 * device.memory_gbps, device.clock_mhz  # each is per microsecond
    full_rate = device.capability != 90 or (
        "wgmma.mma_async" in binary.compiled.ptx and not binary.resources.serializes_wgmma
    )
    tensor_rate = 1e6 * device.tensor_tflops / device.sms * (1 if full_rate else HOPPER_MMA_SHARE)
    whole_l2 = counters.global_sectors / (L2_OVER_MEMORY * memory_rate)
    work = {
        "memory": counters.footprint_bytes / memory_rate,
        "l2": SECTOR_BYTES * max(whole_l2, busiest("global_sectors") / (SM_BYTES_PER_CLOCK * clock)),
        "shared": busiest("shared_wavefronts") / clock,
        "issue": busiest("warp_instructions") / (SCHEDULERS * clock),
        "tensor": busiest("tensor_flops") / tensor_rate,
    }
    waves = math.ceil(len(counters.blocks) / (device.sms * _resident_blocks(binary, device)))
    waiting = waves * counters.round_trips * device.round_trip_microseconds
    microseconds = device.launch_microseconds + math.hypot(max(work.values()), waiting)
    return CountedLaunch(microseconds, work | {"latency": waiting})


def _resident_blocks(binary: Binary, device: Device) -> int:
    threads, resources = binary.kernel.threads, binary.resources
    registers = threads * max(8, -(-resources.registers // 8) * 8)
    shared = binary.kernel.shared_bytes + resources.static_shared + KIB
    room = (device.threads_per_sm // threads, REGISTERS_PER_SM // registers, device.shared_per_sm // shared)
    return max(1, min(MOST_RESIDENT_BLOCKS, *room))
