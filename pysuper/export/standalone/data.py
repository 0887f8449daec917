"""Stands for what `export/python.py` writes at the top of a module."""

from typing import Any

PLANS: list[dict[str, Any]] = []  # for each target, as in its JSON
PLAN: dict[str, Any] = {}  # the first, for the arguments and constants, which all share
CUDA_MAJOR = 0  # of the compiler
KERNELS: dict[str, dict[str, str]] = {}  # by entry: its symbol, and its cubin and PTX, compressed
PAIR: dict[str, Any] = {}  # of a module that joins two passes, as `export/pairs.py` describes them
