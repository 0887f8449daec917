"""Asks the search for plans until one passes every test, and then for its rivals."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pysuper.codegen.errors import Reason
from pysuper.devices import Device
from pysuper.driver import describe
from pysuper.driver.bounded_search import BoundedSearch
from pysuper.driver.compilation import Candidate, Lowering, Refused, check_registers, costliest_stage
from pysuper.driver.progress import Progress
from pysuper.driver.simulation_check import Checker
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.ir.plan import Plan
from pysuper.report import Rejection

REFUSALS_PER_STAGE = 12  # then the search is taken to have nothing better than the fallbacks
# Each rival is what the search answers when the one before is rejected for such a reason.
RIVALS: Sequence[Reason] = ("registers", "schedule", "schedule", "algebra")
MOST_NODES_TO_RECUT = 256  # for the sake of a rival


class Selector:
    def __init__(
        self,
        graph: Graph,
        examples: Sequence[np.ndarray | None],
        device: Device,
        search: BoundedSearch,
        checker: Checker,
        progress: Progress,
    ) -> None:
        self.rejections: list[Rejection] = []
        self.checks: dict[Plan, str] = {}  # what running each accepted plan showed
        self._name, self._search, self._checker, self._progress = graph.name, search, checker, progress
        self._lowering = Lowering(graph, examples, device, progress)
        self._spilling: list[Plan] = []

    def winner(self) -> Candidate:
        """The best candidate that passes. Failing that, one that spills, and then the program as written."""
        if candidate := self._next_candidate():
            return candidate
        if not self.rejections and not self._search.fits(self.unfused):
            with self._progress.phase("search", "finding the least workspace"):
                raise self._search.workspace_error()
        for plan in filter(self._search.fits, self._fallbacks()):
            if candidate := self.attempt(plan, may_spill=True):
                return candidate
        reasons = dict.fromkeys(f"\n  the {each.by}: {each.reason}" for each in self.rejections)
        within = "" if self._search.fits(self.unfused) else " that keeps within max_workspace"
        raise Error(f"every candidate for {self._name}{within} was rejected, by:{''.join(list(reasons)[:4])}")

    def rival_plans(
        self, plan: Plan, most_schedules: float = math.inf, *, even_late: bool = False
    ) -> Iterator[Plan]:
        """The next best plans, which differ more and more from `plan`. Nothing has tested them."""
        _ = self.unfused  # first: a search that runs out of candidates cuts the program into smaller pieces
        if not plan.steps or (not even_late and self._progress.must_hurry()):
            return
        enough = self._search.schedules + most_schedules
        with self._progress.phase("search", "searching"):
            counterpart = self._search.counterpart(costliest_stage(plan))
        if counterpart and self._search.fits(counterpart):
            yield counterpart
        for reason in _rival_reasons(plan):
            if self._search.schedules >= enough or (not even_late and self._progress.must_hurry()):
                return
            self._search.reject(costliest_stage(plan), reason)
            if rival := self._next_plan():
                yield (plan := rival)

    @functools.cached_property
    def unfused(self) -> Plan:
        with self._progress.phase("search", "costing the unfused program"):
            return self._search.unfused()

    def admit(self, plan: Plan, *, may_spill: bool = False) -> Candidate:
        """The plan, verified, compiled and checked. Raises Refused."""
        candidate = self._lowering.lower(plan)
        if not may_spill:
            self._refuse_spills(candidate)
        self._check_workspace(candidate)
        with self._progress.phase("check", "running the compiled kernels"):
            self.checks[plan] = self._checker.check(candidate, self._progress.must_hurry)
        return candidate

    def attempt(self, plan: Plan, *, may_spill: bool = False) -> Candidate | None:
        """As `admit`, but a refusal is reported, and the search is told."""
        try:
            return self.admit(plan, may_spill=may_spill)
        except Refused as refusal:
            self.rejections.append(Rejection(describe.stage(refusal.stage), refusal.by, refusal.message))
            self._search.reject(refusal.stage, refusal.reason, refusal.excess)
            return None

    def attempt_all(self, plans: Sequence[Plan]) -> list[Candidate]:
        """Those that pass, of as many as there is time for. Without a budget they compile side by side."""
        plans, must_hurry = list(filter(self._search.fits, plans)), self._progress.must_hurry
        for plan in plans if math.isinf(self._progress.seconds_left) else ():
            with contextlib.suppress(Refused):  # `attempt` reports it
                if not must_hurry():
                    self._lowering.start(plan)
        attempts = (self.attempt(plan) for plan in plans if not must_hurry())
        return [each for each in attempts if each]

    def neighbour_plans(self, plan: Plan) -> list[Plan]:
        """Plans that differ from it by one step in a stage's tiles, warps or depth, best first."""
        with self._progress.phase("search", "finding neighbours"):
            plans = [
                plan.with_stages({old: new})
                for old in dict.fromkeys(step.stage for step in plan.steps)
                for new in self._search.neighbours(old)
            ]
        return sorted(plans, key=lambda each: each.microseconds)

    def _fallbacks(self) -> Iterator[Plan]:
        spilling = self._spilling[:1]
        yield from (each for each in spilling if not self._search.faster_unfused(each, self.unfused))
        for _ in range(REFUSALS_PER_STAGE):
            yield (refused := self.unfused)
            del self.unfused  # after an overflow of shared memory, the search has a smaller one
            if self.unfused.steps == refused.steps:
                break
        yield from spilling

    def _next_candidate(self) -> Candidate | None:
        may_be_unfused = True
        while plan := self._next_plan():
            if may_be_unfused and self._search.faster_unfused(plan, self.unfused):
                may_be_unfused, candidate = False, self.attempt(self.unfused, may_spill=True)
            else:
                candidate = self.attempt(plan)
            if candidate:
                return candidate
            if len(self.rejections) >= REFUSALS_PER_STAGE * len({step.stage for step in plan.steps}):
                break
            if plan in self._spilling and self._progress.must_hurry():  # it is verified and compiled already
                self._spilling = [plan]
                break
        return None

    def _next_plan(self) -> Plan | None:
        with self._progress.phase("search", "searching"):
            return self._search.best()

    def _check_workspace(self, candidate: Candidate) -> None:
        most, nbytes = self._search.max_workspace, candidate.executable.workspace.nbytes
        if most is not None and nbytes > most:
            stage = costliest_stage(candidate.plan)
            raise Refused(stage, "schedule", "limit on workspace", f"it needs {nbytes:,} bytes")

    def _refuse_spills(self, candidate: Candidate) -> None:
        try:
            check_registers(candidate)
        except Refused:
            self._spilling.append(candidate.plan)
            raise


def _rival_reasons(plan: Plan) -> Sequence[Reason]:
    """A stage without products soon runs out of forms, and the search then cuts the whole program anew."""
    graph = costliest_stage(plan).graph
    multiplies = any(graph.node(id).kind == "contract" for id in range(len(graph)))
    is_large = sum(len(stage.graph) for stage in {step.stage for step in plan.steps}) > MOST_NODES_TO_RECUT
    return RIVALS[:1] if is_large and not multiplies else RIVALS
