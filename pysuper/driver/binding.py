"""Adds what the search does not know: which buffers are passed by value, and their run-time extents."""

from dataclasses import replace

from pysuper._search import Search
from pysuper.graph import Graph
from pysuper.plan import Plan, Slot, Stage, Step
from pysuper.records import Buffer


class BoundSearch(Search):
    """A search whose plans say so. A stage has a copy for each way in which its buffers are bound."""

    def bind(self, graph: Graph) -> "BoundSearch":
        self._graph, self._inputs = graph, graph.input_buffers
        self._stages: dict[tuple[Stage, tuple[Buffer, ...]], Stage] = {}
        return self

    def best(self) -> Plan | None:
        plan = super().best()
        return plan and self._bound(plan)

    def unfused(self) -> Plan:
        return self._bound(super().unfused())

    def counterpart(self, stage: Stage) -> Plan | None:
        plan = super().counterpart(stage)
        return plan and self._bound(plan)

    def neighbours(self, stage: Stage) -> list[Stage]:
        return [self._stage(each, stage.buffers) for each in super().neighbours(stage)]

    def _bound(self, plan: Plan) -> Plan:
        if not self._graph.scalars:
            return plan
        first_output = next(number for number, slot in enumerate(plan.slots) if slot.role == "output")
        slots = tuple(
            replace(slot, buffer=self._buffer(slot, number - first_output * (slot.role == "output")))
            for number, slot in enumerate(plan.slots)
        )
        steps = [
            Step(self._stage(step.stage, tuple(slots[each].buffer for each in step.bindings)), step.bindings)
            for step in plan.steps
        ]
        return Plan(slots, tuple(steps))

    def _buffer(self, slot: Slot, position: int) -> Buffer:
        """`position` is that among the inputs, or among the outputs."""
        graph, sizes, buffer = self._graph, self._graph.sizes, slot.buffer
        if slot.role == "input":
            return self._inputs[position]
        if sizes is None or slot.node < 0 or slot.role == "constant":
            return buffer
        if slot.role == "output":
            return buffer.with_sizes(sizes.outputs[position], is_dense=True)
        node = graph.kn.node(slot.node)  # an update's buffer stands for its values
        return buffer.with_sizes(sizes.nodes.get(node.args[1] if node.kind == "update" else slot.node, ()))

    def _stage(self, stage: Stage, bound: tuple[Buffer, ...]) -> Stage:
        buffers = tuple(
            replace(own, by_value=other.by_value, dim=other.dim, sizes=other.sizes, is_dense=other.is_dense)
            for own, other in zip(stage.buffers, bound, strict=False)
        )
        buffers += stage.buffers[len(buffers) :]
        if buffers == stage.buffers:
            return stage
        dims = self._graph.sizes.dims if self._graph.sizes else ()
        return self._stages.setdefault((stage, buffers), replace(stage, buffers=buffers, dims=dims))
