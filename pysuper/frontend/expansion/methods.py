"""Chooses how each scatter of a graph is computed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from pysuper.frontend.expansion import atomics
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.graph import Graph
from pysuper.ir.records import ATOMIC_OPS, ATOMIC_TYPES, Node
from pysuper.ir.reference import live_nodes

Method = Literal[
    "pairs",  # compares every row with every place, which is the definition
    "counts",  # of equal values: the differences of a sort's offsets
    "atomic counts",
    "atomics",
    "segments",  # each place reduces its segment of the sorted rows
    "sparse",  # an output is filled, and each segment is written to its place
]


def methods_of(graph: Graph, thresholds: Thresholds) -> dict[int, Method]:
    """By node, for the scatters that are not empty. Atomics give way to a sort that is done anyway."""
    nodes = live_nodes(graph.kn)
    scatters = {
        id: node
        for id, node in nodes.items()
        if node.kind == "scatter" and all(node.shape) and all(nodes[node.args[1]].shape)
    }
    if not scatters:
        return {}
    results = _results(graph, nodes)
    methods = {id: _method(x, nodes[x.args[1]], id in results, thresholds) for id, x in scatters.items()}
    ordered = {x.args[2] for id, x in scatters.items() if methods[id] == "segments"}
    return {
        id: "counts" if method == "atomic counts" and scatters[id].args[2] in ordered else method
        for id, method in methods.items()
    }


def _method(node: Node, values: Node, is_result: bool, thresholds: Thresholds) -> Method:
    rows, places = values.shape[0], node.shape[0]
    if thresholds.is_dense(values.shape, places):
        return "pairs"
    may_queue = atomics.copies(rows, places, thresholds) * places <= max(2 * rows, places)
    if node.op == "add" and values.kind == "scalar" and node.dtype != "bool" and math.isfinite(values.scalar):
        return "atomic counts" if may_queue else "counts"
    is_narrow = math.prod(node.shape[1:]) <= thresholds.atomic_columns
    if node.op in ATOMIC_OPS and node.dtype in ATOMIC_TYPES and is_narrow and may_queue:
        return "atomics"
    return "sparse" if is_result and thresholds.sparse * rows <= places else "segments"


def _results(graph: Graph, nodes: Mapping[int, Node]) -> set[int]:
    """The outputs of a fixed shape with which nothing could fuse: no reader, and no work on their table."""
    edges = [id for each in graph.composites for id in (*each.inputs, *each.outputs)]
    uses = Counter([*graph.kn.outputs, *edges, *(arg for node in nodes.values() for arg in node.args)])
    layouts = zip(graph.kn.outputs, graph.kn.output_buffers, strict=True)
    return {
        id
        for id, layout in layouts
        if uses[id] == 1 and not layout.sizes and not any(nodes[x].args for x in nodes[id].args[:1])
    }
