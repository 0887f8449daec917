"""What each NumPy function means, in terms of the primitives or of other NumPy functions."""

from pysuper.frontend.rules import (  # noqa: F401
    assignment,
    creation,
    elementwise,
    indexing,
    joining,
    ordering,
    products,
    reductions,
    scattering,
    solving,
    ufuncs,
    views,
)
