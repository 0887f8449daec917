"""How many rows each place of a scatter gets in the examples. The loops over them are costed by that."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pysuper.frontend.examples import Data, Lengths
from pysuper.frontend.expansion.thresholds import Thresholds
from pysuper.ir.records import Node

MOST_ELEMENTS = 2**26  # that are computed on the way from the examples to the indices


def segment_sizes(data: Data, thresholds: Thresholds) -> dict[int, np.ndarray | None]:
    """By node, for those scatters whose work depends on them. None where the examples do not tell."""
    nodes, sizes = data.nodes, dict[int, np.ndarray | None]()
    for id, node in enumerate(nodes):
        if node.kind != "scatter" or nodes[node.args[1]].kind == "scalar":
            continue
        places, ids = node.shape[0], node.args[2]
        if not all(node.shape) or thresholds.is_dense(nodes[node.args[1]].shape, places):
            continue
        sizes[id] = None
        computed = [
            nodes[each] for each in data.cone([ids]) if nodes[each].kind not in ("input", "view", "scalar")
        ]
        is_cheap = sum(math.prod(each.shape) for each in computed) <= MOST_ELEMENTS
        if is_cheap and not data.missing([ids]) and all(each.kind != "contract" for each in computed):
            (given,) = data.evaluate(lambda copy, ids=ids: [copy(ids)])  # type: ignore[misc]
            sizes[id] = np.unique(given[(given >= 0) & (given < places)], return_counts=True)[1]
    return sizes


def described(nodes: Sequence[Node], id: int, sizes: np.ndarray | None) -> str:
    rows, places = nodes[nodes[id].args[1]].shape[0], nodes[id].shape[0]
    if sizes is None:
        return f"{rows:,} rows fall evenly on {places:,} places, for want of examples"
    lengths = Lengths.of(sizes) if sizes.size else "none"
    return f"of {rows:,} rows, each place that gets any gets {lengths}, as in the examples"
