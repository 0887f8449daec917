"""Proves the permutation of a miniature scatter or sort, by trying every input.

A miniature is expanded by the same code as the real node, and takes the same path through it, but its tiles
hold a few elements. Row i is 8 ** i, so the digits of a sum say how often each row was added. No place
depends on what the rows are, so that holds for any.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pysuper.frontend.expansion import Method, Thresholds, expanded
from pysuper.frontend.expansion.grouping import radix_plan
from pysuper.frontend.expansion.segments import short_and_chunk
from pysuper.graph import Graph
from pysuper.ir import reference
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node

ROWS, PLACES = 7, 3
WRITE = 8**ROWS  # what each plain store at a place that is data adds to it
KEYS = (-1.0, 0.0, np.nan)
LENGTH = 8  # of a sort
TINY = Thresholds(
    longest_sort=2, merge_tile=2, radix_tile=2, shortest_loop=1, segment_tile=2, longest_queue=4
)


def scatter_like(rows: int, places: int, real: Thresholds) -> Thresholds:
    """Under these the miniature has several tiles, several passes and slots, if the real scatter has."""
    (tile, passes), (short, chunk) = radix_plan(rows, places, real), short_and_chunk(rows, places, real)
    return replace(
        TINY,
        merge_tile=ROWS if tile >= rows else TINY.merge_tile,
        longest_sort=TINY.longest_sort if passes else ROWS if rows <= real.longest_sort else -(-ROWS // 2),
        cells=real.cells if passes == 1 else ROWS,
        paired_tiles=ROWS if rows <= tile * real.paired_tiles else 0,
        short_segment=1 / 4 if short < chunk else ROWS,
    )


@functools.cache
def scatter_counterexample(thresholds: Thresholds, method: Method) -> np.ndarray | None:
    """Indices for which a row is lost, repeated or misplaced. `PLACES` stands for any out of range."""
    kn, only_counts = KernelGraph(), "counts" in method
    values = np.ones(ROWS, np.int32) if only_counts else 8 ** np.arange(ROWS, dtype=np.int32)
    rows = (
        Node("scalar", "int32", (ROWS,), scalar=1)
        if only_counts
        else Node("array", "int32", (ROWS,), data=values.tobytes())
    )
    args = Node("scalar", "int32", (PLACES,)), rows, Node("input", "int32", (ROWS,), name="ids")
    kn.mark_output(kn.add(Node("scatter", args=tuple(map(kn.add, args)))))
    ids = every_vector(range(PLACES + 1), ROWS).astype(np.int32)
    wanted = (ids[:, None] == np.arange(PLACES)[:, None]) @ values
    wanted += WRITE * (wanted > 0) * (method == "sparse")
    # With tiles of one row, a segment reaches several chunks.
    sizes = [thresholds, replace(thresholds, segment_tile=1)] if method == "sparse" else [thresholds]
    found = (_first_wrong(expanded(Graph(kn), each, method=method).kn, ids, wanted) for each in sizes)
    return next((each for each in found if each is not None), None)


@functools.cache
def sort_counterexample(kind: str, ranks: range) -> np.ndarray | None:
    """Keys of which these ranks are not those of a stable sort."""
    kn = KernelGraph()
    ordered = kn.add(Node(kind, args=(kn.add(Node("input", shape=(LENGTH,), name="x")),), dims=(0,)))  # type: ignore[arg-type]
    kn.mark_output(
        kn.add(Node("view", shape=(len(ranks),), args=(ordered,), index=(Index.axis(0) + ranks.start,)))
    )
    keys = every_vector(KEYS, LENGTH).astype(np.float32)
    wanted = np.sort(keys) if kind == "sort" else np.argsort(keys, stable=True)
    return _first_wrong(expanded(Graph(kn), TINY).kn, keys, wanted[:, ranks])


def every_vector(elements: Sequence[float], length: int) -> np.ndarray:
    return np.array(list(itertools.product(elements, repeat=length)))


def _first_wrong(kn: KernelGraph, inputs: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    (got,) = reference.evaluate(batched(kn, len(inputs)), [inputs.T])
    is_right = ((wanted == got.T) | ((got.T != got.T) & (wanted != wanted))).all(1)
    return None if is_right.all() else inputs[is_right.argmin()]


def batched(kn: KernelGraph, count: int) -> KernelGraph:
    """The same graph for so many inputs at once. Every node gains a last dimension that counts them.

    A store at places that are data adds its value and a `WRITE`, so a place that is written twice shows.
    """
    batch, ids = KernelGraph(), dict[int, int]()

    def along(id: int, shape: tuple[int, ...], index: Sequence[Index]) -> int:
        return batch.add(Node("view", shape=(*shape, count), args=(id,), index=tuple(index)))

    for id, node in reference.live_nodes(kn).items():
        args, last = tuple(ids[arg] for arg in node.args), Index.axis(len(node.shape))
        if node.kind == "input":
            ids[id] = batch.add(Node("input", node.dtype, (*node.shape, count), name=node.name))
        elif node.kind == "empty":
            ids[id] = batch.add(Node("empty", node.dtype, (*node.shape, count)))
        elif node.kind == "update":
            index = (*node.index, Index.axis(len(kn.node(node.args[1]).shape)))
            if node.dims and not node.combine:
                write = batch.add(Node("scalar", node.dtype, batch.node(args[1]).shape, scalar=WRITE))
                marked = batch.add(Node("map", op="add", args=(args[1], write)))
                node, args = replace(node, combine="add"), (args[0], marked, *args[2:])
            ids[id] = batch.add(replace(node, args=args, index=index))
        elif node.kind == "view":
            ids[id] = along(args[0], node.shape, [*node.index, last])
        elif node.kind == "gather":
            own = along(batch.add(Node("iota", "int64", (count,))), node.shape, [last])
            ids[id] = batch.add(replace(node, args=(*args, own)))
        elif args:
            ids[id] = batch.add(replace(node, args=args))
        else:
            ids[id] = along(batch.add(node), node.shape, list(map(Index.axis, range(len(node.shape)))))
    batch.mark_output(ids[kn.outputs[0]])
    return batch
