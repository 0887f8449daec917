"""Marks: nodes that equal their first operand, and say only where its gradient goes.

A graph holds values, so `x * x.detach()` would be `x * x` in it, and a ReLU any other maximum. A mark keeps
the difference for reverse mode, in a saved graph too. `Graph.without_marks` takes them out before a search.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pysuper.errors import Error
from pysuper.frontend.primitives import broadcast, promote
from pysuper.frontend.traced import Traced, add_node
from pysuper.graph import Graph
from pysuper.ir.records import Node
from pysuper.ir.specs import is_array, is_float
from pysuper.ir.symbolic import empty_like
from pysuper.ir.traverse import nodes_of


def detach(x: Any) -> Any:
    """`x`, as a constant to `grad`: no gradient passes through it. On a plain array it returns the array."""
    if not (isinstance(x, Traced | int | float) or is_array(x)):
        raise Error(f"detach takes one array, not {type(x).__name__}; call it on each")
    return _marked("detach", x) if has_gradient(x) else x


def surrogate(x: Any, stand_in: Any) -> Any:
    """The value of `x`, with the gradient of `stand_in`."""
    return _marked("surrogate", x, broadcast(promote(stand_in, x.type), x.shape)) if has_gradient(x) else x


def opaque(x: Any) -> Any:
    """`x`, which it is an error to differentiate."""
    return _marked("opaque", x) if has_gradient(x) else x


def has_gradient(x: Any) -> bool:
    return isinstance(x, Traced) and is_float(x.type)


def _marked(op: str, x: Traced, *others: Traced) -> Traced:
    result = add_node(Node("map", op=op, args=tuple(each.id for each in (x, *others))), x.type)
    result.is_array = not x.is_scalar
    return result


def with_opaque_outputs(graph: Graph) -> Graph:
    """For a graph that does not say all that autograd would do. Its nodes keep their ids."""

    def marked(case: Graph) -> Graph:
        kn, nodes = empty_like(case.kn), nodes_of(case.kn)
        for node in nodes:
            kn.add(node)
        for id, layout in zip(case.kn.outputs, case.kn.output_buffers, strict=True):
            is_marked = is_float(nodes[id].dtype) and nodes[id].kind != "update"
            kn.mark_output(kn.add(Node("map", op="opaque", args=(id,))) if is_marked else id, layout)
        return replace(case, kn=kn)

    return graph.with_each_case(marked)
