"""Compiles Triton kernels, with no GPU, into Executables, to be run, counted and timed as ours are."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource

from pysuper.devices import Device
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.ir.kernel import Kernel, TensorMap
from pysuper.ir.plan import Slot
from pysuper.ir.records import Buffer
from pysuper.ir.specs import FULL_ALIGNMENT, numpy_dtype
from pysuper.report import counted
from pysuper.runtime.executable import Binary, Call, Executable
from pysuper.runtime.nvrtc import Compiled, read_resources

POINTERS = {"float16": "*fp16", "bfloat16": "*bf16", "float32": "*fp32", "int8": "*i8", "int32": "*i32"}
SWIZZLES = (0, 32, 64, 128)  # bytes, by the driver's numbers
UNUSED = "unused"  # a buffer for the scratch pointers that Triton adds to every kernel


@dataclass(frozen=True)
class Launch:
    kernel: Any  # its pointers are named after the function's arguments, `out`, or scratch
    blocks: int
    warps: int
    stages: int
    sizes: Mapping[str, int]
    boxes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of the arrays that it moves by TMA


@dataclass(frozen=True)
class Configuration:
    launches: Sequence[Launch]
    scratch: Mapping[str, int] = field(default_factory=dict)  # float32 elements, by name

    def __str__(self) -> str:
        first = self.launches[0]
        tiles = " ".join(
            f"{name}={size}" for name, size in first.sizes.items() if re.match("B.|SPAN|GROUP", name)
        )
        about = f"{tiles}, {counted(first.warps, 'warp')}, {counted(first.stages, 'stage')}"
        about += ", specialized" if first.sizes.get("SPECIALIZES") else ""
        return f"{about}, TMA" if first.boxes else about


def executable_of(configuration: Configuration, graph: Graph, device: Device) -> Executable:
    (output,) = graph.outputs
    slots = [Slot(each, "input") for each in graph.input_buffers]
    slots.append(Slot(Buffer("out", output.dtype, output.shape, output.strides), "output"))
    for name, count in {**configuration.scratch, UNUSED: 1}.items():
        slots.append(Slot(Buffer(name, "float32", (count,), (1,)), "workspace"))
    calls = [_call(each, [slot.buffer for slot in slots], device) for each in configuration.launches]
    return Executable(device.arch, "", tuple(slots), {}, tuple(calls))


def _call(launch: Launch, buffers: Sequence[Buffer], device: Device) -> Call:
    numbers = {buffer.name: number for number, buffer in enumerate(buffers)}
    arrays = [buffers[numbers[name]] for name in launch.kernel.arg_names if name not in launch.sizes]
    signature = {each.name: _type_of(each, launch) for each in arrays} | dict.fromkeys(
        launch.sizes, "constexpr"
    )
    pointers = [place for place, each in enumerate(arrays) if each.name not in launch.boxes]
    hints = {(place,): [["tt.divisibility", FULL_ALIGNMENT]] for place in pointers}
    compiled = triton.compile(
        ASTSource(launch.kernel, signature, dict(launch.sizes), hints),
        target=GPUTarget("cuda", device.capability, 32),
        options={"num_warps": launch.warps, "num_stages": launch.stages, "enable_fp_fusion": True},
    )
    metadata = compiled.metadata
    described = [place for place in range(len(arrays)) if place not in pointers]
    layouts = zip(described, metadata.tensordesc_meta or (), strict=True)
    maps = tuple(_tensor_map(place, arrays[place], layout) for place, layout in layouts)
    ptx, count = _with_maps_last(compiled.asm["ptx"], maps)
    slots = (*(numbers[each.name] for each in arrays), *[numbers[UNUSED]] * (count - len(arrays)))
    kernel = Kernel(
        metadata.name, "", device.arch, launch.blocks, 32 * metadata.num_warps, metadata.shared, slots, maps
    )
    return Call(Binary(kernel, "", _assembled(ptx, device)), slots)


def _type_of(buffer: Buffer, launch: Launch) -> str:
    pointer, box = POINTERS[buffer.dtype], launch.boxes.get(buffer.name)
    return f"tensordesc<{pointer[1:]}{list(box)}>" if box else pointer


def _tensor_map(argument: int, buffer: Buffer, layout: Mapping[str, Any]) -> TensorMap:
    strides = tuple(each * numpy_dtype(buffer.dtype).itemsize for each in buffer.strides)
    box, swizzle = tuple(layout["block_size"]), SWIZZLES[layout["swizzle"]]
    return TensorMap(argument, buffer.dtype, buffer.shape, strides, box, swizzle)


def _with_maps_last(ptx: str, maps: Sequence[TensorMap]) -> tuple[str, int]:
    """Gives the kernel the parameters that ours have: pointers, and then tensor maps. Counts the pointers.

    Triton passes a descriptor as its map, its shape and its strides. Only the map is ever read.
    """
    start = ptx.index("(", ptx.index(".entry")) + 1
    end = ptx.index(")", start)
    parameters, moved = ptx[start:end].split(","), []
    for each in maps:
        place = slice(each.argument, each.argument + 1 + 2 * len(each.shape))
        described, *dropped = parameters[place]
        if any(re.search(rf"\b{size.split()[-1]}\b", ptx[end:]) for size in dropped):
            raise Error("a Triton baseline reads the shape or strides of a tensor descriptor")
        parameters[place] = [f"\n\t.param .u64 array_{each.argument}"]
        moved.append(described)
    return ptx[:start] + ",".join([*parameters, *moved]) + ptx[end:], len(parameters)


def _assembled(ptx: str, device: Device) -> Compiled:
    """Triton keeps no log of ptxas, and its cubin has the parameters in another order."""
    arch = ptx.partition(".target")[2].split()[0].rstrip(",")
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        command = [get_ptxas(device.capability).path, "-v", f"-arch={arch}", source, "-o", cubin]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return Compiled(ptx, cubin.read_bytes(), read_resources(log))
