"""GPUs as data.

Sizes and rates are the published ones; rates are dense, with float32 accumulation. docs/gpus.md gives their
sources. The last four fields are fitted to measured times, as benchmarks/fit_cost_model.py does
(docs/cost-model.md). Their defaults are the H100's, and so a guess for every GPU that has none of its own.
"""

import re
from dataclasses import dataclass

from pysuper.ir._core import architecture
from pysuper.ir.architecture import Architecture

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Device:
    name: str
    capability: int  # 80 for sm_80
    sms: int
    clock_mhz: float
    shared_per_sm: int  # bytes; a block may have 1 KiB less
    threads_per_sm: int
    l2_bytes: int
    memory_gbps: float
    tensor_tflops: float  # 16-bit
    float32_tflops: float
    launch_microseconds: float = 2.6  # a kernel that does nothing, replayed in a CUDA graph
    round_trip_microseconds: float = 0.45  # one wait on global memory
    memory_share: float = 0.86  # of memory_gbps, that a good kernel sustains
    tensor_share: float = 0.95  # of tensor_tflops, likewise

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def architecture(self) -> Architecture:
        """The instructions and limits of its generation."""
        return architecture(self.capability)

    @property
    def shared_per_block(self) -> int:
        return self.shared_per_sm - self.architecture.reserved_shared_bytes


def _geforce(name: str, capability: int, sms: int, clock_mhz: int, l2_mib: int, memory_gbps: int) -> Device:
    """Each SM does 256 float32 operations a clock, and twice that on the tensor cores."""
    rate = 256 * sms * clock_mhz / 1e6
    rates = round(2 * rate, 1), round(rate, 1)
    return Device(name, capability, sms, clock_mhz, 100 * KIB, 1536, l2_mib * MIB, memory_gbps, *rates)


_A100_FIT = (3.6, 1.0, 0.6)
_B200_FIT = (2.18, 0.41, 0.92)

# The first of each architecture stands for it.
DEVICES = {
    device.name: device
    for device in [
        Device("a100", 80, 108, 1410, 164 * KIB, 2048, 40 * MIB, 2039, 312, 19.5, *_A100_FIT),
        Device("a100-40gb", 80, 108, 1410, 164 * KIB, 2048, 40 * MIB, 1555, 312, 19.5, *_A100_FIT),
        Device("h100", 90, 132, 1980, 228 * KIB, 2048, 50 * MIB, 3352, 989.4, 66.9),
        Device("h100-pcie", 90, 114, 1755, 228 * KIB, 2048, 50 * MIB, 2039, 756, 51.2),
        Device("h100-nvl", 90, 132, 1785, 228 * KIB, 2048, 60 * MIB, 3938, 835.5, 60.3),
        Device("h200", 90, 132, 1980, 228 * KIB, 2048, 60 * MIB, 4800, 989.4, 66.9),
        Device("gh200", 90, 132, 1980, 228 * KIB, 2048, 60 * MIB, 4023, 989.4, 66.9),
        Device("b200", 100, 148, 1965, 228 * KIB, 2048, 253 * MIB // 2, 7672, 2250, 74.4, *_B200_FIT),
        Device("b300", 103, 148, 2032, 228 * KIB, 2048, 253 * MIB // 2, 7672, 2250, 77.0, *_B200_FIT),
        Device("l4", 89, 58, 2040, 100 * KIB, 1536, 48 * MIB, 300, 121, 30.3),
        Device("l40s", 89, 142, 2520, 100 * KIB, 1536, 96 * MIB, 864, 362, 91.6),
        _geforce("rtx3090", 86, 82, 1695, 6, 936),
        _geforce("rtx3080", 86, 68, 1710, 5, 760),
        _geforce("rtx3070", 86, 46, 1725, 4, 448),
        _geforce("rtx3060", 86, 28, 1777, 3, 360),
        Device("a10", 86, 72, 1695, 100 * KIB, 1536, 6 * MIB, 600, 125, 31.2),
        _geforce("rtx4090", 89, 128, 2520, 72, 1008),
        _geforce("rtx4080", 89, 76, 2505, 64, 717),
        _geforce("rtx4070", 89, 46, 2475, 36, 504),
        _geforce("rtx4060", 89, 24, 2460, 24, 272),
        _geforce("rtx5090", 120, 170, 2407, 96, 1792),
        _geforce("rtx5080", 120, 84, 2617, 64, 960),
        _geforce("rtx5070", 120, 48, 2512, 48, 672),
        _geforce("rtx5060", 120, 30, 2497, 32, 448),
        Device("rtx-pro-6000", 120, 188, 2617, 100 * KIB, 1536, 128 * MIB, 1792, 503.8, 126.0),
    ]
}

# The capabilities of GPUs that are too old, by how their names start.
_TOO_OLD = {
    r"k[48]0": 37,
    r"p100": 60,
    r"p40?|gtx10\d\d": 61,
    r"v100|titanv": 70,
    r"t4|titanrtx|(gtx16|rtx20)\d\d": 75,
}


def old_capability(spelling: str) -> int | None:
    """Of a GPU before sm_80, whose name is in lower case and has no spaces."""
    for pattern, capability in _TOO_OLD.items():
        if re.match(rf"(tesla)?({pattern})(?!\d)", spelling):
            return capability
    return None


def models_of(name: str, capability: int, sms: int) -> list[Device]:
    """The known GPUs of which this is a form, the closest first. Forms differ in their clocks and memory."""
    models = [
        known
        for known in DEVICES.values()
        if (known.capability, known.sms) == (capability, sms) and _words(known.name) <= _words(name)
    ]
    return sorted(models, key=lambda known: -len(known.name))


def nearest_known(name: str, capability: int, sms: int) -> Device:
    """The known GPU whose SMs are most like this one's. A GeForce has half its generation's tensor rate."""
    return min(
        DEVICES.values(),
        key=lambda known: (
            abs(known.capability - capability),
            _is_geforce(known.name) != _is_geforce(name),
            abs(known.sms - sms),
        ),
    )


def _is_geforce(name: str) -> bool:
    return "geforce" in name.lower() or re.fullmatch(r"rtx\d+", name) is not None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"rtx[ -]", "rtx", name.lower())))
