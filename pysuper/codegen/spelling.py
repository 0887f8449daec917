"""How types, constants, operators and names are written in CUDA."""

import math
import re
from collections.abc import Sequence

import numpy as np

from pysuper.codegen.analysis.precision import Precision
from pysuper.ir._core import operators
from pysuper.ir.records import BLOCK_SCALED
from pysuper.support.identifiers import distinct_identifiers

_TYPES = {
    "bool": ("bool", 1),
    "int8": ("signed char", 1),
    "uint8": ("unsigned char", 1),
    "int16": ("short", 2),
    "uint16": ("unsigned short", 2),
    "int32": ("int", 4),
    "uint32": ("unsigned", 4),
    "int64": ("long long", 8),
    "uint64": ("unsigned long long", 8),
    "float8_e4m3fn": ("ps::e4m3", 1),
    "float8_e5m2": ("ps::e5m2", 1),
    "float4_e2m1fn": ("ps::e2m1", 1),
    "float8_e8m0fnu": ("ps::e8m0", 1),
    "float16": ("ps::f16", 2),
    "bfloat16": ("ps::bf16", 2),
    "tf32": ("ps::tf32", 4),
    "float32": ("float", 4),
    "3xtf32": ("ps::Halves", 12),
}
_OPERATORS = operators()
_HAVE_FAST_FORMS = {"exp", "exp2", "log", "sqrt", "tanh"}
_LOOSER_FORMS = {("tanh", Precision.ROUGH): "rough_tanh", ("tanh", Precision.ABSOLUTE): "absolute_tanh"}
_LOCALS = ("ps", "lane", "warp", "block", "run", "j", "stage", "half", "a_halves", "b_halves", "fmaf")


def c_type(dtype: str) -> str:
    return _TYPES[dtype][0]


def size_of(dtype: str) -> int:
    return _TYPES[dtype][1]


def operand_type(unit: str) -> str:
    """In which a unit of the tensor cores takes its operands. 3xTF32 splits them by itself."""
    return "float32" if unit == "3xtf32" else "uint8" if unit in BLOCK_SCALED else unit


def is_float(dtype: str) -> bool:
    return "float" in dtype or dtype == "tf32"


def literal(value: float | int, dtype: str) -> str:
    if dtype == "bool":
        return "true" if value else "false"
    if not is_float(dtype):
        if dtype == "int32" and abs(value) < 2**31:
            return f"({value})" if value < 0 else str(value)
        return f"({c_type(dtype)}){value if abs(value) < 2**63 else f'{int(value) % 2**64}ull'}"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    text = "ps::nan()" if math.isnan(single) else "ps::inf()" if math.isinf(single) else f"{abs(single)!s}f"
    return f"(-{text})" if np.signbit(single) else text


def operation(
    op: str, args: Sequence[str], operand_dtype: str, dtype: str, precision: Precision = Precision.EXACT
) -> str:
    if op == "cast":
        return args[0] if dtype == operand_dtype else f"ps::cast<{c_type(dtype)}>({args[0]})"
    if not is_float(operand_dtype):
        return _OPERATORS[op].cuda_integer.format(*args)
    if precision is Precision.EXACT and op == "mul":
        return f"__fmul_rn({args[0]}, {args[1]})"  # never fused with a sum
    if precision is not Precision.EXACT and op == "div":
        return f"ps::fast::reciprocal({args[1]})"  # `rewrite.py` leaves no other numerator than 1
    if precision is not Precision.EXACT and op in _HAVE_FAST_FORMS:
        return f"ps::fast::{_LOOSER_FORMS.get((op, precision), op)}({', '.join(args)})"
    return _OPERATORS[op].cuda_real.format(*args)


class Names:
    """Hands out identifiers that differ from each other, and from those that the code has other uses for."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        called = re.findall(r"(?<![:\w])(\w+)\(", " ".join(each.cuda_real for each in _OPERATORS.values()))
        self._taken = {*_LOCALS, *called, *taken}

    def fresh(self, wish: str) -> str:
        (name,) = distinct_identifiers([wish], self._taken)
        self._taken.add(name)
        return name
