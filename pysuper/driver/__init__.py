"""Calls the stages in order: search, verify, generate, compile, check and measure."""

from collections.abc import Callable, Sequence
from typing import Any

from pysuper.driver import cache as disk
from pysuper.driver import samples
from pysuper.driver.autotune.tuner import Tuner
from pysuper.driver.buckets import BucketedRun, buckets_of, examples_for, start_run
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.driver.run import Run, modelled_microseconds, worth_searching
from pysuper.driver.steering import Fix
from pysuper.driver.targets import Target
from pysuper.frontend import as_graph
from pysuper.graph import DynamicGraph, Graph
from pysuper.result import Finalists, Result
from pysuper.support.host_memory import needing_memory

__all__ = ["Options", "Progress", "Run", "Tuner", "estimate", "finalists", "optimize", "superoptimize"]

Program = Graph | Callable[..., Any]


def superoptimize(
    function_or_graph: Program,
    *examples: Any,
    target: Target = None,
    measure: bool | None = None,
    cache: bool = True,
    budget: float | None = None,
    ref_input: Sequence[Any] | None = None,
    allow_tf32: bool = False,
    max_workspace: int | None = None,
    runner_up: int | None = None,
    fix: Fix | None = None,
) -> Result:
    """The best verified program for a NumPy function, or for a graph.

    Args:
        examples: An array or a `spec` for each argument. The kernels assume their dtypes, shapes, strides and
            alignment. Their values test accuracy, and give the cost of work that follows the data. A spec's
            extent may be a `Dim`, an argument to overwrite is marked `in_place`, and a `scalar` is passed by
            value.
        target: A GPU's name, such as "h100", or a device description. Left out, it is the GPU present,
            or else "a100".
        measure: Whether the best few are timed on the GPU. Left out, they are if the target is present.
        cache: Whether results are kept on disk and found there again.
        budget: Seconds for the whole call, which then answers with the best so far. It is exceeded only by
            what verifying and compiling one result takes.
        ref_input: An array for each argument, to cost, check and time the kernels on. Left out, the
            examples give the cost, and timing uses random arrays.
        allow_tf32: Lets float32 products round their operands to TF32, which is faster.
        max_workspace: The most bytes that the kernels may keep between launches.
        runner_up: Takes the candidate that has this number in the report, instead of the winner.
        fix: Sizes for some kernels, by the number that ends each one's name: tiles by their axes, "warps" and
            "depth", as in {0: {"m": 64, "warps": 4, "depth": 3}}. The search chooses the others.
    """
    progress = Progress()
    options = Options.from_user(
        target,
        measure,
        cache,
        budget,
        ref_input,
        allow_tf32,
        max_workspace=max_workspace,
        runner_up=runner_up,
        fix=fix,
    )
    graph = worth_searching(as_graph(function_or_graph, examples), options)
    result = optimize(graph, examples, options, progress)
    if options.measure:
        result.prepare()  # so that even the first call can be captured in a CUDA graph
    return result


def optimize(
    graph: Graph, examples: Sequence[Any], options: Options, progress: Progress | None = None
) -> Result:
    """`superoptimize`, for a caller that wants to watch or interrupt it."""
    graph = graph.without_marks()
    samples.check_ref_input(graph, options.ref_input)
    with needing_memory(f"the search for {graph.name}"):
        if isinstance(graph, DynamicGraph):  # each bucket has its own entry in the cache
            return BucketedRun(graph, examples, options, progress).best()
        return disk.remembered(
            graph, options, lambda: Run(graph, examples, options, progress).best(), examples
        )


def estimate(
    function_or_graph: Program,
    *examples: Any,
    target: Target = None,
    allow_tf32: bool = False,
    max_workspace: int | None = None,
) -> float:
    """The modelled microseconds of the best program, without verifying or compiling it.

    With Dims, they are for the upper ends.
    """
    options = Options.from_user(target, measure=False, allow_tf32=allow_tf32, max_workspace=max_workspace)
    graph = as_graph(function_or_graph, examples)
    if isinstance(graph, DynamicGraph):
        (bucket,) = buckets_of(graph, last_only=True)
        return modelled_microseconds(bucket, options, examples_for(bucket, examples))
    return modelled_microseconds(graph, options, examples)


def finalists(
    function_or_graph: Program,
    *examples: Any,
    target: Target = None,
    budget: float | None = None,
    allow_tf32: bool = False,
    max_workspace: int | None = None,
) -> Finalists:
    """Searches here, so that a `Tuner` can measure elsewhere. It needs no GPU."""
    progress = Progress()
    options = Options.from_user(
        target, measure=False, budget=budget, allow_tf32=allow_tf32, max_workspace=max_workspace
    )
    return start_run(as_graph(function_or_graph, examples), examples, options, progress).finalists()
