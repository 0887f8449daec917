"""Stores a value now and then in a chain whose every link reads the one before it at several places.

A tree of pairwise sums is such a chain, and so is its gradient. The search computes maps and views where they
are read, so the terms of one element would multiply at each link.
"""

from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import SCANS, STEP_INPUTS, Node

NESTED = 3  # views, one upon a map of another
MOST_READS = 24  # through so many, for one element

Read = tuple[int, ...]  # a node that may be in memory, and the views through which it is read


def with_nested_reads_stored(graph: Graph) -> Graph:
    reads, in_steps = dict[int, frozenset[Read]](), set[int]()

    def add(kn: KernelGraph, _: int, node: Node) -> int:
        id = kn.add(node)
        if id in reads:
            return id
        is_inlined = node.kind in ("map", "view", "scalar", "iota") and node.op != "stored"
        if node.kind in STEP_INPUTS or (node.kind not in SCANS and not in_steps.isdisjoint(node.args)):
            in_steps.add(id)
        own = (
            frozenset[Read]().union(*map(reads.__getitem__, node.args)) if is_inlined else frozenset([(id,)])
        )
        reads[id] = frozenset((*each, id) for each in own) if node.kind == "view" else own
        if node.kind != "map" or id in in_steps or sum(len(each) > NESTED for each in own) <= MOST_READS:
            return id
        kept = kn.add(Node("map", op="stored", args=(id,), name=node.name))
        reads[kept] = frozenset([(kept,)])
        return kept

    return graph.pruned(add=add)
