"""Runs the independent parts of a program side by side, in shared launches.

An optimizer's step has a part for each of hundreds of tensors, and few of them would fill a GPU. Each part is
planned by itself, and equal ones only once. Then the first stages of all the parts become one stage, whose
launch has all their block programs, and so do the second. `verify/members.py` checks such a stage.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from pysuper.codegen.errors import Reason
from pysuper.driver.bounded_search import BoundedSearch
from pysuper.driver.options import Options
from pysuper.driver.steering import FixedSizes
from pysuper.graph import Graph
from pysuper.ir._core import BlockProgram, KernelGraph
from pysuper.ir.plan import Launch, Plan, Stage, Step
from pysuper.ir.records import Buffer, Composite
from pysuper.ir.reference import live_nodes
from pysuper.ir.traverse import nodes_of

FEW_OUTPUTS = 16  # so many fit one piece of the search
MOST_BUFFERS = 512  # of a launch, whose parameters may take 4 KiB
SHARING = "run independent parts side by side"
PEAKS = ("registers", "shared_bytes", "round_trips", "latency")  # the counts and pipes that do not add up


def independent_parts(graph: Graph) -> list[Composite]:
    """None, unless they are worth planning apart. Parts may share what follows from single numbers."""
    kn = graph.kn
    if len(kn.outputs) <= FEW_OUTPUTS or graph.composites or graph.dims:
        return []
    nodes = live_nodes(kn)
    if any(node.kind == "contract" for node in nodes.values()):
        return []
    tables, leaders = {node.args[0] for node in nodes.values() if node.kind == "update"}, dict[int, int]()

    def leader(id: int) -> int:
        while leaders[id] != id:
            id = leaders[id]
        return id

    for id, node in nodes.items():
        is_shared = node.kind in ("map", "view", "scalar", "iota") or (
            not node.args and math.prod(node.shape) == 1
        )
        joined = {leader(arg) for arg in node.args if arg in leaders}
        if joined or id in tables or not is_shared:
            leaders |= dict.fromkeys([id, *joined], min(joined, default=id))
    inputs, outputs = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for id in (each for each in kn.inputs if each in leaders):
        inputs[leader(id)].append(id)
    for id in (each for each in dict.fromkeys(kn.outputs) if each in leaders):
        outputs[leader(id)].append(id)
    is_plain = all(nodes[id].args for own in outputs.values() for id in own)
    parts = [Composite(f"part {first}", tuple(inputs[first]), tuple(own)) for first, own in outputs.items()]
    return parts if len(parts) > 1 and is_plain else []


class SideBySideSearch(BoundedSearch):
    """To the engine the parts are composites, so it fuses nothing across them."""

    def __init__(self, graph: Graph, parts: Sequence[Composite], options: Options) -> None:
        super().__init__(replace(graph, composites=tuple(parts)), options)
        self._overhead = options.device.launch_microseconds
        self._shared: dict[object, Stage] = {}  # by its members and how they are bound
        self._with_warps: dict[tuple[Stage, int], Stage] = {}

    def best(self) -> Plan | None:
        if not (plan := super().best()):
            return None
        shared = replace(plan, steps=tuple(self._side_by_side(plan)))
        return shared if self.fits(shared) else _without_parts(plan)

    def unfused(self) -> Plan:
        return _without_parts(super().unfused())

    def reject(self, stage: Stage, reason: Reason, excess: float = 1) -> None:
        for member in dict(stage.members) or [stage]:
            super().reject(member, reason, excess)

    def counterpart(self, stage: Stage) -> Plan | None:
        return None

    def neighbours(self, stage: Stage) -> list[Stage]:
        return [] if stage.members else super().neighbours(stage)

    def resized(self, stage: Stage, launch: int, sizes: FixedSizes) -> Stage | None:
        return None if stage.members else super().resized(stage, launch, sizes)

    def _side_by_side(self, plan: Plan) -> Iterator[Step]:
        parts = defaultdict(list)
        for step in plan.steps:
            parts[step.composite and step.composite.name].append(replace(step, composite=None))
        for steps in itertools.zip_longest(*parts.values()):
            yield from (step for step in steps if step and not _can_share(step.stage))
            sharing = [step for step in steps if step and _can_share(step.stage)]
            for group in self._groups(sharing) if sharing else ():
                yield self._joined(group, plan) if len(group) > 1 else group[0]

    def _groups(self, steps: Sequence[Step]) -> Iterator[list[Step]]:
        """The programs of a launch need equal numbers of warps, so all try to take those of the costliest."""
        warps = _warps(max((step.stage for step in steps), key=lambda each: each.launches[0].microseconds))
        alike = defaultdict(list)
        for step in steps:
            if (key := (step.stage, warps)) not in self._with_warps:
                other = _warps(step.stage) != warps and self.resized(step.stage, 0, FixedSizes(warps=warps))
                self._with_warps[key] = other if other and _can_share(other) else step.stage
            alike[_warps(self._with_warps[key])].append(replace(step, stage=self._with_warps[key]))
        for own in alike.values():
            group, slots = list[Step](), set[int]()
            for step in own:
                if group and len(slots.union(step.bindings)) > MOST_BUFFERS:
                    yield group
                    group, slots = [], set()
                group.append(step)
                slots.update(step.bindings)
            yield group

    def _joined(self, steps: Sequence[Step], plan: Plan) -> Step:
        reads = {slot: node for step in steps for slot, node in zip(step.bindings, step.reads, strict=False)}
        bindings = (*reads, *(slot for step in steps for slot in step.bindings[len(step.reads) :]))
        numbers = {slot: number for number, slot in enumerate(bindings)}
        members = tuple((step.stage, tuple(numbers[slot] for slot in step.bindings)) for step in steps)
        if members not in self._shared:
            buffers = tuple(plan.slots[slot].buffer for slot in bindings)
            launch = self._launch(members, buffers)
            rewrites = dict.fromkeys([*(each for step in steps for each in step.stage.rewrites), SHARING])
            self._shared[members] = Stage(
                _union(members), buffers, (launch,), tuple(rewrites), members=members
            )
        makes = tuple(node for step in steps for node in step.makes)
        return Step(self._shared[members], bindings, reads=tuple(reads.values()), makes=makes)

    def _launch(self, members: Sequence[tuple[Stage, Sequence[int]]], buffers: Sequence[Buffer]) -> Launch:
        programs = [
            _rebound(each, numbers, buffers) for x, numbers in members for each in x.launches[0].programs
        ]
        launches = [stage.launches[0] for stage, _ in members]
        pipes, counts = _total(launches, lambda each: each.pipes), _total(launches, lambda each: each.counts)
        microseconds = max(self._overhead + max(pipes.values()), *(each.microseconds for each in launches))
        return Launch(tuple(programs), microseconds, pipes, counts)


def _without_parts(plan: Plan) -> Plan:
    return replace(plan, steps=tuple(replace(step, composite=None) for step in plan.steps))


def _warps(stage: Stage) -> int:
    return stage.launches[0].programs[0].warps


def _can_share(stage: Stage) -> bool:
    return (
        len(stage.launches) == 1
        and len(stage.buffers) == stage.first_scratch
        and all(
            (each.cluster, each.schedule.kind) == (1, "plain")
            and "tma" not in {*(x.copy.method for x in each.values), *(x.copy.method for x in each.stores)}
            for each in stage.launches[0].programs
        )
    )


def _union(members: Sequence[tuple[Stage, Sequence[int]]]) -> KernelGraph:
    """Each member comes with the numbers that its buffers now have."""
    graph, inputs = KernelGraph(), dict[int, int]()
    for stage, numbers in members:
        for id, number in zip(stage.graph.inputs, numbers, strict=False):
            if number not in inputs:
                inputs[number] = graph.add(stage.graph.node(id))
    for stage, numbers in members:
        ids = {id: inputs[number] for id, number in zip(stage.graph.inputs, numbers, strict=False)}
        for id, node in enumerate(nodes_of(stage.graph)):
            if id not in ids:
                ids[id] = graph.add(replace(node, args=tuple(ids[arg] for arg in node.args)))
        for id, layout in zip(stage.graph.outputs, stage.graph.output_buffers, strict=True):
            graph.mark_output(ids[id], layout)
    return graph


def _rebound(program: BlockProgram, numbers: Sequence[int], buffers: Sequence[Buffer]) -> BlockProgram:
    return program.replace(
        buffers=buffers,
        values=[
            replace(each, buffer=numbers[each.buffer]) if each.buffer >= 0 else each
            for each in program.values
        ],
        stores=[replace(each, buffer=numbers[each.buffer]) for each in program.stores],
    )


def _total(launches: Sequence[Launch], figures: Callable[[Launch], Mapping[str, float]]) -> dict[str, float]:
    return {
        name: (max if name in PEAKS else sum)(figures(each)[name] for each in launches)
        for name in figures(launches[0])
    }
