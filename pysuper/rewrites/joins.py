"""A reduction over a join is a reduction over each piece, and a slice of a join is a piece.

    concatenate([s, sink], -1).max(-1)    becomes    maximum(s.max(-1), sink.max(-1))

A *seam* is a position along a dimension at which a node changes its formula: where a view starts or stops
padding, or a comparison of positions changes its answer. So concatenation, padding, assignment to a slice and
a mask by position are one case. Seams pass to whatever is computed from the node, and a slice between two of
them is computed from slices of its operands, in which the choice has been made.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pysuper.frontend.primitives import apply, axes, replaced, scalar, scalar_value, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index, KernelGraph, identity
from pysuper.ir.records import EXPONENTIALS, PREDICATES, Node
from pysuper.ir.reference import function_of
from pysuper.rewrites.rewriter import Rewriter

Seams = Mapping[int, frozenset[int]]  # by dimension

MOST_PIECES = 8
DEEPEST = 64  # nodes that a seam passes through
SUMS = ("reduce", "contract")


class SplitJoins(Rewriter):
    name = "take a join a piece at a time"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._seams: dict[int, Seams] = {}
        self._depths: dict[int, int] = {}
        self._slices: dict[tuple[int, int, int, int], Traced] = {}

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        def may_have_seam(node: Node) -> bool:
            if node.kind != "view":
                return node.kind == "iota"
            lines = zip(node.index, nodes[node.args[0]].shape, strict=True)
            return any(_stepping_axis(x) is not None and not _is_within(x, node.shape, n) for x, n in lines)

        return any(node.kind in SUMS for node in nodes) and any(map(may_have_seam, nodes))

    def replacement(self, id: int, node: Node) -> Traced | None:
        self.seams(id)  # in order, so that no recursion is deep
        if not all(node.shape) or not any(map(self.seams, node.args)):
            return None
        return self._of_pieces(node) if node.kind in SUMS else self._of_one_piece(node)

    # Where the seams are

    def seams(self, id: int) -> Seams:
        if id not in self._seams:
            node, found = self.node(id), dict[int, set[int]]()
            for dim, seam in self._seams_of(node):
                if 0 < seam < node.shape[dim]:
                    found.setdefault(dim, set()).add(seam)
            self._depths[id] = (
                1 + max((self._depths.get(arg, 0) for arg in node.args), default=0) if found else 0
            )
            is_near = self._depths[id] <= DEEPEST
            self._seams[id] = {
                dim: frozenset(x) for dim, x in found.items() if is_near and len(x) < MOST_PIECES
            }
        return self._seams[id]

    def _seams_of(self, node: Node) -> list[tuple[int, int]]:
        if node.kind == "view":
            source, inner = self.node(node.args[0]), self.seams(node.args[0])
            return [
                (axis, seam - index.constant)
                for dim, index in enumerate(node.index)
                if (axis := _stepping_axis(index)) is not None
                for seam in (0, source.shape[dim], *inner.get(dim, ()))
            ]
        if (gap := self._gap(node)) is not None:
            return _seams_of_comparison(node.op, gap)
        if node.kind not in ("map", *SUMS) or node.op == "stored" or self._joins_parts_of_one(node):
            return []
        *operands, kept = _labels(node)
        return [
            (kept.index(labels[dim]), seam)
            for arg, labels in zip(node.args, operands, strict=True)
            for dim, seams in self.seams(arg).items()
            if labels[dim] in kept
            for seam in seams
        ]

    def _gap(self, node: Node) -> Index | None:
        """Of a comparison of positions: the second less the first."""
        if node.kind != "map" or node.op not in PREDICATES:
            return None
        a, b = map(self.position, node.args)
        return None if a is None or b is None else b - a

    def _joins_parts_of_one(self, node: Node) -> bool:
        """A join of an array's own parts, as in a rotation, only moves its elements about."""

        def origin(id: int) -> int:
            while (inner := self.node(id)).kind == "view" or (inner.kind == "map" and len(inner.args) == 1):
                id = inner.args[0]
            return id

        return node.op == "select" and origin(node.args[1]) == origin(node.args[2])

    # What reads across them

    def _of_pieces(self, node: Node) -> Traced | None:
        *operands, kept = _labels(node)
        crossed: dict[int, set[int]] = {}
        for arg, labels in zip(node.args, operands, strict=True):
            for dim, seams in self.seams(arg).items():
                if labels[dim] not in kept:
                    crossed.setdefault(labels[dim], {0, self.node(arg).shape[dim]}).update(seams)
        label = next((each for each, ends in crossed.items() if len(ends) <= MOST_PIECES + 1), None)
        if label is None or node.dtype == "bool":
            return None
        pieces = [self._operands(node, label, *ends) for ends in itertools.pairwise(sorted(crossed[label]))]
        op = node.op if node.kind == "reduce" else "add"
        neutral = identity(op, node.dtype)
        needed = [each for each in pieces if not any(self._constant(x.id) == neutral for x in each)]
        self.has_changed = True
        totals = [self.like(node, each) for each in needed or pieces[:1]]
        return functools.reduce(functools.partial(apply, op), totals)

    def _constant(self, id: int, depth: int = 4) -> float | None:
        """What a mask makes of every element. The values beside it are taken to be finite."""
        node = self.node(id)
        if node.kind != "map" or not depth:
            return node.scalar if node.kind == "scalar" else None
        first, last = (self._constant(arg, depth - 1) for arg in (node.args[0], node.args[-1]))
        if node.op in EXPONENTIALS and first == -math.inf:
            return 0
        if (node.op, first, last) == ("sub", -math.inf, None) or (node.op, {first, last}) == (
            "add",
            {-math.inf, None},
        ):
            return -math.inf
        return (
            0 if (node.op in ("mul", "div", "cast") and first == 0) or (node.op, last) == ("mul", 0) else None
        )

    def _of_one_piece(self, node: Node) -> Traced | None:
        if node.kind != "view":
            return None
        source, index = self.array(node.args[0]), list(node.index)
        for dim, seams in self.seams(source.id).items():
            low, high = index[dim].range(node.shape)
            for start, stop in itertools.pairwise([0, *sorted(seams), source.shape[dim]]):
                if start <= low and high < stop:
                    source, index[dim] = self._slice(source.id, dim, start, stop), index[dim] - start
        self.has_changed |= source.id != node.args[0]
        return None if source.id == node.args[0] else view(source, node.shape, index)

    # Slices

    def _operands(self, node: Node, label: int, start: int, stop: int) -> list[Traced]:
        return [
            self._slice(arg, labels.index(label), start, stop) if label in labels else self.array(arg)
            for arg, labels in zip(node.args, _labels(node), strict=False)
        ]

    def _slice(self, id: int, dim: int, start: int, stop: int) -> Traced:
        if (key := (id, dim, start, stop)) not in self._slices:
            self._slices[key] = self._computed_slice(id, dim, start, stop)
        return self._slices[key]

    def _computed_slice(self, id: int, dim: int, start: int, stop: int) -> Traced:
        node = self.node(id)
        shape = replaced(node.shape, dim, stop - start)
        moved = replaced(axes(len(shape)), dim, Index.axis(dim) + start)
        if dim not in self.seams(id):
            return view(self.array(id), shape, moved)
        if node.kind == "view":
            return self._slice_of_view(node, dim, shape, moved)
        if (gap := self._gap(node)) is not None:
            answers = {bool(function_of(node.op)(0, end)) for end in gap.substitute(moved).range(shape)}
            if len(answers) == 1 and not any(start < seam < stop for seam in self.seams(id)[dim]):
                return scalar(answers.pop(), "bool", shape)
        if node.kind in SUMS:
            self.opened.add(id)
        operands = self._operands(node, _labels(node)[-1][dim], start, stop)
        return self._folded(node, operands) if node.kind == "map" else self.like(node, operands)

    def _slice_of_view(self, node: Node, dim: int, shape: Sequence[int], moved: Sequence[Index]) -> Traced:
        source, index = self.array(node.args[0]), [each.substitute(moved) for each in node.index]
        for inner, each in enumerate(node.index):
            if _stepping_axis(each) != dim:
                continue
            low, high = index[inner].range(shape)
            start, stop = max(low, 0), min(high + 1, source.shape[inner])
            if start >= stop:
                return scalar(0, node.dtype, shape)
            source, index[inner] = self._slice(source.id, inner, start, stop), index[inner] - start
        return view(source, shape, index)

    def _folded(self, node: Node, operands: Sequence[Traced]) -> Traced:
        known = [scalar_value(each) for each in operands]
        if node.op == "select" and known[0] is not None:
            return operands[1 if known[0] else 2]
        if node.dtype == "bool" and node.op == "not" and known[0] is not None:
            return scalar(not known[0], "bool", operands[0].shape)
        for side, each in enumerate(known) if node.dtype == "bool" and node.op in ("and", "or") else ():
            if each is not None:
                return operands[side if bool(each) == (node.op == "or") else 1 - side]
        return self.like(replace(node, shape=operands[0].shape), operands)


def _labels(node: Node) -> Sequence[Sequence[int]]:
    """Those of each operand, and then the result's."""
    return [range(len(node.shape))] * (len(node.args) + 1) if node.kind == "map" else node.einsum_labels


def _stepping_axis(index: Index) -> int | None:
    """The axis to which an index only adds a constant."""
    return (
        index.axes[0]
        if len(index.axes) == 1 and index == Index.axis(index.axes[0]) + index.constant
        else None
    )


def _is_within(index: Index, shape: Sequence[int], extent: int) -> bool:
    low, high = index.range(shape)
    return low >= 0 and high < extent


def _seams_of_comparison(op: str, gap: Index) -> list[tuple[int, int]]:
    for sign in (1, -1):
        if (axis := _stepping_axis(gap * sign)) is not None:
            tie, answer = -gap.constant * sign, function_of(op)  # where the two are equal
            sides = [(tie, -sign), (tie + 1, sign)]
            return [(axis, seam) for seam, beside in sides if answer(0, 0) != answer(0, beside)]
    return []
