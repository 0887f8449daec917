"""A family is one value of a loop's body: the nodes that stand for it, one for each step.

The views `x[0]`, `x[1]`, ... are a family of slices, and their exponentials are `exp` applied to that family.
Families are read off the middle steps, and the range of steps shrinks to those that agree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pysuper.frontend.batching import BATCHED_KINDS
from pysuper.frontend.rolling.trace import COMMUTATIVE, Trace

DEEPEST = 128  # of the work that does not depend on a state
LARGEST_CONSTANT = 1 << 16  # elements, of one that differs from step to step

Column = Sequence[int]


class Irregular(Exception):
    """Too few steps are alike."""


class Family:
    is_stateful = False  # it depends on an earlier step
    operands: Sequence[Family] = ()

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        """Whether the node is its value at a step outside those that it was read off."""
        raise NotImplementedError


@dataclass(eq=False)
class Fixed(Family):
    id: int

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        return id == self.id


@dataclass(eq=False)
class Constants(Family):
    """Scalars or small arrays."""

    form: int
    ids: dict[int, int]  # by step

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        return trace[id].form == self.form and self.ids.setdefault(step, id) == id


@dataclass(eq=False)
class Slices(Family):
    """Views of one node, whose offsets step evenly."""

    id: int  # the view at `step`
    step: int
    source: int
    strides: tuple[int, ...]

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        view = trace[self.id].node
        index = tuple(x + by * (step - self.step) for x, by in zip(view.index, self.strides, strict=True))
        return trace.kn.add(view.but(index=index)) == id


@dataclass(eq=False)
class Earlier(Family):
    """Values of a loop that has been rolled already. Step `t` has that loop's step `start + stride * t`."""

    loop: Any
    member: Applied
    start: int
    stride: int

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        return self.member.ids.get(self.start + self.stride * step) == id


@dataclass(eq=False)
class Applied(Family):
    """The same operation at each step."""

    id: int  # at one of them
    operands: Sequence[Family]
    ids: dict[int, int] = field(default_factory=dict)  # by step, if it is stateful

    def __post_init__(self) -> None:
        self.is_stateful = any(each.is_stateful for each in self.operands)

    def matches(self, trace: Trace, id: int, step: int) -> bool:
        return any(
            all(each.matches(trace, arg, step) for each, arg in zip(self.operands, args, strict=True))
            for args in self.readings(trace, id)
        )

    def readings(self, trace: Trace, id: int) -> Iterator[Sequence[int]]:
        """Operands for which it would be this node."""
        own, other = trace[self.id], trace[id]
        if own.node.kind == "view":
            yield from ([each] for each in trace.sources(own.node, id))
        elif own.form == other.form:
            yield other.args
            if own.node.kind == "map" and own.node.op in COMMUTATIVE:
                yield other.args[::-1]


@dataclass(eq=False)
class Carried(Family):
    """A state: what a column of the loop held so many steps ago."""

    column: int
    delay: int
    is_stateful = True


Places = Mapping[int, tuple[Any, Applied, int]]  # by node: its loop, its family and its step


def walk(roots: Iterable[Family]) -> list[Family]:
    """With operands before their users."""
    done: dict[Family, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        if fresh := [each for each in waiting[-1].operands if each not in done]:
            waiting += fresh
        else:
            done[waiting.pop()] = None
    return list(done)


class Steps:
    """Reads families off columns of nodes. `start` and `stop` bound the steps that have agreed so far."""

    def __init__(self, trace: Trace, places: Places, count: int, middle: int, fewest: int) -> None:
        self.trace, self._places, self.middle, self._fewest = trace, places, middle, fewest
        self.start, self.stop = 0, count
        self._known: dict[tuple[int, int], tuple[Family, Column]] = {}
        self._open: list[Column] = []  # those that are being read

    def require(self, holds: Iterable[bool]) -> None:
        flags = bytes(holds)
        self.start = max(self.start, flags.rfind(0, 0, self.middle + 1) + 1)
        self.stop = min(self.stop, (flags + b"\0").find(0, self.middle))
        if self.stop - self.start < self._fewest or self.stop < self.middle + 2:
            raise Irregular

    def family(self, column: Column) -> Family:
        key = column[self.middle], column[self.middle + 1]
        if key in self._known and not self._holds_constants(column):
            family, known = self._known[key]
            self.require(map(operator.eq, column, known))
            return family
        self._known[key] = (family := self.read(column)), column
        return family

    def read(self, column: Column) -> Family:
        trace, id = self.trace, column[self.middle]
        if self._holds_constants(column):
            self.require(trace[each].form == trace[id].form for each in column)
            if len(set(column[self.start : self.stop])) > 1:
                return Constants(trace[id].form, {at: column[at] for at in range(self.start, self.stop)})
        if id == column[self.middle + 1]:
            self.require(each == id for each in column)
            return Fixed(id)
        return self._earlier(column) if id in self._places else self.applied(column)

    def applied(self, column: Column) -> Family:
        trace, id = self.trace, column[self.middle]
        own = trace[id]
        is_recurrent = any(id in each[max(self.middle - 4, 0) : self.middle + 5] for each in self._open)
        if own.node.kind not in BATCHED_KINDS or is_recurrent or len(self._open) > DEEPEST:
            raise Irregular
        if own.node.has_sized_index:
            raise Irregular
        entries = [trace[each] for each in column]
        self.require([each.form == own.form for each in entries])
        args = zip(*[each.args if each.form == own.form else own.args for each in entries], strict=True)
        self._open.append(column)
        operands = list(map(self.family, args))
        self._open.pop()
        strides = tuple(map(operator.sub, entries[self.middle + 1].offsets, own.offsets))
        for dim, stride in enumerate(strides):
            first = own.offsets[dim] - stride * self.middle
            self.require([x.offsets[dim : dim + 1] == (first + stride * at,) for at, x in enumerate(entries)])
        if not any(strides):
            return Applied(id, operands)
        if not isinstance(operands[0], Fixed):
            raise Irregular
        return Slices(id, self.middle, operands[0].id, strides)

    def _holds_constants(self, column: Column) -> bool:
        node = self.trace[column[self.middle]].node
        return node.kind == "scalar" or (node.kind == "array" and math.prod(node.shape) <= LARGEST_CONSTANT)

    def _earlier(self, column: Column) -> Earlier:
        loop, member, step = self._places[column[self.middle]]
        if (following := self._places.get(column[self.middle + 1])) is None or following[1] is not member:
            raise Irregular
        stride = following[2] - step
        family = Earlier(loop, member, step - stride * self.middle, stride)
        self.require(family.matches(self.trace, id, at) for at, id in enumerate(column))
        return family


def middles(count: int) -> list[int]:
    """Steps to read families off. The second is for a middle that falls between two loops."""
    return [count // 2 - 1, count // 4]
