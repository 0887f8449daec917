"""Traces a program for all the sizes of its Dims: once for each range in which it takes one path."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.dynamic.fitting import Streak
from pysuper.frontend.dynamic.guards import Guards, Undecided
from pysuper.frontend.dynamic.numbers import MOST_VALUES, SymInt, number, size_of
from pysuper.frontend.frames import place_of
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import NoValueError
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import bounds
from pysuper.ir.bounds import Dims
from pysuper.ir.dims import Dim
from pysuper.ir.records import Node
from pysuper.ir.symbolic import SymbolicGraph, are_same

MOST_CASES = MOST_VALUES
ADVICE = (
    "Narrow the Dim's range, or keep the size a formula: use np.where for `if`, whole arrays for a loop, and "
    "x.shape[0] or np.arange(n, like=x) in code that a library calls"
)


class SymbolicRecording(Recording):
    """The shapes of its arrays have a `SymInt` for each extent that varies."""

    kn: SymbolicGraph

    def __init__(self, guards: Guards) -> None:
        super().__init__(SymbolicGraph(guards.dims))
        self.guards, self.is_part = guards, guards.is_part
        self.reshaped_from: dict[int, int] = {}  # for each node that is a reshape of another
        self._borrowed: dict[int, tuple[np.ndarray, bytes]] = {}

    def borrow(self, constant: np.ndarray) -> None:
        """A traced array stands for a view of this one, so it must not change."""
        if id(constant) not in self._borrowed:
            self._borrowed[id(constant)] = constant, _digest(constant)

    def graph(self, name: str, returns_tuple: bool, *, rounds: bool = False) -> Graph:
        if any(_digest(constant) != before for constant, before in self._borrowed.values()):
            raise Error("a constant is changed after a run-time size has cut or shaped it; cut a .copy()")
        return super().graph(name, returns_tuple, rounds=rounds)

    def add(self, node: Node) -> tuple[int, Node]:
        if any(extent < 0 for extent in node.shape):
            raise NoValueError(f"shape {node.shape} has a negative extent")
        if any(isinstance(each, SymInt) for each in node.shape):
            node = replace(node, sizes=tuple(map(size_of, node.shape)))
        id, node = super().add(node)
        return id, replace(node, shape=self.shape_of(id))

    def shape_of(self, id: int) -> tuple[int, ...]:
        return tuple(number(each, self.guards) for each in self.kn.extents[id])


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


def trace_cases(
    dims: Sequence[Dim], record: Callable[[Guards], Graph], most_traces: int = MOST_CASES
) -> DynamicGraph:
    """`record` traces the program for the ranges that it is given.

    A program that needs plain numbers is traced at each size, if that takes no more than `most_traces`.
    """
    plain, refusal = list[Dim](), None
    while bounds.points(plain) <= most_traces:
        tracer = _Tracer(tuple(dims), record, plain)
        try:
            cases = tracer.cases(tuple(dims))
        except _NeedsNumbers as need:
            refusal = refusal or need.refusal
            if not (left := [dim for dim in dims if dim.name in need.names and dim not in plain]):
                break
            plain.append(min(left, key=lambda dim: dim.count))
        else:
            return DynamicGraph.of(_merged(_extended_to_zero(cases, tracer.without_value)))
    assert refusal
    raise refusal


class _NeedsNumbers(Exception):
    """The program may yet be traced, if it sees a plain number for one of these Dims."""

    def __init__(self, names: Collection[str], refusal: Error) -> None:
        self.names, self.refusal = names, refusal


class _Tracer:
    def __init__(self, dims: Dims, record: Callable[[Guards], Graph], plain: Sequence[Dim]) -> None:
        """The program is traced at every size of the `plain` Dims."""
        self._dims, self._record, self._plain = dims, record, {dim.name for dim in plain}
        self.without_value: dict[Dims, Error] = {}

    def cases(self, ranges: Dims) -> list[Graph]:
        for dim in ranges:
            if dim.name in self._plain and dim.count > 1:
                return self._at_each_size(ranges, dim)
        cases, waiting = list[Graph](), [ranges]
        while waiting:
            try:
                cases += self._case(waiting.pop())
            except Undecided as undecided:
                waiting += reversed(undecided.halves)
                if not undecided.halves or len(cases) + len(waiting) > MOST_CASES:
                    raise _NeedsNumbers(undecided.names, self._refusal(undecided)) from None
        return cases

    def _at_each_size(self, ranges: Dims, dim: Dim) -> list[Graph]:
        streaks, growing = list[Streak](), dict[Dims, Streak]()  # by the ranges of the other Dims
        for size in range(dim.low, dim.high + 1):
            before, growing = growing, {}
            for case in self.cases(tuple(Dim(x.name, size, size) if x is dim else x for x in ranges)):
                others = tuple(each for each in case.dims if each.name != dim.name)
                if others not in before or not before[others].takes(case):
                    streaks.append(Streak(case, dim))
                    before[others] = streaks[-1]
                growing[others] = before[others]
            if len(streaks) > MOST_CASES:
                raise _NeedsNumbers((), Error(f"{dim} takes over {MOST_CASES} cases"))
        return _merged([each.case() for each in streaks])

    def _case(self, ranges: Dims) -> list[Graph]:
        """It has none where a size is 0 and the program has no value."""
        try:
            return [self._traced(ranges)]
        except Error as error:
            refusal = error if ranges == self._dims else _only_at(ranges, self._dims, error)
            if (varying := [dim.name for dim in ranges if dim.count > 1]) and self._takes_numbers(ranges):
                raise _NeedsNumbers(varying, refusal) from error
            if ranges == self._dims or all(dim.high for dim in ranges) or not _means_no_value(error):
                raise refusal from error.__cause__
            self.without_value[ranges] = refusal
            return []

    def _traced(self, ranges: Dims) -> Graph:
        guards = Guards(ranges, is_part=ranges != self._dims)
        with guards.watching():
            return self._record(guards)

    def _takes_numbers(self, ranges: Dims) -> bool:
        """Whether only a symbolic number made it fail."""
        guards = Guards([replace(dim, low=dim.high) for dim in ranges], is_part=ranges != self._dims)
        try:
            self._record(guards)
        except Error:
            return False
        return True

    def _refusal(self, undecided: Undecided) -> Error:
        return Error(
            f"the program needs to know {undecided.question} while it is traced, which takes over "
            f"{MOST_CASES} cases for {bounds.described(self._dims)}. {ADVICE}{place_of(undecided)}"
        )


def _means_no_value(error: BaseException) -> bool:
    """Whether the program would fail on plain arrays too."""
    while isinstance(error, Error) and error.__cause__:
        error = error.__cause__
    return isinstance(
        error, NoValueError | ValueError | ArithmeticError | IndexError | AssertionError | RuntimeError
    )


def _only_at(ranges: Dims, dims: Sequence[Dim], error: Error) -> Error:
    narrowed = [f"{x.name} = {x.low}" if x.count == 1 else str(x) for x in ranges if x not in dims]
    problem, line, place = str(error).partition("\n")
    return Error(f"with {', '.join(narrowed)}: {problem}; narrow the Dim's range{line}{place}")


def _extended_to_zero(cases: list[Graph], without_value: dict[Dims, Error]) -> list[Graph]:
    """Where a size is 0 and the program has no value, as the maximum of nothing has none, it runs as at 1."""
    while without_value:
        found = next(((x, copies) for x in without_value if (copies := _from_neighbours(cases, x))), None)
        if not found:
            raise next(reversed(without_value.values()))
        del without_value[found[0]]
        cases = [*cases, *found[1]]
    return cases


def _from_neighbours(cases: Sequence[Graph], ranges: Dims) -> list[Graph]:
    for at, dim in enumerate(ranges):
        beside = (*ranges[:at], Dim(dim.name, 1, 1), *ranges[at + 1 :])
        overlaps = [(case, each) for case in cases if (each := bounds.intersection(case.dims, beside))]
        if not dim.high and sum(bounds.points(each) for _, each in overlaps) == bounds.points(ranges):
            return [case.copied_into(SymbolicGraph((*x[:at], dim, *x[at + 1 :]))) for case, x in overlaps]
    return []


def _merged(cases: list[Graph]) -> list[Graph]:
    """Many guards change nothing, as one that asks whether an array is empty."""
    cases = sorted(cases, key=lambda case: -bounds.points(case.dims))
    for general, special in itertools.permutations(cases, 2):
        if joined := _joined(general, special):
            return _merged([joined, *(each for each in cases if each not in (general, special))])
    return cases


def _joined(general: Graph, special: Graph) -> Graph | None:
    both = bounds.hull([general.dims, special.dims])
    are_adjacent = bounds.points(both) == bounds.points(general.dims) + bounds.points(special.dims)
    if not are_adjacent or general.returns_tuple != special.returns_tuple:
        return None
    try:
        return (
            general.copied_into(SymbolicGraph(both))
            if are_same(general.kn, special.kn, special.dims)
            else None
        )
    except Error:  # its extents agree only in its own ranges
        return None
