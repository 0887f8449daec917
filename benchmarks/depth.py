"""The CPU time of each stage on a chain of so many nodes: `python benchmarks/depth.py 10000 100000`."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pysuper


def measure(nodes: int) -> None:
    def timed(stage: str, work: Callable[[], Any]) -> Any:
        started = time.process_time()
        result = work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(
            f"{nodes:9,} nodes  {stage:14}{time.process_time() - started:6.2f} s{peak:6} MiB at most",
            flush=True,
        )
        return result

    def chain(x: Any) -> Any:
        for _ in range(nodes // 2):
            x = np.tanh(x) + 0.5
        return x

    x = np.linspace(-1, 1, 64, dtype=np.float32)
    graph = timed("trace", lambda: pysuper.trace(chain, x))
    text = timed("save", graph.to_json)
    loaded = timed("load", lambda: pysuper.Graph.from_json(text.encode()))
    value = timed("evaluate", lambda: loaded.evaluate(x))
    timed("draw", lambda: graph.drawing().dot)
    respelled = pysuper.trace(lambda x: chain(x + x - x), x)
    assert timed("equivalent", lambda: pysuper.equivalent(graph, respelled))
    best = timed(
        "superoptimize", lambda: pysuper.superoptimize(graph, target="a100", measure=False, cache=False)
    )
    np.testing.assert_allclose(best.simulate(x)[0], value, rtol=1e-4)


if __name__ == "__main__":
    for count in sys.argv[1:]:
        measure(int(count))
