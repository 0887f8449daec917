"""`x[key]` and `x[key] = value`. Slices and regular constant indices are views; other indices gather."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper._core import Index
from pysuper.arrays import INTEGERS, is_array, to_host
from pysuper.errors import Error
from pysuper.frontend.constants import ramp_of
from pysuper.frontend.operands import as_traced, has_traced
from pysuper.frontend.primitives import broadcast, gather, positions, replaced, scalar, view
from pysuper.frontend.rules.elementwise import where
from pysuper.frontend.traced import Tie, Traced, rule

# An entry of a key is None, a range, an int, a constant array or a traced array.
Entry = Any


def _converted(entry: Any) -> Entry:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    index: Any
    if has_traced(entry):
        index = as_traced(entry)
        if index.type == "bool":
            raise Error(
                "indexing by a traced mask gives a shape that depends on the data; use np.where(mask, x, y)"
            )
    else:
        index = to_host(entry) if is_array(entry) else np.asarray(entry, None if np.size(entry) else int)
    if index.dtype.name not in INTEGERS and not (index.dtype == bool and index.ndim):
        raise IndexError(f"an index must be an integer, a slice or an array of integers, not {index.dtype}")
    return int(index) if isinstance(index, np.ndarray) and not index.ndim else index


def _width(entry: Entry) -> int:
    """How many dimensions of the array an entry takes."""
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return entry.ndim
    return int(entry is not None and entry is not ...)


def _entries(shape: tuple[int, ...], key: Any) -> tuple[list[Entry], bool]:
    """An entry for each dimension and new axis, and whether a slice parts the integer indices."""
    given = [_converted(each) for each in (key if isinstance(key, tuple) else [key])]
    spare, dots = len(shape) - sum(map(_width, given)), sum(each is ... for each in given)
    if spare < 0 or dots > 1:
        raise IndexError(
            f"too many indices for shape {shape}" if spare < 0 else "a key may have only one ..."
        )
    picks = [at for at, each in enumerate(given) if isinstance(each, int | np.ndarray | Traced)]
    entries: list[Entry] = []
    for each in given if dots else [*given, ...]:
        extents = shape[sum(entry is not None for entry in entries) :]
        entries += map(range, extents[:spare]) if each is ... else _resolved(each, extents)
    return entries, bool(picks) and picks[-1] - picks[0] >= len(picks)


def _resolved(entry: Entry, extents: tuple[int, ...]) -> list[Entry]:
    """The entry with its constant positions checked, and counted from the start."""
    if entry is None or isinstance(entry, Traced):
        return [entry]
    if isinstance(entry, slice):
        if has_traced([entry.start, entry.stop, entry.step]):
            raise Error(
                "a slice's bounds cannot be traced; write x[start + np.arange(n)] for x[start:start + n]"
            )
        return [range(extents[0])[entry]]
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        if entry.shape != extents[: entry.ndim]:
            raise IndexError(f"a mask of shape {entry.shape} does not fit extents {extents[: entry.ndim]}")
        return list(np.nonzero(entry))
    for end in (np.min(entry), np.max(entry)) if np.size(entry) else ():
        if not -extents[0] <= int(end) < extents[0]:
            raise IndexError(f"index {end} is out of bounds for an axis of extent {extents[0]}")
    return [(entry if isinstance(entry, int) else entry.astype(np.int64)) % max(extents[0], 1)]


def _is_array(entry: Entry) -> bool:
    return isinstance(entry, np.ndarray | Traced)


def _sliced(x: Traced, entries: list[Entry]) -> Traced:
    """Applies the entries that are not arrays, and leaves the dimensions of those that are."""
    shape: list[int] = []
    index: list[Index | int] = []
    for entry in entries:
        span = range(x.shape[len(index)]) if _is_array(entry) else entry
        if isinstance(span, range):
            index.append(Index.axis(len(shape)) * (span.step if len(span) > 1 else 1) + span.start)
        elif span is not None:
            index.append(span)
        if not isinstance(span, int):
            shape.append(1 if span is None else len(span))
    return view(x, shape, index)


@rule(operator.getitem)
def getitem(x: Traced, key: Any) -> Traced:
    entries, parted = _entries(x.shape, key)
    table = _sliced(x, entries)
    if not any(map(_is_array, entries)):
        is_element = not table.ndim and ... not in (key if isinstance(key, tuple) else [key])
        table.tie = None if is_element else Tie(x, x.id, key if isinstance(key, tuple) else (key,))
        return table
    entries = [each for each in entries if not isinstance(each, int)]
    indices = {dim: each for dim, each in enumerate(entries) if _is_array(each)}
    return _picked(table, indices, 0 if parted else min(indices))


def _picked(table: Traced, indices: dict[int, Any], first: int) -> Traced:
    """Indexes some dimensions by arrays, whose common shape starts at dimension `first` of the result."""
    picks = np.broadcast_shapes(*(each.shape for each in indices.values()))
    others = [dim for dim in range(table.ndim) if dim not in indices]
    places = {dim: at if at < first else at + len(picks) for at, dim in enumerate(others)}
    shape = [table.shape[dim] for dim in others]
    shape[first:first] = picks
    if not math.prod(shape):
        return scalar(0, table.type, shape)

    ramps = {dim: ramp_of(each) for dim, each in indices.items() if isinstance(each, np.ndarray)}
    index = {dim: ramp.index(first + len(picks) - len(ramp.shape)) for dim, ramp in ramps.items() if ramp}
    if len(index) == len(indices):
        index |= {dim: Index.axis(place) for dim, place in places.items()}
        return view(table, shape, [index[dim] for dim in range(table.ndim)])
    trailing = (..., *[None] * (len(others) - first))
    arrays = {dim: as_traced(each)[trailing] for dim, each in indices.items()}
    arrays |= {dim: positions(shape, place) for dim, place in places.items()}
    return gather(table, [arrays[dim] for dim in range(table.ndim)])


@rule(operator.setitem)
def setitem(x: Traced, key: Any, value: Any) -> None:
    keys = key if isinstance(key, tuple) else (key,)
    source = as_traced(value, x.type)
    if any(isinstance(each, Traced) and each.type == "bool" for each in keys):
        x.overwrite(_masked(x, keys, source))
        return
    entries, _ = _entries(x.shape, key)
    target = getitem(x, key)
    if target.tie and isinstance(value, Traced) and value.tie and _same_slice(value.tie, target.tie):
        return  # the second half of `x[key] += y`
    source = broadcast(source.reshape(_without_leading_ones(source.shape, target.ndim)), target.shape)
    if not target.size:
        return
    if not any(map(_is_array, entries)):
        x.overwrite(_with_slice(x, entries, source))
    elif not has_traced(keys):
        origin = np.full(x.shape, -1)
        origin[key] = np.arange(source.size).reshape(source.shape)
        x.overwrite(where(origin >= 0, source.ravel()[origin], x))
    else:
        raise Error(
            "assignment at traced indices cannot be traced; use np.where(np.arange(n) == i, value, x)"
        )


def _same_slice(a: Tie, b: Tie) -> bool:
    if a.base is not b.base or a.key is None:
        return False
    return _entries(a.base.shape, a.key) == _entries(b.base.shape, b.key)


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


def _with_slice(x: Traced, entries: list[Entry], value: Traced) -> Traced:
    index: list[Index | int] = []
    tests = []
    dim = 0
    for entry in entries:
        if entry is None:
            index.append(0)
            continue
        span = range(entry, entry + 1) if isinstance(entry, int) else entry
        low, high = sorted((span[0], span[-1]))
        step, place = abs(span.step) if len(span) > 1 else 1, positions(x.shape, dim)
        if isinstance(entry, range):
            index.append((Index.axis(dim) - low if span.step > 0 else high - Index.axis(dim)) // step)
        tests += [place >= low] if low >= step else []
        tests += [place <= high] if high + step < x.shape[dim] else []
        tests += [place % step == low % step] if step > 1 else []
        dim += 1
    placed = view(value, x.shape, index)
    return where(functools.reduce(operator.and_, tests), placed, x) if tests else placed


@rule(np.take)
def take(a: Traced, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Traced:
    x, dim = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if mode == "wrap":
        indices = np.mod(as_traced(indices, np.int64), x.shape[dim])
    elif mode == "clip":
        indices = np.clip(indices, 0, x.shape[dim] - 1)
    return x[(*[slice(None)] * dim, indices)]


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    x = as_traced(arr)
    x, dim = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if np.ndim(indices) != x.ndim:
        raise ValueError(f"indices of shape {np.shape(indices)} need the rank of shape {x.shape}")
    return x[tuple(replaced([positions(x.shape, each) for each in range(x.ndim)], dim, indices))]


@rule(np.delete)
def delete(arr: Traced, obj: Any, axis: int | None = None) -> Traced:
    return take(arr, np.delete(np.arange(np.size(arr, axis)), obj), axis)


@rule(np.fill_diagonal)
def fill_diagonal(a: Traced, val: Any) -> None:
    if a.ndim != 2 or np.ndim(val):
        raise Error("np.fill_diagonal can be traced only for a matrix and one value")
    a[positions(a.shape, 0) == positions(a.shape, 1)] = val
