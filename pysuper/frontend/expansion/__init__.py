"""Spells the nodes that no one launch can compute in nodes that the search can fuse, schedule and tile.

A long `sort` or `argsort` becomes sorts of tiles. A `scatter` becomes reductions over runs of ordered rows,
so that sums of floats have a fixed order, or if it is of integers, atomics.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pysuper.frontend.expansion import atomics, merging, segments, sparse
from pysuper.frontend.expansion.methods import Method, methods_of
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.frontend.primitives import apply, broadcast, cast, scalar, scalar_value
from pysuper.frontend.ranges import before_columns, reduce_where
from pysuper.frontend.recording import Recording
from pysuper.frontend.searching import count
from pysuper.frontend.traced import Traced
from pysuper.graph import Graph
from pysuper.ir._core import Index, KernelGraph, identity
from pysuper.ir.records import SORTS, Node
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.reference import live_nodes

__all__ = ["Method", "Thresholds", "boxes_used", "expanded", "methods_of"]

Box = tuple[range, ...]


def expanded(
    graph: Graph,
    thresholds: Thresholds | None = None,
    sizes: Mapping[int, np.ndarray | None] | None = None,
    method: Method | None = None,
) -> Graph:
    """The same program, with the same inputs and outputs. Its shapes are fixed.

    `sizes` are those of each scatter's segments in the examples. They change only the cost. A `method` is for
    every scatter, whatever its size.
    """
    nodes = live_nodes(graph.kn)
    if not any(node.kind in (*SORTS, "scatter") for node in nodes.values()):
        return graph
    edges = {id for each in graph.composites for id in (*each.inputs, *each.outputs)}
    boxes, copied_edges = boxes_used(nodes, {*graph.kn.outputs, *edges}), set[int]()
    thresholds, in_step = thresholds or Thresholds(), step_nodes(nodes)

    methods = {id: method or each for id, each in methods_of(graph, thresholds).items()}

    def scattered(id: int, op: str, table: Traced, values: Traced, ids: Traced) -> Traced:
        places, own = len(table), (sizes or {}).get(id)
        match methods.get(id):
            case None:
                return table
            case "sparse":
                layout = graph.kn.output_buffers[graph.kn.outputs.index(id)]
                return sparse.scattered(
                    op, table, values, ids, layout, thresholds=thresholds, kept=copied_edges, sizes=own
                )
            case "segments":
                totals = segments.totals(
                    op, values, ids, places, thresholds=thresholds, kept=copied_edges, sizes=own
                )
            case "pairs":
                totals = reduce_where(op, cast(count(places), ids.type)[:, None] == ids, values[None])
            case "atomics":
                totals = atomics.totals(op, values, ids, places, thresholds)
            case "atomic counts":
                ones = scalar(1, "int32", ids.shape)
                totals = _times(atomics.totals(op, ones, ids, places, thresholds), values)
            case "counts":
                totals = _times(segments.counts(ids, places, thresholds), values)
        return totals if scalar_value(table) == identity(op, table.type) else apply(op, table, totals)

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        operands = [Traced(kn, arg, (each := kn.node(arg)).shape, each.dtype) for arg in node.args]
        recording.label = node.name or graph.name
        if node.kind == "scatter":
            new = scattered(id, node.op, *operands).id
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


def _times(counts: Traced, values: Traced) -> Traced:
    """The sums of so many rows, whose elements are all equal."""
    each, counts = scalar_value(values), before_columns(cast(counts, values.type), values.ndim)
    return broadcast(counts if each == 1 else counts * each, (len(counts), *values.shape[1:]))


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
