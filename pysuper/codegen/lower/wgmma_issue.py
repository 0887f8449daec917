"""Issues a batch of `wgmma`s, and waits for it as late as its operands allow.

The assembler runs them one at a time if it finds an accumulator or an operand's register touched between the
fence and the wait. So all registers are computed first, and pinned on each side of the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.layout.layouts import LANES, thread_number
from pysuper.codegen.loop_ir.nodes import Allocation, Block, Call
from pysuper.codegen.loop_ir.program import Roles
from pysuper.codegen.loop_ir.warp_specialize import WARPGROUP
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_operands import shared_operands
from pysuper.codegen.mma.wgmma import BAND_ROWS, Wgmma
from pysuper.codegen.mma.wgmma_instruction import Instruction
from pysuper.codegen.registers import Tile
from pysuper.codegen.spelling import size_of

BAND_REGISTERS = 2  # a thread's rows in one instruction


class Product(NamedTuple):
    id: int
    wgmma: Wgmma
    sums: Tile
    first: Tile | None  # the first operand, if it is in registers

    @property
    def has_last_band(self) -> bool:
        first, size = self.sums.region.span(self.wgmma.row)
        return first + size == Expr(self.sums.layout[self.wgmma.row].registers)


def issue(values: Values, products: Sequence[Product]) -> Block:
    """Returns what must come before the results are used."""
    context, program, batch = values.context, values.program, Block()
    frame = next(each for each in reversed(context.frames) if not each.window)
    filled = [tile for product in products for tile in multiply(values, batch, product)]
    pipeline, wait = values.tma.held_in(frame), Block()
    follows = frame.delay.follows if frame.delay else ""
    if not follows and pipeline and pipeline.slots > 1 and _only_accumulates(values, frame.scope):
        pipeline.batches += 1
        pin(pipeline.settling, [each.sums for each in products])
    else:
        pin(context.code, [each.sums for each in products if each.id in program.walks])
        pin(context.code, [each.first for each in products if each.first])
        wait.call(
            "ps::wait_for_first_wgmmas" if follows else "ps::wait_for_wgmmas<0>", *filter(None, [follows])
        )
        pin(wait, [each.sums for each in products])
        if pipeline and pipeline.readers <= {each.id for each in products if each.has_last_band}:
            pipeline.release(wait)
    in_turns = any(program.values[each.id].in_turns for each in products)
    if in_turns:
        _on_turn(context.code, "take_turn", program)
    context.code.items += [Call("ps::start_wgmmas", reads=filled), batch, Call("ps::commit_wgmmas")]
    if frame.delay and follows:
        frame.delay.issue = context.code.add(Block())
    if in_turns:
        _on_turn(context.code, "pass_turn", program)
    return wait


def open_turns(program: AnalyzedProgram, roles: Roles) -> None:
    """The last warpgroup gives the first its first turn, and that takes the one that is left over."""
    last = program.threads // WARPGROUP - 1
    _on_turn(roles.prologue.when([f"warp / 4 == {last}"]), "pass_turn", program)
    _on_turn(roles.epilogue.when(["warp / 4 == 0"]), "take_turn", program)


def _on_turn(block: Block, function: str, program: AnalyzedProgram) -> None:
    block.call(f"ps::{function}<{program.threads // WARPGROUP}>", "warp / 4")


def _only_accumulates(values: Values, loop: int) -> bool:
    """Whether no register of a loop's `wgmma`s is touched until it ends, so iterations can overlap."""
    program = values.program
    return all(
        id in program.walks
        and all(
            each in program.boxes or each in program.hosts
            for each in (work.mma.first_load, work.mma.second_load)
        )
        and program.values[id].rescale < 0
        and not program.is_followed(id)
        for id, work in values.arrangement.work.items()
        if isinstance(work.mma, Wgmma) and program.walks.get(id, program.scope[id]) == loop
    )


def pin(block: Block, tiles: Sequence[Tile]) -> None:
    for tile in {tile.name: tile for tile in tiles}.values():
        per_word = {tile.packing.axis or 0: 4 // size_of(tile.packing.dtype)} if tile.packing else None
        body, point = tile.region.visit(block, per_word)
        body.call("ps::pin", tile.word(point) if tile.packing else tile.cell(point))


def multiply(values: Values, block: Block, product: Product) -> list[Allocation]:
    """Returns the tiles that it reads after threads have filled them."""
    program, (id, wgmma, sums, first) = values.program, product
    row, warps = wgmma.row, program.threads // LANES
    body, step = block.unrolled("step", wgmma.depth_side.count)
    window = sums.region.window.get(row)
    body, band = body.unrolled("band", window.size // BAND_REGISTERS if window else wgmma.row_side.count)
    band += window.first // BAND_REGISTERS if window else 0
    group = thread_number(program.threads) // (wgmma.instruction.warps * LANES)
    corner = {
        row: (band * warps + group * wgmma.instruction.warps) * BAND_ROWS,
        **dict.fromkeys(wgmma.column_side.groups, Expr()),
        **wgmma.depth_side.start(step, wgmma.depth_side.inside),
    }

    shared = shared_operands(values, wgmma)
    operands = [each.descriptor(corner) for each in shared]
    if first:
        operands.insert(0, wgmma.words(first, band, step))
    types = "_by_".join(dict.fromkeys(wgmma.dtypes))
    instruction = Instruction(types, wgmma.column_side.size, first is not None)
    transposed = ", ".join(str(int(each.is_transposed)) for each in shared)
    point = wgmma.sum_at(band, variable("at", instruction.columns // 2))
    accumulates = "true" if id in program.walks else f"{step} > 0"
    arguments = [f"[&](int at) -> auto& {{ return {sums.cell(point)}; }}", *operands, accumulates]
    body.add(Call(f"ps::{instruction.name}<{transposed}>", arguments, changes=[sums.name], lines="each"))
    return [each.tile.allocation for each in shared if each.tile.allocation.needs_fence]
