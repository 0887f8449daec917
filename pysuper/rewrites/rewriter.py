"""Copies a graph node by node, and lets a rule put another value in the place of any."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.graph import Graph
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.traverse import nodes_of

Indices = tuple[Index, ...]

LARGEST_POSITION = 2**30  # so that the product of two cannot overflow


@dataclass(frozen=True)
class Rewritten:
    """A graph before and after one rewrite."""

    rule: type[Rewriter]
    before: KernelGraph
    after: Graph  # it still has the nodes that were replaced
    ids: Mapping[int, int]  # the node of `after` that equals each of `before`
    opened: Collection[int]  # the sums of `after` whose operands the rewrite also rests on
    assumed: Sequence[str]  # about the data, for the modelled times
    _: KW_ONLY
    spared_flops: float = 0  # that any plan without it does outside the tensor cores
    variants: Callable[[], Iterable[Rewritten]] = tuple  # the same rewrite, with other numbers


class Rewriter(Recording):
    """One rule. Its methods see the copy, in which a node's operands have been rewritten already."""

    name: ClassVar[str]  # as the report shows it
    needs_numbers: ClassVar[bool] = False  # it rests on an order or on values that finite fields lack
    delays_reads: ClassVar[bool] = True  # it may move a read of an argument past a write
    regroups_steps: ClassVar[bool] = False  # of a recurrence, which then rounds otherwise
    is_essential: ClassVar[bool] = False  # it gains so much that it is tried on a plan of any size
    rounds: ClassVar[bool] = False  # it lets the tensor cores round what the program does not

    def __init__(self, source: KernelGraph) -> None:
        super().__init__()
        self.original = -1  # the node of `source` that is being copied
        self.ids: dict[int, int] = {}  # for each node of `source` before that one, its value in the copy
        self.opened: set[int] = set()
        self.assumed: list[str] = []
        self.built: set[int] = set()  # the sums that the rule adds
        self.has_changed = False
        self._nodes: dict[int, Node] = {}
        self._positions: dict[int, Index | None] = {}

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        """A quick test, which spares most graphs the copy."""
        raise NotImplementedError

    def replacement(self, id: int, node: Node) -> Traced | None:
        """An array with the node's values, shape and dtype."""
        raise NotImplementedError

    def add(self, node: Node) -> tuple[int, Node]:
        id, added = super().add(node)
        if node.kind in ("reduce", "contract"):
            self.built.add(id)
        return id, added

    def node(self, id: int) -> Node:
        if id not in self._nodes:
            self._nodes[id] = self.kn.node(id)
        return self._nodes[id]

    def array(self, id: int) -> Traced:
        return Traced(self.kn, id, self.node(id).shape, self.node(id).dtype)

    @staticmethod
    def like(node: Node, args: Sequence[Traced]) -> Traced:
        """The same operation on other operands, which may have other extents."""
        return add_node(replace(node, args=tuple(each.id for each in args), sizes=(), is_dense=False))

    def pads(self, node: Node) -> bool:
        spans = zip(
            (each.range(node.shape) for each in node.index), self.node(node.args[0]).shape, strict=True
        )
        return any(low < 0 or high >= extent for (low, high), extent in spans)

    def under_views(self, id: int, index: Indices, shape: Sequence[int]) -> tuple[int, Indices]:
        """The node whose elements these are, and where it has them. `index` is over the axes of `shape`."""
        while (node := self.node(id)).kind == "view" and not self.pads(node):
            id, index = node.args[0], tuple(each.substitute(index).simplify(shape) for each in node.index)
        return id, index

    def reduction_of(self, array: int, other: int) -> int | None:
        """The reduction of `array` that `other` broadcasts back along the reduced dimensions, if any."""
        shape = self.node(array).shape
        everywhere = tuple(Index.axis(dim).simplify(shape) for dim in range(len(shape)))
        id, index = self.under_views(other, everywhere, shape)
        node = self.node(id)
        kept = tuple(each for dim, each in enumerate(everywhere) if dim not in node.dims)
        return id if (node.kind, node.args, index) == ("reduce", (array,), kept) else None

    def position(self, id: int) -> Index | None:
        """An integer that depends only on where it stands, as an index over the node's axes."""
        if id not in self._positions:
            node = self.node(id)
            found = self._position_of(node) if "int" in node.dtype and all(node.shape) else None
            fits = found is not None and _fits(found.range(node.shape), node.dtype)
            self._positions[id] = found if fits else None
        return self._positions[id]

    def _position_of(self, node: Node) -> Index | None:
        if node.kind in ("iota", "scalar"):
            is_small = abs(node.scalar) < LARGEST_POSITION
            return Index.axis(0) if node.kind == "iota" else Index(int(node.scalar)) if is_small else None
        if node.kind not in ("view", "map") or node.op not in ("add", "sub", "mul", "cast"):
            return None
        a, b = self.position(node.args[0]), self.position(node.args[-1])
        if a is None or b is None:
            return None
        if node.kind == "view":
            return None if self.pads(node) else a.substitute(node.index).simplify(node.shape)
        if node.op == "mul":
            return a * b.constant if not b.axes else b * a.constant if not a.axes else None
        return a if node.op == "cast" else a + b if node.op == "add" else a - b


def _fits(span: tuple[int, int], dtype: str) -> bool:
    limits = np.iinfo(dtype)
    return max(limits.min, -LARGEST_POSITION) <= span[0] and span[1] <= min(limits.max, LARGEST_POSITION)


def worth_trying(graph: Graph, rules: Sequence[type[Rewriter]]) -> list[type[Rewriter]]:
    nodes = nodes_of(graph.kn)
    if _reads_overwritten(nodes):
        rules = [rule for rule in rules if not rule.delays_reads]
    return [rule for rule in rules if not graph.composites and rule.may_apply(nodes)]


def rewritten(graph: Graph, rule: type[Rewriter]) -> Rewritten | None:
    """By a rule that is worth trying. None if it changes nothing."""
    return applied(graph, rule(graph.kn))


def applied(graph: Graph, rewriter: Rewriter) -> Rewritten | None:
    ids, kept = rewriter.ids, set[int]()

    def add(kn: KernelGraph, old: int, node: Node) -> int:
        ids[old] = id = kn.add(node)
        rewriter.label, rewriter.original = node.name or graph.name, old
        rewriter.position(id)  # in order, so that no recursion is deep
        if (other := rewriter.replacement(id, rewriter.node(id))) is not None:
            ids[old] = other.id
        else:
            kept.add(id)
        return ids[old]

    with rewriter:
        after = graph.copied_into(rewriter.kn, add=add)
    if not rewriter.has_changed:
        return None
    opened = rewriter.opened | (rewriter.built & kept)  # the rule may build a sum that the graph has anyway
    return Rewritten(type(rewriter), graph.kn, after, ids, opened, rewriter.assumed)


def _reads_overwritten(nodes: Sequence[Node]) -> bool:
    """A rule could move such a read past the write."""
    tables = {node.args[0] for node in nodes if node.kind == "update"}
    return any(tables.intersection(node.args[node.kind == "update" :]) for node in nodes)
