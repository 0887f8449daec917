"""Compares a graph with a rewrite of it, on a sample.

In both, what reads a sum that they share reads a new input instead. So the work is that of the parts that
changed, however deep the graph is.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from pysuper.ir._core import KernelGraph
from pysuper.ir.records import SCANS, SORTS, Node
from pysuper.ir.recurrence import step_nodes
from pysuper.ir.reference import live_nodes
from pysuper.ir.specs import is_float, row_major
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites import Rewritten
from pysuper.rewrites.grouping import Grouped
from pysuper.verify import draws, fields, groupings, long_scans
from pysuper.verify._eval import Pipeline
from pysuper.verify.accuracy import AccuracyTest, Trial
from pysuper.verify.roles import roles_of
from pysuper.verify.sampling import Domain, Pair, Sample, Source

WORK = fields.WORK / 4
STABLE_SCALES = (1 / 8, 1 / 64)  # on larger inputs most recurrences explode, and any two forms then differ
OPAQUE = ("update", "scatter", *SORTS)  # where a rule keeps one, its operands are compared


@functools.singledispatch
def shown_of(change: Rewritten) -> list[str]:
    """For the report, where a kind of rewrite has a check of its own."""
    return []


@functools.singledispatch
def find_fault(change: Rewritten) -> str | None:
    """What the rewrite claims of its nodes only chooses the cuts, at which the claim is tested too."""
    before, after, ids, opened = change.before, change.after.kn, change.ids, change.opened
    domain: Domain = "plain" if change.rule.needs_numbers else "mixed"
    old, new = live_nodes(before), live_nodes(after)
    inside = step_nodes(old)
    cuts = [
        id
        for id, node in old.items()
        if (node.kind in OPAQUE and ids[id] in new and new[ids[id]].kind == node.kind)
        or (_is_sum(node) and id not in inside and ids[id] in new and ids[id] not in opened)
        or (node.kind in SCANS and ids[id] in new and new[ids[id]].kind in SCANS)
    ]
    both = KernelGraph()
    inputs = [both.add(_plain(old[id])) for id in before.inputs]
    fresh = {own: both.add(_input_like(new[own])) for own in dict.fromkeys(ids[id] for id in cuts)}
    first = _compared(before, both, inputs, {id: fresh[ids[id]] for id in cuts}, cuts)
    second = _compared(after, both, inputs, fresh, [ids[id] for id in cuts])
    pairs = [pair for pair in dict.fromkeys(zip(first, second, strict=True)) if pair[0] != pair[1]]
    forms = [[(both.node(id).shape, both.node(id).dtype) for id in side] for side in (first, second)]
    if forms[0] != forms[1]:
        return "it changes a shape or a dtype"
    if not pairs:
        return None

    graphs = [_with_outputs(both, side) for side in zip(*pairs, strict=True)]
    original, candidate = (Pipeline.lower(each, "scalar") for each in graphs)
    pair, roles = Pair(original, candidate, [both.node(id).shape for id, _ in pairs]), roles_of(both)
    if domain == "mixed":
        pair = fields.with_fewer_terms(pair, roles) or pair
    sources = list(map(draws.typical, roles)) if domain == "plain" else fields.mixed_sources(roles)[0]
    if mismatch := _find_mismatch(pair, domain, sources):
        return f"element {list(mismatch.position)} of {both.node(pairs[mismatch.output][0]).name} differs"
    if not change.rule.rounds:
        return None
    test = AccuracyTest(graphs[0], pair, roles)
    trials = test.choose_trials(())
    if change.rule.regroups_steps:
        floats = tuple(number for number, role in enumerate(roles) if is_float(role.node.dtype))
        trials = [Trial(floats, scale) for scale in STABLE_SCALES]
    return next(filter(None, map(test.find_fault, trials)), None)


find_fault.register(Grouped, groupings.find_grouping_fault)
shown_of.register(Grouped, groupings.shown_of)


def _find_mismatch(pair: Pair, domain: Domain, sources: Sequence[Source | None]) -> fields.Mismatch | None:
    def first(own: Pair, samples: Sequence[Sample]) -> fields.Mismatch | None:
        found = (fields.find_mismatch(own, each, domain, sources, seed) for seed, each in enumerate(samples))
        return next(filter(None, found), None)

    shortened = long_scans.with_fewer_steps(pair)
    if shortened and not first(shortened, long_scans.ends(shortened)):
        return None
    return first(pair, fields.affordable_samples(pair, domain, WORK))


def _is_sum(node: Node) -> bool:
    return node.kind in ("reduce", "contract") and is_float(node.dtype)


def _plain(node: Node) -> Node:
    return replace(node, sizes=(), is_dense=False)


def _input_like(node: Node) -> Node:
    return Node("input", node.dtype, node.shape, strides=row_major(node.shape), name=node.name)


def _compared(
    graph: KernelGraph, copy: KernelGraph, inputs: list[int], stand_ins: Mapping[int, int], cuts: list[int]
) -> list[int]:
    """Copies the graph. Returns the outputs, and for each cut its value or its operands."""
    ids, computed = dict(zip(graph.inputs, inputs, strict=True)), dict[int, list[int]]()
    for id, node in live_nodes(graph).items():
        if node.kind == "empty":  # of an update, whose operands alone are compared
            ids[id] = copy.add(Node("scalar", node.dtype, node.shape))
        elif id not in ids:
            args = [ids[arg] for arg in node.args]
            is_opaque = node.kind in OPAQUE and id in stand_ins
            computed[id] = args if is_opaque else [copy.add(replace(_plain(node), args=tuple(args)))]
            ids[id] = stand_ins.get(id, computed[id][0])
    return [
        *(ids[id] for id in graph.outputs),
        *(each for id in cuts for each in computed.get(id, [ids[id]])),
    ]


def _with_outputs(graph: KernelGraph, outputs: Collection[int]) -> KernelGraph:
    copy = KernelGraph()
    for node in nodes_of(graph):
        copy.add(node)
    for id in outputs:
        copy.mark_output(id)
    return copy
