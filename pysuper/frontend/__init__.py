"""From the user's program to a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pysuper.errors import Error
from pysuper.frontend.tracing import example_spec, trace_function
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir.dims import Dim
from pysuper.ir.specs import Spec, dims_of, is_instance
from pysuper.support import json_text
from pysuper.support.files import check_regular
from pysuper.support.host_memory import needing_memory

__all__ = ["as_graph", "load", "trace"]

Sizes = Mapping[str, int | Dim | Sequence[int | Dim]]
# By suffix: the module that reads such a file, and the optional package that it needs.
READERS = {".onnx": ("pysuper.frontend.onnx", "onnx"), ".pt2": ("pysuper.frontend.aten", "torch")}


def trace(function: Callable[..., Any], *examples: Any) -> Graph:
    """The graph of a NumPy function or a torch module, for arguments like `examples`: arrays or specs."""
    if is_instance(function, "pysuper.result", "Result"):
        raise Error(
            "this is the result of a search, not a program; pass the function or graph that it came from"
        )
    if is_instance(function, "torch.nn", "Module"):
        if any(isinstance(each, Spec) and (each.in_place or each.by_value) for each in examples):
            raise Error("in_place and scalar mark the arguments of a NumPy function, not of a torch module")
        return import_module("pysuper.frontend.aten").trace_module(function, examples)
    return trace_function(function, examples)


def load(path: Path, sizes: Sizes | None = None) -> Graph:
    """Opens a graph that `graph.save` wrote, or a model.

    Args:
        sizes: By name, the number or the `Dim` that a symbolic dimension stands for, or an input's shape.
    """
    try:
        with needing_memory("loading it", advice="split it"):
            return _read(path, sizes or {})
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _read(path: Path, sizes: Sizes) -> Graph:
    if path.suffix.lower() in READERS:
        reader, package = READERS[path.suffix.lower()]
        if not find_spec(package):
            raise Error(f"reading it needs {package}; run: pip install 'pysuper[{package}]'")
        check_regular(path)
        return import_module(reader).load(path, sizes)
    if (contents := json_text.read(path)).startswith(b"PK"):
        raise Error("it is a zip archive, not a graph; a PyTorch model must be exported, and end in .pt2")
    return narrowed(Graph.from_json(contents), sizes)


def narrowed(graph: Graph, sizes: Sizes) -> Graph:
    """With a number or a narrower range for some of its Dims. With numbers for all, it has fixed shapes."""
    if not isinstance(graph, DynamicGraph):
        shapes = {name: each.shape for name, each in graph.inputs.items()}
        if differing := [name for name, shape in sizes.items() if shapes.get(name) != shape]:
            raise Error(f"{differing[0]} cannot be set, as the graph is fixed: {graph!r}")
        return graph
    dims = {dim.name: dim for dim in graph.dims}
    for name, wanted in sizes.items():
        if name not in dims:
            raise Error(f"{name} is not one of the Dims of {graph!r}")
        low, high = (wanted.low, wanted.high) if isinstance(wanted, Dim) else (wanted, wanted)
        narrow, own = Dim(name, low, high), dims[name]  # type: ignore[arg-type]
        if not own.low <= narrow.low <= narrow.high <= own.high:
            raise Error(f"{graph.name} was traced for {own}, not for {narrow}; trace it again")
        dims[name] = narrow
    if sizes.keys() == dims.keys() and not any(isinstance(each, Dim) for each in sizes.values()):
        return graph.at({name: dim.low for name, dim in dims.items()})
    return graph.within(list(dims.values())) if sizes else graph


def _with_dims_fitted(graph: DynamicGraph, specs: list[Spec]) -> Graph:
    """Arrays of any size in its ranges leave it its Dims. Specs with Dims may narrow them."""
    if dims := dims_of(specs):
        narrow = narrowed(graph, {dim.name: dim for dim in dims})
        wanted = list(narrow.inputs.values())
    else:
        narrow, sizes = graph, graph.sizes_of([each.shape for each in specs])
        wanted = list(graph.at(sizes).inputs.values())
    for name, own, given in zip(graph.inputs, wanted, specs, strict=True):
        if (given.sizes or given.shape, given.dtype) != (own.sizes or own.shape, own.dtype):
            raise Error(f"{graph.name}: argument {name} must be {own}, not {given}")
        varies = graph.inputs[name].sizes
        if varies and ((given.keeps_strides != own.keeps_strides and dims) or not _has_strides(given, own)):
            raise Error(f"{graph.name}: argument {name} was traced with other strides; trace it again")
    layouts = [
        replace(own, alignment=given.alignment) if own.sizes else given
        for own, given in zip(narrow.inputs.values(), specs, strict=True)
    ]
    return narrow.pruned(layouts)


def _has_strides(given: Spec, wanted: Spec) -> bool:
    pairs = zip(given.shape, given.strides, wanted.strides, strict=True)
    return 0 in given.shape or all(extent == 1 or a == b for extent, a, b in pairs)


def _check_marks(graph: Graph, position: int, given: Spec) -> None:
    """An example cannot change how a graph takes its argument."""
    kn, id = graph.kn, graph.kn.inputs[position]
    is_written = any(each != id and kn.memory_of(each) == id for each in kn.outputs)
    if (given.in_place, given.by_value) != (is_written, position in graph.scalars):
        raise Error(f"{graph.name} was not traced with such a mark on {kn.node(id).name}; trace it again")


def as_graph(program: Callable[..., Any] | Graph, examples: Sequence[Any] = ()) -> Graph:
    """What to search: a function's trace or a fitted graph, without marks."""
    return (
        fitted(program, examples) if isinstance(program, Graph) else trace(program, *examples)
    ).without_marks()


def fitted(program: Graph, examples: Sequence[Any]) -> Graph:
    """It must fit the examples, if any, and takes their strides and alignment."""
    program = program.frozen()
    if not len(examples):
        return program
    program.check_count(len(examples))
    specs = [example_spec(*each) for each in zip(program.inputs, examples, strict=True)]
    for position, given in enumerate(specs):
        if given.in_place or given.by_value:
            _check_marks(program, position, given)
    if isinstance(program, DynamicGraph):
        return _with_dims_fitted(program, specs)
    for (name, wanted), given in zip(program.inputs.items(), specs, strict=True):
        if (given.shape, given.dtype, given.sizes) != (wanted.shape, wanted.dtype, ()):
            raise Error(f"{program.name}: argument {name} must be {wanted}, not {given}")
    if specs == list(program.inputs.values()):
        return program
    return program.pruned(specs)
