"""A running sum, product, maximum or minimum as a tree of short reductions, which has no serial steps."""

from __future__ import annotations

from pysuper.frontend.primitives import apply, reduce, scalar_value
from pysuper.frontend.rules.ordering import scanned
from pysuper.frontend.traced import Traced
from pysuper.ir._core import identity
from pysuper.rewrites.scans.loops import Loop, LoopRewriter, NotLinear

ASSOCIATIVE = ("add", "mul", "max", "min")


class TreeScans(LoopRewriter):
    name = "take running totals by a tree of short reductions"

    def results(self, loop: Loop) -> tuple[dict[int, Traced], dict[int, Traced]] | None:
        if not loop.length or not {*loop.stacked} <= {*loop.carries, *loop.carries.values()}:
            return None
        lasts, stacks, order = {}, {}, slice(None, None, -1 if loop.reversed else 1)
        for state, after in loop.carries.items():
            op, terms = self._terms(state, after)
            lasts[state] = self._after_first(op, state, reduce(op, terms, [0]))
            for value, lag in (state, 1), (after, 0):
                stacks[value] = self._after_first(op, state, scanned(op, terms[order], 0, lag)[order])
        return lasts, stacks

    def _terms(self, state: int, after: int) -> tuple[str, Traced]:
        """The operator that takes a state to its next value, and its other operand at every step."""
        node = self.node(after)
        others = [arg for arg in node.args if arg != state]
        if node.kind != "map" or node.op not in ASSOCIATIVE or len(others) != 1:
            raise NotLinear
        if self.is_stateful(others[0]) or not self.is_in_step(others[0]):
            raise NotLinear
        return node.op, self.at_all_steps(others[0])

    def _after_first(self, op: str, state: int, totals: Traced) -> Traced:
        first = self.array(self.node(state).args[0])
        return totals if scalar_value(first) == identity(op, first.type) else apply(op, first, totals)
