"""Takes the steps that came before a loop's regular ones into it.

The first step's nodes are seldom those of the others: a state of zeros is a scalar, and what does not change
is computed there. So the body is matched against them from its results backward, which finds the first
states. Where a first step really differs, as in `h = x[0] if t == 0 else a * h + x[t]`, that value is
selected by the step's number. That is done only to complete a stack, which would otherwise take a launch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pysuper.frontend.rolling.families import Applied, Carried, Family, Fixed, Slices, walk
from pysuper.frontend.rolling.loops import LONGEST_DELAY, Loop
from pysuper.frontend.rolling.trace import Trace

MOST_STEPS = 2 * LONGEST_DELAY
MOST_DIFFERING = 4

Pieces = Mapping[int, Sequence[tuple[Sequence[int], int]]]  # by node: the rows that show it, and where


class _Stack(NamedTuple):
    """Its piece at `start + direction * step` shows a member."""

    member: Applied
    pieces: Sequence[int]
    start: int
    direction: int


def pieces_of(trace: Trace) -> Pieces:
    found: dict[int, list[tuple[Sequence[int], int]]] = {}
    for assembly in trace.long_assemblies:
        for row in assembly.rows(len(assembly.writes)):
            for at, piece in enumerate(row.pieces):
                found.setdefault(trace.under_views(piece), []).append((row.pieces, at))
    return found


def take_first_steps(trace: Trace, loop: Loop, pieces: Pieces) -> None:
    stacks, differing = list(_stacks(trace, loop, pieces)), 0
    loop.is_stacked = bool(stacks)
    for _ in range(MOST_STEPS):
        match = _Match(trace, loop)
        if not all(id is None or match.bind(loop.next(state), id) for state, id in loop.firsts.items()):
            return
        completes = [match.bind_piece(each) for each in stacks]
        differing += bool(match.exceptions)
        is_exact = not match.exceptions and any(id is not None for id in loop.firsts.values())
        if not is_exact and (not any(completes) or differing > MOST_DIFFERING):
            return
        match.accept()


def _stacks(trace: Trace, loop: Loop, pieces: Pieces) -> Iterator[_Stack]:
    step = loop.steps[len(loop.steps) // 2]
    for member in loop.members.values():
        for row, at in pieces.get(member.ids[step], ()):
            for direction in (1, -1):
                if (
                    0 <= at + direction < len(row)
                    and trace.under_views(row[at + direction]) == member.ids[step + 1]
                ):
                    yield _Stack(member, row, at - direction * step, direction)


class _Match:
    """Of the body against the nodes of the step before its first."""

    def __init__(self, trace: Trace, loop: Loop) -> None:
        self._trace, self._loop, self._step = trace, loop, loop.steps.start - 1
        self._bound: dict[Family, int] = {}
        self.exceptions: dict[Family, int] = {}

    def bind(self, family: Family, id: int) -> bool:
        if not family.is_stateful:
            return family.matches(self._trace, id, self._step)
        if family in self._bound:
            return self._bound[family] == id
        self._bound[family] = id
        if isinstance(family, Carried):
            return True
        assert isinstance(family, Applied)
        before, found = (self._bound, self.exceptions), []
        for args in family.readings(self._trace, id):
            self._bound, self.exceptions = map(dict, before)
            if all(map(self.bind, family.operands, args)):
                found.append((self._bound, self.exceptions))
                if len(self.exceptions) == len(before[1]):
                    break
        found.append((before[0], before[1] | {family: id}))
        self._bound, self.exceptions = min(found, key=lambda each: len(each[1]))
        return True

    def bind_piece(self, stack: _Stack) -> bool:
        trace, loop = self._trace, self._loop
        at = stack.start + stack.direction * self._step
        if not 0 <= at < len(stack.pieces):
            return False
        usual = trace[stack.pieces[stack.start + stack.direction * loop.regular[len(loop.regular) // 2]]].node
        sources = list(trace.sources(usual, stack.pieces[at])) if usual.kind == "view" else [stack.pieces[at]]
        earliest = min(member.ids[loop.regular.start] for member in loop.members.values())
        return any(
            (id < earliest or trace[id].node.kind == "scalar") and self.bind(stack.member, id)
            for id in sources
        )

    def accept(self) -> None:
        loop, step = self._loop, self._step
        plain = [
            each
            for each in walk(loop.members.values())
            if isinstance(each, Applied | Slices) and not each.is_stateful
        ]
        for family, id in self.exceptions.items():
            value = next((each for each in plain[::-1] if each.matches(self._trace, id, step)), Fixed(id))
            loop.exceptions.setdefault(family, []).append((step, value))
        for member in loop.members.values():
            if member in self._bound:
                member.ids[step] = self._bound[member]
        loop.firsts = {state: self._bound.get(state) for state in loop.firsts}
        loop.steps = range(step, loop.steps.stop)
