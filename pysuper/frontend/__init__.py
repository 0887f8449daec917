"""From the user's program to a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pysuper.errors import Error
from pysuper.frontend.tracing import example_spec, trace
from pysuper.graph import Graph

__all__ = ["as_graph", "load", "trace"]


def load(path: str | PathLike[str]) -> Graph:
    """Opens a graph that `graph.save` wrote."""
    if not isinstance(path, str | PathLike):
        raise Error(f"expected the path of a graph file, not {type(path).__name__}")
    try:
        return Graph.from_json(Path(path).read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None


def as_graph(program: Callable[..., Any] | Graph, examples: Sequence[Any] = ()) -> Graph:
    """Traces a function. A graph must fit the examples, if any, and takes their strides and alignment."""
    if not isinstance(program, Graph):
        return trace(program, *examples)
    if not len(examples):
        return program
    program.check_count(len(examples))
    specs = []
    for (name, wanted), example in zip(program.inputs.items(), examples, strict=True):
        specs.append(given := example_spec(name, example))
        if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
            raise Error(f"{program.name}: argument {name} must be {wanted}, not {given}")
    if specs == list(program.inputs.values()):
        return program
    return program.pruned(specs)
