"""Reductions and products.

Each thread accumulates its own terms. The threads' partial results meet once, after the loop: by shuffles
within a warp, then through shared memory. Only a reduction whose running value is used meets on every
iteration.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from pysuper.codegen._methods import MOST_HELD_OPERAND_WORDS
from pysuper.codegen.context import PARTIAL, Frame
from pysuper.codegen.layout.layouts import Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Assign, Block, Scope
from pysuper.codegen.lower import tcgen05_issue
from pysuper.codegen.lower.delayed import delay_step, delay_wgmma
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_issue import Product, issue
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.mma.block_scaled import multiply_scaled
from pysuper.codegen.mma.mma_sync import Operand
from pysuper.codegen.mma.tcgen05 import Tcgen05
from pysuper.codegen.mma.wgmma import Wgmma
from pysuper.codegen.registers import Packing, Span, Tile
from pysuper.codegen.spelling import c_type, is_float, literal, operation
from pysuper.ir._core import identity
from pysuper.ir.records import BLOCK_SCALED

_IDEMPOTENT = ("max", "min")  # every thread may start an iteration from the result so far


class Reductions:
    def __init__(self, values: Values) -> None:
        self.values, self.context, self.program = values, values.context, values.program
        self.work = values.arrangement.work
        self.previous: dict[int, Tile] = {}
        self.sums: dict[int, Tile] = {}

    def start(self, id: int, declare_in: Block | None = None) -> None:
        self.sums[id] = self._cleared(id, self.context.name(id), declare_in)

    def _continue_state(self, id: int) -> bool:
        """A product that is only added into a state's next value starts from the other term, and so needs no
        accumulators beside the state."""
        program, work, (user, *others) = self.program, self.work[id], self.program.users[id]
        if others or not isinstance(user, int) or user not in program.nexts.values() or not work.mma:
            return False
        total = program.values[user]
        terms = [arg for arg in total.args if arg != id]
        if (total.kind, total.op, len(terms)) != ("map", "add", 1) or program.value_axes[
            user
        ] != program.value_axes[id]:
            return False
        if work.over.warp_digits or not self.values.is_ready(terms):
            return False
        start = self.values.formula(terms[0], work.result)
        sums = self.values.new_tile(self.context.name(user), total.dtype, work.result)
        self.sums[id] = self.values.results[user] = sums.assign(self.context.code, start)
        return True

    def _cleared(self, id: int, name: str, declare_in: Block | None = None) -> Tile:
        value, code = self.program.values[id], self.context.code
        tile = Tile(name, value.dtype, self.context.region(self.work[id].result)).declare(declare_in or code)
        if isinstance(self.work[id].mma, Wgmma) and id not in self.program.walks:
            return tile  # its first instruction adds nothing
        if tcgen05_issue.stays(self.values, id):
            tcgen05_issue.open_accumulator(self.values, id)
            return tile
        return tile.assign(code, lambda *_: literal(identity(value.op, value.dtype), value.dtype))

    def accumulate(self, ids: Sequence[int]) -> None:
        """Adds this iteration's terms. The reductions take the same steps, and share the operands of each."""
        if self.program.values[ids[0]].delayed and isinstance(wgmma := self.work[ids[0]].mma, Wgmma):
            delay_wgmma(self.values, ids[0], wgmma, self.sums[ids[0]])
            return
        targets = {}
        for id in ids:
            if id not in self.program.walks and not self._continue_state(id):
                self.start(id)
            if self.program.is_followed(id):
                self.previous[id] = self._copy(id)
            is_apart = self.program.is_followed(id) and self.program.values[id].op not in _IDEMPOTENT
            targets[id] = self._cleared(id, self.context.name(id, "trip")) if is_apart else self.sums[id]
            self._rescale(id)
        self._sweep(targets)
        for id in ids:
            if self.program.is_followed(id):
                self._fold_iteration(id, targets[id])
            elif id not in self.program.walks:
                self.finish(id)

    def finish(self, id: int) -> None:
        sums = self.sums[id]
        if tcgen05_issue.stays(self.values, id):
            tcgen05_issue.read_accumulator(self.values, self.context.code, id, sums)
        if not self.program.is_followed(id):
            self._across_lanes(id, sums)
        if self.values.arrangement.ends_in_shared(id):
            self.values.partials[id] = self._leave_partials(id, sums)
        else:
            self.values.results[id] = sums

    def _copy(self, id: int) -> Tile:
        sums = self.sums[id]
        tile = self.values.new_tile(self.context.name(id, "before"), sums.dtype, sums.layout)
        return tile.assign(self.context.code, lambda _, point: sums.cell(point))

    def _merge(self, id: int, a: str, b: str) -> str:
        value = self.program.values[id]
        return operation(value.op, [a, b], value.dtype, value.dtype)

    def _rescale(self, id: int) -> None:
        sums, rescale = self.sums[id], self.program.values[id].rescale
        if rescale >= 0 and not tcgen05_issue.stays(self.values, id):
            factor = self.values.tile(rescale, sums.layout)
            body, point = sums.region.visit(self.context.code)
            body.add(Assign(sums.cell(point), factor.element(point), "*"))

    def _sweep(self, targets: dict[int, Tile]) -> None:
        context, work = self.context, self.work[next(iter(targets))]
        if not work.steps:
            for id, target in targets.items():
                self._add_terms(id, target)
            return
        loops = Scope()
        body: Block = loops
        window = {}
        for axis, size in work.steps.items():
            count = work.over[axis].registers // size
            body, step = body.unrolled(context.names.fresh(f"{context.counters[axis]}_step"), count)
            window[axis] = Span(step * size, size)
        with context.inside(Frame(context.frame.scope, window)) as frame:
            wait = self._start_wgmmas(targets)
            for id, target in targets.items():
                if not isinstance(self.work[id].mma, Wgmma):
                    self._add_terms(id, target)
        body.items += [frame.code, wait]
        context.code.items.extend([loops] if body is loops else loops.items)

    def _start_wgmmas(self, targets: dict[int, Tile]) -> Block:
        """Returns the wait for them, so that the other reductions can run meanwhile."""
        if issued := [
            tcgen05_issue.Product(id, mma, sums, self._whole_operand(mma) if mma.first_load is None else None)
            for id, sums in targets.items()
            if isinstance(mma := self.work[id].mma, Tcgen05)
        ]:
            return tcgen05_issue.issue(self.values, issued)
        products = [
            Product(id, mma, sums, self._operand(mma.a, mma.packings[0]) if mma.first_load is None else None)
            for id, sums in targets.items()
            if isinstance(mma := self.work[id].mma, Wgmma)
        ]
        return issue(self.values, products) if products else Block()

    def _whole_operand(self, mma: Tcgen05) -> Tile:
        """The first, in its own scope: tensor memory keeps it through any loops inside that."""
        with self.context.inside(self.context.frame_of(mma.a.id)):
            return self._operand(mma.a, mma.packings[0])

    def _add_terms(self, id: int, sums: Tile) -> None:
        context, value, work = self.context, self.program.values[id], self.work[id]
        if work.mma and value.unit in BLOCK_SCALED:
            multiply_scaled(context, self.values.words, work.mma, sums)
            return
        if work.mma:
            a, b = (
                self._operand(each, packing, value.rereads)
                for each, packing in zip((work.mma.a, work.mma.b), work.mma.packings, strict=True)
            )
            if value.delayed:
                delay_step(context, id, work.mma, sums, (a, b))
            else:
                depth = {axis: span.first for axis, span in context.frame.window.items()}
                work.mma.multiply(context.code, sums, a, b, depth)
            return
        formulas = {arg: self.values.formula(arg, work.terms) for arg in value.args}
        if any(spread.end for _, spread in sums.layout.spreads):  # one test then covers all of a sum's terms
            body, kept = sums.region.visit(context.code)
            body, point = context.region(work.over).visit(body)
        else:
            body, point = context.region(work.over).visit(context.code)
            body, kept = sums.region.visit(body)
        texts = {arg: formula(body, {**point, **kept}) for arg, formula in formulas.items()}
        terms = [texts[arg] for arg in value.args]
        if len(texts) < len(terms):  # a square widens its element once
            terms = [context.name(id, "term")] * 2
            body.define(f"const {c_type(value.dtype)}", terms[0], texts[value.args[0]])
        if value.kind == "reduce":
            total = self._merge(id, sums.cell(kept), terms[0])
        elif is_float(value.dtype):
            total = f"fmaf({terms[0]}, {terms[1]}, {sums.cell(kept)})"
        else:
            total = self._merge(id, sums.cell(kept), operation("mul", terms, value.dtype, value.dtype))
        body.assign(sums.cell(kept), total)

    def _operand(self, operand: Operand, packing: Packing, rereads: bool = False) -> Tile:
        """One step of an operand of the tensor cores, or more of it."""
        context, values = self.context, self.values
        id, layout = operand
        while self._widens(id, packing.dtype):
            id = self.program.values[id].args[0]
        own, source = context.frame_of(id), values.arrangement.natural(id)
        is_invariant = own.scope != context.frame.scope
        is_held = is_invariant and layout.registers // packing.width <= MOST_HELD_OPERAND_WORDS
        is_held &= not (rereads and id in self.program.loads)
        is_computed_once = is_invariant and not is_held and id not in self.program.loads
        with context.inside(own if is_held else context.frame):
            transposed = source.transposed() if source and packing.width == 2 else None
            if source and transposed and transposed.layout == layout:
                tile = values.transpose(id, source, packing.dtype)
            elif source != layout and (source or is_computed_once):
                source = source or values.arrangement.coalesced(layout.axes)
                tile = values.shared(id, source, layout, packing.dtype, packing.axis)
            else:
                return values.words(id, layout, packing)
            return tile if tile.holds_words_of(packing) else values.repack(tile, layout, packing)

    def _widens(self, id: int, dtype: str) -> bool:
        value = self.program.values[id]
        return (
            value.kind == "map" and value.op == "cast" and self.program.values[value.args[0]].dtype == dtype
        )

    def _fold_iteration(self, id: int, iteration: Tile) -> None:
        sums = self.sums[id]
        self._across_lanes(id, iteration)
        if self.work[id].over.warp_digits:
            iteration = self.values.combine(id, self._leave_partials(id, iteration), sums.layout)
        if self.program.values[id].op not in _IDEMPOTENT:
            sums.assign(self.context.code, lambda _, at: self._merge(id, sums.cell(at), iteration.cell(at)))
        elif iteration is not sums:
            sums.assign(self.context.code, lambda _, at: iteration.cell(at))

    def _across_lanes(self, id: int, tile: Tile) -> None:
        bits = [] if self.work[id].mma else self.work[id].over.lane_bits
        if bits:
            body, point = tile.region.visit(self.context.code)
            for bit in bits:
                cell = tile.cell(point)
                body.assign(cell, self._merge(id, cell, f"ps::exchange({cell}, {bit})"))

    def _leave_partials(self, id: int, tile: Tile) -> SharedTile:
        context, digits = self.context, self.work[id].over.warp_digits
        layout = tile.layout | Layout.of({PARTIAL: Spread.of(digits)})
        parts = prod(digit.size for digit in digits)
        usual = (
            tile.layout
            if self.program.is_followed(id)
            else self.values.arrangement.coalesced(tile.layout.axes)
        )
        reader, name = usual | Layout.of({PARTIAL: Spread.of([Digit(parts)])}), context.name(id, "partial")
        sizes = {PARTIAL: parts, **{axis: self.program.axes[axis].tile for axis in usual.axes}}
        choices = [
            SharedTile.dense(context, name, tile.dtype, {axis: sizes[axis] for axis in order}, reader, layout)
            for order in dict.fromkeys(
                ((*tile.layout.by_run, PARTIAL), (*usual.by_run, PARTIAL), (PARTIAL, *usual.by_run))
            )
        ]
        shared = min(choices, key=lambda each: each.passes(layout, False) + each.passes(reader, True))
        source = replace(tile, region=context.region(layout))
        shared.write(context.code, self.values.repack(source, layout, shared.vectors(source.region)))
        return shared
