"""A superoptimizer for tensor programs: a NumPy function in, verified CUDA out."""

from pysuper.arrays import spec
from pysuper.errors import Error
from pysuper.frontend import load, trace
from pysuper.graph import Graph
from pysuper.verify import equivalent

__all__ = ["Error", "Graph", "equivalent", "load", "spec", "trace"]
