"""One block program in the loop IR, as its passes hand it on."""

from dataclasses import dataclass, field

from pysuper.codegen.loop_ir.nodes import Allocation, Block

BLOCK_NUMBER = "block"  # the variable that says which tile of the grid a block works on


@dataclass
class Roles:
    """What warp specialization needs beside the body."""

    prologue: Block  # every thread runs it before the warps part
    epilogue: Block  # the consumers run it last
    producer_epilogue: Block = field(default_factory=Block)
    issuers: int = 0  # warps beside the producer. With any, the block holds tensor memory until its epilogue.


@dataclass
class EarlyStart:
    """What a kernel that places its own wait for the previous one may do before it."""

    arrays: frozenset[str]  # all its pointers and tensor maps
    unwritten: frozenset[str]  # those that it may read
    trips: int  # of its TMA loads, to prefetch
    counter: str  # a free name
    releases: bool  # the next kernel, after the wait


@dataclass
class LoopProgram:
    body: Block
    threads: int  # that compute
    blocks: int
    first_block: int = 0  # of its run in the launch
    is_persistent: bool = False
    roles: Roles | None = None  # if it has a producer warp
    early_start: EarlyStart | None = None
    reserved: list[Allocation] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)  # all of them, once they are placed

    @property
    def shared_bytes(self) -> int:
        return max((each.offset + each.size for each in self.allocations), default=0)
