"""Grouped products: where an integer chooses each row's matrix, the rows are ordered by that integer."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pysuper.frontend.examples import Examples
from pysuper.graph import Graph
from pysuper.rewrites.casts import RoundedOperands, WidenedOperands
from pysuper.rewrites.grouping.products import Grouped, GroupedProducts, grouped
from pysuper.rewrites.grouping.separating import SeparatedRows
from pysuper.rewrites.grouping.sums import GroupedSums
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


def groupings(graph: Graph, examples: Examples) -> Iterator[list[Rewritten]]:
    """The ways to group a graph's products. Each is rewrites that follow each other.

    The rules that choose an operand's type cannot come after a grouping, so they are tried before it.
    """
    sums, summed = _applying(graph, GroupedSums)
    separating, graph = _applying(summed, SeparatedRows)
    grouping = grouped(graph, examples) if worth_trying(graph, [GroupedProducts]) else None
    if not grouping:
        yield from [sums] * bool(sums)
        return
    yield [*sums, *separating, grouping]
    if grouping.has_dense_products and (wider := grouped(graph, examples, takes_dense=True)):
        yield [*sums, *separating, wider]
    for rule in (WidenedOperands, RoundedOperands):
        typing, typed = _applying(graph, rule)
        if typing and (grouping := grouped(typed, examples)):
            yield [*sums, *separating, *typing, grouping]


def rough_tilings(graph: Graph, examples: Examples) -> list[str]:
    """What the groupings take from the examples, to half an octave, so that similar ones share a plan."""
    graph = _applying(graph, SeparatedRows)[1]
    if not worth_trying(graph, [GroupedProducts]):
        return []
    tilings = GroupedProducts(graph.kn, examples).tilings.values()
    return [f"{round(2 * math.log2(each.usual))} half octaves of tiles of {each.height}" for each in tilings]


def _applying(graph: Graph, rule: type[Rewriter]) -> tuple[list[Rewritten], Graph]:
    change = rewritten(graph, rule) if worth_trying(graph, [rule]) else None
    return ([change], change.after.pruned()) if change else ([], graph)
