"""Readies a graph for the search, with what its examples show about work that follows the data."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pysuper.devices import Device
from pysuper.frontend.examples import Data, Examples
from pysuper.frontend.expansion import Thresholds, expanded, methods_of
from pysuper.frontend.expansion.sizes import described, segment_sizes
from pysuper.frontend.skipping import Choices, choices_for, claim_of, with_skips
from pysuper.graph import Graph
from pysuper.ir.traverse import nodes_of
from pysuper.report import Rejection
from pysuper.rewrites.grouping import rough_tilings
from pysuper.verify.skips import is_proved

PROVED = "a mask is proved to lie inside its table of tiles, for all data"


class Prepared(NamedTuple):
    graph: Graph  # with tables for its masks, and its scatters and long sorts expanded
    notes: list[str]  # for the report: what was assumed about the data, and what was proved
    rejections: list[Rejection]


def prepare(graph: Graph, examples: Examples, device: Device) -> Prepared:
    data, thresholds = Data(nodes_of(graph.kn), examples), Thresholds(sms=device.sms)
    wanted = _choices(graph, data, device)
    choices = {x: sites for x, sites in wanted.items() if x.kind == "limits" or is_proved(claim_of(x, data))}
    if (narrowed := with_skips(graph, data, choices)) is not graph:
        data = Data(nodes_of(narrowed.kn), examples)
    sizes = segment_sizes(data, methods_of(narrowed, thresholds))
    notes = [*_assumed(choices, data, sizes), *[PROVED] * any(each.kind != "limits" for each in choices)]
    unproved = Rejection("skip a mask's tiles", "verifier", "the mask is not shown to lie inside its table")
    return Prepared(expanded(narrowed, thresholds, sizes), notes, [unproved] * (len(choices) < len(wanted)))


def assumptions(graph: Graph, examples: Examples, device: Device) -> list[str]:
    """All that the search takes from the examples."""
    data = Data(nodes_of(graph.kn), examples)
    sizes = segment_sizes(data, methods_of(graph, Thresholds(sms=device.sms)))
    return [*_assumed(_choices(graph, data, device), data, sizes), *rough_tilings(graph, examples)]


def _choices(graph: Graph, data: Data, device: Device) -> Choices:
    return {} if graph.composites else choices_for(data, device)


def _assumed(choices: Choices, data: Data, sizes: Mapping[int, np.ndarray | None]) -> list[str]:
    facts = [each.assumption for each in choices] + [described(data.nodes, *each) for each in sizes.items()]
    return [f"times assume that {each}; results do not" for each in dict.fromkeys(facts) if each]
