"""What can be said of a traced node's values, whatever the inputs are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from pysuper.graph import MARKS
from pysuper.ir import bounds
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import SCANS, STEP_INPUTS, Node
from pysuper.ir.specs import E8M0, FLOAT4, ROUNDINGS, is_float, numpy_dtype

Fact = TypeVar("Fact")
Rule = Callable[["Facts", int, Node, Callable[[int], Fact]], Fact]

LARGEST_TABLE = 512  # of the constants whose entries are looked at
_PICKING = ("max", "min", "abs", "neg")
_LINEAR = ("add", "sub", "mul", "div", "cast", "select", *_PICKING, *MARKS)


class _Unknown(Exception):
    """A rule has asked for a fact that is not known yet. Graphs are too deep for recursion."""


def _memoized(rule: Rule[Fact]) -> Callable[[Facts, int], Fact]:
    """`rule` gets a node's id, the node, and a function that gives the same fact of an operand."""

    def fact(facts: Facts, root: int) -> Fact:
        known = facts.known.setdefault(rule, {})
        waiting = [root]

        def of(id: int) -> Fact:
            if id not in known:
                waiting.append(id)
                raise _Unknown
            return known[id]

        while root not in known:
            try:
                known[waiting[-1]] = rule(facts, waiting[-1], facts.kn.node(waiting[-1]), of)
            except _Unknown:
                continue
            waiting.pop()
        return known[root]

    return fact


def passed_on(node: Node) -> tuple[int, ...]:
    """The operands of a node each of whose elements is one of theirs, up to its sign. Else none."""
    if node.kind in ("view", "gather", "sort", "slice") or node.op in ("stored", *MARKS):
        return node.args[:1]
    if node.kind == "map" and node.op == "select":
        return node.args[1:]
    if node.kind == "scan":
        return node.args[1:2]
    return node.args if node.kind in ("map", "reduce") and node.op in _PICKING else ()


def holding(*dtypes: str) -> frozenset[str]:
    """The float dtypes that have every value of one of these."""
    sizes = {each: numpy_dtype(each).itemsize for each in ROUNDINGS}

    def holds(wide: str, own: str) -> bool:
        if own == FLOAT4:
            return wide != E8M0
        return wide == own or (sizes[wide] > sizes[own] and (own, wide) != (E8M0, "float16"))

    return frozenset(each for each in ROUNDINGS for own in dtypes if holds(each, own))


def rounded(number: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(np.asarray(number, np.float64).astype(numpy_dtype(dtype)))


def _digits_of(number: float) -> int:
    numerator = abs(number.as_integer_ratio()[0]) if math.isfinite(number) and number else 1
    return (numerator // (numerator & -numerator)).bit_length()


class Facts:
    def __init__(self, kn: KernelGraph) -> None:
        self.kn = kn
        self.promotions: set[int] = set()  # casts that only give an operand the dtype of the float beside it
        self.numbers: set[int] = set()  # the nodes that stand for Python's numbers, and are not constants
        self.known: dict[Any, dict[int, Any]] = {}

    @_memoized
    def is_in_step(self, id: int, node: Node, of: Callable[[int], bool]) -> bool:
        """Whether it has a value only inside a scan."""
        return node.kind in STEP_INPUTS or (node.kind not in SCANS and any(map(of, node.args)))

    @_memoized
    def is_whole(self, id: int, node: Node, of: Callable[[int], bool]) -> bool:
        if node.kind == "scalar":
            return float(node.scalar).is_integer()
        if not is_float(node.dtype) or node.op in ("floor", "ceil", "trunc", "rint"):
            return True
        is_closed = node.kind == "map" and node.op in ("add", "sub", "mul", "cast")
        sources = node.args if is_closed else passed_on(node)
        return bool(sources) and all(map(of, sources))

    @_memoized
    def largest(self, id: int, node: Node, of: Callable[[int], float]) -> float:
        """A bound on the size of an integer."""
        if node.dtype == "bool" or is_float(node.dtype):
            return 1 if node.dtype == "bool" else math.inf
        limits = np.iinfo(node.dtype)
        bound = math.inf
        if node.kind in ("scalar", "iota"):
            bound = abs(node.scalar) if node.kind == "scalar" else node.shape[0]
        elif node.kind == "size":
            bound = bounds.reach(node.size, self.kn.dims)  # type: ignore[attr-defined]
        elif node.kind == "array":
            bound = np.abs(np.frombuffer(node.data or b"", node.dtype).astype(float)).max()
        elif sources := node.args if node.op == "cast" else passed_on(node):
            bound = max(map(of, sources))
            is_wrapped = (
                node.op in ("cast", "neg") and not limits.min and self.kn.node(sources[0]).dtype != "bool"
            )
            bound = math.inf if is_wrapped else bound
        elif node.kind == "reduce" and node.op == "add":
            bound = of(node.args[0]) * math.prod(self.kn.node(node.args[0]).shape[dim] for dim in node.dims)
        elif node.kind == "map" and len(node.args) == 2:
            a, b = map(of, node.args)
            masks = [x.scalar for x in map(self.kn.node, node.args) if x.kind == "scalar" and x.scalar >= 0]
            by = self.kn.node(node.args[1])
            shift = min(max(by.scalar, 0), 64) if by.kind == "scalar" else 0
            by_operator = {
                "add": a + b,
                "mul": a * b,
                "floordiv": a,
                "shr": a // 2**shift + bool(limits.min),  # a negative number is rounded away from zero
                "mod": b,
                "and": min(masks, default=bound),
            }
            bound = a + b if node.op == "sub" and limits.min else by_operator.get(node.op, bound)
        return min(bound, max(-limits.min, limits.max))

    @_memoized
    def formats(self, id: int, node: Node, of: Callable[[int], frozenset[str]]) -> frozenset[str]:
        """The float dtypes that hold each of its values exactly."""
        if not is_float(node.dtype):
            return frozenset(
                each
                for each in ROUNDINGS
                if each != E8M0 and self.largest(id) <= 2 ** (ml_dtypes.finfo(each).nmant + 1)
            )
        if node.kind == "scalar":
            return frozenset(
                each
                for each in ROUNDINGS
                if (math.isnan(node.scalar) and each != FLOAT4) or rounded(node.scalar, each) == node.scalar
            )
        if sources := node.args if node.op == "cast" else passed_on(node):
            return frozenset.intersection(*map(of, sources))
        if node.op == "from_bits_f16":
            return holding("float16")
        stored = [node.dtype] if node.kind in ("input", "array", "update") else []
        return holding(*stored, *(dtype for dtype, op in ROUNDINGS.items() if op == node.op))

    @_memoized
    def digits(self, id: int, node: Node, of: Callable[[int], float]) -> float:
        """The most significant bits that a value has. A power of two adds none to a product."""
        if not is_float(node.dtype):
            return math.ceil(math.log2(max(self.largest(id), 2)))
        if node.kind == "scalar" or (node.kind == "array" and math.prod(node.shape) <= LARGEST_TABLE):
            data = (
                node.scalar
                if node.kind == "scalar"
                else np.frombuffer(node.data or b"", numpy_dtype(node.dtype))
            )
            return max(map(_digits_of, np.unique(np.asarray(data, np.float64))), default=1)
        if sources := node.args if node.op == "cast" else passed_on(node):
            return max(map(of, sources))
        if node.kind == "map" and node.op == "mul":
            a, b = map(of, node.args)
            return a + b - (1 in (a, b))
        if node.kind == "map" and node.op == "exp2" and self.is_whole(node.args[0]):
            return 1
        formats = [FLOAT4] if node.op == "from_bits_e2m1" else self.formats(id)
        return min((ml_dtypes.finfo(each).nmant + 1 for each in formats), default=math.inf)

    @_memoized
    def outgrows_float16(self, id: int, node: Node, of: Callable[[int], bool]) -> bool:
        """Whether NumPy would hold it in a wider float, and it may be out of the range of float16."""
        if not is_float(node.dtype) or not node.args:
            return False
        source = self.kn.node(node.args[0])
        if node.op == "cast" and id not in self.promotions:
            return False  # the program asked for that dtype
        if node.op == "cast" and source.kind == "array" and is_float(source.dtype):
            return True  # it is stored in a wider dtype than the one beside it only where it must be
        if node.op == "cast" and not is_float(source.dtype):
            return self.largest(node.args[0]) > float(np.finfo(np.float16).max)
        is_linear = node.kind != "map" or node.op in _LINEAR
        return is_linear and any(map(of, node.args[:1] if node.op == "div" else node.args))
