"""Updates of memory that an expansion has to itself."""

from __future__ import annotations

from pysuper.frontend.primitives import axes, broadcast
from pysuper.frontend.ranges import before_columns
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index
from pysuper.ir.records import Combiner, Node


def filled(memory: Node, values: Traced) -> Traced:
    """`memory` is an `empty`."""
    return add_node(Node("update", args=(add_node(memory).id, values.id), index=tuple(axes(values.ndim))))


def written_at(table: Traced, dim: int, place: Traced, rows: Traced, combine: Combiner = "") -> Traced:
    """After each row is stored at its place along `dim`. The dimensions before that are batches.

    A place outside the table, on either side, is not written.
    """
    index = (*axes(dim), Index(), *axes(rows.ndim)[place.ndim :])
    args = (table.id, rows.id, broadcast(before_columns(place, rows.ndim), rows.shape).id)
    return add_node(Node("update", args=args, index=index, dims=(dim,), combine=combine))
