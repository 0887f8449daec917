"""Runs PTX on the CPU, finds its races and other defects, and counts its work."""

from pysuper.sim.counters import BlockCounters, Counters
from pysuper.sim.executor import Fault, launch
from pysuper.sim.tensor_map import TensorMap

__all__ = ["BlockCounters", "Counters", "Fault", "TensorMap", "launch"]
