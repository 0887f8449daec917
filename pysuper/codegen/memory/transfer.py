"""The statements that move a tile between global memory and registers or shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.context import Context, Origins
from pysuper.codegen.layout.expr import Expr, at_positions, conditions
from pysuper.codegen.layout.layouts import Layout
from pysuper.codegen.loop_ir.nodes import Block, Call, LoadGlobal
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.registers import Packing, Point, Tile
from pysuper.codegen.spelling import c_type
from pysuper.ir._core import Index
from pysuper.ir.records import Combiner


@dataclass(frozen=True)
class Transfer:
    context: Context
    access: Access
    layout: Layout
    indices: Sequence[Tile] = ()  # for the gathered dimensions

    @property
    def packing(self) -> Packing:
        return Packing(self.access.buffer.dtype, *self.access.vector_in(self.layout))

    def load(self, block: Block, tile: Tile, origins: Origins | None = None) -> None:
        body, point = tile.region.visit(block, self.packing.strides)
        if self.access.buffer.by_value:
            name = self.context.buffers[self.access.number]
            body.assign(tile.cell(point), f"ps::pack<{c_type(tile.dtype)}>({{{name}}})")
            return
        suffix, arguments = self._arguments(body, point, origins)
        call = f"ps::load{suffix}<{self.packing.width}>({', '.join(arguments)})"
        body.add(LoadGlobal(tile.cell(point), call, place=arguments))

    def store(self, block: Block, tile: Tile, combine: Combiner = "") -> None:
        body, point = tile.region.visit(block, self.packing.strides)
        suffix, arguments = self._arguments(body, point)
        function = f"atomic{suffix}<ps::Combiner::{combine}>" if combine else f"store{suffix}"
        body.call(f"ps::{function}", tile.cell(point), *arguments)

    def copy(self, block: Block, shared: SharedTile, origins: Origins | None = None) -> None:
        """Starts asynchronous copies."""
        block = block.when(self.layout.first_copy(self.context.program.threads))
        region = self.context.region(self.layout)
        body, point = region.visit(block, self.packing.strides)
        suffix, arguments = self._arguments(body, point, origins)
        target = shared.address(shared.place(region.coordinates(point)))
        body.add(
            Call(f"ps::copy{suffix}<{self.packing.width}>", [target, *arguments], fills=[shared.allocation])
        )

    def _only_at_edge(self, margin: Index) -> str | None:
        """The name of the flag without which a margin always holds."""
        interior = None if self.access.folded else self.context.interior
        return (
            interior.is_edge if interior and interior.assume([self.context.least_over_tile(margin)]) else None
        )

    def _arguments(self, body: Block, point: Point, origins: Origins | None = None) -> tuple[str, list[str]]:
        """A vector's pointer and guard. One that an edge can cut has the suffix `_part`, and a count."""
        access, positions = self.access, self.context.positions(self.layout, point, origins)
        margins = [at_positions(margin, positions) for margin in access.margins]
        cuts = [margins[number] + 1 for number in access.cuts(self.packing.width)]
        guards = []
        for index, margin in zip(access.margins, margins, strict=True):
            for guard in conditions([margin] if margin + 1 not in cuts else []):
                edge = None if origins else self._only_at_edge(index)
                guards.append(f"(!{edge} || {guard})" if edge else guard)
        varying, known = access.offset_at(positions).split()
        pointer, steps = [self.context.buffers[access.number]], dict[int, str]()
        for (dim, index), tile in zip(access.gathered, self.indices, strict=True):
            name, shift = self.context.names.fresh("index"), at_positions(index, positions)
            added = "" if shift == Expr() else f" + {shift.grouped}"
            body.define("const unsigned long long", name, f"(long long){tile.element(point)}{added}")
            guards.append(f"{name} < {at_positions(access.extent(dim), positions)}")
            steps[dim] = name
        for dim in access.scales.keys() - steps.keys():
            steps[dim] = at_positions(access.index[dim], positions).grouped
        for dim, count in sorted(steps.items()):
            scales = "".join(
                f" * {at_positions(each, positions).grouped}" for each in access.scales.get(dim, ())
            )
            pointer.append(f"(long long){count} * {access.buffer.strides[dim]}{scales}")
        address = " + ".join([*pointer, *(each.grouped for each in (varying, known) if each != Expr())])
        guard = " && ".join(guards)
        if not cuts:
            return "", [address, guard] if guard else [address]
        count = f"ps::room<{self.packing.width}>({', '.join(map(str, cuts))})"
        return "_part", [address, f"{guard} ? {count} : 0" if guard else count]
