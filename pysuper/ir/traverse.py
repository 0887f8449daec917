"""Walks a kernel graph from some nodes back toward its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node


def nodes_of(graph: KernelGraph) -> list[Node]:
    return [graph.node(id) for id in range(len(graph))]


def reachable(nodes: Sequence[Node], starts: Iterable[int], stops: Callable[[int], bool]) -> list[int]:
    """Ascending. A node that `stops` the walk is among them, but its operands are not looked at."""
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        id = waiting.pop()
        fresh = set() if stops(id) else set(nodes[id].args) - seen
        seen |= fresh
        waiting += fresh
    return sorted(seen)


def between(nodes: Sequence[Node], inputs: Iterable[int], outputs: Iterable[int]) -> list[int]:
    """The nodes that make `outputs` from `inputs`, without the latter."""
    given = set(inputs)
    return [id for id in reachable(nodes, outputs, given.__contains__) if id not in given]


def excerpt(
    nodes: Sequence[Node], outputs: Sequence[int], cuts: Callable[[int], bool] = lambda _: False
) -> tuple[KernelGraph, list[int]]:
    """A graph of only these nodes, and the inputs and `cuts` that have become its inputs."""
    graph, ids, leaves = KernelGraph(), dict[int, int](), list[int]()
    for id in reachable(nodes, outputs, cuts):
        node = nodes[id]
        if cuts(id) or node.kind == "input":
            leaves.append(id)
            node = Node("input", node.dtype, node.shape, name=node.name)
        ids[id] = graph.add(replace(node, args=tuple(ids[arg] for arg in node.args)))
    for id in outputs:
        graph.mark_output(ids[id])
    return graph, leaves
