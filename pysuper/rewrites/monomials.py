"""An array as a product of factors, each a node that is read at an index.

    -(e / s[:, None] * g) / s[:, None]    is    -1 * e[i, j] * g[i, j] * s[i]^-2

Products that were multiplied in different orders, or under different views, then compare equal.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pysuper.frontend.primitives import apply, cast, scalar, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.rewrites.rewriter import Indices, Rewriter

MOST_STEPS = 64  # through the operators of one product; what is left then stays one factor


class Factor(NamedTuple):
    """A `mask` is one where its node, a condition, holds, and an `inverse mask` where it does not."""

    role: Literal["times", "over", "mask", "inverse mask"]
    id: int = -1  # or -1, for a number
    at: Indices = ()
    number: float = 1

    @property
    def axes(self) -> set[int]:
        return {axis for each in self.at for axis in each.axes}


Monomial = Counter[Factor]


class Monomials:
    """Reads and builds them, over axes of these extents."""

    def __init__(self, rewriter: Rewriter, shape: Sequence[int]) -> None:
        self._rewriter, self.shape = rewriter, shape

    def beneath(self, id: int, index: Indices) -> tuple[int, Indices]:
        """The node under any views and casts between floats."""
        rewriter, index = self._rewriter, tuple(each.simplify(self.shape) for each in index)
        while True:
            id, index = rewriter.under_views(id, index, self.shape)
            node = rewriter.node(id)
            if node.op != "cast" or not (
                is_float(node.dtype) and is_float(rewriter.node(node.args[0]).dtype)
            ):
                return id, index
            id = node.args[0]

    def of(self, *arrays: tuple[int, Indices]) -> Monomial:
        """The product of these nodes."""
        found, waiting, steps = Monomial(), [Factor("times", *each) for each in arrays], 0
        while waiting:
            role, id, index, _ = waiting.pop()
            factor = Factor(role, *self.beneath(id, index))
            node, steps = self._rewriter.node(factor.id), steps + 1
            if "mask" in role:
                found[factor] = 1
            elif node.kind == "scalar":
                found[Factor(role, number=node.scalar)] += node.scalar != 1
            elif steps < MOST_STEPS and (parts := self._parts(factor, node)):
                waiting += parts
                found[Factor("times", number=-1)] += node.op == "neg"
            else:
                found[factor] += 1
        return +found

    def _parts(self, factor: Factor, node: Node) -> list[Factor]:
        role, _, index, _ = factor
        if node.kind == "contract" and {*node.labels[0], *node.labels[1]} == {*node.labels[2]}:
            places = dict(zip(node.labels[2], index, strict=True))
            sides = zip(node.args, node.labels, strict=False)
            return [Factor(role, arg, tuple(places[each] for each in own)) for arg, own in sides]
        if node.op in ("mul", "neg"):
            return [Factor(role, arg, index) for arg in node.args]
        if node.op == "div" and role == "times":
            return [Factor("times", node.args[0], index), Factor("over", node.args[1], index)]
        if node.op == "select" and role == "times":
            test, chosen, other = node.args
            if is_zero(self._rewriter.node(other)):
                return [Factor("mask", test, index), Factor("times", chosen, index)]
            if is_zero(self._rewriter.node(chosen)):
                return [Factor("inverse mask", test, index), Factor("times", other, index)]
        return []

    def read(self, id: int, index: Indices, axes: Sequence[int]) -> Traced:
        """As an array with a dimension for each of these axes, which are all that the index has."""
        moved = [Index.axis(axes.index(axis)) if axis in axes else 0 for axis in range(len(self.shape))]
        shape = [self.shape[axis] for axis in axes]
        return view(self._rewriter.array(id), shape, [each.substitute(moved) for each in index])

    def applied(self, monomial: Monomial, x: Traced, axes: Sequence[int]) -> Traced:
        """`x` times the monomial. Its dimensions are these axes."""

        def times(total: Traced, factor: Factor) -> Traced:
            own = self.read(factor.id, factor.at, axes) if factor.id >= 0 else scalar(factor.number, x.type)
            if "mask" in factor.role:
                branches = total, scalar(0, x.type)
                return apply("select", own, *(branches if factor.role == "mask" else branches[::-1]))
            return apply("mul" if factor.role == "times" else "div", total, cast(own, x.type))

        masks_last = sorted(monomial.elements(), key=lambda each: ("mask" in each.role, each.id))
        return functools.reduce(times, masks_last, x)


def is_zero(node: Node) -> bool:
    return node.kind == "scalar" and node.scalar == 0


def is_sum(node: Node) -> bool:
    return node.kind in ("reduce", "contract") and node.op == "add" and is_float(node.dtype)


def extents_of(rewriter: Rewriter, node: Node) -> dict[int, int]:
    """Of each label of a reduction or a contraction."""
    return {
        label: extent
        for arg, labels in zip(node.args, node.einsum_labels, strict=False)
        for label, extent in zip(labels, rewriter.node(arg).shape, strict=True)
    }


def operands_at(node: Node, places: dict[int, Index]) -> list[tuple[int, Indices]]:
    """Those of a reduction or a contraction, with each label at its place."""
    sides = zip(node.args, node.einsum_labels, strict=False)
    return [(arg, tuple(places[label] for label in labels)) for arg, labels in sides]
