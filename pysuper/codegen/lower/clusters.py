"""Merges the results of a loop whose iterations the blocks of a cluster have divided among them.

    write this block's results to shared memory;  barrier of the cluster
    merge every block's, in the order of their ranks;  barrier of the cluster

So every block has the same bits. The second barrier keeps that memory, and its block, until all have read it.
"""

from collections.abc import Sequence

from pysuper.codegen.loop_ir.nodes import Call
from pysuper.codegen.lower.values import Values
from pysuper.codegen.memory.shared import SharedTile
from pysuper.codegen.spelling import c_type, operation


def merge_across_cluster(values: Values, ids: Sequence[int]) -> None:
    if not ids:
        return
    context = values.context
    published = {id: _publish(values, id) for id in ids}
    context.code.call("ps::sync_cluster")
    for id, shared in published.items():
        value, layout = values.program.values[id], values.arrangement.work[id].result
        merged = values.new_tile(context.name(id, "merged"), value.dtype, layout)
        ranks, rank = context.code.unrolled(context.names.fresh("rank"), values.program.cluster)
        body, point = merged.region.visit(ranks)
        address = shared.address(shared.place(merged.region.coordinates(point)))
        theirs, dtype = context.name(id, "theirs"), c_type(value.dtype)
        body.define(f"const {dtype}", theirs, f"ps::read_from<{dtype}>({rank}, {address})[0]")
        both = operation(value.op, [merged.cell(point), theirs], value.dtype, value.dtype)
        body.assign(merged.cell(point), f"{rank} == 0 ? {theirs} : {both}")
        values.partials.pop(id, None)
        values.results[id] = merged
    context.code.add(Call("ps::sync_cluster", completes=[each.allocation for each in published.values()]))


def _publish(values: Values, id: int) -> SharedTile:
    context, layout = values.context, values.arrangement.work[id].result
    own = values.tile(id, layout)
    tiles = {axis: values.program.axes[axis].tile for axis in layout.by_run}
    shared = SharedTile.dense(context, context.name(id, "of_block"), own.dtype, tiles, layout, layout)
    shared.write(context.code, values.repack(own, layout, shared.vectors(own.region)))
    return shared
