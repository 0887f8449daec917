"""Gets PTX from NVRTC, nvcc and Triton while the tests run, so that other compilers vouch for it."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from pysuper import sim
from pysuper.runtime.nvrtc import compile_cuda

KERNELS = Path(__file__).parent / "kernels"


@functools.cache
def nvrtc(source, arch="sm_80"):
    return compile_cuda(source, arch).ptx


def nvrtc_file(name, arch="sm_80"):
    return nvrtc((KERNELS / name).read_text(), arch)


@functools.cache
def nvcc_file(name, arch="sm_80", *options):
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder) / "out.ptx"
        virtual = arch.replace("sm", "compute")
        command = ["nvcc", "-std=c++17", f"-arch={virtual}", *options, "-ptx", KERNELS / name, "-o", ptx]
        subprocess.run(
            command, check=True, env=os.environ | {"LD_PRELOAD": ""}
        )  # nvcc crashes in a sanitizer
        return ptx.read_text()


def handwritten(body):
    """A module around the body of the kernel `k`, whose one argument is in the register `out`."""
    return (
        ".version 8.0\n.target sm_90a\n.address_size 64\n"
        ".visible .entry k(.param .u64 pointer) {\n"
        ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .b64 %d<8>, out;"
        f"ld.param.u64 out, [pointer];\n{body}\nret; }}"
    )


def edited(ptx, old, new="", occurrence=None):
    """Replaces every `old`, or only the given one of them."""
    pieces = ptx.split(old)
    assert len(pieces) > 1, f"the PTX has no {old}"
    if occurrence is None:
        return new.join(pieces)
    cut = range(1, len(pieces))[occurrence]
    return old.join(pieces[:cut]) + new + old.join(pieces[cut:])


def small_integers(seed, shape, dtype, bound=3):
    """Their products and sums are exact in every format, so a result can be compared for equality."""
    return np.random.default_rng(seed).integers(-bound, bound + 1, shape).astype(dtype)


def fault_of(*arguments, **keywords):
    try:
        sim.launch(*arguments, **keywords)
    except sim.Fault as fault:
        return fault.kind
    return None
