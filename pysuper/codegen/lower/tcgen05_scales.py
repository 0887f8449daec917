"""Takes the scales of a block-scaled `tcgen05.mma` from any layout in memory to tensor memory.

The consumers write them to shared memory in *chunks*, each a word of four scales for 128 rows. Row r has its
word in line r % 32 of 16 bytes, at place r / 32. The issuer copies each chunk to four columns.
"""

from __future__ import annotations

from typing import NamedTuple

from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread
from pysuper.codegen.loop_ir.nodes import Block, Call
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_operands import SharedOperand
from pysuper.codegen.memory.tensor_memory import Handover
from pysuper.codegen.mma.block_scaled import WORD_SCALES, scale_words
from pysuper.codegen.mma.tcgen05 import QUADRANTS, TENSOR_LANES

LINE_BYTES = QUADRANTS * WORD_SCALES
CHUNK_BYTES = LANES * LINE_BYTES


class Scales(NamedTuple):
    handover: Handover
    first_column: int
    block_axis: int
    groups: int  # of 128 rows, of which the last may be short

    def chunk(self, block: Expr, group: Expr) -> Expr:
        return block // WORD_SCALES * self.groups + group

    def address(self, block: Expr, group: Expr) -> str:
        return self.handover.address(self.chunk(block, group) * QUADRANTS + self.first_column)


def write_scales(
    values: Values, load: int, elements: SharedOperand, axis: int, handover: Handover, copies: Block
) -> Scales:
    """Of a load of elements whose rows lie along `axis`. The issuer's part goes into `copies`."""
    context, program = values.context, values.program
    id, inner, block_axis, unit = program.block_scales[load]
    height, blocks = program.axes[axis].tile, program.axes[block_axis].tile
    groups = -(-height // TENSOR_LANES)
    chunks = groups * blocks // WORD_SCALES
    scales = Scales(handover, handover.take(chunks * QUADRANTS), block_axis, groups)
    tile = values.tma.reserve(
        f"{context.buffers[program.values[id].buffer]}_chunks", chunks * CHUNK_BYTES, TENSOR_LANES
    )
    handover.tiles.append(tile)
    start = handover.slot * tile.size

    # Eight lanes read eight neighbouring rows, and a warp writes eight whole lines.
    warpgroups = 2 if program.threads > TENSOR_LANES and groups % 2 == 0 else 1
    rows = [Digit(8, 1), Digit(QUADRANTS, LANES), Digit(QUADRANTS, 8), Digit(warpgroups, TENSOR_LANES)]
    layout = Layout.of(
        {
            axis: Spread.of([*rows, Digit(groups // warpgroups)], height),
            block_axis: Spread.of([Digit(blocks)]),
        }
    )
    words, region = scale_words(values.words, program, load, layout), context.region(layout)
    body, point = region.visit(
        context.code.when(layout.first_copy(program.threads)), {block_axis: WORD_SCALES}
    )
    row, block, word = region.coordinates(point)[axis], point[block_axis], words.word(point)
    reads = []
    if unit == "nvfp4":
        owns = "false" if load in values.tensor_memory.unsigned else "true"
        values.tensor_memory.unsigned.add(load)
        held = elements.panels.tiles[axis]
        if held < height and owns == "true":  # the other block of its pair has the rest
            owns = f"{row // held} == {variable('blockIdx.x', 2**31) % program.cluster}"
        where = elements.tile.place({axis: row % held, block_axis: block, inner: Expr()})
        source = f"{elements.tile.allocation.name} + {elements.tile.start}"
        word = f"ps::without_signs<{elements.panels.pitch}>({word}, {owns}, {source}, {where})"
        reads.append(elements.tile.allocation)
    offset = scales.chunk(block, row // TENSOR_LANES) * CHUNK_BYTES + row % LANES * LINE_BYTES
    offset += row // LANES % QUADRANTS * WORD_SCALES
    body.add(
        Call("ps::write_scales", [f"{tile.name} + {start + offset}", word], reads=reads, lines="hanging")
    )

    body, chunk = copies.unrolled("chunk", chunks)
    target = handover.address(chunk * QUADRANTS + scales.first_column)
    body.call(f"ps::copy_scales<{program.cluster}>", target, f"{tile.name} + {start + chunk * CHUNK_BYTES}")
    return scales
