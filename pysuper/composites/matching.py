"""Finds where in a graph a pattern, written as an ordinary function, occurs.

A pattern has no shapes until it is traced. So for each node we list the *cuts* behind it, the sets of nodes
that separate it from the inputs, and trace the pattern on each cut that has a node for each argument.
Nodes are hash-consed: the pattern matches if applying it to the cut gives back the very same node.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pysuper.errors import Error
from pysuper.frontend import trace
from pysuper.frontend.marks import with_opaque_outputs
from pysuper.frontend.rounding import rounded_operand
from pysuper.graph import DynamicGraph, Graph
from pysuper.ir.records import PREDICATES, Composite, Node
from pysuper.ir.specs import ROUNDINGS, Spec, spec
from pysuper.ir.symbolic import empty_like
from pysuper.ir.traverse import between, nodes_of

Function = Callable[..., Any]
Cut = frozenset[int]

MOST_ARGUMENTS = 6  # their orders are tried one by one
MOST_CUTS = 400  # behind one node; those nearest to it are kept


def merge_composite(graph: Graph, patterns: Mapping[str, Function] | Iterable[tuple[str, Function]]) -> Graph:
    """A copy of the graph in which each match of a pattern is a composite of that pattern's name.

    A pattern is a function of arrays that returns one. Matches do not overlap; earlier patterns win.
    """
    if not isinstance(graph, Graph):
        raise Error(
            f"merge_composite takes a pysuper.Graph, not {type(graph).__name__}; call pysuper.trace first"
        )
    plain = graph.without_marks()
    merged = plain.with_each_case(functools.partial(_merged, patterns=_patterns(patterns)))
    return merged if plain is graph else with_opaque_outputs(merged)


def _merged(graph: Graph, patterns: Sequence[_Pattern]) -> Graph:
    nodes, composites = nodes_of(graph.kn), list(graph.composites)
    taken = {id for each in composites for id in _claimed(nodes, each.inputs, each.outputs)}
    for pattern in patterns:
        matcher = _Matcher(graph, pattern, taken)
        for root in reversed(range(len(nodes))):
            if inputs := matcher.inputs_at(root):
                composites.append(Composite(pattern.name, inputs, (root,)))
                taken |= _claimed(nodes, inputs, [root])
    return replace(graph, composites=tuple(sorted(composites, key=lambda each: min(each.outputs))))


def _claimed(nodes: Sequence[Node], inputs: Sequence[int], outputs: Sequence[int]) -> set[int]:
    """Views and constants cost nothing, so composites may share them."""
    inside = between(nodes, inputs, outputs)
    return {id for id in inside if nodes[id].args and nodes[id].kind != "view"} | set(outputs)


def _patterns(given: Any) -> list[_Pattern]:
    pairs = given.items() if isinstance(given, Mapping) else given
    try:
        named = [(name, function) for name, function in pairs]
    except (TypeError, ValueError):
        raise Error("patterns must map each name to a function, as in {'my.relu': relu}") from None
    return [_Pattern(*each) for each in named]


class _Pattern:
    def __init__(self, name: str, function: Function) -> None:
        if not (isinstance(name, str) and name.isprintable() and name and callable(function)):
            raise Error(f"a pattern needs a name and a function, not {name!r} and {type(function).__name__}")
        self.name, self.function = name, function
        parameters = inspect.signature(function).parameters.values()
        self.arity = sum(
            each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            for each in parameters
        )
        if not 1 <= self.arity <= MOST_ARGUMENTS:
            raise Error(
                f"pattern {name} takes {self.arity} arrays, and a pattern must take 1 to {MOST_ARGUMENTS}"
            )
        self.ending: tuple[str, str] | None = None  # its last operator, once it has been traced
        self.traced = functools.cache(self._traced)

    def _traced(self, examples: tuple[Spec, ...]) -> tuple[list[Node], int] | None:
        """Its nodes and its output, unless it does not take such arrays."""
        try:
            graph = trace(self.function, *examples).without_marks()
        except Error as error:
            # No other arrays would fare better with these.
            if isinstance(error.__cause__, NameError) or "cannot be traced" in str(error):
                raise Error(f"pattern {self.name}: {error}") from error
            return None
        if isinstance(graph, DynamicGraph) and len(graph.cases) > 1:  # it branches where the graph does not
            return None
        if len(graph.kn.outputs) != 1:
            raise Error(
                f"pattern {self.name} returns {len(graph.kn.outputs)} arrays, and a pattern must return one"
            )
        nodes, (output,) = nodes_of(graph.kn), graph.kn.outputs
        self.ending = self.ending or _ending(nodes, output)
        return nodes, output


def _ending(nodes: Sequence[Node], id: int) -> tuple[str, str] | None:
    """The last operator that is there whatever the shapes and dtypes."""
    while nodes[id].kind == "view" or nodes[id].op == "cast":
        id = nodes[id].args[0]
    return (nodes[id].kind, nodes[id].op) if nodes[id].args else None


class _Matcher:
    def __init__(self, graph: Graph, pattern: _Pattern, taken: set[int]) -> None:
        self.nodes = nodes = nodes_of(graph.kn)
        self.dims, self.pattern, self.taken = graph.dims, pattern, taken
        self.scratch = empty_like(
            graph.kn
        )  # it has the graph's nodes under their own ids, and gains what is tried
        self.cuts: list[list[Cut]] = []
        self.rounded = {node.args[0]: id for id, node in enumerate(nodes) if node.op in ROUNDINGS.values()}
        for id, node in enumerate(nodes):
            self.scratch.add(node)
            self.cuts.append(self._cuts_behind(node, id))

    def inputs_at(self, root: int) -> tuple[int, ...] | None:
        node = self.nodes[root]
        if not node.args or root in self.taken:
            return None
        # A cut through views comes last: outside code would need each one copied out.
        for cut in sorted(self.cuts[root], key=lambda cut: sum(self.nodes[id].kind == "view" for id in cut)):
            if self.pattern.ending not in (None, _ending(self.nodes, root)):
                return None
            if root not in cut:
                for inputs in self._orders(cut):
                    if self._gives(inputs, root) and not self.taken & _claimed(self.nodes, inputs, [root]):
                        return inputs
        return None

    def _cuts_behind(self, node: Node, id: int) -> list[Cut]:
        """A constant may be the pattern's own, and then it is in no cut."""
        cuts = [Cut()] if node.kind != "input" and id not in self.taken else []
        for arg in node.args:
            joined = dict.fromkeys(mine | theirs for mine in cuts for theirs in self.cuts[arg])
            cuts = [cut for cut in joined if len(cut) <= self.pattern.arity]
            cuts = sorted(cuts, key=lambda cut: -min(self._computed(cut), default=id))[:MOST_CUTS]
        return [*cuts, Cut([id])]

    def _computed(self, cut: Cut) -> Iterator[int]:
        return (id for id in cut if self.nodes[id].args)

    def _orders(self, cut: Cut) -> Iterable[tuple[int, ...]]:
        """One node may be passed twice, as `x` is to `conv(x, w) + skip`."""
        if len(cut) == self.pattern.arity:
            return itertools.permutations(sorted(cut))
        repeats = sorted(cut) if len(cut) == self.pattern.arity - 1 else []
        return dict.fromkeys(order for id in repeats for order in itertools.permutations([*sorted(cut), id]))

    def _gives(self, inputs: Sequence[int], root: int) -> bool:
        traced = self.pattern.traced(tuple(self._spec(self.nodes[id]) for id in inputs))
        if not traced or traced[0][traced[1]].shape != self.nodes[root].shape:
            return False
        (nodes, output), given, ids = traced, iter(inputs), list[int]()
        for node in nodes:
            args = tuple(ids[arg] for arg in node.args)
            ids.append(next(given) if node.kind == "input" else self._twin(replace(node, args=args)))
            if ids[-1] >= len(self.nodes) and node.kind not in ("view", "scalar", "size"):
                return False
        return ids[output] == root

    def _spec(self, node: Node) -> Spec:
        largest = spec(node.shape, node.dtype)
        return replace(largest, sizes=node.sizes, dims=self.dims) if node.sizes else largest

    def _twin(self, node: Node) -> int:
        """Whether a value is rounded for a comparison or a cast depends on what lies outside the pattern."""
        id = self.scratch.add(node)
        if id < len(self.nodes) or node.kind != "map":
            return id
        if node.op == "cast" and node.dtype in ROUNDINGS:
            return self.scratch.add(
                replace(node, args=(self.scratch.add(rounded_operand(self.scratch, node)),))
            )
        if node.op in PREDICATES:
            return self.scratch.add(
                replace(node, args=tuple(self.rounded.get(arg, arg) for arg in node.args))
            )
        return id
