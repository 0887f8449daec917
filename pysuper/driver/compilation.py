"""Turns a plan into an Executable.

Each Stage is verified once, in whatever plan, and compiled once for each way that it overlaps its neighbours.
"""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from pysuper import codegen, verify
from pysuper.codegen.errors import Reason, reason_for
from pysuper.devices import Device
from pysuper.driver.linking import Linker
from pysuper.driver.overlap import Placement, placements
from pysuper.driver.progress import Progress
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.ir._core import KernelGraph
from pysuper.ir.kernel import Kernel
from pysuper.ir.plan import Plan, Stage, Step
from pysuper.ir.specs import numpy_dtype
from pysuper.runtime import nvrtc
from pysuper.runtime.executable import Binary, Executable
from pysuper.support.identifiers import identifier


class Refused(Error):
    """A stage cannot be used. `reason` and `excess` are for the search, and `message` for the user."""

    def __init__(self, stage: Stage, reason: Reason, by: str, message: object, excess: float = 1) -> None:
        super().__init__(f"refused by the {by}: {message}")
        self.stage, self.by, self.message = stage, by, str(message)
        self.reason, self.excess = reason, excess


@dataclass(frozen=True)
class LoweredStage:
    evidence: str  # what the verifier showed
    binaries: tuple[Binary, ...]  # one for each launch


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    stages: dict[Stage, LoweredStage]
    executable: Executable


class Lowering:
    def __init__(
        self, graph: Graph, examples: Sequence[np.ndarray | None], device: Device, progress: Progress
    ) -> None:
        self._graph, self._examples, self._device, self._progress = graph, examples, device, progress
        self._exact = codegen.needs_exact_intermediates(graph.kn)
        self._linker = Linker(graph, device)
        self._evidence: dict[Stage, str] = {}
        self._pending: dict[tuple[Stage, Placement], list[Future[Binary]]] = {}
        self._compilers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))

    def start(self, plan: Plan) -> None:
        """Verifies and generates each new stage, and leaves it compiling. Raises Refused."""
        steps, first_kernel = first_steps(plan), 0
        known = dict(enumerate(self._examples)) | _constants(self._graph.kn, plan)
        placed = placements(plan, self._device)
        for number, step in enumerate(steps, 1):
            which, placement = f"stage {number} of {len(steps)}", placed[step.stage]
            if step.stage not in self._evidence:
                self._evidence[step.stage] = self._verify(step, known, which, verify.effort_for(len(steps)))
            if (step.stage, placement) not in self._pending:
                kernels = self._generate(step, plan, placement, first_kernel, which)
                self._pending[step.stage, placement] = [
                    self._compilers.submit(_compile, each) for each in kernels
                ]
            first_kernel += len(step.stage.launches)

    def lower(self, plan: Plan) -> Candidate:
        """Raises Refused for the first stage that fails."""
        with self._progress.phase("verify", "verifying the plan"):
            try:
                verify.check_plan(self._graph.kn, plan)
            except verify.Rejected as error:
                raise Refused(costliest_stage(plan), reason_for(error.what), "verifier", error) from error
        self.start(plan)
        with self._progress.phase("compile", "compiling"):
            stages = {
                stage: self._compiled(stage, placement)
                for stage, placement in placements(plan, self._device).items()
            }
        return Candidate(plan, stages, self._link(plan, stages, _constants(self._graph.kn, plan)))

    def _verify(self, step: Step, known: dict[int, np.ndarray | None], which: str, effort: float) -> str:
        examples = [known.get(slot) for slot in step.bindings[: len(step.stage.graph.inputs)]]
        check = verify.check_members if step.stage.members else verify.check_stage
        with self._progress.phase("verify", f"verifying {which}"):
            try:
                return check(step.stage, examples, effort).summary
            except verify.Rejected as error:
                raise Refused(step.stage, reason_for(error.what), "verifier", error) from error

    def _generate(
        self, step: Step, plan: Plan, placement: Placement, first_kernel: int, which: str
    ) -> list[Kernel]:
        names = [plan.slots[slot].buffer.name for slot in step.bindings]
        kernels = []
        with self._progress.phase("generate", f"generating {which}"):
            for number, launch in enumerate(step.stage.launches):
                entry = entry_name(self._graph.name, first_kernel + number)
                try:
                    kernels.append(
                        codegen.generate(
                            launch,
                            entry,
                            self._device,
                            names=names,
                            exact=self._exact,
                            stage=step.stage,
                            follows=number > 0 or not placement.opens,
                            overlap=placement.overlaps[number],
                        )
                    )
                except codegen.Unsupported as error:
                    raise Refused(step.stage, error.reason, "generator", error, error.excess) from error
        return kernels

    def _compiled(self, stage: Stage, placement: Placement) -> LoweredStage:
        evidence, binaries = self._evidence[stage], self._pending[stage, placement]
        try:
            return LoweredStage(evidence, tuple(each.result() for each in binaries))
        except nvrtc.CompileError as error:
            raise Refused(stage, "schedule", "compiler", error) from error

    def _link(
        self, plan: Plan, stages: dict[Stage, LoweredStage], constants: dict[int, np.ndarray]
    ) -> Executable:
        calls = self._linker.calls(plan, {stage: each.binaries for stage, each in stages.items()})
        prelude = codegen.prelude([binary.kernel for each in stages.values() for binary in each.binaries])
        # A target with a suffix includes the one without.
        arch = max((call.binary.kernel.arch for call in calls), default=self._device.arch)
        return Executable(arch, prelude, plan.slots, constants, calls)


def entry_name(program: str, number: int) -> str:
    return f"{identifier(program).rstrip('_')}_{number}"


def check_registers(candidate: Candidate) -> None:
    """Raises Refused if a searched kernel keeps anything in local memory, or cannot overlap its `wgmma`s."""
    for stage, lowered in candidate.stages.items():
        for binary in lowered.binaries:
            if (spilled := binary.resources.local_bytes) and not stage.by_hand:
                raise Refused(
                    stage, "registers", "compiler", f"{spilled} bytes a thread spill to local memory"
                )
            if binary.resources.serializes_wgmma:
                raise Refused(
                    stage, "registers", "compiler", "its wgmma instructions would run one at a time"
                )


def first_steps(plan: Plan) -> list[Step]:
    """The first use of each distinct stage, in order."""
    first: dict[Stage, Step] = {}
    for step in plan.steps:
        first.setdefault(step.stage, step)
    return list(first.values())


def costliest_stage(plan: Plan) -> Stage:
    stages = [step.stage for step in plan.steps]
    return max(stages, key=lambda stage: sum(launch.microseconds for launch in stage.launches))


def _compile(kernel: Kernel) -> Binary:
    prelude = codegen.prelude([kernel])
    return Binary(kernel, prelude, nvrtc.compile_cuda(prelude + kernel.source, kernel.arch))


def _constants(graph: KernelGraph, plan: Plan) -> dict[int, np.ndarray]:
    nodes = {
        number: graph.node(slot.node) for number, slot in enumerate(plan.slots) if slot.role == "constant"
    }
    return {
        number: np.frombuffer(node.data or b"", numpy_dtype(node.dtype)).reshape(node.shape)
        for number, node in nodes.items()
    }
