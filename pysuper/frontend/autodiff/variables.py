"""Gives each differentiated argument a node of its own, and takes those nodes out again afterwards.

Nodes are hash-consed, so an argument may be the very node that the function also closes over, or that another
argument is. A new identity node tells the uses apart.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pysuper.frontend.dynamic.cases import SymbolicRecording
from pysuper.frontend.dynamic.numbers import number
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.graph import Graph
from pysuper.ir.records import Node
from pysuper.ir.traverse import nodes_of, reachable


def array_of(id: int) -> Traced:
    """A node of the graph that is being traced."""
    recording = current_recording()
    node = recording.kn.node(id)
    shape = node.shape
    if isinstance(recording, SymbolicRecording):
        shape = tuple(number(each, recording.guards) for each in recording.kn.extents[id])
    return Traced(recording.kn, id, shape, node.dtype)


def new_variable(x: Traced) -> Traced:
    known, variable = len(current_graph()), x
    while variable.id < known:
        variable = add_node(Node("map", op="stored", args=(variable.id,)), x.type)
    variable.is_array = not x.is_scalar
    return variable


def substituted(results: Sequence[Traced], changes: Mapping[int, int]) -> list[Traced]:
    """The same expressions, with other nodes in the place of some."""
    recording, nodes, ids = current_recording(), nodes_of(current_graph()), dict(changes)
    first = min(changes, default=len(nodes))
    for id in reachable(nodes, [each.id for each in results], lambda id: id <= first or id in changes):
        node = nodes[id]
        if id not in ids and any(arg in ids for arg in node.args):
            ids[id] = recording.add(replace(node, args=tuple(ids.get(arg, arg) for arg in node.args)))[0]
            if id in recording.facts.promotions:
                recording.facts.promotions.add(ids[id])
    return [array_of(ids.get(each.id, each.id)).handle(each.type) for each in results]


def inlined(graph: Graph, arguments: Sequence[Traced]) -> tuple[Traced, ...]:
    """A graph's outputs, as nodes of the one that is being traced. Its casts round no more than they did."""
    recording, ids = current_recording(), dict(zip(graph.kn.inputs, (x.id for x in arguments), strict=True))
    for id, node in enumerate(nodes_of(graph.kn)):
        if id not in ids:
            ids[id] = recording.add(replace(node, args=tuple(ids[arg] for arg in node.args)))[0]
            if node.op == "cast":
                recording.facts.promotions.add(ids[id])
    return tuple(array_of(ids[id]) for id in graph.kn.outputs)
