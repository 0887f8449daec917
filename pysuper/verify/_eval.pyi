from collections.abc import Mapping, Sequence
from typing import Literal

from pysuper.ir._core import BlockProgram, KernelGraph
from pysuper.ir.records import Buffer, Unit
from pysuper.verify.sampling import Domain, PositionSet, Source

class Pipeline:
    """Block programs that run in order."""

    def __init__(
        self,
        buffers: Sequence[Buffer],
        inputs: Sequence[int],
        outputs: Sequence[int],
        programs: Sequence[BlockProgram],
        block: int | None = None,
    ) -> None:
        """With `block`, only that block of the one program runs."""
    @staticmethod
    def lower(graph: KernelGraph, float32_unit: Unit = "scalar") -> Pipeline:
        """The graph as written, with a program for each product and reduction."""
    def with_sampled_terms(self, regions: Mapping[int, PositionSet]) -> Pipeline:
        """A copy whose reductions along these inputs, by number, take only the terms in these regions."""
    @property
    def scans(self) -> dict[tuple[int, int], tuple[int, int]]:
        """By program and axis: the number of steps, and of elements in the largest state."""
    def with_skipped_steps(self, skipped: Mapping[tuple[int, int], range]) -> Pipeline:
        """A copy in which these steps of those scans, in the order in which they run, change no state."""
    def write_fault(self, launches: Sequence[int], original: Pipeline) -> str:
        """Empty if each buffer is written once, before it is read, and each input as often as in `original`.

        `launches` has each program's launch.
        """

def skip_fault(program: BlockProgram) -> str:
    """Empty if every tile that a loop skips is masked."""

class Probe:
    """Computes a region of each output, and only what those need."""

    def __init__(self, pipeline: Pipeline, regions: Sequence[PositionSet], domain: Domain) -> None: ...
    @property
    def work(self) -> float:
        """Roughly the nanoseconds of a run, counted from sizes alone."""
    @property
    def words(self) -> float:
        """How many 8-byte words its buffers hold."""
    def run(
        self,
        sources: Sequence[Source | None],
        seed: int,
        rounding: Literal["none", "storage", "all"] = "none",
    ) -> list[bytes]:
        """Each region's words; or, for an input or a single block, pairs of an element's number and its word.

        A source must have its buffer's dtype and, unless drawn, its shape.
        """
