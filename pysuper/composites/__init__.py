"""Named pieces of a graph, superoptimized as a unit or handed to other code. See docs/composites.md."""

from pysuper.composites.binding import CudaKernel, bind_composite
from pysuper.composites.matching import merge_composite

__all__ = ["CudaKernel", "bind_composite", "merge_composite"]
