"""NumPy's dtype rules, and the conversion of a call's operands to traced arrays.

The exceptions: NumPy's scalars are weak as Python's are, bfloat16 promotes as float16 does, and whatever
would force float64 on a narrower float (a float64 constant, a range, a count) takes that float's dtype.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.constants import constant
from pysuper.frontend.dynamic.numbers import Symbolic, SymFloat, SymInt
from pysuper.frontend.extents import SymRange, has_sizes, least, length, most, surely
from pysuper.frontend.primitives import cast, iota, promote, scalar
from pysuper.frontend.recording import current_recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir.records import Node
from pysuper.ir.specs import (
    E8M0,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    STORED_DTYPES,
    dtype_name,
    is_array,
    is_float,
    numpy_dtype,
    to_host,
)

Operand = Traced | np.ndarray | bool | int | float


def operand(value: Any) -> Operand:
    """A traced array, a constant array or a weak scalar, which may be a run-time size."""
    if isinstance(value, np.generic):
        return float(value) if is_float(type_named(value.dtype)) else value.item()
    if isinstance(value, Traced | int | float):
        return value
    if isinstance(value, SymRange):
        return ramp(value.start, length(value), value.step)
    if isinstance(value, np.ndarray) and has_sizes(value):
        return operand(value.tolist())
    if isinstance(value, list | tuple | range):
        if has_traced(value) or has_sizes(value):
            return np.stack([as_traced(each) for each in value])
        value = np.array(value)
    if not is_array(value):
        raise Error(f"expected an array or a real number, not {type(value).__name__}")
    array = to_host(value)
    type_named(array.dtype)
    return array


def ramp(start: int, count: int, step: int) -> Traced:
    steps = iota(count) if surely(step == 1) else iota(count) * step
    return steps if surely(start == 0) else steps + start


def has_traced(value: Any) -> bool:
    return any(map(has_traced, value)) if isinstance(value, list | tuple) else isinstance(value, Traced)


def type_named(dtype: Any) -> str:
    name = dtype_name(dtype)
    if name not in STORED_DTYPES and name != "float64":
        raise Error(f"dtype {name} is not supported; use one of {', '.join(STORED_DTYPES)}")
    return name


def type_of(value: Operand) -> str:
    if isinstance(value, Traced):
        return value.type
    if isinstance(value, np.ndarray):
        return value.dtype.name
    return "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float64"


def common_type(operands: Sequence[Operand]) -> str:
    strong = {type_of(each) for each in operands if isinstance(each, Traced | np.ndarray)}
    weak = {type_of(each) for each in operands} - strong
    if floats := strong.intersection(FLOATS):
        return (
            "float32"
            if len(floats) > 1 or strong & {"int16", "uint16"} or strong >= {E8M0, "float16"}
            else floats.pop()
        )
    if narrow := strong.intersection(NARROW_FLOATS):
        return "float32" if len(narrow) > 1 else narrow.pop()
    if "float64" in weak:
        return "float64"
    return np.result_type(*(strong if strong - {"bool"} else strong | weak)).name


def float_type(type: str) -> str:
    """The dtype in which NumPy takes a function such as `exp` of this dtype."""
    return type if is_float(type) else np.result_type(type, np.float16).name


def fits(value: int, type: str) -> bool:
    return type not in INTEGERS or np.iinfo(type).min <= least(value) <= most(value) <= np.iinfo(type).max


def convert(value: Operand, type: str) -> Traced:
    """To the dtype that an operator computes in."""
    if isinstance(value, Traced):
        return value if value.type == type else promote(value, type)
    if isinstance(value, np.ndarray):
        return constant(value.astype(numpy_dtype(type)) if type in NARROW_FLOATS else value, type)
    if isinstance(value, SymFloat) and type in INTEGERS:
        return convert(math.trunc(value), type)
    if not fits(value, type):  # type: ignore[arg-type]
        raise Error(f"{value} is out of bounds for {type}; convert the array with .astype first")
    return promote(_computed(value), type) if isinstance(value, Symbolic) else scalar(value, type)


def _computed(number: Any) -> Traced:
    """The nodes that compute a number from the run-time sizes."""
    number.guards.check_open()
    if isinstance(number, SymInt):
        result = add_node(Node("size", "int64", scalar=number.size))  # type: ignore[arg-type]
    else:
        result = number.ufunc(*(convert(operand(each), "float64") for each in number.operands))
    current_recording().facts.numbers.add(result.id)
    return result


def as_traced(value: Any, dtype: Any = None) -> Traced:
    """`np.asarray`, for traced arrays and constants alike."""
    found = operand(np.asarray(value) if isinstance(value, np.generic) else value)
    type = type_of(found) if dtype is None else requested_type(dtype, type_of(found))
    if isinstance(found, Traced) and found.type != type:
        return cast(found, type)
    return convert(found, type)


def requested_type(dtype: Any, source: str) -> str:
    """Floats that the user widens to float64 must not be narrowed again by a float16 beside them."""
    type = type_named(dtype)
    return "float32" if type == "float64" and source in (*FLOATS, *NARROW_FLOATS) else type


def promoted(*values: Any, dtype: Any = None) -> list[Traced]:
    operands = [operand(each) for each in values]
    type = common_type(operands)
    if dtype is None:
        return [convert(each, type) for each in operands]
    return [as_traced(each, requested_type(dtype, type)) for each in operands]
