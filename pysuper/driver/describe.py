"""Puts plans into the words and figures of a report."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pysuper.driver.compilation import Candidate, entry_name, first_steps
from pysuper.driver.limits import Limits, Work
from pysuper.graph import Graph
from pysuper.ir.plan import Launch, Plan, Stage, Step
from pysuper.report import LaunchReport, Report, RunnerUp, counted

PIPES = {
    "memory": "device memory",
    "l2": "L2 traffic",
    "shared": "shared memory",
    "issue": "issuing instructions",
    "tensor": "the tensor cores",
    "float32": "float32 arithmetic",
    "integer": "integer arithmetic and comparisons",
    "special": "special functions and conversions",
    "latency": "waiting on loads",
}


def launches_of(plan: Plan) -> list[Launch]:
    return [launch for step in plan.steps for launch in step.stage.launches]


def traffic(plan: Plan) -> float:
    return sum(launch.counts.get("footprint_bytes", 0) for launch in launches_of(plan))


def signature(graph: Graph) -> str:
    def described(dtype: str, shape: Sequence[object]) -> str:
        return f"{dtype}[{','.join(map(str, shape))}]"

    inputs = [
        f"{each.name}={described(each.dtype, each.sizes or each.shape)}"
        for each in graph.input_buffers
        if not each.dim
    ]
    outputs = [described(each.dtype, each.sizes or each.shape) for each in graph.output_buffers]
    return f"{graph.name}({', '.join(inputs)}) -> {', '.join(outputs)}"


def steps(plan: Plan) -> list[str]:
    return list(dict.fromkeys(rewrite for step in plan.steps for rewrite in step.stage.rewrites))


def sizes(plan: Plan) -> tuple[tuple[str, int, int], ...]:
    """Equal for two plans only if they have the same block programs."""
    launches = [launch for step in first_steps(plan) for launch in step.stage.launches]
    return tuple((str(each), each.warps, each.stages) for launch in launches for each in launch.programs)


def stage(stage: Stage) -> str:
    launches = sorted(stage.launches, key=lambda launch: launch.microseconds)
    return shape(launches[-1]) if launches else "an empty stage"


def shape(launch: Launch) -> str:
    """Such as "128 blocks of 2 warps (n=2), tile m=16 n=32 k=64, 3 deep"."""
    programs = launch.programs
    first = programs[0]
    spread = " ".join(f"{axis.name}={axis.warps}" for axis in first.axes if axis.warps > 1)
    parts = [
        f"{counted(sum(each.work_items for each in programs), 'block')} of {counted(first.warps, 'warp')}"
        + f" ({spread})" * bool(spread),
        f"tile {' '.join(f'{axis.name}={axis.tile}' for axis in first.axes if axis.tile > 1) or 1}",
    ]
    return ", ".join(
        parts + [f"{first.stages} deep"] * (first.stages > 1) + ["by warpgroups"] * first.warpgroups
    )


def launch_reports(candidate: Candidate, name: str, limits: Limits) -> list[LaunchReport]:
    """Kernels are numbered as in an export."""
    plan, executable = candidate.plan, candidate.executable
    numbers = {binary: number for number, binary in enumerate(executable.binaries)}
    return [
        LaunchReport(
            entry=call.origin.external.symbol
            if call.origin.external
            else entry_name(name, numbers[call.binary]),
            grid=(call.binary.kernel.grid, 1, 1),
            block=(call.binary.kernel.threads, 1, 1),
            registers=call.binary.resources.registers,
            shared_bytes=call.binary.kernel.shared_bytes + call.binary.resources.static_shared,
            local_bytes=call.binary.resources.local_bytes,
            modelled_microseconds=launch.microseconds,
            bound_by=max(launch.pipes, key=launch.pipes.__getitem__, default=""),
            shape=f"by {call.origin.external.compiler}" if call.origin.external else shape(launch),
            steps=() if call.origin.external else step.stage.rewrites,
            programs=() if call.origin.external else _listings(launch, step, plan),
            limit_microseconds=sum(each.microseconds for each in works),
            useful_flops=sum(each.useful_flops for each in works),
            issued_flops=sum(each.issued_flops for each in works),
        )
        for (step, launch, works), call in zip(
            reported_launches(plan, limits), executable.launches, strict=True
        )
    ]


def kernels_of(candidate: Candidate) -> dict[int, tuple[Stage, int]]:
    """The stage and the launch of each kernel that the search sized, by the number that ends its name."""
    searched = {call.binary for call in candidate.executable.calls if not call.origin.external}
    places = {
        binary: (stage, at)
        for stage, lowered in candidate.stages.items()
        for at, binary in enumerate(lowered.binaries)
        if binary in searched and not stage.by_hand
    }
    return {n: places[binary] for n, binary in enumerate(candidate.executable.binaries) if binary in places}


def reported_launches(plan: Plan, limits: Limits) -> list[tuple[Step, Launch, list[Work]]]:
    """Outside code is one launch, taken to last as long as the kernels of its definition."""
    found: list[tuple[Step, Launch, list[Work]]] = []
    for step in plan.steps:
        is_external = step.composite and step.composite.external
        for launch, work in zip(step.stage.launches, limits.of_stage(step.stage), strict=True):
            works = [work]
            if is_external and found and found[-1][0].composite is step.composite:
                _, before, earlier = found.pop()
                launch, works = (
                    replace(launch, microseconds=launch.microseconds + before.microseconds),
                    earlier + works,
                )
            found.append((step, launch, works))
    return found


def _listings(launch: Launch, step: Step, plan: Plan) -> tuple[str, ...]:
    """With the names that the buffers have in the whole program."""
    buffers = [plan.slots[slot].buffer for slot in step.bindings]
    return tuple(str(program.replace(buffers=buffers)) for program in launch.programs)


def verification(candidate: Candidate, name: str) -> list[str]:
    """What the verifier showed of each stage, after the names of its kernels if there are several."""
    stages = [each for each in candidate.stages.values() if each.binaries]
    if len(stages) == 1:
        return [stages[0].evidence]
    entries = (entry_name(name, number) for number in itertools.count())
    return [f"{' and '.join(next(entries) for _ in each.binaries)}: {each.evidence}" for each in stages]


def runners_up(rivals: Sequence[Plan], winner: Plan) -> dict[RunnerUp, Plan]:
    """By the model, best first. Of those that differ from the winner in the same words, only the best."""
    found: dict[str, tuple[RunnerUp, Plan]] = {}
    for rival in sorted(rivals, key=lambda each: each.microseconds):
        difference = _outline(rival).against(_outline(winner))
        described = RunnerUp(difference, rival.microseconds, "modelled", _modelled_cause(rival, winner))
        found.setdefault(difference, (described, rival))
    return dict(found.values())


@dataclass(frozen=True)
class Outline:
    """What tells a candidate from its rivals."""

    steps: Sequence[str]
    shapes: dict[str, float]  # of its launches, with their modelled microseconds

    @classmethod
    def of(cls, report: Report) -> "Outline":
        return cls(report.steps, {each.shape: each.modelled_microseconds for each in report.launches})

    def against(self, other: "Outline") -> str:
        changes = [f"with '{step}'" for step in self.steps if step not in other.steps][:1]
        changes += [f"without '{step}'" for step in other.steps if step not in self.steps][:1]
        own = [shape for shape in self.shapes if shape not in other.shapes] or list(self.shapes)
        return ", ".join(changes + sorted(own, key=self.shapes.__getitem__)[-1:])


def _outline(plan: Plan) -> Outline:
    return Outline(steps(plan), {shape(each): each.microseconds for each in launches_of(plan)})


def _modelled_cause(rival: Plan, winner: Plan) -> str:
    extra = len(launches_of(rival)) - len(launches_of(winner))
    if extra > 0:
        return f"it takes {counted(extra, 'more launch', 'more launches')}"
    mine, theirs = _pipes(rival), _pipes(winner)
    if rival.microseconds < winner.microseconds:
        if mine["memory"] > 1.02 * theirs["memory"]:
            return f"it gains too little for {mine['memory'] / theirs['memory']:.2f} times the memory traffic"
        return "it gains less than the model's error"
    worse = [pipe for pipe in mine if mine[pipe] > 1.02 * theirs.get(pipe, 0)]
    if not worse:
        return "it is no better on any count"
    pipe = max(worse, key=lambda each: mine[each] ** 2 - theirs.get(each, 0) ** 2)  # a busy pipe matters more
    return f"it needs {mine[pipe]:.1f} us for {PIPES.get(pipe, pipe)}, against {theirs.get(pipe, 0):.1f}"


def _pipes(plan: Plan) -> dict[str, float]:
    totals: dict[str, float] = {}
    for launch in launches_of(plan):
        for pipe, microseconds in launch.pipes.items():
            totals[pipe] = totals.get(pipe, 0) + microseconds
    return totals
