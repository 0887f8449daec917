"""A sum whose terms vanish wherever their position is not an index has one term, which a gather picks.

    (labels[:, None] == arange(n)) @ table    becomes    table[labels]

The comparison is gathered with the rest, so an index that is negative or too large still gives zero.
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
        places = replaced([positions(hot.shape, each) for each in range(len(shape))], dim, hot)
        factors = [
            sinking.gather(self.array(arg), [places[each.axes[0]] for each in index], self.opened)
            for arg, index in zip(node.args, placed, strict=True)
        ]
        self.has_changed = True
        term = apply("mul", *factors) if len(factors) > 1 else factors[0]
        return primitives.reduce(
            "add", primitives.broadcast(term, hot.shape), range(len(node.shape), len(shape))
        )

    def _hot_position(
        self, id: int, index: Indices, shape: list[int], dim: int, depth: int = DEEPEST
    ) -> Traced | None:
        """The only position along `dim` at which the node, read at `index`, may not be zero."""
        id, index = self.under_views(id, index, shape)
        node = self.node(id)
        if (
            node.kind == "gather" and self.node(node.args[0]).kind == "map"
        ):  # as rows of the identity matrix are
            table, *places = map(self.array, node.args)
            node = self.node(sinking.through_maps(table, places).id)
        if node.kind != "map" or not depth:
            return None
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
                first = replaced(axes(len(shape)), dim, 0)
                hot = view(self.array(other), replaced(shape, dim, 1), [x.substitute(first) for x in index])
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
