"""The operands that `wgmma` and `tcgen05` read from shared memory.

A load is read where its copy left it, if its layout allows. Any other second operand is computed by all the
threads, as a conversion, a window or a transposition needs, and written with its depth contiguous.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import gcd

from pysuper.codegen.analysis.access import VECTOR_BYTES
from pysuper.codegen.layout.expr import Expr
from pysuper.codegen.layout.layouts import Digit, Layout, LayoutBuilder
from pysuper.codegen.layout.panels import Panels
from pysuper.codegen.lower.values import Values
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.mma.wgmma import Wgmma
from pysuper.codegen.spelling import size_of

DESCRIPTOR_UNIT = 16  # bytes
_DEPTH, _COLUMN = 0, 1  # the axes of a written operand's panels


@dataclass(frozen=True)
class SharedOperand:
    tile: SharedTile
    panels: Panels
    is_transposed: bool  # its depth is not contiguous

    def descriptor(self, corner: Mapping[int, Expr]) -> str:
        varying, known = (self.tile.place(corner) * self.panels.itemsize + self.tile.start).split()
        start = " + ".join([self.tile.allocation.name, *([varying.grouped] if varying.terms else [])])
        form = f"{self.panels.pitch}, {self.panels.panel_bytes}"
        return f"ps::describe<{form}>({start}) + {(known // DESCRIPTOR_UNIT).grouped}"


def shared_operands(values: Values, wgmma: Wgmma) -> list[SharedOperand]:
    """The first, unless it comes from registers, and the second."""
    found = [
        in_place(values, each, wgmma) for each in (wgmma.first_load, wgmma.second_load) if each is not None
    ]
    return found if wgmma.second_load is not None else [*found, written(values, wgmma, Expr())]


def in_place(values: Values, load: int, wgmma: Wgmma) -> SharedOperand:
    program = values.program
    tile = values.loads.staged(load, Layout()).through(program.patches[load].run)
    return SharedOperand(
        tile, program.panels[load], program.loads[load].fastest not in wgmma.depth_side.groups
    )


def written(values: Values, wgmma: Wgmma, slot: Expr) -> SharedOperand:
    context, id, dtype = values.context, wgmma.b.id, wgmma.dtypes[1]
    panels = Panels({_DEPTH: wgmma.depth_side.size, _COLUMN: wgmma.column_side.size}, size_of(dtype))

    def place(coordinates: Mapping[int, Expr]) -> Expr:
        depth = wgmma.depth_side.number(coordinates)
        if wgmma.is_paired:
            depth = depth // 8 * 8 + depth % 2 * 4 + depth % 8 // 2
        return panels.place({_DEPTH: depth, _COLUMN: wgmma.column_side.number(coordinates)})

    with context.inside(context.frame_of(id)):
        allocation = values.tma.reserve_operand(context.name(id, "operand"), panels)
        tile = replace(SharedTile.in_panels(context, allocation, dtype, panels, slot), place=place)
        source = values.arrangement.natural(id) or _writers(values, wgmma)
        tile.write(context.code, values.packed(id, source, tile.vectors(context.region(source))))
    return SharedOperand(tile, panels, is_transposed=False)


def _writers(values: Values, wgmma: Wgmma) -> Layout:
    """Each thread has whole vectors of the depth. Neighbouring lanes read neighbours, if a load has them."""
    program, depth, columns = values.program, list(wgmma.depth_side.groups), list(wgmma.column_side.groups)
    builder = LayoutBuilder({axis: program.axes[axis].tile for axis in (*depth, *columns)}, program.threads)
    if wgmma.is_paired:
        builder.lanes(depth[0], 2)
    builder.give(depth[0], Digit(gcd(VECTOR_BYTES // size_of(wgmma.packing.dtype), builder.left[depth[0]])))
    loads = sorted(
        (program.loads[each] for each in program.loads_under([wgmma.b.id])), key=lambda x: -x.bytes
    )
    order = [*depth, *columns] if loads and loads[0].fastest == depth[0] else [*columns, *depth]
    for axis in order:
        builder.lanes(axis)
    for axis in (*columns, *depth):
        builder.warps(axis)
    return builder.finish()
