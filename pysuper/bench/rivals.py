"""What Triton and PyTorch make of a benchmark program. Both are optional, and so are imported late."""

import contextlib
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pysuper.bench.counted import simulate_with_l2
from pysuper.bench.figures import Profile, checked_error, counted_microseconds, profiles, with_main_loops
from pysuper.bench.programs import PROGRAMS, as_tuple
from pysuper.devices import Device
from pysuper.driver.autotune.measurements import Measurer
from pysuper.driver.expected import Expectation
from pysuper.driver.options import TIMEOUT
from pysuper.errors import Error
from pysuper.frontend import trace
from pysuper.ir.specs import to_host
from pysuper.runtime import hardware
from pysuper.runtime.executable import Executable
from pysuper.runtime.kinds import to_torch

SAMPLES = 31
TORCH_SLACK = 4  # it rounds every intermediate to 16 bits


@dataclass(frozen=True)
class TritonFigures:
    configurations: int  # how many were tried
    launches: list[Profile]  # of the one with the least counted time


def count_triton(name: str, device: Device, small: bool, read_sass: bool = False) -> TritonFigures | None:
    """Runs every configuration in the executor, where each must be right. None if there are none."""
    benchmark, tried = PROGRAMS[name], []
    if not (executables := _triton_executables(name, device, small)):
        return None
    inputs = benchmark.draw(small, seed=1)
    expected = benchmark.expected(inputs)
    for about, executable in executables:
        outputs, counters = simulate_with_l2(executable, inputs, device)
        checked_error(outputs, expected)
        words = [f"{call.binary.kernel.entry}, {about}" for call in executable.calls[:1]]
        words += [call.binary.kernel.entry for call in executable.calls[1:]]
        tried.append((profiles(executable, counters, device, words), executable))
    # The counts do not show what a spill costs, so a configuration that spills is not left out.
    launches, executable = min(tried, key=lambda each: counted_microseconds(each[0]))
    return TritonFigures(len(tried), with_main_loops(launches, executable, device) if read_sass else launches)


def time_triton(name: str, small: bool) -> float | None:
    """The microseconds of the fastest right configuration, on the GPU present."""
    if not (executables := _triton_executables(name, hardware.require_gpu(), small)):
        return None
    inputs = PROGRAMS[name].draw(small, seed=0)
    graph = trace(PROGRAMS[name].function, *inputs)
    expectation = Expectation(graph.kn, inputs, allow_tf32=False)
    with contextlib.closing(Measurer(graph, inputs, expectation, TIMEOUT, None)) as measurer:
        records = [measurer.judge(executable, SAMPLES) for _, executable in executables]
    if all(each.refusal for each in records):
        raise Error(f"every configuration failed: {records[0].refusal}")
    return min(statistics.median(each.samples) for each in records if not each.refusal)


def _triton_executables(name: str, device: Device, small: bool) -> list[tuple[str, Executable]]:
    """Those that fit the device."""
    from pysuper.bench.baselines import with_triton
    from pysuper.bench.triton_programs import executable_of

    function, specs = PROGRAMS[name].function, PROGRAMS[name].specs(small)
    if not hasattr(with_triton, function.__name__):
        return []
    graph, shapes = trace(function, *specs), [each.shape for each in specs]
    families = [getattr(with_triton, function.__name__)(*shapes)]
    if "tma" in device.architecture.copies and function.__name__ in with_triton.WITH_TMA:
        families.append(with_triton.WITH_TMA[function.__name__](*shapes, device=device))
    configurations = [each for family in families for each in list(family)[: 1 if small else None]]
    compiled = [(str(each), executable_of(each, graph, device)) for each in configurations]
    return [
        (about, each)
        for about, each in compiled
        if all(binary.kernel.shared_bytes <= device.shared_per_block for binary in each.binaries)
    ]


class TorchProgram:
    """The program with PyTorch's own fused operators: cuBLAS, `scaled_dot_product_attention` and the like.

    Making one runs it and checks its outputs, on the GPU where there is one.
    """

    def __init__(self, name: str, small: bool, *, compiled: bool = False) -> None:
        import torch

        from pysuper.bench.baselines import with_torch

        self._function: Callable[..., Any] = getattr(with_torch, PROGRAMS[name].function.__name__)
        on_gpu, inputs = torch.cuda.is_available(), PROGRAMS[name].draw(small, seed=0)
        if compiled:
            self._function = torch.compile(
                self._function, dynamic=False, backend="inductor" if on_gpu else "eager"
            )
        self._tensors: Sequence[Any] = [
            to_torch(each).cuda() if on_gpu else to_torch(each) for each in inputs
        ]
        outputs = [to_host(each) for each in as_tuple(self._function(*self._tensors))]
        checked_error(outputs, PROGRAMS[name].expected(inputs), TORCH_SLACK)
        self._nbytes = sum(each.nbytes for each in (*inputs, *outputs))

    def microseconds(self) -> float:
        """By the method that pysuper times its own candidates with."""
        import cupy
        import torch

        from pysuper.runtime import timing

        with hardware.turn_on_gpu(hardware.current_ordinal()):
            copies = timing.copies_to_rotate(self._nbytes)
            sets = [self._tensors, *([each.clone() for each in self._tensors] for _ in range(copies - 1))]
            graph, stream, turns = torch.cuda.CUDAGraph(), torch.cuda.Stream(), timing.rotation(copies)
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):  # libraries set up once for each stream, which a capture forbids
                self._function(*self._tensors)
            outputs: dict[int, Any] = {}  # each copy's are kept until its next turn, so that they rotate too
            with torch.cuda.graph(graph, stream=stream):
                for turn in turns:
                    outputs.pop(turn, None)
                    outputs[turn] = self._function(*sets[turn])
            default = cupy.cuda.Stream.null  # where torch replays it
            return statistics.median(timing.samples_of(graph.replay, len(turns), SAMPLES, default))


def time_torch(name: str, small: bool) -> float:
    return TorchProgram(name, small).microseconds()
