"""Arithmetic on arrays whose dimensions have names, for the chunked form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from pysuper.frontend.primitives import apply, iota, promote, scalar, scalar_value, step_slice, view
from pysuper.frontend.rules.products import Factor as Labelled
from pysuper.frontend.rules.products import sum_of_products
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.rewrites.scans.loops import Loop, StepRewriter
from pysuper.rewrites.scans.terms import Expansion, Factor, Term

__all__ = ["CHUNK", "EARLIER", "STEP", "Labelled", "Space"]

CHUNK, STEP, EARLIER = "chunk", "step", "earlier step"  # the last two count inside a chunk


class Space:
    """A label is one of those three, or an axis of a state's expansion other than time."""

    def __init__(self, rule: StepRewriter, loop: Loop, expansion: Expansion, size: int) -> None:
        self._rule, self.loop, self.time, self.size = rule, loop, expansion.time, size
        self.keys, self.dtype = expansion.keys, rule.node(expansion.state).dtype
        self.extents: dict[Hashable, int] = {CHUNK: -(-loop.length // size), STEP: size, EARLIER: size}
        self.extents |= dict(enumerate(expansion.extents))
        others = [axis for axis in range(len(expansion.extents)) if axis not in self.keys]
        self._order: list[Hashable] = [CHUNK, *others, STEP, EARLIER, *sorted(self.keys)]

    def labels(self, *arrays: Labelled, more: Iterable[Hashable] = ()) -> list[Hashable]:
        found = {*more, *(label for each in arrays for label in each.labels)}
        return [label for label in self._order if label in found]

    def arranged(self, x: Labelled, labels: Sequence[Hashable]) -> Traced:
        return x.arranged(labels, self.extents).array

    def spread(self, x: Labelled, more: Iterable[Hashable]) -> Labelled:
        return x.arranged(self.labels(x, more=more), self.extents)

    def number(self, value: float) -> Labelled:
        return Labelled(scalar(value, self.dtype), [])

    def position(self, label: Hashable) -> Labelled:
        return Labelled(iota(self.extents[label]), [label])

    def apply(self, op: str, *operands: Labelled) -> Labelled:
        labels = self.labels(*operands)
        return Labelled(apply(op, *(self.arranged(each, labels) for each in operands)), labels)

    def product(self, *factors: Labelled) -> Labelled:
        """The smallest are multiplied first."""
        kept = [each for each in factors if each.labels or scalar_value(each.array) != 1]
        kept.sort(key=lambda each: each.array.size)
        return functools.reduce(functools.partial(self.apply, "mul"), kept or [self.number(1)])

    def total(self, terms: Sequence[Labelled]) -> Labelled:
        return functools.reduce(functools.partial(self.apply, "add"), terms or [self.number(0)])

    def summed(self, over: Collection[Hashable], *factors: Labelled) -> Labelled:
        """The sum of a product."""
        full = [self.spread(each, over) for each in factors]
        labels = [label for label in self.labels(*full) if label not in over]
        return Labelled(sum_of_products([x.array for x in full], [x.labels for x in full], labels), labels)

    def earlier(self, x: Labelled) -> Labelled:
        """The same values, as those of an earlier step."""
        return Labelled(x.array, [EARLIER if label == STEP else label for label in x.labels])

    def sliced(self, x: Labelled, label: Hashable) -> Labelled:
        """For the step of a scan along a label."""
        if label not in x.labels:
            return x
        others = [each for each in x.labels if each != label]
        return Labelled(step_slice(self.arranged(x, [label, *others])), others)

    def is_real(self) -> Labelled:
        """Which steps of the chunks the loop has."""
        steps = iota(self.extents[CHUNK])[:, None] * self.size + iota(self.size)
        return Labelled(steps < self.loop.length, [CHUNK, STEP])

    def evaluated(self, terms: Sequence[Term]) -> Labelled:
        """At every step. They have no atoms."""
        return self.total([self.with_factors(term.factors, self.factor) for term in terms])

    def with_factors(
        self, factors: Sequence[Factor], value: Callable[[Factor], Labelled], *others: Labelled
    ) -> Labelled:
        result = self.product(*(value(each) for each in factors if each.role == "times"), *others)
        for each in factors:
            if each.role == "over":
                result = self.apply("div", result, value(each))
        for each in factors:
            if each.role == "if":
                result = self.apply("select", value(each), result, self.number(0))
        return result

    def factor(self, factor: Factor) -> Labelled:
        own = sorted(factor.axes, key=lambda axis: axis != self.time)
        x = self.viewed(self._rule.array(factor.id), factor.at, own)
        x = x if factor.role == "if" else promote(x, self.dtype)
        if self.time not in own:
            return Labelled(x, own)
        return Labelled(self.loop.in_chunks(x, self.size), [CHUNK, STEP, *own[1:]])

    def viewed(self, x: Traced, at: Sequence[Index], own: Sequence[int]) -> Traced:
        """With a dimension for each of these axes."""
        places = [Index.axis(own.index(axis)) if axis in own else 0 for axis in range(len(self._order) - 3)]
        return view(x, [self.extents[axis] for axis in own], [each.substitute(places) for each in at])
