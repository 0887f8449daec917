"""Times one benchmark program beside PyTorch eager and torch.compile.

Several of these run at once, each in its own process, because torch.compile is slow. They share the GPU while
they warm up, and each has it alone while it is timed.
"""

import contextlib
import fcntl
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_baselines

import pysuper
from pysuper.arrays import to_host
from pysuper.bench.figures import checked_error
from pysuper.bench.isolation import Failure, failure_of
from pysuper.bench.programs import BENCHMARKS, as_tuple
from pysuper.runtime.kinds import to_torch

TURN_SECONDS = 150  # then the process is ended, so that a hang does not keep the GPU from the others
BASELINE_SLACK = 4  # PyTorch rounds every intermediate to 16 bits


@dataclass(frozen=True)
class Comparison:
    report: str
    launches: int
    error: float
    timing: str
    microseconds: float
    limit_microseconds: float
    baselines: dict[
        str, float | Failure | None
    ]  # microseconds; None if it ran on the CPU, and so was not timed


def compare(name: str, small: bool, lock: Path) -> Comparison:
    benchmark, on_gpu = BENCHMARKS[name], torch.cuda.is_available()
    inputs = benchmark.draw(small, seed=0)
    expected = benchmark.expected(inputs)
    eager = getattr(torch_baselines, name)
    compiled = torch.compile(eager, dynamic=False, backend="inductor" if on_gpu else "eager")
    baselines = {"eager": eager, "torch.compile": compiled}

    with _turn(lock, fcntl.LOCK_SH), torch.no_grad():
        tensors = [to_torch(each).cuda() if on_gpu else to_torch(each) for each in inputs]
        failures = {label: _guarded(_check, each, tensors, expected) for label, each in baselines.items()}
    with _turn(lock, fcntl.LOCK_EX), torch.no_grad():
        best = pysuper.superoptimize(benchmark.function, *inputs, cache=False)
        report = best.report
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
    from pysuper.runtime import timing

    copies = timing.copies_to_rotate(sum(each.nbytes for each in tensors))
    operands = [[each.clone() for each in tensors] for _ in range(copies)]
    turns, graph, stream = timing.rotation(copies), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function(*tensors)  # libraries set up once for each stream, which a capture forbids
    with torch.cuda.graph(graph, stream=stream):
        outputs = [function(*operands[turn]) for turn in turns]  # kept, so that they rotate too
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def replay_milliseconds() -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    return timing.median_microseconds(replay_milliseconds, len(outputs))


def _check(
    function: Callable[..., Any], tensors: Sequence[torch.Tensor], expected: Sequence[np.ndarray]
) -> None:
    checked_error([to_host(each) for each in as_tuple(function(*tensors))], expected, BASELINE_SLACK)


def _guarded(job: Callable[..., Any], *arguments: Any) -> Any:
    """A baseline that fails costs its own cell of the table."""
    try:
        return job(*arguments)
    except Exception as error:
        return failure_of(error)


@contextlib.contextmanager
def _turn(lock: Path, kind: int) -> Iterator[None]:
    with lock.open("a") as file:
        fcntl.flock(file, kind)
        signal.alarm(TURN_SECONDS)
        try:
            yield
        finally:
            signal.alarm(0)
