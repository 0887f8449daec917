"""Gives a gathered product the form that can be grouped: a contraction that keeps its rows.

(x[:, None] * w[ids]).sum(-1)             becomes    einsum("td,tfd->tf", x, w[ids])
einsum("tkf,tkdf->td", h, w[chosen])      becomes    einsum("tkf,tkdf->tkd", h, w[chosen]).sum(1)
einsum("td,tfd->tf", x, w[chosen].sum(1)) becomes    einsum("td,tkfd->tkf", x, w[chosen]).sum(1)
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pysuper.frontend.primitives import axes, replaced, view
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.dims import Size
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.grouping.finding import axes_of, gathered_product
from pysuper.rewrites.rewriter import Rewriter


class SeparatedRows(Rewriter):
    name = "write a gathered product as a contraction for each row"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._copied: list[Node] = nodes_of(self.kn)

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.kind == "gather" and len(node.shape) > 2 for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        product = node if node.kind == "contract" else self._as_contraction(node)
        self._copied += map(self.node, range(len(self._copied), len(self.kn)))
        forms = [product, *self._with_sums_outside(product)] if product else []
        product, found = next(
            ((x, y) for x in forms if (y := gathered_product(self._copied, x))), (None, None)
        )
        if not product or not found:
            return None
        summed = [label for label in found.steps if label not in product.labels[2]]
        if product is node and not summed:
            return None
        self.has_changed = True
        labels = [*(x for x in found.steps if x in product.labels[2]), *summed]
        labels = (
            labels + [x for x in product.labels[2] if x not in labels] if summed else [*product.labels[2]]
        )
        own = dict(zip(product.labels[found.side], self.node(product.args[found.side]).shape, strict=True))
        known = dict(zip(product.labels[2], node.sizes, strict=False))
        sizes = [known[x] if x in known else Size(own[x]) for x in labels] if known else []
        rows = add_node(replace(product, labels=(*product.labels[:2], tuple(labels)), sizes=tuple(sizes)))
        if not summed:
            return rows
        kept = [label for label in labels if label not in summed]
        total = add_node(Node("reduce", args=(rows.id,), dims=tuple(map(labels.index, summed))))
        return view(total, node.shape, [Index.axis(product.labels[2].index(label)) for label in kept])

    def _with_sums_outside(self, product: Node) -> Iterator[Node]:
        """For an operand that is a sum of gathered matrices. Its new label must be a row's."""
        for side, arg in enumerate(product.args):
            total, fresh = self.node(arg), max(itertools.chain(*product.labels), default=0) + 1
            if (total.kind, total.op, len(total.dims)) != ("reduce", "add", 1) or not is_float(total.dtype):
                continue
            own = (*product.labels[side][: total.dims[0]], fresh, *product.labels[side][total.dims[0] :])
            args, labels = replaced(product.args, side, total.args[0]), replaced(product.labels, side, own)
            form = replace(product, args=tuple(args), labels=tuple(labels))
            if (
                (found := gathered_product(self._copied, form))
                and found.side == side
                and fresh in found.steps
            ):
                yield form

    def _as_contraction(self, node: Node) -> Node | None:
        if (node.kind, node.op) != ("reduce", "add") or node.dtype == "bool":
            return None
        term = self.node(node.args[0])
        if (term.kind, term.op) != ("map", "mul") or not all(term.shape):
            return None
        everywhere = tuple(axes(len(term.shape)))
        a, b = (sorted(axes_of(self.under_views(arg, everywhere, term.shape)[1])) for arg in term.args)
        if a == b or any(extent > 1 and dim not in a + b for dim, extent in enumerate(term.shape)):
            return None
        b = sorted({*b, *(dim for dim, extent in enumerate(term.shape) if extent == 1)})
        operands = []
        for arg, dims in zip(term.args, (a, b), strict=True):
            places = [Index.axis(dims.index(dim)) if dim in dims else 0 for dim in range(len(term.shape))]
            operands.append(view(self.array(arg), [term.shape[dim] for dim in dims], places).id)
        labels = (tuple(a), tuple(b), node.einsum_labels[1])
        return Node("contract", args=tuple(operands), labels=labels, sizes=node.sizes, name=node.name)
