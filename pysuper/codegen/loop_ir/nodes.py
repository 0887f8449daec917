"""The loop IR: typed statements in nested blocks.

Expressions are C++ text. A statement says which variables in registers it uses and defines, and what it does
to shared memory. That is all that a pass looks at.

    For(Define("int", {"k": "0"}), "k < 8", [Assign("k", "1", "+")], items=[
        Declare("ps::Pack<float, 4>", "x"),
        Assign("x", "ps::read<float, 4>(x_tile + k * 16)", reads=[x_tile]),
        Call("ps::store", ["x", "y + k * 4"]),
    ])
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from pysuper.codegen.layout.expr import Expr, variable

_IDENTIFIER = re.compile(r"(?<![\w.:])[A-Za-z_]\w*")


@functools.lru_cache(2**14)
def _identifiers(expression: str) -> frozenset[str]:
    return frozenset(_IDENTIFIER.findall(expression))


def names_in(*expressions: str) -> frozenset[str]:
    return frozenset().union(*map(_identifiers, expressions))


@dataclass(eq=False)
class Allocation:
    """A piece of shared memory. In an expression, its name is its offset in bytes."""

    name: str
    size: int
    offset: int = 0
    reserved_alignment: int = 0  # if any, it has its own place all through the kernel
    needs_fence: bool = False  # threads write it, and wgmma reads it through the asynchronous proxy
    has_own_barriers: bool = False  # no pass need put any between its accesses

    def overlaps(self, other: Allocation) -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


@dataclass(eq=False, kw_only=True)
class Statement:
    reads: Sequence[Allocation] = ()
    writes: Sequence[Allocation] = ()
    fills: Sequence[Allocation] = ()  # it starts an asynchronous copy into these
    completes: Sequence[Allocation] = ()  # it waits for this thread's copies into these
    is_producer: bool = False  # under warp specialization, only the producer warp runs it
    issuer: int = 0  # if not 0, only the warp so many after the producer does, which issues tcgen05

    @property
    def uses(self) -> frozenset[str]:
        return frozenset()

    @property
    def declares(self) -> Iterable[str]:
        return ()

    @property
    def defines(self) -> Iterable[str]:
        """The variables that it declares or changes."""
        return self.declares


@dataclass(eq=False)
class Declare(Statement):
    """A variable or an array in registers, without a value."""

    type: str
    name: str
    shape: Sequence[int] = ()

    @property
    def declares(self) -> Iterable[str]:
        return (self.name,)


@dataclass(eq=False)
class Define(Statement):
    """Variables in registers, each with its first value."""

    type: str
    values: Mapping[str, str]
    is_constructed: bool = False  # the value is a constructor's argument

    @property
    def uses(self) -> frozenset[str]:
        return names_in(*self.values.values())

    @property
    def declares(self) -> Iterable[str]:
        return self.values.keys()


@dataclass(eq=False)
class DeclareShared(Statement):
    allocation: Allocation

    @property
    def declares(self) -> Iterable[str]:
        return (self.allocation.name,)


@dataclass(eq=False)
class Assign(Statement):
    target: str  # a variable, or a part of one
    value: str
    operator: Literal["", "+", "*"] = ""

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.target, self.value)

    @property
    def defines(self) -> Iterable[str]:
        return _IDENTIFIER.findall(self.target)[:1]


@dataclass(eq=False)
class LoadGlobal(Assign):
    place: Sequence[str] = ()  # the address that it reads, and its guard or its count if it has one


@dataclass(eq=False)
class Call(Statement):
    function: str
    arguments: Sequence[str] = ()
    changes: Sequence[str] = ()  # the variables that it takes by reference, and writes
    lines: Literal["one", "hanging", "each"] = "one"  # how its arguments are laid out for readers

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.function, *self.arguments)

    @property
    def defines(self) -> Iterable[str]:
        return self.changes


@dataclass(eq=False)
class Exit(Statement):
    """Leaves the kernel, or goes on to a persistent block's next tile, if all the conditions hold."""

    conditions: Sequence[str]
    leaves: Literal["kernel", "tile"] = "kernel"

    @property
    def uses(self) -> frozenset[str]:
        return names_in(*self.conditions)


@dataclass(eq=False)
class Barrier(Statement):
    threads: int | None = None  # the first so many of the block, or all


@dataclass(eq=False)
class CommitCopies(Statement):
    """Closes a group of `cp.async` copies."""

    groups: int = 1  # how many it closes, over the unrolled loops around it


@dataclass(eq=False)
class AwaitTile(Statement):
    """Waits for the copies into an allocation. `resolve_waits` makes it a `WaitCopies`."""

    allocation: Allocation


@dataclass(eq=False)
class WaitCopies(Statement):
    in_flight: int  # the latest groups, for which it does not wait


@dataclass(eq=False)
class Comment(Statement):
    text: str


Added = TypeVar("Added", bound="Statement | Block")


@dataclass(eq=False, kw_only=True)
class Block:
    """Statements in order. This base class only holds a place, and opens no scope."""

    items: list[Statement | Block] = field(default_factory=list)

    @property
    def is_uniform(self) -> bool:
        """Whether passes may put barriers inside. Else it counts as one access."""
        return True

    @property
    def uses(self) -> frozenset[str]:
        """Of its header."""
        return frozenset()

    @property
    def declares(self) -> Iterable[str]:
        return ()

    def add(self, item: Added) -> Added:
        self.items.append(item)
        return item

    def define(self, type: str, name: str, value: object) -> None:
        self.add(Define(type, {name: str(value)}))

    def assign(self, target: str, value: str) -> None:
        self.add(Assign(target, value))

    def call(self, function: str, *arguments: object) -> None:
        self.add(Call(function, [str(each) for each in arguments]))

    def unrolled(self, name: str, count: int) -> tuple[Block, Expr]:
        """A loop's body, and its variable."""
        body = self.add(Unrolled(name, count)) if count > 1 else self
        return body, variable(name, count, unrolled=True)

    def when(self, conditions: Sequence[str]) -> Block:
        return self.add(If(conditions)) if conditions else self

    def statements(self) -> Iterator[Statement]:
        for item in self.items:
            yield from statements_of(item)


@dataclass(eq=False)
class Scope(Block):
    """Keeps its variables to itself."""

    @property
    def is_uniform(self) -> bool:
        return False


@dataclass(eq=False)
class If(Block):
    conditions: Sequence[str]  # all must hold
    is_else: bool = False  # of the If before it
    splits_roles: bool = False  # whole warps take it, and run a program of their own
    is_blockwide: bool = False  # all threads take it, or none

    @property
    def is_uniform(self) -> bool:
        return self.splits_roles or self.is_blockwide

    @property
    def uses(self) -> frozenset[str]:
        return names_in(*self.conditions)


@dataclass(eq=False)
class Unrolled(Block):
    """Its variable is a constant in each copy, so it may index registers."""

    name: str
    count: int

    @property
    def is_uniform(self) -> bool:
        return False

    @property
    def declares(self) -> Iterable[str]:
        return (self.name,)


@dataclass(eq=False, kw_only=True)
class Loop(Block):
    """Every thread makes the same iterations."""

    commits: int = 0  # how many groups of copies it surely closes


@dataclass(eq=False)
class For(Loop):
    start: Define | None
    condition: str
    steps: Sequence[Assign] = ()
    unroll: int = 1

    @property
    def uses(self) -> frozenset[str]:
        header = [*self.steps, self.start] if self.start else self.steps
        return names_in(self.condition).union(*(each.uses for each in header))

    @property
    def declares(self) -> Iterable[str]:
        return self.start.declares if self.start else ()


@dataclass(eq=False)
class Peeled(Loop):
    """Two copies of a loop, in which `flag` is 0 and then 1. Each makes the iterations that suit its flag."""

    flag: str

    @property
    def declares(self) -> Iterable[str]:
        return (self.flag,)


def statements_of(item: Statement | Block) -> Iterator[Statement]:
    return item.statements() if isinstance(item, Block) else iter([item])


def copy_of(item: Added) -> Added:
    return replace(item, items=list(map(copy_of, item.items))) if isinstance(item, Block) else replace(item)


def is_group(item: Statement | Block) -> bool:
    return type(item) is Block
