"""The ATen operators that combine values at places that are data, and those that search for such places."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend import layers
from pysuper.frontend.extents import has_sizes, most
from pysuper.frontend.operands import as_traced, promoted
from pysuper.frontend.primitives import broadcast, cast, positions, rounded, scalar, scatter, stored
from pysuper.frontend.ranges import before_columns, reduce_ranges, reduce_where
from pysuper.frontend.rules.scattering import scatter_at
from pysuper.frontend.searching import last_true
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity
from pysuper.ir.specs import is_float
from pysuper.ops.operation import Array

Combine = Callable[[str, Traced, Traced], Traced]  # of an operator, a table and values

OPERATORS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}
BAG_MODES = ("sum", "mean", "amax")


def _reduced(combine: Combine, x: Traced, values: Traced, reduce: str, include_self: bool) -> Traced:
    """Unless it is included, an element keeps its value only where nothing arrives."""
    op = OPERATORS[reduce]
    if include_self and reduce != "mean":
        return combine(op, x, values)
    counts = combine("add", scalar(0, "int32", x.shape), scalar(1, "int32", values.shape))
    totals = combine(op, x if include_self else scalar(identity(op, stored(x.type)), x.type, x.shape), values)
    if reduce == "mean":
        number = numpy.maximum(counts + int(include_self), 1)
        totals = cast(totals, "float32") / cast(number, "float32") if is_float(x.type) else totals // number
    return cast(totals, x.type) if include_self else numpy.where(counts > 0, cast(totals, x.type), x)


def scatter_reduce(
    x: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool = True
) -> Array:
    if not most(index.size):
        return x
    table, places = numpy.atleast_1d(as_traced(x)), numpy.atleast_1d(as_traced(index))
    values = as_traced(source[tuple(map(slice, places.shape))] if np.ndim(source) else source, x.dtype)

    def combine(op: str, table: Traced, values: Traced) -> Traced:
        return layers.scatter_elements(table, places, values, dim, op)

    return _reduced(combine, table, broadcast(values, places.shape), reduce, include_self).reshape(x.shape)


def index_reduce(
    x: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool = True
) -> Array:
    table = numpy.atleast_1d(as_traced(x))
    key = (*[slice(None)] * (dim % table.ndim), as_traced(index).ravel())

    def combine(op: str, table: Traced, values: Traced) -> Traced:
        return scatter_at(op, table, key, values)

    return _reduced(combine, table, as_traced(source, x.dtype), reduce, include_self).reshape(x.shape)


def index_add(x: Array, dim: int, index: Array, source: Array, alpha: Any = 1) -> Array:
    values = as_traced(source, x.dtype)
    return index_reduce(x, dim, index, values if alpha == 1 else values * as_traced(alpha, x.dtype), "sum")


def histc(x: Array, bins: int = 100, min: float = 0, max: float = 0) -> Array:
    """With equal ends, the range is the data's."""
    values = cast(as_traced(x), "float32").ravel()
    if min == max and most(values.size):
        low, high = values.min(), values.max()
        margin = cast(low == high, "float32")
        low, high = low - margin, high + margin
    else:
        low, high = (rounded(scalar(each, "float32")) for each in (min, max))
    place = numpy.minimum(cast((values - low) * bins / (high - low), "int32"), bins - 1)
    ids = numpy.where((values >= low) & (values <= high), place, -1)
    return scatter("add", scalar(0, "int32", [bins]), scalar(1, "int32", ids.shape), ids)


def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Array, None, None, None]:
    """An empty bag is zero. The other results serve only the backward pass."""
    table, words, op = as_traced(weight), as_traced(indices), OPERATORS[BAG_MODES[mode]]
    reduce_bags = _bag_reducer(offsets, words.shape[0], include_last_offset)

    def rows(place: Traced) -> Traced:
        word = words[place]
        found = table[numpy.where(place < words.shape[0], word, table.shape[0])]
        if per_sample_weights is not None:
            found = found * as_traced(per_sample_weights)[place][..., None]
        neutral = identity(op, stored(table.type))
        return numpy.where((word == padding_idx)[..., None], neutral, found) if padding_idx >= 0 else found

    totals = reduce_bags(op, rows)
    if mode:
        sizes = reduce_bags("add", lambda place: cast(words[place] != padding_idx, "int32"))[:, None]
        mean = cast(totals, "float32") / cast(numpy.maximum(sizes, 1), "float32")
        totals = mean if op == "add" else numpy.where(sizes > 0, totals, 0)
    return totals, None, None, None


def _bag_reducer(offsets: Array, length: int, has_last: bool) -> Callable[..., Traced]:
    bags = offsets.shape[0] - has_last
    if isinstance(offsets, np.ndarray) and not has_sizes(length) and 0 < bags <= length:
        size = length // bags
        if length % bags == 0 and np.array_equal(offsets, np.arange(len(offsets)) * size):
            places = positions([bags, 1], 0) * size + positions([size], 0)
            return lambda op, rows: reduce_where(op, before_columns(as_traced(True), 2), rows(places))
    start = as_traced(offsets)
    end = start[1:] if has_last else numpy.concatenate([start[1:], numpy.full_like(start[:1], length)])
    return partial(reduce_ranges, length=length, start=start[:bags], end=end, are_apart=True)


def searchsorted(
    edges: Array,
    x: Array,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Array:
    """Each row of `x` is looked up in its own row of edges, if those have rows."""
    table, values = promoted(as_traced(edges), x)
    if sorter is not None:
        table = numpy.take_along_axis(table, as_traced(sorter), -1)
    if has_sizes(table.shape[-1]) and table.ndim > 1:
        raise Error("the length of each row of edges must be fixed")
    is_right = right or side == "right"
    if table.ndim == 1:
        return numpy.searchsorted(table, values, "right" if is_right else "left")

    def passes(number: Traced) -> Traced:
        edge = numpy.take_along_axis(table, broadcast(number - 1, values.shape), -1)
        return ~(edge > values) if is_right else ~(edge >= values)

    return broadcast(last_true(passes, table.shape[-1]), values.shape)


RULES: dict[str, Callable[..., Any]] = {
    "scatter_add": partial(scatter_reduce, reduce="sum"),
    **dict.fromkeys(["scatter_reduce", "scatter.reduce", "scatter.value_reduce"], scatter_reduce),
    "index_add": index_add,
    "index_reduce": index_reduce,
    "histc": histc,
    **dict.fromkeys(["_embedding_bag", "_embedding_bag_forward_only"], embedding_bag),
    "searchsorted": searchsorted,
    "bucketize": lambda x, edges, **options: searchsorted(edges, x, **options),
}
