"""`pysuper.equivalent`: whether two programs have the same value over the real numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pysuper.errors import Error
from pysuper.frontend import as_graph
from pysuper.frontend.dynamic.padding import padded
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir import bounds
from pysuper.ir._core import KernelGraph
from pysuper.ir.dims import Dim
from pysuper.ir.specs import ROUNDINGS, Spec, is_float, spec_of, to_host
from pysuper.ir.symbolic import are_same
from pysuper.ir.traverse import nodes_of
from pysuper.support.host_memory import needing_memory
from pysuper.verify import fields, witness
from pysuper.verify._eval import Pipeline
from pysuper.verify.roles import tests_for_specials
from pysuper.verify.sampling import Domain, Pair
from pysuper.verify.spellings import respelled
from pysuper.verify.wiring import Meanings

Program = Callable[..., Any] | Graph
MOST_SIZES = 64  # at which graphs with Dims are compared one by one
FEW_ELEMENTS = 256  # samples would hold about as many


@dataclass(frozen=True)
class Verdict:
    """True only if the status is `equal`. Where it is `different`, `inputs` are arrays that show it."""

    status: Literal["equal", "different", "unknown"]
    reason: str
    inputs: tuple[np.ndarray, ...] | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def equivalent(a: Program, b: Program, *examples: Any) -> Verdict:
    """Compares two functions or graphs at every element of their outputs.

    The examples give the shapes and dtypes, and may be left out if either program is a graph. Their values
    are only tried as an input on which the two might differ. With Dims, `equal` holds for all their sizes.
    """
    first, second = _graphs(a, b, examples)
    arrays = [None if isinstance(each, Spec) else to_host(each) for each in examples]
    if isinstance(first, DynamicGraph) and isinstance(second, DynamicGraph):
        return _at_all_sizes(first, second)
    return _at_one_size(first, second, arrays)


def _at_all_sizes(first: DynamicGraph, second: DynamicGraph) -> Verdict:
    unknown = None
    for case in first.cases:
        for theirs in second.within([_named(case.dims, dim.name) for dim in second.dims]).cases:
            (ours,) = first.within([_named(theirs.dims, dim.name) for dim in first.dims]).cases
            if are_same(ours.kn, theirs.kn, ours.dims) or _agree_when_padded(ours, theirs):
                continue
            points = list(bounds.some_points(ours.dims, MOST_SIZES))
            for point in points:
                verdict = _at_one_size(first.at(point), second.at(point), [])
                verdict = replace(verdict, reason=f"with {bounds.in_words(point)}, {verdict.reason}")
                if verdict.status == "different":
                    return verdict
                if verdict.status == "unknown" and unknown is None:
                    unknown = verdict
            if len(points) < bounds.points(ours.dims) and unknown is None:
                reason = (
                    f"they agree at {len(points)} sizes, but no proof covers {bounds.described(ours.dims)}"
                )
                unknown = Verdict("unknown", reason)
    return (
        Verdict("equal", f"they agree for all of {bounds.described(first.dims)}")
        if unknown is None
        else unknown
    )


def _named(dims: Sequence[Dim], name: str) -> Dim:
    return next(dim for dim in dims if dim.name == name)


def _agree_when_padded(first: Graph, second: Graph) -> bool:
    """The sizes are then inputs, which take random values in the fields as any other does."""
    if first.dims != second.dims or list(map(_sizes, first.outputs)) != list(map(_sizes, second.outputs)):
        return False
    a, b = padded(first), padded(second)
    with needing_memory(f"comparing {first.name} with {second.name}"):
        return not _find_mismatch(a.kn, b.kn)


def _sizes(spec: Spec) -> object:
    return spec.sizes, spec.shape, "float" if is_float(spec.dtype) else spec.dtype


def _at_one_size(first: Graph, second: Graph, arrays: Sequence[np.ndarray | None]) -> Verdict:
    meanings = Meanings(first.kn)
    if _signature(first) == _signature(second) and _outputs(meanings, first.kn) == _outputs(
        meanings, second.kn
    ):
        return Verdict("equal", "they are the same expression")
    least = sum(each.nbytes for each in (*first.inputs.values(), *first.outputs))
    with needing_memory(f"comparing {first.name} with {second.name}", least):
        return _compare(first, second, arrays)


def _compare(first: Graph, second: Graph, arrays: Sequence[np.ndarray | None]) -> Verdict:
    if _signature(first) != _signature(second):
        outputs = (", ".join(map(str, graph.outputs)) for graph in (first, second))
        return Verdict(
            "different",
            "one returns {}, and the other {}".format(*outputs),
            next(witness.candidates(first.kn, arrays, ())).arrays,
        )

    mismatch = _find_mismatch(first.kn, second.kn)
    if mismatch and any(others := [respelled(first.kn), respelled(second.kn)]):
        mismatch = _find_mismatch(others[0] or first.kn, others[1] or second.kn)
    if not mismatch:
        if found := witness.among_examples(first.kn, second.kn, arrays):
            return Verdict("different", *found)
        return Verdict("equal", "every element agrees on random values in finite fields")
    if found := witness.find(first.kn, second.kn, arrays):
        return Verdict("different", *found)
    if _only_guard_maxima(first.kn, second.kn) and not _find_mismatch(first.kn, second.kn, "mixed"):
        return Verdict(
            "equal",
            "every element agrees on finite values in finite fields, and no infinity showed a difference",
        )
    return Verdict("unknown", f"{mismatch}, but no input was found on which they differ")


def _graphs(a: Program, b: Program, examples: Sequence[Any]) -> tuple[Graph, Graph]:
    if not examples:
        graphs = sorted(
            (each for each in (a, b) if isinstance(each, Graph)), key=lambda each: bool(each.dims)
        )
        examples = list(graphs[0].inputs.values()) if graphs else []
    for program in a, b:
        if not isinstance(program, Graph) and not callable(program):
            raise Error(f"expected a function or a pysuper.Graph, not {type(program).__name__}")
    first, second = (_without_stored(as_graph(each, examples)) for each in (a, b))
    second.check_count(len(first.kn.inputs))
    specs = [spec_of(each) for each in examples]
    if any(each.dims for each in specs):
        return first, second
    return _fixed(first, specs), _fixed(second, specs)


def _without_stored(graph: Graph) -> Graph:
    """Where a value is kept is no part of what a program means."""
    return graph.pruned(add=lambda kn, _, node: node.args[0] if node.op == "stored" else kn.add(node))


def _fixed(graph: Graph, specs: Sequence[Spec]) -> Graph:
    return (
        graph.at(graph.sizes_of([each.shape for each in specs])) if isinstance(graph, DynamicGraph) else graph
    )


def _signature(graph: Graph) -> list[tuple[tuple[int, ...], str]]:
    """A float's dtype says only how it is rounded."""
    return [(each.shape, "float" if is_float(each.dtype) else each.dtype) for each in graph.outputs]


def _outputs(meanings: Meanings, graph: KernelGraph) -> list[int]:
    numbers = meanings.of(graph, meanings.inputs)
    return [numbers[id] for id in graph.outputs]


def _only_guard_maxima(*graphs: KernelGraph) -> bool:
    """Whether they test for infinity, but only in maxima with no term yet, as an online softmax does.

    Their inputs must be floats, since the "mixed" fields draw only a few values of any other.
    """
    tested = []
    for nodes in map(nodes_of, graphs):
        for id in (arg for test in tests_for_specials(nodes) for arg in nodes[test].args):
            while nodes[id].kind == "view" or nodes[id].op in ROUNDINGS.values():
                id = nodes[id].args[0]
            tested.append(nodes[id])
    takes_floats = all(is_float(graphs[0].node(id).dtype) for id in graphs[0].inputs)
    return takes_floats and bool(tested) and all(x.op == "max" or x.kind == "scalar" for x in tested)


def _find_mismatch(a: KernelGraph, b: KernelGraph, domain: Domain = "symbolic") -> fields.Mismatch | None:
    """Samples come first, since they refute most large pairs at a small part of the cost."""
    if any(graph.node(id).kind == "update" for graph in (a, b) for id in graph.outputs):
        raise Error("a graph that works in place cannot be compared; trace it without in_place")
    pair = Pair(Pipeline.lower(a), Pipeline.lower(b), [a.node(id).shape for id in a.outputs])
    is_large = sum(map(math.prod, pair.shapes)) > FEW_ELEMENTS
    samples = fields.affordable_samples(pair, domain) if is_large else []
    pieces = list(fields.pieces(pair, domain))
    for seed, sample in enumerate(itertools.chain(samples if samples != pieces else [], pieces)):
        if mismatch := fields.find_mismatch(pair, sample, domain, [None] * len(a.inputs), seed):
            return mismatch
    return None
