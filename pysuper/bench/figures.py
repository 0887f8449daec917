"""The figures of one benchmark program."""

import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pysuper.bench.counted import CountedLaunch, counted_launches, memory_bytes, simulate_with_l2
from pysuper.bench.inner_loop import Mix, inner_loop
from pysuper.bench.main_loop import MainLoop, main_loop_of
from pysuper.bench.programs import PROGRAMS, as_tuple
from pysuper.devices import Device
from pysuper.driver import superoptimize
from pysuper.errors import Error
from pysuper.runtime.executable import Executable
from pysuper.sim import Counters

MOST_ERROR = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


@dataclass(frozen=True)
class Profile:
    """Of one launch."""

    about: str
    registers: int
    counted: CountedLaunch
    mix: Mix
    main_loop: MainLoop | None = None  # if the SASS was read, and has a loop


@dataclass(frozen=True)
class Figures:
    error: float  # against NumPy in float64, in the L2 norm
    traffic: float  # counted by the executor, over each input read and each output written once
    local_bytes: int
    search_seconds: float
    call_seconds: float
    peak_bytes: int  # of the process by the end of the call, beyond the inputs
    timing: str
    microseconds: float
    unfused_microseconds: float
    over_limit: float
    launches: list[Profile]


def figures_of(name: str, device: Device, small: bool, read_sass: bool = False) -> Figures:
    benchmark = PROGRAMS[name]
    examples = benchmark.draw(small, seed=0)
    started = time.perf_counter()
    best = superoptimize(benchmark.function, *benchmark.marked(examples), target=device, cache=False)
    call_seconds = time.perf_counter() - started
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    inputs, report = benchmark.draw(small, seed=1), best.report  # not those that the search has seen
    expected = benchmark.expected(inputs)
    outputs, counters = simulate_with_l2(best.executable, [each.copy() for each in inputs], device)
    if report.timing == "measured":
        outputs = list(as_tuple(best(*inputs)))
    launches = profiles(best.executable, counters, device, [each.shape for each in report.launches])
    return Figures(
        error=checked_error(outputs, expected),
        traffic=sum(memory_bytes(each, device) for each in counters)
        / sum(each.nbytes for each in (*inputs, *outputs)),
        local_bytes=sum(each.local_bytes for each in report.launches),
        search_seconds=report.search_seconds,
        call_seconds=call_seconds,
        peak_bytes=peak_bytes - sum(each.nbytes for each in examples),
        timing=report.timing,
        microseconds=report.microseconds,
        unfused_microseconds=report.unfused_microseconds,
        over_limit=report.microseconds / report.limit.microseconds,
        launches=with_main_loops(launches, best.executable, device) if read_sass else launches,
    )


def profiles(
    executable: Executable, counters: Sequence[Counters], device: Device, about: Sequence[str]
) -> list[Profile]:
    launches = zip(about, executable.calls, counted_launches(executable, counters, device), strict=True)
    return [
        Profile(words, call.binary.resources.registers, counted, inner_loop(call.binary.compiled.ptx))
        for words, call, counted in launches
    ]


def with_main_loops(launches: Sequence[Profile], executable: Executable, device: Device) -> list[Profile]:
    pairs = zip(launches, executable.calls, strict=True)
    return [replace(each, main_loop=main_loop_of(call, device)) for each, call in pairs]


def counted_microseconds(launches: Sequence[Profile]) -> float:
    return sum(each.counted.microseconds for each in launches)


def checked_error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], slack: float = 1) -> float:
    """The largest relative error of an output. Raises if one is more than its dtype explains."""
    errors = []
    for got, want in zip(outputs, expected, strict=True):
        errors.append(float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)))
        if not errors[-1] <= slack * MOST_ERROR[got.dtype.name]:
            raise Error(f"a wrong result: output {len(errors) - 1} has a relative error of {errors[-1]:.2g}")
    return max(errors)
