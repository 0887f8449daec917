"""Loads, each by its recorded method, and each issued as early as it can be."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import gcd

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.context import Context, Frame, Origins, SoftwarePipeline
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.expr import Expr, at_positions
from pysuper.codegen.layout.layouts import Digit, Layout, LayoutBuilder
from pysuper.codegen.loop_ir.nodes import AwaitTile, Block, CommitCopies
from pysuper.codegen.memory.resident import ResidentRows
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.memory.tma_pipeline import TmaPipelines
from pysuper.codegen.memory.transfer import Transfer
from pysuper.codegen.registers import Tile
from pysuper.ir._core import Index

# What may be fetched above a loop that does not need it, and so be held while that loop runs.
HOISTED_WORDS = 16
HOISTED_BYTES = 8192


class Loads:
    def __init__(self, context: Context, tma: TmaPipelines, tile_of: Callable[[int, Layout], Tile]) -> None:
        self.context, self.program, self._tma = context, context.program, tma
        self._tile_of, self._resident = tile_of, ResidentRows(context)
        self._staged: dict[int, SharedTile] = {}  # over the axes of the patch's access
        self._transposed: dict[tuple[int, int], SharedTile] = {}

    def tile(self, id: int, layout: Layout, pairs: int | None) -> Tile:
        context = self.context
        if not self.is_staged(id):
            frame = context.frame_of(id)
            if frame.pipeline and self._waits_in_registers(id):
                return self._one_ahead(id, frame, frame.pipeline, layout)
            return self._direct(id, self._transfer(id, self.program.loads[id], layout))
        shared = self._source(id, layout, pairs).at(context.step)
        return shared.read(context.code, context.name(id, "in"), context.region(layout), pairs)

    def is_staged(self, id: int) -> bool:
        """A later iteration's address cannot wait for shared memory, so what it needs is loaded again."""
        return self.program.values[id].copy.is_in_shared and not self.context.frame_of(id).is_ahead

    def landing_for(self, id: int) -> Block | None:
        """A map of tiles that waited in registers precedes the next loads, so those can reuse them."""
        program, frame = self.program, self.context.frame
        sources = [each for each in program.sources([id]) if program.values[each].kind != "constant"]
        waited = (self._waits_in_registers(each) and program.scope[each] == frame.scope for each in sources)
        return frame.pipeline.landing if frame.pipeline and sources and all(waited) else None

    def _waits_in_registers(self, id: int) -> bool:
        copy = self.program.values[id].copy
        return copy.prefetched and not copy.is_in_shared

    def _transfer(self, id: int, access: Access, layout: Layout) -> Transfer:
        indices = [self._tile_of(arg, layout) for arg in self.program.values[id].args]
        return Transfer(self.context, access, layout, indices)

    def _new_tile(self, id: int, transfer: Transfer) -> Tile:
        region = self.context.region(transfer.layout)
        return Tile(self.context.name(id, "in"), self.program.values[id].dtype, region, transfer.packing)

    def _direct(self, id: int, transfer: Transfer) -> Tile:
        frame, width, tile = self.context.frame, transfer.packing.width, self._new_tile(id, transfer)
        words = transfer.layout.registers // width * -(-width * transfer.access.itemsize // 4)
        block = frame.code if transfer.indices else frame.early
        if block is not frame.head and not transfer.indices and frame.hoisted_words + words <= HOISTED_WORDS:
            block, frame.hoisted_words = frame.head, frame.hoisted_words + words
        transfer.load(block, tile.declare(block))
        return tile

    def _one_ahead(self, id: int, frame: Frame, pipeline: SoftwarePipeline, layout: Layout) -> Tile:
        """Loads each iteration's tile during the one before."""
        access = self.program.loads[id]
        fetched, tile = (
            self._new_tile(id, Transfer(self.context, access, layout)).declare(block)
            for block in (pipeline.registers, frame.head)
        )

        def fetch(block: Block, origins: Origins) -> None:
            with self.context.ahead(frame, block, origins):
                transfer = self._transfer(id, access, layout)
            transfer.load(block, fetched, origins)

        pipeline.fetches.append(fetch)
        body, point = tile.region.visit(pipeline.landing, tile.packing.strides if tile.packing else None)
        body.assign(tile.cell(point), fetched.cell(point))
        return tile

    def staged(self, id: int, reader: Layout, pairs: int | None = None) -> SharedTile:
        if id not in self._staged:
            with self.context.inside(self.context.frame_of(id).all_steps) as frame:
                self._staged[id] = self._stage(id, frame, reader, pairs)
        return self._staged[id]

    def _source(self, id: int, layout: Layout, pairs: int | None) -> SharedTile:
        """The staged tile, or for a product its transposed copy, if it has one."""
        context, patch = self.context, self.program.patches[id]
        is_operand = pairs is not None or bool(context.frame.window)
        with context.inside(context.frame_of(id)):
            shared = self.staged(id, layout, pairs).through(patch.run)
            if self.program.values[id].copy.transposed and is_operand:
                tiles = (patch.access if patch.windows else self.program.loads[id]).tiles
                axis = next(each for each in (pairs, *layout.by_run, *tiles) if each in tiles)
                if (id, axis) not in self._transposed:
                    self._transposed[id, axis] = self._transpose(id, shared, tiles, axis, layout)
                shared = self._transposed[id, axis]
        return shared.through(patch.windows)

    def _transpose(
        self, id: int, source: SharedTile, tiles: dict[int, int], axis: int, reader: Layout
    ) -> SharedTile:
        """Copies a staged tile so that `axis` is fastest, and then the axes along which a reader's lanes lie.

        The copy is made in the layout of an operand of the tensor cores, which meets no bank twice.
        """
        context, windows = self.context, self.program.patches[id].windows

        def first_lane(own: int) -> int:
            axes = windows[own].axes if own in windows else (own,)
            return min(
                (each.thread for each in reader.only(axes).thread_digits), default=self.program.threads
            )

        across = sorted(sorted(tiles.keys() - {axis}), key=first_lane)
        sizes = {each: tiles[each] for each in [axis, *across]}
        target = SharedTile.padded(context, context.name(id, "turned"), source.dtype, sizes)
        builder, rows = LayoutBuilder(tiles, self.program.threads), 8
        builder.give(axis, Digit(gcd(max(4 // self.program.loads[id].itemsize, 1), tiles[axis])))
        builder.lanes(axis, 4)
        for other in across:
            rows //= builder.lanes(other, rows)
        builder.cover([*across, axis])
        region = context.region(builder.finish())
        tile = source.read(context.code, context.name(id, "in"), region, axis)
        if tile.packing != target.vectors(region):
            packed = replace(tile, name=context.name(id, "packed"), packing=target.vectors(region))
            tile = packed.declare(context.code).pack_from(context.code, tile)
        target.write(context.code, tile)
        return target

    def _stage(self, id: int, frame: Frame, reader: Layout, pairs: int | None) -> SharedTile:
        context, patch, copy = self.context, self.program.patches[id], self.program.values[id].copy
        if id in self.program.hosts:
            return self._within_host(id, reader)
        if copy.method == "tma":
            return self._tma.stage(id, frame, self._tile_of)
        access, layout = patch.access, patch.access.own_layout(self.program.threads)
        if copy.method == "cp.async":
            self._require_vectors(access)
        name, dtype = context.name(id, "tile"), access.buffer.dtype
        if panels := self.program.panels.get(id):
            shared = SharedTile.in_panels(
                context, self._tma.reserve_operand(name, panels), dtype, panels, Expr()
            )
        elif self.program.is_stepped(access):
            shared = SharedTile.of_steps(context, name, dtype, access.tiles)
        elif patch.is_folded:
            shared = SharedTile.padded(context, name, dtype, access.tiles, pairs if copy.transposed else None)
        else:
            shared = SharedTile.dense(context, name, dtype, access.tiles, reader, layout, pairs)
        if copy.resident:
            return self._resident.tile(id, layout, shared)
        if copy.prefetched and frame.pipeline:
            return self._join(id, frame, frame.pipeline, layout, shared)
        transfer = self._transfer(id, access, layout)
        if copy.method == "staged":
            shared.write(frame.code, self._direct(id, transfer))
            return shared
        is_small = access.bytes <= HOISTED_BYTES
        block = frame.code if transfer.indices else frame.head if is_small else frame.early
        transfer.copy(block, shared)
        block.add(CommitCopies())
        frame.code.add(AwaitTile(shared.allocation))
        return shared

    def _within_host(self, id: int, reader: Layout) -> SharedTile:
        program, host = self.program, self.program.hosts[id]
        shared, row = self.staged(host, reader), program.panels[host].fastest
        column = program.loads[id].offset - program.loads[host].offset + Index.axis(row)

        def place(coordinates: Mapping[int, Expr]) -> Expr:
            return shared.place(
                {**coordinates, row: at_positions(column, self.context.positions_of(coordinates))}
            )

        return replace(shared, place=place)

    def _join(
        self, id: int, frame: Frame, pipeline: SoftwarePipeline, layout: Layout, shared: SharedTile
    ) -> SharedTile:
        access, size = self.program.patches[id].access, shared.allocation.size
        pipeline.needs_data |= bool(access.gathered)

        def transfer_at(block: Block, origins: Origins) -> Transfer:
            with self.context.ahead(frame, block, origins):
                return self._transfer(id, access, layout)

        if self.program.values[id].copy.method == "staged":
            tile = self._new_tile(id, Transfer(self.context, access, layout)).declare(pipeline.registers)
            pipeline.fetches.append(
                lambda block, origins: transfer_at(block, origins).load(block, tile, origins)
            )
            shared.write(pipeline.landing, tile)
            return shared

        def copy(block: Block, origins: Origins, slot: Expr) -> None:
            transfer_at(block, origins).copy(block, replace(shared, start=slot * size), origins)

        shared.allocation.size *= pipeline.slots
        pipeline.copies.append(copy)
        pipeline.allocations.append(shared.allocation)
        return replace(shared, start=pipeline.slot * size)

    def _require_vectors(self, access: Access) -> None:
        """The search's rules promise them, but it is the addresses that have to show them."""
        if access.width * access.itemsize < self.program.architecture.copies["cp.async"].alignment:
            problem = f"the addresses of {access.buffer.name} are not aligned for cp.async"
            raise Unsupported("schedule", problem, "instruction")
