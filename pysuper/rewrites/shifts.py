"""A row from which its maximum has been taken has the maximum zero, so a softmax need not take that too."""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.frontend.traced import Traced
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.rewrites.rewriter import Rewriter


class SecondShifts(Rewriter):
    name = "subtract a row's maximum once"
    needs_numbers = True

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        def is_difference(node: Node) -> bool:
            return node.op == "sub" or (node.op == "cast" and nodes[node.args[0]].op == "sub")

        return any(
            node.kind == "reduce" and node.op == "max" and is_difference(nodes[node.args[0]])
            for node in nodes
        )

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not is_float(node.dtype) or (second := self._subtracted_maximum(node)) is None:
            return None
        inner = self.node(node.args[0])
        if inner.op == "cast":
            inner = self.node(inner.args[0])
        first = self._subtracted_maximum(inner) if is_float(inner.dtype) else None
        if first is None or self.node(first).dims != self.node(second).dims:
            return None
        self.opened.add(first)
        self.has_changed = True
        return self.array(node.args[0])

    def _subtracted_maximum(self, node: Node) -> int | None:
        found = self.reduction_of(*node.args) if node.op == "sub" else None
        return found if found is not None and self.node(found).op == "max" else None
