"""Measures on this machine's GPU, whether the search ran here or elsewhere."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pysuper.devices import Device
from pysuper.driver import cache as disk
from pysuper.driver import samples
from pysuper.driver.autotune.successive_halving import autotuning
from pysuper.driver.buckets import BucketedRun, buckets_of, options_for
from pysuper.driver.joining import joined, part_of
from pysuper.driver.options import TIMEOUT, Options
from pysuper.driver.progress import Progress
from pysuper.driver.run import Run
from pysuper.errors import Error
from pysuper.frontend import as_graph
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir.bounds import described
from pysuper.result import Finalists, Result
from pysuper.runtime import hardware


class Tuner:
    """Picks the fastest right candidate for one program. Making one needs no GPU.

    Args:
        program: A function with its examples, a graph, or the `Finalists` of an earlier search.
        ref_input: An array for each argument, to check and time the candidates on. Left out, floats are
            random, and an index is drawn within its range.
        budget: Seconds for each call of `tune` or `pick`, which then answers with the fastest so far.
        timeout: Seconds after which one run of a candidate is taken to hang.
        cache: Whether the result, and a checkpoint on the way to it, are kept on disk.
        max_workspace: The most bytes of workspace. Candidates that need more are passed over.
    """

    def __init__(
        self,
        program: Graph | Finalists | Callable[..., Any],
        *examples: Any,
        ref_input: Sequence[Any] | None = None,
        budget: float | None = None,
        timeout: float = TIMEOUT,
        cache: bool = True,
        allow_tf32: bool = False,
        max_workspace: int | None = None,
    ) -> None:
        self._finalists = program if isinstance(program, Finalists) else None
        if isinstance(program, Finalists):
            allow_tf32, program = allow_tf32 or program.allow_tf32, program.graph
        self.graph, self.ref_input, self._examples = as_graph(program, examples), ref_input, examples
        self._options = Options.from_user(
            None, False, cache, budget, ref_input, allow_tf32, timeout, max_workspace
        )
        samples.check_ref_input(self.graph, ref_input)

    @property
    def device(self) -> Device:
        return self._options.device

    def tune(self, progress: Progress | None = None) -> Result:
        """The fastest of the finalists that were given, or else of a new search for this GPU."""
        if self._finalists is not None:
            return self._race(self._finalists.results, self._finalists.unfused, progress)
        options, graph = self._measuring(), self.graph
        if isinstance(graph, DynamicGraph):
            return BucketedRun(graph, self._examples, options, progress).best()
        return disk.remembered(
            graph, options, lambda: Run(graph, self._examples, options, progress).best(), self._examples
        )

    def pick(self, candidates: Iterable[Result]) -> Result:
        """The fastest of these results that computes the program. Its report lists those that do not."""
        return self._race(list(candidates), None, None)

    def _race(
        self, candidates: Sequence[Result], unfused: Result | None, progress: Progress | None
    ) -> Result:
        if not candidates:
            raise Error("there are no candidates to pick from")
        for number, candidate in enumerate(candidates):
            self._check_fit(number, candidate)
        if (most := self._options.steering.max_workspace) is not None:
            least = min(each.executable.workspace.nbytes for each in candidates)
            if not (candidates := [each for each in candidates if each.executable.workspace.nbytes <= most]):
                raise Error(
                    f"no candidate runs in {most:,} bytes; the least that one can is max_workspace={least}"
                )
            unfused = unfused if unfused in candidates else None
        graph, options, progress = self.graph, self._measuring(), progress or Progress()
        progress.set_budget(options.budget)
        if not isinstance(graph, DynamicGraph):
            return _fastest(graph, candidates, unfused, options, progress)
        buckets = buckets_of(graph)
        winners = [
            _fastest(
                bucket,
                [part_of(each, bucket) for each in candidates],
                unfused and part_of(unfused, bucket),
                options_for(bucket, options),
                progress.for_part(described(bucket.dims)),
            )
            for bucket in buckets
        ]
        return joined(graph, buckets, winners)

    def _measuring(self) -> Options:
        try:
            hardware.require_gpu()
        except hardware.NoGpuError as error:
            raise Error(
                f"cannot tune {self.graph.name}: {error}. Take its finalists to a machine with a GPU"
            ) from None
        return replace(self._options, measure=True)

    def _check_fit(self, number: int, candidate: Result) -> None:
        if not isinstance(candidate, Result):
            raise Error(f"candidate {number} must be a result of a search, not {type(candidate).__name__}")
        executable, wanted = candidate.executable, [*self.graph.input_buffers, *self.graph.output_buffers]
        slots = [each for each in (*executable.inputs, *executable.outputs) if each not in executable.dims]
        found = [(executable.slots[slot].buffer.dtype, executable.slots[slot].buffer.shape) for slot in slots]
        if (
            found != [(each.dtype, each.shape) for each in wanted]
            or (*executable.dims.values(),) != self.graph.dims
        ):
            raise Error(f"candidate {number} is for {candidate.report.signature}, not for {self.graph!r}")


def _fastest(
    graph: Graph, candidates: Sequence[Result], unfused: Result | None, options: Options, progress: Progress
) -> Result:
    with autotuning(graph, options, progress) as halving:
        halving.run_round(candidates)
        return halving.finish(unfused, candidates[0].report.rejections)
