"""The epilogue's stores. Each goes straight from registers, through shared memory, or by TMA, as recorded."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pysuper.codegen.analysis.access import Access
from pysuper.codegen.analysis.program import TOP
from pysuper.codegen.context import Context
from pysuper.codegen.layout.expr import at_positions, not_negative, variable
from pysuper.codegen.layout.layouts import Layout, Transposed
from pysuper.codegen.loop_ir.nodes import Barrier, Exit
from pysuper.codegen.lower import tma_store
from pysuper.codegen.lower.values import Values
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.memory.transfer import Transfer
from pysuper.codegen.registers import Tile


def store(values: Values, numbers: Sequence[int]) -> None:
    """Before any store that overwrites what the block reads, every thread has read all that it needs."""
    ready = [_prepare(values, number) for number in numbers]
    if any(map(values.program.overwrites, numbers)):
        values.context.code.add(Barrier())
    for write in ready:
        write()


def pack_together(values: Values, numbers: Sequence[int]) -> None:
    """Computes the halves that several stores take from a product's results, before the first is written.

    The compiler moves no arithmetic past a store, so it would keep all the accumulators for the later ones.
    """
    program = values.program
    for number in numbers if len(numbers) > 1 else ():
        id, access = program.stores[number].value, program.outputs[number]
        method = program.stores[number].copy.method
        if access.itemsize != 2 or not values.is_ready([id]) or program.is_stepped(access):
            continue
        if method == "tma":
            tma_store.packed(values, id, access)
        elif method == "staged" and _transposed(access, layout := _layout_of(values, id, access)):
            values.transpose(id, layout, access.buffer.dtype)


def _layout_of(values: Values, id: int, access: Access) -> Layout:
    """In which a stored value is computed."""
    axes, natural = values.program.tiled(access.tiles), values.arrangement.natural(id)
    return natural if natural and natural.axes == axes else values.arrangement.coalesced(axes)


def _transposed(access: Access, source: Layout) -> Transposed | None:
    """If halves are to be transposed in registers, so that pairs lie along the output's rows."""
    transposed = source.transposed()
    return transposed if transposed and access.itemsize == 2 and transposed.pairs == access.fastest else None


def _prepare(values: Values, number: int) -> Callable[[], None]:
    context, program = values.context, values.program
    id, *places = program.stores[number].operands
    combine, copy = program.stores[number].combine, program.stores[number].copy
    access, patch = program.outputs[number], program.output_patches[number]
    if copy.method == "tma":
        wgmma = tma_store.wgmma_for(values, access)
        return lambda: tma_store.store(
            values, id, program.box(access), wgmma, _writers(context, access, wgmma.result)
        )
    layout, own = _layout_of(values, id, access), patch.access.own_layout(program.threads)
    if copy.method == "staged" and program.is_stepped(access):
        return lambda: _collect_steps(values, number, layout)
    if copy.method == "staged":
        transfer = Transfer(context, patch.access, own)
        tile = values.repack(_through_shared(values, number, layout, own), own, transfer.packing)
    else:
        transfer = Transfer(
            context, access, access.own_layout(program.threads) if copy.own_layout else layout
        )
        tile = values.packed(id, transfer.layout, transfer.packing)
    transfer = replace(transfer, indices=[values.tile(each, transfer.layout) for each in places])
    return lambda: transfer.store(
        context.code.when(_writers(context, access, transfer.layout)), tile, combine
    )


def _collect_steps(values: Values, number: int, layout: Layout) -> None:
    """Each step leaves its part in shared memory, and the tile of all of them is stored at once."""
    context, program = values.context, values.program
    id, patch = program.stores[number].value, program.output_patches[number]
    shared = SharedTile.of_steps(
        context, context.name(id, "tile"), patch.access.buffer.dtype, patch.access.tiles
    )
    context.reserve(shared.allocation)
    part = shared.through(patch.run).at(context.step)
    part.write(context.code, values.packed(id, layout, part.vectors(context.region(layout))))

    def store_all() -> None:
        own = patch.access.own_layout(program.threads)
        transfer = Transfer(context, patch.access, own)
        tile = values.repack(
            shared.read(context.code, context.name(id, "out"), context.region(own)), own, transfer.packing
        )
        transfer.store(context.code.when(_writers(context, patch.access, own)), tile)

    context.frame.after_steps.append(store_all)


def _through_shared(values: Values, number: int, source: Layout, target: Layout) -> Tile:
    context, program = values.context, values.program
    id, access, patch = program.stores[number].value, program.outputs[number], program.output_patches[number]
    name, dtype, transposed = context.name(id, "tile"), access.buffer.dtype, _transposed(access, source)
    if patch.run:
        shared = SharedTile.padded(context, name, dtype, patch.access.tiles)
    else:
        shared = SharedTile.dense(
            context, name, dtype, access.tiles, target, transposed.layout if transposed else source
        )
    written = shared.through(patch.run)
    if transposed:
        written.write(context.code, values.transpose(id, source, dtype))
    else:
        written.write(context.code, values.packed(id, source, written.vectors(context.region(source))))
    return shared.read(context.code, context.name(id, "out"), context.region(target))


def _writers(context: Context, access: Access, layout: Layout) -> list[str]:
    """Conditions that hold in one of the threads of the grid that have each element."""
    program = context.program
    split_axes = {
        program.loops[scope].split_axis for scope in program.around(context.frame.scope) if scope != TOP
    }
    lacking = [
        context.origins[axis] for axis in program.grid if axis not in access.axes and axis not in split_axes
    ]
    lacking += [context.rank] * (context.frame.scope == TOP)
    return [*(f"{origin} == 0" for origin in lacking if origin.terms), *layout.first_copy(program.threads)]


def leave_if_idle(context: Context) -> None:
    """A block returns at once if all its results lie past a run-time size."""
    program, reasons = context.program, []
    if not program.sizes.axes or program.shares_states:
        return
    inside = {
        id: variable(f"@{id}", axis.tile if id in program.grid else axis.extent)
        for id, axis in enumerate(program.axes)
        if id not in program.sizes.axes
    }
    positions = context.positions_of(inside)
    free = frozenset(each for position in inside.values() for each in position.variables)
    for edges in map(program.edges, range(len(program.stores))):
        past = [not_negative((at_positions(each, positions) * -1 - 1).least(free)) for each in edges]
        reasons.append(f"({' || '.join(past)})" if len(past) > 1 else "".join(past))
    if all(reasons):
        context.frame.head.add(Exit(list(dict.fromkeys(reasons))))
