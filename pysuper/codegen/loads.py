"""Loads. Each goes straight to registers or is staged in shared memory, and is issued as early as it can be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pysuper.codegen.code import Block, Line, Wait
from pysuper.codegen.context import Context, Frame, Origins, Ring
from pysuper.codegen.expr import Expr
from pysuper.codegen.layout import Layout
from pysuper.codegen.registers import Tile
from pysuper.codegen.shared import SharedTile
from pysuper.codegen.transfer import Transfer

# What may be fetched above a loop that does not need it, and so be held while that loop runs.
HOISTED_WORDS = 16
HOISTED_BYTES = 8192
SPARE_SECTORS = 128  # what a layout may waste on a tile before the tile is staged
LEAST_COPY_BYTES = 4


class Loads:
    def __init__(self, context: Context, staged: set[int], tile_of: Callable[[int, Layout], Tile]) -> None:
        self.context, self.program = context, context.program
        self._wanted, self._tile_of = staged, tile_of
        self._staged: dict[int, SharedTile] = {}

    def is_staged(self, id: int, layout: Layout) -> bool:
        access = self.program.loads[id]
        if id in self._staged or (id in self._wanted and access.tiles):
            return True
        if self._ring_for(id) and self._copies_asynchronously(id):
            return True
        least = access.sectors(access.own_layout(self.program.threads))
        return access.sectors(layout) >= max(2 * least, least + SPARE_SECTORS)

    def direct(self, id: int, layout: Layout) -> Tile:
        context, transfer = self.context, self._transfer(id, layout)
        frame, packing = context.frame, transfer.packing
        tile = Tile(context.name(id, "in"), self.program.values[id].dtype, context.region(layout), packing)
        words = layout.registers // packing.width * -(-packing.width * transfer.access.itemsize // 4)
        block = frame.code if transfer.indices else frame.early
        if block is not frame.head and not transfer.indices and frame.hoisted_words + words <= HOISTED_WORDS:
            block, frame.hoisted_words = frame.head, frame.hoisted_words + words
        transfer.load(block, tile.declare(block))
        return tile

    def staged(self, id: int) -> SharedTile:
        if id not in self._staged:
            with self.context.inside(self.context.frame_of(id)) as frame:
                self._staged[id] = self._stage(id, frame)
        return self._staged[id]

    def _transfer(self, id: int, layout: Layout) -> Transfer:
        indices: Sequence[Tile] = [self._tile_of(arg, layout) for arg in self.program.values[id].args]
        return Transfer(self.context, self.program.loads[id], layout, indices)

    def _copies_asynchronously(self, id: int) -> bool:
        access = self.program.loads[id]
        return access.width * access.itemsize >= LEAST_COPY_BYTES

    def _ring_for(self, id: int) -> Ring | None:
        """Its loop's ring, unless its address depends on data that the loop loads."""
        scopes = self.program.scope
        is_known_early = all(scopes[arg] != scopes[id] for arg in self.program.values[id].args)
        return self.context.frame_of(id).ring if is_known_early else None

    def _stage(self, id: int, frame: Frame) -> SharedTile:
        access, name = self.program.loads[id], self.context.name(id, "tile")
        layout = access.own_layout(self.program.threads)
        shared = SharedTile.dense(name, access.buffer.dtype, access.tiles)
        if not self._copies_asynchronously(id):
            shared.write(frame.code, self.direct(id, layout), self.program.threads)
            return shared
        transfer = self._transfer(id, layout)
        if ring := self._ring_for(id):
            return _join(ring, transfer, shared)
        block = (
            frame.code if transfer.indices else frame.head if access.bytes <= HOISTED_BYTES else frame.early
        )
        transfer.copy(block, shared)
        block.items.append(Line("ps::commit_copies();", commits=1))
        frame.code.items.append(Wait(shared.allocation))
        return shared


def _join(ring: Ring, transfer: Transfer, shared: SharedTile) -> SharedTile:
    size = shared.allocation.size
    shared.allocation.size *= ring.slots

    def copy(block: Block, origins: Origins, slot: Expr) -> None:
        transfer.copy(block, replace(shared, start=slot * size), origins)

    ring.copies.append(copy)
    ring.allocations.append(shared.allocation)
    ring.needs_data |= bool(transfer.indices)
    return replace(shared, start=ring.slot * size)
