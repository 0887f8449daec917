"""Sums, extremes, moments and norms."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pysuper.errors import Error
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import broadcast, cast, reduce, scalar, stored
from pysuper.frontend.rules.elementwise import arithmetic, where
from pysuper.frontend.rules.views import expand_dims
from pysuper.frontend.traced import NoValueError, Traced, numpy, rule
from pysuper.ir._core import identity
from pysuper.ir.specs import INTEGERS, is_float


def dims_of(x: Traced, axis: Any) -> tuple[int, ...]:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def masked(op: str, x: Traced, mask: Any) -> Traced:
    """`x`, with the reduction's identity outside the mask."""
    if mask is True:
        return x
    return where(broadcast(as_traced(mask), x.shape), x, scalar(identity(op, stored(x.type)), x.type))


def fold(op: str, x: Traced, axis: Any, keepdims: bool, initial: Any = None, mask: Any = True) -> Traced:
    dims = dims_of(x, axis)
    if op in ("max", "min") and initial is None and any(x.shape[dim] == 0 for dim in dims):
        raise NoValueError(
            f"the {op} of no elements is undefined: shape {x.shape}, axis {axis}; give initial="
        )
    if x.type == "bool":
        op = {"add": "max", "mul": "min"}.get(op, op)
    result = reduce(op, masked(op, x, mask), dims)
    if initial is not None:
        result = arithmetic(op, result, as_traced(initial, x.type))
    return expand_dims(result, dims) if keepdims else result


def accumulated(a: Any, dtype: Any) -> Traced:
    """In the dtype in which NumPy sums it."""
    x = as_traced(a, dtype)
    if dtype is not None or is_float(x.type):
        return x
    return cast(x, "uint64" if x.dtype.kind == "u" else "int64")


def floating(a: Any, dtype: Any = None) -> Traced:
    x = as_traced(a, dtype)
    return x if is_float(x.type) else cast(x, "float64")


def total(
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    refuse_positional(out)
    return fold(op, accumulated(a, dtype), axis, keepdims, initial, where)


def extreme(
    op: str,
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    refuse_positional(out)
    return fold(op, as_traced(a), axis, keepdims, initial, where)


def truth(op: str, a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Traced:
    return fold(op, as_traced(a, bool), axis, keepdims, mask=where)


def refuse_positional(out: None) -> None:
    if out is not None:
        raise Error("pass out= by keyword")


rule(np.sum)(partial(total, "add"))
rule(np.prod)(partial(total, "mul"))
rule(np.max, np.amax)(partial(extreme, "max"))
rule(np.min, np.amin)(partial(extreme, "min"))
rule(np.any)(partial(truth, "add"))
rule(np.all)(partial(truth, "mul"))


@rule(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return total("add", as_traced(a, bool), axis, keepdims=keepdims)


def count(x: Traced, axis: Any, keepdims: bool, mask: Any) -> Any:
    if mask is True:
        return math.prod(x.shape[dim] for dim in dims_of(x, axis))
    return count_nonzero(broadcast(as_traced(mask), x.shape), axis, keepdims=keepdims)


@rule(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Traced:
    asked = None if dtype is None else as_traced(a, dtype).type
    is_whole = asked in INTEGERS
    x = as_traced(a, dtype) if is_whole else floating(a, dtype)
    summed, terms = fold("add", x, axis, keepdims, mask=where), count(x, axis, keepdims, where)
    if not is_whole:
        return as_traced(summed / terms, bool if asked == "bool" else None)
    wide = accumulated(summed, None)  # a float32 could not hold it
    terms = as_traced(terms, wide.type)
    return cast((wide - numpy.fmod(wide, terms)) // terms, x.type)


@rule(np.var)
def variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float = 0,
    **given: Any,
) -> Traced:
    if unknown := given.keys() - {"mean"}:
        raise Error(f"var and std cannot be traced with {unknown.pop()}=; leave it out")
    x = floating(a, dtype)
    centred = x - (given["mean"] if given else mean(x, axis, keepdims=True, where=where))
    freedom = count(x, axis, keepdims, where)
    if ddof or correction:
        freedom = np.maximum(freedom - (ddof or correction), 0)
    return fold("add", centred * centred, axis, keepdims, mask=where) / freedom


@rule(np.std)
def deviation(*args: Any, **options: Any) -> Traced:
    return variance(*args, **options) ** 0.5


@rule(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Traced:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, weight = floating(a), floating(weights)
    if weight.shape != x.shape:
        dims = dims_of(x, axis)
        if len(dims) != 1 or weight.shape != (x.shape[dims[0]],):
            raise Error(f"np.average: weights of shape {weight.shape} do not fit axis {axis} of {x.shape}")
        weight = expand_dims(weight, [dim for dim in range(x.ndim) if dim not in dims])
    return fold("add", x * weight, axis, keepdims) / fold("add", weight, axis, keepdims)


@rule(np.ptp)
def peak_to_peak(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return fold("max", a, axis, keepdims) - fold("min", a, axis, keepdims)


def ignoring_nan(function: Any, a: Traced, *args: Any, **options: Any) -> Traced:
    return function(a, *args, where=(a == a) & options.pop("where", True), **options)


def extreme_ignoring_nan(op: str, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    result = fold(op, a, axis, keepdims, mask=a == a)
    return where(fold("max", a == a, axis, keepdims), result, math.nan) if is_float(a.type) else result


for _name in ("sum", "prod", "mean", "var", "std"):
    rule(getattr(np, f"nan{_name}"))(partial(ignoring_nan, getattr(np, _name)))
rule(np.nanmax)(partial(extreme_ignoring_nan, "max"))
rule(np.nanmin)(partial(extreme_ignoring_nan, "min"))


@rule("logaddexp.reduce")
def log_sum_exp(a: Any, axis: Any, keepdims: bool = False) -> Traced:
    x = floating(a)
    top = fold("max", x, axis, True, initial=None if x.size else -math.inf)
    shift = where(abs(top) == math.inf, 0, top)
    result = numpy.log(fold("add", np.exp(x - shift), axis, True)) + shift
    return result if keepdims else result.squeeze(dims_of(x, axis))


@rule(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Traced:
    x = floating(x)
    if isinstance(ord, str):
        raise Error(f"a vector has no norm of order {ord!r}")
    if abs(ord) == math.inf:
        is_of_none = ord > 0 and not x.size
        return fold("max" if ord > 0 else "min", abs(x), axis, keepdims, initial=0 if is_of_none else None)
    if ord == 0:
        return fold("add", cast(x != 0, x.type), axis, keepdims)
    return fold("add", x * x if ord == 2 else abs(x) ** ord, axis, keepdims) ** (1 / ord)


@rule(np.linalg.norm)
def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Traced:
    dims = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or len(dims) == 1 or (ord == "fro" and len(dims) == 2):
        order = 2 if ord is None or len(dims) == 2 else ord
        return vector_norm(x, axis=dims, keepdims=keepdims, ord=order)
    if len(dims) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise Error(
            f"np.linalg.norm of order {ord!r} over {len(dims)} axes cannot be traced; use 'fro', 1 or np.inf "
            "for a matrix, or np.linalg.vector_norm to take the axes as one"
        )
    sums = fold("add", abs(floating(x)), dims[0 if abs(ord) == 1 else 1], True)
    is_of_none = ord > 0 and not sums.size
    return fold("max" if ord > 0 else "min", sums, dims, keepdims, initial=0 if is_of_none else None)


rule(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))
