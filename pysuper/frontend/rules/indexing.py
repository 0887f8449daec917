"""`x[key]`. Slices and regular constant indices are views; other indices gather."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.frontend.assemblies import Box
from pysuper.frontend.constants import ramp_of
from pysuper.frontend.dynamic.numbers import SymInt
from pysuper.frontend.extents import (
    as_index,
    axis,
    broadcast_shapes,
    from_start,
    has_sizes,
    integer,
    least,
    length,
    most,
    same_shape,
    sliced_range,
    span,
)
from pysuper.frontend.operands import as_traced, has_traced
from pysuper.frontend.primitives import positions, replaced, scalar, view
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.sinking import gather
from pysuper.frontend.traced import Slab, Tie, Traced, add_node, numpy, rule
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS, is_array, to_host
from pysuper.ir.symbolic import SymbolicGraph

# An entry of a key is None, a range, an int, a constant array or a traced array.
Entry = Any

_PLAIN_ENDS = {int, type(None)}


def _converted(entry: Any) -> Entry:
    if entry is None or entry is ... or type(entry) in (slice, int):
        return entry
    index: Any
    if type(entry) is SymInt:
        return entry
    if has_traced(entry) or has_sizes(entry):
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


def entries_of(shape: tuple[int, ...], key: Any) -> tuple[list[Entry], bool]:
    """An entry for each dimension and new axis, and whether a slice parts the integer indices."""
    given = [_converted(each) for each in as_tuple(key)]
    spare, dots = len(shape) - sum(map(_width, given)), sum(each is ... for each in given)
    if spare < 0 or dots > 1:
        raise IndexError(
            f"too many indices for shape {shape}" if spare < 0 else "a key may have only one ..."
        )
    picks = [at for at, each in enumerate(given) if isinstance(each, int | np.ndarray | Traced)]
    entries: list[Entry] = []
    for each in given if dots else [*given, ...]:
        extents = shape[sum(entry is not None for entry in entries) :]
        entries += map(span, extents[:spare]) if each is ... else _resolved(each, extents)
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
        return [sliced_range(extents[0], entry)]
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        if entry.shape != extents[: entry.ndim]:
            raise IndexError(f"a mask of shape {entry.shape} does not fit extents {extents[: entry.ndim]}")
        return list(np.nonzero(entry))
    if isinstance(entry, int):
        return [from_start(entry, extents[0])]
    for end in (entry.min(), entry.max()) if entry.size else ():
        from_start(int(end), extents[0])
    if has_sizes(extents[0]):
        return [as_traced(entry) if (entry < 0).any() else entry.astype(np.int64)]
    return [entry.astype(np.int64) % max(extents[0], 1)]


def is_index_array(entry: Entry) -> bool:
    return isinstance(entry, np.ndarray | Traced)


def sliced(x: Traced, entries: list[Entry]) -> Traced:
    """Applies the entries that are not arrays, and leaves the dimensions of those that are."""
    shape, index = layout_of(x.shape, entries)
    piece = _view_of_piece(x, shape, index, entries)
    return view(x, shape, index) if piece is None else piece


def layout_of(extents: Sequence[int], entries: list[Entry]) -> tuple[list[int], list[Index | int]]:
    """The shape and the index of the view that `sliced` takes."""
    shape: list[int] = []
    index: list[Index | int] = []
    for entry in entries:
        kept = span(extents[len(index)]) if is_index_array(entry) else entry
        if isinstance(kept, range):
            index.append(along_range(kept, len(shape)))
        elif kept is not None:
            index.append(kept)
        if not isinstance(kept, int):
            shape.append(1 if kept is None else length(kept))
    return shape, index


def _view_of_piece(
    x: Traced, shape: Sequence[int], index: Sequence[Any], entries: list[Entry]
) -> Traced | None:
    """The view, of what was assigned there, or of what the array was before."""
    recording = current_recording()
    assembly = recording.assemblies.latest(x.id)
    if not assembly or assembly.base is None or assembly.in_place or any(map(is_index_array, entries)):
        return None
    if (box := box_of(x.shape, entries)) is None or (cell := assembly.cell_around(box)) is None:
        return None
    if cell not in assembly.cells:
        return view(Traced(current_graph(), assembly.base, x.shape, x.type), shape, index)
    kept = [
        (each, at, ruling)
        for each, at, ruling in zip(index, cell, assembly.grid, strict=True)
        if ruling.is_kept
    ]
    piece = Traced(current_graph(), assembly.cells[cell], recording.shape_of(assembly.cells[cell]), x.type)
    return view(piece, shape, [each - ruling.origin - at * ruling.width for each, at, ruling in kept])


def box_of(shape: Sequence[int], entries: list[Entry]) -> Box | None:
    """What a key without arrays selects, at the largest sizes. It must take each varying extent whole."""
    box = [each for each in entries if each is not None]
    for dim, (entry, extent) in enumerate(zip(box, shape, strict=True)):
        if has_sizes((entry, extent)):
            ends = (entry.start, entry.stop, entry.step) if isinstance(entry, range) else ()
            if not same_shape(ends, (0, extent, 1)):
                return None
            box[dim] = range(most(extent))
    return box


def along_range(positions: range, dim: int) -> Any:
    """The index that takes these positions as an axis goes up."""
    return axis(dim) * (positions.step if most(length(positions)) > 1 else 1) + positions.start


@rule(operator.getitem)
def getitem(x: Traced, key: Any) -> Traced:
    if (found := _like_earlier(x, as_tuple(key))) is not None:
        return found
    entries, parted = entries_of(x.shape, key)
    table = sliced(x, entries)
    if any(map(is_index_array, entries)):
        return _picked(table, *index_arrays(entries, parted))
    if table.ndim or ... in as_tuple(key):  # an element is a copy
        table.tie = Tie(x, as_tuple(key), slab_of(entries))
    return table


def _like_earlier(x: Traced, key: tuple[Any, ...]) -> Traced | None:
    """`x[key]` for a key of plain integers and slices. A loop's keys differ only in the integers."""
    recording, pattern = current_recording(), list[Any]()
    for each in key:
        if type(each) is slice and {type(each.start), type(each.stop), type(each.step)} <= _PLAIN_ENDS:
            pattern.append((each.start, each.stop, each.step))
        elif type(each) is int or each is None or each is ...:
            pattern.append(int if type(each) is int else each)
        else:
            return None
    if isinstance(recording.kn, SymbolicGraph) or (id := x.id) in recording.assemblies or not x.size:
        return None
    node, slab, dims = _at_zeros(x.shape, tuple(pattern))
    index, places = list(node.index), list(slab)
    for dim, each in zip(dims, [each for each in key if type(each) is int], strict=True):
        at = from_start(each, x.shape[dim])
        index[dim], places[dim] = Index(at), range(at, at + 1)
    result = add_node(node.but(args=(id,), index=tuple(index)), x.type)
    if node.shape or ... in key:
        result.tie = Tie(x, key, tuple(places))
    return result


@functools.lru_cache(256)
def _at_zeros(shape: tuple[int, ...], pattern: tuple[Any, ...]) -> tuple[Node, Slab, list[int]]:
    """The view with 0 for each integer, what it covers, and the dimensions of the integers."""
    key = tuple(0 if each is int else slice(*each) if type(each) is tuple else each for each in pattern)
    entries = entries_of(shape, key)[0]
    extents, index = layout_of(shape, entries)
    dims = [dim for dim, each in enumerate(x for x in entries if x is not None) if type(each) is int]
    return Node("view", shape=tuple(extents), index=tuple(map(as_index, index))), slab_of(entries), dims


def as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def slab_of(entries: list[Entry]) -> Slab:
    """The elements that a key without arrays selects, at any size."""
    return tuple(_covering(each) for each in entries if each is not None)


def _covering(entry: Entry) -> range:
    if isinstance(entry, int):
        return range(least(entry), most(entry) + 1)
    if not has_sizes(entry):
        return entry
    low, high = (entry.start, entry.stop) if entry.step > 0 else (entry.stop + 1, entry.start + 1)
    return range(least(low), most(high), 1 if has_sizes((entry.start, entry.step)) else max(entry.step, 1))


def index_arrays(entries: list[Entry], parted: bool) -> tuple[dict[int, Any], int]:
    """The arrays by their dimension in the sliced array, and where their shape starts in the result."""
    kept = [each for each in entries if not isinstance(each, int)]
    indices = {dim: each for dim, each in enumerate(kept) if is_index_array(each)}
    return indices, 0 if parted else min(indices)


def _picked(table: Traced, indices: dict[int, Any], first: int) -> Traced:
    """Indexes some dimensions by arrays, whose common shape starts at dimension `first` of the result."""
    picks = broadcast_shapes(*(each.shape for each in indices.values()))
    others = [dim for dim in range(table.ndim) if dim not in indices]
    places = {dim: at if at < first else at + len(picks) for at, dim in enumerate(others)}
    shape = [table.shape[dim] for dim in others]
    shape[first:first] = picks
    if not most(math.prod(shape)):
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
    x, dim = (arr.ravel(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if has_sizes((x.shape[dim], obj)) and isinstance(obj, int | np.integer):
        at, leading = from_start(integer(obj), x.shape[dim]), [slice(None)] * dim
        return numpy.concatenate([x[(*leading, slice(at))], x[(*leading, slice(at + 1, None))]], dim)
    return take(arr, np.delete(np.arange(np.size(arr, axis)), obj), axis)
