"""`x[key] = value`: a select between the new elements and the old."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.frontend import in_place
from pysuper.frontend.constants import ramp_of
from pysuper.frontend.extents import axis as sized_axis
from pysuper.frontend.extents import broadcast_shapes, has_sizes, length, most, same_shape, span, surely
from pysuper.frontend.operands import as_traced, has_traced
from pysuper.frontend.primitives import (
    apply,
    axes,
    broadcast,
    broadcast_together,
    cast,
    gather,
    iota,
    positions,
    replaced,
    scalar,
    scatter,
    view,
)
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.rules.elementwise import where
from pysuper.frontend.rules.indexing import (
    Entry,
    as_tuple,
    box_of,
    entries_of,
    index_arrays,
    is_index_array,
    layout_of,
    slab_of,
    sliced,
)
from pysuper.frontend.traced import Traced, call_repeatable, numpy, rule
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.symbolic import SymbolicGraph

LONGEST_PAIRED = 256  # of the indices or of the places, for each to be compared with all the others


@dataclass(frozen=True)
class Triangle:
    """What `np.triu_indices` gives for a run-time size. It serves only as the key of an assignment."""

    mask: Traced


@rule(operator.setitem)
def setitem(x: Traced, key: Any, value: Any) -> None:
    key = key.mask if isinstance(key, Triangle) else key
    source = cast(as_traced(value, x.type), x.type)
    if any(isinstance(each, Traced) and each.type == "bool" for each in as_tuple(key)):
        x.overwrite(_masked(x, as_tuple(key), source))
        return
    entries, _ = entries_of(x.shape, key)
    if any(map(is_index_array, entries)):
        x.overwrite(updated(x, key, source))
        return
    tie = value.tie if isinstance(value, Traced) else None
    if not (tie and tie.base is x and tie.key and _are_same(entries_of(x.shape, tie.key)[0], entries)):
        x.overwrite(updated(x, key, source), slab_of(entries))  # unless it is the end of `x[key] += y`


def _are_same(a: list[Entry], b: list[Entry]) -> bool:
    """At every size."""
    if not has_sizes((a, b)):
        return a == b

    def ends(entry: Entry) -> tuple[int, ...]:
        return (
            (entry.start, entry.stop, entry.step)
            if isinstance(entry, range)
            else ()
            if entry is None
            else (entry,)
        )

    return len(a) == len(b) and all(map(same_shape, map(ends, a), map(ends, b)))


@rule("updated")
def updated(x: Traced, key: Any, value: Traced) -> Traced:
    """What `x` becomes."""
    entries, parted = entries_of(x.shape, key)
    has_arrays = any(map(is_index_array, entries))
    shape = x[key].shape if has_arrays else layout_of(x.shape, entries)[0]
    if value.ndim > len(shape):
        value = value.reshape(_without_leading_ones(value.shape, len(shape)))
    value = broadcast(value, shape)
    if not most(value.size):
        return x
    recording, table = current_recording(), x.id
    at_once, start = in_place.is_written_at_once(x, entries, value), len(recording.kn)
    result = in_place.written(x, entries, parted, value) if at_once else _selected(x, entries, parted, value)
    is_box = not has_arrays and all(each is not None for each in entries)
    if is_box and most(value.size) < most(x.size) and (box := box_of(x.shape, entries)):
        made = range(start, len(recording.kn))
        recording.assemblies.note_assignment(result.id, table, box, value.id, made, at_once)
    return result


def _selected(x: Traced, entries: list[Entry], parted: bool, value: Traced) -> Traced:
    if any(map(is_index_array, entries)):
        value = _scattered(sliced(x, entries), *index_arrays(entries, parted), value)
        extents = iter(x.shape)
        spans = [None if each is None else span(next(extents)) for each in entries]
        entries = [
            whole if is_index_array(each) else each for each, whole in zip(entries, spans, strict=True)
        ]
    assembly = current_recording().assemblies.latest(x.id)
    if assembly and assembly.is_long and (dim := _only_integer(x.shape, entries)) is not None:
        return call_repeatable(_with_row, "assignment", x, dim, scalar(entries[dim], "int64", x.shape), value)
    return with_slice(x, entries, value)


def _only_integer(shape: Sequence[int], entries: list[Entry]) -> int | None:
    """The dimension of the one integer in a key that takes all the others whole."""
    if has_sizes((shape, entries)) or len(entries) != len(shape):
        return None
    partial = [dim for dim, each in enumerate(entries) if each != range(shape[dim])]
    return partial[0] if len(partial) == 1 and type(entries[partial[0]]) is int else None


def _with_row(x: Traced, dim: int, row: Traced, value: Traced) -> Traced:
    """As `with_slice`, in the fewest nodes, since a loop that assigns to rows adds them at every step."""
    is_row = apply("eq", broadcast(positions(x.shape, dim), x.shape), row)
    return apply("select", is_row, view(value, x.shape, [*axes(dim), *axes(x.ndim)[dim + 1 :]]), x)


def linear_ids(indices: Sequence[Any], extents: Sequence[int]) -> Traced:
    """The row-major number of the place that indices name, which is out of range if any of them is."""
    type = "int32" if most(math.prod(extents)) < 2**31 else "int64"
    number, inside = as_traced(0, type), as_traced(True)
    for index, extent in zip(map(as_traced, indices), extents, strict=True):
        wide = cast(index, type if index.type == "int32" else "int64")
        wide = where(wide < 0, wide + extent, wide) if index.type.startswith("int") else wide
        if len(extents) == 1:
            return wide
        number, inside = number * extent + cast(wide, type), inside & (wide >= 0) & (wide < extent)
    return where(inside, number, -1)


def _last_turns(ids: Traced, turns: Traced, shape: Sequence[int]) -> Traced:
    """For each place of `shape`, the greatest turn of those that name it, or -1."""
    ids, turns = (each.ravel() for each in broadcast_together([ids, cast(turns, "int32")]))
    return scatter("max", scalar(-1, "int32", [math.prod(shape)]), turns, ids).reshape(shape)


def _scattered(table: Traced, indices: dict[int, Any], first: int, value: Traced) -> Traced:
    """Each element of the table gathers the last value whose indices name it, if there is one."""
    picks = broadcast_shapes(*(each.shape for each in indices.values()))
    own = _own_axes(indices, picks)
    rest = [axis for axis in range(len(picks)) if axis not in own.values()]
    others = [each for dim, each in indices.items() if dim not in own]
    if own and (has_traced(others) or all(surely(picks[axis] == 1) for axis in rest)):
        return _scattered_in_rows(table, indices, first, value, own)
    count = math.prod(picks)
    shape = [extent if dim in indices else 1 for dim, extent in enumerate(table.shape)]
    given = map(as_traced, indices.values()) if has_sizes((picks, shape)) else indices.values()
    flat = [np.broadcast_to(each, picks).ravel() for each in given]
    last: Any
    if has_traced(flat) and min(most(count), most(math.prod(shape))) > LONGEST_PAIRED:
        last = _last_turns(linear_ids(flat, [shape[dim] for dim in indices]), iota(count), shape)
    elif has_traced(flat):
        hits = []
        for dim, index in zip(indices, flat, strict=True):
            wide = as_traced(index, np.int64)
            hits.append(positions([*shape, 1], dim) == where(wide < 0, wide + shape[dim], wide))
        last = where(functools.reduce(operator.and_, hits), iota(count), -1).max(-1)
    else:
        last = np.full([shape[dim] for dim in indices], -1)
        last[tuple(flat)] = np.arange(count)
        last = last.reshape(shape)
    places = [positions(table.shape, dim) for dim in range(table.ndim) if dim not in indices]
    places.insert(first, broadcast(as_traced(last), table.shape))
    rows = value.reshape(*value.shape[:first], count, *value.shape[first + len(picks) :])
    return where(last >= 0, gather(rows, places), table)


def _own_axes(indices: dict[int, Any], picks: Sequence[int]) -> dict[int, int]:
    """For each index that is the position along an axis of the picks, as `np.arange(n)` is: that axis."""
    own: dict[int, int] = {}
    for dim, index in indices.items():
        if (counted := _counted_axis(index)) is not None:
            axis = counted + len(picks) - index.ndim
            if axis not in own.values() and surely(index.shape[counted] == picks[axis]):
                own[dim] = axis
    return own


def _counted_axis(index: Traced | np.ndarray) -> int | None:
    if isinstance(index, np.ndarray):
        ramp = ramp_of(index)
        counts = ramp and not ramp.start and sorted(filter(None, ramp.steps)) == [1]
        return ramp.steps.index(1) if ramp and counts else None
    kn, id, axis = current_graph(), index.id, None
    while (node := kn.node(id)).kind != "iota":
        if node.op == "cast" and node.dtype in ("int32", "int64") and max(node.shape, default=0) < 2**31:
            id = node.args[0]
        elif node.kind == "view" and axis is None and len(node.index) == 1 and not _may_pad(kn, id):
            axis = next((dim for dim in range(index.ndim) if node.index[0] == Index.axis(dim)), None)
            if axis is None:
                return None
            id = node.args[0]
        else:
            return None
    return axis or 0


def _may_pad(kn: KernelGraph, id: int) -> bool:
    if isinstance(kn, SymbolicGraph):
        return bool(kn.may_pad(id))
    node = kn.node(id)
    return node.index[0].range(node.shape)[1] >= kn.node(node.args[0]).shape[0]


def _scattered_in_rows(
    table: Traced, indices: dict[int, Any], first: int, value: Traced, own: dict[int, int]
) -> Traced:
    """An index that is the row's own position is not compared: an element looks only at its row's picks."""
    picks = broadcast_shapes(*(each.shape for each in indices.values()))
    rest = [axis for axis in range(len(picks)) if axis not in own.values()]
    count = math.prod(picks[axis] for axis in rest)
    shape = [*(extent if dim in indices else 1 for dim, extent in enumerate(table.shape)), count]
    by_row, row = [*(picks[axis] for axis in own.values()), count], list(map(Index.axis, own))

    hits = [
        positions(shape, dim) < picks[axis]
        for dim, axis in own.items()
        if not surely(picks[axis] >= shape[dim])
    ]
    for dim in [each for each in indices if each not in own]:
        wide = broadcast(as_traced(indices[dim], np.int64), picks).transpose([*own.values(), *rest])
        seen = [extent if at in (*own, table.ndim) else 1 for at, extent in enumerate(shape)]
        wide = view(wide.reshape(by_row), seen, [*row, Index.axis(table.ndim)])
        hits.append(positions(shape, dim) == where(wide < 0, wide + shape[dim], wide))
    hit = broadcast(functools.reduce(operator.and_, hits) if hits else as_traced(True), shape)

    kept = [dim for dim in range(table.ndim) if dim not in indices]
    rows = numpy.moveaxis(value, [first + axis for axis in (*own.values(), *rest)], range(len(picks)))
    rows = rows.reshape(*by_row, *rows.shape[len(picks) :])
    if surely(count == 1):
        return where(hit[..., 0], view(rows, table.shape, [*row, 0, *map(Index.axis, kept)]), table)
    last = where(hit, iota(count), -1).max(-1)
    places = [positions(table.shape, dim) for dim in (*own, *kept)]
    places.insert(len(own), broadcast(last, table.shape))
    return where(last >= 0, gather(rows, places), table)


def _without_leading_ones(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return _without_leading_ones(shape[1:], rank) if len(shape) > rank and shape[0] == 1 else shape


def _masked(x: Traced, keys: tuple[Any, ...], value: Traced) -> Traced:
    """`x[mask] = value`, where the mask may follow whole slices or an ellipsis."""
    *before, mask = keys
    whole = all(each is ... or (isinstance(each, slice) and each == slice(None)) for each in before)
    if not whole or not isinstance(mask, Traced):
        raise Error("a traced mask may follow only : and ... in an assignment; use np.where")
    first = x.ndim - mask.ndim if ... in before else len(before)
    trailing = x.ndim - first - mask.ndim
    if mask.shape != x.shape[first : first + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit shape {x.shape}")
    if value.ndim > trailing:
        raise Error("the elements under a traced mask can be given only one value; use np.where(mask, y, x)")
    return broadcast(where(mask[(..., *[None] * trailing)], value, x), x.shape)


def with_slice(x: Traced, entries: list[Entry], value: Traced) -> Traced:
    index: list[Index | int] = []
    tests = []
    dim = 0
    for entry in entries:
        if entry is None:
            index.append(0)
            continue
        first, count = (entry, 1) if isinstance(entry, int) else (entry.start, length(entry))
        is_rising = isinstance(entry, int) or bool(entry.step > 0)
        step, place = abs(entry.step) if most(count) > 1 else 1, positions(x.shape, dim)
        reach = (count - 1) * step
        low, high = (first, first + reach) if is_rising else (first - reach, first)
        if isinstance(entry, range) and is_rising and not has_sizes((low, step)):
            index.append(sized_axis(dim) // step - low // step)  # so that interleaved slices read alike
        elif isinstance(entry, range):
            index.append((sized_axis(dim) - low if is_rising else sized_axis(dim) * -1 + high) // step)
        if not surely(low < step):
            tests.append(apply("le", as_traced(low), place))
        if not surely(high + step >= x.shape[dim]):
            tests.append(apply("le", place, as_traced(high)))
        if most(step) > 1:
            tests.append(place % step == low % step)
        dim += 1
    placed = view(value, x.shape, index)
    return where(functools.reduce(functools.partial(apply, "and"), tests), placed, x) if tests else placed


@rule(np.fill_diagonal)
def fill_diagonal(a: Traced, val: Any) -> None:
    if a.ndim != 2 or np.ndim(val):
        raise Error("np.fill_diagonal can be traced only for a matrix and one value")
    a[positions(a.shape, 0) == positions(a.shape, 1)] = val


@rule(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    if not isinstance(arr, Traced):
        raise Error("np.put_along_axis cannot write into a constant array; make it with np.zeros_like(x)")
    dim, index = normalize_axis_index(axis, arr.ndim), as_traced(indices, np.int64)
    shape = replaced(arr.shape, dim, index.shape[dim])
    index = broadcast(where(index < 0, index + arr.shape[dim], index), shape)
    source = broadcast(cast(as_traced(values, arr.type), arr.type), shape)
    if surely(shape[dim] == 1):
        arr.overwrite(where(index == positions(arr.shape, dim), source, arr))
        return
    if min(most(shape[dim]), most(arr.shape[dim])) > LONGEST_PAIRED:
        key = replaced(
            [positions(shape, each) for each in range(arr.ndim)], dim, as_traced(indices, np.int64)
        )
        last = _last_turns(linear_ids(key, arr.shape), positions(shape, dim), arr.shape)
    else:
        pairs = [*arr.shape[: dim + 1], *shape[dim:]]
        hits = index[(*[slice(None)] * dim, None)] == positions(pairs, dim)
        last = where(hits, positions(pairs, dim + 1), -1).max(dim + 1, initial=-1)
    arr.overwrite(where(last >= 0, numpy.take_along_axis(source, last, dim), arr))
