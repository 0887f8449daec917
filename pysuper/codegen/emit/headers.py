"""The device headers that kernels are compiled after."""

import functools
import re
from collections.abc import Iterable
from importlib import resources

from pysuper.codegen.mma.wgmma_instruction import Instruction
from pysuper.ir.kernel import Kernel

# Each comes after those that it includes.
_HEADERS = (
    "base",
    "math",
    "integer",
    "random",
    "trigonometry",
    "float8",
    "pack",
    "pair",
    "global",
    "atomic",
    "stream_k",
    "gaps",
    "shared",
    "sort",
    "cluster",
    "window",
    "copy",
    "mma",
    "bulk",
    "wgmma",
    "scaled_mma",
    "tensor_memory",
    "tcgen05",
)
_INCLUDE = re.compile(r'^#include "(\w+)\.cuh"\n+', re.MULTILINE)
_FUNCTION = re.compile(r"^PS_DEVICE [^(]*?(\w+)\(", re.MULTILINE)


@functools.cache
def _header(name: str) -> str:
    path = resources.files("pysuper.codegen").joinpath("device").joinpath(f"{name}.cuh")
    return path.read_text(encoding="utf-8").replace("#pragma once\n", "")


def prelude(kernels: Iterable[Kernel]) -> str:
    """The headers that define what these kernels call, as one text that needs no other file."""
    called = {name for kernel in kernels for name in re.findall(r"ps::(?:\w+::)?(\w+)", kernel.source)}
    wanted = {"base"}
    for name in reversed(_HEADERS):
        if name in wanted or called.intersection(_FUNCTION.findall(_header(name))):
            wanted.update([name, *_INCLUDE.findall(_header(name))])
    texts = [_INCLUDE.sub("", _header(name)) for name in _HEADERS if name in wanted]
    if instructions := [each.definition for each in map(Instruction.named, sorted(called)) if each]:
        texts += ["namespace ps {\n", *instructions, "}  // namespace ps\n"]
    return "".join(f"{text}\n" for text in texts)
