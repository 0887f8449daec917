"""Reads integers and booleans of a kernel graph as scalar terms over axes, in which views are only indices.

Over the axes (i, k), `(document[:, None] == document) & (column <= row)` is

    and(eq(document[i], document[k]), le(k, i))

Equal terms are one object, so `is` compares them.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pysuper.ir._core import Index, operators
from pysuper.ir.records import Node

Indices = tuple[Index, ...]
Span = tuple[int, int]  # inclusive

LARGEST_POSITION = 2**30  # so that the product of two cannot overflow
LONGEST_COUNT = 32  # terms of a sum that is read as additions
_COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")
# For each operand, whether the result rises with it or falls. Over booleans, false is less than true.
_RISES = {
    **dict.fromkeys(["add", "min", "max", "and", "or"], (True, True)),
    **dict.fromkeys(["lt", "le"], (False, True)),
    "sub": (True, False),
    "not": (False,),
    "cast": (True,),
}


@dataclass(frozen=True, eq=False)
class Term:
    op: str  # that of a map, or "constant", "position", "element" or "gather"
    dtype: str
    span: Span
    axes: frozenset[int]
    args: tuple[Term, ...] = ()
    index: Indices = ()  # a position's value, or where an element is. Outside its node, an element is zero.
    node: int = -1  # that an element or a gather reads; else one that a map was read from, if any
    may_wrap: bool = False

    @property
    def rises(self) -> tuple[bool, ...] | None:
        """As in `_RISES`, if the term is monotone in every operand."""
        is_bitwise = self.op in ("and", "or", "not") and self.dtype != "bool"
        return None if self.may_wrap or is_bitwise else _RISES.get(self.op)

    def leaves(self) -> set[Term]:
        seen, waiting = {self}, [self]
        while waiting:
            waiting += (fresh := set(waiting.pop().args) - seen)
            seen |= fresh
        return {each for each in seen if each.op in ("element", "gather")}


class Terms:
    def __init__(self, nodes: Sequence[Node], extents: Sequence[int], linear: Collection[int] = ()) -> None:
        """No position has one of the `linear` axes inside a quotient or a remainder."""
        self.nodes, self.extents, self._linear = nodes, tuple(extents), frozenset(linear)
        self._read: dict[tuple[int, Indices], Term] = {}
        self._interned: dict[Any, Term] = {}

    def at(self, id: int, index: Sequence[Index]) -> Term:
        """An element of a node. The term means nothing wherever the index is outside the node."""
        key = (id, tuple(each.simplify(self.extents) for each in index))
        if key not in self._read:
            self._read[key] = self._term(*key)
        return self._read[key]

    def constant(self, number: int, dtype: str) -> Term:
        position = self.position(Index(number), dtype) if abs(number) < LARGEST_POSITION else None
        return position or self._intern(Term("constant", dtype, (number, number), frozenset()))

    def position(self, index: Index, dtype: str) -> Term | None:
        index = index.simplify(self.extents)
        (low, high), (least, most) = index.range(self.extents), _range_of(dtype)
        fits = max(least, -LARGEST_POSITION) <= low and high <= min(most, LARGEST_POSITION)
        if dtype == "bool" or not fits or self._linear.intersection(index.divided_axes):
            return None
        return self._intern(Term("position", dtype, (low, high), frozenset(index.axes), index=(index,)))

    def map(self, op: str, *args: Term, dtype: str = "", node: int = -1) -> Term:
        dtype = dtype or ("bool" if operators()[op].predicate else args[-1].dtype)
        is_positional = all(each.op == "position" for each in args)
        index = _arithmetic(op, args[0].index[0], args[-1].index[0]) if is_positional else None
        if index is not None and (position := self.position(index, dtype)):
            return position
        (least, most), span = _range_of(dtype), _span_of(op, args[0].span, args[-1].span)
        may_wrap = span is not None and not least <= span[0] <= span[1] <= most
        span = (least, most) if span is None or may_wrap else span
        axes = frozenset().union(*(each.axes for each in args))
        return self._intern(Term(op, dtype, span, axes, args, node=node, may_wrap=may_wrap))

    def in_monotone_operators(self, term: Term) -> Term:
        """An equal term, whose own operator is monotone if it has such a spelling."""
        match term.op, *term.args:
            case "eq", Term() as a, Term() as b:
                return self.map("and", self.map("le", a, b), self.map("le", b, a))
            case "ne", Term() as a, Term() as b:
                return self.map("or", self.map("lt", a, b), self.map("lt", b, a))
            case "neg", Term() as a:
                return self.map("sub", self.constant(0, a.dtype), a)
            case "abs", Term() as a if not term.may_wrap and a.span[0] < 0:
                return self.map("max", a, self.map("sub", self.constant(0, a.dtype), a))
            case "select", Term() as test, Term(dtype="bool") as a, Term() as b:
                return self.map("or", self.map("and", test, a), self.map("and", self.map("not", test), b))
        return term

    def _term(self, id: int, index: Indices) -> Term:
        node = self.nodes[id]
        if node.kind == "scalar":
            return self.constant(int(node.scalar), node.dtype)
        if node.kind == "iota" and (position := self.position(index[0], node.dtype)):
            return position
        if node.kind == "view":
            source = self.nodes[node.args[0]]
            spans = zip((each.range(node.shape) for each in node.index), source.shape, strict=True)
            pads = any(low < 0 or high >= extent for (low, high), extent in spans)
            inner = tuple(each.substitute(index).simplify(self.extents) for each in node.index)
            return self._element(node.args[0], inner) if pads else self.at(node.args[0], inner)
        if node.kind == "gather":
            places = tuple(self.at(arg, index) for arg in node.args[1:])
            axes = frozenset().union(*(each.axes for each in places))
            return self._intern(
                Term("gather", node.dtype, _range_of(node.dtype), axes, places, (), node.args[0])
            )
        if self._is_short_count(node):
            (dim,), extent = node.dims, self.nodes[node.args[0]].shape[node.dims[0]]
            counted = (self.at(node.args[0], [*index[:dim], Index(n), *index[dim:]]) for n in range(extent))
            return functools.reduce(functools.partial(self.map, "add"), counted)
        if node.kind != "map":
            return self._element(id, index)
        args = [self.at(arg, index) for arg in node.args]
        return (
            args[0]
            if node.op in ("expect", "stored")
            else self.map(node.op, *args, dtype=node.dtype, node=id)
        )

    def _is_short_count(self, node: Node) -> bool:
        """As a search among a few edges is."""
        if (node.kind, node.op, len(node.dims)) != ("reduce", "add", 1):
            return False
        counted = self.nodes[node.args[0]]
        return counted.op == "cast" and 0 < counted.shape[node.dims[0]] <= LONGEST_COUNT

    def _element(self, id: int, index: Indices) -> Term:
        node = self.nodes[id]
        span = _range_of(node.dtype)
        if (
            node.kind == "reduce"
            and node.op in ("min", "max")
            and all(shape := self.nodes[node.args[0]].shape)
        ):
            low, high = (
                Terms(self.nodes, shape).at(node.args[0], list(map(Index.axis, range(len(shape))))).span
            )
            span = min(low, 0), max(high, 0)
        axes = frozenset(axis for each in index for axis in each.axes)
        return self._intern(Term("element", node.dtype, span, axes, (), index, id))

    def _intern(self, term: Term) -> Term:
        args = frozenset(term.args) if term.op in _COMMUTATIVE else term.args
        reads = term.node if term.op in ("element", "gather") else None
        return self._interned.setdefault((term.op, term.dtype, term.span, args, term.index, reads), term)


@functools.cache
def _range_of(dtype: str) -> Span:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _arithmetic(op: str, a: Index, b: Index) -> Index | None:
    if op in ("cast", "neg", "add", "sub"):
        return a if op == "cast" else -a if op == "neg" else a + b if op == "add" else a - b
    if op == "mul" and not (a.axes and b.axes):
        return a * b.constant if a.axes else b * a.constant
    if op in ("floordiv", "mod") and not b.axes and b.constant > 0:
        return a // b.constant if op == "floordiv" else a % b.constant
    return None


def _span_of(op: str, a: Span, b: Span) -> Span | None:
    """Before the result wraps."""
    return {
        "cast": a,
        "neg": (-a[1], -a[0]),
        "abs": (0, max(-a[0], a[1])),
        "add": (a[0] + b[0], a[1] + b[1]),
        "sub": (a[0] - b[1], a[1] - b[0]),
        "min": (min(a[0], b[0]), min(a[1], b[1])),
        "max": (max(a[0], b[0]), max(a[1], b[1])),
    }.get(op)
