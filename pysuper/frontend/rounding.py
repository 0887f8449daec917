"""Keeps the rounding that a program looks at.

A float stands for a real number, so a cast to 16 bits only fixes a dtype. But `x - x.astype(np.float16)` is
written for its rounding. So a narrowing cast rounds if its result, perhaps moved about, is widened again,
compared, or made whole. It then rounds for all its users, so that a high and a low half add up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pysuper.frontend.facts import Facts, passed_on
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import PREDICATES, SCANS, Node
from pysuper.ir.recurrence import Recurrence
from pysuper.ir.reference import live_nodes
from pysuper.ir.specs import ROUNDINGS

HALVES = ("float16", "bfloat16")
_LOOKING = (*PREDICATES, *ROUNDINGS.values(), "cast", "floor", "ceil", "trunc", "rint", "floordiv", "mod")


def with_observed_rounding(graph: Graph, facts: Facts) -> Graph:
    """A copy that also lacks the dead nodes."""
    nodes = live_nodes(graph.kn)
    rounding = {
        id
        for id in _observed(nodes, graph.kn.outputs)
        if nodes[id].op == "cast" and nodes[id].dtype in HALVES and id not in facts.promotions
        if nodes[id].dtype not in facts.formats(id)
    }

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        if id not in rounding:
            return kn.add(node)
        return kn.add(replace(node, args=(kn.add(rounded_operand(kn, node)),)))

    return graph.pruned(add=add)


def _observed(nodes: Mapping[int, Node], outputs: Sequence[int]) -> set[int]:
    """The nodes whose values the program looks at. A state of a scan shows its first and its next values."""
    valued, looked_at = set(outputs), list[int]()  # a stand-in changes no value, so it looks at none
    sources = defaultdict[int, set[int]](set)
    for id, node in reversed(list(nodes.items())):
        if id not in valued:
            continue
        valued.update(node.args[:1] if node.op == "surrogate" else node.args)
        if node.kind == "map" and node.op in _LOOKING:
            looked_at += node.args
        sources[id].update(node.args[1:2] if node.kind == "last" else passed_on(node))
        for state, next in Recurrence.of(node).carries if node.kind in SCANS else ():
            sources[state] |= {next, *nodes[state].args}
    observed = set[int]()
    while looked_at:
        if (id := looked_at.pop()) not in observed:
            observed.add(id)
            looked_at += sources[id]
    return observed


def rounded_operand(kn: KernelGraph, cast: Node) -> Node:
    """What a cast to a float takes, once it rounds."""
    source = cast.args[0]
    if kn.node(source).dtype not in ROUNDINGS:
        source = kn.add(replace(cast, dtype="float32"))
    return Node("map", op=ROUNDINGS[cast.dtype], args=(source,), name=cast.name)
