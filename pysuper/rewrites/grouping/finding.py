"""Finds the products in which an integer chooses a matrix for each row.

In `einsum("td,tkfd->tkf", x, w[chosen])` the second operand changes along t and k only as `chosen` does. So
each pair (t, k) is a *row*, and `chosen` is its *key*.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pysuper.frontend.primitives import axes
from pysuper.ir._core import Index
from pysuper.ir.dims import Size
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS, row_major

Indices = tuple[Index, ...]
Steps = tuple[int, ...]  # what a step along each dimension of an array adds to the row's number; often 0

ROW = Index.axis(0)  # a row's number
MOST_GROUPS = 4096
MOST_ROWS = 2**24
MOST_OWN_ROWS = 31  # that share a matrix as the product is written; more fill a tile by themselves
MOST_VISITS = 512


@dataclass(frozen=True)
class Choice:
    """The integers that index one dimension of a gather's table."""

    node: int
    index: Indices
    groups: int  # the extent of that dimension


class Indexing(NamedTuple):
    """One index of a gather is `choice * stride + offset`, as where a flat table was reshaped."""

    choice: Choice
    stride: int = 1
    offset: Index = Index()


@dataclass(frozen=True)
class Key:
    """Products with equal keys share their tiles. The index of `choice` is over `ROW`."""

    choice: Choice
    rows: int
    real_rows: Size | None  # with a Dim, only the first so many exist


class GatheredProduct(NamedTuple):
    key: Key
    side: int  # the operand that has the matrices
    steps: dict[int, int]  # by label
    matrix: frozenset[int]  # the nodes through which that operand reads them


def gathered_product(nodes: Sequence[Node], product: Node) -> GatheredProduct | None:
    """Of a contraction. It may also sum over its rows."""
    if not all(all(nodes[arg].shape) for arg in product.args):
        return None
    extents = {
        label: extent
        for arg, labels in zip(product.args, product.labels, strict=False)
        for label, extent in zip(labels, nodes[arg].shape, strict=True)
    }
    shape = [extents.get(label, 1) for label in range(max(extents, default=0) + 1)]
    long = {label for label, extent in extents.items() if extent > 1}
    for side in (1, 0):
        own, other, kept = (long & set(product.labels[each]) for each in (side, 1 - side, 2))
        index = tuple(Index.axis(label).simplify(shape) for label in product.labels[side])
        for choice, matrix in _sole_choices(nodes, product.args[side], index, shape):
            chosen, unshared = axes_of(choice.index), kept & other - own
            is_matrix = (own & kept) - other - chosen and (own & other) - kept - chosen
            if not is_matrix or not other & chosen or _volume(shape, unshared) > MOST_OWN_ROWS:
                continue
            steps = _steps(choice, nodes[choice.node], chosen | unshared, shape)
            rows = _volume(shape, chosen | unshared)
            if rows <= MOST_ROWS:
                place = [digit(steps.get(label, 0), extent, rows) for label, extent in enumerate(shape)]
                by_row = tuple(each.substitute(place).simplify([rows]) for each in choice.index)
                real = real_rows(product, tuple(steps.get(label, 0) for label in product.labels[2]))
                return GatheredProduct(Key(replace(choice, index=by_row), rows, real), side, steps, matrix)
    return None


def digit(step: int, extent: int, rows: int) -> Index:
    """Where a row lies along a dimension."""
    return (ROW // step % extent).simplify([rows]) if step else Index()


def real_rows(node: Node, steps: Steps) -> Size | None:
    """If a run-time size cuts off the last of an array's rows, and no others."""
    varying = [dim for dim, size in enumerate(node.sizes) if size.terms and steps[dim]]
    return node.sizes[varying[0]] * max(steps) if [steps[dim] for dim in varying] == [max(steps)] else None


def steps_of_view(view: Node, source: Node, steps: Steps, rows: int) -> Steps | None:
    """If the view has each of its source's rows once, and no more elements."""
    if pads(view, source) or math.prod(view.shape) > math.prod(source.shape):
        return None
    number = sum((index * step for index, step in zip(view.index, steps, strict=True)), Index())
    number = number.simplify(view.shape)
    own = tuple(number.coefficient(dim) for dim in range(len(view.shape)))
    columns = axes_of([index for index, step in zip(view.index, steps, strict=True) if not step])
    counted = 1
    for dim in sorted(number.axes, key=own.__getitem__):
        if own[dim] != counted or dim in columns:
            return None
        counted *= view.shape[dim]
    return own if counted == rows and not number.constant and not number.divided_axes else None


def under_copies(
    nodes: Sequence[Node], id: int, index: Sequence[Index], shape: Sequence[int]
) -> tuple[int, Indices]:
    """The node that has these integers, and where: through views, and casts that change no value."""
    while True:
        node = nodes[id]
        source = nodes[node.args[0]] if node.args else node
        if node.kind == "view" and not pads(node, source):
            index = [each.substitute(index).simplify(shape) for each in node.index]
        elif not (node.op == "cast" and source.dtype in INTEGERS and np.can_cast(source.dtype, node.dtype)):
            return id, tuple(index)
        id = node.args[0]


def indexing_of(
    nodes: Sequence[Node], id: int, index: Sequence[Index], shape: Sequence[int], extent: int
) -> Indexing:
    """Of the integers that index a dimension of this extent."""
    id, index = under_copies(nodes, id, index, shape)
    whole = Indexing(Choice(id, index, extent))
    if (nodes[id].kind, nodes[id].op, nodes[id].dtype) != ("map", "add", "int64") or extent >= 2**31:
        return whole
    terms = [under_copies(nodes, arg, index, shape) for arg in nodes[id].args]
    (scaled, at), (counted, offset) = sorted(terms, key=lambda term: nodes[term[0]].kind == "iota")
    base, stride = _with_number(nodes, scaled, "mul")
    if nodes[counted].kind != "iota" or stride <= max(offset[0].range(shape)[1], 1) or extent % stride:
        return whole
    floored, high = _with_number(nodes, base, "min")
    unclipped, low = _with_number(nodes, floored, "max")
    is_clipped = (low, high) == (-(groups := extent // stride) - 1, groups)  # which no gather would notice
    choice = Choice(*under_copies(nodes, unclipped if is_clipped else base, at, shape), groups)
    may_overflow = not is_clipped and nodes[choice.node].dtype in ("int64", "uint64")
    return whole if may_overflow else Indexing(choice, stride, offset[0])


def _with_number(nodes: Sequence[Node], id: int, op: str) -> tuple[int, int]:
    """The operands of an operator on an array and a number. For any other node, itself and zero."""
    for array, number in (
        itertools.permutations(nodes[id].args) if (nodes[id].kind, nodes[id].op) == ("map", op) else ()
    ):
        if nodes[number].kind == "scalar":
            return array, int(nodes[number].scalar)
    return id, 0


def pads(view: Node, source: Node) -> bool:
    spans = zip((each.range(view.shape) for each in view.index), source.shape, strict=True)
    return any(low < 0 or high >= extent for (low, high), extent in spans)


def axes_of(index: Sequence[Index]) -> set[int]:
    return {axis for each in index for axis in each.axes}


def _volume(shape: Sequence[int], labels: set[int]) -> int:
    return math.prod(shape[label] for label in labels)


def _steps(choice: Choice, source: Node, labels: set[int], shape: Sequence[int]) -> dict[int, int]:
    """Rows are numbered as their keys lie in memory, so that products which transpose them agree."""
    offset = sum((x * step for x, step in zip(choice.index, row_major(source.shape), strict=True)), Index())

    def stride(label: int) -> float:
        low, high = offset.substitute([x if x == Index.axis(label) else 0 for x in axes(len(shape))]).range(
            shape
        )
        return (high - low) / (shape[label] - 1)

    order = sorted(sorted(labels), key=stride, reverse=True)
    return dict(zip(order, row_major([shape[label] for label in order]), strict=True))


def _sole_choices(
    nodes: Sequence[Node], id: int, index: Indices, shape: Sequence[int]
) -> Iterator[tuple[Choice, frozenset[int]]]:
    """Those along whose axes nothing else changes the operand, with the fewest axes and groups first."""
    choices = [each for each in _Walk(nodes, shape, id, index).choices if 1 < each.groups <= MOST_GROUPS]
    for choice in sorted(choices, key=lambda each: (len(axes_of(each.index)), each.groups)):
        walk = _Walk(nodes, shape, id, index, choice)
        if walk.axes.isdisjoint(axes_of(choice.index)):
            yield choice, frozenset(id for id, _ in walk.seen)


class _Walk:
    """Follows an operand through maps, views and the indices of gathers, but not into `chosen`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        shape: Sequence[int],
        id: int,
        index: Indices,
        chosen: Choice | None = None,
    ) -> None:
        self.choices: dict[Choice, None] = {}
        self.axes: set[int] = set()  # along which the arrays at which it ends change
        self.seen = {(id, index)}
        waiting = [(id, index)]
        while waiting:
            id, index = waiting.pop()
            node, sources = nodes[id], list[tuple[int, Indices]]()
            if node.kind == "scalar" or not axes_of(index):
                continue
            if (
                len(self.seen) > MOST_VISITS
                or node.kind not in ("view", "map", "gather")
                or node.op == "stored"
            ):
                self.axes |= axes_of(index)
            elif node.kind == "view":
                sources = [(node.args[0], tuple(x.substitute(index).simplify(shape) for x in node.index))]
            elif node.kind == "map":
                sources = [(arg, index) for arg in node.args]
            else:
                for place, extent in zip(node.args[1:], nodes[node.args[0]].shape, strict=True):
                    choice, _, offset = indexing_of(nodes, place, index, shape, extent)
                    self.axes.update(offset.axes if choice == chosen else ())
                    if nodes[choice.node].kind not in ("iota", "scalar"):
                        self.choices[choice] = None
                    sources += [(place, index)] * (choice != chosen)
            waiting += [each for each in dict.fromkeys(sources) if each not in self.seen]
            self.seen.update(sources)
