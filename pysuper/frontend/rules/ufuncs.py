"""The ufunc protocol: methods such as `reduce`, and the keywords that every ufunc takes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.alternatives import way_round
from pysuper.frontend.frames import user_instruction
from pysuper.frontend.operands import as_traced, promoted
from pysuper.frontend.primitives import broadcast, cast
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rules.elementwise import UFUNCS
from pysuper.frontend.rules.scattering import COMBINERS, combine_at, reduce_at
from pysuper.frontend.traced import RULES, Traced, call_repeatable, call_rule, numpy, rule
from pysuper.ir.specs import is_float

REDUCTIONS: dict[tuple[str, str], Any] = {
    ("add", "reduce"): np.sum,
    ("multiply", "reduce"): np.prod,
    ("maximum", "reduce"): np.max,
    ("minimum", "reduce"): np.min,
    ("logical_or", "reduce"): np.any,
    ("logical_and", "reduce"): np.all,
    ("logaddexp", "reduce"): "logaddexp.reduce",
    ("add", "accumulate"): np.cumsum,
    ("multiply", "accumulate"): np.cumprod,
    ("maximum", "accumulate"): "maximum.accumulate",
    ("minimum", "accumulate"): "minimum.accumulate",
}


@rule(np.ufunc)
def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if method == "__call__" and not (out or options) and ufunc.nout == 1 and ufunc.__name__ in UFUNCS:
        return call_repeatable(
            RULES.get(ufunc) or UFUNCS[ufunc.__name__], ufunc.__name__, *inputs
        ).handle()  # most calls
    name, casting = ufunc.__name__, options.pop("casting", "same_kind")
    if method == "at" and name in COMBINERS:
        return combine_at(name, *inputs)
    if method == "reduceat" and name in COMBINERS and name != "subtract":
        result = call_rule(partial(reduce_at, name), f"{name}.{method}", *inputs, **options)
    elif (name, method) in REDUCTIONS:
        function = RULES[REDUCTIONS[name, method]]
        result = call_rule(function, f"{name}.{method}", *inputs, **{"axis": 0} | options)
    elif method in ("__call__", "outer") and (name in UFUNCS or ufunc in RULES):
        if method == "outer":
            first, second = map(as_traced, inputs)
            inputs = (first[(..., *[None] * second.ndim)], second)
        result = _call(ufunc, inputs, out, options)
    else:
        called = name if method == "__call__" else f"{name}.{method}"
        raise Error(f"the ufunc {called} cannot be traced{way_round(name, method)}")
    if isinstance(result, tuple):
        targets = out or [None] * len(result)
        return tuple(_deliver(*each, casting) for each in zip(result, targets, strict=True))
    return _deliver(result, out[0] if out else None, casting)


def _call(ufunc: np.ufunc, inputs: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    name, where, dtype = ufunc.__name__, options.pop("where", True), options.pop("dtype", None)
    options.pop("order", None)
    if ufunc is np.matmul and options.get("axes") == [(-2, -1)] * 3:  # as `@=` passes it
        del options["axes"]
    operands = inputs if dtype is None else promoted(*inputs, dtype=dtype)
    result = call_repeatable(RULES.get(ufunc) or UFUNCS[name], name, *operands, **options)
    if where is True:
        return result
    if not out:
        raise Error(f"{name} with where= leaves elements undefined unless it is given out=")
    return np.where(where, result, out[0])


def _deliver(result: Traced, out: Any, casting: str) -> Traced:
    if out is None:
        return result.handle()
    augmented = user_instruction() == "BINARY_OP"  # in `y += x`, Python rebinds y to what this returns
    if augmented and (out.is_scalar if isinstance(out, Traced) else isinstance(out, np.generic)):
        return result.handle()
    if isinstance(out, Traced):
        copy_into(out, result, casting)
        return out
    if not augmented:
        raise Error("out= must be a traced array; make it with np.zeros_like(x) or np.zeros(shape, like=x)")
    if out.dtype == np.float64 and is_float(result.type):
        successor = broadcast(result, out.shape).handle()
    else:
        copy_into(successor := as_traced(out).handle(), result, casting)
    successor.is_array = True
    current_recording().plain_writes.note(out)
    return successor


@rule(np.copyto)
def copy_into(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Traced):
        raise Error("cannot write into a constant array; make it with np.zeros(shape, dtype, like=x)")
    value = as_traced(src, dst.type) if isinstance(src, int) else as_traced(src)
    source, target = ("float16" if each.type == "bfloat16" else each.type for each in (value, dst))
    if not np.can_cast(source, target, casting):
        raise Error(f"cannot store {value.type} in an array of {dst.type}; convert it with .astype")
    value = cast(value, dst.type)
    dst.overwrite(broadcast(value if where is True else numpy.where(where, value, dst), dst.shape))
