"""Arguments that a function changes in their own memory.

An assignment to a small part of one, such as `cache[slots] = k`, becomes an `update` node that writes only
that part. Any other change is traced as usual, and one update at the end replaces the whole array.

An update destroys its table, so nothing later may need the old values. Where something does, the function is
traced again with updates only at its end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pysuper.errors import Error
from pysuper.frontend.extents import as_index, broadcast_shapes, most
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import axes, broadcast, cast, iota, view
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rules.indexing import Entry, along_range, index_arrays, is_index_array
from pysuper.frontend.traced import UNKNOWN, Traced, add_node, numpy
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Combiner, Node
from pysuper.ir.reference import live_nodes

LARGEST_SLICE = 1 / 4  # of its array; a larger one may as well fuse with what reads the array later
MOST_PAIRED = 1 << 13  # indices that are each compared with all the others, to find those that repeat


def is_written_at_once(x: Traced, entries: list[Entry], value: Traced) -> bool:
    is_small = any(map(is_index_array, entries)) or most(value.size) <= LARGEST_SLICE * most(x.size)
    return x.in_memory == x.id and is_small


def written(x: Traced, entries: list[Entry], parted: bool, value: Traced, combine: Combiner = "") -> Traced:
    """`x` after `x[key] = value`, or after combining the two. The value has the shape of `x[key]`."""
    kept = [each for each in entries if not isinstance(each, int)]
    arrays, first = index_arrays(entries, parted) if any(map(is_index_array, kept)) else ({}, 0)
    picks = broadcast_shapes(*(each.shape for each in arrays.values()))
    others = iter([*range(first), *range(first + len(picks), value.ndim)])
    index, dims = list[Any](), list[int]()
    for entry in entries:
        if entry is None:
            next(others)
        elif isinstance(entry, range):
            index.append(along_range(entry, next(others)))
        else:
            if is_index_array(entry):
                dims.append(len(index))
            index.append(0 if is_index_array(entry) else entry)
    places = _places(list(arrays.values()), [x.shape[dim] for dim in dims], bool(combine)) if dims else []
    trailing = (..., *[None] * (value.ndim - first - len(picks)))
    args = (x.id, value.id, *(broadcast(each[trailing], value.shape).id for each in places))
    result = add_node(
        Node("update", args=args, index=tuple(map(as_index, index)), dims=tuple(dims), combine=combine),
        x.type,
    )
    x.in_memory = result.id
    return result


def _places(indices: Sequence[Any], extents: Sequence[int], may_repeat: bool) -> list[Traced]:
    """Counted from the start. Unless they `may_repeat`, the last of equal indices wins, as in NumPy."""
    picks = broadcast_shapes(*(each.shape for each in indices))
    type = "int32" if most(math.prod(extents)) < 2**31 else "int64"
    places, inside, number = [], as_traced(True), as_traced(0, type)
    for index, extent in zip(indices, extents, strict=True):
        wide = as_traced(index)
        wide = cast(wide, type if wide.type == "int32" else "int64")
        inside = inside & (wide >= -extent) & (wide < extent)
        places.append(cast(numpy.where(wide < 0, wide + extent, wide), type))
        number = number * extent + places[-1]
    if most(count := math.prod(picks)) > 1 and not may_repeat:
        flat, turn = broadcast(numpy.where(inside, number, -1), picks).ravel(), iota(count)
        if most(count) <= MOST_PAIRED:
            is_last = ~((turn[:, None] < turn) & (flat[:, None] == flat)).any(-1)
        else:
            order = numpy.argsort(flat)
            is_last = order[numpy.searchsorted(flat[order], flat, side="right") - 1] == turn
        inside = inside & is_last.reshape(picks)
    return [numpy.where(inside, places[0], -1), *places[1:]]


def write_back(name: str, argument: Traced, start: int, outputs: Sequence[Any]) -> None:
    """Leaves an argument's last value in its memory. `start` is its input node."""
    if (
        argument.id == start and most(argument.size) and current_recording().is_part
    ):  # another case changes it
        first = (Index(),) * argument.ndim
        unchanged = Node("update", args=(start, view(argument, (), first).id), index=first)
        argument.overwrite(add_node(unchanged, argument.type))
        argument.in_memory = argument.id
    if argument.id == start and most(argument.size):
        raise Error(f"{name} is marked in_place, but is never changed; write {name}[...] = y or {name} += y")
    if not any(each is argument for each in outputs):
        raise Error(f"{name} is changed in place, so the function must return it too")
    # A returned copy must not be the argument's memory. With one more update, `lost_table` reports it.
    is_copied = any(
        isinstance(each, Traced) and each is not argument and each.id == argument.id for each in outputs
    )
    if most(argument.size) and (is_copied or argument.id != argument.in_memory):
        table = start if argument.in_memory in (None, UNKNOWN) else argument.in_memory
        node = Node("update", args=(table, argument.id), index=tuple(axes(argument.ndim)))
        argument.overwrite(add_node(node, argument.type))


def lost_table(kn: KernelGraph) -> str | None:
    """The name of an argument whose old values are needed after an update, if there is one.

    A reduction is stored before any later update, and so is what an update computes from a table.
    """
    nodes = live_nodes(kn)
    lost_at = {node.args[0]: id for id, node in reversed(nodes.items()) if node.kind == "update"}
    lost = [table for table in kn.outputs if table in lost_at and nodes[table].kind == "update"]
    reads = {table: table for table in lost_at}  # of the tables that each node reads, the first to be lost
    for id, node in nodes.items():
        if node.kind == "update":
            lost += [arg for arg in node.args[1:] if lost_at.get(arg) == id]
            lost += [arg for arg in node.args if lost_at.get(arg, id) < id]
        elif tables := [reads[arg] for arg in node.args if arg in reads]:
            first = min(tables, key=lost_at.__getitem__)
            if lost_at[first] < id:
                lost.append(first)
            if node.kind not in ("reduce", "contract"):
                reads[id] = first
    return nodes[kn.memory_of(lost[0])].name if lost else None
