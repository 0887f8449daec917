"""How many rows each key is expected to have. Only the tiles' height and the modelled times depend on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pysuper.frontend.examples import Examples
from pysuper.ir import reference
from pysuper.ir.records import Node
from pysuper.ir.traverse import excerpt, nodes_of
from pysuper.rewrites.grouping.finding import Key

MOST_ELEMENTS = 2**27  # that are computed on the way from the examples to the keys
FLOPS_PER_ELEMENT = 100


class Segments(NamedTuple):
    sizes: np.ndarray  # of those that have rows
    is_measured: bool  # on the examples; else the rows are taken to fall evenly

    @property
    def source(self) -> str:
        return "as in the examples" if self.is_measured else "as if they fell evenly"


def expected_segments(nodes: Sequence[Node], examples: Examples, key: Key, are_runs: bool) -> Segments:
    """`examples` are for the graph's inputs."""
    groups, keys = key.choice.groups, _keys_of(nodes, examples, key)
    if keys is None:
        sizes = np.random.default_rng(0).multinomial(key.rows, np.full(groups, 1 / groups))
    elif are_runs:
        sizes = np.diff([0, *np.flatnonzero(np.diff(keys)) + 1, key.rows])
    else:
        sizes = np.bincount(np.where((keys >= -groups) & (keys < groups), keys % groups, groups))
    return Segments(sizes[sizes > 0], keys is not None)


def _keys_of(nodes: Sequence[Node], examples: Examples, key: Key) -> np.ndarray | None:
    given = dict(zip((id for id, each in enumerate(nodes) if each.kind == "input"), examples, strict=False))
    graph, leaves = excerpt(nodes, [key.choice.node])
    arrays = [np.int32(dim.high) if (dim := nodes[id].dim) else given.get(id) for id in leaves]
    if any(each is None for each in arrays) or _elements(nodes_of(graph)) > MOST_ELEMENTS:
        return None
    (values,) = reference.evaluate(graph, list(map(np.asarray, arrays)))
    rows = [np.arange(key.rows)]
    return values[tuple(reference.positions_of(each, rows) for each in key.choice.index)].astype(np.int64)


def _elements(nodes: Sequence[Node]) -> float:
    total = 0.0
    for node in nodes:
        total += math.prod(node.shape) * (node.kind in ("map", "gather", "sort", "argsort"))
        if node.kind == "contract":
            first = zip(node.labels[0], nodes[node.args[0]].shape, strict=True)
            depth = math.prod(extent for label, extent in first if label not in node.labels[2])
            total += math.prod(node.shape) * depth / FLOPS_PER_ELEMENT
    return total
