"""One search, from a graph to results."""

from collections.abc import Iterator, Sequence
from typing import Any

from pysuper._search import Search
from pysuper.arrays import to_host
from pysuper.driver import describe, samples
from pysuper.driver.checking import Checker
from pysuper.driver.contest import Contest
from pysuper.driver.lowering import Candidate
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.graph import Graph
from pysuper.plan import Plan
from pysuper.records import Buffer
from pysuper.report import Report, RunnerUp, Timing
from pysuper.result import Result
from pysuper.runtime.arguments import check_values
from pysuper.runtime.runner import Runner
from pysuper.runtime.simulator import Simulator

SCHEDULES_TO_EXPLAIN = 500  # runners-up that will not be measured are not worth a longer search


class Run:
    def __init__(
        self, graph: Graph, examples: Sequence[Any], options: Options, progress: Progress | None = None
    ) -> None:
        self._graph, self._options, self._progress = graph, options, progress or Progress()
        buffers = _input_buffers(graph)
        values = samples.values_of(examples, len(buffers))
        if options.ref_input is not None:
            check_values(f"ref_input of {graph.name}", buffers, options.ref_input)
        given = values if options.ref_input is None else [to_host(each) for each in options.ref_input]
        self._inputs = samples.filled(buffers, given)
        self._search = start_search(graph, options)
        self._progress.on_interrupt(self._search.stop)
        checker = Checker(graph.kn, self._inputs, _runner(options))
        self._contest = Contest(graph, values, options.device, self._search, checker, self._progress)
        self._measured: dict[Plan, float] = {}

    def best(self) -> Result:
        """The model's choice, or with a GPU the fastest of the best few."""
        contest = self._contest
        winner, unfused = contest.winner(), contest.unfused()
        if not self._options.measure:
            rivals = list(contest.rival_plans(winner.plan, SCHEDULES_TO_EXPLAIN))
            return self._result(winner, unfused, describe.runners_up(rivals, winner.plan))
        finalists = [
            winner,
            *filter(None, map(contest.attempt, [*contest.rival_plans(winner.plan), unfused])),
        ]
        winner, *losers = sorted(finalists, key=self._measure)
        runners_up = [
            RunnerUp(
                describe.difference(each.plan, winner.plan),
                *self._time(each.plan),
                "it was slower on the GPU",
            )
            for each in losers
        ]
        return self._result(winner, unfused, runners_up)

    def finalists(self) -> Iterator[Result]:
        """The model's choice, then each rival that passes: all that a GPU might choose."""
        contest = self._contest
        winner, unfused = contest.winner(), contest.unfused()
        yield self._result(winner, unfused, [])
        for plan in [*contest.rival_plans(winner.plan), unfused]:
            if candidate := contest.attempt(plan):
                yield self._result(candidate, unfused, [])

    def build(self, plan: Plan) -> Result:
        """A result from any plan for this graph. It is verified and checked like any other."""
        return self._result(self._contest.admit(plan, may_spill=True), self._contest.unfused(), [])

    def _measure(self, candidate: Candidate) -> float:
        from pysuper.runtime.timing import measure

        with self._progress.phase("measure", "timing on the GPU"):
            self._measured[candidate.plan] = measure(candidate.executable, self._inputs)
        return self._measured[candidate.plan]

    def _time(self, plan: Plan) -> tuple[float, Timing]:
        return (
            (self._measured[plan], "measured") if plan in self._measured else (plan.microseconds, "modelled")
        )

    def _result(self, candidate: Candidate, unfused: Plan, runners_up: list[RunnerUp]) -> Result:
        graph, device, budget, plan = self._graph, self._options.device, self._options.budget, candidate.plan
        microseconds, timing = self._time(plan)
        unfused_microseconds, unfused_timing = self._time(unfused)
        report = Report(
            name=graph.name,
            signature=describe.signature(graph),
            target=device.name,
            arch=device.arch,
            timing=timing,
            microseconds=microseconds,
            unfused_microseconds=unfused_microseconds,
            unfused_timing=unfused_timing,
            unfused_launches=len(describe.launches_of(unfused)),
            limit=describe.limit(graph.kn, plan, device),
            steps=describe.steps(plan),
            verification=[self._contest.checks[plan], *describe.verification(candidate, graph.name)],
            launches=describe.launch_reports(candidate, graph.name),
            runners_up=runners_up,
            rejections=list(self._contest.rejections),
            search_seconds=self._search.seconds,
            schedules=self._search.schedules,
            stopped_early=self._progress.interrupted
            or (budget is not None and self._search.seconds >= budget),
            seconds=dict(self._progress.seconds),
        )
        return Result(candidate.executable, report, returns_tuple=graph.returns_tuple)


def start_search(graph: Graph, options: Options) -> Search:
    return Search(graph.kn, options.device, allow_tf32=options.allow_tf32, budget=options.budget)


def _input_buffers(graph: Graph) -> list[Buffer]:
    return [
        Buffer(name, each.dtype, each.shape, each.strides, each.alignment)
        for name, each in graph.inputs.items()
    ]


def _runner(options: Options) -> Runner:
    if not options.measure:
        return Simulator()
    from pysuper.runtime.gpu import GpuRunner

    return GpuRunner()
