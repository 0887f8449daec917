"""Compiles a Triton kernel with no GPU, and launches it in the executor as Triton's launcher would."""

from dataclasses import dataclass

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon import GluonASTSource

from pysuper import sim

TYPES = {
    "float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5", "int8": "i8", "uint8": "u8", "int16": "i16", "int32": "i32", "int64": "i64",
}  # fmt: skip


@dataclass
class Tiled:
    """An argument that the kernel takes as a tensor descriptor."""

    array: np.ndarray
    block: tuple
    layout: object = None  # in shared memory, for Gluon


def type_of(value):
    if isinstance(value, Tiled):
        layout = f",{value.layout!r}" if value.layout else ""
        return f"tensordesc<{TYPES[value.array.dtype.name]}{list(value.block)}{layout}>"
    return "*" * isinstance(value, np.ndarray) + TYPES[value.dtype.name]


def is_aligned(value):
    return isinstance(value, np.ndarray) or (isinstance(value, np.integer) and value % 16 == 0)


class Compiled:
    def __init__(self, kernel, arguments, capability=80, options=None, **constants):
        signature = dict(zip(kernel.arg_names, map(type_of, arguments), strict=False))
        signature |= dict.fromkeys(constants, "constexpr")
        hints = {(at,): [["tt.divisibility", 16]] for at, value in enumerate(arguments) if is_aligned(value)}
        source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, constants, hints)
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
        self.ptx, self.metadata, self.arguments = compiled.asm["ptx"], compiled.metadata, arguments

    def launch(self, grid, ptx=None, **keywords):
        metadata = self.metadata
        grid = (grid[0] * metadata.num_ctas, *grid[1:])
        scratch = np.zeros(np.prod(grid) * metadata.global_scratch_size, np.uint8)
        arguments = [*self.expanded(), scratch, None]
        threads, cluster = 32 * metadata.num_warps, metadata.num_ctas
        return sim.launch(
            ptx or self.ptx,
            metadata.name,
            grid,
            threads,
            arguments,
            metadata.shared,
            cluster=cluster,
            **keywords,
        )

    def expanded(self):
        layouts = iter(self.metadata.tensordesc_meta or ())
        for value in self.arguments:
            if not isinstance(value, Tiled):
                yield value
                continue
            array, layout = value.array, next(layouts)
            swizzle = (0, 32, 64, 128)[layout["swizzle"]]
            yield sim.TensorMap(array, array.dtype, array.shape, array.strides, layout["block_size"], swizzle)
            yield from map(np.int32, array.shape)
            yield from (np.int64(stride // array.itemsize) for stride in array.strides)
