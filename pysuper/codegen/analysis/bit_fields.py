"""Finds the integers that are a few bits of a wider one, however a program spells their unpacking."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.ir.specs import INTEGERS

DEEPEST = 8  # operators that are looked through
MOST_BITS = 7  # of a field: bfloat16 has no more beside its leading one


class BitField(NamedTuple):
    """The number `((source & mask) ^ flip) + offset`."""

    source: int
    mask: int
    flip: int
    offset: int


def span(program: AnalyzedProgram, id: int, depth: int = DEEPEST) -> tuple[int, int] | None:
    """The least and the most that a value can be, if it is always whole."""
    value = program.values[id]
    found = _unwrapped_span(program, id, depth) if depth else None
    if found and _holds(value.dtype, *found):
        return found
    return (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max) if value.dtype in INTEGERS else None


def is_exact(program: AnalyzedProgram, id: int) -> bool:
    """Whether an operation on whole numbers is known not to wrap."""
    found = _unwrapped_span(program, id, DEEPEST)
    return found is not None and _holds(program.values[id].dtype, *found)


def _holds(dtype: str, low: int, high: int) -> bool:
    if dtype in INTEGERS:
        return np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max
    return dtype == "float32" and max(-low, high) <= 2**24


def _unwrapped_span(program: AnalyzedProgram, id: int, depth: int) -> tuple[int, int] | None:
    value = program.values[id]
    if value.kind == "constant":
        return (int(value.scalar),) * 2 if value.scalar % 1 == 0 else None
    if value.kind == "position":
        return value.index[0].range([axis.extent for axis in program.axes])
    if value.kind != "map":
        return None
    first, last = value.args[value.op == "select"], value.args[-1]
    a = span(program, first, depth - 1)
    b = a if last == first else span(program, last, depth - 1)
    if not a or not b:
        return None
    match value.op:
        case "cast":
            return a
        case "select":
            return min(a[0], b[0]), max(a[1], b[1])
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul" if min(a[0], b[0]) >= 0:
            return a[0] * b[0], a[1] * b[1]
        case "and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "or" | "xor" if min(a[0], b[0]) >= 0:
            return 0, 2 ** max(a[1], b[1]).bit_length() - 1
        case "shr" if b[0] >= 0:
            corners = [end >> min(by, 64) for end in a for by in b]
            return min(corners), max(corners)
    return None


def bit_field(program: AnalyzedProgram, id: int) -> BitField | None:
    """A value as a field, if it is a small whole number that was computed as an integer."""
    offset = flip = 0
    while (inner := _less_constant(program, id)) is not None:
        id, offset = inner[0], offset + inner[1]
    value = program.values[id]
    if value.dtype not in INTEGERS:
        return None
    low, high = span(program, id) or (0, 0)
    if value.kind == "map" and value.op == "xor" and low >= 0 and (found := split_constant(program, id)):
        id, flip = found
    bits = high.bit_length() if low >= 0 else max(high, ~low).bit_length() + 1
    if low < 0:  # flipping the sign bit counts from the least
        flip, offset = 2 ** (bits - 1), offset - 2 ** (bits - 1)
    fits = bits <= MOST_BITS and 0 <= flip < 2**bits and abs(offset) <= 2**MOST_BITS
    return BitField(id, 2**bits - 1, flip, offset) if fits else None


def split_constant(program: AnalyzedProgram, id: int) -> tuple[int, int] | None:
    """Of an operation on two whole numbers: the other operand, and the constant one."""
    value = program.values[id]
    for other, constant in [value.args, value.args[::-1]][: 1 if value.op == "sub" else 2]:
        if program.values[constant].kind == "constant" and (ends := span(program, constant)):
            return other, ends[0]
    return None


def _less_constant(program: AnalyzedProgram, id: int) -> tuple[int, int] | None:
    """The operand to which a value only adds a constant, with nothing wrapped, and that constant."""
    value = program.values[id]
    if value.kind != "map" or value.op not in ("cast", "add", "sub"):
        return None
    found = (value.args[0], 0) if value.op == "cast" else split_constant(program, id)
    if not found or not (before := span(program, found[0])):
        return None
    added = -found[1] if value.op == "sub" else found[1]
    return (found[0], added) if _holds(value.dtype, before[0] + added, before[1] + added) else None


def packed_along(program: AnalyzedProgram, id: int) -> int | None:
    """The axis that counts the fields of each integer that a value is unpacked from, if it has one."""
    for load in program.loads_under([id]):
        lacking = set(program.value_axes[id]) - set(program.value_axes[load])
        dtype = program.values[load].dtype
        if dtype in INTEGERS and len(lacking) == 1:
            axis = lacking.pop()
            if program.axes[axis].extent < np.iinfo(dtype).bits:
                return axis
    return None
