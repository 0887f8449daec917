"""What each NumPy function means, in terms of the primitives or of other NumPy functions."""

from pysuper.frontend.rules import (
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    ufuncs,
    views,
)

__all__ = ["creation", "elementwise", "indexing", "joining", "products", "reductions", "ufuncs", "views"]
