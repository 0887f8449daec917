"""TMA loads under warp specialization: a producer warp starts them while the others, the consumers, compute.

Each scope that has such loads has a pipeline, whose buffers are its slots. The producer claims a slot when
the consumers have released it, and the consumers wait until its bytes have landed:

    for k:
      pipeline.claim(bytes); load(...)    # producer
      pipeline.wait(); multiply(...)      # consumers
      pipeline.release()                  # consumers
      pipeline.advance()                  # both

A pipeline that only one batch of products reads is released as soon as they end, and the scope's later loads
get another. So in a chain of products, the first one's next tile loads while the second still runs.

Where `tcgen05` reads a slot, the warps that issue it wait and release too. The consumers then take part only
if they read it themselves.

The statements of all are written into one program, which `specialize_warps` takes apart.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod

from pysuper.codegen.analysis.program import User
from pysuper.codegen.analysis.tma import TmaBox
from pysuper.codegen.context import Context, Frame
from pysuper.codegen.layout.expr import Expr, at_positions, variable
from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread
from pysuper.codegen.layout.panels import Panels
from pysuper.codegen.loop_ir.nodes import Allocation, Barrier, Block, Call, Define, If
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.registers import Tile
from pysuper.codegen.spelling import literal
from pysuper.ir.kernel import TensorMap

BARRIER_BYTES = 8


@dataclass
class TmaPipeline:
    name: str
    slots: int
    barriers: Allocation
    claim: Call
    frame: Frame
    readers: set[User] = field(default_factory=set)  # the users of its loads
    tiles: list[Allocation] = field(default_factory=list)
    is_released: bool = False
    bytes: int = 0  # that land in a slot
    cluster: int = 1  # the blocks that fill it together
    batches: int = 0  # of wgmmas that each iteration leaves in flight, still reading its slot
    settling: Block = field(default_factory=Block)  # what follows the wait for the last of those
    issuers: set[int] = field(default_factory=set)  # whose products read it
    waiting: Block = field(default_factory=Block)  # these three hold each role's statement
    releasing: Block = field(default_factory=Block)
    advancing: Block = field(default_factory=Block)

    @property
    def slot(self) -> Expr:
        return variable(f"{self.name}.slot", self.slots)

    def release(self, block: Block) -> None:
        block.add(self.releasing).call(f"{self.name}.release")
        self.is_released = True

    def advance(self, block: Block) -> None:
        block.add(self.advancing).add(Call(f"{self.name}.advance", changes=[self.name]))

    def add_issuers(self, blocks: int, is_read: bool) -> None:
        """`is_read` says that the consumers read it too."""
        for block, function in [(self.waiting, "wait_for_boxes"), (self.releasing, "release_boxes")]:
            block.items = block.items if is_read else []
            block.items += [
                Call(f"ps::{function}<{blocks}>", [self.name], issuer=x) for x in sorted(self.issuers)
            ]
        for statement in self.advancing.statements():
            statement.is_producer = not is_read


class TmaPipelines:
    def __init__(self, context: Context, maps: dict[TensorMap, str]) -> None:
        """`maps` names the kernel's tensor maps, and gains this program's."""
        self.context, self.program, self.maps = context, context.program, maps
        self.opened: list[TmaPipeline] = []
        self.reserved: list[Allocation] = []
        self.staging: Allocation | None = None  # of TMA stores

    def reserve(self, name: str, size: int, alignment: int) -> Allocation:
        self.reserved.append(Allocation(self.context.names.fresh(name), size, reserved_alignment=alignment))
        return self.reserved[-1]

    def reserve_operand(self, name: str, panels: Panels) -> Allocation:
        """For a tile that threads fill, and wgmma reads."""
        self.reserved.append(
            Allocation(name, panels.bytes, reserved_alignment=panels.alignment, needs_fence=True)
        )
        return self.reserved[-1]

    def map_of(self, box: TmaBox, sizes: Mapping[int, int]) -> str:
        """The name of the kernel's tensor map that moves so many elements along each axis."""
        pointers, number = self.context.buffers, box.access.number
        described = box.tensor_map(list(pointers).index(number), sizes)
        if described not in self.maps:
            self.maps[described] = self.context.names.fresh(f"{pointers[number]}_map")
        return self.maps[described]

    def stage(self, id: int, frame: Frame, tile_of: Callable[[int, Layout], Tile]) -> SharedTile:
        """Adds a load to the pipeline of a scope, and returns the tile in the current slot."""
        context, program, box = self.context, self.program, self.program.boxes[id]
        access, panels = box.access, box.panels
        indices = self._indices(id, frame, tile_of)
        pipeline = self.held_in(frame) or self._open(id, frame)
        allocation = self.reserve(
            f"{context.buffers[access.number]}_tile", panels.bytes * pipeline.slots, panels.alignment
        )
        context.named[allocation.name] = program.labels[id]
        pipeline.tiles.append(allocation)
        pipeline.bytes += prod(panels.tiles.values()) * access.itemsize
        for each in (id, *(guest for guest, host in program.hosts.items() if host == id)):
            pipeline.readers |= program.users[each]
        pipeline.claim.arguments = [str(pipeline.bytes)]

        body, sizes, call = frame.head, panels.sizes, "load_box"
        corner = dict.fromkeys(sizes, Expr())
        for axis in reversed(box.gathering):
            body, corner[axis] = body.unrolled(context.counters[axis], sizes.pop(axis))
        body, panel = body.unrolled("panel", panels.count)
        corner[panels.fastest] = panel * panels.width
        rank, half = variable("blockIdx.x", 2**31) % program.cluster, {}
        if box.halved is not None:
            half = {box.halved: corner[box.halved] + rank * panels.tiles[box.halved]}
        elif program.values[id].copy.multicast:
            pipeline.cluster = program.cluster
            slowest, call = list(sizes)[-1], f"load_box_for<{pipeline.cluster}>"
            sizes[slowest] //= pipeline.cluster
            corner[slowest] = rank * sizes[slowest]
        positions = context.positions_of(corner | half)
        gathered = {}
        for (dim, index), tile in zip(access.gathered, indices, strict=True):
            shift = at_positions(index, positions)
            added = "" if shift == Expr() else f" + {shift.grouped}"
            gathered[dim] = f"ps::coordinate((long long){tile.element(corner)}{added})"
        arguments = [
            f"{allocation.name} + {panels.place(corner) * access.itemsize + pipeline.slot * panels.bytes}",
            f"{pipeline.name}.full()",
            self.map_of(box, sizes),
            box.corner(positions, gathered),
        ]
        body.add(Call(f"ps::{call}", arguments, is_producer=True))
        return SharedTile.in_panels(context, allocation, access.buffer.dtype, panels, pipeline.slot)

    def _indices(self, id: int, frame: Frame, tile_of: Callable[[int, Layout], Tile]) -> list[Tile]:
        """The producer loads a gather's indices for itself, before it waits for a slot."""
        program, block = self.program, frame.head.add(Block())
        spreads = {axis: Spread.of([Digit(program.axes[axis].tile)]) for axis in program.boxes[id].gathering}
        with self.context.ahead(frame, block, self.context.origins):
            tiles = [tile_of(arg, Layout.of(spreads)) for arg in program.values[id].args]
        for statement in block.statements():
            statement.is_producer = True
        return tiles

    def held_in(self, frame: Frame) -> TmaPipeline | None:
        """The one whose slot the consumers hold."""
        return next(
            (pipeline for pipeline in self.opened if pipeline.frame is frame and not pipeline.is_released),
            None,
        )

    def holding(self, tile: Allocation) -> TmaPipeline | None:
        return next((pipeline for pipeline in self.opened if tile in pipeline.tiles), None)

    def _open(self, load: int, frame: Frame) -> TmaPipeline:
        name = self.context.names.fresh("ring")
        slots = self.program.stages if self.program.values[load].copy.prefetched else 1
        barriers = self.reserve(f"{name}_barriers", 2 * slots * BARRIER_BYTES, BARRIER_BYTES)
        claim = frame.head.add(Call(f"{name}.claim", is_producer=True))
        self.opened.append(pipeline := TmaPipeline(name, slots, barriers, claim, frame))
        frame.code.add(pipeline.waiting).call(f"{name}.wait")
        return pipeline

    def close(self, frame: Frame) -> Block:
        """Ends a scope. Returns what must follow it."""
        after, held = Block(), self.held_in(frame)
        frame.code.add(frame.ending)
        if held and held.batches:
            frame.code.call(f"ps::wait_for_wgmmas<{held.batches}>")
            frame.code.call(f"{held.name}.release_late")
            after.items += [Call("ps::wait_for_wgmmas<0>"), held.settling, Call(f"{held.name}.release_last")]
        elif held:
            held.release(frame.code)
        for pipeline in self.opened:
            if pipeline.frame is frame:
                pipeline.advance(frame.code)
        return after

    def prologue(self, code: Block) -> Block:
        """What every thread runs before the warps part to run `code`."""
        block, read = Block(), {each for statement in code.statements() for each in statement.reads}
        starts, warps = If(["threadIdx.x == 0"]), self.program.threads // LANES
        for pipeline in self.opened:
            is_read = not read.isdisjoint(pipeline.tiles)
            type = f"ps::Ring<{pipeline.slots}, {pipeline.cluster}, {literal(is_read, 'bool')}>"
            block.add(Define(type, {pipeline.name: pipeline.barriers.name}, is_constructed=True))
            if pipeline.issuers:
                pipeline.add_issuers(self.program.cluster, is_read)
                starts.call(
                    f"ps::start_boxes<{self.program.cluster}>", pipeline.name, warps, len(pipeline.issuers)
                )
            else:
                starts.call(f"{pipeline.name}.start", warps)
        block.add(starts)
        block.add(Call("ps::sync_cluster") if self.program.cluster > 1 else Barrier())
        return block

    def producer_epilogue(self) -> Block:
        """An issuer's release must land before the block ends."""
        return Block(items=[Call("ps::drain_boxes", [each.name]) for each in self.opened if each.issuers])

    def epilogue(self) -> Block:
        """Shared memory must outlast the stores that read it, and the other block's releases."""
        block = Block()
        if self.staging:
            block.call("ps::wait_for_box_stores<0>")
        if self.program.cluster > 1:
            block.call("ps::sync_cluster")
        return block
