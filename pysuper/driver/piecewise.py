"""Searches a graph that has composites or strided outputs: each piece apart, and their plans joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pysuper._core import CyTBGraph
from pysuper._search import Search, size_as_written
from pysuper.composites.pieces import Division, Piece
from pysuper.devices import Device
from pysuper.driver.lowering import Scope
from pysuper.graph import Graph
from pysuper.plan import Plan, Slot, Stage, Step
from pysuper.records import Buffer
from pysuper.walks import nodes_of

BY_HAND = "keep the schedule that was written by hand"


class PiecewiseSearch:
    """It has the methods of a `Search`. A kernel written by hand stands until it is rejected."""

    def __init__(self, graph: Graph, device: Device, *, allow_tf32: bool, budget: float | None) -> None:
        self._division, self._device = Division(graph), device
        self._budget = budget
        self._searches: dict[Piece, Search] = {}
        self._written: dict[Piece, Stage] = {}
        self._owners: dict[Stage, tuple[Piece, Stage]] = {}  # with the stage as its search knows it
        self._relaid: dict[tuple[Stage, tuple[Buffer, ...]], Stage] = {}
        twins: dict[object, Search] = {}  # equal pieces share their stages
        for piece in self._division.pieces:
            key = tuple(replace(node, name="") for node in nodes_of(piece.graph)), piece.graph.outputs
            if key not in twins:
                twins[key] = Search(piece.graph, device, allow_tf32=allow_tf32, budget=budget)
            self._searches[piece] = twins[key]
            if piece.composite and piece.composite.program:
                self._written[piece] = self._stage_as_written(piece, piece.composite.program)

    @property
    def seconds(self) -> float:
        return sum(search.seconds for search in set(self._searches.values()))

    @property
    def schedules(self) -> int:
        return sum(search.schedules for search in set(self._searches.values()))

    def best(self) -> Plan | None:
        return self._joined(Search.best)

    def counterpart(self, stage: Stage) -> Plan | None:
        piece, own = self._owners[stage]
        if stage.by_hand or not (other := self._searches[piece].counterpart(own)):
            return None
        return self._joined(lambda search: other if search is self._searches[piece] else search.best())

    def unfused(self) -> Plan:
        plan = self._joined(Search.unfused)
        assert plan is not None
        return plan

    def reject(self, stage: Stage, what: Scope) -> None:
        piece, own = self._owners[stage]
        if not stage.by_hand:
            self._searches[piece].reject(own, what)
        elif piece in self._written:
            del self._written[piece]

    def neighbours(self, stage: Stage) -> list[Stage]:
        if stage.by_hand:
            return []
        piece, own = self._owners[stage]
        return [self._adopted(piece, each, stage.buffers) for each in self._searches[piece].neighbours(own)]

    def stop(self) -> None:
        for search in self._searches.values():
            search.stop()

    def _stage_as_written(self, piece: Piece, program: CyTBGraph) -> Stage:
        """Its buffers become the slots', and a result is stored to each slot that wants it."""
        assert piece.composite
        slots = [self._division.slots[slot] for slot in piece.inputs + piece.outputs]
        first, results = len(piece.inputs), piece.composite.outputs
        stores = {results[store.buffer - first]: store for store in program.stores}
        buffers = tuple(slot.buffer for slot in slots)
        placed = [replace(stores[slots[number].node], buffer=number) for number in range(first, len(slots))]
        launch = size_as_written(program.replace(buffers=buffers, stores=placed), self._device)
        return Stage(piece.graph, buffers, (launch,), (BY_HAND,), by_hand=True)

    def _joined(self, ask: Callable[[Search], Plan | None]) -> Plan | None:
        slots, steps = list(self._division.slots), []
        for piece in self._division.pieces:
            if self._budget is not None and self.seconds >= self._budget:
                self.stop()
            if piece in self._written:
                own = [Step(self._written[piece], piece.inputs + piece.outputs)]
            elif plan := ask(self._searches[piece]):
                numbers = self._place(piece, plan.slots, slots)
                own = [
                    Step(step.stage, tuple(numbers[slot] for slot in step.bindings)) for step in plan.steps
                ]
            else:
                return None
            for step in own:
                stage = self._adopted(piece, step.stage, [slots[slot].buffer for slot in step.bindings])
                steps.append(Step(stage, step.bindings, piece.composite, piece.inputs + piece.outputs))
        return Plan(tuple(slots), tuple(steps))

    def _place(self, piece: Piece, own: Sequence[Slot], slots: list[Slot]) -> list[int]:
        """The number in `slots` of each slot of a piece's plan. Its workspace is added to them."""
        given, numbers = iter(piece.inputs + piece.outputs), []
        for slot in own:
            node = piece.origins.get(slot.node, -1)
            if slot.role == "workspace":
                slots.append(Slot(replace(slot.buffer, name=f"tmp{len(slots)}"), "workspace", node))
                numbers.append(len(slots) - 1)
            else:
                numbers.append(self._division.constants[node] if slot.role == "constant" else next(given))
        return numbers

    def _adopted(self, piece: Piece, own: Stage, bound: Sequence[Buffer]) -> Stage:
        stage = self._laid_out(own, bound)
        self._owners[stage] = piece, own
        return stage

    def _laid_out(self, stage: Stage, bound: Sequence[Buffer]) -> Stage:
        """The search takes outputs to be row-major. A block program is as right with any other strides."""
        buffers = tuple(
            replace(own, strides=each.strides) for own, each in zip(stage.buffers, bound, strict=True)
        )
        if buffers == stage.buffers:
            return stage
        launches = tuple(
            replace(launch, programs=tuple(each.replace(buffers=buffers) for each in launch.programs))
            for launch in stage.launches
        )
        return self._relaid.setdefault((stage, buffers), replace(stage, buffers=buffers, launches=launches))
