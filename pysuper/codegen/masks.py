"""Finds the tiles that a mask cannot touch, from the range of its tests over the tile."""

from typing import NamedTuple

from pysuper.codegen.context import Context
from pysuper.codegen.expr import at_positions, not_negative, variable
from pysuper.codegen.layout import Layout
from pysuper.codegen.program import Program

LEAST_REGISTERS = 8  # of a tile for which a branch costs less than the mask
_LOGIC = ("and", "or", "not")


class Mask(NamedTuple):
    """A `select` between a value and a constant."""

    condition: int
    kept: int
    other: int
    keeps_if: bool
    untouched: str  # holds only if the whole tile keeps its value


def is_positional(program: Program, id: int) -> bool:
    """Whether a value is a test of positions, or logic on such tests."""
    value = program.values[id]
    is_logic = value.kind == "map" and value.op in _LOGIC
    return value.kind == "test" or (is_logic and all(is_positional(program, arg) for arg in value.args))


def skippable(context: Context, id: int, layout: Layout) -> Mask | None:
    program, value = context.program, context.program.values[id]
    if value.kind != "map" or value.op != "select" or layout.registers < LEAST_REGISTERS:
        return None
    condition, kept, other = value.args
    keeps_if = program.values[other].kind == "constant"
    kept, other = (kept, other) if keeps_if else (other, kept)
    if program.values[other].kind != "constant" or not is_positional(program, condition):
        return None
    untouched = _everywhere(context, condition, keeps_if)
    return Mask(condition, kept, other, keeps_if, untouched) if untouched else None


def _everywhere(context: Context, id: int, wanted: bool) -> str | None:
    """A condition under which a positional value is `wanted` all over the tile, unless it never is."""
    value = context.program.values[id]
    if value.kind == "test":
        inside = {axis: variable(f"@{axis}", context.program.axes[axis].tile) for axis in value.index[0].axes}
        index = at_positions(value.index[0], context.positions_of(inside))
        margin = (index if wanted else index * -1 - 1).least(
            frozenset().union(*(v.variables for v in inside.values()))
        )
        return not_negative(margin) if margin.span[1] >= 0 else None
    if value.op == "not":
        return _everywhere(context, value.args[0], not wanted)
    found = [each for arg in value.args if (each := _everywhere(context, arg, wanted))]
    if (value.op == "and") == wanted:
        return " && ".join(found) if len(found) == len(value.args) else None
    return f"({' || '.join(f'({each})' for each in found)})" if found else None
