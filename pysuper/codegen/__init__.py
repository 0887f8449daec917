"""The code generator: a launch of block programs in, one CUDA kernel out. See docs/codegen.md."""

from pysuper.codegen.errors import Unsupported
from pysuper.codegen.headers import prelude
from pysuper.codegen.kernel import generate
from pysuper.codegen.precision import needs_exact_intermediates

__all__ = ["Unsupported", "generate", "needs_exact_intermediates", "prelude"]
