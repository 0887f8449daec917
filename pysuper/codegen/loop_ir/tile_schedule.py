"""Gives each block its tiles of the grid: one, or for a persistent block every `gridDim.x`th."""

from pysuper.codegen.loop_ir.nodes import Assign, Block, Define, Exit, For
from pysuper.codegen.loop_ir.program import BLOCK_NUMBER, LoopProgram


def walk_tiles(program: LoopProgram) -> None:
    if not _walks(program):
        return
    for statement in program.body.statements():
        if isinstance(statement, Exit):
            statement.leaves = "tile"
    start, step = Define("int", {BLOCK_NUMBER: _number(program)}), Assign(BLOCK_NUMBER, "gridDim.x", "+")
    tiles = For(start, f"{BLOCK_NUMBER} < {program.blocks}", [step], items=[program.body])
    program.body = Block(items=[tiles])


def number_block(program: LoopProgram) -> None:
    if not _walks(program):
        number = Define("[[maybe_unused]] const int", {BLOCK_NUMBER: _number(program)})
        program.body = Block(items=[number, program.body])


def _walks(program: LoopProgram) -> bool:
    """A block that has tensor memory to free cannot return early, so it walks its one tile too."""
    has_exit = any(isinstance(each, Exit) for each in program.body.statements())
    return program.is_persistent or (has_exit and program.roles is not None and program.roles.issuers > 0)


def _number(program: LoopProgram) -> str:
    return f"blockIdx.x - {program.first_block}" if program.first_block else "blockIdx.x"
