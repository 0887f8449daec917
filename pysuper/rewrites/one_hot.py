"""A sum whose terms vanish wherever their position is not an index has one term, which a gather picks.

    (labels[:, None] == arange(n)) @ table    becomes    table[labels]

The comparison is gathered with the rest, so an index that is negative or too large still gives zero. A sum of
a few one-hot arrays, or a few assignments to zeros, leaves a few terms. An index that repeats is taken once.
"""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.frontend import primitives, sinking
from pysuper.frontend.primitives import apply, axes, cast, positions, replaced, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS
from pysuper.rewrites.rewriter import Indices, Rewriter

DEEPEST = 8  # operators between a sum and its comparison
SHORTEST = 8  # of the sums that are worth it
MOST_HOT = 16  # terms that are left of one

_Read = tuple[int, Indices, list[int]]  # a node, its index, and the extents of that index's axes


class OneHotSums(Rewriter):
    name = "gather the one term of a one-hot sum"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.op in ("eq", "ne") and nodes[node.args[0]].dtype in INTEGERS for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind not in ("reduce", "contract") or node.op != "add" or node.dtype == "bool":
            return None
        *operands, kept = node.einsum_labels
        extents = {
            label: extent
            for arg, labels in zip(node.args, operands, strict=True)
            for label, extent in zip(labels, self.node(arg).shape, strict=True)
        }
        order = [*kept, *(label for label in extents if label not in kept)]
        shape = [extents[label] for label in order]
        placed = [tuple(Index.axis(order.index(label)) for label in labels) for labels in operands]
        for dim in range(len(kept), len(order)) if all(shape) else ():
            for arg, index in zip(node.args, placed, strict=True) if shape[dim] >= SHORTEST else ():
                if (hot := self._hot_position(arg, index, shape, dim)) is not None:
                    return self._picked(node, placed, shape, dim, hot)
        return None

    def _picked(
        self, node: Node, placed: Sequence[Indices], shape: list[int], dim: int, hot: Traced
    ) -> Traced:
        if hot.ndim > len(shape):
            index = replaced([*axes(len(shape)), Index.axis(dim)], dim, 0)
            hot = view(hot, replaced(hot.shape[:-1], dim, hot.shape[-1]), index)
        shape = replaced(shape, dim, hot.shape[dim])
        places = replaced([positions(shape, each) for each in range(len(shape))], dim, hot)
        factors = [
            sinking.gather(self.array(arg), [places[each.axes[0]] for each in index], self.opened)
            for arg, index in zip(node.args, placed, strict=True)
        ]
        if shape[dim] > 1:
            number = min(range(len(factors)), key=lambda each: factors[each].size)
            own = factors[number]
            factors[number] = apply("select", _is_new(hot, dim), own, primitives.scalar(0, own.type))
        self.has_changed = True
        term = apply("mul", *factors) if len(factors) > 1 else factors[0]
        term, rank = primitives.broadcast(term, shape), len(node.shape)
        if max(shape[rank:]) == 1:
            return view(term, node.shape, [*axes(rank), *[0] * (len(shape) - rank)])
        return primitives.reduce("add", term, range(rank, len(shape)))

    def _hot_position(
        self, id: int, index: Indices, shape: list[int], dim: int, depth: int = DEEPEST
    ) -> Traced | None:
        """The only position along `dim` at which the node, read at `index`, may not be zero.

        If there are a few, they lie along one more axis, after those of `shape`.
        """
        id, index = self.under_views(id, index, shape)
        node = self.node(id)
        if (
            node.kind == "gather" and self.node(node.args[0]).kind == "map"
        ):  # as rows of the identity matrix are
            table, *places = map(self.array, node.args)
            node = self.node(sinking.through_maps(table, places).id)
        if depth and node.kind in ("reduce", "contract") and node.op in ("add", "max"):
            found = (
                self._hot_position(*each, dim, depth - 1) for each in self._terms(node, index, shape, dim)
            )
            return next((each for each in found if each is not None and each.ndim == len(shape) + 1), None)
        if node.kind != "map" or not depth:
            return None
        if node.op == "le" and self._is_zero(node.args[0]):
            return self._assigned(node.args[1], index, shape, dim)
        if node.op == "eq":
            return self._solved(node, index, shape, dim)
        factors = (
            node.args if node.op in ("mul", "and", "cast", "neg") else node.args[:1] * (node.op == "div")
        )
        if node.op == "select" and self._is_zero(node.args[2]):
            factors = node.args[:2]
        elif node.op == "select" and self._is_zero(node.args[1]):
            test, at = self.under_views(node.args[0], index, shape)
            return self._solved(self.node(test), at, shape, dim) if self.node(test).op == "ne" else None
        found = (self._hot_position(each, index, shape, dim, depth - 1) for each in factors)
        return next((each for each in found if each is not None), None)

    def _terms(self, node: Node, index: Indices, shape: list[int], dim: int) -> list[_Read]:
        """The operands of a short reduction, over one more axis."""
        *operands, kept = node.einsum_labels
        summed = {
            label: extent
            for arg, labels in zip(node.args, operands, strict=True)
            for label, extent in zip(labels, self.node(arg).shape, strict=True)
            if label not in kept
        }
        if len(summed) != 1 or not 0 < (count := sum(summed.values())) <= min(MOST_HOT, shape[dim] // 2):
            return []
        at = dict(zip(kept, index, strict=True))
        return [
            (arg, tuple(at.get(label, Index.axis(len(shape))) for label in labels), [*shape, count])
            for arg, labels in zip(node.args, operands, strict=True)
        ]

    def _assigned(self, id: int, index: Indices, shape: list[int], dim: int) -> Traced | None:
        """Where `max(where(a == b, number, -1))` is not negative. So an assignment finds its last writer."""
        id, index = self.under_views(id, index, shape)
        node = self.node(id)
        if (node.kind, node.op) == ("map", "max"):
            others = [arg for arg in node.args if not self._is_negative(arg)]
            return self._assigned(others[0], index, shape, dim) if len(others) == 1 else None
        for arg, at, wider in self._terms(node, index, shape, dim) if node.op == "max" else ():
            if (term := self.node(arg)).op == "select" and self._is_negative(term.args[2]):
                hot = self._hot_position(term.args[0], at, wider, dim, 1)
                return hot if hot is not None and hot.ndim == len(wider) else None
        return None

    def _is_negative(self, id: int) -> bool:
        return self.node(id).kind == "scalar" and self.node(id).scalar < 0

    def _is_zero(self, id: int) -> bool:
        return self.node(id).kind == "scalar" and self.node(id).scalar == 0

    def _solved(self, test: Node, index: Indices, shape: list[int], dim: int) -> Traced | None:
        """The position at which the two sides of a comparison are equal."""
        for side in (0, 1):
            inner, at = self.under_views(test.args[side], index, shape)
            if self._is_zero(test.args[1 - side]) and self.node(inner).op == "sub":
                return self._solved(self.node(inner), at, shape, dim)
        for own, other in (test.args, test.args[::-1]):
            place = self.position(own)
            if place is None or self._varies(other, index, shape, dim):
                continue
            place = place.substitute(index).simplify(shape)
            if place == Index.axis(dim) + place.constant:
                own_shape = [x if self._varies(other, index, shape, at) else 1 for at, x in enumerate(shape)]
                first = [
                    x if extent > 1 else 0 for x, extent in zip(axes(len(shape)), own_shape, strict=True)
                ]
                hot = view(self.array(other), own_shape, [x.substitute(first) for x in index])
                return cast(hot, "int64") - place.constant if place.constant else hot
        return None

    def _varies(self, id: int, index: Indices, shape: list[int], dim: int, depth: int = DEEPEST) -> bool:
        id, index = self.under_views(id, index, shape)
        node = self.node(id)
        if node.kind == "scalar" or all(dim not in each.axes for each in index):
            return False
        if node.kind != "map" or not depth:
            return True
        return any(self._varies(arg, index, shape, dim, depth - 1) for arg in node.args)


def _is_new(hot: Traced, dim: int) -> Traced:
    """Whether it is a position, and none before it along `dim` is the same."""
    rank, count = hot.ndim, hot.shape[dim]
    shape = (*hot.shape, count)
    other = view(hot, shape, replaced(axes(rank), dim, Index.axis(rank)))
    repeats = (other == hot[..., None]) & (positions(shape, rank) < positions(shape, dim))
    return (hot >= 0) & (primitives.reduce("add", cast(repeats, "int32"), [rank]) == 0)
