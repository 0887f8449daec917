"""One of Dynamo's graphs for a bucket of sizes, and for any value of its float arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from pysuper.driver import Options
from pysuper.errors import Error
from pysuper.frontend.aten.decompositions import simplified
from pysuper.frontend.aten.layouts import fake_like
from pysuper.frontend.aten.programs import export, user_inputs
from pysuper.frontend.aten.symbols import Assumptions, Symbols
from pysuper.pytorch.captured import Captured
from pysuper.pytorch.numbers import bucket_dims
from pysuper.pytorch.outputs import Computation, Outputs, split
from pysuper.pytorch.program import Partitioned


def exported(
    computation: Computation, tensors: Sequence[torch.Tensor], varying: Sequence[Sequence[int]] = ()
) -> torch.export.ExportedProgram:
    with torch.inference_mode(False), torch.no_grad():
        with FakeTensorMode():
            fakes = list(map(fake_like, tensors))
        program = export(computation, fakes, varying)
        if cause := computation.modes.hidden:
            raise Error(f"this call needs gradients, and the function has {cause}")
        return simplified(program)


class Bucketed:
    """PyTorch traces it twice, for its aliases and for its operators. It serves where both traces hold."""

    def __init__(
        self,
        captured: Captured,
        tensors: Sequence[torch.Tensor],
        options: Options,
        fall_back: Callable[[str], None],
    ) -> None:
        computation, self._outputs, self._aliasing = split(captured, tensors)
        if computation.recorded and any(captured.varying.dims):
            raise Error("it needs gradients")
        program = exported(computation, tensors, captured.varying.dims)
        self._assumptions = Assumptions(user_inputs(program))
        symbols = self._assumptions.bound([each.shape for each in tensors])
        self._dims = bucket_dims(self._assumptions, symbols)
        self.program = Partitioned(
            program, options, fall_back, self._dims, symbols, captured.scalar_tensors, computation.recorded
        )

    def at(self, tensors: Sequence[torch.Tensor]) -> tuple[Callable[..., Any], Outputs] | None:
        """None if it does not serve such tensors."""
        aliasing, symbols = _symbols(self._aliasing, tensors), _symbols(self._assumptions, tensors)
        if aliasing is None or symbols is None:
            return None
        if not all(dim.low <= symbols[symbol] <= dim.high for symbol, dim in self._dims.items()):
            return None
        return partial(self.program.run, self.program.numbers.sizes_at(symbols)), self._outputs.at(aliasing)


def _symbols(assumptions: Assumptions, tensors: Sequence[torch.Tensor]) -> Symbols | None:
    layouts = [each.shape for each in tensors], [each.stride() for each in tensors]
    return None if assumptions.violation(*layouts) else assumptions.bound(*layouts)
