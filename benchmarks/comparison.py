"""Times one benchmark program beside PyTorch eager, torch.compile and Triton.

Several of these run at once, each in its own process, because compiling is slow. They share the GPU while
they warm up, and each has it alone while it is timed.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import pysuper
from pysuper.bench.figures import checked_error
from pysuper.bench.programs import PROGRAMS, as_tuple
from pysuper.bench.rivals import TorchProgram, time_triton
from pysuper.runtime import hardware
from pysuper.support.workers import JobFailed, explain

BASELINES = ("PyTorch eager", "torch.compile", "Triton")
HEADINGS = ("Launches", "Error", "Modelled", "Measured", "Limit", *BASELINES, "Speed-up")


@dataclass(frozen=True)
class Comparison:
    report: str
    launches: int
    error: float
    timing: str
    microseconds: float
    modelled_microseconds: float
    limit_microseconds: float
    baselines: dict[str, float | JobFailed | None]  # microseconds; None if it was not timed


def compare(name: str, small: bool, budget: float) -> Comparison:
    import torch  # only the workers pay for it

    benchmark, on_gpu = PROGRAMS[name], torch.cuda.is_available()

    def sharing_the_gpu() -> contextlib.AbstractContextManager[None]:
        return hardware.turn_on_gpu(0, alone=False) if on_gpu else contextlib.nullcontext()

    with sharing_the_gpu():
        programs = [
            _guarded(lambda each=each: TorchProgram(name, small, compiled=each)) for each in (False, True)
        ]
    inputs = benchmark.draw(small, seed=0)
    expected, examples = benchmark.expected(inputs), benchmark.marked(inputs)
    best = pysuper.superoptimize(benchmark.function, *examples, cache=False, budget=budget, ref_input=inputs)
    report = best.report
    with sharing_the_gpu():
        outputs = best(*inputs) if report.timing == "measured" else best.simulate(*inputs)[0]
    error = checked_error(as_tuple(outputs), expected)

    times = [
        each if isinstance(each, JobFailed) else _guarded(each.microseconds) if on_gpu else None
        for each in programs
    ]
    times.append(_guarded(lambda: time_triton(name, small)) if on_gpu and find_spec("triton") else None)
    baselines, limit = dict(zip(BASELINES, times, strict=True)), report.limit.microseconds
    modelled = sum(each.modelled_microseconds for each in report.launches)
    return Comparison(
        report.explain(),
        len(report.launches),
        error,
        report.timing,
        report.microseconds,
        modelled,
        limit,
        baselines,
    )


def cells(outcome: Comparison) -> list[str]:
    """Under `HEADINGS`."""
    baselines = outcome.baselines.values()
    timed = [each for each in baselines if isinstance(each, float)]
    is_measured = outcome.timing == "measured"
    return [
        str(outcome.launches),
        f"{outcome.error:.1e}",
        f"{outcome.modelled_microseconds:.1f}",
        f"{outcome.microseconds:.1f}" if is_measured else "not timed",
        f"{outcome.limit_microseconds:.1f}",
        *(
            f"{each:.1f}" if isinstance(each, float) else "failed" if each else "not timed"
            for each in baselines
        ),
        f"{min(timed) / outcome.microseconds:.2f}" if timed and is_measured else "",
    ]


def _guarded(job: Callable[[], Any]) -> Any:
    """A baseline that fails costs its own cell of the table."""
    try:
        return job()
    except Exception as error:
        return JobFailed(explain(error))
