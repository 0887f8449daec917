"""Rewrites of scans: what leaves or enters a loop, and the forms of a step that is linear in its state."""

from pysuper.rewrites.scans.chunks import ChunkedScans
from pysuper.rewrites.scans.motion import HoistedWork, SunkReads
from pysuper.rewrites.scans.parallel import ParallelScans
from pysuper.rewrites.scans.trees import TreeScans
from pysuper.rewrites.scans.unrolling import AllUnrolled, UnrolledScans

__all__ = [
    "AllUnrolled",
    "ChunkedScans",
    "HoistedWork",
    "ParallelScans",
    "SunkReads",
    "TreeScans",
    "UnrolledScans",
]
