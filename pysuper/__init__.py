"""A superoptimizer for tensor programs: a NumPy function in, verified CUDA out."""

from pysuper.arrays import spec
from pysuper.errors import Error
from pysuper.frontend import load, trace
from pysuper.graph import Graph

__all__ = ["Error", "Graph", "load", "spec", "trace"]
