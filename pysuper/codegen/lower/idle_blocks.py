"""A block past a count that it loads returns at once, so a grid may be large enough for any data."""

from typing import NamedTuple

from pysuper.codegen.analysis.program import TOP
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Exit
from pysuper.codegen.lower.values import Values
from pysuper.ir._core import Index


class _Count(NamedTuple):
    axis: int  # of the grid
    load: int  # the positions along it that have places


def leave_if_past_count(values: Values) -> None:
    context, program = values.context, values.program
    counts = [_count(values, number) for number in range(len(program.stores))]
    if not counts or not all(counts):
        return
    for id in _uniform_loads(values):  # so that all are waited for together
        values.tile(id, Layout())
    conditions = [
        f"{context.origins[axis] * program.axes[axis].tile} >= {values.tile(load, Layout()).element({})}"
        for axis, load in dict.fromkeys(filter(None, counts))
    ]
    context.frame.head.add(Exit(conditions))


def _count(values: Values, number: int) -> _Count | None:
    """If a store's first place is `select(position < load, place, -1)`, as in cost/idle_blocks.h."""
    program, store = values.program, values.program.stores[number]
    if (
        not store.args
        or store.index[store.scattered[0]] != Index()
        or program.values[store.args[0]].op != "select"
    ):
        return None
    test, _, nowhere = (program.values[arg] for arg in program.values[store.args[0]].args)
    if test.op != "lt" or nowhere.kind != "constant" or nowhere.scalar >= 0:
        return None
    position, count = (program.values[arg] for arg in test.args)
    if position.kind != "position" or count.op != "expect" or count.args[0] not in _uniform_loads(values):
        return None
    axes = (axis for axis in program.grid if position.index[0] == Index.axis(axis))
    return next((_Count(axis, count.args[0]) for axis in axes if position.dtype == "int32"), None)


def _uniform_loads(values: Values) -> list[int]:
    """The integers that a whole block shares, and can load before anything else."""
    program = values.program
    return [
        id
        for id in program.loads
        if program.scope[id] == TOP and not program.value_axes[id] and not program.values[id].args
        if program.values[id].dtype != "float32" and program.values[id].copy.method == "registers"
        if not program.values[id].copy.prefetched
    ]
