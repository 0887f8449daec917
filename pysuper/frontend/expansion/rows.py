"""Reads the rows of an array in a given order, and computes them only there.

`(x[source] * weight[:, None])[order[p]]` becomes `x[source[order][p]] * weight[order][p]`. So the rows never
exist in memory, and a block reads one small table, not two in a row, before it knows where its rows lie.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from pysuper.frontend import sinking
from pysuper.frontend.primitives import apply, axes, broadcast, cast, gather, positions, view
from pysuper.frontend.ranges import Rows, before_columns
from pysuper.frontend.recording import current_graph
from pysuper.frontend.searching import places_along, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import Index
from pysuper.ir.records import Node

MOST_NODES = 64  # past these, an operand is stored


class OrderedRows:
    def __init__(self, values: Traced, order: Traced | Rows, kept: Collection[int]) -> None:
        """The nodes in `kept` are read from memory. If the order is a function, no table is put in order."""
        self.values, self.kept = values, kept
        self.order: Traced | None = order if isinstance(order, Traced) else None
        self.row_at: Rows = partial(take, order) if isinstance(order, Traced) else order

    def at(self, place: Traced, is_read: Traced) -> Traced:
        """`values[order[place]]`. Where a row is not read, no load takes place and its value is any."""
        return _Reader(self, place, is_read).read(self.values.id, axes(self.values.ndim))


def rows_of(table: Traced, row: Traced) -> Traced:
    """Zeros, for a row outside the table on either side."""
    shape = (*row.shape, *table.shape[1:])
    columns = [places_along(shape, dim) for dim in range(row.ndim, len(shape))]
    return take(table, before_columns(row, len(shape)), *columns)


class _Reader:
    def __init__(self, rows: OrderedRows, place: Traced, is_read: Traced) -> None:
        self.rows, self.whole = rows, rows.values.shape
        self.shape = (*place.shape, *self.whole[1:])
        self.columns = range(place.ndim, len(self.shape))
        self.place, self.is_read = (x[(..., *[None] * (len(self.whole) - 1))] for x in (place, is_read))
        self.done: dict[tuple[object, ...], Traced] = {}
        self.unvarying = set[int]()  # results that are the same for all rows

    def read(self, id: int, index: Sequence[Index]) -> Traced:
        """`index` is over the axes of the values."""
        key = (id, *map(str, index))
        if key not in self.done:
            self.done[key] = broadcast(self._read(id, index), self.shape)
        return self.done[key]

    def _read(self, id: int, index: Sequence[Index]) -> Traced:
        node, used = current_graph().node(id), {axis for each in index for axis in each.axes}
        array = Traced(current_graph(), id, node.shape, node.dtype)
        if 0 not in used or node.kind == "scalar":
            columns = [Index(), *map(Index.axis, self.columns)]
            result = view(array, self.shape, [each.substitute(columns) for each in index])
            self.unvarying.add(result.id)
            return result
        if id not in self.rows.kept and node.op != "stored" and len(self.done) < MOST_NODES:
            if node.kind == "view" and not _pads(node):
                return self.read(node.args[0], [x.substitute(index).simplify(self.whole) for x in node.index])
            if node.kind == "map":
                operands = [self.read(arg, index) for arg in node.args]
                return cast(operands[0], node.dtype) if node.op == "cast" else apply(node.op, *operands)
            if node.kind == "gather":
                return self._gather(node, index)
        read_from = gather if id in self.rows.kept else sinking.gather
        if used == {0} and len(self.whole) > 1 and self.rows.order is not None:
            vector = view(array, self.whole[:1], index)
            return take(read_from(vector, [cast(self.rows.order, "uint32")]), self.place)
        row = cast(numpy.where(self.is_read, self.rows.row_at(self.place), -1), "uint32")
        others = [positions(self.shape, dim) for dim in self.columns]
        return read_from(view(array, self.whole, index), [row, *others])

    def _place(self, id: int, index: Sequence[Index], extent: int) -> Traced:
        """An index that a whole row shares is counted from the start once, when it is put in order."""
        node = current_graph().node(id)
        if node.kind == "view" and node.dtype == "int32" and extent < 2**31 and id not in self.rows.kept:
            source = current_graph().node(node.args[0])
            is_row = [each.substitute(index) for each in node.index] == [Index.axis(0)]
            is_given = source.kind == "input" and source.shape == self.whole[:1]
            if is_row and is_given and self.rows.order is not None:
                given = take(Traced(current_graph(), node.args[0], source.shape, "int32"), self.rows.order)
                from_start = cast(numpy.where(given < 0, given + extent, given), "uint32")
                return broadcast(take(from_start, self.place), self.shape)
        return self.read(id, index)

    def _gather(self, node: Node, index: Sequence[Index]) -> Traced:
        table = current_graph().node(node.args[0])
        places = [self._place(arg, index, n) for arg, n in zip(node.args[1:], table.shape, strict=True)]
        for dim, place in enumerate(places):
            if place.id not in self.unvarying:
                wide = place if place.itemsize >= 4 and table.shape[dim] < 2**31 else cast(place, "int64")
                places[dim] = numpy.where(self.is_read, wide, table.shape[dim])
                break
        return gather(Traced(current_graph(), node.args[0], table.shape, table.dtype), places)


def _pads(view: Node) -> bool:
    spans = zip(view.index, current_graph().node(view.args[0]).shape, strict=True)
    return any(each.range(view.shape)[0] < 0 or each.range(view.shape)[1] >= extent for each, extent in spans)
