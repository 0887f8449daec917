"""Joining, splitting and padding. A join is a select on position among views that pad their source."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.frontend.assemblies import FEWEST_STEPS
from pysuper.frontend.extents import axis as sized_axis
from pysuper.frontend.extents import has_sizes, minimum, most
from pysuper.frontend.operands import as_traced, promoted
from pysuper.frontend.primitives import apply, broadcast, positions, replaced, scalar_value, shifted
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rules.elementwise import where
from pysuper.frontend.rules.views import at_least, expand_dims, remapped
from pysuper.frontend.traced import Traced, rule

MOST_PARTS = 32  # of one join; each is padded to the whole, so the work is the square of their number


@rule(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = None) -> Traced:
    parts = promoted(*arrays, dtype=dtype)
    if axis is None:
        parts, axis = [each.ravel() for each in parts], 0
    first = parts[0]
    dim = normalize_axis_index(axis, first.ndim)
    for each in parts:
        if each.ndim != first.ndim or replaced(each.shape, dim, 0) != replaced(first.shape, dim, 0):
            raise ValueError(f"shapes {first.shape} and {each.shape} differ outside axis {axis}")
    parts = [each for each in parts if most(each.shape[dim])] or [first]
    # A list that grows and is joined again extends its last join, so the graph is linear in its length.
    joins, ids = current_recording().joins, tuple(each.id for each in parts)
    earlier, start = joins.get((dim, ids[0]), ((), None))
    if start is not None and ids[: len(earlier)] == earlier:
        parts[: len(earlier)] = [start.handle(first.type)]
    whole = _noted_join(parts, dim)
    joins[dim, ids[0]] = ids, whole.handle(first.type)
    return whole


def _noted_join(parts: Sequence[Traced], dim: int) -> Traced:
    """Many equal parts in a row are joined first, so that a loop can take their place."""
    recording = current_recording()
    recording.questions += 1  # a replay would note nothing
    if len(parts) == 1 or has_sizes([each.shape[dim] for each in parts]):
        return _join(parts, dim)
    groups = [list(group) for _, group in itertools.groupby(parts, lambda each: each.shape[dim])]
    if len(groups) > 1:
        parts = [
            x for each in groups for x in ([_noted_join(each, dim)] if len(each) >= FEWEST_STEPS else each)
        ]
    start = len(recording.kn)
    whole = _join(parts, dim)
    ids, shapes = [each.id for each in parts], [tuple(map(most, each.shape)) for each in parts]
    recording.assemblies.note_join(whole.id, dim, ids, shapes, range(start, len(recording.kn)))
    return whole


def _join(parts: Sequence[Traced], dim: int) -> Traced:
    while len(parts) > MOST_PARTS:
        parts = [_join(parts[at : at + MOST_PARTS], dim) for at in range(0, len(parts), MOST_PARTS)]
    starts = [0, *itertools.accumulate(each.shape[dim] for each in parts)]
    shape = replaced(parts[0].shape, dim, starts[-1])

    def joined(low: int, high: int) -> Traced:
        if high - low == 1:
            return shifted(parts[low], shape, replaced([0] * len(shape), dim, starts[low]))
        middle = (low + high) // 2
        is_before = apply("lt", place, as_traced(starts[middle]))
        return apply("select", is_before, joined(low, middle), joined(middle, high))

    if len(parts) == 1:
        return joined(0, 1)
    place = positions(shape, dim)
    return joined(0, len(parts))


@rule(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = None) -> Traced:
    parts = promoted(*arrays, dtype=dtype)
    if any(each.shape != parts[0].shape for each in parts):
        raise ValueError(f"shapes {' and '.join(dict.fromkeys(str(each.shape) for each in parts))} differ")
    return concatenate([expand_dims(each, axis) for each in parts], axis)


def _stack_along(rank: int, axis: int, tup: Any, *, dtype: Any = None) -> Traced:
    parts = [at_least(rank, each) for each in promoted(*tup, dtype=dtype)]
    return concatenate(parts, min(axis, parts[0].ndim - 1))


rule(np.vstack)(partial(_stack_along, 2, 0))
rule(np.hstack)(partial(_stack_along, 1, 1))
rule(np.dstack)(partial(_stack_along, 3, 2))
rule(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@rule(np.column_stack)
def column_stack(tup: Any) -> Traced:
    return concatenate([each.reshape(-1, 1) if each.ndim < 2 else each for each in promoted(*tup)], 1)


@rule(np.block)
def block(arrays: Any) -> Traced:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    if not isinstance(arrays, list):
        return as_traced(arrays)
    parts = promoted(*(block(each) if isinstance(each, list) else each for each in arrays))
    rank = max(depth(arrays), *(each.ndim for each in parts))
    return concatenate([expand_dims(each, range(rank - each.ndim)) for each in parts], -depth(arrays))


def cut(x: Traced, dim: int, key: slice | int) -> Traced:
    return x[(*[slice(None)] * dim, key, ...)]


@rule(np.array_split, view=True)
def array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    dim = normalize_axis_index(axis, ary.ndim)
    if np.iterable(indices_or_sections):
        edges = [0, *indices_or_sections, None]
    elif indices_or_sections > 0:
        size, longer = divmod(ary.shape[dim], int(indices_or_sections))
        edges = [part * size + minimum(part, longer) for part in range(int(indices_or_sections) + 1)]
    else:
        raise ValueError(f"cannot split into {indices_or_sections} parts")
    return [cut(ary, dim, slice(*each)) for each in itertools.pairwise(edges)]


@rule(np.split, view=True)
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"axis {axis} of shape {ary.shape} has no {indices_or_sections} equal parts")
    return parts


rule(np.vsplit, view=True)(partial(split, axis=0))
rule(np.hsplit, view=True)(lambda ary, parts: split(ary, parts, min(1, ary.ndim - 1)))
rule(np.dsplit, view=True)(partial(split, axis=2))

if hasattr(np, "unstack"):  # NumPy 2.1
    rule(np.unstack, view=True)(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@rule(np.diff, view=lambda a, n=1, *_, **__: n == 0)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    if n < 0:
        raise ValueError(f"order {n} is negative")
    dim = normalize_axis_index(axis, np.ndim(a))
    edge = replaced(np.shape(a), dim, 1)
    parts = promoted(*(each for each in (prepend, a, append) if each is not None)) if n else [a]
    x = concatenate([each if each.ndim else broadcast(each, edge) for each in parts], dim)
    for _ in range(n):
        later, earlier = cut(x, dim, slice(1, None)), cut(x, dim, slice(-1))
        x = later != earlier if x.type == "bool" else later - earlier
    return x


@rule(np.pad)
def pad(array: Traced, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    if isinstance(pad_width, dict):
        by_dim = {normalize_axis_index(dim, array.ndim): each for dim, each in pad_width.items()}
        pad_width = [np.broadcast_to(np.asarray(by_dim.get(dim, 0)), 2).tolist() for dim in range(array.ndim)]
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if not all(
        isinstance(each, int) and each.__class__ is not bool and each >= 0 for each in widths.ravel().tolist()
    ):
        raise ValueError(f"widths must be integers that are not negative, not {pad_width}")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Error(
            f"np.pad cannot be traced in mode {mode!r}; use constant, edge, reflect, symmetric or wrap"
        )
    fills = np.broadcast_to(
        np.asarray(constant_values) if has_sizes(constant_values) else constant_values, (array.ndim, 2)
    )
    for dim, width in enumerate(widths.tolist()):
        if any(map(most, width)) and mode == "constant":
            array = _pad_with(array, dim, width, [as_traced(each, array.type) for each in fills[dim]])
        elif any(map(most, width)):
            array = _pad_from_itself(array, dim, width, mode)
    return array


def _pad_with(x: Traced, dim: int, width: Sequence[int], fills: Sequence[Traced]) -> Traced:
    before, extent = width[0], x.shape[dim]
    result = remapped(x, dim, extent + sum(width), sized_axis(dim) - before)
    place = positions(result.shape, dim)
    if most(width[0]) and scalar_value(fills[0]) != 0:
        result = where(place < before, fills[0], result)
    if most(width[1]) and scalar_value(fills[1]) != 0:
        result = where(place < before + extent, result, fills[1])
    return result


def _pad_from_itself(x: Traced, dim: int, width: Sequence[int], mode: str) -> Traced:
    before, extent = width[0], x.shape[dim]
    if not extent:
        raise ValueError(f"axis {dim} is empty, so it cannot be padded in mode {mode!r}")
    if mode == "edge":
        ends = [remapped(x, dim, count, end) for count, end in zip(width, (0, extent - 1), strict=True)]
        return concatenate([ends[0], x, ends[1]], dim)
    if mode != "wrap":
        mirror = slice(None, None, -1) if mode == "symmetric" else slice(-2, 0, -1)
        x = concatenate([x, cut(x, dim, mirror)], dim)
    return remapped(x, dim, extent + sum(width), (sized_axis(dim) - before) % x.shape[dim])
