"""One block of a program at a time, for checking the blocks that the executor ran."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from pysuper.errors import Error
from pysuper.ir._core import BlockProgram
from pysuper.ir.plan import Stage
from pysuper.ir.records import Store
from pysuper.ir.reference import positions_of
from pysuper.verify import sampling
from pysuper.verify._eval import Pipeline, Probe

Elements = tuple[np.ndarray, ...]  # an array of positions for each dimension
Rounding = Literal["storage", "all"]


class Writes(NamedTuple):
    elements: Elements
    values: np.ndarray


def writes_of(
    program: BlockProgram, block: int, arrays: Sequence[np.ndarray], rounding: Rounding = "storage"
) -> dict[int, Writes]:
    """What a block would write to each buffer, given an array for each.

    Stores and the operands of tensor cores round as in the kernel. With "all", so does each operation.
    """
    buffers, stores, tiles = program.buffers, program.stores, _tiles_of(program, block)
    if len(arrays) != len(buffers):
        raise Error(f"the program has {len(buffers)} buffers, but there are {len(arrays)} arrays")
    written = sorted(
        {store.buffer for store in stores if _runs_in(store.axes | _splits_around(program, store), tiles)}
    )
    loaded = {value.buffer for value in program.values if value.kind == "load"}
    read = sorted(loaded | {store.buffer for store in stores if store.combine})
    for id in (*read, *written):
        sampling.check_array(arrays[id], buffers[id])
    regions = sampling.whole([buffers[id].shape for id in written])
    probe = Probe(Pipeline(buffers, read, written, [program], block), regions, "plain")
    found = {}
    for id, words in zip(
        written, probe.run([sampling.Source(arrays[id]) for id in read], 0, rounding), strict=True
    ):
        numbers, values = sampling.logged_values(words, buffers[id].dtype)
        inside, shape = numbers < arrays[id].size, buffers[id].shape
        found[id] = (
            Writes(np.unravel_index(numbers[inside], shape), values[inside])
            if shape
            else Writes((), values[0])
        )
    return found


def run_block(
    program: BlockProgram, block: int, arrays: Sequence[np.ndarray], rounding: Rounding = "storage"
) -> None:
    """Writes what a block would into `arrays`, one for each buffer."""
    for id, (elements, values) in writes_of(program, block, arrays, rounding).items():
        arrays[id][elements] = values


def written_by(
    program: BlockProgram, block: int, arrays: Sequence[np.ndarray] | None = None
) -> dict[int, Elements]:
    """The elements of each buffer that a block writes. A scatter or a split loop takes the `arrays`."""
    axes, tiles = program.axes, _tiles_of(program, block)
    if any(store.scattered or _splits_around(program, store) for store in program.stores):
        if arrays is None:
            raise Error(
                "the program scatters or writes in a split loop, so written_by needs the arrays that it reads"
            )
        return {id: each.elements for id, each in writes_of(program, block, arrays).items()}
    spans = [range(axis.extent) for axis in axes]
    for id, tile in tiles.items():
        spans[id] = spans[id][tile * axes[id].tile :][: axes[id].tile]
    parts: dict[int, list[Sequence[np.ndarray]]] = {}
    for store in program.stores:
        if _runs_in(store.axes, tiles):
            point = np.ix_(*(span if id in store.axes else [0] for id, span in enumerate(spans)))
            index = np.broadcast_arrays(*(positions_of(each, point) for each in store.index))
            parts.setdefault(store.buffer, []).append([each.ravel() for each in index])
    return {buffer: tuple(map(np.concatenate, zip(*each, strict=True))) for buffer, each in parts.items()}


def read_back(
    stage: Stage, program: BlockProgram, block: int, before: Sequence[np.ndarray], after: Sequence[np.ndarray]
) -> dict[int, np.ndarray]:
    """What a block has left in each input of its stage that it writes, at the elements of `written_by`."""
    written = written_by(program, block, before)
    return {id: after[id][elements] for id, elements in written.items() if id < len(stage.graph.inputs)}


def _tiles_of(program: BlockProgram, block: int) -> dict[int, int]:
    if not 0 <= block < program.blocks:
        raise Error(f"there is no block {block} in a program of {program.blocks}")
    tiles, axes, number = {}, program.axes, program.tile_of(block)
    for id in reversed(program.grid):
        number, tile = divmod(number, axes[id].tiles)
        tiles[id] = axes[id].tiles - 1 - tile if axes[id].reversed else tile
    return tiles


def _splits_around(program: BlockProgram, store: Store) -> set[int]:
    """The grid axes whose blocks each write their own run of the store's loop."""
    return {loop.split_axis for loop in program.loops if store.axes.intersection(loop.axes)} - {-1}


def _runs_in(store_axes: set[int], tiles: dict[int, int]) -> bool:
    """Of a grid axis that a store lacks, only the first tile runs it."""
    return not any(tile for id, tile in tiles.items() if id not in store_axes)
