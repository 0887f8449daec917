"""Computes values on demand, in the layout that is asked for.

A map is computed in any layout, from its operands in that layout. A reduction's result has one layout, and
reaches another through shared memory. Each tile is made once, in the outermost scope that can hold it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from pysuper.codegen.context import PARTIAL, Context, Frame
from pysuper.codegen.layout.expr import at_positions, not_negative
from pysuper.codegen.layout.layouts import Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Block
from pysuper.codegen.lower import halves, masks
from pysuper.codegen.lower.assign import Arrangement
from pysuper.codegen.lower.exchanges import Exchanges
from pysuper.codegen.lower.sorts import Sorts
from pysuper.codegen.lower.windows import Windows
from pysuper.codegen.memory.loads import Loads
from pysuper.codegen.memory.lookups import Lookups
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.memory.tensor_memory import TensorMemory
from pysuper.codegen.memory.tma_pipeline import TmaPipelines
from pysuper.codegen.registers import Formula, Packing, Point, Tile
from pysuper.codegen.spelling import c_type, literal, operation
from pysuper.ir.records import SORTS

HELD_REGISTERS = 16  # the largest tile that is kept through a loop, when it could be read a step at a time
EXACT_FLOATS = 2**23
HALVES = ("float16", "bfloat16")
_NEVER_STORED = ("constant", "position", "test")


class Values:
    def __init__(self, context: Context, arrangement: Arrangement, tma: TmaPipelines) -> None:
        self.context, self.program, self.arrangement = context, context.program, arrangement
        self.tma, self.tensor_memory = tma, TensorMemory(tma)
        self.loads = Loads(context, tma, self.tile)
        self.lookups = Lookups(context)
        self.sorts = Sorts(context, arrangement, self.tile)
        self.windows = Windows(context, arrangement, self.tile)
        self.results: dict[int, Tile] = {}  # of states and reductions, and their running and previous values
        self.exchanges = Exchanges(context, lambda id: self.results[id])
        self.partials: dict[int, SharedTile] = {}  # of those that end in shared memory
        self._shared: dict[tuple[int, str], SharedTile] = {}

    def tile(self, id: int, layout: Layout, pairs: int | None = None) -> Tile:
        layout = layout.only(self.program.value_axes[id])
        if id in self.results and self.results[id].layout == layout:
            return self.results[id]
        return self._once(id, layout, None, lambda: self._make(id, layout, pairs))

    def packed(self, id: int, layout: Layout, packing: Packing) -> Tile:
        """A value as it is held in memory. The layout may have axes that the value lacks."""
        return self._once(id, layout, packing, lambda: self._pack(id, layout, packing))

    def words(self, id: int, layout: Layout, packing: Packing) -> Tile:
        """The same, but a load keeps wider packs if it has them."""
        if id in self.program.loads and (tile := self.tile(id, layout, packing.axis)).holds_words_of(packing):
            return tile
        return self.packed(id, layout, packing)

    def shared(self, id: int, source: Layout, reader: Layout, dtype: str, pairs: int | None = None) -> Tile:
        """Computes a value in one layout, and passes it to another through shared memory, as `dtype`."""
        context = self.context
        if (id, dtype) not in self._shared:
            with context.inside(context.frame_of(id)):
                tiles = {axis: self.program.axes[axis].tile for axis in source.by_run}
                shared = SharedTile.dense(
                    context, context.name(id, "tile"), dtype, tiles, reader, source, pairs
                )
                shared.write(context.code, self.packed(id, source, shared.vectors(context.region(source))))
                self._shared[id, dtype] = shared
        return self._shared[id, dtype].read(context.code, context.name(id), context.region(reader), pairs)

    def transpose(self, id: int, layout: Layout, dtype: str) -> Tile:
        """A value of 16 bits in `layout.transposed()`, without shared memory."""
        transposed = layout.transposed()
        assert transposed
        packing = Packing(dtype, transposed.pairs, 2)

        def make() -> Tile:
            source = self.packed(id, layout, Packing(dtype, transposed.before, 2))
            tile = self.new_tile(self.context.name(id, "turned"), source.dtype, transposed.layout, packing)
            body, point = tile.region.visit(self.context.code, packing.strides)
            before = {
                **point,
                transposed.pairs: point[transposed.pairs] // 2,
                transposed.before: point[transposed.before] * 2,
            }
            body.assign(tile.word(point), f"ps::transpose({source.word(before)})")
            return tile

        with self.context.inside(self.context.frame_of(id)):
            return self._once(id, transposed.layout, packing, make)

    def repack(self, source: Tile, layout: Layout, packing: Packing) -> Tile:
        if source.packing == packing and source.layout == layout:
            return source
        tile = self.new_tile(self.context.names.fresh(f"{source.name}_packed"), source.dtype, layout, packing)
        return tile.pack_from(self.context.code, source)

    def is_ready(self, ids: Sequence[int]) -> bool:
        """Whether the reductions that these are maps of have been computed."""
        program = self.program
        return all(
            not program.values[id].args
            or id in self.results
            or id in self.partials
            or program.is_window_of_state(id)
            for id in program.sources(ids)
        )

    def new_tile(self, name: str, dtype: str, layout: Layout, packing: Packing | None = None) -> Tile:
        context = self.context
        return Tile(name, dtype, context.region(layout), packing).declare(context.code)

    def combine(self, id: int, partials: SharedTile, layout: Layout) -> Tile:
        """Reduces the warps' partial results, in the same order in every thread."""
        context, value = self.context, self.program.values[id]
        count = 1
        for digit in self.arrangement.work[id].over.warp_digits:
            count *= digit.size
        region = context.region(layout | Layout.of({PARTIAL: Spread.of([Digit(count)])}))
        parts = partials.read(context.code, context.name(id, "parts"), region)
        tile = self.new_tile(self.context.name(id), value.dtype, layout)
        body, point = parts.region.visit(context.code)
        merged = operation(value.op, [tile.cell(point), parts.element(point)], value.dtype, value.dtype)
        body.assign(tile.cell(point), f"{point[PARTIAL]} == 0 ? {parts.element(point)} : {merged}")
        return tile

    def _once(self, id: int, layout: Layout, packing: Packing | None, make: Callable[[], Tile]) -> Tile:
        key = (id, layout, packing)
        for frame in reversed(self.context.frames):
            if key in frame.tiles:
                return frame.tiles[key]
        with self.context.inside(self._home(id, layout)) as frame:
            frame.tiles[key] = make()
        return frame.tiles[key]

    def _home(self, id: int, layout: Layout) -> Frame:
        current, own = self.context.frame, self.context.frame_of(id)
        if not current.window.keys() & set(layout.axes) or self.arrangement.natural(id) == layout:
            return own
        is_invariant = own.scope != current.scope and layout.registers <= HELD_REGISTERS
        return own if is_invariant or (id in self.program.loads and not self.loads.is_staged(id)) else current

    def _make(self, id: int, layout: Layout, pairs: int | None) -> Tile:
        context, value = self.context, self.program.values[id]
        if id in self.partials:
            return self.combine(id, self.partials[id], layout)
        if id in self.results:
            return self.shared(id, self.results[id].layout, layout, value.dtype)
        if value.kind == "load":
            return self.loads.tile(id, layout, pairs)
        if value.kind in SORTS:
            return self.sorts.tile(id, layout)
        if self.program.is_window_of_state(id):
            return self.exchanges.tile(id, layout, value.dtype, pairs)
        if value.kind == "window":
            return self.windows.tile(id, layout)
        if mask := masks.skippable(context, id, layout):
            return self._masked(id, layout, mask)
        formula = self.formula(id, layout, is_root=True)
        if value.dtype == "float32" and (landing := self.loads.landing_for(id)):
            tile = Tile(context.name(id), value.dtype, context.region(layout)).declare(landing)
            body, point = tile.assign(landing, formula).region.visit(landing)
            body.call("ps::pin", tile.cell(point))
            return tile
        return self.new_tile(self.context.name(id), value.dtype, layout).assign(context.code, formula)

    def _masked(self, id: int, layout: Layout, mask: masks.Mask) -> Tile:
        """Only the tiles that a mask can touch pay for it."""
        kept = self.formula(mask.kept, layout)
        tests = {
            term: self.formula(term, layout, is_rare=True) for part in mask.parts for term, _ in part.terms
        }
        other = self.formula(mask.other, layout)
        tile = self.new_tile(self.context.name(id), self.program.values[id].dtype, layout)
        tile.assign(self.context.code, kept)

        def choose(part: masks.Part, block: Block, point: Point) -> str:
            chosen = tile.cell(point)
            for term, keeps_if in part.terms:
                chosen = chosen if chosen == tile.cell(point) else f"({chosen})"
                branches = [chosen, other(block, point)]
                chosen = "{} ? {} : {}".format(tests[term](block, point), *branches[:: 1 if keeps_if else -1])
            return chosen

        for part in mask.parts:
            tile.assign(self.context.code.when(masks.touches(self.context, part)), partial(choose, part))
        return tile

    def _pack(self, id: int, layout: Layout, packing: Packing) -> Tile:
        if tile := halves.in_pairs(self, id, layout, packing):
            return tile
        if self.program.is_window_of_state(id) and self.context.frame.window and packing.dtype in HALVES:
            tile = self.exchanges.tile(
                id, layout.only(self.program.value_axes[id]), packing.dtype, packing.axis
            )
            return tile if tile.holds_words_of(packing) else self.repack(tile, layout, packing)
        if not self._fuses(id, layout, None):
            return self.repack(self.tile(id, layout, packing.axis), layout, packing)
        formula = self.formula(id, layout)
        tile = self.new_tile(self.context.name(id, "packed"), self.program.values[id].dtype, layout, packing)
        return tile.pack(self.context.code, formula)

    def _fuses(self, id: int, layout: Layout, fused: set[int] | None) -> bool:
        """Whether a value is computed inside its user's loops. `fused` holds those that already are."""
        program = self.program
        if program.values[id].kind in _NEVER_STORED or masks.is_positional(program, id):
            return True
        if program.values[id].kind != "map" or program.value_axes[id] != layout.axes:
            return False
        is_private = len(program.users[id]) == 1 if fused is None else program.users[id] <= fused
        return (
            is_private
            and self._home(id, layout) is self.context.frame
            and not masks.skippable(self.context, id, layout)
        )

    def formula(self, root: int, layout: Layout, is_root: bool = False, is_rare: bool = False) -> Formula:
        """Makes the tiles that a value needs. The formula computes an element from them.

        If that `is_rare`, tests of a loop's limits are not made beforehand.
        """
        values, fused, tiles, pending = self.program.values, set[int](), {}, {root}
        while pending:
            id = max(pending)
            pending.remove(id)
            is_put_off = is_rare and masks.is_predictable(self.context, id)
            if (
                is_put_off
                or (is_root and id == root)
                or self._fuses(id, layout, None if id == root else fused)
            ):
                fused.add(id)
                pending.update(values[id].args)
            else:
                tiles[id] = layout
        operands = {id: self.tile(id, layout) for id in sorted(tiles)}
        uses = Counter(arg for id in fused for arg in values[id].args)
        reused = [id for id, tile in operands.items() if tile.packing and uses[id] > 1]

        def element(block: Block, point: Point) -> str:
            texts = {id: tile.element(point) for id, tile in operands.items()}
            for id in reused:  # the compiler does not merge conversions
                name = self.context.name(id, "value")
                block.define(f"const {c_type(values[id].dtype)}", name, texts[id])
                texts[id] = name
            for id in sorted(fused):
                texts[id] = self._spell(id, [texts[arg] for arg in values[id].args], layout, point)
                if values[id].kind != "constant" and not (is_root and id == root):
                    name = self.context.name(id)
                    block.define(f"const {c_type(values[id].dtype)}", name, texts[id])
                    texts[id] = name
            return texts[root]

        return element

    def _spell(self, id: int, args: Sequence[str], layout: Layout, point: Point) -> str:
        values = self.program.values
        value = values[id]
        if value.kind == "constant":
            return literal(value.scalar, value.dtype)
        if value.kind != "map":
            index = at_positions(value.index[0], self.context.positions(layout, point))
            return not_negative(index) if value.kind == "test" else str(index)
        if id in self.program.tables:
            return self.lookups.element(id, args[0], layout)
        last = values[value.args[-1]]
        if value.op == "cast" and last.kind == "position" and value.dtype == "float32":
            index = at_positions(last.index[0], self.context.positions(layout, point))
            if all(abs(end) < EXACT_FLOATS for part in index.split() for end in part.span):
                return "float({}) + float({})".format(*index.split())  # one conversion serves many registers
        factor = [] if value.scalar in (0, 1) else [literal(value.scalar, value.dtype)]
        return operation(value.op, [*args, *factor], last.dtype, value.dtype, self.program.precisions[id])
