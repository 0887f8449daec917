"""Moves work out of a loop, or into it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pysuper.frontend.primitives import apply, axes, reduce, step_slice, view
from pysuper.frontend.traced import Traced, add_node, numpy
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.recurrence import Recurrence, recurrences, step_nodes
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.scans.loops import NotLinear, StepRewriter

SUMS = ("contract", "reduce")
REDUCTIONS = ("add", "mul", "max", "min")


class HoistedWork(StepRewriter):
    """What needs no state is done for all steps at once: an input's projection becomes one large product.

    So is a state that only accumulates, which is a reduction. Pointwise work stays, since it costs no more in
    the loop, and so does a product of two matrices that both change, whose result would have to be stored.
    """

    name = "take work that needs no state out of the loop"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        nodes = nodes_of(source)
        loops = recurrences(nodes).values()
        self._beside_stacks = {id for own in loops if any(nodes[x].kind == "scan" for x in own) for id in own}

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.kind == "slice" for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        try:
            found = self._hoisted(id, node)
        except NotLinear:
            return None
        self.has_changed |= found is not None
        return found

    def _hoisted(self, id: int, node: Node) -> Traced | None:
        if node.kind in SUMS and self._only_changes(id) and not self._multiplies_new_matrices(node):
            return step_slice(self.at_all_steps(id))
        if node.kind == "scan" and self._only_changes(node.args[1]):
            return self.at_all_steps(node.args[1])
        if node.kind != "last" or self.original in self._beside_stacks:
            return None
        steps = {state: self.node(next) for state, next in Recurrence.of(node).carries}
        if not all(map(self._accumulates, steps, steps.values())):
            return None
        state = node.args[1]
        (term,), op = set(steps[state].args) - {state}, steps[state].op
        return apply(op, self.array(self.node(state).args[0]), reduce(op, self.at_all_steps(term), [0]))

    def _accumulates(self, state: int, next: Node) -> bool:
        is_combined = next.kind == "map" and next.op in REDUCTIONS and state in next.args
        return is_combined and any(map(self._only_changes, next.args))

    def _only_changes(self, id: int) -> bool:
        return self.is_in_step(id) and not self.is_stateful(id)

    def _multiplies_new_matrices(self, node: Node) -> bool:
        if node.kind != "contract" or not all(map(self.is_in_step, node.args)):
            return False
        a, b, result = map(set, node.labels)
        return bool((a - b) & result and (b - a) & result)


class _Stack(NamedTuple):
    """An array that holds a value of each step of a loop, along one of its dimensions."""

    loop: Recurrence
    dim: int
    value: int


class SunkReads(StepRewriter):
    """A sum over each step's part of a stack is taken in that step, so that the stack need not exist.

    einsum("tdn,tn->td", stack(states), c)    becomes    stack(state @ c[t])
    """

    name = "read a state inside its loop"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._held: dict[int, _Stack] = {}

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        first = next((id for id, node in enumerate(nodes) if node.kind == "scan"), len(nodes))
        inside = step_nodes(nodes) if first < len(nodes) else set()
        return any(nodes[id].kind in SUMS and id not in inside for id in range(first, len(nodes)))

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind == "scan":
            self._held[id] = _Stack(Recurrence.of(node), 0, node.args[1])
        held = {self._held[arg].loop for arg in node.args if arg in self._held}
        if len(held) != 1 or self.is_in_step(id) or node.op == "stored":
            return None
        if node.kind == "view":
            self._follow_view(id, node)
        if node.kind not in ("map", *SUMS) or not (found := self._in_step(node, held.pop())):
            return None
        if node.kind == "map":
            self._held[id] = found
            return None
        self.has_changed = True
        result = numpy.moveaxis(add_node(found.loop.stacked(found.value)), 0, found.dim)
        self._held[result.id] = found
        self.opened.add(result.id)  # a view of it would be one of the scan
        return result

    def _follow_view(self, id: int, node: Node) -> None:
        loop, dim, value = self._held[node.args[0]]
        others = [each for at, each in enumerate(node.index) if at != dim]
        for own, extent in enumerate(node.shape):
            is_whole = node.index[dim] == Index.axis(own) and extent == self.node(loop.steps).shape[0]
            if is_whole and not any(own in each.axes for each in others):
                rest = axes(len(node.shape) - 1)
                index = [each.substitute([*rest[:own], 0, *rest[own:]]) for each in others]
                self._held[id] = _Stack(
                    loop, own, view(self.array(value), _without(node.shape, own), index).id
                )

    def _in_step(self, node: Node, loop: Recurrence) -> _Stack | None:
        """Not a product with weights, which is better done for all the steps at once."""
        dims = tuple(range(len(node.shape)))
        *operands, result = [dims] * (len(node.args) + 1) if node.kind == "map" else node.einsum_labels
        pairs = list(zip(node.args, operands, strict=True))
        label, *others = {own[self._held[arg].dim] for arg, own in pairs if arg in self._held}
        if others or not all(label in each for each in (*operands, result)):
            return None
        args = [
            self._held[arg].value
            if arg in self._held
            else step_slice(numpy.moveaxis(self.array(arg), own.index(label), 0)).id
            for arg, own in pairs
        ]
        dim = operands[0].index(label)
        step = node.but(
            args=tuple(args),
            labels=tuple(_without(each, each.index(label)) for each in node.labels),
            dims=tuple(each - (each > dim) for each in node.dims),
            sizes=(),
            is_dense=False,
        )
        return _Stack(loop, result.index(label), add_node(step).id)


def _without(items: tuple[int, ...], at: int) -> tuple[int, ...]:
    return items[:at] + items[at + 1 :]
