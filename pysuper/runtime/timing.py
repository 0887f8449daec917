"""Times programs on the GPU as a server would run them: replayed from a CUDA graph, with inputs out of L2."""

import statistics
from collections.abc import Callable, Sequence

import cupy
import numpy as np

from pysuper.runtime.executable import Executable
from pysuper.runtime.gpu import LoadedProgram, Operands, cuda_errors
from pysuper.runtime.hardware import describe_gpu

MOST_COPIES = 256  # tiny inputs would need thousands to fill L2
LEAST_CALLS = 8  # in a graph, so that its own start weighs little
WARM_UPS = 2
REPLAYS = 11


def copies_to_rotate(input_bytes: int) -> int:
    """How many sets of inputs it takes for each to have left L2 before its next turn."""
    l2_bytes = describe_gpu(cupy.cuda.runtime.getDevice()).l2_bytes
    return min(MOST_COPIES, 1 + 2 * l2_bytes // max(input_bytes, 1))


def rotation(copies: int) -> list[int]:
    """The set of inputs for each call in a graph."""
    return list(range(copies)) * -(-LEAST_CALLS // copies)


def median_microseconds(replay_milliseconds: Callable[[], float], calls: int) -> float:
    """The time of one call, given a function that replays a graph of `calls` and says how long that took."""
    samples = [replay_milliseconds() for _ in range(WARM_UPS + REPLAYS)]
    return 1e3 * statistics.median(samples[WARM_UPS:]) / calls


def measure(executable: Executable, inputs: Sequence[np.ndarray]) -> float:
    """The median microseconds of one call."""
    if not executable.calls:
        return 0.0
    with cuda_errors(), cupy.cuda.Stream(non_blocking=True) as stream:  # the default one cannot capture
        program = LoadedProgram(executable)
        copies = copies_to_rotate(sum(each.nbytes for each in inputs))
        operands = [Operands(executable, inputs) for _ in range(copies)]
        turns = rotation(copies)
        cupy.cuda.runtime.deviceSynchronize()
        stream.begin_capture()
        try:
            for turn in turns:
                program.enqueue(*operands[turn].addresses, stream)
        finally:
            graph = stream.end_capture()
        start, end = cupy.cuda.Event(), cupy.cuda.Event()

        def replay_milliseconds() -> float:
            graph.launch(stream)  # keeps the GPU busy, so that the host's delay is not timed
            start.record(stream)
            graph.launch(stream)
            end.record(stream)
            end.synchronize()
            return cupy.cuda.get_elapsed_time(start, end)

        return median_microseconds(replay_milliseconds, len(turns))
