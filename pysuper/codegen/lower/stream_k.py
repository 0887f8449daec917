"""Stream-K: the blocks that share a tile leave their partial results, and the last to arrive merges them.

    for k in this block's run: accumulate
    if the tile is shared:
      store the accumulators;  last = arrives_last(ticket)
      if last: clear the accumulators;  for each part, in order: add its partial results
    if last: the epilogue

The order is that of the parts and not of their arrival, so the bits are the same on every run. A sum that is
rescaled by a running extremum is merged with the factor that its loop uses, once for each side.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import gcd

from pysuper.codegen._methods import partial_layout
from pysuper.codegen.context import PARTIAL, Frame
from pysuper.codegen.layout.expr import Expr, conditions, variable
from pysuper.codegen.layout.layouts import Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Assign, Block, Call, Define, For, If, Scope
from pysuper.codegen.lower.rasterization import SharedWork
from pysuper.codegen.lower.values import Values
from pysuper.codegen.registers import Packing, Point, Span, Tile
from pysuper.codegen.spelling import c_type, literal, operation
from pysuper.ir._core import identity

# The search's cost model and buffers count on these two.
VECTOR_WORDS = 4  # each partial result starts at a multiple
BATCH_WORDS = 64  # that a thread loads before it waits for any


@dataclass(frozen=True)
class _Merged:
    """A reduction's results, and in their layout the extrema that rescale it."""

    id: int
    sums: Tile
    extrema: Mapping[int, Tile]

    @property
    def tiles(self) -> dict[int, Tile]:
        return {self.id: self.sums, **self.extrema}


class Merge:
    def __init__(self, values: Values, loop: int, work: SharedWork) -> None:
        self.values, self.context, self.program = values, values.context, values.program
        self.loop, self.work, self.parts = loop, work, values.program.schedule.parts
        self.ids = [id for id, walked in self.program.walks.items() if walked == loop]
        self.starts, self.words = partial_layout(self.program.prepared, loop)

    def emit(self) -> Block:
        """Follows the loop. Returns the block in which its results are complete."""
        context, schedule = self.context, self.program.schedule
        results = {id: self._in_registers(id) for id in self.ids}
        is_last, sharing = context.names.fresh("is_last"), Block()
        for id, tile in results.items():
            self._store(sharing, id, tile)
        ticket = f"{context.buffers[schedule.tickets]} + {self.work.tile.grouped}"
        sharing.assign(is_last, f"ps::arrives_last<{self.program.threads}>({ticket}, {self.parts})")
        self._merge(sharing.when([is_last]), results)
        context.code.define("bool", is_last, "true")
        context.code.when(self.work.conditions).add(sharing)
        return context.code.add(If([is_last], is_blockwide=True))

    def _in_registers(self, id: int) -> Tile:
        values = self.values
        if id in values.partials:
            values.results[id] = values.tile(id, values.arrangement.coalesced(self.program.value_axes[id]))
            del values.partials[id]
        return values.results[id]

    def _packing(self, id: int, layout: Layout) -> Packing:
        """The tile lies in the buffer as it does in the registers that it was stored from."""
        dtype, order = self.program.values[id].dtype, self.values.results[id].layout.by_run
        if not order:
            return Packing(dtype)
        return Packing(
            dtype, order[0], gcd(VECTOR_WORDS, layout[order[0]].run, self.program.axes[order[0]].tile)
        )

    def _place(self, id: int, layout: Layout, point: Point, part: Expr) -> list[str]:
        """The address of an element, and its guard if the tile can reach past an extent."""
        program, schedule = self.program, self.program.schedule
        coordinates, positions = (
            layout.coordinates(point, program.threads),
            self.context.positions(layout, point),
        )
        offset, stride, margins = Expr(self.starts[id]), 1, []
        for axis in self.values.results[id].layout.by_run:
            offset += coordinates[axis] * stride
            stride *= program.axes[axis].tile
            margins.append(positions[axis] * -1 + program.axes[axis].extent - 1)
        share = (self.work.tile * self.parts + part) * self.words
        address = f"{self.context.buffers[schedule.partials]} + {share.grouped} + {offset.grouped}"
        guards = conditions([*margins, part * -1 + self.parts - 1])
        return [address, " && ".join(guards)] if guards else [address]

    def _store(self, block: Block, id: int, tile: Tile) -> None:
        packing = self._packing(id, tile.layout)
        block = block.add(Scope()).when(tile.layout.first_copy(self.program.threads))
        packed = replace(tile, name=self.context.name(id, "own"), packing=packing)
        body, point = packed.declare(block).pack_from(block, tile).region.visit(block, packing.strides)
        body.add(
            Call(
                "ps::store_partial",
                [packed.cell(point), *self._place(id, tile.layout, point, self.work.part)],
            )
        )

    def _load(self, block: Block, id: int, like: Tile, first: Expr, count: int) -> Tile:
        """The partial results of so many parts."""
        packing = self._packing(id, like.layout)
        layout = like.layout | Layout.of({PARTIAL: Spread.of([Digit(count)])})
        tile = Tile(self.context.name(id, "parts"), like.dtype, replace(like.region, layout=layout), packing)
        body, point = tile.declare(block).region.visit(block, packing.strides)
        place = ", ".join(self._place(id, like.layout, point, first + point[PARTIAL]))
        body.assign(tile.cell(point), f"ps::load_partial<{c_type(like.dtype)}, {packing.width}>({place})")
        return tile

    def _merge(self, block: Block, results: Mapping[int, Tile]) -> None:
        merged = [self._start(block, id, sums) for id, sums in results.items()]
        words = sum(tile.layout.registers for each in merged for tile in each.tiles.values())
        rounds = -(-self.parts // max(BATCH_WORDS // words, 1))
        batch, first = -(-self.parts // rounds), Expr()
        if rounds > 1:
            name = self.context.names.fresh("batch")
            block = block.add(For(Define("int", {name: "0"}), f"{name} < {rounds}", [Assign(name, "1", "+")]))
            first = variable(name, rounds) * batch
        loaded = [
            {
                id: self._load(block, id, tile, first, batch)
                for id, tile in each.tiles.items()
                if tile.layout.registers <= BATCH_WORDS
            }
            for each in merged
        ]
        body, part = block.unrolled(self.context.names.fresh("next"), batch)
        body = body.when(conditions([(first + part) * -1 + self.parts - 1]))
        for each, parts in zip(merged, loaded, strict=True):
            self._add_part(body, each, parts, first, part)

    def _start(self, block: Block, id: int, sums: Tile) -> _Merged:
        program, rescale = self.program, self.program.values[id].rescale
        extrema = {}
        for followed in sorted({program.values[each].args[0] for each in self._follows(rescale)}):
            region = self.context.region(sums.layout.only(program.value_axes[followed]))
            name = self.context.name(followed, "so_far")
            extrema[followed] = Tile(name, program.values[followed].dtype, region).declare(block)
        merged = _Merged(id, sums, extrema)
        for each, tile in merged.tiles.items():
            body, point = tile.region.visit(block)
            body.assign(tile.cell(point), literal(identity(program.values[each].op, tile.dtype), tile.dtype))
        return merged

    def _follows(self, rescale: int) -> list[int]:
        sources = self.program.sources([rescale]) if rescale >= 0 else []
        return [each for each in sources if self.program.values[each].kind in ("running", "previous")]

    def _add_part(
        self, block: Block, merged: _Merged, loaded: Mapping[int, Tile], first: Expr, part: Expr
    ) -> None:
        id, sums = merged.id, merged.sums
        ours, theirs = dict[int, Tile](), dict[int, Tile]()
        for each, extremum in merged.extrema.items():
            ours[each], theirs[each] = (
                replace(extremum, name=self.context.name(each, side)).declare(block)
                for side in ("before", "other")
            )
            body, point = extremum.region.visit(block)
            body.assign(ours[each].cell(point), extremum.cell(point))
            body.assign(theirs[each].cell(point), loaded[each].element({**point, PARTIAL: part}))
            body.assign(
                extremum.cell(point), self._combined(each, extremum.cell(point), theirs[each].cell(point))
            )
        factors = [self._factor(block, merged, side) for side in (ours, theirs) if side]
        if id not in loaded:
            block, sums = self._in_pieces(block, id, sums)
        parts = loaded.get(id) or self._load(block, id, sums, first + part, 1)
        body, point = sums.region.visit(block)
        terms = [merged.sums.cell(point), parts.element({**point, PARTIAL: part if id in loaded else Expr()})]
        if factors:
            terms = [f"{term} * {factor.element(point)}" for term, factor in zip(terms, factors, strict=True)]
        body.assign(merged.sums.cell(point), self._combined(id, *terms))

    def _combined(self, id: int, a: str, b: str) -> str:
        value = self.program.values[id]
        return operation(value.op, [a, b], value.dtype, value.dtype)

    def _factor(self, block: Block, merged: _Merged, previous: Mapping[int, Tile]) -> Tile:
        """That takes a sum from the `previous` extrema to the merged ones."""
        values, rescale = self.values, self.program.values[merged.id].rescale
        for id in self._follows(rescale):
            follower = self.program.values[id]
            values.results[id] = (merged.extrema if follower.kind == "running" else previous)[
                follower.args[0]
            ]
        with self.context.inside(Frame(self.loop)) as frame:
            block.add(frame.code)
            return values.tile(rescale, merged.sums.layout)

    def _in_pieces(self, block: Block, id: int, sums: Tile) -> tuple[Block, Tile]:
        """A loop over pieces of a tile that is too large to hold twice, and the current piece."""
        layout, strides = sums.layout, self._packing(id, sums.layout).strides
        axis = max(layout.axes, key=lambda each: layout[each].registers // strides.get(each, 1))
        steps = layout[axis].registers // strides.get(axis, 1)
        counts = (n for n in range(1, steps + 1) if steps % n == 0 and layout.registers <= n * BATCH_WORDS)
        count = next(counts, steps)
        body, piece = block.unrolled(self.context.names.fresh("piece"), count)
        size = layout[axis].registers // count
        return body, replace(sums, region=replace(sums.region, window={axis: Span(piece * size, size)}))
