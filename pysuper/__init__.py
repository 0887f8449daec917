"""A superoptimizer for tensor programs: a NumPy function in, verified CUDA out."""

from importlib.util import find_spec as _find_spec

if not _find_spec("pysuper.ir._core"):
    raise ImportError(
        f"the pysuper in {__path__[0]} has no compiled engine. If that is a checkout, it hides any installed "
        "pysuper: run Python from another folder, or build it in place with `make build`"
    )

from pysuper import draw as visualizer  # Mirage's name for it
from pysuper import mirage, ops, sim
from pysuper.composites import CudaKernel, bind_composite, merge_composite
from pysuper.devices import Device
from pysuper.driver import Tuner, estimate, finalists, superoptimize
from pysuper.driver.pairs import Pair, forward_and_backward
from pysuper.errors import Error
from pysuper.frontend import trace
from pysuper.frontend.autodiff import grad, value_and_grad, vjp
from pysuper.frontend.marks import detach
from pysuper.frontend.scanning import scan
from pysuper.frontend.storing import stored
from pysuper.graph import Graph
from pysuper.ir.dims import Dim
from pysuper.ir.specs import in_place, scalar, spec
from pysuper.loading import load
from pysuper.mirage import *  # noqa: F403
from pysuper.ops import random
from pysuper.report import Report
from pysuper.result import Finalists, Result, export_together
from pysuper.verify import equivalent
from pysuper.version import __version__

__all__ = [
    "CudaKernel",
    "Device",
    "Dim",
    "Error",
    "Finalists",
    "Graph",
    "Pair",
    "Report",
    "Result",
    "Tuner",
    "__version__",
    "bind_composite",
    "detach",
    "equivalent",
    "estimate",
    "export_together",
    "finalists",
    "forward_and_backward",
    "grad",
    "in_place",
    "load",
    "merge_composite",
    "ops",
    "random",
    "scalar",
    "scan",
    "sim",
    "spec",
    "stored",
    "superoptimize",
    "trace",
    "value_and_grad",
    "visualizer",
    "vjp",
]
__all__ += mirage.__all__
