"""Grouped products: where an integer chooses each row's matrix, the rows are ordered by that integer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pysuper.frontend.examples import Examples
from pysuper.graph import Graph
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.casts import RoundedOperands, WidenedOperands
from pysuper.rewrites.gathers import PickedProducts
from pysuper.rewrites.grouping.products import Grouped, GroupedProducts, grouped
from pysuper.rewrites.grouping.separating import SeparatedRows
from pysuper.rewrites.grouping.sums import GroupedSums
from pysuper.rewrites.grouping.worth import find_products
from pysuper.rewrites.one_hot import OneHotSums
from pysuper.rewrites.rewriter import Rewriter, Rewritten, rewritten, worth_trying

__all__ = [
    "Grouped",
    "GroupedProducts",
    "GroupedSums",
    "SeparatedRows",
    "grouped",
    "groupings",
    "rough_tilings",
]

PICKING = (OneHotSums, PickedProducts)  # they turn products with every matrix into gathered ones


def groupings(graph: Graph, examples: Examples) -> Iterator[list[Rewritten]]:
    """The ways to group a graph's products. Each is rewrites that follow each other."""
    sums, summed = _applying(graph, [GroupedSums])
    ways = list(_ways(summed, examples))
    yield from [[*sums, *each] for each in ways] or [sums] * bool(sums)
    picking, picked = _applying(summed, PICKING)
    spared = ways[0][-1].spared_flops if ways else 0
    for *before, grouping in _ways(picked, examples) if picking else ():
        if grouping.spared_flops > spared:  # but those are not flops of the graph as written
            yield [*sums, *picking, *before, replace(grouping, spared_flops=spared)]


def _ways(graph: Graph, examples: Examples) -> Iterator[list[Rewritten]]:
    """The rules that choose an operand's type cannot come after a grouping, so they are tried before it."""
    separating, graph = _applying(graph, [SeparatedRows])
    if not worth_trying(graph, [GroupedProducts]) or not (grouping := grouped(graph, examples)):
        return
    yield [*separating, grouping]
    if grouping.has_dense_products and (wider := grouped(graph, examples, takes_dense=True)):
        yield [*separating, wider]
    for rule in (WidenedOperands, RoundedOperands):
        typing, typed = _applying(graph, [rule])
        if typing and (grouping := grouped(typed, examples)):
            yield [*separating, *typing, grouping]


def rough_tilings(graph: Graph, examples: Examples) -> list[str]:
    """What the groupings take from the examples, to half an octave, so that similar ones share a plan."""
    graph = _applying(graph, [*PICKING, SeparatedRows])[1]
    if not worth_trying(graph, [GroupedProducts]):
        return []
    tilings = (each[0] for each in find_products(nodes_of(graph.kn), examples).tilings.values())
    return [f"{round(2 * math.log2(each.usual))} half octaves of tiles of {each.height}" for each in tilings]


def _applying(graph: Graph, rules: Sequence[type[Rewriter]]) -> tuple[list[Rewritten], Graph]:
    changes = []
    for rule in rules:
        if worth_trying(graph, [rule]) and (change := rewritten(graph, rule)):
            changes.append(change)
            graph = change.after.pruned()
    return changes, graph
