"""Spells the nodes that no one launch can compute in nodes that the search can fuse, schedule and tile.

A long `sort` or `argsort` becomes sorts of tiles, and a `scatter` becomes sums over runs of ordered rows.
Both only gather, so each element of each buffer is still written once, and sums have a fixed order.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pysuper.frontend.expansion import merging, segments
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import Traced
from pysuper.graph import Graph
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import SORTS, Node
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.reference import live_nodes

__all__ = ["Thresholds", "boxes_used", "expanded"]

Box = tuple[range, ...]


def expanded(
    graph: Graph, thresholds: Thresholds | None = None, sizes: Mapping[int, np.ndarray | None] | None = None
) -> Graph:
    """The same program, with the same inputs and outputs. Its shapes are fixed.

    `sizes` are those of each scatter's segments in the examples. They change only the cost.
    """
    nodes = live_nodes(graph.kn)
    if not any(node.kind in (*SORTS, "scatter") for node in nodes.values()):
        return graph
    edges = {id for each in graph.composites for id in (*each.inputs, *each.outputs)}
    boxes, copied_edges = boxes_used(nodes, {*graph.kn.outputs, *edges}), set[int]()
    thresholds, in_step = thresholds or Thresholds(), step_nodes(nodes)

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        operands = [Traced(kn, arg, (each := kn.node(arg)).shape, each.dtype) for arg in node.args]
        recording.label = node.name or graph.name
        if node.kind == "scatter":
            new = segments.scattered(
                node.op, *operands, thresholds=thresholds, kept=copied_edges, sizes=(sizes or {}).get(id)
            ).id
        elif node.kind in SORTS and id not in in_step:  # a step's values are in no memory to gather from
            new = merging.ordered(
                node.kind, operands[0], node.dims[0], boxes[id][node.dims[0]], thresholds
            ).id
        else:
            new = kn.add(node)
        if id in edges:
            copied_edges.add(new)
        return new

    with Recording() as recording:
        return graph.copied_into(recording.kn, add=add).pruned()


def boxes_used(nodes: dict[int, Node], whole: set[int]) -> dict[int, Box]:
    """Of each node, a box around the elements that are read through maps and views."""
    boxes = {id: tuple(map(range, nodes[id].shape)) for id in whole & nodes.keys()}
    for id, node in reversed(nodes.items()):
        for arg in node.args:
            wanted = tuple(map(range, nodes[arg].shape))
            if node.kind == "map":
                wanted = boxes[id]
            elif node.kind == "view" and all(boxes[id]):
                wanted = _read_by(node, boxes[id], nodes[arg].shape)
            both = zip(wanted, boxes.get(arg, wanted), strict=True)
            boxes[arg] = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in both)
    return boxes


def _read_by(view: Node, box: Box, source: tuple[int, ...]) -> Box:
    moved = [Index.axis(dim) + span.start for dim, span in enumerate(box)]
    spans = (each.substitute(moved).range(list(map(len, box))) for each in view.index)
    return tuple(range(max(low, 0), min(high + 1, n)) for (low, high), n in zip(spans, source, strict=True))
