"""Block numbers, loop bounds, and the ring of asynchronous copies that runs ahead of a loop."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pysuper.codegen.code import Block, Line
from pysuper.codegen.context import Context, Frame, Ring
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.expr import INT_MAX, Expr, at_positions, variable


def name_tiles(
    context: Context, block: Block, axes: Sequence[int], number: Expr, role: str
) -> dict[int, Expr]:
    """Declares the current tile of each axis, from a number that counts them with the last axis fastest."""
    origins = {}
    for id in reversed(axes):
        axis = context.program.axes[id]
        tile, number = number % axis.tiles, number // axis.tiles
        if axis.reversed and id in context.program.grid:
            tile = tile * -1 + axis.tiles - 1
        if not str(tile).isidentifier() and tile.terms:
            name = context.names.fresh(f"{axis.name}_{role}")
            block.add(f"const int {name} = {tile};")
            tile = variable(name, axis.tiles)
        origins[id] = tile
    return origins


class LoopWriter:
    """Opens a loop. When its body has been written into `frame`, `close` adds it to the scope around it."""

    def __init__(self, context: Context, id: int) -> None:
        program = context.program
        self.context, self.loop, self.outer = context, program.loops[id], context.frame
        self.count = prod(program.axes[axis].tiles for axis in self.loop.axes)
        if self.count > INT_MAX // 2:
            raise Unsupported("sizes", f"a loop of {self.count} trips is too long")
        self.stem = "_".join(program.axes[axis].name for axis in self.loop.axes)
        self.trip = context.names.fresh(f"{self.stem}_trip")
        self.first, self.end = self._bounds(self.outer.early)

        is_innermost = id not in program.parent.values()
        self.ahead = min(context.stages - 1, program.trips(id)) if is_innermost else 0
        slots = min(context.stages, program.trips(id))
        self.frame = Frame(id, ring=Ring(slots, variable("slot", slots)) if self.ahead else None)
        trip = variable(self.trip, self.count)
        context.origins.update(name_tiles(context, self.frame.head, self.loop.axes, trip, "tile"))
        self._refill = self.frame.code.nest()

    def _bounds(self, block: Block) -> tuple[str, str]:
        context, loop = self.context, self.loop
        if not loop.first and not loop.last and loop.part < 0:
            return "0", str(self.count)
        starts, tile = context.positions_of({}), context.program.axes[loop.axes[0]].tile
        low, high = "0", str(self.count)
        for index in loop.first:
            low = f"ps::max<long long>({low}, {at_positions(index, starts) // tile})"
        for index in loop.last:
            high = f"ps::min<long long>({high}, {at_positions(index, starts) // tile + 1})"
        for index in loop.kept:
            trip = f"ps::max<long long>(0, ps::min<long long>({at_positions(index, starts) // tile}, {self.count - 1}))"
            low, high = f"ps::min<long long>({low}, {trip})", f"ps::max<long long>({high}, {trip} + 1)"
        first, end = (context.names.fresh(f"{self.stem}_{each}") for each in ("first", "end"))
        block.add(f"int {first} = {low}, {end} = {high};")
        if loop.part >= 0:
            block.add(
                f"ps::take_part({first}, {end}, {context.origins[loop.part]}, {context.program.axes[loop.part].extent});"
            )
        return first, end

    def close(self) -> None:
        ring, start, advance = self.frame.ring, f"{self.trip} = {self.first}", f"++{self.trip}"
        if ring and ring.copies:
            self._fill(ring, self.outer.code if ring.needs_data else self.outer.early)
            self._keep_full(ring)
            if ring.slots > 1:
                start, advance = (
                    f"{start}, slot = 0",
                    f"{advance}, slot = slot == {ring.slots - 1} ? 0 : slot + 1",
                )
        self.outer.code.nest("loop", f"for (int {start}; {self.trip} < {self.end}; {advance})").items.append(
            self.frame.code
        )
        self.outer.early = self.outer.code.nest()

    def _fill(self, ring: Ring, block: Block) -> None:
        body, stage = block.unrolled("stage", self.ahead)
        self._copy(ring, body, f"{self.first} + {stage}".removeprefix("0 + "), stage)
        body.items.append(Line("ps::commit_copies();", commits=self.ahead))

    def _keep_full(self, ring: Ring) -> None:
        """The barrier that publishes this trip's tiles also frees the slot that the last trip read."""
        self._refill.items.append(Line(f"ps::wait_for_copies<{self.ahead - 1}>();", lands=ring.allocations))
        if self.ahead < ring.slots:
            free = self.context.names.fresh("free_slot")
            self._refill.add(f"const int {free} = slot == 0 ? {ring.slots - 1} : slot - 1;")
            self._copy(ring, self._refill, f"{self.trip} + {self.ahead}", variable(free, ring.slots))
        self._refill.add("ps::commit_copies();")

    def _copy(self, ring: Ring, block: Block, trip: str, slot: Expr) -> None:
        context, name = self.context, self.context.names.fresh(f"{self.stem}_ahead")
        block.add(f"const int {name} = {trip};")
        body = block.when([f"{name} < {self.end}"])
        origins = name_tiles(context, body, self.loop.axes, variable(name, self.count), "next")
        for copy in ring.copies:
            copy(body, {**context.origins, **origins}, slot)
