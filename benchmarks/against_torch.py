"""Times one benchmark program beside PyTorch eager and torch.compile.

Several of these run at once, each in its own process, because torch.compile is slow. They share the GPU while
they warm up, and each has it alone while it is timed.
"""

import contextlib
import signal
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch_baselines

import pysuper
from pysuper.arrays import to_host
from pysuper.bench.figures import checked_error
from pysuper.bench.programs import BENCHMARKS, as_tuple
from pysuper.runtime import hardware
from pysuper.runtime.kinds import to_torch
from pysuper.workers import JobFailed, explain

TURN_SECONDS = 150  # then the process is ended, so that a hang does not keep the GPU from the others
SAMPLES = 31
BASELINE_SLACK = 4  # PyTorch rounds every intermediate to 16 bits


@dataclass(frozen=True)
class Comparison:
    report: str
    launches: int
    error: float
    timing: str
    microseconds: float
    limit_microseconds: float
    baselines: dict[str, float | JobFailed | None]  # microseconds; None if it ran on the CPU


def compare(name: str, small: bool, budget: float) -> Comparison:
    benchmark, on_gpu = BENCHMARKS[name], torch.cuda.is_available()
    inputs = benchmark.draw(small, seed=0)
    expected = benchmark.expected(inputs)
    eager = getattr(torch_baselines, name)
    compiled = torch.compile(eager, dynamic=False, backend="inductor" if on_gpu else "eager")
    baselines = {"eager": eager, "torch.compile": compiled}

    with _turn(on_gpu, alone=False), torch.no_grad():
        tensors = [to_torch(each).cuda() if on_gpu else to_torch(each) for each in inputs]
        failures = {label: _guarded(_check, each, tensors, expected) for label, each in baselines.items()}
    best = pysuper.superoptimize(benchmark.function, *inputs, cache=False, budget=budget, ref_input=inputs)
    report = best.report
    with _turn(on_gpu, alone=True), torch.no_grad():
        outputs = best(*tensors) if report.timing == "measured" else best.simulate(*tensors)[0]
        error = checked_error([to_host(each) for each in as_tuple(outputs)], expected)
        times = {
            label: failures[label] or (_guarded(replayed_microseconds, each, tensors) if on_gpu else None)
            for label, each in baselines.items()
        }
    limit = report.limit.microseconds
    return Comparison(
        report.explain(), len(report.launches), error, report.timing, report.microseconds, limit, times
    )


def replayed_microseconds(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> float:
    """By the method that pysuper times its own candidates with."""
    import cupy

    from pysuper.runtime import timing

    copies = timing.copies_to_rotate(sum(each.nbytes for each in tensors))
    operands = [[each.clone() for each in tensors] for _ in range(copies)]
    turns, graph, stream = timing.rotation(copies), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function(*tensors)  # libraries set up once for each stream, which a capture forbids
    with torch.cuda.graph(graph, stream=stream):
        outputs = [function(*operands[turn]) for turn in turns]  # kept, so that they rotate too
    on_default = cupy.cuda.Stream.null  # where torch replays it
    return statistics.median(timing.samples_of(graph.replay, len(outputs), SAMPLES, on_default))


def _check(
    function: Callable[..., Any], tensors: Sequence[torch.Tensor], expected: Sequence[np.ndarray]
) -> None:
    checked_error([to_host(each) for each in as_tuple(function(*tensors))], expected, BASELINE_SLACK)


def _guarded(job: Callable[..., Any], *arguments: Any) -> Any:
    """A baseline that fails costs its own cell of the table."""
    try:
        return job(*arguments)
    except Exception as error:
        return JobFailed(explain(error))


@contextlib.contextmanager
def _turn(on_gpu: bool, alone: bool) -> Iterator[None]:
    with hardware.turn_on_gpu(0, alone=alone) if on_gpu else contextlib.nullcontext():
        signal.alarm(TURN_SECONDS)
        try:
            yield
        finally:
            signal.alarm(0)
