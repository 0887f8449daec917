"""Checks that the stages of a plan, joined by its slots, are the user's graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pysuper.ir._core import KernelGraph
from pysuper.ir.plan import Plan, Slot, Step
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float
from pysuper.verify.rejection import Rejected


class Meanings:
    """Numbers nodes of many graphs so that the same expression over the reals gets the same number."""

    def __init__(self, graph: KernelGraph) -> None:
        self.graph = KernelGraph()
        self.inputs = [self._add(replace(graph.node(id), alignment=16)) for id in graph.inputs]

    def of(self, graph: KernelGraph, inputs: Sequence[int]) -> dict[int, int]:
        numbers = dict(zip(graph.inputs, inputs, strict=True))
        for id in range(len(graph)):
            if id not in numbers:
                node = graph.node(id)
                numbers[id] = self._add(replace(node, args=tuple(numbers[arg] for arg in node.args)))
        return numbers

    def _add(self, node: Node) -> int:
        """Every float becomes float32, which makes casts between them vanish."""
        node = replace(node, sizes=()) if node.sizes else node
        if node.op == "stored":
            return node.args[0]
        if node.kind == "array":
            node = Node("map", node.dtype, args=(self.graph.add(node),), op="cast")
        return self.graph.add(replace(node, dtype="float32") if is_float(node.dtype) else node)


def check_plan(graph: KernelGraph, plan: Plan) -> None:
    """Raises `Rejected` unless each output slot ends up holding that output of the graph."""
    meanings = Meanings(graph)
    wanted = meanings.of(graph, meanings.inputs)
    slots = {
        role: [number for number, slot in enumerate(plan.slots) if slot.role == role]
        for role in ("input", "constant", "output")
    }
    constants = [plan.slots[number].node for number in slots["constant"]]
    if any(id not in wanted or graph.node(id).kind != "array" for id in constants):
        raise Rejected("a constant of the plan is not one of the graph's")
    for role, ids in ("input", graph.inputs), ("constant", constants), ("output", graph.outputs):
        if not _fit([plan.slots[number] for number in slots[role]], [graph.node(id) for id in ids]):
            raise Rejected(f"the plan's {role}s do not have the shapes and dtypes of the graph's")

    given = zip(slots["input"] + slots["constant"], (*graph.inputs, *constants), strict=True)
    held: dict[int, int | None] = {number: wanted[id] for number, id in given}
    for number, slot in enumerate(plan.slots):
        if slot.node in wanted and graph.node(memory := graph.memory_of(slot.node)).kind == "empty":
            held[number] = wanted[memory] if slot.same_as < 0 else None
    for step in plan.steps:
        _run(step, plan, meanings, held)
    declared = {plan.slots[number].same_as for number in slots["output"]}
    for number, id in zip(slots["input"] + slots["constant"], (*graph.inputs, *constants), strict=True):
        if held[number] != wanted[id] and number not in declared:
            raise Rejected(f"{plan.slots[number].buffer.name} is overwritten, but is not an output")
    for position, (number, id) in enumerate(zip(slots["output"], graph.outputs, strict=True)):
        same_as = plan.slots[number].same_as
        if held.get(number if same_as < 0 else same_as) != wanted[id] and 0 not in graph.node(id).shape:
            raise Rejected(f"the plan's stages do not add up to output {position} of the graph", "algebra")


def _fit(slots: Sequence[Slot], nodes: Sequence[Node]) -> bool:
    return len(slots) == len(nodes) and all(
        (slot.buffer.shape, slot.buffer.dtype) == (node.shape, node.dtype)
        and (slot.role != "input" or slot.buffer.strides == node.strides)
        for slot, node in zip(slots, nodes, strict=True)
    )


def _run(step: Step, plan: Plan, meanings: Meanings, held: dict[int, int | None]) -> None:
    stage, count = step.stage, len(step.stage.graph.inputs)
    if len(step.bindings) != len(stage.buffers):
        raise Rejected("a step does not bind each of its stage's buffers")
    for buffer, number in zip(stage.buffers, step.bindings, strict=True):
        bound = plan.slots[number].buffer
        if replace(buffer, name=bound.name, alignment=max(buffer.alignment, bound.alignment)) != bound:
            raise Rejected(f"{bound.name} is not laid out as its stage expects")
    reads, writes = step.bindings[:count], step.bindings[count:]
    inputs = [value for number in reads if (value := held.get(number)) is not None]
    if len(inputs) < count:
        raise Rejected("a stage reads a buffer that no earlier stage has written")
    if len({*writes} - {*reads}) < len(writes) or any(
        plan.slots[each].role in ("input", "constant") for each in writes
    ):
        raise Rejected("a stage overwrites a buffer that is in use")
    numbers = meanings.of(stage.graph, inputs)
    held |= dict.fromkeys(writes)
    # Of several updates of one table, the last has the highest id.
    for id, result in sorted(zip(stage.graph.outputs, stage.results, strict=True)):
        if result < count and reads.count(reads[result]) > 1:
            raise Rejected("a stage overwrites a buffer that it has under two names")
        held[step.bindings[result]] = numbers[id]
