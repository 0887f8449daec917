"""A sum of a product of two broadcasts is a contraction, whose operands can be stored, and in 16 bits.

(a[:, :, None] * b).sum(1)    becomes    a @ b
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pysuper.frontend.primitives import axes, view
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.rewrites.rewriter import Rewriter


class SumsOfProducts(Rewriter):
    name = "write a sum of products as a contraction"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(_sums_two_views(node, nodes.__getitem__) for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not _sums_two_views(node, self.node) or not all((term := self.node(node.args[0])).shape):
            return None
        everywhere = tuple(axes(len(term.shape)))
        indices = (self.under_views(arg, everywhere, term.shape)[1] for arg in term.args)
        a, b = ({dim for each in index for dim in each.axes} for index in indices)
        if a <= b or b <= a or {dim for dim in node.dims if term.shape[dim] > 1} - (a & b):
            return None
        operands, kept = [], [dim for dim in range(len(term.shape)) if dim not in node.dims]
        for arg, dims in zip(term.args, (sorted(a), sorted(b)), strict=True):
            places = [Index.axis(dims.index(dim)) if dim in dims else 0 for dim in range(len(term.shape))]
            operands.append(view(self.array(arg), [term.shape[dim] for dim in dims], places).id)
        left = [dim for dim in kept if dim in a | b]
        product = add_node(
            Node("contract", args=tuple(operands), labels=(tuple(sorted(a)), tuple(sorted(b)), tuple(left)))
        )
        self.has_changed = True
        return view(product, node.shape, [Index.axis(kept.index(dim)) for dim in left])


def _sums_two_views(node: Node, node_of: Callable[[int], Node]) -> bool:
    if (node.kind, node.op) != ("reduce", "add") or node.dtype == "bool":
        return False
    term = node_of(node.args[0])
    return (term.kind, term.op) == ("map", "mul") and all(node_of(arg).kind == "view" for arg in term.args)
