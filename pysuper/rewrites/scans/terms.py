"""Multiplies a step out into a sum of products, each of which is linear in one state.

With `k` the axis that the step sums when it reads the state, the delta rule's next state

    exp(g) * S + k[:, None] * (beta * (v - k @ (exp(g) * S)))

is the terms `exp(g) S`, `k beta v` and `-k beta read`, where `read` is the sum over `k` of `k exp(g) S`. How
the program spelled, ordered or broadcast its factors is gone by then.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pysuper.frontend.patterns import known_values
from pysuper.frontend.primitives import apply, axes, scalar
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.rewrites.scans.loops import Loop, NotLinear, StepRewriter

MOST_TERMS = 32
DEEPEST = 100
FACTORED = ("mul", "neg", "cast")  # maps that add no terms

Indices = tuple[Index, ...]
Role = Literal["times", "over", "if"]


class Factor(NamedTuple):
    """Elements of a node, at an index over the axes of the state, time and any others."""

    id: int
    at: Indices
    role: Role = "times"

    @property
    def axes(self) -> set[int]:
        return {axis for each in self.at for axis in each.axes}


class Read(NamedTuple):
    """The sum of some terms over the key axes."""

    terms: tuple[Term, ...]


STATE = "state"
Factors = tuple[Factor, ...]


class Term(NamedTuple):
    factors: Factors  # sorted; none depends on a state
    atom: Factor | Read | str | None = None  # the one that does: a value without key axes, or STATE


def in_order(factors: Iterable[Factor]) -> Factors:
    return tuple(sorted(factors, key=repr))


def without(factors: Factors, others: Iterable[Factor]) -> Factors:
    return in_order((Counter(factors) - Counter(others)).elements())


def times(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    if len(left) * len(right) > MOST_TERMS or (any(a.atom for a in left) and any(b.atom for b in right)):
        raise NotLinear
    return [Term(in_order(a.factors + b.factors), a.atom or b.atom) for a in left for b in right]


class Expansion:
    """Of the nodes that follow from one state. Its dimensions are the first axes, and time is the next."""

    def __init__(self, rule: StepRewriter, loop: Loop, state: int) -> None:
        self._rule, self.state, shape = rule, state, rule.node(state).shape
        self.time, self.extents = len(shape), [*shape, loop.length]
        self.whole: Indices = tuple(each.simplify(shape) for each in axes(len(shape)))
        self._minus = [Term((Factor(scalar(-1, rule.node(state).dtype).id, ()),))]
        self._depth = 0
        # For each node that holds the state's elements, the axis of the state along each of its dimensions.
        self.wide: dict[int, Sequence[int | None]] = {
            state: [x.axes[0] if x.axes else None for x in self.whole]
        }
        self.reads: dict[int, dict[int, Index]] = {}  # for each sum of such a node, the index of each label
        self.keys: set[int] = set()
        for id in rule.step_of([*loop.carries.values(), *loop.stacked]):
            if any(arg in self.wide for arg in rule.node(id).args):
                self._follow(id, rule.node(id))
        if not self.keys:
            raise NotLinear

    def _follow(self, id: int, node: Node) -> None:
        side = next(side for side, arg in enumerate(node.args) if arg in self.wide)
        own = self.wide[node.args[side]]
        if node.kind == "map":
            self.wide[id] = own
        elif node.kind == "view":
            dims = {x: axis for x, axis in zip(node.index, own, strict=True) if axis is not None}
            self.wide[id] = [dims.pop(each, None) for each in axes(len(node.shape))]
            if dims:
                raise NotLinear
        elif node.kind == "contract" or (node.kind, node.op) == ("reduce", "add"):
            self._follow_sum(id, node, dict(zip(node.einsum_labels[side], own, strict=True)))
        else:
            raise NotLinear

    def _follow_sum(self, id: int, node: Node, own: dict[int, int | None]) -> None:
        extents, result = self._label_extents(node), node.einsum_labels[-1]
        summed = [label for label, extent in extents.items() if extent > 1 and label not in result]
        keys = {own.get(label) for label in summed}
        if not summed:
            self.wide[id] = [own.get(label) for label in result]
            return
        if None in keys or (self.keys and keys != self.keys):
            raise NotLinear
        self.keys = {each for each in keys if each is not None}
        new = [label for label in result if own.get(label) is None and extents[label] > 1]
        if (
            len(new) == len(summed) == 1
            and extents[new[0]] == extents[summed[0]]
            and self._is_square(node, new[0])
        ):
            self.wide[id] = [own[summed[0]] if label in new else own.get(label) for label in result]
            return
        self.reads[id] = {}
        for label, extent in extents.items():
            axis = self._new_axis(extent) if label in new else own.get(label)
            self.reads[id][label] = Index() if axis is None else Index.axis(axis)

    def _is_square(self, node: Node, label: int) -> bool:
        return node.kind == "contract" and any(
            label in own and not self._rule.is_stateful(arg)
            for arg, own in zip(node.args, node.labels, strict=False)
        )

    def _label_extents(self, node: Node) -> dict[int, int]:
        pairs = zip(node.args, node.einsum_labels, strict=False)
        return {x: n for arg, own in pairs for x, n in zip(own, self._rule.node(arg).shape, strict=True)}

    def _new_axis(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def place_of(self, read: int) -> Indices:
        return tuple(self.reads[read][label] for label in self._rule.node(read).einsum_labels[-1])

    def read(self, id: int) -> Read:
        return Read(tuple(self._summands(self._rule.node(id), self.reads[id], is_deep=False)))

    def terms(self, id: int, at: Indices, is_deep: bool = False) -> list[Term]:
        """A value without key axes is left whole, unless `is_deep`: then only reads are."""
        self._depth += 1
        if self._depth > DEEPEST:
            raise NotLinear
        found = self._terms(id, tuple(each.simplify(self.extents) for each in at), is_deep)
        self._depth -= 1
        return found

    def _terms(self, id: int, at: Indices, is_deep: bool) -> list[Term]:
        rule, whole = self._rule, Factor(id, at)
        node, is_stateful = rule.node(id), rule.is_stateful(id)
        if rule.is_in_step(id) and not is_stateful:
            return self.terms(rule.at_all_steps(id).id, (Index.axis(self.time), *at))
        if (id, at) == (self.state, self.whole):
            return [Term((), STATE)]
        if node.kind == "scalar":
            return (
                []
                if node.scalar == 0
                else [Term(() if node.scalar == 1 else (self._lowest(id, at, "times"),))]
            )
        if node.kind == "view" and not rule.pads(node):
            return self.terms(node.args[0], tuple(each.substitute(at) for each in node.index), is_deep)
        if is_stateful and not is_deep and id not in self.wide and not whole.axes & self.keys:
            return [Term((), whole)]
        if id in self.reads and at == self.place_of(id):
            return [Term((), self.read(id))]
        if node.kind == "map" and (is_stateful or node.op in FACTORED):
            if (found := self._of_map(node, at, is_deep)) is not None:
                return found
        elif node.kind == "map" and (found := self._outer_products(node, whole)):
            return found
        if node.kind == "contract" or (node.kind, node.op) == ("reduce", "add"):
            places = dict(zip(node.einsum_labels[-1], at, strict=True))
            if all(n == 1 or label in places for label, n in self._label_extents(node).items()):
                return self._summands(node, places, is_deep)
            if id in self.wide:
                return self._times_matrix(node, places)
        if is_stateful:
            raise NotLinear
        return [Term((self._lowest(id, at, "times"),))]

    def _outer_products(self, node: Node, whole: Factor) -> list[Term] | None:
        """A sum that needs no state is multiplied out only if it has those: `1 - f` stays one key."""
        if not whole.axes & self.keys or not whole.axes - self.keys - {self.time}:
            return None
        found = self._of_map(node, whole.at, is_deep=False) or []
        spans = [[each.axes - {self.time} for each in term.factors] for term in found]
        return found if any(own and set().union(*own) not in own for own in spans) else None

    def _of_map(self, node: Node, at: Indices, is_deep: bool) -> list[Term] | None:
        rule = self._rule

        def of(side: int) -> list[Term]:
            return self.terms(node.args[side], at, is_deep)

        def plain(id: int, role: Role) -> list[Term]:
            if rule.is_stateful(id):
                raise NotLinear
            timed = (
                (rule.at_all_steps(id).id, (Index.axis(self.time), *at)) if rule.is_in_step(id) else (id, at)
            )
            return [Term((self._lowest(*timed, role),))]

        match node.op:
            case "mul":
                return times(of(0), of(1))
            case "neg":
                return times(self._minus, of(0))
            case "cast" if is_float(node.dtype) and is_float(rule.node(node.args[0]).dtype):
                return of(0)
            case "add" | "sub":
                return of(0) + (times(self._minus, of(1)) if node.op == "sub" else of(1))
            case "div":
                return times(of(0), plain(node.args[1], "over"))
            case "select":
                opposite = apply("not", rule.array(node.args[0])).id
                return times(plain(node.args[0], "if"), of(1)) + times(plain(opposite, "if"), of(2))
        return None

    def _lowest(self, id: int, at: Indices, role: Role) -> Factor:
        """Under its views, so that it has no axis that it is only broadcast along."""
        rule = self._rule
        id, at = rule.under_views(id, at, self.extents)
        if (node := rule.node(id)).kind == "map" and node.op == "not":
            inner = self._lowest(node.args[0], at, role)
            return inner._replace(id=apply("not", rule.array(inner.id)).id)
        used = (
            {x for each in node.index for x in each.axes}
            if node.kind in ("view", "scalar")
            else range(len(at))
        )
        return Factor(id, tuple(each if dim in used else Index() for dim, each in enumerate(at)), role)

    def _summands(self, node: Node, places: dict[int, Index], is_deep: bool) -> list[Term]:
        found = [Term(())]
        for arg, labels in zip(node.args, node.einsum_labels, strict=False):
            found = times(
                found, self.terms(arg, tuple(places.get(each, Index()) for each in labels), is_deep)
            )
        return found

    def _times_matrix(self, node: Node, places: dict[int, Index]) -> list[Term]:
        """A matrix acts on the key axis, as `I - beta k k'` does: each term is diagonal or of rank one."""
        (key,), side = self.keys, int(node.args[1] in self.wide)
        row = self._new_axis(self.extents[key])
        inner = {label: Index.axis(row) if x == Index.axis(key) else x for label, x in places.items()}
        inner |= {
            x: Index.axis(key) for x, n in self._label_extents(node).items() if n > 1 and x not in places
        }
        state, matrix = (
            self.terms(node.args[each], tuple(inner.get(label, Index()) for label in node.labels[each]))
            for each in (side, 1 - side)
        )
        renaming = [Index.axis(key if axis == row else axis) for axis in range(len(self.extents))]

        def renamed(factors: Iterable[Factor]) -> Factors:
            return in_order(x._replace(at=tuple(each.substitute(renaming) for each in x.at)) for x in factors)

        found = []
        for term in matrix:
            square = [each for each in term.factors if each.axes >= {row, key}]
            if len(square) == 1 and self._is_identity(square[0], row, key):
                found += times([Term(renamed(without(term.factors, square)))], state)
            elif square:
                raise NotLinear
            else:
                query = tuple(each for each in term.factors if key in each.axes)
                found.append(
                    Term(renamed(without(term.factors, query)), Read(tuple(times([Term(query)], state))))
                )
        return found

    def _is_identity(self, factor: Factor, row: int, key: int) -> bool:
        if factor.role == "over" or sorted(x for x in map(repr, factor.at) if x != "0") != sorted(
            repr(Index.axis(each)) for each in (row, key)
        ):
            return False
        return np.array_equal(known_values(factor.id).squeeze(), np.eye(self.extents[key]))
