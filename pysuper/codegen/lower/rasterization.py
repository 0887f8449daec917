"""Which tile of the grid a block computes. `TBGraph::tile_of` says the same for the verifier."""

from typing import NamedTuple

from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.loop_ir.nodes import Block
from pysuper.codegen.loop_ir.program import BLOCK_NUMBER


class SharedWork(NamedTuple):
    """A block's place among those that share its tile: under stream-K, or in a cluster."""

    conditions: list[str]  # under which it shares its tile
    tile: Expr  # among those that are shared
    part: Expr
    parts: str  # 1, if its tile is whole


def shared_work(context: Context, code: Block) -> tuple[Expr, SharedWork | None]:
    """The block's turn in the order of tiles, and its part of that tile if it shares it."""
    program, schedule = context.program, context.program.schedule
    item = variable(BLOCK_NUMBER, program.work_items)
    if schedule.kind == "clustered":
        tile, context.rank = item // program.cluster, item % program.cluster
        return tile, SharedWork([], tile, context.rank, str(program.cluster))
    if schedule.parts == 1:
        return item, None
    tiles = program.blocks - schedule.whole
    if not schedule.whole:
        return item % tiles, SharedWork([], item % tiles, item // tiles, str(schedule.parts))
    is_shared, share, turn = map(context.names.fresh, ("is_shared", "share", "turn"))
    code.define("const bool", is_shared, f"{item} >= {schedule.whole}")
    code.define("const int", share, f"{is_shared} ? {item} - {schedule.whole} : 0")
    number = variable(share, tiles * schedule.parts)
    code.define("const int", turn, f"{is_shared} ? {number % tiles + schedule.whole} : {item}")
    work = SharedWork([is_shared], number % tiles, number // tiles, f"{is_shared} ? {schedule.parts} : 1")
    return variable(turn, program.blocks), work


def tile_number(context: Context, code: Block, block: Expr) -> Expr:
    program, schedule = context.program, context.program.schedule
    if not schedule.group:
        return block
    rows, columns = program.axes[schedule.row_axis].tiles, program.columns
    group, within = min(schedule.group, columns), block % (rows * columns)
    place = (within % (rows * group)).grouped
    first, width, row, column = map(context.names.fresh, ("first_column", "group_width", "row", "column"))
    code.define("const int", first, within // (rows * group) * group)
    code.define(
        "const int", width, f"ps::min<int>({group}, {columns} - {first})" if columns % group else group
    )
    code.define("const int", row, f"{place} / {width}")
    code.define("const int", column, f"{first} + {place} % {width}")
    return (block // (rows * columns) * rows + variable(row, rows)) * columns + variable(column, columns)
