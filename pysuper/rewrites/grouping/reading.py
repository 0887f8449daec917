"""Computes the arrays of a graph at chosen rows, as `vmap` would, and only there.

The rows are a two-dimensional array of data. What is read has those two dimensions first, either of which may
be 1 where it does not change, and then the array's dimensions that do not tell rows apart: its *columns*.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from pysuper.frontend.primitives import axes, broadcast_together, cast, gather, positions, scalar, view
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.rewrites.grouping.finding import ROW

Place = tuple[Index | None, ...]  # where a row lies along each dimension of an array; None along a column


def columns_of(node: Node, place: Place) -> tuple[int, ...]:
    return tuple(extent for extent, index in zip(node.shape, place, strict=True) if index is None)


def with_columns(place: Place) -> list[Index]:
    """An index over the row's number, an unused axis, and the columns."""
    columns = map(Index.axis, itertools.count(2))
    return [next(columns) if each is None else each for each in place]


def before(x: Traced, columns: Sequence[int]) -> Traced:
    return x[(..., *[None] * len(columns))]


class RowReader:
    """Goes through views and maps, and gathers the rows of any other node."""

    def __init__(
        self, nodes: Sequence[Node], table_of: Callable[[int], Traced], row: Traced, rows: int
    ) -> None:
        """`table_of` gives the whole of a node, in the graph that is being built."""
        self.nodes, self.table_of, self.row, self.rows = nodes, table_of, row, rows
        self._done: dict[tuple[int, Place], Traced] = {}

    def read(self, id: int, place: Place) -> Traced:
        if (id, place) not in self._done:
            node = self.nodes[id]
            found: Traced | None
            if node.kind == "scalar":
                found = scalar(node.scalar, node.dtype, (1, 1, *columns_of(node, place)))
            elif all(each is None for each in place):
                found = self.table_of(id)[None, None]
            else:
                found = self._computed(id, place)
            self._done[id, place] = cast(self._gathered(id, place) if found is None else found, node.dtype)
        return self._done[id, place]

    def position(self, index: Index) -> Traced:
        """Of each row. It is never negative for a row that exists."""
        if index == ROW:
            return self.row
        total = scalar(index.constant % 2**32, "uint32", (1, 1))
        for number, (coefficient, kind, operand, divisor) in enumerate(index.terms):
            term = cast(self.position(ROW if kind == "axis" else operand), "uint32")
            term = term // divisor if kind == "//" else term % divisor if kind == "%" else term
            term = term if coefficient == 1 else term * (coefficient % 2**32)
            total = total + term if number or index.constant else term
        return total

    def through_view(self, node: Node, place: Place, read: Callable[[int, Place], Traced]) -> Traced | None:
        """None if it mixes rows with columns, or pads the rows."""
        columns, source = columns_of(node, place), self.nodes[node.args[0]]
        shape = (self.rows, 1, *columns)
        inner = [each.substitute(with_columns(place)).simplify(shape) for each in node.index]
        for index, extent in zip(inner, source.shape, strict=True):
            if 0 in index.axes and (len(index.axes) > 1 or not _is_within(index, self.rows, extent)):
                return None
        rows = read(node.args[0], tuple(each if 0 in each.axes else None for each in inner))
        return view(rows, (*rows.shape[:2], *columns), [*axes(2), *(x for x in inner if 0 not in x.axes)])

    def _computed(self, id: int, place: Place) -> Traced | None:
        node = self.nodes[id]
        if node.kind == "view":
            return self.through_view(node, place, self.read)
        if node.kind == "iota":
            return self.position(place[0] or ROW)
        if node.kind == "map" and node.op != "stored":
            return mapped(node, [self.read(arg, place) for arg in node.args])
        return None

    def _gathered(self, id: int, place: Place) -> Traced:
        columns = columns_of(self.nodes[id], place)
        along = (positions((1, 1, *columns), dim) for dim in itertools.count(2))
        indices = [next(along) if x is None else before(self.position(x), columns) for x in place]
        return gather(self.table_of(id), indices)


def mapped(node: Node, operands: Sequence[Traced]) -> Traced:
    args = tuple(each.id for each in broadcast_together(operands))
    return add_node(replace(node, args=args, sizes=(), is_dense=False))


def _is_within(index: Index, rows: int, extent: int) -> bool:
    """Its dividends are not negative either, so unsigned arithmetic gives it."""
    low, high = index.range([rows])
    dividends = (operand for _, kind, operand, _ in index.terms if kind != "axis")
    return low >= 0 and high < extent and all(_is_within(each, rows, 2**32) for each in dividends)
