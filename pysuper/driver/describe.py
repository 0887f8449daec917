"""Puts plans into the words and figures of a report."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pysuper.devices import Device
from pysuper.driver.compilation import Candidate, entry_name, first_steps
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.plan import Launch, Plan, Stage, Step
from pysuper.report import LaunchReport, Limit, Report, RunnerUp, counted
from pysuper.runtime import memory

PIPES = {
    "memory": "device memory",
    "l2": "L2 traffic",
    "shared": "shared memory",
    "issue": "issuing instructions",
    "tensor": "the tensor cores",
    "float32": "float32 arithmetic",
    "special": "special functions",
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
    return _shape(launches[-1]) if launches else "an empty stage"


def _shape(launch: Launch) -> str:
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


def launch_reports(candidate: Candidate, name: str) -> list[LaunchReport]:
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
            shape=f"by {call.origin.external.compiler}" if call.origin.external else _shape(launch),
            steps=() if call.origin.external else step.stage.rewrites,
            programs=() if call.origin.external else _listings(launch, step, plan),
        )
        for (step, launch), call in zip(_reported_launches(plan), executable.launches, strict=True)
    ]


def _reported_launches(plan: Plan) -> list[tuple[Step, Launch]]:
    """Outside code is one launch, taken to last as long as the kernels of its definition."""
    found: list[tuple[Step, Launch]] = []
    for step in plan.steps:
        for launch in step.stage.launches:
            if (
                step.composite
                and step.composite.external
                and found
                and found[-1][0].composite is step.composite
            ):
                launch = replace(launch, microseconds=launch.microseconds + found.pop()[1].microseconds)
            found.append((step, launch))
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


def runners_up(rivals: Sequence[Plan], winner: Plan) -> list[RunnerUp]:
    """By the model, best first."""
    found = [
        RunnerUp(
            _outline(rival).against(_outline(winner)),
            rival.microseconds,
            "modelled",
            _modelled_cause(rival, winner),
        )
        for rival in sorted(rivals, key=lambda each: each.microseconds)
    ]
    return list({each.difference: each for each in reversed(found)}.values())[::-1]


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
    return Outline(steps(plan), {_shape(each): each.microseconds for each in launches_of(plan)})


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


def limit(graph: KernelGraph, plan: Plan, device: Device) -> Limit:
    """Reading each input and writing each output once, or doing the products at the peak rate.

    Where the plan does less than the function says, as with a gather, a mask or a better order, that counts.
    """
    counts: Counter[str] = Counter()
    for launch in launches_of(plan):
        counts.update(launch.counts)
    buffers = [slot.buffer for slot in plan.slots if slot.role != "workspace"]
    nbytes = sum(
        min(memory.extent(each)[1], math.prod(each.shape) * memory.itemsize(each)) for each in buffers
    )
    nbytes = min(nbytes, counts["footprint_bytes"] or nbytes)
    flops = min(product_flops(graph), counts["tensor_flops"] or math.inf)
    tensor_tflops = device.tensor_tflops * _fastest_rate(plan, device)
    tflops = tensor_tflops if counts["tensor_flops"] else device.float32_tflops
    moving, computing = nbytes / device.memory_gbps / 1e3, flops / tflops / 1e6
    microseconds = device.launch_microseconds + max(moving, computing)
    return Limit(microseconds, "memory" if moving >= computing else "arithmetic", int(nbytes), flops)


def _fastest_rate(plan: Plan, device: Device) -> float:
    """Of the plan's products, as a multiple of the 16-bit peak. Operands of 8 bits have twice that."""
    programs = [program for launch in launches_of(plan) for program in launch.programs]
    used = {(value.instruction, value.unit) for program in programs for value in program.values}
    return max([1, *(row.rate for key, row in device.architecture.mmas.items() if key in used)])


def product_flops(graph: KernelGraph) -> float:
    flops = 0.0
    for node in map(graph.node, range(len(graph))):
        if node.kind == "contract":
            extents = {
                label: extent
                for labels, operand in zip(node.labels, node.args, strict=False)
                for label, extent in zip(labels, graph.node(operand).shape, strict=True)
            }
            flops += 2 * math.prod(extents.values())
    return flops
