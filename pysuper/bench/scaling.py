"""How the search's time grows with a program's extents and with its length."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pysuper.arrays import Spec, spec
from pysuper.bench.programs import BENCHMARKS, Function, decoder
from pysuper.devices import Device
from pysuper.driver import estimate
from pysuper.frontend import trace

REPEATS = 3


@dataclass(frozen=True)
class Growth:
    change: str
    seconds_before: float
    seconds_after: float

    def __str__(self) -> str:
        before, after = self.seconds_before, self.seconds_after
        return f"Search, {self.change}: {after:.2f} s against {before:.2f} s, {after / before:.2f} times"


def growths(device: Device, small: bool) -> list[Growth]:
    def seconds(function: Function, specs: Sequence[Spec]) -> float:
        """The least processor time of a few searches."""
        graph, times = trace(function, *specs), []
        for _ in range(1 if small else REPEATS):
            started = time.process_time()
            estimate(graph, target=device)
            times.append(time.process_time() - started)
        return min(times)

    attention, layers = BENCHMARKS["masked_self_attention"], 2 if small else 32
    lengths = [seconds(attention.function, attention.specs(small, n=n)) for n in (1024, 10240)]
    depths = [seconds(decoder, _decoder_inputs(count)) for count in (1, layers)]
    return [
        Growth("ten times the sequence length", *lengths),
        Growth(f"{layers} decoder layers for one", *depths),
    ]


def _decoder_inputs(layers: int) -> list[Spec]:
    width, hidden, cache = 1536, 8960, (2, 2048, 128)
    layer = [(width, width), cache, cache, (width, width), (width, hidden), (width, hidden), (hidden, width)]
    return [spec(shape, "bfloat16") for shape in [(1, width), *layer * layers]]
