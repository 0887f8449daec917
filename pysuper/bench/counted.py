"""Counted time: how long the work that the executor counted must take, at the GPU's published rates.

It asks nothing of the cost model, so it can judge any compiler's kernel. Each resource gives a floor. The
highest binds the launch, and waits on memory add to it unless they are much shorter. A fast kernel needs a
low counted time, but that alone does not make it fast.
"""

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pysuper.devices import Device
from pysuper.runtime import simulator
from pysuper.runtime.executable import Binary, Executable
from pysuper.sim import Counters

SECTOR_BYTES = 32
L2_OVER_MEMORY = 2.5  # in bandwidth
SM_BYTES_PER_CLOCK = 64  # from L2
SCHEDULERS = 4
TENSOR_COLUMNS = 512  # of an SM's tensor memory
L2_PARTITIONS = 2  # each keeps its own copy of what its SMs read


@dataclass(frozen=True)
class CountedLaunch:
    microseconds: float
    floors: dict[str, float]  # microseconds, by resource

    @property
    def bound_by(self) -> str:
        return max(self.floors, key=self.floors.__getitem__)


def simulate_with_l2(
    executable: Executable, inputs: Sequence[np.ndarray], device: Device
) -> tuple[list[np.ndarray], list[Counters]]:
    def l2_for(binary: Binary) -> simulator.L2Model:
        return simulator.L2Model(_usable_l2(device), device.sms * resident_blocks(binary, device))

    return simulator.simulate(executable, inputs, l2_for)


def memory_bytes(counters: Counters, device: Device) -> int:
    """What a launch moves to and from device memory. One that fits L2 moves each sector once."""
    if counters.dram_read_bytes is None or counters.footprint_bytes <= _usable_l2(device):
        return counters.footprint_bytes
    return max(counters.footprint_bytes, counters.dram_read_bytes + counters.global_store_bytes)


def _usable_l2(device: Device) -> int:
    return device.l2_bytes // L2_PARTITIONS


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
    tensor_rate = 1e6 * device.tensor_tflops / device.sms * _tensor_share(binary, device)
    whole_l2 = counters.global_sectors / (L2_OVER_MEMORY * memory_rate)
    work = {
        "memory": memory_bytes(counters, device) / memory_rate,
        "l2": SECTOR_BYTES * max(whole_l2, busiest("global_sectors") / (SM_BYTES_PER_CLOCK * clock)),
        "shared": busiest("shared_wavefronts") / clock,
        "issue": busiest("warp_instructions") / (SCHEDULERS * clock),
        "tensor": busiest("tensor_flops") / tensor_rate,
    }
    waves = math.ceil(len(counters.blocks) / (device.sms * resident_blocks(binary, device)))
    waiting = waves * counters.round_trips * device.round_trip_microseconds
    microseconds = device.launch_microseconds + math.hypot(max(work.values()), waiting)
    return CountedLaunch(microseconds, work | {"latency": waiting})


def _tensor_share(binary: Binary, device: Device) -> float:
    """Of the tensor cores' 16-bit rate, that the best instruction in a kernel can reach."""
    ptx, is_serial = binary.compiled.ptx, binary.resources.serializes_wgmma
    used = [
        each.share
        for each in device.architecture.mmas.values()
        if each.kind == "mma.sync" or (f"{each.kind}." in ptx and not is_serial)
    ]
    products = re.findall(r"(?:mma\.sync|wgmma\.mma_async|tcgen05\.mma)\S*", ptx)
    return max(used) * min(map(_speed, products), default=1)


def _speed(product: str) -> int:
    """Of an instruction's operands, over 16-bit ones."""
    return 4 if "kind::mxf4" in product else 2 if re.search(r"f8f6f4|e4m3|e5m2|[.:][sui]8\b", product) else 1


def resident_blocks(binary: Binary, device: Device) -> int:
    """How many of its blocks fit an SM."""
    threads, resources, architecture = binary.kernel.threads, binary.resources, device.architecture
    registers = threads * max(8, -(-resources.registers // 8) * 8)
    shared = binary.kernel.shared_bytes + resources.static_shared + architecture.reserved_shared_bytes
    columns = re.search(r"tcgen05\.alloc[^;]*, *(\d+);", binary.compiled.ptx)
    limits = (
        TENSOR_COLUMNS // int(columns[1]) if columns else architecture.blocks_per_sm,
        architecture.blocks_per_sm,
        device.threads_per_sm // threads,
        architecture.registers_per_sm // registers,
        device.shared_per_sm // shared,
    )
    return max(1, min(limits))
