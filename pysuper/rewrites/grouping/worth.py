"""Which gathered products are worth a search of their grouped form, and in which tiles."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pysuper.frontend.examples import Examples
from pysuper.ir.records import Node
from pysuper.ir.recurrence import step_nodes
from pysuper.rewrites.grouping.finding import GatheredProduct, Key, gathered_product
from pysuper.rewrites.grouping.runs import Edges, edges_of
from pysuper.rewrites.grouping.segments import Segments, expected_segments
from pysuper.rewrites.grouping.tiles import Tiling, tilings_for

LEAST_TERMS = 2**22
# Rows for each matrix. Keys that are only assumed to fall evenly may never repeat, as pages do not.
LEAST_MEASURED_SHARING, LEAST_ASSUMED_SHARING = 1.4, 2


@dataclass
class Products:
    products: dict[int, GatheredProduct] = field(default_factory=dict)  # by node
    edges: dict[Key, list[Edges] | None] = field(default_factory=dict)  # if the keys come in runs
    segments: dict[Key, Segments] = field(default_factory=dict)
    tilings: dict[Key, list[Tiling]] = field(default_factory=dict)
    terms: int = 0  # the elements of all the rows' matrices


def find_products(nodes: Sequence[Node], examples: Examples, always: bool = False) -> Products:
    """With `always`, also those that are not worth it."""
    found, in_scans = Products(), step_nodes(nodes)  # nothing in a step can be written to memory
    by_key = defaultdict[Key, dict[int, GatheredProduct]](dict)
    for id, node in enumerate(nodes):
        product = gathered_product(nodes, node) if node.kind == "contract" and id not in in_scans else None
        if product and product.steps.keys() <= set(node.labels[2]):
            by_key[product.key][id] = product
    for key, products in by_key.items():
        terms = sum(math.prod(nodes[nodes[id].args[each.side]].shape) for id, each in products.items())
        if terms < LEAST_TERMS and not always:
            continue
        edges = edges_of(nodes, key)
        segments = expected_segments(nodes, examples, key, edges is not None)
        least = LEAST_MEASURED_SHARING if segments.is_measured else LEAST_ASSUMED_SHARING
        if always or key.rows >= least * len(segments.sizes):
            found.products |= products
            found.terms += terms
            found.edges[key], found.segments[key] = edges, segments
            # A height that fits these groups closely would not fit those of another run-time size.
            found.tilings[key] = tilings_for(segments.sizes)[: None if key.real_rows is None else 1]
    return found
