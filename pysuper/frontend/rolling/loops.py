"""Reads a loop off a stretch of the trace that repeats itself.

The stretch is laid out with a row for each step. A column whose operand lies in an earlier row reads a state.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from pysuper.frontend.assemblies import FEWEST_STEPS
from pysuper.frontend.rolling.families import (
    Applied,
    Carried,
    Column,
    Earlier,
    Family,
    Fixed,
    Irregular,
    Places,
    Slices,
    Steps,
    walk,
)
from pysuper.frontend.rolling.trace import Trace

LONGEST_DELAY = 16  # in steps; each is one more state
MOST_MEMBERS = 256
FEWEST_ROWS = FEWEST_STEPS - 4  # the first steps are not among them


@dataclass(eq=False)
class Loop:
    steps: range
    members: dict[int, Applied]  # by column: the work that depends on a state
    firsts: dict[Carried, int | None] = field(default_factory=dict)  # none, where nothing reads it
    exceptions: dict[Family, list[tuple[int, Family]]] = field(
        default_factory=dict
    )  # its value at some steps
    regular: range = range(0)  # the steps that stood in the rows
    direction: int = 1
    is_stacked: bool = False  # the program joins one of its values
    states: dict[tuple[int, int], Carried] = field(default_factory=dict)

    def state(self, column: int, delay: int) -> Carried:
        for each in range(1, delay + 1):
            if (column, each) not in self.states:
                self.states[column, each] = Carried(column, each)
        return self.states[column, delay]

    def next(self, state: Carried) -> Family:
        return self.members[state.column] if state.delay == 1 else self.states[state.column, state.delay - 1]

    @property
    def order(self) -> range:
        """The step of each row of its scan: reversed, if most operands are read backward."""
        return self.steps[:: self.direction]

    def needed_for(self, roots: Sequence[Family]) -> list[Family]:
        """With operands before their users."""
        found: list[Family] = []
        while True:
            more = [self.next(each) for each in found if isinstance(each, Carried)]
            others = [other for each in found for _, other in self.exceptions.get(each, ())]
            if len(again := walk([*others, *roots, *more])) == len(found):
                return again
            found = again

    def places(self) -> Iterator[tuple[int, tuple[Loop, Applied, int]]]:
        for member in self.members.values():
            for step in self.regular:
                yield member.ids[step], (self, member, step)


class _LoopSteps(Steps):
    def __init__(self, trace: Trace, places: Places, work: Sequence[int], period: int, middle: int) -> None:
        super().__init__(trace, places, len(work) // period, middle, FEWEST_ROWS)
        self.columns = [work[column::period] for column in range(period)]
        first = max(middle - LONGEST_DELAY, 0)
        near = work[first * period : (middle + 1) * period]
        self._near = {id: (at % period, middle - first - at // period) for at, id in enumerate(near)}
        self._stateful = self._stateful_columns()
        self.loop = Loop(range(0), {})

    def _stateful_columns(self) -> set[int]:
        """Those on a cycle, and after one."""
        order = graphlib.TopologicalSorter[int]()
        for number, column in enumerate(self.columns):
            now, then = (map(self.trace.under_views, self.trace[id].args) for id in column[self.middle :][:2])
            sources = [a for a, b in zip(now, then, strict=True) if a != b]
            order.add(number, *(self._near[id][0] for id in sources if id in self._near))
        with suppress(graphlib.CycleError):
            order.prepare()
        left = set(range(len(self.columns)))
        while ready := order.get_ready():
            order.done(*ready)
            left -= set(ready)
        return left

    def read(self, column: Column) -> Family:
        number, delay = self._near.get(column[self.middle], (-1, 0))
        if number not in self._stateful or column[self.middle] == column[self.middle + 1]:
            return super().read(column)
        wanted = [-1] * delay + list(self.columns[number])
        self.require(a == b for a, b in zip(column, wanted, strict=False))
        if not delay and number not in self.loop.members:
            raise Irregular
        return self.loop.state(number, delay) if delay else self.loop.members[number]

    def read_loop(self) -> Loop:
        if not 0 < len(self._stateful) <= MOST_MEMBERS:
            raise Irregular
        loop = self.loop
        for number in sorted(self._stateful):
            member = self.applied(self.columns[number])
            assert isinstance(member, Applied)
            loop.members[number] = member
        families = walk(loop.members.values())
        outside = [each.id for each in families if isinstance(each, Fixed)]
        outside += [each.source for each in families if isinstance(each, Slices)]
        latest = max(outside, default=-1)
        self.require(id > latest for id in self.columns[0])  # or it might depend on the loop itself
        moves = [sum(each.strides) for each in families if isinstance(each, Slices)]
        moves += [each.stride * each.loop.direction for each in families if isinstance(each, Earlier)]
        loop.direction = -1 if sum(np.sign(moves)) < 0 else 1
        loop.steps = loop.regular = range(self.start, self.stop)
        for number, member in loop.members.items():
            member.ids = {step: self.columns[number][step] for step in loop.steps}
        loop.firsts = {x: self.columns[x.column][self.start - x.delay] for x in loop.states.values()}
        return loop


def read_loop(trace: Trace, places: Places, work: Sequence[int], period: int, middle: int) -> Loop | None:
    """`work` is a whole number of periods."""
    try:
        return _LoopSteps(trace, places, work, period, middle).read_loop()
    except Irregular:
        return None
