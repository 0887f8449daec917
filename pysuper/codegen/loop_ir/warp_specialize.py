"""Warp specialization: takes a program apart into the producer's code and the consumers'.

The producer gets its own statements, and a slice of the rest: whatever defines a variable that those use.
So does each warp that issues `tcgen05`.
"""

from dataclasses import replace

from pysuper.codegen.layout.layouts import LANES
from pysuper.codegen.loop_ir.nodes import Barrier, Block, Exit, If, Statement
from pysuper.codegen.loop_ir.program import LoopProgram
from pysuper.codegen.loop_ir.simplify import without_unused

WARPGROUP = 128  # threads
REGISTER_FILE = 65536
PRODUCER_REGISTERS = 40


def all_threads(consumers: int, has_issuers: bool = False) -> int:
    """Registers pass only between whole warpgroups, and one warpgroup of consumers needs no more."""
    return consumers + (WARPGROUP if consumers > WARPGROUP or has_issuers else LANES)


def specialize_warps(program: LoopProgram) -> None:
    if not program.roles:
        return
    consumers, producer_warp = program.threads, program.threads // LANES
    producing = If([f"warp >= {producer_warp}"], splits_roles=True)
    consuming = If([], is_else=True, splits_roles=True)
    if consumers > WARPGROUP:
        threads = all_threads(consumers)
        spare = REGISTER_FILE // threads // 8 * 8 * threads - PRODUCER_REGISTERS * WARPGROUP
        producing.call(f"ps::shrink_registers<{PRODUCER_REGISTERS}>")
        consuming.call(f"ps::grow_registers<{spare // consumers // 8 * 8}>")
    for issuer in range(1 + program.roles.issuers):
        own = producing.when([f"warp == {producer_warp + issuer}", "ps::elect()"])
        own.items += [
            _of_helper(program.body, issuer),
            Block() if issuer else program.roles.producer_epilogue,
        ]
    consuming.items += [*without_unused([_of_consumers(program.body, consumers)]), program.roles.epilogue]
    program.body = Block(items=[program.roles.prologue, producing, consuming])


def _of_helper(body: Block, issuer: int) -> Block:
    """Of the producer, if `issuer` is 0."""
    needed: set[str] = set()
    while True:
        known = len(needed)
        sliced = _slice(body, issuer, needed)
        if len(needed) == known:
            return sliced


def _slice(block: Block, issuer: int, needed: set[str]) -> Block:
    """Adds to `needed` the variables that the statements which it keeps use."""
    kept: list[Statement | Block] = []
    for item in reversed(block.items):
        if isinstance(item, Block):
            if not (inner := _slice(item, issuer, needed)).items:
                continue
            kept.append(inner)
        elif _is_own(item, issuer) or isinstance(item, Exit) or not needed.isdisjoint(item.defines):
            kept.append(item)
        else:
            continue
        needed |= item.uses
    return replace(block, items=kept[::-1])


def _is_own(statement: Statement, issuer: int) -> bool:
    return statement.issuer == issuer if issuer else statement.is_producer


def _of_consumers(block: Block, threads: int) -> Block:
    items: list[Statement | Block] = []
    for item in block.items:
        if isinstance(item, Block):
            items.append(_of_consumers(item, threads))
        elif not item.is_producer and not item.issuer:
            items.append(Barrier(threads) if isinstance(item, Barrier) else item)
    return replace(block, items=items)
