"""TMA stores of a warpgroup's results.

Each warp passes its own 16 rows through two small buffers, a panel at a time. It meets no other warp, and
does not wait for global memory, so it can go on to its block's next tile.
"""

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.analysis.tma import TmaBox
from pysuper.codegen.layout.layouts import LANE, LANES, thread_number
from pysuper.codegen.layout.panels import SWIZZLE_ROWS, WIDEST_SWIZZLE
from pysuper.codegen.loop_ir.nodes import Call
from pysuper.codegen.lower.values import Values
from pysuper.codegen.mma.wgmma import BAND_ROWS, Wgmma
from pysuper.codegen.registers import Packing, Tile

BUFFERS = 2  # of each warp


def wgmma_for(values: Values, access: Access) -> Wgmma:
    """A product whose results have the store's rows and columns."""
    products = (work.mma for work in values.arrangement.work.values() if isinstance(work.mma, Wgmma))
    return next(each for each in products if [each.column, each.row] == list(access.tiles))


def packed(values: Values, id: int, access: Access) -> Tile:
    wgmma = wgmma_for(values, access)
    return values.packed(id, wgmma.result, Packing(access.buffer.dtype, wgmma.column, 2))


def store(values: Values, id: int, box: TmaBox, wgmma: Wgmma, guards: list[str]) -> None:
    context, tma, warps = values.context, values.tma, values.program.threads // LANES
    layout, buffer_bytes = wgmma.result, BAND_ROWS * WIDEST_SWIZZLE
    panels = box.panels
    (column, row), warp = panels.tiles, thread_number(values.program.threads) // LANES
    tile = packed(values, id, box.access)
    if not tma.staging:
        tma.staging = tma.reserve("staging", warps * BUFFERS * buffer_bytes, SWIZZLE_ROWS * WIDEST_SWIZZLE)

    block = context.code.when(guards)
    block.call("ps::wait_for_box_stores<0>")
    body, piece = block.unrolled("piece", layout[row].registers // 2 * panels.count)
    band, panel = piece // panels.count, piece % panels.count
    buffer = f"{tma.staging.name} + {(warp * BUFFERS + piece % BUFFERS) * buffer_bytes}"
    body.when([f"{piece} >= {BUFFERS}"]).call(f"ps::wait_for_box_stores<{BUFFERS - 1}>")

    inner, step = body.unrolled("step", panels.width // 16)
    start = (panel * panels.width + step * 16) // 4
    words = [
        tile.word({row: band * 2 + below, column: start + beside}) for beside in (0, 2) for below in (0, 1)
    ]
    pattern, own = f"{panels.pitch}, true", LANE % 16 * panels.pitch + LANE // 16 * 16
    address = f"ps::step<{pattern}>({buffer} + ps::swizzle<{pattern}>({own}), {step * 32})"
    inner.add(Call("ps::write_matrices", [address, ", ".join(words)], lines="hanging"))

    first_row = layout[row].coordinate(band * 2, values.program.threads).replace(LANE, 0)
    positions = context.positions_of({row: first_row, column: panel * panels.width})
    described = tma.map_of(box, {column: panels.width, row: BAND_ROWS})
    body.call("ps::store_box", buffer, described, box.corner(positions))
