"""What is fuzzed. Each target takes any bytes, and may raise `pysuper.Error` and nothing else."""

import contextlib
import re

import numpy as np

import pysuper
from pysuper import sim

SMALL = 4096  # elements of a tensor that is worth evaluating
ENTRY = re.compile(r"\.entry\s+(\w+)\s*\(([^)]*)\)")
BLOCK = re.compile(r"\.(?:reqntid|maxntid)\s+(\d{1,3})\b")


def ptx(data):
    """Each pointer is an allocation of its own, so the sanitizer sees any access beside it."""
    text = data.decode(errors="replace")
    threads = int(found[1]) if (found := BLOCK.search(text)) else 64
    for entry, parameters in ENTRY.findall(text)[:3] or [("k", "")]:
        arguments = [_argument(each) for each in parameters.split(",")[:16] if each.strip()]
        with contextlib.suppress(pysuper.Error):
            sim.launch(text, entry, 2, threads, arguments, 48 * 1024, threads=1, instruction_limit=5000)


def _argument(declaration):
    if "[128]" in declaration:
        return sim.TensorMap(np.ones((128, 64), np.float16), "float16", (128, 64), (128, 2), (64, 64), 128)
    return np.ones(16384, np.int32) if re.search(r"\.[usb]64", declaration) else np.int32(64)


TARGETS = {"ptx": ptx}
