"""From a user's function, module or graph to its joint graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from pysuper.errors import Error
from pysuper.frontend import fitted, trace
from pysuper.frontend.autodiff import Arguments, argument_numbers, check_parameters
from pysuper.frontend.autodiff.joint import Joint, joint_graph
from pysuper.graph import Graph
from pysuper.ir.specs import is_float


def joint_of(
    program: Graph | Callable[..., Any], examples: Sequence[Any], argnums: Arguments | None, parameters: bool
) -> tuple[Joint, tuple[Any, ...]]:
    """Also gives the examples, with any parameters after them."""
    check_parameters(program, parameters)
    count = len(examples)
    if parameters:
        graph, examples = import_module("pysuper.frontend.autodiff.modules").with_parameters(
            program, examples
        )
    else:
        graph = fitted(program, examples) if isinstance(program, Graph) else trace(program, *examples)
        count = len(graph.inputs)
    if graph.dims:
        raise Error(f"{graph.name} has Dims, and a pair of passes needs fixed shapes; use pysuper.vjp")
    buffers = graph.input_buffers
    floats = [at for at, each in enumerate(buffers) if is_float(each.dtype) and not each.by_value]
    variables = floats
    if argnums is not None:
        variables = argument_numbers(graph.name, list(graph.inputs), argnums, count)
        variables = list(dict.fromkeys([*variables, *range(count, len(buffers))]))
    for at in (each for each in variables if each not in floats):
        raise Error(
            f"argument {buffers[at].name} of {graph.name} is no array of floats, so it has no gradient"
        )
    outputs = enumerate(map(graph.kn.node, graph.kn.outputs))
    results = [at for at, node in outputs if is_float(node.dtype) and node.kind != "update"]
    if not (variables and results):
        raise Error(f"{graph.name} needs a float argument and a float result to have a backward pass")
    return joint_graph(graph, variables, results), tuple(examples)
