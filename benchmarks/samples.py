"""A few programs that together have every kind of kernel, for the checks of `make gpu`.

The large ones also come small, and are then searched for a GPU with a few SMs, so that they get the same kind
of kernel.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pysuper
from pysuper.devices import Device
from pysuper.ir.specs import Spec
from pysuper.runtime.executable import Executable

Array = Any
FEW_SMS = 4
INSTRUCTIONS = {
    "cp.async": r"cp\.async\.c[ag]",
    "mma": r"\bmma\.sync",
    "TMA load": r"cp\.async\.bulk\.tensor\.\dd\.shared",
    "TMA store": r"cp\.async\.bulk\.tensor\.\dd\.global",
    "ticket": r"atom\.acq_rel",
    "wgmma": r"wgmma\.mma_async",
}


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Array]
    inputs: Sequence[str]  # each is its dimensions; all are float16
    sizes: Mapping[str, tuple[int, int]]  # of each dimension: in full, and small
    in_place: bool = False  # whether the first input is written
    varying: str = ""  # the dimension that is a run-time size

    def search(self, device: Device, small: bool) -> pysuper.Result:
        extents: dict[str, Any] = {name: sizes[small] for name, sizes in self.sizes.items()}
        if self.varying:
            most = extents[self.varying]
            extents[self.varying] = pysuper.Dim(self.varying, most // 2 + 1, most)
        specs: list[Spec] = [
            pysuper.spec(tuple(extents[name] for name in each.split()), "float16") for each in self.inputs
        ]
        if self.in_place:
            specs[0] = pysuper.in_place(specs[0])
        shrinks = small and any(full != less for full, less in self.sizes.values())
        target = _with_few_sms(device) if shrinks else device
        return pysuper.superoptimize(self.function, *specs, target=target, measure=False, cache=False)

    def draw(self, small: bool) -> list[np.ndarray]:
        """The same on every call. A run-time size is a little short of its upper end."""
        extents = {name: sizes[small] for name, sizes in self.sizes.items()}
        if self.varying:
            extents[self.varying] -= 7
        rng = np.random.default_rng(0)
        shapes = [[extents[name] for name in each.split()] for each in self.inputs]
        return [(rng.standard_normal(shape, np.float32) / 4).astype(np.float16) for shape in shapes]


def _with_few_sms(device: Device) -> Device:
    share = FEW_SMS / device.sms
    return dataclasses.replace(
        device,
        sms=FEW_SMS,
        memory_gbps=share * device.memory_gbps,
        tensor_tflops=share * device.tensor_tflops,
        float32_tflops=share * device.float32_tflops,
    )


def features_of(executable: Executable) -> list[str]:
    """What its kernels really have, whatever the sample was meant for."""
    ptx = "".join(each.compiled.ptx for each in executable.binaries)
    kernels = [each.kernel for each in executable.binaries]
    found = {name: bool(re.search(pattern, ptx)) for name, pattern in INSTRUCTIONS.items()} | {
        "cluster": any(each.cluster > 1 for each in kernels),
        "persistent": any(each.persistent_blocks for each in kernels),
        "workspace": executable.workspace.nbytes > 0,
        "early launch": any(each.waits for each in kernels),
        "in place": bool(executable.written_inputs),
        "run-time size": bool(executable.dims),
    }
    return [name for name, is_there in found.items() if is_there]


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _product(x: Array, w: Array) -> Array:
    return x @ w.T


def _layers(x: Array, up: Array, down: Array) -> Array:
    return pysuper.stored(np.tanh(x @ up.T)) @ down.T


def _normalized_product(x: Array, gain: Array, w: Array) -> Array:
    return (x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * gain) @ w.T


def _attention(q: Array, k: Array, v: Array) -> Array:
    return _softmax(q @ k.transpose(0, 2, 1)) @ v


def _into_slice(table: Array, x: Array, w: Array) -> Array:
    """The slice's rows end inside a chunk of 16 bytes, whose rest must stay."""
    table[:, : w.shape[0]] = x @ w.T
    return table


SAMPLES = {
    "plain": Sample(_softmax, ["m n"], {"m": (4096, 37), "n": (1000, 1000)}),
    "pipeline": Sample(_product, ["m k", "n k"], {"m": (16, 16), "n": (4096, 4096), "k": (2048, 2048)}),
    "chain": Sample(_layers, ["m k", "n k", "k n"], {"m": (16, 16), "n": (1024, 1024), "k": (1024, 1024)}),
    "stream_k": Sample(_product, ["m k", "n k"], {"m": (16, 16), "n": (64, 64), "k": (32768, 32768)}),
    "warpgroups": Sample(_product, ["m k", "n k"], {"m": (4096, 768), "n": (4096, 512), "k": (512, 512)}),
    "scaled_operand": Sample(
        _normalized_product, ["m k", "k", "n k"], {"m": (4096, 512), "n": (2048, 512), "k": (1024, 512)}
    ),
    "attention": Sample(_attention, ["h n d"] * 3, {"h": (16, 2), "n": (1024, 512), "d": (64, 64)}),
    "in_place": Sample(
        _into_slice,
        ["m wide", "m k", "n k"],
        {"m": (4096, 512), "wide": (1024, 256), "n": (1020, 252), "k": (1024, 512)},
        in_place=True,
    ),
    "run_time_size": Sample(
        _product, ["m k", "n k"], {"m": (2048, 512), "n": (2048, 256), "k": (1024, 512)}, varying="m"
    ),
}
