"""Block numbers, loop bounds, and the software pipeline of asynchronous copies that runs ahead of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from pysuper.codegen.analysis.lengths import run_time_length
from pysuper.codegen.context import Context, Delay, Frame, Interior, Origins, SoftwarePipeline
from pysuper.codegen.errors import Unsupported
from pysuper.codegen.layout.expr import INT_MAX, Expr, at_positions, conditions, variable
from pysuper.codegen.loop_ir.nodes import (
    Assign,
    Block,
    Call,
    CommitCopies,
    Define,
    For,
    If,
    Loop,
    Peeled,
    Statement,
    Unrolled,
    WaitCopies,
)
from pysuper.codegen.lower.rasterization import SharedWork

BITS = 64  # of a bitmap
LEAST_ITERATIONS = 4  # of a loop whose interior gets a copy of the body


def name_tiles(
    context: Context, block: Block, axes: Sequence[int], number: Expr, role: str
) -> dict[int, Expr]:
    """Declares the current tile of each axis, from a number that counts them with the last axis fastest."""
    origins = {}
    for id in reversed(axes):
        axis = context.program.axes[id]
        tile, number = number % axis.tiles, number // axis.tiles
        if axis.reversed and id in (*context.program.grid, *context.program.steps):
            tile = tile * -1 + axis.tiles - 1
        if not str(tile).isidentifier() and tile.terms:
            name = context.names.fresh(f"{axis.name}_{role}")
            block.define("const int", name, tile)
            tile = variable(name, axis.tiles)
        origins[id] = tile
    return origins


class LoopWriter:
    """Opens a loop. When its body has been written into `frame`, `close` adds it to the scope around it."""

    def __init__(
        self,
        context: Context,
        id: int,
        around: LoopWriter | None,
        limits: Sequence[str] = (),
        shared: SharedWork | None = None,
    ) -> None:
        """`limits` has the variable that holds each of the loop's. Under stream-K, it is `shared`."""
        program = context.program
        self.context, self.loop, self.outer = context, program.loops[id], context.frame
        self.count = prod(program.axes[axis].tiles for axis in self.loop.axes)
        if self.count > INT_MAX // 2:
            raise Unsupported("sizes", f"a loop of {self.count} iterations is too long")
        self.stem = "_".join(program.axes[axis].name for axis in self.loop.axes)
        self.iteration = context.names.fresh(f"{self.stem}_trip")
        self._gaps = self._name_gaps(self.outer.early, limits)
        self.first, self.end = self._bounds(self.outer.early, limits, shared)

        self._around = around
        self._may_run_on = self._is_fixed and list(program.parent.values()).count(program.parent[id]) == 1
        slots = (
            context.program.stages
            if around and self._may_run_on
            else min(context.program.stages, program.iterations(id))
        )
        is_innermost = id not in program.parent.values()
        pipeline = (
            SoftwarePipeline(slots, variable(context.names.fresh("slot"), slots))
            if is_innermost and context.program.stages > 1
            else None
        )
        self.frame = Frame(id, pipeline=pipeline)
        iteration = variable(self.iteration, self.count)
        context.origins.update(name_tiles(context, self.frame.head, self.loop.axes, iteration, "tile"))
        self._refill = self.frame.code.add(Block())
        if is_innermost and len(self.loop.axes) == 1 and program.iterations(id) >= LEAST_ITERATIONS:
            self.frame.interior = Interior(iteration, context.names.fresh("at_edge"))
        delayed = {
            program.values[x].instruction
            for x, loop in program.walks.items()
            if loop == id and program.values[x].delayed
        }
        if delayed:
            self.frame.delay = Delay(
                self._previous, context.names.fresh("follows") if "wgmma" in delayed else ""
            )

    def _previous(self, block: Block) -> Origins:
        name = self.context.names.fresh(f"{self.stem}_behind")
        behind = (
            f"ps::previous_trip({self._gaps}, {self.iteration})" if self._gaps else f"{self.iteration} - 1"
        )
        block.define("[[maybe_unused]] const int", name, behind)
        return self._origins(block, self, variable(name, self.count), None)

    def _later(self, iteration: str, steps: str) -> str:
        if self._gaps:
            return f"ps::later_trip({self._gaps}, {iteration}, {steps})"
        return " + ".join(each for each in (iteration, steps) if each != "0") or "0"

    def _name_gaps(self, block: Block, limits: Sequence[str]) -> str:
        """Joins the loop's bitmaps, if it has any."""
        bitmaps = [each for each in zip(self.loop.limits, limits, strict=True) if each[0].is_bitmap]
        if not bitmaps:
            return ""
        run, words = bitmaps[0][0].divisor, defaultdict[int, list[str]](list)
        elements = prod(self.context.program.axes[axis].tile for axis in self.loop.axes)
        for limit, name in bitmaps:
            number, rest = divmod(-limit.offset, BITS * run)
            if (
                limit.divisor != run
                or run % elements
                or rest
                or not 0 <= number * BITS * run < self.count * elements
            ):
                raise Unsupported("sizes", "a loop's bitmaps must follow each other, in whole iterations")
            words[number].append(name)
        listed = ", ".join(" | ".join(words[number]) or "0" for number in range(max(words) + 1))
        name, type = (
            self.context.names.fresh(f"{self.stem}_gaps"),
            f"const ps::Gaps<{len(words)}, {run // elements}>",
        )
        block.add(Define(type, {name: f"{{{listed}}}"}, is_constructed=True))
        return name

    def _bounds(self, block: Block, limits: Sequence[str], shared: SharedWork | None) -> tuple[str, str]:
        context, loop = self.context, self.loop
        length = run_time_length(context.program, loop)
        if not (loop.first or loop.last or limits or shared) and loop.split_axis < 0 and length is None:
            return "0", str(self.count)
        starts, tile = context.positions_of({}), context.program.axes[loop.axes[0]].tile
        low, high = "0", str(self.count)
        if length is not None:
            needed = (at_positions(length, starts) + tile - 1) // tile
            is_reversed = context.program.axes[loop.axes[0]].reversed
            low, high = (str(needed * -1 + self.count), high) if is_reversed else (low, str(needed))
        for index in loop.first:
            low = f"ps::max<long long>({low}, {at_positions(index, starts) // tile})"
        for index in loop.last:
            high = f"ps::min<long long>({high}, {at_positions(index, starts) // tile + 1})"
        for index in loop.kept:
            iteration = f"ps::min<long long>({at_positions(index, starts) // tile}, {self.count - 1})"
            iteration = f"ps::max<long long>(0, {iteration})"
            low, high = (
                f"ps::min<long long>({low}, {iteration})",
                f"ps::max<long long>({high}, {iteration} + 1)",
            )
        tiles = context.program.axes[loop.axes[0]].tiles
        inner = f" * {self.count // tiles}" if self.count > tiles else ""
        for limit, name in zip(loop.limits, limits, strict=True):
            if limit.is_bitmap:
                continue
            iteration = f"ps::tile_at({name}, {limit.offset}, {limit.divisor * tile}, {tiles})"
            if limit.last:
                high = f"ps::min<long long>({high}, ({iteration} + 1){inner})"
            else:
                low = f"ps::max<long long>({low}, {iteration}{inner})"
        first, end = (context.names.fresh(f"{self.stem}_{each}") for each in ("first", "end"))
        block.add(Define("int", {first: low, end: high}))
        parts = [(shared.part, shared.parts)] if shared else []
        if loop.split_axis >= 0:
            parts.insert(
                0, (context.origins[loop.split_axis], str(context.program.axes[loop.split_axis].extent))
            )
        function, *gaps = ["ps::take_live_part", self._gaps] if self._gaps else ["ps::take_part"]
        for part, count in parts:
            block.add(Call(function, [*gaps, first, end, str(part), count], changes=[first, end]))
        if self._gaps:
            block.assign(first, f"ps::first_trip({self._gaps}, {first})")
        return first, end

    def close(self) -> None:
        pipeline, commits = self.frame.pipeline, 0
        steps = [
            Assign(self.iteration, self._later(self.iteration, "1"))
            if self._gaps
            else Assign(self.iteration, "1", "+")
        ]
        if pipeline and (pipeline.copies or pipeline.fetches):
            # The last iterations can already fetch for the next iteration of the loop around this one.
            leader = self._around if self._around and self._may_run_on and not pipeline.needs_data else self
            with self.context.inside(leader.outer):
                fill = self._fill(pipeline, leader)
            (leader.outer.code if pipeline.needs_data else leader.outer.early).add(fill)
            with self.context.inside(self.frame):
                self._keep_full(pipeline, leader)
            if pipeline.copies and pipeline.slots > 1:
                steps.append(
                    Assign(
                        str(pipeline.slot),
                        f"{pipeline.slot} == {pipeline.slots - 1} ? 0 : {pipeline.slot} + 1",
                    )
                )
            commits = self.count if pipeline.copies and self._is_fixed else 0
        if delay := self.frame.delay:
            self.frame.code.add(delay.end)
        self.outer.code.add(replace(self._loop(steps), commits=commits))
        if delay:
            has_run = [f"{self.first} < {self.end}"] if delay.follows and not self._is_fixed else []
            self.outer.code.when(has_run).add(delay.after)
        self.outer.early = self.outer.code.add(Block())

    def _loop(self, steps: Sequence[Assign]) -> Loop:
        """The first iteration is peeled if it has no earlier one's wgmma to issue."""
        follows = self.frame.delay.follows if self.frame.delay else ""
        interior = self.frame.interior if self.frame.interior and self.frame.interior.margins else None
        more, start = f"{self.iteration} < {self.end}", Define("int", {self.iteration: self.first})
        if not interior and not follows:
            return For(start, more, steps, items=[self.frame.code])
        self.outer.code.add(start)
        if follows:
            more += f" && ({follows} || {self.iteration} == {self.first})"
        loop = (
            self._split_at_edges(interior, more, steps, follows)
            if interior
            else For(None, more, steps, items=[self.frame.code])
        )
        return Peeled(follows, items=[loop]) if follows else loop

    def _split_at_edges(self, interior: Interior, more: str, steps: Sequence[Assign], follows: str) -> Loop:
        inside = " && ".join([*filter(None, [follows]), *conditions(interior.margins)]) or "true"
        only_ends = all(each.falls_with(interior.iteration) for each in interior.margins)
        stays = f"({interior.is_edge} || ({inside}))" if only_ends else f"{interior.is_edge} != ({inside})"
        peeled = Peeled(
            interior.is_edge, items=[For(None, f"{more} && {stays}", steps, items=[self.frame.code])]
        )
        return peeled if only_ends else For(None, more, items=[peeled])

    @property
    def _is_fixed(self) -> bool:
        return (self.first, self.end) == ("0", str(self.count))

    def _fill(self, pipeline: SoftwarePipeline, leader: LoopWriter) -> Block:
        block = Block(items=[pipeline.registers])
        if pipeline.copies:
            stages, stage = block.unrolled("stage", self._distance(pipeline, leader))
            body, origins = self._at(stages, leader, stage)
            for copy in pipeline.copies:
                copy(body, origins, stage)
            stages.add(CommitCopies(self._distance(pipeline, leader)))
            if pipeline.slots > 1:
                block.define("int", str(pipeline.slot), 0)
        for fetch in pipeline.fetches:
            fetch(*self._at(block, leader, Expr()))
        return block

    def _distance(self, pipeline: SoftwarePipeline, leader: LoopWriter) -> int:
        """How many iterations ahead the copies are. A short loop has a slot for every iteration."""
        return (
            pipeline.slots
            if leader is self and pipeline.slots < self.context.program.stages
            else pipeline.slots - 1
        )

    def _keep_full(self, pipeline: SoftwarePipeline, leader: LoopWriter) -> None:
        """The barrier that publishes this iteration's tiles also frees the slot that the last one read."""
        block, distance = self._refill, self._distance(pipeline, leader)
        if pipeline.copies:
            block.add(WaitCopies(distance - 1, completes=pipeline.allocations))
        block.add(pipeline.landing)
        copies, delay = Block(), self.frame.delay
        if pipeline.copies and distance < pipeline.slots:
            free = self.context.names.fresh("free_slot")
            copies.define(
                "const int", free, f"{pipeline.slot} == 0 ? {pipeline.slots - 1} : {pipeline.slot} - 1"
            )
            body, origins = self._at(copies, leader, Expr(distance), in_loop=True)
            for copy in pipeline.copies:
                copy(body, origins, variable(free, pipeline.slots))
        if pipeline.copies and delay and delay.issue and not delay.follows and not pipeline.needs_data:
            _spread(copies, delay)
            delay.issue.add(copies)
            delay.issue.when([f"{delay.step} == {delay.steps - 1}"]).add(CommitCopies())
        elif pipeline.copies:
            block.items += [copies, CommitCopies()]
        for fetch in pipeline.fetches:
            fetch(*self._at(block, leader, Expr(1), in_loop=True))

    def _at(
        self, block: Block, leader: LoopWriter, later: Expr, in_loop: bool = False
    ) -> tuple[Block, Origins]:
        """A block that runs if an iteration comes `later` after the first, or this one; and its tiles."""
        inner = None
        if leader is not self:
            number = later + variable(self.iteration, self.count) if in_loop else later
            later, inner = number // self.count, number % self.count
        if not in_loop and leader._is_fixed and later.span[1] < leader.count:
            return block, self._origins(block, leader, later, inner)
        name = self.context.names.fresh(f"{leader.stem}_ahead")
        block.define(
            "const int", name, leader._later(leader.iteration if in_loop else leader.first, str(later))
        )
        body = block.when([f"{name} < {leader.end}"])
        return body, self._origins(body, leader, variable(name, leader.count), inner)

    def _origins(self, block: Block, leader: LoopWriter, iteration: Expr, inner: Expr | None) -> Origins:
        origins = self.context.origins | name_tiles(self.context, block, leader.loop.axes, iteration, "next")
        return (
            origins
            if inner is None
            else origins | name_tiles(self.context, block, self.loop.axes, inner, "next")
        )


def _spread(copies: Block, delay: Delay) -> None:
    """Gives each step an equal run of the copies, so that they do not hold up the reads of fragments."""
    total = _count_copies(copies)

    def guard(block: Block, number: Expr) -> None:
        for at, item in enumerate(block.items):
            count = _count_copies(item)
            if isinstance(item, Unrolled):
                guard(item, number + variable(item.name, item.count, unrolled=True) * (count // item.count))
            elif isinstance(item, Block):
                guard(item, number)
            elif item.fills:
                block.items[at] = If([f"{number * delay.steps // total} == {delay.step}"], items=[item])
            number += count

    guard(copies, Expr())


def _count_copies(item: Statement | Block) -> int:
    if not isinstance(item, Block):
        return int(bool(item.fills))
    return sum(map(_count_copies, item.items)) * (item.count if isinstance(item, Unrolled) else 1)
