"""pysuper inside PyTorch: the `torch.compile` back end, and results as custom operators."""

from pysuper.pytorch.compiler import FallbackWarning, backend
from pysuper.pytorch.operators import custom_op

__all__ = ["FallbackWarning", "backend", "custom_op"]
