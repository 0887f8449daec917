"""Functions of the order of elements. Along a short axis they are reductions over pairs of positions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.frontend import primitives
from pysuper.frontend.extents import has_sizes, least, most, same_shape
from pysuper.frontend.operands import as_traced, promoted
from pysuper.frontend.primitives import cast, positions, replaced, scalar, shifted, stored
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rules.elementwise import arithmetic, where
from pysuper.frontend.rules.reductions import accumulated, dims_of, floating, fold
from pysuper.frontend.rules.views import expand_dims
from pysuper.frontend.searching import comes_before, last_true, take
from pysuper.frontend.traced import Traced, add_node, numpy, rule
from pysuper.ir._core import identity
from pysuper.ir.recurrence import Recurrence
from pysuper.ir.specs import is_float

LONGEST_PAIRED_SORT = 32
LONGEST_PAIRED_SEARCH = 64
LONGEST_PAIRED_SET = 512
LONGEST_PAIRED_SCAN = 64
SCAN_RUN = 8
FEWEST_SERIAL_ROWS = 2048  # of a running total; with fewer, taking its steps in turn leaves a GPU idle


def along(a: Traced, axis: int | None) -> tuple[Traced, int]:
    """The array and dimension that a function of one axis works on. Without an axis it flattens."""
    return (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(axis, a.ndim))


def position_of(op: str, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    x, dim = along(a, axis)
    found = x == fold(op, x, dim, True)
    if is_float(x.type):
        found = found | (x != x)
    result = fold("min", where(found, positions(x.shape, dim), x.shape[dim] - 1), dim, False)
    return expand_dims(result, dims_of(a, axis)) if keepdims else result


rule(np.argmax)(partial(position_of, "max"))
rule(np.argmin)(partial(position_of, "min"))


def paired(x: Traced, dim: int) -> tuple[Traced, Traced]:
    """Positions along `dim` and along a new dimension after it."""
    shape = (*x.shape[: dim + 1], *x.shape[dim:])
    return positions(shape, dim), positions(shape, dim + 1)


def scan(op: str, a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
    x, dim = along(accumulated(a, dtype) if op in ("add", "mul") else as_traced(a, dtype), axis)
    if not most(x.size):
        return x
    rows = math.prod(least(extent) for other, extent in enumerate(x.shape) if other != dim)
    is_long = not has_sizes(x.shape[dim]) and x.shape[dim] > LONGEST_PAIRED_SCAN
    is_nested = current_recording().facts.is_in_step(x.id)
    return (step_by_step if is_long and rows >= FEWEST_SERIAL_ROWS and not is_nested else scanned)(op, x, dim)


def step_by_step(op: str, x: Traced, dim: int) -> Traced:
    """As a scan, which reads its input once. A graph rewrite still tries the tree."""
    terms = numpy.moveaxis(x, dim, 0)
    total = primitives.state(scalar(identity(op, stored(x.type)), x.type, terms.shape[1:]), 0)
    after = primitives.apply(op, total, primitives.step_slice(terms))
    loop = Recurrence(primitives.iota(x.shape[dim]).id, ((total.id, after.id),), reversed=False)
    return numpy.moveaxis(add_node(loop.stacked(after.id), x.type), 0, dim).handle()


def scanned(op: str, x: Traced, dim: int, lag: int = 0) -> Traced:
    """A long axis is cut into runs. Each is scanned, and then takes in the scan of the totals before it."""
    neutral = scalar(identity(op, stored(x.type)), x.type)
    if most(x.shape[dim]) <= LONGEST_PAIRED_SCAN:
        own, other = paired(x, dim)
        return fold(
            op,
            where(other + lag <= own if lag else other <= own, expand_dims(x, dim), neutral),
            dim + 1,
            False,
        )
    runs = in_runs(x, dim, SCAN_RUN, neutral)
    before = expand_dims(scanned(op, fold(op, runs, dim + 1, False), dim, lag=1), dim + 1)
    whole = arithmetic(op, before, scanned(op, runs, dim + 1, lag)).reshape(
        replaced(x.shape, dim, runs.shape[dim] * SCAN_RUN)
    )
    return whole[(*[slice(None)] * dim, slice(x.shape[dim]))].handle()


def in_runs(x: Traced, dim: int, length: int, fill: Traced) -> Traced:
    """Splits a dimension in two, of which the second has this length. `fill` completes the last run."""
    count = -(-x.shape[dim] // length)
    shape = replaced(x.shape, dim, count * length)
    if not same_shape(shape, x.shape):
        x = where(positions(shape, dim) < x.shape[dim], shifted(x, shape, [0] * x.ndim), fill)
    return x.reshape(*shape[:dim], count, length, *shape[dim + 1 :])


rule(np.cumsum)(partial(scan, "add"))
rule(np.cumprod)(partial(scan, "mul"))
rule("maximum.accumulate")(partial(scan, "max"))
rule("minimum.accumulate")(partial(scan, "min"))


@rule(np.argsort)
def argsort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    """Stable, with NaN last. An element's rank is the number of elements that come before it."""
    x, dim = along(a, axis)
    if most(x.shape[dim]) > LONGEST_PAIRED_SORT:
        return cast(primitives.sort("argsort", x, dim), "int64")
    own, other = paired(x, dim)
    mine, theirs = expand_dims(x, dim + 1), expand_dims(x, dim)
    before = where(other < own, theirs <= mine, theirs < mine)
    if is_float(x.type):
        before = before | ((mine != mine) & ((theirs == theirs) | (other < own)))
    rank = fold("add", cast(before, "int32"), dim + 1, False)
    return fold("add", where(expand_dims(rank, dim) == own, other, 0), dim + 1, False)


@rule(np.sort)
def sort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    x, dim = along(a, axis)
    if most(x.shape[dim]) > LONGEST_PAIRED_SORT:
        return primitives.sort("sort", x, dim)
    return numpy.take_along_axis(x, argsort(x, dim), dim)


rule(np.argpartition)(lambda a, kth, axis=-1: argsort(a, axis))
rule(np.partition)(lambda a, kth, axis=-1: sort(a, axis))


@rule(np.median)
def median(a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    x, dim = along(floating(a), axis)
    if not x.shape[dim]:
        return numpy.mean(a, axis, keepdims=keepdims)  # which is NaN too
    ordered, count = sort(x, dim), x.shape[dim]
    low, high, last = (ordered.take(place, dim) for place in ((count - 1) // 2, count // 2, -1))
    if has_sizes(count):
        middle = where(count % 2 == 1, low, (low + high) / 2)
    else:
        middle = low if count % 2 else (low + high) / 2
    result = where(last != last, last, middle)
    return expand_dims(result, dims_of(a, axis)) if keepdims else result


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Traced:
    edges, values = as_traced(a), as_traced(v)
    if is_float(edges.type) == is_float(values.type):  # else they are compared as they are, which is exact
        edges, values = promoted(a, v)
    if edges.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"expected a vector and 'left' or 'right', not shape {edges.shape} and {side!r}")

    def is_passed(edge: Traced, value: Traced) -> Traced:
        return comes_before(edge, value) if side == "left" else ~comes_before(value, edge)

    def passes(number: Traced) -> Traced:
        is_past = is_passed(take(edges, number - 1), values)
        return is_past & (number <= edges.shape[0]) if has_sizes(edges.shape) else is_past

    if most(edges.shape[0]) <= LONGEST_PAIRED_SEARCH:
        return is_passed(edges, values[..., None]).sum(-1)
    return cast(last_true(passes, most(edges.shape[0])), "int64")


@rule(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Traced:
    values, known = as_traced(element), as_traced(test_elements).ravel()
    if min(most(values.size), most(known.size)) <= LONGEST_PAIRED_SET:
        found = (values[..., None] == known).any(-1)
    else:
        known = sort(known)
        found = known[numpy.minimum(searchsorted(known, values), known.size - 1)] == values
        found = found & (known.size > 0) if has_sizes(known.size) else found
    return ~found if invert else found
