"""Compares a padded graph with the case that it was made from, at some run-time sizes.

Padding changes each sum, product and view on its own, so they are compared on their own too. In both graphs,
what reads a sum reads a new input instead. That keeps the work to one layer's depth, and as the new input is
random past its real extents too, a missing mask shows.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pysuper.frontend.dynamic.padding import Bucket
from pysuper.graph import Graph, with_fixed_shapes
from pysuper.ir import sized_index
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.dims import Dim
from pysuper.ir.records import Node
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.specs import is_float, row_major
from pysuper.ir.symbolic import SymbolicGraph
from pysuper.ir.traverse import nodes_of, reachable
from pysuper.verify import fields
from pysuper.verify._eval import Pipeline
from pysuper.verify.roles import roles_of
from pysuper.verify.sampling import Pair

WORK = fields.WORK / 8
SUMS = ("reduce", "contract")


def find_difference(bucket: Bucket, sizes: Mapping[str, int]) -> str | None:
    """In finite fields, on a sample. An update counts as its values and their places."""
    cuts = {id: bucket.ids[id] for id in _cuts(bucket.case.kn) if id in bucket.ids}
    exact = SymbolicGraph([Dim(name, size, size) for name, size in sizes.items()])
    inputs = [exact.add(bucket.case.kn.node(id)) for id in bucket.case.kn.inputs]
    fresh = {id: exact.add(_input_like(bucket.kn.node(id))) for id in dict.fromkeys(cuts.values())}
    for id in _compared(
        bucket.case.kn, exact, inputs, {id: fresh[own] for id, own in cuts.items()}, list(cuts)
    ):
        exact.mark_output(id)
    first = with_fixed_shapes(Graph(exact)).kn

    second = KernelGraph()
    given = [second.add(first.node(id)) for id in first.inputs]
    numbers = [second.add(Node("scalar", "int32", scalar=sizes[dim.name])) for dim in bucket.dims]
    stand_ins = dict(zip(fresh, given[len(inputs) :], strict=True))
    got = _compared(bucket.kn, second, [*given[: len(inputs)], *numbers], stand_ins, list(cuts.values()))
    shapes = [first.node(id).shape for id in first.outputs]
    if len(got) != len(shapes):
        return "it writes in place in other ways"
    for id, shape in zip(got, shapes, strict=True):
        second.mark_output(_resized(second, id, Node("view", shape=shape)))

    pair = Pair(Pipeline.lower(first, "scalar"), Pipeline.lower(second, "scalar"), shapes)
    sources = fields.mixed_sources(roles_of(first))[0]
    for seed, sample in enumerate(fields.affordable_samples(pair, "mixed", WORK)):
        if mismatch := fields.find_mismatch(pair, sample, "mixed", sources, seed):
            return str(mismatch)
    return None


def _cuts(kn: KernelGraph) -> list[int]:
    """The sums of floats, but for those in a scan, or that padding may take a gather through."""
    nodes = nodes_of(kn)
    tables = [x.args[0] for x in nodes if x.kind == "gather" or (x.kind == "view" and x.has_sized_index)]
    spared = {*reachable(nodes, tables, lambda id: nodes[id].kind in SUMS), *step_nodes(nodes)}
    return [
        id for id, node in enumerate(nodes) if node.kind in SUMS and is_float(node.dtype) and id not in spared
    ]


def _input_like(node: Node) -> Node:
    return Node("input", node.dtype, node.shape, strides=row_major(node.shape), name="sum")


def _compared(
    graph: KernelGraph,
    copy: KernelGraph,
    inputs: Sequence[int],
    stand_ins: Mapping[int, int],
    cuts: Collection[int],
) -> list[int]:
    """Copies the graph without its updates. Returns the outputs, the cuts, and what is written."""
    is_symbolic = isinstance(copy, SymbolicGraph)
    nodes = [node if is_symbolic else replace(node, sizes=()) for node in nodes_of(graph)]
    ids = {id: _resized(copy, new, nodes[id]) for id, new in zip(graph.inputs, inputs, strict=True)}
    computed, written = dict[int, int](), list[int]()
    for id, node in enumerate(nodes):
        args = [ids[arg] for arg in node.args]
        if node.kind == "update":
            ids[id] = args[0]
            written += [args[1], *_places(copy, node, args)]
        elif id not in ids:
            computed[id] = copy.add(replace(node, args=tuple(args)))
            ids[id] = _resized(copy, stand_ins[id], node) if id in stand_ins else computed[id]
    return [*(ids[id] for id in graph.outputs), *(computed[id] for id in cuts), *written]


def _places(copy: KernelGraph, update: Node, args: Sequence[int]) -> list[int]:
    """Where each value goes, along each dimension of the table."""
    shape, added = copy.node(args[1]).shape, dict(zip(update.dims, args[2:], strict=True))
    places = []
    for dim, index in enumerate(update.index):
        if isinstance(copy, SymbolicGraph):
            index = sized_index.simplified(index, shape, copy.dims)  # type: ignore[assignment]
        low, high = index.range(shape) if all(shape) else (0, 0)
        counted = copy.add(Node("iota", "int64", (high - low + 1,)))
        terms = [
            copy.add(Node("view", shape=shape, args=(counted,), index=(index - low,))),
            copy.add(Node("scalar", "int64", shape, scalar=low)),
        ]
        if dim in added:
            terms.append(copy.add(Node("map", "int64", op="cast", args=(added[dim],))))
        places.append(functools.reduce(lambda a, b: copy.add(Node("map", op="add", args=(a, b))), terms))
    return places


def _resized(graph: KernelGraph, id: int, like: Node) -> int:
    """Cut, or padded with zeros."""
    index = tuple(map(Index.axis, range(len(like.shape))))
    return graph.add(Node("view", shape=like.shape, args=(id,), index=index, sizes=like.sizes))
