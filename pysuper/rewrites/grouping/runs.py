"""Finds the keys that are constant over runs of rows, which need no sort.

`searchsorted(ends, arange(n))` only compares a row's number with elements of `ends`. Whatever it makes of the
outcomes, it can change only at those rows, and they need not be in order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pysuper.frontend.primitives import axes
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS
from pysuper.rewrites.grouping.finding import MOST_GROUPS, ROW, Indices, Key, axes_of, pads, under_copies

_Visit = tuple[int, Indices, tuple[int, ...]]  # a node, its index, and the extents of that index's axes

MOST_VISITS = 2048


class Edges(NamedTuple):
    """A run may begin at each element of a node, plus `shift`."""

    node: int
    shift: int


def edges_of(nodes: Sequence[Node], key: Key) -> list[Edges] | None:
    """None if the key may change at any row."""
    found = dict[Edges, None]()
    waiting: list[_Visit] = [(key.choice.node, key.choice.index, (key.rows,))]
    seen = set(waiting)
    while waiting:
        id, index, shape = waiting.pop()
        node, sources = nodes[id], list[_Visit]()
        if node.kind == "scalar" or 0 not in axes_of(index):
            continue
        if len(seen) > MOST_VISITS:
            return None
        if compared := _compared_with_row(nodes, node, index, shape):
            other, edges = compared
            found[edges], sources = None, [(other, index, shape)]
        elif node.kind == "view" and not pads(node, nodes[node.args[0]]):
            sources = [(node.args[0], tuple(x.substitute(index).simplify(shape) for x in node.index), shape)]
        elif node.kind in ("map", "gather"):
            sources = [(arg, index, shape) for arg in node.args[node.kind == "gather" :]]
        elif node.kind == "reduce":
            inner = list(index)
            for dim in node.dims:
                inner.insert(dim, Index.axis(len(shape)))
                shape = (*shape, nodes[node.args[0]].shape[dim])
            sources = [(node.args[0], tuple(inner), shape)]
        else:
            return None
        waiting += [each for each in dict.fromkeys(sources) if each not in seen]
        seen.update(sources)
    count = sum(math.prod(nodes[each.node].shape) for each in found)
    return list(found) if 0 < count <= MOST_GROUPS else None


def _compared_with_row(
    nodes: Sequence[Node], node: Node, index: Indices, shape: Sequence[int]
) -> tuple[int, Edges] | None:
    """The other operand, and where the outcome can change while that does not."""
    if node.op not in ("lt", "le") or nodes[node.args[0]].dtype not in ("int32", "int64"):
        return None
    for side in (0, 1):
        counted, place = under_copies(nodes, node.args[side], index, shape)
        other, own = under_copies(nodes, node.args[1 - side], index, shape)
        if nodes[counted].kind != "iota" or place != (ROW,):
            continue
        if nodes[other].kind == "gather" and 0 in axes_of(own):  # a probe of a binary search
            table = nodes[nodes[other].args[0]]
            other, _ = under_copies(nodes, nodes[other].args[0], axes(len(table.shape)), table.shape)
        if nodes[other].dtype in INTEGERS:
            return node.args[1 - side], Edges(other, int((node.op == "lt") == (side == 1)))
    return None
