"""How small and how large each float of a block program can be, from the formats that it was loaded in."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pysuper.ir.records import EXPONENTIALS, Buffer, Value
from pysuper.ir.specs import E5M2, FLOAT4, FLOAT8

FRACTION_BITS = 24
MOST_TERMS = 40  # of a sum, as a power of two


class Magnitude(NamedTuple):
    """Powers of two that bound a value's size, wherever it is finite and not zero."""

    least: float = -149
    most: float = 128

    @property
    def has_normal_reciprocal(self) -> bool:
        return self.least >= -126 and self.most <= 126


_ANY, _INTEGER = Magnitude(), Magnitude(0, 64)
_FORMATS = {
    "float16": Magnitude(-24, 16),
    FLOAT8: Magnitude(-9, 9),
    E5M2: Magnitude(-16, 16),
    FLOAT4: Magnitude(-1, 3),
}


def magnitude_of(
    value: Value, values: Sequence[Value], known: Sequence[Magnitude], buffers: Sequence[Buffer]
) -> Magnitude:
    """`known` has those of `values`, which come before this one."""
    if value.dtype != "float32":
        return _INTEGER
    if value.kind == "load":
        return _FORMATS.get(buffers[value.buffer].dtype, _ANY)
    if value.kind == "constant":
        size = math.log2(abs(value.scalar)) if value.scalar and math.isfinite(value.scalar) else 0
        return Magnitude(size, size)
    least, most = _of_operation(
        value, [values[arg] for arg in value.args], [known[arg] for arg in value.args]
    )
    return Magnitude(max(least, _ANY.least), min(most, _ANY.most))


def _of_operation(value: Value, operands: Sequence[Value], sizes: Sequence[Magnitude]) -> Magnitude:
    if value.kind not in ("map", "reduce", "product") or value.rescale >= 0:
        return _ANY
    a, b = sizes[0], sizes[-1]
    product = Magnitude(a.least + b.least, a.most + b.most)
    either = Magnitude(min(each.least for each in sizes), max(each.most for each in sizes))
    if value.kind != "map" and value.op not in ("max", "min"):
        terms = product if value.kind == "product" else a
        return Magnitude(terms.least - FRACTION_BITS, terms.most + MOST_TERMS) if value.op == "add" else _ANY
    match value.op:
        case "add" | "sub":  # what is left of a constant is at least its last place
            constants = [size.least for x, size in zip(operands, sizes, strict=True) if _is_number(x)]
            return Magnitude(max(constants, default=either.least) - FRACTION_BITS - 1, either.most + 1)
        case "mul":
            return product
        case "div":
            return Magnitude(a.least - b.most, a.most - b.least)
        case "sqrt":
            return Magnitude(a.least / 2, a.most / 2)
        case "max" | "min" | "abs" | "neg" | "select" | "cast":
            return either
    # An exponential in the last binades before overflow may as well have overflowed.
    return Magnitude(most=125) if value.op in EXPONENTIALS else _ANY


def _is_number(value: Value) -> bool:
    return value.kind == "constant" and value.scalar != 0
