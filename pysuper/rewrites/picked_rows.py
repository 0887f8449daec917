"""Rows that are scattered or gathered, and then added to a product of the same array, join that product.

    a.T @ x + scatter_add(c[:, None] * x, ids)    becomes    (a + c[:, None] * one_hot(ids)).T @ x
    a @ w + c[:, None] * w[ids]                   becomes    (a + c[:, None] * one_hot(ids)) @ w

That is one comparison for each element of `a`, in place of a sort and a pass over the result.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pysuper.frontend.autodiff.transposes import from_start, narrowed
from pysuper.frontend.primitives import apply, axes, cast, iota, scalar, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float, row_major
from pysuper.rewrites.monomials import Factor, Monomial, Monomials, extents_of, is_sum, is_zero, operands_at
from pysuper.rewrites.rewriter import Indices, Rewriter


class _Pick(NamedTuple):
    """An array as a sum of `terms`, of which only those count whose `axis` is at `ids`."""

    terms: Monomial
    ids: tuple[int, Indices]
    axis: int


class _PickedRows(Rewriter):
    def replacement(self, id: int, node: Node) -> Traced | None:
        if (node.kind, node.op) != ("map", "add") or not is_float(node.dtype) or not all(node.shape):
            return None
        everywhere = tuple(axes(len(node.shape)))
        for picked, other in itertools.permutations(node.args):
            found, index = Monomials(self, node.shape).beneath(other, everywhere)
            total = self.node(found)
            is_transpose = len(set(index)) == len(index) and set(index) <= set(everywhere)
            if not (is_sum(total) and is_transpose and sorted(total.shape) == sorted(node.shape)):
                continue
            if (joined := self._joined(node, picked, total, index)) is not None:
                self.opened.add(found)
                self.has_changed = True
                return cast(view(joined, node.shape, index), node.dtype)
        return None

    def _joined(self, node: Node, picked: int, total: Node, index: Indices) -> Traced | None:
        """The axes are the node's, and then those that `total` sums."""
        extents, rank = extents_of(self, total), len(node.shape)
        places = dict(zip(total.einsum_labels[-1], index, strict=True))
        summed = [label for label in extents if label not in places]
        places |= {label: Index.axis(axis) for axis, label in enumerate(summed, rank)}
        space = Monomials(self, [*node.shape, *(extents[label] for label in summed)])
        operands = operands_at(total, places)
        for pick in self._picks(picked, rank, space) if all(space.shape) else ():
            for side, (weights, at) in enumerate(operands):
                shared, own = space.of(*operands[:side], *operands[side + 1 :]), [x.axes[0] for x in at]
                rest = pick.terms - shared
                needed = {pick.axis, *range(rank, len(space.shape)), *Factor("times", *pick.ids).axes}
                if shared <= pick.terms and needed.union(*(each.axes for each in rest)) <= set(own):
                    args = list(map(self.array, total.args))
                    args[side] = apply("add", args[side], self._one_hot(pick, rest, space, own, weights))
                    return self.like(total, args)
        return None

    def _one_hot(self, pick: _Pick, scale: Monomial, space: Monomials, own: list[int], like: int) -> Traced:
        ids, beside = space.read(*pick.ids, own), self.node(like)
        places = view(
            cast(iota(space.shape[pick.axis]), ids.type), ids.shape, [Index.axis(own.index(pick.axis))]
        )
        term = space.applied(scale, scalar(1, beside.dtype, beside.shape), own)
        return apply("select", apply("eq", ids, places), term, scalar(0, beside.dtype))

    def _picks(self, id: int, rank: int, space: Monomials) -> Iterator[_Pick]:
        """Each way to read a node as one. It has the first `rank` axes, and the others are summed."""
        raise NotImplementedError


class ScatteredRows(_PickedRows):
    name = "add scattered rows inside the product beside them"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(_adds_to_zeros(each, nodes[each.args[0]]) for each in _beside_a_sum(nodes))

    def _picks(self, id: int, rank: int, space: Monomials) -> Iterator[_Pick]:
        summed, everywhere = space.shape[rank:], tuple(axes(rank))
        found, index = space.beneath(id, everywhere)
        node = self.node(found)
        if node.args and _adds_to_zeros(node, self.node(node.args[0])):
            _, values, ids = node.args
            steps = enumerate(row_major(tuple(summed)), rank)
            row = sum((Index.axis(axis) * step for axis, step in steps), Index())
            if self.node(ids).shape == (math.prod(summed),) and index[0] in everywhere:
                terms = space.of((values, (row, *index[1:])))
                yield _Pick(terms, space.beneath(ids, (row,)), index[0].axes[0])


class GatheredRows(_PickedRows):
    name = "add gathered rows inside the product beside them"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        products = (each for each in _beside_a_sum(nodes) if each.kind == "contract" or each.op == "mul")
        return any(nodes[arg].kind == "gather" for each in products for arg in each.args)

    def _picks(self, id: int, rank: int, space: Monomials) -> Iterator[_Pick]:
        terms = space.of((id, tuple(axes(rank))))
        for factor in terms if len(space.shape) == rank + 1 else ():
            if factor.role == "times" and factor.id >= 0 and self.node(factor.id).kind == "gather":
                yield from self._picks_of_gather(terms, factor, rank, space)

    def _picks_of_gather(
        self, terms: Monomial, factor: Factor, axis: int, space: Monomials
    ) -> Iterator[_Pick]:
        table, *indices = self.node(factor.id).args
        shape, known = self.node(table).shape, list(map(self.position, indices))
        data = [dim for dim, each in enumerate(known) if each is None]
        if len(data) != 1 or shape[data[0]] != space.shape[axis]:
            return
        at = tuple(Index.axis(axis) if each is None else each.substitute(factor.at) for each in known)
        if all(
            0 <= x.range(space.shape)[0] <= x.range(space.shape)[1] < n
            for x, n in zip(at, shape, strict=True)
        ):
            ids = from_start(narrowed(self.array(indices[data[0]])), space.shape[axis])
            where = tuple(each if n > 1 else Index() for each, n in zip(factor.at, ids.shape, strict=True))
            yield _Pick(
                terms - Monomial([factor]) + space.of((table, at)), space.beneath(ids.id, where), axis
            )


def _adds_to_zeros(node: Node, table: Node) -> bool:
    return (node.kind, node.op) == ("scatter", "add") and is_zero(table)


def _beside_a_sum(nodes: Sequence[Node]) -> Iterator[Node]:
    """What is added to a reduction or a contraction, under any views and casts."""

    def beneath(id: int) -> Node:
        while nodes[id].kind == "view" or nodes[id].op == "cast":
            id = nodes[id].args[0]
        return nodes[id]

    for node in nodes:
        if (node.kind, node.op) == ("map", "add"):
            pairs = itertools.permutations(map(beneath, node.args))
            yield from (picked for picked, other in pairs if picked.args and is_sum(other))
