"""What the search proposes: stages that each replace a piece of the graph, and the buffers between them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from pysuper.ir.dims import Dim
from pysuper.ir.records import Buffer, Composite

if TYPE_CHECKING:
    from pysuper.ir._core import BlockProgram, KernelGraph

Role = Literal["input", "constant", "output", "workspace"]


@dataclass(frozen=True, eq=False)
class Launch:
    """Block programs with equal numbers of warps. Each owns a run of blocks, in order."""

    programs: tuple[BlockProgram, ...]
    microseconds: float = 0  # modelled
    pipes: Mapping[str, float] = field(default_factory=dict)  # what each resource alone would take
    counts: Mapping[str, float] = field(default_factory=dict)  # modelled, by the executor's names


@dataclass(frozen=True)
class Overlap:
    """How a launch runs beside those before and after it, on a GPU with programmatic dependent launch."""

    early_buffers: frozenset[int] = frozenset()  # of its stage: it may read them before the last has ended
    releases: bool = False  # the next may start before this one has ended


@dataclass(frozen=True, eq=False)
class Stage:
    """Launches that compute `graph`. Equal pieces of a program share one Stage, in every plan of a search."""

    graph: KernelGraph  # its inputs and outputs have the dtypes that they are stored in
    buffers: tuple[Buffer, ...]  # the graph's inputs, its outputs that are not updates, and scratch
    launches: tuple[Launch, ...]
    rewrites: tuple[str, ...] = ()  # the named decisions that led here
    id: int = -1  # its number in the search
    by_hand: bool = False
    dims: tuple[Dim, ...] = ()  # the run-time sizes that its buffers may name
    # If it only runs other stages side by side: each, with the numbers that its buffers have here.
    members: tuple[tuple[Stage, tuple[int, ...]], ...] = ()

    @property
    def results(self) -> list[int]:
        """The buffer of each of the graph's outputs. That of an update is its table, which is an input."""
        graph, fresh = self.graph, itertools.count(len(self.graph.inputs))
        return [
            graph.inputs.index(graph.memory_of(id)) if graph.node(id).kind == "update" else next(fresh)
            for id in graph.outputs
        ]

    @property
    def first_scratch(self) -> int:
        return max(len(self.graph.inputs), max(self.results, default=-1) + 1)


@dataclass(frozen=True)
class Step:
    stage: Stage
    bindings: tuple[int, ...]  # the plan's slot for each of the stage's buffers
    composite: Composite | None = None  # that it is a part of
    edge: tuple[int, ...] = ()  # if that is external: the slots of its inputs and outputs
    reads: tuple[int, ...] = ()  # the nodes of the user's graph that are its stage's inputs
    makes: tuple[int, ...] = ()  # and those that are its outputs


@dataclass(frozen=True)
class Slot:
    buffer: Buffer
    role: Role
    node: int = -1  # the node of the user's graph whose value it holds; -1 for a stage's scratch
    same_as: int = -1  # the input's slot, for an output that is written in place


@dataclass(frozen=True, eq=False)
class Plan:
    slots: tuple[Slot, ...]  # inputs, constants, outputs and workspace, in that order
    steps: tuple[Step, ...]

    def with_stages(self, changes: Mapping[Stage, Stage]) -> Plan:
        """A new stage has the inputs and outputs of the old. If its scratch differs, that gets new slots."""
        slots, steps = dict(enumerate(self.slots)), list[Step]()
        fresh = itertools.count(len(slots))
        for step in self.steps:
            stage, bindings = changes.get(step.stage, step.stage), list(step.bindings)
            if stage.buffers != step.stage.buffers:
                while len(bindings) > stage.first_scratch:
                    del slots[bindings.pop()]
                for buffer in stage.buffers[len(bindings) :]:
                    bindings.append(number := next(fresh))
                    slots[number] = Slot(replace(buffer, name=f"{buffer.name}_{number}"), "workspace")
            steps.append(replace(step, stage=stage, bindings=tuple(bindings)))
        numbers = {old: new for new, old in enumerate(slots)}

        def renumbered(used: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(numbers[each] for each in used)

        steps = [replace(x, bindings=renumbered(x.bindings), edge=renumbered(x.edge)) for x in steps]
        return Plan(tuple(slots.values()), tuple(steps))

    @property
    def microseconds(self) -> float:
        """The modelled time."""
        return sum(launch.microseconds for step in self.steps for launch in step.stage.launches)
