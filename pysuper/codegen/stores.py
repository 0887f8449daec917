"""Stores. A value is written from the layout that it is in, unless shared memory saves traffic."""

from pysuper.codegen.access import Access
from pysuper.codegen.context import Context
from pysuper.codegen.hopper import stores as in_bulk
from pysuper.codegen.layout import Layout
from pysuper.codegen.program import TOP
from pysuper.codegen.registers import Tile
from pysuper.codegen.shared import SharedTile
from pysuper.codegen.transfer import Transfer
from pysuper.codegen.values import Values

SPARE_SECTORS = 16  # what a store may waste before its tile changes layout


def store(values: Values, number: int) -> None:
    context, program = values.context, values.program
    id, access, patch = program.stores[number].value, program.outputs[number], program.output_patches[number]
    axes, best = program.tiled(access.tiles), patch.access.own_layout(program.threads)
    natural = values.arrangement.natural(id)
    if natural and (box := in_bulk.box_for(values, access, natural)):
        in_bulk.store(values, id, box, natural, _writers(context, access, natural))
        return
    is_bound = natural is not None and natural.axes == axes
    layout = natural if natural and is_bound else values.arrangement.coalesced(axes)
    least = patch.access.sectors(best)
    is_wasteful = access.sectors(layout) >= max(1.5 * least, least + SPARE_SECTORS)

    if is_wasteful and (is_bound or patch.run):
        transfer = Transfer(context, patch.access, best)
        tile = values.repack(_through_shared(values, number, layout, best), best, transfer.packing)
    else:
        transfer = Transfer(context, access, best if is_wasteful else layout)
        tile = values.packed(id, transfer.layout, transfer.packing)
    transfer.store(context.code.when(_writers(context, access, transfer.layout)), tile)


def _through_shared(values: Values, number: int, source: Layout, target: Layout) -> Tile:
    context, program = values.context, values.program
    id, access, patch = program.stores[number].value, program.outputs[number], program.output_patches[number]
    name, dtype, turned = context.name(id, "tile"), access.buffer.dtype, source.turned()
    turned = turned if turned and access.itemsize == 2 and turned.pairs == access.fastest else None
    if patch.run:
        shared = SharedTile.padded(context, name, dtype, patch.access.tiles)
    else:
        shared = SharedTile.dense(
            context, name, dtype, access.tiles, target, turned.layout if turned else source
        )
    written = shared.through(patch.run)
    if turned:
        written.write(context.code, values.turn(id, source, dtype))
    else:
        written.write(context.code, values.packed(id, source, written.vectors(context.region(source))))
    return shared.read(context.code, context.name(id, "out"), context.region(target))


def _writers(context: Context, access: Access, layout: Layout) -> list[str]:
    """Conditions that hold in one of the threads of the grid that have each element."""
    program = context.program
    parts = {program.loops[scope].part for scope in program.around(context.frame.scope) if scope != TOP}
    lacking = [
        context.origins[axis] for axis in program.grid if axis not in access.axes and axis not in parts
    ]
    return [*(f"{origin} == 0" for origin in lacking if origin.terms), *layout.first_copy(program.threads)]
