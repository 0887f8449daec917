"""Puts plans into the words and figures of a report."""

import math
from collections import Counter

from pysuper._core import CyKNGraph
from pysuper.devices import Device
from pysuper.driver.lowering import Candidate, costliest_stage
from pysuper.graph import Graph
from pysuper.plan import Launch, Plan, Stage
from pysuper.report import LaunchReport, Limit, RunnerUp, Timing
from pysuper.runtime import memory

LAUNCH_MICROSECONDS = 2.0


def launches_of(plan: Plan) -> list[Launch]:
    return [launch for step in plan.steps for launch in step.stage.launches]


def signature(graph: Graph) -> str:
    inputs = ", ".join(f"{name}={each}" for name, each in graph.inputs.items())
    return f"{graph.name}({inputs}) -> {', '.join(map(str, graph.outputs))}"


def steps(plan: Plan) -> list[str]:
    return list(dict.fromkeys(rewrite for step in plan.steps for rewrite in step.stage.rewrites))


def stage(stage: Stage) -> str:
    """Its first block program's shape: "128 x 64 threads, tile (m 16, n 32, k 64), 3 deep"."""
    if not stage.launches:
        return "an empty stage"
    program = stage.launches[0].programs[0]
    tiles = ", ".join(f"{axis.name} {axis.tile}" for axis in program.axes if axis.tile > 1)
    depth = f", {program.stages} deep" if program.stages > 1 else ""
    return f"{program.blocks} x {32 * program.warps} threads, tile ({tiles}){depth}"


def launch_reports(candidate: Candidate) -> list[LaunchReport]:
    return [
        LaunchReport(
            entry=call.binary.kernel.entry,
            grid=(call.binary.kernel.blocks, 1, 1),
            block=(call.binary.kernel.threads, 1, 1),
            registers=call.binary.resources.registers,
            shared_bytes=call.binary.kernel.shared_bytes + call.binary.resources.static_shared,
            local_bytes=call.binary.resources.local_bytes,
            modelled_microseconds=launch.microseconds,
            bound_by=max(launch.pipes, key=launch.pipes.__getitem__, default=""),
            programs=tuple(map(str, launch.programs)),
        )
        for launch, call in zip(launches_of(candidate.plan), candidate.executable.calls, strict=True)
    ]


def runner_up(rival: Plan, winner: Plan, microseconds: float, timing: Timing) -> RunnerUp:
    cause = "it was slower on the GPU" if timing == "measured" else _modelled_cause(rival, winner)
    return RunnerUp(_difference(rival, winner), microseconds, timing, cause)


def _difference(rival: Plan, winner: Plan) -> str:
    mine, theirs = steps(rival), steps(winner)
    changes = [f"with '{step}'" for step in mine if step not in theirs][:1]
    changes += [f"without '{step}'" for step in theirs if step not in mine][:1]
    shared = {step.stage for step in winner.steps}
    own = tuple(step for step in rival.steps if step.stage not in shared) or rival.steps
    return " and ".join(changes) or stage(costliest_stage(Plan(rival.slots, own)))


def _modelled_cause(rival: Plan, winner: Plan) -> str:
    extra = len(launches_of(rival)) - len(launches_of(winner))
    if extra > 0:
        return f"it takes {extra} more launch{'es' * (extra > 1)}"
    mine, theirs = _pipes(rival), _pipes(winner)
    worse = [pipe for pipe in mine if mine[pipe] > 1.02 * theirs.get(pipe, 0)]
    if not worse:
        return "it is no better on any count"
    pipe = max(worse, key=lambda each: mine[each] ** 2 - theirs.get(each, 0) ** 2)  # a busy pipe matters more
    return f"{pipe} takes {mine[pipe]:.1f} us, against {theirs.get(pipe, 0):.1f}"


def _pipes(plan: Plan) -> dict[str, float]:
    totals: dict[str, float] = {}
    for launch in launches_of(plan):
        for pipe, microseconds in launch.pipes.items():
            totals[pipe] = totals.get(pipe, 0) + microseconds
    return totals


def limit(graph: CyKNGraph, plan: Plan, device: Device) -> Limit:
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
    tflops = device.tensor_tflops if counts["tensor_flops"] else device.float32_tflops
    moving, computing = nbytes / device.memory_gbps / 1e3, flops / tflops / 1e6
    microseconds = LAUNCH_MICROSECONDS + max(moving, computing)
    return Limit(microseconds, "memory" if moving >= computing else "arithmetic", int(nbytes), flops)


def product_flops(graph: CyKNGraph) -> float:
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
