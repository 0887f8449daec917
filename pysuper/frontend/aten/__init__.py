"""PyTorch modules and `.pt2` files. Importing this imports torch."""

import logging
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch

from pysuper.errors import Error
from pysuper.frontend.aten import grouped_products as grouped_products  # these register their rules
from pysuper.frontend.aten import recurrent as recurrent
from pysuper.frontend.aten import scaled_products as scaled_products
from pysuper.frontend.aten.decompositions import first_line, simplified
from pysuper.frontend.aten.draws import asks_for_draws
from pysuper.frontend.aten.dynamic import module_cases, saved_cases
from pysuper.frontend.aten.grad_modes import detach_under_no_grad, following_grad_modes
from pysuper.frontend.aten.interpreter import Interpreter as Interpreter
from pysuper.frontend.aten.interpreter import tensors_of
from pysuper.frontend.aten.programs import empty_for, export, lowered, user_placeholders
from pysuper.frontend.aten.symbols import LEAST_TRACED as LEAST_TRACED
from pysuper.frontend.aten.symbols import Assumptions as Assumptions
from pysuper.frontend.aten.symbols import symbols_in as symbols_in
from pysuper.frontend.aten.views import hint
from pysuper.frontend.dynamic.cases import SymbolicRecording as SymbolicRecording
from pysuper.frontend.dynamic.cases import trace_cases as trace_cases
from pysuper.frontend.dynamic.guards import Guards as Guards
from pysuper.frontend.dynamic.numbers import SymInt as SymInt
from pysuper.frontend.dynamic.numbers import number as number
from pysuper.frontend.extents import maximum as maximum
from pysuper.frontend.extents import most as most
from pysuper.frontend.marks import with_opaque_outputs
from pysuper.frontend.recording import Recording
from pysuper.frontend.tracing import add_input as add_input
from pysuper.frontend.tracing import example_spec
from pysuper.graph import Graph
from pysuper.ir.dims import Dim
from pysuper.ir.dims import Size as Size
from pysuper.ir.specs import Spec, dims_of, row_major, spec
from pysuper.ir.specs import spec_at as spec_at


def trace_module(module: torch.nn.Module, examples: Sequence[Any]) -> Graph:
    """The module's weights become constants."""
    specs = [example_spec(str(at), each) for at, each in enumerate(examples)]
    dtypes = [  # a tensor keeps its own, since the spec of FP4 pairs has only bytes
        example.dtype if isinstance(example, torch.Tensor) else getattr(torch, each.dtype)
        for each, example in zip(specs, examples, strict=True)
    ]
    with following_grad_modes(module) as modes:
        if dims_of(specs):
            graph = module_cases(module, specs, dtypes)
        else:
            graph = _of_fixed_shapes(module, examples, specs, dtypes)
    return with_opaque_outputs(graph) if modes.hidden else graph


def _of_fixed_shapes(
    module: torch.nn.Module, examples: Sequence[Any], specs: list[Spec], dtypes: Sequence[torch.dtype]
) -> Graph:
    strides = [
        each.strides if isinstance(example, torch.Tensor) else row_major(each.shape)
        for each, example in zip(specs, examples, strict=True)
    ]
    tensors = [
        empty_for(module, each.shape, steps, dtype)
        for each, steps, dtype in zip(specs, strides, dtypes, strict=True)
    ]
    return graph_of(export(module, tensors), type(module).__name__, {}).pruned(specs)


def load(path: Path, sizes: Mapping[str, Any]) -> Graph:
    log = logging.getLogger("torch.export")  # it would print a traceback
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        was_disabled, log.disabled = log.disabled, True
        try:
            _check_archive(file)
            program = torch.export.load(file)
        except Exception as error:
            cause = error if isinstance(error, Error) else first_line(error)
            raise Error(f"it is not a whole file that torch.export.save wrote: {cause}") from error
        finally:
            log.disabled = was_disabled
    detach_under_no_grad(program)
    return graph_of(program, path.stem, sizes, may_take_key=True)


def _check_archive(file: BinaryIO) -> None:
    """PyTorch reads no checksums, so it would take damaged weights. It can be told to write them as 0."""
    with zipfile.ZipFile(file) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise Error("it is a checkpoint of torch.save; load the model, and export it")
        if any(each.CRC for each in archive.infolist()) and (damaged := archive.testzip()):
            raise Error(f"its part {damaged} is damaged")
    file.seek(0)


def graph_of(
    program: torch.export.ExportedProgram, name: str, sizes: Mapping[str, Any], *, may_take_key: bool = False
) -> Graph:
    """`sizes` gives dynamic inputs their shapes, by name. Otherwise they keep those of the export."""
    simple = simplified(program)
    known = simple.graph_signature.user_inputs
    if unknown := sizes.keys() - set(known):
        raise Error(f"there is no input {unknown.pop()}; there are {', '.join(map(str, known))}")
    specs = [
        _spec(node.name, node.meta["val"], sizes) for node in user_placeholders(simple) if tensors_of(node)
    ]
    if may_take_key and asks_for_draws(simple.graph):
        specs.append(spec((), "int64"))
    if not dims_of(specs):
        return lowered(simple, name, specs, Recording())
    return saved_cases(program, simple, name, specs)


def _spec(name: str, example: torch.Tensor, sizes: Mapping[str, Any]) -> Spec:
    exported = list(map(hint, example.shape))
    try:
        found = spec(sizes.get(name, exported), example.dtype)
    except Error as error:
        raise Error(f"input {name}: {error}") from None
    fixed = {dim: each for dim, each in enumerate(example.shape) if isinstance(each, int)}
    if len(found.shape) != example.ndim or any(found.declared[dim] != each for dim, each in fixed.items()):
        given = tuple(each.name if isinstance(each, Dim) else each for each in found.declared)
        raise Error(f"input {name} was exported with shape {tuple(example.shape)}, not {given}")
    return found
