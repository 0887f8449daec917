"""Modules and `.pt2` files with Dims. Each guard that PyTorch noted becomes one of pysuper's."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from pysuper.errors import Error
from pysuper.frontend.aten.decompositions import simplified
from pysuper.frontend.aten.following import following_forward
from pysuper.frontend.aten.interpreter import tensors_of
from pysuper.frontend.aten.programs import empty_for, export, lowered, user_inputs, user_placeholders
from pysuper.frontend.aten.symbols import LEAST_TRACED, Assumptions, symbols_in
from pysuper.frontend.dynamic.cases import SymbolicRecording, trace_cases
from pysuper.frontend.dynamic.guards import Guards
from pysuper.frontend.dynamic.numbers import SymInt, number
from pysuper.frontend.extents import maximum, most
from pysuper.graph import Graph
from pysuper.ir.dims import Size
from pysuper.ir.specs import Spec, dims_of, row_major, spec_at

MOST_EXPORTS = 256  # of a module that needs a Dim as a plain number
_Export = tuple[torch.export.ExportedProgram, Assumptions]


def module_cases(module: torch.nn.Module, specs: Sequence[Spec], dtypes: Sequence[torch.dtype]) -> Graph:
    """The module is exported once for each path that it takes."""
    exports: list[_Export] = []
    return trace_cases(
        dims_of(specs), lambda guards: _case(module, specs, dtypes, guards, exports), MOST_EXPORTS
    )


def _case(
    module: torch.nn.Module,
    specs: Sequence[Spec],
    dtypes: Sequence[torch.dtype],
    guards: Guards,
    exports: list[_Export],
) -> Graph:
    shapes = [_extents(each, guards) for each in specs]
    for program, assumptions in exports:
        if not assumptions.violation(shapes):
            return lowered(program, type(module).__name__, specs, SymbolicRecording(guards))
    largest = [spec_at(each, {dim.name: dim.high for dim in guards.dims}) for each in specs]
    tensors = [
        empty_for(module, each.shape, row_major(each.shape), dtype)
        for each, dtype in zip(largest, dtypes, strict=True)
    ]
    varying = [[dim for dim, extent in enumerate(shape) if isinstance(extent, SymInt)] for shape in shapes]
    with following_forward(module):
        program = simplified(export(module, tensors, varying))
    fakes = user_inputs(program)
    for shape, fake in zip(shapes, fakes, strict=True):
        for extent, traced in zip(shape, fake.shape, strict=True):
            if not symbols_in(traced) and most(extent) >= LEAST_TRACED:
                operator.index(extent)  # the module has made it a plain number, as `range` does
    exports.insert(0, (program, Assumptions(fakes)))
    if violation := exports[0][1].violation(shapes):
        raise Error(f"torch.export needs {violation}")
    return lowered(program, type(module).__name__, specs, SymbolicRecording(guards))


def _extents(example: Spec, guards: Guards) -> tuple[Any, ...]:
    return tuple(number(each, guards) for each in example.sizes) or example.shape


def saved_cases(
    program: torch.export.ExportedProgram,
    simple: torch.export.ExportedProgram,
    name: str,
    specs: Sequence[Spec],
) -> Graph:
    """`simple` is the program, simplified."""
    assumptions = Assumptions(fakes := user_inputs(simple))
    check_guards = getattr(program.module(), "_guards_fn", None)  # since PyTorch 2.9

    def case(guards: Guards) -> Graph:
        """As in PyTorch, an export whose sizes may be 2 is taken to hold at 0 and 1."""
        traced = {dim.name: maximum(number(Size.of(dim.name), guards), LEAST_TRACED) for dim in guards.dims}
        shapes = [[size.at(traced) for size in each.sizes] or each.shape for each in specs[: len(fakes)]]
        if violation := assumptions.violation(shapes):
            raise Error(f"the export needs {violation}")
        if check_guards:
            _check_saved_guards(check_guards, user_placeholders(simple), shapes)
        return lowered(simple, name, specs, SymbolicRecording(guards))

    return trace_cases(dims_of(specs), case)


def _check_saved_guards(
    check: Callable[..., None], inputs: Sequence[torch.fx.Node], shapes: Sequence[Sequence[Any]]
) -> None:
    """A file keeps its guards as code, which asks the arguments for their sizes."""
    stand_ins = (
        SimpleNamespace(size=lambda shape=shape: shape, stride=partial(row_major, shape), storage_offset=int)
        for shape in shapes
    )
    try:
        check(*(next(stand_ins) if tensors_of(node) else node.meta["val"] for node in inputs))
    except AssertionError as error:
        raise Error(f"the export needs {str(error).removeprefix('Guard failed: ')}") from None
