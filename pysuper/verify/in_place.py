"""Checks a stage whose outputs are written into its inputs.

The places of scattered values become outputs of their own, so that they are compared as any other. That a
stage reads nothing which it may have overwritten is proved from its indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pysuper._core import CyKNGraph, CyTBGraph
from pysuper.arrays import numpy_dtype, row_major
from pysuper.plan import Stage
from pysuper.records import Buffer
from pysuper.reference import positions_of
from pysuper.updates import Update, unwrapped, updates_of
from pysuper.verify.blocks import run_block, written_by
from pysuper.verify.rejection import Rejected


def check_overwrites(stage: Stage) -> None:
    updates = updates_of(stage.graph)
    for number, update in enumerate(updates):
        name = stage.buffers[update.table].name
        if any(
            each.table == update.table and not _are_apart(stage, each, update) for each in updates[:number]
        ):
            raise Rejected(f"two writes into {name} may meet")
        is_written = False
        for launch in stage.launches:
            is_written |= any(each.buffer == update.output for p in launch.programs for each in p.stores)
            for program in launch.programs:
                if not any(each.kind == "load" and each.buffer == update.table for each in program.values):
                    continue
                if not _replaces_all(stage.graph, update):
                    raise Rejected(f"{name} is read by a stage that changes a part of it")
                if fault := is_written and program.overwrite_fault(update.output, update.table):
                    raise Rejected(fault)


def _are_apart(stage: Stage, *both: Update) -> bool:
    spans = [[i.range(stage.buffers[each.output].shape) for i in each.node.index] for each in both]
    scattered = {dim for each in both for dim in each.node.dims}
    return any(
        dim not in scattered and (a[1] < b[0] or b[1] < a[0])
        for dim, (a, b) in enumerate(zip(*spans, strict=True))
    )


def _replaces_all(graph: CyKNGraph, update: Update) -> bool:
    node = update.node
    is_same = all(
        each.format() == (f"a{dim}" if node.shape[dim] > 1 else "0") for dim, each in enumerate(node.index)
    )
    return is_same and not node.dims and graph.node(node.args[1]).shape == node.shape


def with_places(stage: Stage) -> Stage:
    """The same stage without `put`s. The places are its graph's last outputs, and its last buffers."""
    graph, updates = stage.graph, updates_of(stage.graph)
    if not updates:
        return stage
    nodes, copy = [graph.node(id) for id in range(len(graph))], CyKNGraph()
    for node in nodes:
        copy.add(node)
    for update in updates:
        if unwrapped(graph.outputs[update.output - len(graph.inputs)], nodes) != update.node.args[1:]:
            raise Rejected("an output is not the values and the places of its update")
    places = [id for update in updates for id in update.node.args[2:]]
    for id in [*(unwrapped(each, nodes)[0] for each in graph.outputs), *places]:
        copy.mark_output(id)
    added = [Buffer("places", nodes[id].dtype, nodes[id].shape, row_major(nodes[id].shape)) for id in places]
    buffers, numbers = (*stage.buffers, *added), _place_buffers(stage)
    launches = [
        replace(launch, programs=tuple(_split(each, buffers, numbers) for each in launch.programs))
        for launch in stage.launches
    ]
    return replace(stage, graph=copy, buffers=buffers, launches=tuple(launches))


def _place_buffers(stage: Stage) -> dict[int, range]:
    """For each update's output, the buffers that `with_places` gives its places."""
    numbers, first = {}, len(stage.buffers)
    for update in updates_of(stage.graph):
        numbers[update.output] = range(first, first := first + len(update.node.dims))
    return numbers


def _split(program: CyTBGraph, buffers: Sequence[Buffer], places: dict[int, range]) -> CyTBGraph:
    stores, values = [], program.values
    for store in program.stores:
        targets, parts = [store.buffer, *places.get(store.buffer, ())], unwrapped(store.value, values)
        if len(targets) != len(parts):
            raise Rejected(f"a store to {buffers[store.buffer].name} has the wrong number of places")
        stores += [replace(store, buffer=a, value=b) for a, b in zip(targets, parts, strict=True)]
    return program.replace(buffers=[*program.buffers, *buffers[len(program.buffers) :]], stores=stores)


def read_back(
    stage: Stage, program: CyTBGraph, block: int, before: Sequence[np.ndarray], after: Sequence[np.ndarray]
) -> None:
    """Copies what a block has written into tables to the arrays in `after` that stand for the updates.

    `before` has the arrays that it read. A value that has no place in its table is taken to be right.
    """
    written = written_by(program, block)
    updates = [each for each in updates_of(stage.graph) if each.output in written]
    if not updates:
        return
    buffers, places = with_places(stage).buffers, _place_buffers(stage)
    arrays = [
        np.empty(each.shape, numpy_dtype(each.dtype))
        if number in written or number >= len(before)
        else before[number]
        for number, each in enumerate(buffers)
    ]
    run_block(_split(program, buffers, places), block, arrays)
    for update in updates:
        own, table = written[update.output], after[update.table]
        values = np.array(arrays[update.output][own], ndmin=1)
        index = [positions_of(each, own) + np.zeros(len(values), np.int64) for each in update.node.index]
        for dim, number in zip(update.node.dims, places[update.output], strict=True):
            index[dim] += arrays[number][own].astype(np.int64)
        inside = np.ones(len(values), bool)
        for each, extent in zip(index, table.shape, strict=True):
            inside &= (each >= 0) & (each < extent)
        values[inside] = table[tuple(each[inside] for each in index)]
        after[update.output][own] = values if own else values[0]
