"""Finds the fastest right candidate, spending few samples on those that are clearly slow.

A round times every entrant a little, drops those well behind the leader, and times the rest some more. No
candidate has a time until its outputs have been checked.
"""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from pysuper.driver import cache, samples
from pysuper.driver.autotune.measurements import Measurer, Record
from pysuper.driver.describe import Outline
from pysuper.driver.expected import Expectation
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.driver.steering import check_runner_up
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.report import Measurement, Rejection, RunnerUp
from pysuper.result import Result
from pysuper.runtime import hardware

# A round gives this many samples in all to each candidate whose best is within this factor of the leader.
HEAT = ((3, float("inf")), (9, 1.2))
FINAL = (31, 1.03)
PLAIN_SAMPLES = 9


class SuccessiveHalving:
    def __init__(self, measurer: Measurer, gpu: str, shown: str, progress: Progress) -> None:
        self._measurer, self._gpu, self._shown, self._progress = measurer, gpu, shown, progress
        self._entrants: dict[str, Result] = {}  # by fingerprint
        self._records: dict[str, Record] = {}  # of those that have run

    def run_round(self, results: Sequence[Result]) -> Result | None:
        """Adds entrants. Returns the leader of all so far, unless every one was refused."""
        for result in results:
            self._entrants.setdefault(result.executable.fingerprint, result)
        for count, margin in HEAT:
            self._round(count, margin)
        return next((self._entrants[key] for key in self._standings()), None)

    def finish(self, unfused: Result | None, rejections: Sequence[Rejection], rank: int = 0) -> Result:
        """The winner or a runner-up, with what was measured. `rejections` are those before it began."""
        while self._round(*FINAL):
            pass
        if not self._standings():
            reasons = "".join(f"\n  {each.refusal}" for each in list(self._records.values())[:4])
            raise Error(f"every candidate failed on the GPU:{reasons}")
        others = self._standings()
        check_runner_up(rank, len(others) - 1)
        first = others.pop(rank)
        winner, times = self._entrants[first], self._records[first].samples
        report, outline = winner.report, Outline.of(winner.report)
        if unfused and (key := unfused.executable.fingerprint) in (first, *others):
            report = dataclasses.replace(
                report, unfused_microseconds=self._median(key), unfused_timing="measured"
            )
        report = dataclasses.replace(
            report,
            timing="measured",
            microseconds=self._median(first),
            measurement=self._measurement(times, candidates=1 + len(others)),
            verification=[self._shown, *report.verification],
            runners_up=[] if rank else [self._runner_up(key, outline, len(times)) for key in others],
            rejections=[*rejections, *self._rejections(outline)],
            stopped_early=report.stopped_early or self._progress.interrupted or self._progress.was_hurried,
            seconds={**report.seconds, **self._progress.seconds},
        )
        if not self._progress.interrupted:
            self._measurer.forget()
        return winner.with_report(report)

    def _round(self, count: int, margin: float) -> bool:
        """Whether any candidate needed it."""
        leading = min(map(self._median, self._standings()), default=0)
        due = [key for key in self._entrants if self._is_due(key, count, margin * leading)]
        for number, key in enumerate(due, 1):
            if self._standings() and self._progress.must_hurry():
                return False
            with self._progress.phase("measure", f"timing candidate {number} of {len(due)} on the GPU"):
                self._records[key] = self._measurer.judge(self._entrants[key].executable, count)
        return bool(due)

    def _is_due(self, key: str, count: int, microseconds: float) -> bool:
        record = self._records.get(key)
        return not record or (
            not record.refusal and len(record.samples) < count and min(record.samples) <= microseconds
        )

    def _standings(self) -> list[str]:
        return sorted((key for key, record in self._records.items() if not record.refusal), key=self._median)

    def _median(self, key: str) -> float:
        return statistics.median(self._records[key].samples)

    def _measurement(self, times: Sequence[float], candidates: int) -> Measurement:
        plain = Record("the run was interrupted" if self._progress.interrupted else "the budget was spent")
        if not self._progress.must_hurry():
            with self._progress.phase("measure", "timing the plain CuPy program"):
                plain = self._measurer.judge_plain(PLAIN_SAMPLES)
        low, high = np.percentile(times, [25, 75])
        cupy = None if plain.refusal else statistics.median(plain.samples)
        return Measurement(self._gpu, len(times), float(high - low), candidates, cupy, plain.refusal)

    def _runner_up(self, key: str, winner: Outline, most_samples: int) -> RunnerUp:
        count = len(self._records[key].samples)
        cause = (
            f"dropped as slow after {count} samples" if count < most_samples else "it lost the final round"
        )
        return RunnerUp(
            Outline.of(self._entrants[key].report).against(winner), self._median(key), "measured", cause
        )

    def _rejections(self, winner: Outline) -> list[Rejection]:
        return [
            Rejection(
                Outline.of(self._entrants[key].report).against(winner), "check on the GPU", record.refusal
            )
            for key, record in self._records.items()
            if record.refusal
        ]


@contextlib.contextmanager
def autotuning(graph: Graph, options: Options, progress: Progress) -> Iterator[SuccessiveHalving]:
    """On the current GPU. A run that was cut short, with the same graph and inputs, is resumed."""
    gpu, inputs = hardware.require_gpu(), samples.to_measure_on(graph, options.ref_input)
    expectation = Expectation(graph.kn, inputs, allow_tf32=options.allow_tf32)
    checkpoint = cache.checkpoint(graph, options, gpu) if options.cache else None
    shown = f"on the GPU, {expectation.coverage} the function in float64, with the same bits in every run"
    with contextlib.closing(Measurer(graph, inputs, expectation, options.timeout, checkpoint)) as measurer:
        yield SuccessiveHalving(measurer, gpu.name, shown, progress)
