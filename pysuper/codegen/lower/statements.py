"""Lowers one block program to the loop IR, statement by statement."""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.codegen.analysis.program import TOP, operands
from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr
from pysuper.codegen.layout.layouts import Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Block
from pysuper.codegen.loop_ir.program import LoopProgram, Roles
from pysuper.codegen.lower.assign import Arrangement
from pysuper.codegen.lower.clusters import merge_across_cluster
from pysuper.codegen.lower.idle_blocks import leave_if_past_count
from pysuper.codegen.lower.loops import LoopWriter, name_tiles
from pysuper.codegen.lower.rasterization import SharedWork, shared_work, tile_number
from pysuper.codegen.lower.reductions import Reductions
from pysuper.codegen.lower.runs import add_run, find_runs
from pysuper.codegen.lower.scans import inside_step
from pysuper.codegen.lower.stores import leave_if_idle, pack_together, store
from pysuper.codegen.lower.stream_k import Merge
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_issue import open_turns
from pysuper.codegen.memory.tma_pipeline import TmaPipelines
from pysuper.ir.records import Limit, Statement


def lower(context: Context, tma: TmaPipelines, first_block: int) -> LoopProgram:
    program = context.program
    turn, shared = shared_work(context, context.frame.head)
    number = tile_number(context, context.frame.head, turn)
    context.origins.update(name_tiles(context, context.frame.head, program.grid, number, "block"))
    leave_if_idle(context)
    lowering = _Lowering(context, tma, shared)
    lowering.run()
    tma.close(context.frame)
    roles, tensor_memory = None, lowering.values.tensor_memory
    if tma.opened or tensor_memory.handovers:
        roles = Roles(tma.prologue(context.code), tma.epilogue(), tma.producer_epilogue())
    if roles and tensor_memory.handovers:
        tensor_memory.add_to(roles)
    if roles and any(program.values[id].in_turns for id in program.scope):
        open_turns(program, roles)
    return LoopProgram(
        context.code,
        program.threads,
        program.work_items,
        first_block,
        is_persistent=program.schedule.kind == "persistent",
        roles=roles,
        reserved=[*tma.reserved, *context.reserved],
    )


class _Lowering:
    def __init__(self, context: Context, tma: TmaPipelines, shared: SharedWork | None) -> None:
        self.context, self.program, self._shared = context, context.program, shared
        self.arrangement = Arrangement(self.program)
        self.values = Values(context, self.arrangement, tma)
        self.reductions = Reductions(self.values)
        self.runs = find_runs(self.arrangement)
        self.done = {run.id for run in self.runs.values()}
        self._loops: dict[int, LoopWriter] = {}

    def run(self) -> None:
        leave_if_past_count(self.values)
        body, frame = self.program.body, self.context.frame
        if not self._shared or self.program.schedule.kind == "clustered":
            self.statements(body)
            return
        end, loop = next((at + 1, each) for at, each in enumerate(body) if each.kind == "loop")
        self.statements([each for each in body[:end] if each.kind != "store"])
        everything, frame.code = frame.code, Merge(self.values, loop.id, self._shared).emit()
        frame.early = frame.code.add(Block())
        self.statements([*(each for each in body[:end] if each.kind == "store"), *body[end:]])
        frame.code = everything

    def statements(self, body: Sequence[Statement]) -> None:
        """Maps and loads are left until something needs them."""
        last = [each.id for each in body if each.kind == "store" and self.program.overwrites(each.id)]
        for number, statement in enumerate(body):
            if statement.kind == "loop":
                self._loop(statement)
            elif statement.kind == "store":
                if statement.id not in last:
                    pack_together(self.values, [each.id for each in body[number:] if each.kind == "store"])
                    store(self.values, [statement.id])
            elif statement.id in self.runs:
                add_run(self.values, self.runs[statement.id], self.reductions.sums[statement.id])
            elif statement.id in self.arrangement.work and statement.id not in self.done:
                group = [statement.id, *self._companions(statement.id, body[number + 1 :])]
                self.reductions.accumulate(group)
                self.done.update(group)
            elif (value := self.program.values[statement.id]).kind in ("running", "previous"):
                tiles = self.reductions.sums if value.kind == "running" else self.reductions.previous
                self.values.results[statement.id] = tiles[value.args[0]]
        store(self.values, last)

    def _companions(self, id: int, later: Sequence[Statement]) -> list[int]:
        """Later reductions that take the same steps over the same load, and whose operands are ready."""
        program, work = self.program, self.arrangement.work

        def reads(product: int) -> set[int]:
            sources = program.sources(program.values[product].args)
            return {each for each in sources if each in program.loads or program.is_window_of_state(each)}

        def joins(other: int) -> bool:
            if (work[other].steps, work[other].over) != (work[id].steps, work[id].over) or other in self.done:
                return False
            return bool(reads(id) & reads(other)) and self.values.is_ready(operands(program.values[other]))

        found = [each.id for each in later if each.kind == "value" and each.id in work and work[id].steps]
        alone = {
            x for x in (id, *found) if program.values[x].delayed and program.values[x].instruction == "wgmma"
        }
        return [other for other in found if alone.isdisjoint((id, other)) and joins(other)]

    def _loop(self, statement: Statement) -> None:
        context, program = self.context, self.program
        results = [id for id, loop in program.walks.items() if loop == statement.id]
        limits = [self._widest(each) for each in program.loops[statement.id].limits]
        around = self._loops.get(context.frame.scope)
        writer = LoopWriter(context, statement.id, around, limits, None if around else self._shared)
        self._loops[statement.id] = writer
        for limit, name in zip(program.loops[statement.id].limits, limits, strict=True):
            if program.elements(program.value_axes[limit.value]) == 1:
                writer.frame.limits[limit.value] = name
        with context.inside(context.frame):
            for id in results:
                self.reductions.start(id, context.frames[0].head if self._outlives_scope(id) else None)
        is_scan = program.loops[statement.id].carries
        with (
            inside_step(self.values, statement.id, writer.frame) if is_scan else context.inside(writer.frame)
        ):
            self.statements(statement.body)
        settling = self.values.tma.close(writer.frame)
        writer.close()
        context.code.add(settling)
        for id in results:
            self.reductions.finish(id)
        if program.schedule.kind == "clustered":
            merge_across_cluster(self.values, results)

    def _widest(self, limit: Limit) -> str:
        """Every thread reads the whole tile of a limit, so that all make the same iterations."""
        context, program = self.context, self.program
        spreads = {
            axis: Spread.of([Digit(program.axes[axis].tile)]) for axis in program.value_axes[limit.value]
        }
        tile, name = self.values.tile(limit.value, Layout.of(spreads)), context.name(limit.value, "limit")
        context.code.define("long long", name, tile.element(dict.fromkeys(spreads, Expr())))
        if spreads:
            body, point = tile.region.visit(context.code)
            both = f"ps::{'max' if limit.last else 'min'}<long long>({name}, {tile.element(point)})"
            body.assign(name, f"{name} & {tile.element(point)}" if limit.is_bitmap else both)
        context.frame.early = context.code.add(Block())  # nothing that needs the bounds can come sooner
        return name

    def _outlives_scope(self, id: int) -> bool:
        """A loop can sit inside another that one of its results does not depend on."""
        program = self.program
        scopes = (program.scope[user] if isinstance(user, int) else TOP for user in program.users[id])
        return any(program.scope[id] not in program.around(scope) for scope in scopes)
