"""Values that are combined at places that are data: `ufunc.at`, `reduceat`, `bincount` and `histogram`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.frontend import in_place, sinking
from pysuper.frontend.extents import broadcast_shapes, most, span
from pysuper.frontend.operands import as_traced, has_traced
from pysuper.frontend.primitives import (
    apply,
    broadcast,
    cast,
    positions,
    promote,
    reduce,
    replaced,
    scalar,
    scatter,
    stored,
)
from pysuper.frontend.ranges import Rows, before_columns, reduce_ranges
from pysuper.frontend.recording import current_graph
from pysuper.frontend.rules.assignment import linear_ids, updated, with_slice
from pysuper.frontend.rules.indexing import as_tuple, entries_of, index_arrays, is_index_array, sliced
from pysuper.frontend.rules.reductions import accumulated
from pysuper.frontend.traced import Traced, numpy, rule
from pysuper.ir._core import identity
from pysuper.ir.records import ATOMIC_OPS, ATOMIC_TYPES
from pysuper.ir.specs import is_float
from pysuper.ir.symbolic import SymbolicGraph

COMBINERS = {"add": "add", "subtract": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
LONGEST_PAIRED = 64  # of the indices in a row or of its places, for each to be compared with all the others
MOST_GUESSED = 2**16  # even bins, among which float32 finds an element's to within one


def combine_at(name: str, x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Traced):
        raise Error(
            f"{name}.at cannot write into a constant array; make it with np.zeros(shape, dtype, like=x)"
        )
    source = as_traced(value, x.type if isinstance(value, int) or is_float(x.type) else None)
    rule_of_casts: Any = "safe" if COMBINERS[name] in ("max", "min") else "same_kind"
    if not is_float(x.type) and (
        is_float(source.type) or not np.can_cast(source.type, x.type, rule_of_casts)
    ):
        raise Error(f"cannot combine {source.type} with an array of {x.type}; convert it with .astype")
    if any(isinstance(each, Traced) and each.type == "bool" for each in as_tuple(key)):
        raise Error(f"the ufunc {name}.at cannot take a traced mask; use np.where on its values")
    source = cast(source, x.type)
    x.overwrite(scatter_at(COMBINERS[name], x, key, -source if name == "subtract" else source))


def scatter_at(op: str, x: Traced, key: Any, values: Traced) -> Traced:
    """What `x` becomes when the values, which have its dtype, are combined with `x[key]`."""
    entries, parted = entries_of(x.shape, key)
    values = broadcast(values, x[key].shape)
    if not most(values.size):
        return x
    if x.in_memory == x.id and x.type in ATOMIC_TYPES and op in ATOMIC_OPS:  # integers allow any order
        return in_place.written(x, entries, parted, values, ATOMIC_OPS[op])
    if not any(map(is_index_array, entries)):
        return updated(x, key, apply(op, x[key], values))
    table, (arrays, first) = sliced(x, entries), index_arrays(entries, parted)
    dims, picks = list(arrays), broadcast_shapes(*(each.shape for each in arrays.values()))
    extents = [table.shape[dim] for dim in dims]
    ids = broadcast(linear_ids(list(arrays.values()), extents), picks).ravel()
    picked, leading = list(range(first, first + len(picks))), list(range(len(picks)))
    rows = numpy.moveaxis(values, picked, leading)
    columns = rows.shape[len(picks) :]
    rows = rows.reshape(math.prod(picks), *columns)
    if x.in_memory == x.id and most(values.size) <= in_place.LARGEST_SLICE * most(x.size):
        totals = _of_equal_ids(op, rows, ids).reshape(*picks, *columns)
        return updated(x, key, apply(op, x[key], numpy.moveaxis(totals, leading, picked)))
    front = list(range(len(dims)))
    places = numpy.moveaxis(table, dims, front).reshape(math.prod(extents), *columns)
    result = numpy.moveaxis(scatter(op, places, rows, ids).reshape(*extents, *columns), front, dims)
    sizes = iter(x.shape)
    spans = [None if each is None else span(next(sizes)) for each in entries]
    return with_slice(
        x,
        [whole if is_index_array(each) else each for each, whole in zip(entries, spans, strict=True)],
        result,
    )


def scatter_along(op: str, x: Traced, index: Traced, values: Traced, dim: int) -> Traced:
    """The same, for the places of `np.take_along_axis(x, index, dim)`."""
    values, leading = broadcast(values, index.shape), [slice(None)] * dim
    node = current_graph().node(index.id)
    if node.kind == "view" and not node.has_sized_index and all({*x.axes} <= {dim} for x in node.index):
        first = tuple(slice(None) if each == dim else 0 for each in range(x.ndim))
        return scatter_at(op, x, (*leading, index[first]), values)  # whole rows move together
    if min(most(index.shape[dim]), most(x.shape[dim])) > LONGEST_PAIRED:
        key = replaced([positions(index.shape, each) for each in range(x.ndim)], dim, index)
        return scatter_at(op, x, tuple(key), values)
    places = linear_ids([index], [x.shape[dim]])[(*leading, None)]
    is_named = places == positions([*x.shape[: dim + 1], *index.shape[dim:]], dim)
    return apply(
        op, x, reduce(op, apply("select", is_named, values[(*leading, None)], _neutral(op, x)), [dim + 1])
    )


def _neutral(op: str, like: Traced, shape: Sequence[int] = ()) -> Traced:
    return scalar(identity(op, stored(like.type)), like.type, shape)


def _of_equal_ids(op: str, rows: Traced, ids: Traced) -> Traced:
    """For each row, all the rows that have its id, combined. The work does not follow the table's size."""
    group = cast(numpy.searchsorted(numpy.sort(ids), ids), "int32")
    return scatter(op, _neutral(op, rows, rows.shape), rows, group)[group]


@rule(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Traced:
    """A shape cannot follow the data, so the numbers are indices into a result of `minlength`."""
    ids = as_traced(x)
    if ids.ndim != 1 or is_float(ids.type):
        raise ValueError(f"expected a vector of integers, not {ids.type} of shape {ids.shape}")
    if not has_traced(x):
        minlength = max(minlength, int(np.max(x, initial=-1)) + 1)
    elif not most(minlength):
        raise Error("the length of np.bincount depends on the data; pass minlength, over every number")
    values = scalar(1, "int64", ids.shape) if weights is None else as_traced(weights)
    if values.shape != ids.shape:
        raise ValueError(f"the weights have shape {values.shape}, not {ids.shape}")
    values = values if weights is None or is_float(values.type) else cast(values, "float64")
    return scatter("add", scalar(0, values.type, [minlength]), values, linear_ids([ids], [minlength]))


@rule(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Traced, Any]:
    x = as_traced(a).ravel()
    edges = bins if np.ndim(bins) else _even_edges(x, bins, range)
    if np.ndim(edges) != 1 or np.shape(edges)[0] < 2:
        raise ValueError(f"the bins need a vector of two edges or more, not shape {np.shape(edges)}")
    table = as_traced(edges)
    if (
        np.ndim(bins)
        or has_traced(edges)
        or not is_float(x.type)
        or not LONGEST_PAIRED < bins <= MOST_GUESSED
    ):
        ids = numpy.where(
            x == table[-1], np.shape(edges)[0] - 2, numpy.searchsorted(table, x, side="right") - 1
        )
    else:
        ids = _even_bins(x, table, float(edges[0]), float(edges[-1]))
    values = scalar(1, "int64", x.shape) if weights is None else as_traced(weights).ravel()
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError(f"the weights have shape {np.shape(weights)}, not {np.shape(a)}")
    counts = scatter("add", scalar(0, values.type, [np.shape(edges)[0] - 1]), values, ids)
    return (counts / numpy.diff(table) / counts.sum() if density else counts), edges


def _even_bins(x: Traced, edges: Traced, low: float, high: float) -> Traced:
    """Rounding can put a guess one bin off, so it is held against that bin's edges."""
    bins, is_inside = len(edges) - 1, (x >= edges[0]) & (x <= edges[-1])
    share = (promote(x, "float32") / 2 - low / 2) / (high / 2 - low / 2)  # no difference of halves overflows
    guess = cast(numpy.clip(numpy.where(is_inside, share * bins, 0), 0, bins - 1), "int32")
    guess = guess - cast(x < edges[guess], "int32") + cast(x >= edges[guess + 1], "int32")
    return numpy.where(is_inside, numpy.minimum(guess, bins - 1), -1)


def _even_edges(x: Traced, bins: Any, limits: Any) -> Any:
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise Error(f"the bins of np.histogram are a positive number or their edges, not {bins!r}")
    if limits is not None and not has_traced(limits):
        return np.histogram_bin_edges(np.zeros(0, x.dtype), bins, limits)
    wide = x if is_float(x.type) else cast(x, "float64")
    low, high = (wide.min(), wide.max()) if limits is None else map(as_traced, limits)
    margin = numpy.where(low == high, 0.5, 0).astype(low.dtype)
    low, high, place = low - margin, high + margin, positions([bins + 1], 0)
    return numpy.where(place == bins, high, low + (high - low) / bins * cast(place, low.type))


def _reader_of(rows: Traced) -> Rows:
    """Rows that are gathered, and perhaps weighted, are read from their table and never stored."""
    graph = current_graph()
    kinds = {graph.node(id).kind for id in (rows.id, *graph.node(rows.id).args)}
    if "gather" not in kinds or isinstance(graph, SymbolicGraph):
        return rows.__getitem__

    def read(place: Traced) -> Traced:
        shape = (*place.shape, *rows.shape[1:])
        columns = [positions(shape, dim) for dim in range(place.ndim, len(shape))]
        return sinking.through_maps(rows, [before_columns(place, len(shape)), *columns])

    return read


def reduce_at(name: str, a: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Traced:
    """As in NumPy, a range that would be empty is its first element."""
    op, start = COMBINERS[name], as_traced(indices, np.int64)
    x = accumulated(as_traced(a), dtype) if op in ("add", "mul") else as_traced(a, dtype)
    dim = normalize_axis_index(axis, x.ndim)
    if start.ndim != 1:
        raise ValueError(f"the indices must be a vector, not of shape {start.shape}")
    end = numpy.concatenate([start[1:], numpy.full_like(start[:1], x.shape[dim])])
    rows = numpy.moveaxis(x, dim, 0)
    totals = reduce_ranges(op, _reader_of(rows), rows.shape[0], start, numpy.maximum(end, start + 1))
    return numpy.moveaxis(totals, 0, dim)
