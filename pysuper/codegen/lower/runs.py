"""A product by warpgroups that is only added to a sum, as each run of an FP8 product's depth is.

It is computed and added one band of rows at a time. A thread then holds the sum, and one band of the run.
Under `tcgen05` it is added as it is read from tensor memory.
"""

from __future__ import annotations

from typing import NamedTuple

from pysuper.codegen.context import Frame
from pysuper.codegen.layout.expr import Expr
from pysuper.codegen.lower import tcgen05_issue
from pysuper.codegen.lower.assign import Arrangement
from pysuper.codegen.lower.values import Values
from pysuper.codegen.lower.wgmma_issue import BAND_REGISTERS, Product, issue
from pysuper.codegen.mma.tcgen05 import Tcgen05
from pysuper.codegen.mma.wgmma import Wgmma
from pysuper.codegen.registers import Point, Span, Tile


class Run(NamedTuple):
    id: int
    wgmma: Wgmma
    scale: int | None


def find_runs(arrangement: Arrangement) -> dict[int, Run]:
    """By the sum that each is added to."""
    program, runs = arrangement.program, {}
    for id, loop in program.walks.items():
        value, work = program.values[id], arrangement.work[id]
        is_sum = value.op == "add" and value.dtype == "float32"
        if not is_sum or value.rescale >= 0 or work.mma or work.over.axes or program.is_followed(id):
            continue
        for at, arg in enumerate(value.args):
            wgmma = arrangement.work[arg].mma if arg in arrangement.work else None
            if not isinstance(wgmma, Wgmma) or wgmma.result != work.result:
                continue
            if wgmma.first_load is None or wgmma.second_load is None:
                continue
            scale = value.args[1 - at] if value.kind == "product" else None
            is_private = (
                program.users[arg] == {id} and program.scope[arg] == loop and arg not in program.walks
            )
            if is_private and (scale is None or program.value_axes[scale] != program.value_axes[arg]):
                runs[id] = Run(arg, wgmma, scale)
    return runs


def add_run(values: Values, run: Run, sums: Tile) -> None:
    context, row, name = values.context, run.wgmma.row, values.context.name(run.id)
    scale = None if run.scale is None else values.tile(run.scale, sums.layout)

    def with_term(term: str, point: Point) -> str:
        return (
            f"fmaf({term}, {scale.element(point)}, {sums.cell(point)})"
            if scale
            else f"{sums.cell(point)} + {term}"
        )

    if isinstance(run.wgmma, Tcgen05):
        product = tcgen05_issue.Product(
            run.id,
            run.wgmma,
            sums,
            take=lambda point: f"ps::pin({sums.cell(point)} = {with_term('sum', point)});",
        )
        context.code.add(tcgen05_issue.issue(values, [product]))
        return
    for first in range(0, sums.layout[row].registers, BAND_REGISTERS):
        with context.inside(Frame(context.frame.scope, {row: Span(Expr(first), BAND_REGISTERS)})) as frame:
            band = Tile(name, sums.dtype, context.region(sums.layout))
            if not first:  # given an array for each band, the assembler overlaps them and spills
                band.declare(frame.code)
            wait = issue(values, [Product(run.id, run.wgmma, band, None)])
            frame.code.add(wait)
            body, point = band.region.visit(frame.code)
            total = sums.cell(point)
            body.assign(total, with_term(band.cell(point), point))
            body.call("ps::pin", total)  # or the compiler may put this off, and hold two bands
        context.code.add(frame.code)
