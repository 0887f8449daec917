"""Tells the search which tiles a mask hides, where it could not see that by itself.

    np.where(mask, scores, -np.inf)    becomes    np.where(near, np.where(mask, scores, -np.inf), -np.inf)

`near` is a test of the key against a small table, with an entry for each group of rows. It holds wherever the
mask does, for all data, and the search finds a loop's limits in it. The table is one of:

- a *hull*, the first and the last key that the mask may leave, for `first <= key <= last`;
- a *bitmap* of the tiles that it hides, for `~has_bit(word, key // span)`.

Making it takes a launch, unless it is a constant, so this is done only where the examples show that it pays.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pysuper.devices import Device
from pysuper.frontend.examples import Copier, Data
from pysuper.frontend.primitives import apply, broadcast, positions, scalar, view
from pysuper.frontend.recording import Recording
from pysuper.frontend.searching import places_along
from pysuper.frontend.skipping.choosing import Choice, choose
from pysuper.frontend.skipping.sites import FEWEST_KEYS, Site, find_masks
from pysuper.frontend.skipping.summaries import BITS, Summary, Tiling, bitmap_of, hull_of
from pysuper.frontend.traced import Traced, add_node
from pysuper.graph import Graph
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import row_major
from pysuper.ir.traverse import nodes_of

__all__ = ["Choices", "Claim", "choices_for", "claim_of", "with_skips"]

Choices = Mapping[Choice, Sequence[Site]]


class Claim(NamedTuple):
    """For the verifier to prove: the node `near` holds wherever the tiling's mask does."""

    nodes: Sequence[Node]
    tiling: Tiling
    near: int


def choices_for(data: Data, device: Device) -> Choices:
    masks = find_masks(data.nodes).items()
    return {choice: sites for mask, sites in masks if (choice := choose(mask, sites, data, device))}


def with_skips(graph: Graph, data: Data, choices: Choices) -> Graph:
    """The same program, if the claim of each choice holds."""
    limits = {id: (side, each.lengths) for each in choices for id, side in each.limits}
    tables = {each: sites for each, sites in choices.items() if each.kind != "limits"}
    if not limits and not tables:
        return graph
    narrowed = defaultdict[int, list[tuple[Choice, float]]](list)
    for choice, sites in tables.items():
        for site in sites:
            narrowed[site.node].append((choice, site.fill))
    products = {choice: min(site.product or site.node for site in sites) for choice, sites in tables.items()}
    tests = dict[Choice, Traced]()
    flattened = {id: at for each in tables for id, at in _flattened_sums(each, data)}

    def add(kn: KernelGraph, id: int, node: Node) -> int:
        for choice in (each for each, product in products.items() if product == id):
            tests[choice] = _near(
                choice, data, copy
            )  # before its product, not to part the launch that it serves
        if id not in copy.ids:
            copy.ids[id] = kn.add(node)
        if id in limits:
            side, lengths = limits[id]
            operands = [Traced(kn, arg, node.shape, kn.node(arg).dtype) for arg in node.args]
            operands[side] = lengths.attached_to(operands[side])
            return apply(node.op, *operands).id
        if id in flattened:
            vector = apply("stored", copy(data.nodes[id].args[0]).ravel())
            return view(vector, node.shape, [flattened[id]]).id
        value = copy(id)
        for choice, fill in narrowed.get(id, ()):
            value = apply("select", tests[choice], value, scalar(fill, node.dtype))
        return value.id

    with Recording() as recording:
        recording.label = "mask"
        copy = Copier(data.nodes, recording.kn)
        for id in graph.kn.inputs:
            copy(id)
        return graph.copied_into(recording.kn, add=add).pruned()


def _flattened_sums(choice: Choice, data: Data) -> Iterator[tuple[int, Index]]:
    """Each view that reads as one vector what was summed in blocks, as a `cumsum` is; and its offset.

    Fused into the product, it would cut that one's axes into those blocks.
    """
    nodes = data.nodes
    for id in data.cone([choice.tiling.mask.condition]):
        node = nodes[id]
        if node.kind != "view" or not any(each.divided_axes for each in node.index):
            continue
        source = nodes[node.args[0]]
        pairs = list(zip(node.index, source.shape, row_major(source.shape), strict=True))
        offset = sum((each * step for each, _, step in pairs), Index()).simplify(node.shape)
        is_inside = all((span := x.range(node.shape))[0] >= 0 and span[1] < extent for x, extent, _ in pairs)
        is_summed = any(nodes[each].kind == "reduce" for each in data.cone([id]))
        if is_inside and is_summed and not offset.divided_axes and max(node.shape) >= FEWEST_KEYS:
            yield id, offset


def claim_of(choice: Choice, data: Data) -> Claim:
    """In a graph of its own, where a constant table is still a formula."""
    with Recording() as recording:
        recording.label = "mask"
        copy, mask = Copier(data.nodes, recording.kn), choice.tiling.mask
        tiling = replace(choice.tiling, mask=replace(mask, condition=copy(mask.condition).id))
        near = _near(replace(choice, is_constant=False), data, copy)
        return Claim(nodes_of(recording.kn), tiling, near.id)


def _near(choice: Choice, data: Data, copy: Copier) -> Traced:
    tiling, mask = choice.tiling, choice.tiling.mask

    def tables_from(copy: Copier) -> list[Traced]:
        terms, shown = tiling.read(data.nodes)
        live = Summary(tiling, terms, copy).live(shown, choice.is_exact)
        return hull_of(live, tiling) if choice.kind == "hull" else [bitmap_of(live, tiling)]

    if choice.is_constant:
        arrays = data.evaluate(tables_from)
        tables = [
            add_node(Node("array", x.dtype.name, x.shape, data=x.tobytes(), name="tiles")) for x in arrays
        ]
    elif tiling.row is not None and tiling.extents[tiling.row] > 1:
        tables = [apply("stored", each) for each in tables_from(copy)]  # or every block would make its own
    else:
        tables = tables_from(copy)
    if choice.kind == "hull":
        (first, last), key = (
            map(tiling.spread, tables, (0, 0), ("min", "max")),
            places_along(mask.shape, mask.key),
        )
        return (first <= key) & (key <= choice.lengths.attached_to(last))
    tile = broadcast(positions(mask.shape, mask.key), mask.shape) // tiling.span
    words = [
        choice.lengths.attached_to(tiling.spread(tables[0], n, "and"))
        for n in range(tables[0].shape[mask.key])
    ]
    return ~functools.reduce(
        operator.or_, (apply("has_bit", x, tile - BITS * n) for n, x in enumerate(words))
    )
