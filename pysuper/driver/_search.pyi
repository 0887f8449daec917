from collections.abc import Sequence

from pysuper.codegen.errors import Reason
from pysuper.devices import Device
from pysuper.driver.steering import FixedSizes
from pysuper.ir._core import KernelGraph
from pysuper.ir.plan import Plan, Stage
from pysuper.ir.records import Composite

def fingerprint(graph: KernelGraph) -> int:
    """A hash of the normal forms of the graph's outputs."""

def fusion_roots(graph: KernelGraph) -> list[int]:
    """The nodes that may reach device memory, in the order in which stages take them."""

def list_variants(graph: KernelGraph) -> list[tuple[list[str], str]]:
    """The whole graph as one region, as written and then in each other form: its rewrites, and its text."""

class PlannedPieces:
    """What searches have found, for later ones with the same device and options. They must run in turn."""

class Search:
    """Hands out plans for a graph, best first."""

    def __init__(
        self,
        graph: KernelGraph,
        device: Device,
        *,
        composites: Sequence[Composite] = (),
        allow_tf32: bool = False,
        budget: float | None = None,
        prune: bool = True,
        planned: PlannedPieces | None = None,
    ) -> None: ...
    def best(self) -> Plan | None:
        """The cheapest plan that has nothing rejected. Once the budget is spent, it is the best so far."""
    def counterpart(self, stage: Stage) -> Plan | None:
        """The last best plan, but with this stage's products on the GPU's best other instruction."""
    def reject(self, stage: Stage, reason: Reason, excess: float = 1) -> None:
        """Rules out the stage, and all that would fail for the same reason.

        `excess` is the shared memory that it proved to need, over what a block can have.
        """
    def neighbours(self, stage: Stage) -> list[Stage]:
        """Stages with the same buffers, in which one launch differs by one step in tiles, warps or depth."""
    def resized(self, stage: Stage, launch: int, sizes: FixedSizes) -> Stage | None:
        """The stage with these sizes in one launch, and the best others. None, if no such launch can run."""
    def limit_workspace(self, nbytes: float) -> None:
        """No later best plan has more bytes live in its workspace at once."""
    def stop(self) -> None:
        """Ends the budget now. After Ctrl-C has interrupted `best`, this lets it answer at once."""
    def unfused(self) -> Plan:
        """The program as written, with a launch for each product and reduction."""
    @property
    def seconds(self) -> float:
        """The time spent searching so far."""
    @property
    def schedules(self) -> int:
        """How many schedules have been costed."""
