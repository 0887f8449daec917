"""What the rules for scans have in common: they see a loop whole, with all of its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pysuper.frontend.batching import BATCHED_KINDS, batched
from pysuper.frontend.primitives import axes, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import SCANS, STEP_INPUTS, Node
from pysuper.ir.recurrence import Recurrence, recurrences
from pysuper.ir.traverse import nodes_of, reachable
from pysuper.rewrites.rewriter import Rewriter


class NotLinear(Exception):
    """The step does not have the form that a rule needs."""


@dataclass(frozen=True)
class Loop:
    length: int
    reversed: bool
    carries: Mapping[int, int]  # the next value of each state that is needed
    stacked: Sequence[int]  # the values whose stacks are asked for

    def in_chunks(self, x: Traced, size: int) -> Traced:
        """An array with a row for each step, as [chunk, step, ...] in their order, filled with zeros."""
        chunk, step, *rest = axes(x.ndim + 1)
        return view(
            x, (-(-self.length // size), size, *x.shape[1:]), [self._turned(chunk * size + step), *rest]
        )

    def from_chunks(self, x: Traced) -> Traced:
        step, size = self._turned(Index.axis(0)), x.shape[1]
        return view(x, (self.length, *x.shape[2:]), [step // size, step % size, *axes(x.ndim - 1)[1:]])

    def _turned(self, step: Index) -> Index:
        return self.length - 1 - step if self.reversed else step


class StepRewriter(Rewriter):
    """It knows which nodes belong to a step, and which of those depend on a state."""

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._reads: list[frozenset[str]] = []  # of each node: which of the STEP_INPUTS it follows from
        self._stacks: dict[int, Traced] = {}

    def is_in_step(self, id: int) -> bool:
        return bool(self._step_inputs(id))

    def is_stateful(self, id: int) -> bool:
        return "state" in self._step_inputs(id)

    def _step_inputs(self, id: int) -> frozenset[str]:
        for at in range(len(self._reads), id + 1):
            node = self.node(at)
            own = [[node.kind]] if node.kind in STEP_INPUTS else []
            before = [] if node.kind in SCANS else [self._reads[arg] for arg in node.args]
            self._reads.append(frozenset().union(*own, *before))
        return self._reads[id]

    def step_of(self, values: Iterable[int]) -> list[int]:
        """The nodes of a step that these are computed from, in order."""
        found, waiting = set[int](), list(values)
        while waiting:
            if (id := waiting.pop()) not in found and self.is_in_step(id):
                found.add(id)
                waiting += self.node(id).args
        return sorted(found)

    def at_all_steps(self, value: int) -> Traced:
        """A value of a step that needs no state, stacked."""
        for id in self.step_of([value]):
            node = self.node(id)
            if id not in self._stacks:
                self._stacks[id] = (
                    self.array(node.args[0]) if node.kind == "slice" else self.many(id, self._stacks)
                )
        return self._stacks[value]

    def many(self, id: int, values: Mapping[int, Traced]) -> Traced:
        """A node of a step, on operands that have one more dimension if they are of the step too."""
        node = self.node(id)
        if node.kind not in BATCHED_KINDS:
            raise NotLinear
        are_stacked = [self.is_in_step(arg) for arg in node.args]
        args = [
            values[arg] if has else self.array(arg) for arg, has in zip(node.args, are_stacked, strict=True)
        ]
        return batched(id, node, args, are_stacked)


class LoopRewriter(StepRewriter):
    """It replaces all the results of a loop at once."""

    delays_reads = False

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._originals = nodes_of(source)
        self._results = recurrences(self._originals)
        self._replacements: dict[int, Traced | None] = {}  # by the original's id

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.kind in SCANS for node in nodes)

    def results(self, loop: Loop) -> tuple[Mapping[int, Traced], Mapping[int, Traced]] | None:
        """The last value of each state, and the stack of each value. It may raise `NotLinear`."""
        raise NotImplementedError

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind in SCANS and self.original not in self._replacements:
            self._replace(Recurrence.of(node))
        return self._replacements.get(self.original)

    def _replace(self, own: Recurrence) -> None:
        later = [
            id for id in self._results[Recurrence.of(self._originals[self.original])] if id >= self.original
        ]
        values = {
            id: value
            for id in later
            if (value := self._copied_ahead(self._originals[id].args[1])) is not None
        }
        stacked = [value for id, value in values.items() if self._originals[id].kind == "scan"]
        nexts, needed = dict(own.carries), dict[int, int]()
        while fresh := [
            x for x in self.step_of([*values.values(), *needed.values()]) if x in nexts.keys() - needed
        ]:
            needed |= {state: nexts[state] for state in fresh}
        try:
            found = self.results(Loop(self.node(own.steps).shape[0], own.reversed, needed, stacked))
        except NotLinear:
            found = None
        self.has_changed |= bool(found)
        for id, value in values.items():
            self._replacements[id] = found[self._originals[id].kind == "scan"][value] if found else None

    def _copied_ahead(self, original: int) -> int | None:
        """The copy of a node that may come later, unless it follows from a scan that does too."""
        ids = dict[int, int]()
        for id in reachable(self._originals, [original], self.ids.__contains__):
            node = self._originals[id]
            if id not in self.ids and node.kind in (*SCANS, "input", "update"):
                return None
            ids[id] = (
                self.ids[id] if id in self.ids else self.kn.add(node.but(args=tuple(map(ids.get, node.args))))
            )
        return ids[original]
