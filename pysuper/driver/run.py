"""One search, from a graph to results."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pysuper.driver import describe, samples
from pysuper.driver.advice import Case, advice
from pysuper.driver.autotune.successive_halving import autotuning
from pysuper.driver.bounded_search import BoundedSearch, WorkspaceError
from pysuper.driver.compilation import Candidate, Refused
from pysuper.driver.fixing import with_fixed_sizes
from pysuper.driver.forms import cheapest_form
from pysuper.driver.limits import Limits
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.driver.selection import Selector
from pysuper.driver.side_by_side import SideBySideSearch, independent_parts
from pysuper.driver.simulation_check import Checker
from pysuper.driver.steering import check_runner_up
from pysuper.errors import Error
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir.plan import Plan
from pysuper.report import Report, RunnerUp
from pysuper.result import Finalists, Result
from pysuper.runtime import sparse
from pysuper.verify.expansions import check_expansions

SCHEDULES_TO_EXPLAIN = 500  # runners-up that will not be measured are not worth a longer search
LONG_SEARCH = 900  # schedules in all, after which one such runner-up is enough
NEIGHBOURS_AT_ONCE = 4
TUNING_SECONDS = 10  # without a budget, no neighbour is started later than this into the call
SEARCH_SHARE = 0.5  # of the budget that is left when a search begins; the rest is to verify and compile
LEAST_SEARCH_SECONDS = 1  # unless the budget is less: a hurried plan has more stages to verify
NEIGHBOURS_SHARE = 0.75  # of a budget, after which only the final round is timed


class Run:
    def __init__(
        self,
        graph: Graph,
        examples: Sequence[Any],
        options: Options,
        progress: Progress | None = None,
        *,
        shown: Sequence[str] = (),
    ) -> None:
        """`shown` is what earlier checks showed of the graph, for the report."""
        if isinstance(graph, DynamicGraph):
            raise Error(f"{graph.name} has Dims, so it takes several searches; use `optimize` or `finalists`")
        self._graph, self._options, self._progress = graph, options, progress or Progress()
        self._shown, self._limits = shown, Limits(options.device, options.allow_tf32)
        self._progress.set_budget(options.budget)
        for number, output in enumerate(graph.outputs):
            sparse.check_size(f"output {number} of {graph.name}", output.nbytes)
        values = samples.values_of(examples, len(graph.inputs))
        least = min(options.budget or 0, LEAST_SEARCH_SECONDS)
        searching = with_budget(
            options.sharing_pieces(), max(SEARCH_SHARE * self._progress.seconds_left, least)
        )
        typical = samples.typical(graph, examples, options.ref_input)
        self._form = form = cheapest_form(graph, searching, start_search, self._progress, examples=typical)
        self._search, searched = form.search, form.prepared.graph
        self._about_data = list(form.prepared.notes)
        if searched is not form.graph:
            with self._progress.phase("verify", "checking sorts and scatters"):
                self._about_data += check_expansions(form.graph, options.device.sms)
        checker = Checker(
            searched.kn,
            samples.ragged(graph, samples.filled(graph, values)),
            sample_only=options.measure,
            written=graph.kn,
        )
        self._selector = Selector(searched, values, options.device, self._search, checker, self._progress)
        self._selector.rejections += [*form.rejections, *form.prepared.rejections]
        self._candidates: dict[str, Candidate] = {}  # of each result, by fingerprint

    def prepare(self) -> None:
        """Does now the part of a measured `best` that needs no GPU."""
        _ = self._shortlist

    @functools.cached_property
    def _shortlist(self) -> tuple[Finalists, float]:
        """The first to be measured, and the seconds that are then left for their neighbours."""
        finalists = self.finalists(neighbours=0)
        budget = self._options.budget
        return finalists, (
            TUNING_SECONDS if budget is None else NEIGHBOURS_SHARE * budget
        ) - self._progress.elapsed

    def best(self) -> Result:
        """The model's choice, or with a GPU the fastest of the best few and of their neighbours."""
        steering = self._options.steering
        result = self._fastest() if self._options.measure else self._modelled_best()
        if steering.fix:
            result = self._with_fixed_sizes(result)
        return result.with_report(replace(result.report, steering=steering.described()))

    def finalists(self, neighbours: int = NEIGHBOURS_AT_ONCE) -> Finalists:
        """The model's choice, its rivals, its nearest neighbours and the unfused program, where they pass."""
        selector = self._selector
        winner, unfused = selector.winner(), selector.unfused
        rivals = list(selector.rival_plans(winner.plan))
        others = selector.attempt_all([*rivals, *selector.neighbour_plans(winner.plan)[:neighbours], unfused])
        results = [
            self._result(winner, list(describe.runners_up(rivals, winner.plan))),
            *map(self._result, others),
        ]
        distinct: dict[str, Result] = {}
        for result in results:
            distinct.setdefault(result.executable.fingerprint, result)
        written = next(
            (each.executable.fingerprint for each in (winner, *others) if each.plan is unfused), ""
        )
        return Finalists(
            self._graph, tuple(distinct.values()), distinct.get(written), self._options.allow_tf32
        )

    def build(self, plan: Plan) -> Result:
        """A result from any plan for this graph. It is verified and checked like any other."""
        return self._result(self._selector.admit(plan, may_spill=True))

    def _modelled_best(self) -> Result:
        winner, number = self._selector.winner(), self._options.steering.runner_up
        schedules = max(1, min(SCHEDULES_TO_EXPLAIN, LONG_SEARCH - self._form.schedules))
        rivals = self._selector.rival_plans(winner.plan, schedules, even_late=number > 0)
        runners_up = describe.runners_up(list(rivals), winner.plan)
        check_runner_up(number, len(runners_up))
        if number:
            return self._asked_for(list(runners_up.values())[number - 1], f"runner-up {number}")
        return self._result(winner, list(runners_up))

    def _with_fixed_sizes(self, chosen: Result) -> Result:
        candidate, fix = self._candidates[chosen.executable.fingerprint], self._options.steering.fix
        with self._progress.phase("search", "fixing sizes"):
            plan = with_fixed_sizes(candidate, fix, self._search, self._graph.name)
        result = self._asked_for(plan, "the plan with the fixed sizes")
        if not self._options.measure:
            return result
        with autotuning(self._graph, self._options, self._progress) as halving:
            halving.run_round([result])
            return halving.finish(None, self._selector.rejections)

    def _asked_for(self, plan: Plan, what: str) -> Result:
        try:
            return self.build(plan)
        except Refused as refusal:
            raise Error(f"{what} for {self._graph.name} was {refusal}") from refusal

    def _fastest(self) -> Result:
        finalists, seconds = self._shortlist
        progress = self._progress
        deadline = progress.elapsed + min(seconds, NEIGHBOURS_SHARE * progress.seconds_left)
        with autotuning(self._graph, self._options, progress) as halving:
            leader = halving.run_round(finalists.results)
            tried = {describe.sizes(each.plan) for each in self._candidates.values()}
            while leader and not progress.interrupted and progress.elapsed < deadline:
                nearby = self._selector.neighbour_plans(self._candidates[leader.executable.fingerprint].plan)
                untried = [plan for plan in nearby if describe.sizes(plan) not in tried][:NEIGHBOURS_AT_ONCE]
                if not untried:
                    break
                tried.update(map(describe.sizes, untried))
                leader = halving.run_round(
                    [self._result(each) for each in self._selector.attempt_all(untried)]
                )
            return halving.finish(
                finalists.unfused, self._selector.rejections, self._options.steering.runner_up
            )

    def _result(self, candidate: Candidate, runners_up: Sequence[RunnerUp] = ()) -> Result:
        graph, device, plan, progress = self._graph, self._options.device, candidate.plan, self._progress
        unfused, limit = self._selector.unfused, self._limits.of_plan(plan)
        launches = describe.launch_reports(candidate, graph.name, self._limits)
        cases = [
            Case(report, launch, work)
            for report, (_, launch, (work, *_)) in zip(
                launches, describe.reported_launches(plan, self._limits), strict=True
            )
            if report.programs
        ]
        form = self._form
        report = Report(
            name=graph.name,
            signature=describe.signature(graph),
            target=device.name,
            arch=candidate.executable.arch,
            timing="modelled",
            microseconds=plan.microseconds,
            unfused_microseconds=unfused.microseconds,
            unfused_timing="modelled",
            unfused_launches=len(describe.launches_of(unfused)),
            modelled_bytes=describe.traffic(plan),
            unfused_bytes=describe.traffic(unfused),
            limit=limit,
            issued_flops=sum(each.issued_flops for each in launches),
            workspace_bytes=candidate.executable.workspace.nbytes,
            advice=advice(cases, plan, limit, self._options),
            steps=[*form.rewrites, *describe.steps(plan)],
            verification=[
                self._selector.checks[plan],
                *self._about_data,
                *describe.verification(candidate, graph.name),
                *self._shown,
                *(
                    f"the rewrite '{each}' was compared with what it replaces, on a sample"
                    for each in form.rewrites
                ),
            ],
            launches=launches,
            runners_up=list(runners_up),
            rejections=list(self._selector.rejections),
            search_seconds=form.seconds,
            schedules=form.schedules,
            stopped_early=progress.interrupted
            or progress.was_hurried
            or self._search.ran_out
            or form.was_cut_short,
            seconds=dict(self._progress.seconds),
        )
        self._candidates[candidate.executable.fingerprint] = candidate
        return Result(candidate.executable, report, returns_tuple=graph.returns_tuple)


def start_search(graph: Graph, options: Options) -> BoundedSearch:
    """All of `options.budget` is for the search."""
    parts = independent_parts(graph)
    return SideBySideSearch(graph, parts, options) if parts else BoundedSearch(graph, options)


def with_budget(options: Options, seconds: float) -> Options:
    return replace(options, budget=seconds if math.isfinite(seconds) else None)


def modelled_microseconds(graph: Graph, options: Options, examples: Sequence[Any] = ()) -> float:
    typical, progress = samples.typical(graph, examples, None), Progress(lambda _: None)
    options = options.sharing_pieces()
    search = cheapest_form(graph, options, start_search, progress, verifies=False, examples=typical).search
    plan, unfused = search.best(), search.unfused()
    if not plan and not search.fits(unfused):
        raise search.workspace_error()
    return (plan if plan and not search.faster_unfused(plan, unfused) else unfused).microseconds


def worth_searching(graph: Graph, options: Options) -> Graph:
    """The program without its hand-written kernels, unless the model finds those faster."""
    free = replace(graph, composites=tuple(each for each in graph.composites if not each.program))
    if graph.dims or free.composites == graph.composites:
        return graph
    hasty = with_budget(options, math.inf if options.budget is None else options.budget * SEARCH_SHARE / 4)

    def microseconds(each: Graph) -> float:
        try:
            return modelled_microseconds(each, hasty)
        except WorkspaceError:
            return math.inf

    return min(free, graph, key=microseconds)
