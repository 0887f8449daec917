"""A scatter of outer products is a product for each place, whose depth is that place's rows.

    np.add.at(dw, ids, dy[:, :, None] * x[:, None])    becomes    dw[g] += dy[rows_of[g]].T @ x[rows_of[g]]

That is the gradient of a gathered product by its matrices. Each depth ends at a count, which limits its loop.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from pysuper.frontend.examples import Lengths
from pysuper.frontend.primitives import apply, axes, broadcast, cast, scalar, scalar_value, view
from pysuper.frontend.ranges import first_terms
from pysuper.frontend.searching import count
from pysuper.frontend.storing import stored
from pysuper.frontend.traced import Traced, add_node, numpy
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.grouping.finding import MOST_GROUPS, MOST_ROWS, ROW, Indices, axes_of
from pysuper.rewrites.grouping.reading import Place, RowReader, before
from pysuper.rewrites.grouping.tiles import ordered
from pysuper.rewrites.grouping.worth import LEAST_TERMS
from pysuper.rewrites.rewriter import Rewriter

Factor = tuple[int, Indices]  # a node, and its index over a row and the columns

LEAST_SIDE = 8  # of an outer product
MOST_TERMS = 4


class GroupedSums(Rewriter):
    name = "group a scatter of outer products"
    is_essential = True

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(map(_may_be_products, nodes))

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not _may_be_products(node):
            return None
        table, values, ids = map(self.array, node.args)
        terms = self._outer_products(values.id, tuple(axes(values.ndim)), values.shape)
        if not terms or len(terms) > MOST_TERMS or values.size < LEAST_TERMS or len(values) > MOST_ROWS:
            return None
        rows, order = len(values), ordered(ids, len(table))
        usual = Lengths(math.ceil(rows / len(table)))
        is_term = first_terms(stored(order.sizes), rows, usual)
        row = numpy.where(is_term, order.row_at(stored(order.starts)[:, None] + count(rows)), rows)
        reader = _Gatherer(nodes_of(self.kn), self.array, cast(row, "uint32"), rows)
        products = [self._product(reader, each, is_term, values.shape) for each in terms]
        self.has_changed = True
        self.assumed.append(
            f"each of {len(table):,} sums has {usual.mean:,} outer products, as if they fell evenly"
        )
        return functools.reduce(operator.add, products if scalar_value(table) == 0 else [table, *products])

    def _outer_products(self, id: int, index: Indices, shape: Sequence[int]) -> list[list[Factor]]:
        """Those whose sum the values are, or none."""
        id, index = self.under_views(id, index, shape)
        node = self.node(id)
        if (node.kind, node.op) == ("map", "add"):
            terms = [self._outer_products(arg, index, shape) for arg in node.args]
            return [*terms[0], *terms[1]] if all(terms) else []
        if node.kind == "contract" and {*node.labels[0], *node.labels[1]} == {*node.labels[2]}:
            indices = [tuple(index[node.labels[2].index(label)] for label in own) for own in node.labels[:2]]
        elif (node.kind, node.op) == ("map", "mul"):
            indices = [index, index]
        else:
            return []
        factors = [self.under_views(*each, shape) for each in zip(node.args, indices, strict=True)]
        a, b = (axes_of(each) for _, each in factors)
        sides = [math.prod(shape[dim] for dim in each) for each in (a - b, b - a)]
        is_mixed = any(0 in each.axes and len(each.axes) > 1 for _, own in factors for each in own)
        return [factors] if 0 in a & b and min(sides) >= LEAST_SIDE and not is_mixed else []

    def _product(
        self, reader: RowReader, factors: Sequence[Factor], is_term: Traced, shape: Sequence[int]
    ) -> Traced:
        """Label 0 is the place, 1 is the depth, and the columns follow."""
        operands, labels = [], []
        for id, index in factors:
            columns = sorted(axes_of(index) - {0})
            rows = reader.read(id, tuple(each if 0 in each.axes else None for each in index))
            moved = [
                Index.axis(2 + columns.index(dim)) if dim in columns else ROW for dim in range(len(shape))
            ]
            within = [each.substitute(moved) for each in index if 0 not in each.axes]
            operands.append(
                view(rows, (*is_term.shape, *(shape[dim] for dim in columns)), [*axes(2), *within])
            )
            labels.append((0, 1, *(dim + 1 for dim in columns)))
        first, second = operands
        first = apply("select", before(is_term, first.shape[2:]), first, scalar(0, first.type))
        kept = sorted({*labels[0], *labels[1]} - {1})
        total = add_node(Node("contract", args=(first.id, second.id), labels=(*labels, tuple(kept))))
        spread = [slice(None) if label in kept else None for label in (0, *range(2, len(shape) + 1))]
        return broadcast(total[tuple(spread)], (len(is_term), *shape[1:]))


class _Gatherer(RowReader):
    """A factor is read for each tile of the other, so it is stored and not computed again."""

    def _computed(self, id: int, place: Place) -> Traced | None:
        node = self.nodes[id]
        return super()._computed(id, place) if node.kind == "view" or node.op == "cast" else None


def _may_be_products(node: Node) -> bool:
    is_sum = (node.kind, node.op) == ("scatter", "add") and is_float(node.dtype)
    return is_sum and len(node.shape) > 2 and all(node.shape) and node.shape[0] <= MOST_GROUPS
