"""Finds the tiles that a mask cannot touch, from the range of its tests over the tile."""

from collections.abc import Iterator
from typing import NamedTuple

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr, not_negative
from pysuper.codegen.layout.layouts import Layout

LEAST_REGISTERS = 8  # of a tile for which a branch costs less than the mask
MOST_WAYS = 4
_LOGIC = ("and", "or", "not")

Way = list[Expr | str]  # it holds if no margin is negative, and every condition is true


class Part(NamedTuple):
    """Some terms of a mask's conjunction."""

    terms: list[tuple[int, bool]]  # each with the outcome that keeps an element
    untouched: list[Way]  # the whole tile passes if one of these holds


class Mask(NamedTuple):
    """A `select` between a value and a constant."""

    kept: int
    other: int
    parts: list[Part]


def is_positional(program: AnalyzedProgram, id: int) -> bool:
    """Whether a value is a test of positions, or logic on such tests."""
    value = program.values[id]
    is_logic = value.kind == "map" and value.op in _LOGIC
    return value.kind == "test" or (is_logic and all(is_positional(program, arg) for arg in value.args))


def is_predictable(context: Context, id: int) -> bool:
    """The same, but a position may also be held against a limit of its loop."""
    program, value = context.program, context.program.values[id]
    if value.kind != "map" or value.dtype != "bool":
        return value.kind == "test"
    if value.op in _LOGIC:
        return all(is_predictable(context, arg) for arg in value.args)
    kinds = ["limit" if _limit(context, arg) else program.values[arg].kind for arg in value.args]
    return (
        kinds == ["limit", "position"]
        if value.op == "has_bit"
        else (value.op in ("lt", "le") and sorted(kinds) == ["limit", "position"])
    )


def skippable(context: Context, id: int, layout: Layout) -> Mask | None:
    program, value = context.program, context.program.values[id]
    if value.kind != "map" or value.op != "select" or layout.registers < LEAST_REGISTERS:
        return None
    condition, kept, other = value.args
    keeps_if = program.values[other].kind == "constant"
    kept, other = (kept, other) if keeps_if else (other, kept)
    if program.values[other].kind != "constant":
        return None
    follows_product = any(program.values[each].unit != "scalar" for each in program.sources([kept]))
    if not follows_product and not is_positional(program, condition):
        return None
    parts = [Part([], []), Part([], [[]]), Part([], [[]])]  # of data, of limits and of positions
    for term in _conjuncts(program, condition, keeps_if):
        part = parts[is_predictable(context, term[0]) + is_positional(program, term[0])]
        part.terms.append(term)
        if part.untouched:
            part.untouched[:] = _both(part.untouched, _everywhere(context, *term))
    parts = [part for part in parts if part.terms]
    return Mask(kept, other, parts) if any(part.untouched for part in parts) else None


def touches(context: Context, part: Part) -> list[str]:
    """The conditions under which these terms have to be applied to the current tile."""
    margins = [each for way in part.untouched[:1] for each in way if isinstance(each, Expr)]
    if context.interior and [margins] == part.untouched[:1] and context.interior.assume(margins):
        return [context.interior.is_edge]
    ways = ([not_negative(x) if isinstance(x, Expr) else x for x in way] for way in part.untouched)
    return [f"!({' && '.join(way)})" for way in ways]


def _limit(context: Context, id: int) -> str | None:
    return next((frame.limits[id] for frame in context.frames if id in frame.limits), None)


def _conjuncts(program: AnalyzedProgram, id: int, wanted: bool) -> Iterator[tuple[int, bool]]:
    value = program.values[id]
    if (
        value.kind != "map"
        or value.op not in ("not", "and" if wanted else "or")
        or is_positional(program, id)
    ):
        yield id, wanted
        return
    for arg in value.args:
        yield from _conjuncts(program, arg, wanted != (value.op == "not"))


def _both(first: list[Way], second: list[Way]) -> list[Way]:
    return [a + b for a in first for b in second][:MOST_WAYS]


def _everywhere(context: Context, id: int, wanted: bool) -> list[Way]:
    """The ways in which a predictable value can be `wanted` all over the tile."""
    value = context.program.values[id]
    if value.kind == "test":
        margin = context.least_over_tile(value.index[0] if wanted else -value.index[0] - 1)
        return [[margin]] if margin.span[1] >= 0 else []
    if value.op == "not":
        return _everywhere(context, value.args[0], not wanted)
    if value.op in _LOGIC:
        first, second = (_everywhere(context, arg, wanted) for arg in value.args)
        return _both(first, second) if (value.op == "and") == wanted else (first + second)[:MOST_WAYS]
    (least, greatest), (low, high) = (_span(context, arg) for arg in value.args)
    if value.op == "has_bit":
        return [[f"{'' if wanted else '!'}ps::has_bit<long long>({least}, {low})"]] if low == high else []
    if wanted:
        return [[f"{greatest} {'<' if value.op == 'lt' else '<='} {low}"]]
    return [[f"{least} {'>=' if value.op == 'lt' else '>'} {high}"]]


def _span(context: Context, id: int) -> tuple[str, str]:
    """The least and the greatest that a limit or a position is in the tile."""
    if name := _limit(context, id):
        return name, name
    (index,) = context.program.values[id].index
    return str(context.least_over_tile(index)), str(context.least_over_tile(-index) * -1)
