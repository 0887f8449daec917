"""Ufuncs, NumPy's and SciPy's, and the other functions that take one element at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pysuper.errors import Error
from pysuper.frontend.bit_casts import reinterpret
from pysuper.frontend.dynamic.numbers import SymFloat, SymInt
from pysuper.frontend.operands import (
    Operand,
    as_traced,
    common_type,
    convert,
    fits,
    float_type,
    operand,
    promoted,
    type_named,
    type_of,
)
from pysuper.frontend.primitives import (
    apply,
    broadcast_together,
    cast,
    outgrows_its_dtype,
    positions,
    promote,
    rounded,
    scalar,
    scalar_value,
    stored,
)
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import Traced, numpy, rule
from pysuper.ir._core import operators
from pysuper.ir.specs import INTEGERS, ROUNDINGS, TO_BITS, is_float, numpy_dtype

LARGEST_EXPANDED_POWER = 16
ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
# Other operators on floats alone are named as their ufuncs.
RENAMED = ("div", "pow", "atan2", *ROUNDINGS.values(), *TO_BITS)
LN2 = math.log(2)
LARGEST_EXPONENT = 126  # of a power of two that is normal in float32, as is its reciprocal
USEFUL_EXPONENTS = (-298, 254)  # each half of these has a power of two in float32


@rule(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Traced:
    if x is None or y is None:
        raise Error("np.where(condition) has a shape that depends on the data; use np.where(condition, x, y)")
    return apply("select", convert(operand(condition), "bool"), *promoted(x, y))


def arithmetic(op: str, *values: Any) -> Traced:
    operands = promoted(*values)
    if operands[0].type != "bool":
        return apply(op, *operands)
    if op in ("sub", "neg"):
        raise Error("booleans cannot be subtracted or negated; use ^ or ~, or convert with .astype")
    if op == "abs":
        return operands[0]
    return apply(ON_BOOLEANS[op], *operands) if op in ON_BOOLEANS else apply(op, *numbers(*operands))


def numbers(*values: Any) -> list[Traced]:
    """Promoted, with booleans as int8."""
    return [cast(each, "int8") if each.type == "bool" else each for each in promoted(*values)]


def bitwise(op: str, *values: Any) -> Traced:
    operands = numbers(*values) if op in ("shl", "shr") else promoted(*values)
    if is_float(operands[0].type):
        raise Error(f"the bitwise operator '{op}' takes integers or booleans, not {operands[0].type}")
    return apply(op, *operands)


def logical(op: str, *values: Any) -> Traced:
    return apply(op, *(convert(operand(each), "bool") for each in values))


def compare(op: str, left: Any, right: Any) -> Traced:
    a, b = operand(left), operand(right)
    if not is_float(type_of(a)) and isinstance(b, float):
        return _compare_with_real(op, as_traced(a), b, is_left=True)
    if not is_float(type_of(b)) and isinstance(a, float):
        return _compare_with_real(op, as_traced(b), a, is_left=False)
    type = common_type([a, b])
    if any(isinstance(each, int) and not fits(each, type) for each in (a, b)) or (
        is_float(type) and not is_float(type_of(a)) and not is_float(type_of(b))
    ):
        return _compare_beyond_one_type(op, a, b)
    if is_float(type) and any(map(_outgrows_float32, (a, b))):
        return _compare_with_floats(op, as_traced(a), as_traced(b))
    operands = [convert(a, type), convert(b, type)]
    if is_float(type) and any(map(_is_number, operands)):
        operands = _as_numpy_holds_them(operands)
    return apply(op, *operands)


def _is_number(x: Traced) -> bool:
    """Whether it is one number everywhere, which was written in the program or is passed by value."""
    recording = current_recording()
    id, node = x.id, current_graph().node(x.id)
    while id not in recording.facts.numbers and (
        node.kind == "view" or (node.kind == "map" and node.op in ("cast", "neg"))
    ):
        id, node = node.args[0], recording.kn.node(node.args[0])
    return node.kind == "scalar" or node.by_value or id in recording.facts.numbers


def _as_numpy_holds_them(operands: list[Traced]) -> list[Traced]:
    if any(map(outgrows_its_dtype, operands)):
        operands = [promote(each, "float32") for each in operands]
    return [rounded(each) for each in operands]


def _compare_with_real(op: str, integer: Traced, real: float, *, is_left: bool) -> Traced:
    """In integers, since float32 does not hold them all. `is_left` says on which side the integer stands."""
    if not isinstance(real, SymFloat):
        if math.isnan(real) or (op in ("eq", "ne") and not real.is_integer()):
            return scalar(op == "ne", "bool", integer.shape)
        real = min(max(real, -(2.0**65)), 2.0**65)
    elif op in ("eq", "ne"):
        is_equal = (integer >= math.ceil(real)) & (integer <= math.floor(real))
        return is_equal if op == "eq" else ~is_equal
    whole = (math.ceil if (op == "lt") == is_left else math.floor)(real)
    (number,) = numbers(integer)
    return compare(op, number, whole) if is_left else compare(op, whole, number)


def _outgrows_float32(value: Operand) -> bool:
    is_integer = isinstance(value, Traced | np.ndarray) and type_of(value) in INTEGERS
    return is_integer and "float32" not in current_recording().facts.formats(as_traced(value).id)


def _compare_with_floats(op: str, *operands: Traced) -> Traced:
    """Integers against floats. Where float32 cannot tell them apart, the float is whole, so integers can."""
    type = "uint64" if any(each.type == "uint64" for each in operands) else "int64"
    floats = [promote(each, "float32") for each in operands]
    rough = [x if is_float(each.type) else rounded(x) for x, each in zip(floats, operands, strict=True)]
    is_near = apply("eq", *rough) & apply("lt", rough[0], scalar(np.iinfo(type).max, "float32"))
    whole = [cast(where(is_near, each, 0) if is_float(each.type) else each, type) for each in operands]
    return where(is_near, apply(op, *whole), apply(op, *rough))


def quotient_or_remainder(op: str, a: Any, b: Any) -> Traced:
    """These jump, so a scalar must be the very one that NumPy divides by."""
    operands = numbers(a, b)
    if is_float(operands[0].type):
        operands = [rounded(each) if _is_number(each) else each for each in operands]
    return apply(op, *operands)


def _compare_beyond_one_type(op: str, a: Operand, b: Operand) -> Traced:
    """Integers that no dtype holds both of: by which range each lies in, and then as 64 bits."""

    def parts(value: Operand) -> tuple[Traced, Traced]:
        if isinstance(value, int) and not isinstance(value, SymInt):
            return scalar(max(-2, min(value >> 64, 1)), "int64"), scalar(value % 2**64, "uint64")
        x = as_traced(value)
        sign = scalar(0, "int64") if x.type == "uint64" else cast(x, "int64") >> 63
        return sign, cast(x, "uint64")

    (high_a, low_a), (high_b, low_b) = parts(a), parts(b)
    return where(high_a == high_b, apply(op, low_a, low_b), apply(op, high_a, high_b))


def on_floats(function: Callable[..., Any]) -> Callable[..., Traced]:
    def call(*values: Any) -> Traced:
        operands = [operand(each) for each in values]
        type = common_type(operands)
        arrays = [type_of(each) for each in operands if isinstance(each, Traced | np.ndarray)]
        if not is_float(type) and arrays:
            type = max(map(float_type, arrays))  # the names sort by width
        return function(*(convert(each, float_type(type)) for each in operands))

    return call


def real(op: str) -> Callable[..., Traced]:
    return on_floats(partial(apply, op))


def rounding(op: str, value: Any) -> Traced:
    x = as_traced(value)
    return apply(op, x) if is_float(x.type) else x


def divide(a: Any, b: Any) -> Traced:
    operands = [operand(a), operand(b)]
    type = common_type(operands)
    return apply("div", *(convert(each, type if is_float(type) else "float64") for each in operands))


def power(a: Any, b: Any) -> Traced:
    base, exponent = numbers(a, b)
    fixed_base, fixed = scalar_value(base), scalar_value(exponent)
    if not is_float(base.type):
        return _integer_power(*broadcast_together([base, exponent]))
    if fixed is not None and abs(fixed) <= LARGEST_EXPANDED_POWER and (2 * fixed).is_integer():
        base = broadcast_together([base, exponent])[0]
        whole, half = divmod(int(2 * abs(fixed)), 2)
        result = _repeated_product(base, whole)
        if half:
            result = result * apply("sqrt", base) if whole else apply("sqrt", base)
        return 1 / result if fixed < 0 else result
    if fixed_base is None or not 0 < fixed_base < math.inf or fixed_base == 1:
        return apply("pow", base, exponent)
    exponent = broadcast_together([base, exponent])[1]
    if (bits := math.log2(fixed_base)).is_integer():
        return apply("exp2", exponent if bits == 1 else exponent * bits)
    if fixed_base.is_integer() or current_recording().facts.is_whole(exponent.id):
        return apply("pow", base, exponent)  # 10 ** 2.0 must be 100, which `exp` does not promise
    return apply("exp", exponent if fixed_base == math.e else exponent * math.log(fixed_base))


def ldexp(value: Any, exponent: Any) -> Traced:
    """A scale. Where the whole power may be out of range and the result not, it is applied in two halves."""
    x, whole = as_traced(value), as_traced(exponent)
    if is_float(whole.type):
        raise Error(f"the exponent of ldexp must be an integer, not {whole.type}; write x * 2.0**exponent")
    parts = [whole]
    if current_recording().facts.largest(whole.id) > LARGEST_EXPONENT:
        signed = cast(whole, "int32" if np.can_cast(whole.type, np.int32) else "int64")
        whole = cast(numpy.clip(signed, *USEFUL_EXPONENTS), "int32")
        parts = [whole >> 1, whole - (whole >> 1)]
    result = promote(x, "float32")
    for part in parts:
        result = result * apply("exp2", cast(part, "float32"))
    return promote(result, float_type(x.type))


def _integer_power(base: Traced, exponent: Traced) -> Traced:
    fixed = scalar_value(exponent)
    if fixed is None and scalar_value(base) == 2:
        return 1 << exponent
    if fixed is None and scalar_value(base) == -1:
        return 1 - 2 * (exponent & 1)
    if fixed is None:
        raise Error("an integer's exponent must be a constant; convert the base to a float with .astype")
    if fixed < 0:
        raise Error("an integer cannot be raised to a negative power; convert it to a float with .astype")
    return _repeated_product(base, int(fixed))


def _repeated_product(x: Traced, count: int) -> Traced:
    if count <= 1:
        return x if count else scalar(1, x.type, x.shape)
    root = _repeated_product(x, count // 2)
    return root * root * x if count % 2 else root * root


def signed_operand(value: Any) -> Traced:
    x = as_traced(value)
    if x.type == "bool":
        raise Error("a boolean has no sign; convert it with .astype")
    return x


def sign(value: Any) -> Traced:
    x = signed_operand(value)
    return where(x > 0, 1, where(x < 0, -1, x) if x.dtype.kind != "u" else x)


def is_negative(x: Traced) -> Traced:
    """True of -0.0 too."""
    return (x < 0) | (1 / x < 0)


def copysign(x: Traced, y: Traced) -> Traced:
    return where(is_negative(y), -abs(x), abs(x))


def fmod(a: Any, b: Any) -> Traced:
    x, y = numbers(a, b)
    if is_float(x.type):
        return where(x < 0, -(-x % abs(y)), x % abs(y))
    rest = x % y
    return where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def reciprocal(value: Any) -> Traced:
    (x,) = numbers(value)
    return 1 / x if is_float(x.type) else where(abs(x) == 1, x, 0)


def skipping_nan(op: str, a: Any, b: Any) -> Traced:
    x, y = promoted(a, b)
    return where(x != x, y, where(y != y, x, arithmetic(op, x, y)))


def logaddexp(x: Traced, y: Traced) -> Traced:
    gap = where(x == y, 0, abs(x - y))  # equal infinities have no difference
    return apply("max", x, y) + apply("log1p", apply("exp", -gap))


def hypot(x: Traced, y: Traced) -> Traced:
    high, low = apply("max", abs(x), abs(y)), apply("min", abs(x), abs(y))
    length = high * (1 + where(high == low, 1, low / high) ** 2) ** 0.5
    return where(np.isinf(x) | np.isinf(y), math.inf, length)  # even beside NaN


def arcsinh(x: Traced) -> Traced:
    size = abs(x)
    near_zero = apply("log1p", size + size * size / (1 + (1 + size * size) ** 0.5))
    return sign(x) * where(apply("lt", scalar(1e8, x.type), size), apply("log", size) + LN2, near_zero)


def is_finite(x: Traced) -> Traced:
    return abs(x) < math.inf


def times_log(op: str, x: Traced, y: Traced) -> Traced:
    return where((x == 0) & (y == y), 0, x * apply(op, y))


# By name, so that SciPy need not be imported.
UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: real(name) for name, op in operators().items() if not op.cuda_integer and name not in RENAMED},
    "add": partial(arithmetic, "add"),
    "subtract": partial(arithmetic, "sub"),
    "multiply": partial(arithmetic, "mul"),
    "negative": partial(arithmetic, "neg"),
    "absolute": partial(arithmetic, "abs"),
    "maximum": partial(arithmetic, "max"),
    "minimum": partial(arithmetic, "min"),
    "floor_divide": partial(quotient_or_remainder, "floordiv"),
    "remainder": partial(quotient_or_remainder, "mod"),
    "divmod": lambda a, b: tuple(quotient_or_remainder(op, a, b) for op in ("floordiv", "mod")),
    "divide": divide,
    "reciprocal": reciprocal,
    "fmod": fmod,
    "power": power,
    "float_power": lambda a, b: power(*promoted(a, b, dtype=np.float64)),
    "square": lambda x: power(numbers(x)[0], 2),
    "positive": signed_operand,
    "conjugate": lambda x: numbers(x)[0],
    "sign": sign,
    "fmax": partial(skipping_nan, "max"),
    "fmin": partial(skipping_nan, "min"),
    "equal": partial(compare, "eq"),
    "not_equal": partial(compare, "ne"),
    "less": partial(compare, "lt"),
    "less_equal": partial(compare, "le"),
    "greater": lambda a, b: compare("lt", b, a),
    "greater_equal": lambda a, b: compare("le", b, a),
    "invert": partial(bitwise, "not"),
    "left_shift": partial(bitwise, "shl"),
    "right_shift": partial(bitwise, "shr"),
    **{f"bitwise_{op}": partial(bitwise, op) for op in ("and", "or", "xor")},
    **{f"logical_{op}": partial(logical, op) for op in ("and", "or", "xor", "not")},
    **{op: partial(rounding, op) for op in ("floor", "ceil", "trunc")},
    "ldexp": ldexp,
    "fabs": real("abs"),
    "arctan2": real("atan2"),
}

COMPOSITES: dict[str, Callable[..., Any]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": is_finite,
    "signbit": is_negative,
    "copysign": copysign,
    "heaviside": lambda x, y: where(x == 0, y, where(x < 0, 0, sign(x))),
    "modf": lambda x: (where(abs(x) == math.inf, 0, x - np.trunc(x)), np.trunc(x)),
    "exp10": lambda x: power(10, x),
    "logaddexp": logaddexp,
    "logaddexp2": lambda x, y: logaddexp(x * LN2, y * LN2) / LN2,
    "hypot": hypot,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": lambda x: np.arctan2(x, 1),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arcsinh": arcsinh,
    "arccosh": lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "ndtr": lambda x: apply("erfc", -x / math.sqrt(2)) / 2,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "logit": lambda x: np.log(x / (1 - x)),
    "xlogy": partial(times_log, "log"),
    "xlog1py": partial(times_log, "log1p"),
    "entr": lambda x: where(x < 0, -math.inf, -times_log("log", x, x)),
    "rel_entr": lambda x, y: where(
        np.minimum(x, y) < 0, math.inf, where((x == 0) & (y == y), 0, x * np.log(x / abs(y)))
    ),
}
UFUNCS.update({name: on_floats(function) for name, function in COMPOSITES.items()})


@rule(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@rule(np.astype, view=lambda x, dtype, copy=True: not copy and type_named(dtype) == x.type)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Traced:
    return as_traced(x, type_named(dtype))


rule(np.ndarray.view)(reinterpret)


@rule(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Traced:
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    x = operand(a)
    if isinstance(low, int) and not fits(low, type_of(x)) and low < 0:
        low = None
    if isinstance(high, int) and not fits(high, type_of(x)) and high > 0:
        high = None
    bounds = {op: bound for op, bound in [("max", low), ("min", high)] if bound is not None}
    result, *limits = promoted(x, *bounds.values())
    for op, limit in zip(bounds, limits, strict=True):
        result = arithmetic(op, result, limit)
    return result


@rule(np.round, np.around)
def round_to(a: Traced, decimals: int = 0) -> Traced:
    unit = 10 ** abs(decimals)
    if not is_float(a.type):
        return a if decimals >= 0 else _nearest_multiple(a, unit)
    if decimals == 0:
        return apply("rint", a)
    return apply("rint", a * unit) / unit if decimals > 0 else apply("rint", a / unit) * unit


def _nearest_multiple(x: Traced, unit: int) -> Traced:
    """Ties go to the even one."""
    wide = cast(x, "uint64" if x.type == "uint64" else "int64")
    if not fits(unit, wide.type):
        return scalar(0, x.type, x.shape)
    below, rest = divmod(wide, unit)
    is_nearer_above = (rest > unit // 2) | ((rest == unit // 2) & (below % 2 == 1))
    return cast((below + is_nearer_above) * unit, x.type)


@rule(np.nan_to_num, view=lambda x, copy=True, *_, **__: not copy)
def nan_to_num(
    x: Traced, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Traced:
    if not is_float(x.type):
        return x
    largest = float(ml_dtypes.finfo(numpy_dtype(stored(x.type))).max)
    result = where(x == -math.inf, -largest if neginf is None else neginf, x)
    result = where(x != x, nan, where(x == math.inf, largest if posinf is None else posinf, result))
    if not copy:
        x.overwrite(cast(result, x.type))
    return result if copy else x


@rule(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Traced:
    x, y, _ = promoted(a, b, 1.0)
    close = ((abs(x - y) <= atol + rtol * abs(y)) & is_finite(y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


rule(np.fix)(partial(rounding, "trunc"))
rule(np.isposinf)(lambda x: x == math.inf)
rule(np.isneginf)(lambda x: x == -math.inf)
rule(np.sinc)(on_floats(lambda x: where(x == 0, 1, np.sin(math.pi * x) / (math.pi * x))))


@rule(np.unpackbits)
def unpackbits(a: Traced, axis: int | None = None, *, bitorder: str = "big") -> Traced:
    if a.type != "uint8":
        raise ValueError(f"expected uint8, not {a.type}")
    x, dim = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    wide = x.repeat(8, dim)
    place = cast(positions(wide.shape, dim) % 8, "uint8")
    return (wide >> (7 - place if bitorder == "big" else place)) & 1


@rule(np.polyval)
def polyval(p: Any, x: Any) -> Traced:
    coefficients, x = promoted(p, x)
    result, *rest = coefficients
    for coefficient in rest:
        result = result * x + coefficient
    return broadcast_together([result, x])[0]
