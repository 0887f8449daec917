"""Verifies a stage that runs other stages side by side, in one launch.

A sample of the whole would cost as much for each member as for all. So each distinct member is verified
alone, and the stage is shown to be nothing but its members, which do not meet.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pysuper.ir._core import BlockProgram
from pysuper.ir.plan import Stage
from pysuper.verify.rejection import Rejected
from pysuper.verify.stages import Evidence, check_stage, effort_for
from pysuper.verify.wiring import Meanings

SCHEDULE = ("axes", "grid", "loops", "warps", "stages", "cluster", "schedule")


def check_members(stage: Stage, examples: Sequence[np.ndarray | None], effort: float = 1) -> Evidence:
    """As `check_stage`."""
    _check_buffers(stage)
    _check_meaning(stage)
    own = [(each, numbers) for member, numbers in stage.members for each in member.launches[0].programs]
    programs = [each for launch in stage.launches for each in launch.programs]
    if (
        any(len(each.launches) != 1 for each in (stage, *dict(stage.members)))
        or len(programs) != len(own)
        or not all(_is_rebound(program, *each) for program, each in zip(programs, own, strict=True))
    ):
        raise Rejected("a shared launch does not have its members' block programs")
    distinct = dict(reversed(stage.members))
    effort *= effort_for(len(distinct))
    shown = {
        member: check_stage(member, [examples[each] for each in numbers[: len(member.graph.inputs)]], effort)
        for member, numbers in distinct.items()
    }
    uses = [shown[member] for member, _ in stage.members]
    totals = (sum(getattr(each, name) for each in uses) for name in ("blocks", "elements", "compared"))
    blocks, elements, compared = totals
    return Evidence(
        blocks, elements, compared, min(x.trials for x in uses), any(x.samples_terms for x in uses)
    )


def _check_buffers(stage: Stage) -> None:
    uses = Counter(number for _, numbers in stage.members for number in numbers)
    for member, numbers in stage.members:
        if any(uses[numbers[each]] > 1 for each in member.results):
            raise Rejected("a member of a shared launch writes a buffer that another uses")
        for buffer, bound in zip(member.buffers, map(stage.buffers.__getitem__, numbers), strict=True):
            if replace(buffer, name=bound.name, alignment=max(buffer.alignment, bound.alignment)) != bound:
                raise Rejected(f"{bound.name} is not laid out as its member of a shared launch expects")


def _check_meaning(stage: Stage) -> None:
    meanings = Meanings(stage.graph)

    def written(each: Stage, numbers: Sequence[int]) -> set[tuple[int, int]]:
        ids = meanings.of(each.graph, [meanings.inputs[x] for x in numbers[: len(each.graph.inputs)]])
        return {(numbers[x], ids[id]) for x, id in zip(each.results, each.graph.outputs, strict=True)}

    if written(stage, range(len(stage.buffers))) != set().union(*(written(*each) for each in stage.members)):
        raise Rejected("the members of a shared launch do not add up to its graph", "algebra")


def _is_rebound(program: BlockProgram, original: BlockProgram, numbers: Sequence[int]) -> bool:
    moved = [
        replace(each, buffer=numbers[each.buffer]) if each.buffer >= 0 else each  # type: ignore[attr-defined,type-var]
        for each in (*original.values, *original.stores)
    ]
    is_scheduled_alike = all(getattr(program, name) == getattr(original, name) for name in SCHEDULE)
    return is_scheduled_alike and [*program.values, *program.stores] == moved
