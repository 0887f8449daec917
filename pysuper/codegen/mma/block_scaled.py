"""Block-scaled products. Their elements are laid out as bytes are, and their scales go four to a word."""

from __future__ import annotations

from collections.abc import Callable

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr
from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread
from pysuper.codegen.mma.mma_sync import Mma, Scaled
from pysuper.codegen.registers import Packing, Point, Tile, shifted
from pysuper.codegen.spelling import c_type
from pysuper.ir.specs import E8M0, FLOAT4, FLOAT8

WORD_SCALES = 4

Words = Callable[[int, Layout, Packing], Tile]  # a value in a layout, as it is held in memory


def scaled_types(program: AnalyzedProgram, unit: str, mma: Mma) -> str:
    """Of both operands' elements, and of their scales."""
    loads = (program.loads[program.operand_load(each.id)] for each in (mma.a, mma.b))
    elements = [each.buffer.dtype if unit == "mxfp8" else FLOAT4 for each in loads]
    return ", ".join(map(c_type, [*elements, FLOAT8 if unit == "nvfp4" else E8M0]))


def scale_words(words: Words, program: AnalyzedProgram, elements: int, layout: Layout) -> Tile:
    scales = program.block_scales[elements]
    dtype = program.loads[scales.load].buffer.dtype
    return words(scales.load, layout, Packing(dtype, scales.block_axis, WORD_SCALES))


def multiply_scaled(context: Context, words: Words, mma: Mma, sums: Tile) -> None:
    """One step by `mma.sync`. A thread holds all the scales of its rows and columns in the iteration."""
    program, elements, scales = context.program, [], []
    _, _, axis, unit = program.block_scales[program.operand_load(mma.a.id)]
    warps = [each for each in mma.depth.layout[axis].digits if each.thread >= LANES]
    share = program.axes[axis].tile // program.axes[axis].warps
    blocks = Layout.of({axis: Spread.of([Digit(share), *warps])})
    for id, layout in (mma.a, mma.b):
        load = program.operand_load(id)
        with context.inside(context.frame_of(load)):
            own = layout.only(program.value_axes[program.block_scales[load].load])
            scales.append(scale_words(words, program, load, own | blocks))
        packing = mma.packing._replace(dtype=program.loads[load].buffer.dtype)
        elements.append(words(load, layout.only(program.value_axes[load]), packing))

    depth = {each: span.first for each, span in context.frame.window.items()}
    first = depth[axis] * (share // mma.depth.layout[axis].registers)

    def scale(tile: Tile, point: Point) -> str:
        word = tile.word({**point, axis: first // WORD_SCALES * WORD_SCALES})
        return word if first % WORD_SCALES == Expr() else f"{word} >> {(first % WORD_SCALES * 8).grouped}"

    def scales_at(in_a: Point, in_b: Point) -> list[str]:
        rows, columns = scales
        return [scale(rows, in_a), scale(rows, shifted(in_a, mma.rows.bits[0])), scale(columns, in_b)]

    a, b = elements
    mma.multiply(
        context.code,
        sums,
        a,
        b,
        depth,
        Scaled(f"ps::scaled_mma<{scaled_types(program, unit, mma)}>", scales_at),
    )
