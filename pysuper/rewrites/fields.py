"""The low and high fields of the same integers, joined end to end, are read together.

    concatenate([q & 15, q >> 4], -1)    becomes    stack([q & 15, q >> 4], -2), reshaped

So one load serves both, and an axis counts the fields.
"""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.frontend.primitives import apply, axes, positions, replaced, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS
from pysuper.rewrites.rewriter import Rewriter

DEEPEST = 8  # operators between a piece and its integers


class JoinedFields(Rewriter):
    name = "read the joined fields of an integer together"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.op == "shr" for node in nodes) and any(node.op == "select" for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.op != "select" or (dim := self._halved(node)) is None:
            return None
        sources = [self.node(arg).args[0] for arg in node.args[1:]]
        if self._integers(sources[0]).isdisjoint(self._integers(sources[1])):
            return None
        half = node.shape[dim] // 2
        index = replaced(axes(len(node.shape)), dim, Index.axis(dim) % half)
        self.has_changed = True
        is_first = positions(node.shape, dim) // half < 1
        return apply("select", is_first, *(view(self.array(each), node.shape, index) for each in sources))

    def _halved(self, select: Node) -> int | None:
        """The dimension along which it joins two pieces of one shape, each longer than a single field."""
        everywhere = tuple(each.simplify(select.shape) for each in axes(len(select.shape)))
        test, index = self.under_views(select.args[0], everywhere, select.shape)
        pieces = [self.node(arg) for arg in select.args[1:]]
        if self.node(test).op != "lt" or any(each.kind != "view" for each in pieces):
            return None
        place, edge = map(self.position, self.node(test).args)
        if place is None or edge is None or edge.axes or (place := place.substitute(index)) not in everywhere:
            return None
        dim, half = everywhere.index(place), edge.constant
        found = [(list(self.node(each.args[0]).shape), list(each.index)) for each in pieces]
        wanted = [
            (replaced(select.shape, dim, half), replaced(everywhere, dim, place - at)) for at in (0, half)
        ]
        return dim if half > 1 and select.shape[dim] == 2 * half and found == wanted else None

    def _integers(self, id: int, depth: int = DEEPEST) -> set[int]:
        """The integer inputs that a node is an elementwise function of."""
        node = self.node(id)
        if node.kind == "input":
            return {id} if node.dtype in INTEGERS else set()
        args = node.args if node.kind in ("map", "view", "gather") and depth and node.op != "stored" else ()
        return set().union(*(self._integers(arg, depth - 1) for arg in args))
