"""Checks the expansion of each sort and scatter, apart from all arithmetic.

The stages are verified against the expanded graph, as functions of any integers. What that leaves is that its
tables are the right permutation. That is proved for every input of a miniature. It is also tested against
NumPy on a model with as many tiles and passes as the node, for which the thresholds are scaled down too. In
the trials the rows of a scatter are random integers, so one that is lost or counted twice changes a sum.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.expansion import Method, Thresholds, boxes_used, expanded, methods_of
from pysuper.frontend.expansion.merging import FEW
from pysuper.graph import Graph
from pysuper.ir import reference
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import SORTS, Node
from pysuper.ir.specs import is_float
from pysuper.verify import miniatures

MOST_ROWS = 2**13  # of a model, if its tiles can be made small enough
SMALLEST_TILE = 16


def check_expansions(graph: Graph, sms: int = Thresholds.sms) -> list[str]:
    """Says what was shown. An expansion has no rival, so a difference is an error."""
    nodes, real = reference.live_nodes(graph.kn), Thresholds(sms=sms)
    boxes, shown = boxes_used(nodes, set(graph.kn.outputs)), list[str]()
    for id, method in methods_of(graph, real).items():
        if method != "pairs":  # which is the definition, and has no tables
            extents = nodes[nodes[id].args[1]].shape[0], nodes[id].shape[0]
            shown += [_prove_scatter(*extents, method, real), _check_scatter(*extents, method, sms)]
    for id, node in nodes.items():
        if node.kind in SORTS and all(boxes[id]) and (length := node.shape[node.dims[0]]) > real.longest_sort:
            dtype, ranks = nodes[node.args[0]].dtype, boxes[id][node.dims[0]]
            dtype = "float32" if is_float(dtype) else dtype
            shown += [_prove_sort(node.kind, length, ranks), _check_sort(node.kind, dtype, length, ranks)]
    return list(dict.fromkeys(shown))


def _prove_scatter(rows: int, places: int, method: Method, real: Thresholds) -> str:
    ids = miniatures.scatter_counterexample(miniatures.scatter_like(rows, places, real), method)
    if ids is not None:
        raise Error(f"a scatter's expansion loses or repeats a row for the indices {ids}; please report this")
    return f"a scatter is proved to take each row once for all indices, in a miniature of {miniatures.ROWS}"


def _prove_sort(kind: str, length: int, ranks: range) -> str:
    few = range(miniatures.LENGTH)
    if FEW * min(ranks.stop, length - ranks.start) <= length:
        few = few[-1:] if length - ranks.start < ranks.stop else few[:1]
    if (keys := miniatures.sort_counterexample(kind, few)) is not None:
        raise Error(f"a sort's expansion misplaces one of the keys {keys}; please report this")
    return (
        f"a sort is proved stable, for every order of {len(miniatures.KEYS)} distinct keys, "
        f"in a miniature of {miniatures.LENGTH} elements"
    )


def _scaled_down(extent: int) -> tuple[int, Thresholds]:
    """The divisor of a model's extents, and its thresholds. Past the smallest tiles, it has fewer of them."""
    full = Thresholds()
    divisor = 1 << ((extent - 1) // MOST_ROWS).bit_length()
    by = min(divisor, full.radix_tile // SMALLEST_TILE)
    tiles = {
        name: getattr(full, name) // by for name in ("longest_sort", "merge_tile", "radix_tile", "cells")
    }
    return divisor, replace(full, **tiles, shortest_loop=max(full.shortest_loop // by, 8))


@functools.cache
def _check_scatter(rows: int, places: int, method: Method, sms: int) -> str:
    divisor, thresholds = _scaled_down(max(rows, places))
    thresholds = replace(thresholds, sms=sms)
    few, fewer = -(-rows // divisor), -(-places // divisor)
    kn, rng = KernelGraph(), np.random.default_rng(0)
    values, ids = (kn.add(Node("input", "int64", (few,), name=name)) for name in ("values", "ids"))
    values = kn.add(Node("scalar", "int64", (few,), scalar=1)) if "counts" in method else values
    kn.mark_output(kn.add(Node("scatter", args=(kn.add(Node("scalar", "int64", (fewer,))), values, ids))))
    trials = {name: [rng.integers(0, 2**62, few), each] for name, each in _ids(rng, few, fewer)}
    spelled = expanded(Graph(kn), thresholds, method=method).kn
    return _compared(f"a scatter of {rows:,} rows among {places:,}", kn, spelled, trials, divisor)


def _ids(rng: np.random.Generator, rows: int, places: int) -> Iterator[tuple[str, np.ndarray]]:
    yield "indices out of range", rng.integers(-1 - places // 8, places + 1 + places // 8, rows)
    yield (
        "empty groups beside long ones",
        rng.permutation(places)[(places ** rng.random(rows)).astype(int) - 1],
    )
    yield "one group with everything", np.full(rows, places - 1)


@functools.cache
def _check_sort(kind: str, dtype: str, length: int, ranks: range) -> str:
    divisor, thresholds = _scaled_down(length)
    few, wanted = -(-length // divisor), -(-len(ranks) // divisor)
    first = few - wanted if ranks.stop == length else min(ranks.start // divisor, few - wanted)
    kn, rng = KernelGraph(), np.random.default_rng(0)
    ordered = kn.add(Node(kind, args=(kn.add(Node("input", dtype, (few,), name="x")),), dims=(0,)))  # type: ignore[arg-type]
    kn.mark_output(kn.add(Node("view", shape=(wanted,), args=(ordered,), index=(Index.axis(0) + first,))))
    trials = {name: [each] for name, each in _keys(rng, few, np.dtype(dtype))}
    return _compared(
        f"a sort of {length:,} elements", kn, expanded(Graph(kn), thresholds).kn, trials, divisor
    )


def _keys(rng: np.random.Generator, count: int, dtype: np.dtype) -> Iterator[tuple[str, np.ndarray]]:
    if dtype.kind == "f":
        spread, edges = rng.standard_normal(count), [-np.inf, -0.0, 0.0, np.inf, np.nan]
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        spread, edges = rng.integers(low, high, count, dtype, endpoint=True), [low, 0, 1, high]
    yield "random keys", spread.astype(dtype)
    yield "falling keys", np.sort(spread.astype(dtype))[::-1]
    yield "ties at the extremes", rng.choice(np.array(edges, dtype), count)


def _compared(
    what: str, kn: KernelGraph, spelled: KernelGraph, trials: dict[str, list[np.ndarray]], divisor: int
) -> str:
    for name, arrays in trials.items():
        (got,), (wanted,) = (reference.evaluate(each, arrays) for each in (spelled, kn))
        if not np.array_equal(got, wanted, equal_nan=got.dtype.kind == "f"):
            raise Error(f"the expansion of {what} differs from NumPy with {name}; please report this")
    scale = f", at 1/{divisor} of its size" * (divisor > 1)
    return f"the expansion of {what} matches NumPy{scale}, with {', '.join(trials)}"
