"""Scans. Each state is a tile in registers, which every step reads and then replaces.

Where a tile in shared memory holds several steps, the loop walks those tiles, and an inner one their steps:

    state = first
    for each tile of steps:
        wait for its loads;  barrier
        for each step:  compute, leave the results in shared memory;  state = next
        barrier;  store the results
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pysuper.codegen.context import Frame
from pysuper.codegen.layout.expr import variable
from pysuper.codegen.loop_ir.nodes import Assign, Barrier, Define, For
from pysuper.codegen.lower.values import Values
from pysuper.codegen.registers import Tile

UNROLLED_REGISTERS = 32  # of the states, times the steps that are unrolled so that their loads can overlap
MOST_UNROLLED = 8


@contextmanager
def inside_step(values: Values, number: int, frame: Frame) -> Iterator[None]:
    """Opens one step of a scan, whose loop has this frame."""
    context, loop = values.context, values.program.loops[number]
    states = {carry.state: _start(values, carry.state) for carry in loop.carries}
    values.exchanges.prepare()
    with context.inside(frame), _each_step(values, number, states):
        values.exchanges.open_step(loop)
        yield
        _advance(values, states)


def _start(values: Values, id: int) -> Tile:
    program, layout = values.program, values.arrangement.natural(id)
    assert layout
    state = values.new_tile(values.context.name(id), program.values[id].dtype, layout)
    _copy(values, state, values.tile(program.values[id].args[0], layout))
    lasts = [
        user for user in program.users[id] if isinstance(user, int) and program.values[user].kind == "last"
    ]
    values.results |= dict.fromkeys([id, *lasts], state)
    return state


def _copy(values: Values, target: Tile, source: Tile) -> Tile:
    return target.assign(values.context.code, lambda _, point: source.element(point))


def _advance(values: Values, states: Mapping[int, Tile]) -> None:
    """All at once: a state that another takes over is copied first."""
    nexts = {id: values.tile(values.program.nexts[id], state.layout) for id, state in states.items()}
    for id, tile in nexts.items():
        if any(tile is state for state in states.values()):
            nexts[id] = _copy(
                values, values.new_tile(values.context.name(id, "next"), tile.dtype, tile.layout), tile
            )
    for id, state in states.items():
        _copy(values, state, nexts[id])


@contextmanager
def _each_step(values: Values, number: int, states: Mapping[int, Tile]) -> Iterator[None]:
    context, program = values.context, values.program
    (id,) = program.loops[number].axes
    axis = program.axes[id]
    if axis.tile == 1:
        yield
        return
    step, name = Frame(number), context.names.fresh(f"{axis.name}_step")
    step.step, step.all_steps = {id: variable(name, axis.tile)}, context.frame
    with context.inside(step):
        yield
    left = context.origins[id] * -axis.tile + axis.extent
    count = f"ps::min<int>({axis.tile}, {left})" if axis.extent % axis.tile else str(axis.tile)
    start, more, by = (
        (f"{count} - 1", f"{name} >= 0", "-1") if axis.reversed else ("0", f"{name} < {count}", "1")
    )
    registers = sum(state.layout.registers for state in states.values())
    has_products = any(work.mma for work in values.arrangement.work.values())
    unroll = 1 if has_products else min(MOST_UNROLLED, axis.tile, max(1, UNROLLED_REGISTERS // registers))
    context.code.add(Barrier())
    context.code.add(
        For(
            Define("int", {name: start}),
            more,
            [Assign(name, by, "+")],
            1 << unroll.bit_length() - 1,
            items=[step.code],
        )
    )
    if step.after_steps:
        context.code.add(Barrier())
    for write in step.after_steps:
        write()
