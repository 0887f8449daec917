"""How many rows each place of a scatter gets in the examples. The loops over them are costed by that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pysuper.frontend.examples import Data, Lengths
from pysuper.frontend.expansion.methods import Method
from pysuper.ir.records import Node

MOST_ELEMENTS = 2**26  # that are computed on the way from the examples to the indices


def segment_sizes(data: Data, methods: Mapping[int, Method]) -> dict[int, np.ndarray | None]:
    """By node, for those scatters whose work depends on them. None where the examples do not tell."""
    nodes, sizes = data.nodes, dict[int, np.ndarray | None]()
    for id in (id for id, method in methods.items() if method in ("segments", "sparse")):
        places, ids = nodes[id].shape[0], nodes[id].args[2]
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
