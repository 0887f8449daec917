"""Decides how each launch of a plan overlaps its neighbours, by programmatic dependent launch.

A plan's first launch is an ordinary one, so the caller's work has ended before any of the plan's starts. An
array that the plan never writes can therefore be read at any time. A user's kernel or an outside function
keeps no such promise, so nothing overlaps with one.
"""

from dataclasses import dataclass
from math import ceil

from pysuper.codegen.kernel import expected_block_size
from pysuper.devices import Device
from pysuper.ir.plan import Launch, Overlap, Plan, Stage, Step


@dataclass(frozen=True)
class Placement:
    """What a stage's kernels may assume about their place in a plan. It holds for every use of the stage."""

    opens: bool = False  # its first launch must be an ordinary one
    overlaps: tuple[Overlap, ...] = ()  # one for each launch


def placements(plan: Plan, device: Device) -> dict[Stage, Placement]:
    if not device.architecture.dependent_launch:
        return {step.stage: Placement(False, (Overlap(),) * len(step.stage.launches)) for step in plan.steps}
    order = [(step, number) for step in plan.steps for number in range(len(step.stage.launches))]
    own = [None if _is_external(step) else step.stage.launches[number] for step, number in order]
    unwritten, found = _unwritten(plan), dict[tuple[Stage, int], Overlap]()
    for (step, number), before, launch, after in zip(
        order, [None, *own], own, [*own[1:], None], strict=False
    ):
        early = frozenset(
            each for each, slot in enumerate(step.bindings) if slot in unwritten and before and launch
        )
        releases = bool(launch and after and _fit_together([launch, after], device))
        known = found.get((step.stage, number), Overlap(early, releases))
        found[step.stage, number] = Overlap(early & known.early_buffers, releases and known.releases)
    return {
        stage: Placement(
            opens=bool(order) and stage is order[0][0].stage,
            overlaps=tuple(found[stage, number] for number in range(len(stage.launches))),
        )
        for stage in (step.stage for step in plan.steps)
    }


def _is_external(step: Step) -> bool:
    return bool(step.composite and step.composite.external)


def _unwritten(plan: Plan) -> set[int]:
    given = {number for number, slot in enumerate(plan.slots) if slot.role in ("input", "constant")}
    return given - {slot.same_as for slot in plan.slots}


def _fit_together(launches: list[Launch], device: Device) -> bool:
    """Whether an SM holds its share of each. Else waiting blocks would crowd onto the SMs that are free."""
    shares = [ceil(_grid(each) / device.sms) for each in launches]
    sizes = [expected_block_size(each, device) for each in launches]
    architecture = device.architecture

    def total(resource: str) -> int:
        return sum(share * getattr(size, resource) for share, size in zip(shares, sizes, strict=True))

    return (
        sum(shares) <= architecture.blocks_per_sm
        and total("threads") <= device.threads_per_sm
        and total("registers") <= architecture.registers_per_sm
        and total("shared_bytes") <= device.shared_per_sm
    )


def _grid(launch: Launch) -> int:
    return launch.programs[0].schedule.blocks or sum(program.work_items for program in launch.programs)
