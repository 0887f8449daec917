"""Reads the scans of a kernel graph. `src/ir/kernel_graph.h` says what their nodes mean."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pysuper.ir.records import SCANS, STEP_INPUTS, Node

Nodes = Sequence[Node] | Mapping[int, Node]  # by id, with operands before their users


class Recurrence(NamedTuple):
    """The loop of a `scan` or a `last` node. It is equal for all the results of one loop."""

    steps: int  # a vector with an element for each step
    carries: tuple[tuple[int, int], ...]  # each state, and its next value
    reversed: bool

    @staticmethod
    def of(result: Node) -> Recurrence:
        steps, _, *pairs = result.args
        return Recurrence(steps, tuple(zip(pairs[::2], pairs[1::2], strict=True)), result.reversed)

    def stacked(self, value: int) -> Node:
        """The node that holds a value of every step."""
        return Node("scan", args=self._args(value), reversed=self.reversed)

    def last(self, state: int) -> Node:
        return Node("last", args=self._args(state), reversed=self.reversed)

    def _args(self, value: int) -> tuple[int, ...]:
        return self.steps, value, *(id for carry in self.carries for id in carry)


def _numbered(nodes: Nodes) -> Iterable[tuple[int, Node]]:
    return nodes.items() if isinstance(nodes, Mapping) else enumerate(nodes)


def step_nodes(nodes: Nodes) -> set[int]:
    """Those that have a value only inside a scan."""
    found = set[int]()
    for id, node in _numbered(nodes):
        if node.kind in STEP_INPUTS or (node.kind not in SCANS and not found.isdisjoint(node.args)):
            found.add(id)
    return found


def recurrences(nodes: Nodes) -> dict[Recurrence, list[int]]:
    """Each loop, with its results."""
    found: dict[Recurrence, list[int]] = {}
    for id, node in _numbered(nodes):
        if node.kind in SCANS:
            found.setdefault(Recurrence.of(node), []).append(id)
    return found


def step_of(nodes: Nodes, results: Iterable[int], in_step: Collection[int]) -> list[int]:
    """The nodes that each step computes for some results of one loop, in order. `in_step` is `step_nodes`."""
    found, waiting = set[int](), list(results)
    while waiting:
        fresh = {arg for arg in nodes[waiting.pop()].args if arg in in_step} - found
        found |= fresh
        waiting += fresh
    return sorted(found)


def times_computed(nodes: Nodes) -> dict[int, int]:
    """Of each node in a step, over all its loops."""
    in_step, times = step_nodes(nodes), Counter[int]()
    for loop, results in recurrences(nodes).items():
        times.update(dict.fromkeys(step_of(nodes, results, in_step), nodes[loop.steps].shape[0]))
    return times
