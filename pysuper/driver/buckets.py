"""Bucketing: a graph with Dims is searched for a few ranges of sizes, each as a padded graph."""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pysuper.driver import cache
from pysuper.driver.bounded_search import WorkspaceError
from pysuper.driver.joining import joined
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.driver.run import Run
from pysuper.errors import Error
from pysuper.frontend.dynamic.padding import Bucket, padded
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import bounds
from pysuper.ir.dims import Dim
from pysuper.ir.specs import Spec, scalar
from pysuper.result import Finalists, Result
from pysuper.verify.sizes import find_difference

Outcome = TypeVar("Outcome")

RATIO = 8  # between the upper ends of neighbouring buckets
MOST_CUTS = (4, 3, 2)  # ranges of each Dim, for one Dim, two, and three; any further Dims have one
LEAST_TOP = 4


def buckets_of(graph: DynamicGraph, *, last_only: bool = False) -> list[Bucket]:
    """In ascending order."""
    dims = graph.dims
    most = MOST_CUTS[min(len(dims), len(MOST_CUTS)) - 1]
    cuts = [ranges_of(dim, most if number < len(MOST_CUTS) else 1) for number, dim in enumerate(dims)]
    cases = [case for ranges in itertools.product(*cuts) for case in graph.within(ranges).cases]
    return [padded(case) for case in (cases[-1:] if last_only else cases)]


def ranges_of(dim: Dim, most: int) -> list[Dim]:
    """In ascending order."""
    tops = [dim.high]
    while len(tops) < most and (top := _power_of_two_from(-(-tops[-1] // RATIO))) >= max(dim.low, LEAST_TOP):
        tops.append(top)
    lows = [dim.low, *(top + 1 for top in reversed(tops[1:]))]
    return [Dim(dim.name, low, top) for low, top in zip(lows, reversed(tops), strict=True)]


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def options_for(bucket: Bucket, options: Options) -> Options:
    """Its `ref_input` has the bucket's largest sizes."""
    if options.ref_input is None:
        return options
    arrays = _resized(bucket, options.ref_input)
    return replace(options, ref_input=[*arrays, *(dim.high for dim in bucket.dims)])


def examples_for(bucket: Bucket, examples: Sequence[Any]) -> list[Any]:
    return [*_resized(bucket, examples), *(scalar("int32") for _ in bucket.dims)] if examples else []


def _resized(bucket: Bucket, arrays: Sequence[Any]) -> list[Any]:
    """Each is cut, or repeated, to the bucket's shape. One that has no values becomes a spec."""
    resized = []
    for (buffer, spec), array in zip(
        zip(bucket.input_buffers, bucket.inputs.values(), strict=True), arrays, strict=False
    ):
        if isinstance(array, Spec) or buffer.by_value or tuple(array.shape) == buffer.shape:
            resized.append(array)
        elif 0 in array.shape:
            resized.append(spec)
        else:
            places = (np.arange(new) % old for new, old in zip(buffer.shape, array.shape, strict=True))
            resized.append(buffer.on_host(array)[np.ix_(*places)])
    return resized


class BucketedRun:
    """As `Run`, for a graph with Dims. Its buckets are searched side by side, and measured one at a time."""

    def __init__(
        self, graph: DynamicGraph, examples: Sequence[Any], options: Options, progress: Progress | None = None
    ) -> None:
        self._graph, self._examples, self._options = graph, examples, options
        self._progress = progress or Progress()
        self._buckets = buckets_of(graph)

    def best(self) -> Result:
        return joined(self._graph, self._buckets, [finish() for finish in self._side_by_side(self._start)])

    def finalists(self) -> Finalists:
        """The nth has each bucket's nth, or the last of a bucket that has fewer."""
        found = self._side_by_side(lambda bucket: self._run(bucket).finalists())
        choices = [[each[min(rank, len(each) - 1)] for each in found] for rank in range(max(map(len, found)))]
        unfused = [each.unfused for each in found if each.unfused]
        if len(unfused) == len(found) and unfused not in choices:
            choices.append(unfused)
        results = [joined(self._graph, self._buckets, each) for each in choices]
        written = results[choices.index(unfused)] if unfused in choices else None
        return Finalists(self._graph, tuple(results), written, self._options.allow_tf32)

    def _start(self, bucket: Bucket) -> Callable[[], Result]:
        """Does what needs no GPU. Returns what does the rest."""
        options = self._options_for(bucket)
        examples = examples_for(bucket, self._examples)
        key = cache.key_of(bucket, options, examples)
        if found := cache.recalled(key, bucket, examples):
            return lambda: found
        run = self._run(bucket)
        if options.measure:
            run.prepare()
            return lambda: cache.remember(key, run.best())
        result = cache.remember(key, run.best())
        return lambda: result

    def _run(self, bucket: Bucket) -> Run:
        progress = self._progress.for_part(bounds.described(bucket.dims))
        with progress.phase("verify", "verifying the padding"):
            shown = _check_padding(bucket)
        return Run(
            bucket, examples_for(bucket, self._examples), self._options_for(bucket), progress, shown=[shown]
        )

    def _options_for(self, bucket: Bucket) -> Options:
        """A report lists the kernels and runners-up of the largest sizes, so only those can be named."""
        options = options_for(bucket, self._options)
        is_last = bucket is self._buckets[-1]
        return options if is_last else replace(options, steering=options.steering.limits_only())

    def _side_by_side(self, work: Callable[[Bucket], Outcome]) -> list[Outcome]:
        """The search, the verifier, NVRTC and the executor all release the GIL. The largest starts first."""
        if len(self._buckets) == 1:
            return [work(self._buckets[0])]

        def unless_too_large(bucket: Bucket) -> Outcome | WorkspaceError:
            try:
                return work(bucket)
            except WorkspaceError as error:
                return error

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            try:
                outcomes = list(threads.map(unless_too_large, self._buckets[::-1]))[::-1]
            except BaseException:
                self._progress.abandon()
                raise
        if errors := [each for each in outcomes if isinstance(each, WorkspaceError)]:
            raise max(errors, key=lambda each: each.least)
        return [each for each in outcomes if not isinstance(each, WorkspaceError)]


def start_run(
    graph: Graph, examples: Sequence[Any], options: Options, progress: Progress | None = None
) -> Run | BucketedRun:
    if isinstance(graph := graph.without_marks(), DynamicGraph):
        return BucketedRun(graph, examples, options, progress)
    return Run(graph, examples, options, progress)


def _check_padding(bucket: Bucket) -> str:
    """Says what was shown."""
    dims = bucket.dims
    least = {dim.name: min(max(dim.low, 1), dim.high) for dim in dims}
    nearly_most = {dim.name: max(least[dim.name], dim.high - 1) for dim in dims}
    points = {bounds.in_words(each): each for each in (least, nearly_most)}
    for words, sizes in points.items():
        if problem := find_difference(bucket, sizes):
            raise Error(
                f"{bucket.name} cannot be padded to {bounds.described(dims)}: with {words}, {problem}"
            )
    return f"its masks were compared in finite fields at {' and at '.join(points)}"
