"""A superoptimizer for tensor programs: a NumPy function in, verified CUDA out."""

from pysuper.errors import Error

__all__ = ["Error"]
