"""Tensor memory, and the rings in which it passes between the consumers and the warps that issue products.

An *issuer* is one thread of a warp beside the producer. Each batch of products has its own, up to three, so
the first product of a chain can start on its next tile while the second still waits for its operand.

    operands.claim(); write(...); operands.publish()    # consumers
    results.claim(); operands.wait()                    # issuer
    multiply(...); operands.release(); results.publish()
    results.wait(); read(...); results.release()        # consumers

All are written into one program, which would also run in its own order. So the warps cannot deadlock.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count

from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.layout.layouts import LANES
from pysuper.codegen.loop_ir.nodes import Allocation, Barrier, Block, Call, Define, Statement
from pysuper.codegen.loop_ir.program import Roles
from pysuper.codegen.memory.tma_pipeline import BARRIER_BYTES, TmaPipelines

LEAST_COLUMNS, MOST_COLUMNS = 32, 512  # of an allocation, which is a power of two
MOST_ISSUERS = 3  # the rest of the producer's warpgroup
MOST_SLOTS = 2


@dataclass
class Handover:
    name: str
    from_threads: bool  # it holds operands, and not results
    barriers: Allocation
    may_double: bool  # it gets a second slot if there is room
    columns: int = 0  # of one slot
    tiles: list[Allocation] = field(default_factory=list)  # in shared memory, each with the size of one slot

    @property
    def slot(self) -> Expr:
        return variable(f"{self.name}.slot", MOST_SLOTS)

    def take(self, columns: int) -> int:
        """Returns the first."""
        self.columns += columns
        return self.columns - columns

    def address(self, offset: Expr) -> str:
        return f"{self.name}.address()" + ("" if offset == Expr() else f" + {offset.grouped}")

    def call(self, method: str, issuer: int = 0) -> Call:
        changes = [self.name] if method == "advance" else []
        return Call(f"{self.name}.{method}", changes=changes, issuer=issuer)


@dataclass
class Accumulator:
    """A product's results."""

    handover: Handover
    claim: Statement
    adds: str = ""  # if they stay through a loop: the variable that says whether an iteration has run


class TensorMemory:
    def __init__(self, tma: TmaPipelines) -> None:
        self.context, self.program, self._tma = tma.context, tma.program, tma
        self.handovers: list[Handover] = []
        self.accumulators: dict[int, Accumulator] = {}
        self.unsigned: set[int] = set()  # the loads of elements that have taken their scales' signs
        self._batches = count()

    def next_issuer(self) -> int:
        return 1 + next(self._batches) % MOST_ISSUERS

    def handover(self, name: str, *, from_threads: bool, may_double: bool) -> Handover:
        barriers = self._tma.reserve(f"{name}_barriers", 2 * MOST_SLOTS * BARRIER_BYTES, BARRIER_BYTES)
        self.handovers.append(Handover(name, from_threads, barriers, may_double))
        return self.handovers[-1]

    def add_to(self, roles: Roles) -> None:
        """Allocates around the barrier that ends the prologue, and frees when every warp is done."""
        blocks, slots = self.program.cluster, self._slots()
        word = self._tma.reserve("tensor_address", 4, 4).name
        base, first = self.context.names.fresh("tensor_memory"), 0
        before, after, draining = Block(), Block(), Block()
        after.define("const unsigned", base, f"ps::allocated_columns({word})")
        for each in sorted(self.handovers, key=lambda each: each.from_threads):
            type = f"ps::{'Operands' if each.from_threads else 'Results'}"
            type += f"<{slots[each.name]}, {blocks}, {each.columns}>"
            before.add(Define(type, {each.name: each.barriers.name}, is_constructed=True))
            after.assign(f"{each.name}.columns", f"{base} + {first}")
            first += slots[each.name] * each.columns
            for tile in each.tiles:
                tile.size *= slots[each.name]
            if each.from_threads:
                draining.add(each.call("drain"))
        starts = before.when(["threadIdx.x == 0"])
        for each in self.handovers:
            starts.call(f"{each.name}.start", self.program.threads // LANES)
        if blocks > 1:
            before.call("ps::sync_cluster")
        size = f"<{blocks}, {max(LEAST_COLUMNS, 1 << (first - 1).bit_length())}>"
        before.when(["warp == 1"]).call(f"ps::allocate_columns{size}", word)
        roles.prologue.items = [before, *roles.prologue.items, after]

        roles.epilogue.items = [draining, Call("ps::fence_before_sync"), *roles.epilogue.items]
        if blocks == 1:  # a cluster has its barrier already
            roles.epilogue.add(Barrier(self.program.threads))
        roles.epilogue.when(["warp == 1"]).call(f"ps::free_columns{size}", base)
        roles.issuers = min(next(self._batches), MOST_ISSUERS)

    def _slots(self) -> dict[str, int]:
        """Operands are served first: results free their slot as soon as they are read."""
        spare = MOST_COLUMNS - sum(each.columns for each in self.handovers)
        if spare < 0:
            problem = f"a block needs {MOST_COLUMNS - spare} columns of tensor memory, of {MOST_COLUMNS}"
            raise Unsupported("sizes", problem, "instruction")
        slots = {}
        for each in sorted(self.handovers, key=lambda each: not each.from_threads):
            slots[each.name] = MOST_SLOTS if each.may_double and each.columns <= spare else 1
            spare -= (slots[each.name] - 1) * each.columns
        return slots
