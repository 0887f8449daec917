"""Draws a kernel graph. Scalars, broadcasts and short formulas go into their users' boxes."""

from __future__ import annotations

import itertools
import math
import string
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pysuper.draw import formula
from pysuper.draw.blocks import block_panel
from pysuper.draw.diagram import Box, Diagram, Group, Panel, tensor
from pysuper.draw.formula import Term
from pysuper.ir._core import Index
from pysuper.ir.bounds import described
from pysuper.ir.records import Composite, Node, Operation
from pysuper.ir.specs import row_major
from pysuper.ir.traverse import nodes_of

if TYPE_CHECKING:
    from pysuper.graph import Graph

TRANSPOSED = ".T"


def program_diagram(graph: Graph) -> Diagram:
    nodes, groups = nodes_of(graph.kn), _groups(graph.operations)
    main = _Painter(Panel("Kernel graph"), nodes, groups, graph.composites)
    main.paint({id: nodes[id].name for id in graph.kn.inputs}, graph.kn.outputs)
    panels = [main.panel]
    for composite in {each.program or each.name: each for each in graph.composites}.values():
        if composite.program:
            panels.append(block_panel(main.titles.get(composite, composite.name), composite.program))
        else:
            inside = _Painter(Panel(f"Composite {composite.name}"), nodes, groups)
            inside.paint({id: f"in{n}" for n, id in enumerate(composite.inputs)}, composite.outputs)
            panels.append(inside.panel)
    return Diagram(graph.name, panels)


def cases_diagram(cases: Sequence[Graph]) -> Diagram:
    """Of a graph with Dims."""
    panels = []
    for case in cases:
        main, *composites = program_diagram(case).panels
        panels += [replace(main, title=f"{main.title} for {described(case.dims)}"), *composites]
    return Diagram(cases[0].name, panels)


def _tensor(node: Node) -> str:
    return tensor(node.sizes or node.shape, node.dtype)


def _groups(operations: Sequence[Operation]) -> dict[int, Group]:
    """A node that several operators have is drawn in the largest."""
    groups: dict[int, Group] = {}
    for operation in sorted(operations, key=lambda each: len(each.nodes)):
        groups.update(dict.fromkeys(operation.nodes, Group(operation.name)))
    return groups


class _Painter:
    def __init__(
        self,
        panel: Panel,
        nodes: Sequence[Node],
        groups: Mapping[int, Group],
        composites: Sequence[Composite] = (),
    ) -> None:
        self.panel, self._nodes, self._groups = panel, nodes, groups
        self._composites = {id: each for each in composites for id in each.outputs}
        by_hand = (each for each in composites if each.program)
        self.titles = {each: f"{each.name} {number}" for number, each in enumerate(by_hand)}
        self._terms: dict[int, Term] = {}
        self._names: Iterator[str] = iter(())

    def paint(self, inputs: Mapping[int, str], outputs: Sequence[int]) -> None:
        taken = set(inputs.values())
        self._names = (name for number in itertools.count() if (name := f"t{number}") not in taken)
        for id, name in inputs.items():
            self._add_tensor(id, name)
        users = self._users(inputs, outputs)
        for id in sorted(users.keys() - inputs.keys()):
            if id in self._composites:
                self._add_composite(self._composites[id])
            else:
                self._add_node(id, self._fits_in_user(id, users))
        for number, id in enumerate(outputs):
            node, term = self._nodes[id], self._terms[id]
            title = f"out{number}" if term.sources else f"out{number} = {term.text}"
            self.panel.add(~number, Box("output", title, [_tensor(node)]), term.sources)

    def _users(self, inputs: Mapping[int, str], outputs: Sequence[int]) -> dict[int, set[int]]:
        """Of each node that is drawn. An output's user is -1."""
        users = defaultdict(set, {id: {-1} for id in outputs})
        waiting = list(users)
        while waiting:
            if (id := waiting.pop()) not in inputs:
                composite = self._composites.get(id)
                for arg in composite.inputs if composite else self._nodes[id].args:
                    waiting += [arg] * (arg not in users)
                    users[arg].add(id)
        return dict(users)

    def _fits_in_user(self, id: int, users: Mapping[int, set[int]]) -> bool:
        user = id
        while user == id or self._is_broadcast(user):
            user, *others = users[user]
            if others or user < 0 or user in self._composites:
                return False
        wanted = ("map", "reduce") if self._nodes[id].kind == "map" else ("map", "reduce", "contract")
        return self._nodes[user].kind in wanted and self._groups.get(id) in (None, self._groups.get(user))

    def _is_broadcast(self, id: int) -> bool:
        node = self._nodes[id]
        if node.kind != "view":
            return False
        order = _permutation(node, self._nodes[node.args[0]])
        return order is not None and order == sorted(order)

    def _add_node(self, id: int, fits_in_user: bool) -> None:
        node = self._nodes[id]
        if node.kind == "array":
            return self._add_tensor(id, node.name or "constant")
        if self._is_broadcast(id):
            self._terms[id] = self._terms[node.args[0]]
            return None
        term, details = self._described(node)
        is_part = fits_in_user and term.is_short and (node.kind == "map" or term.text.endswith(TRANSPOSED))
        if is_part or not node.args:
            self._terms[id] = term
            return None
        name = next(self._names)
        details.append(_tensor(node))
        self.panel.add(
            id, Box("operator", f"{name} = {term.text}", details, self._groups.get(id)), term.sources
        )
        self._terms[id] = Term(name, (id,))
        return None

    def _described(self, node: Node) -> tuple[Term, list[str]]:
        operands = [self._terms[arg] for arg in node.args]
        match node.kind:
            case "scalar":
                return formula.number(node.scalar), []
            case "iota":
                return Term(f"arange({(node.sizes or node.shape)[0]})"), []
            case "size":
                return Term(node.size.grouped()), []
            case "map":
                return formula.mapped(node.op, node.dtype, operands), []
            case "reduce":
                return formula.reduced(node.op, operands[0], Term(f"dim {' '.join(map(str, node.dims))}")), []
            case "sort" | "argsort":
                return formula.call(node.kind, [operands[0], Term(f"dim {node.dims[0]}")]), []
            case "scan" | "last":
                updates = zip(operands[2::2], operands[3::2], strict=True)
                details = [f"{state.text} becomes {value.text}" for state, value in updates]
                call = formula.call(node.kind, operands[1:2])
                sources = formula.call("", operands[1:]).sources
                return Term(call.text, sources), [*details, *["in reverse"] * node.reversed]
            case "scatter":
                return formula.call(f"scatter_{node.op}", operands), []
            case "contract":
                if _is_matmul(node):
                    return formula.call("matmul", operands), []
                return formula.call("einsum", operands), [_subscripts(node)]
            case "view":
                return _viewed(node, self._nodes[node.args[0]], operands[0]), []
        return formula.call(node.kind, operands), []

    def _add_tensor(self, id: int, name: str) -> None:
        node = self._nodes[id]
        self.panel.add(id, Box("device", name, [_tensor(node)]))
        self._terms[id] = Term(name, (id,))

    def _add_composite(self, composite: Composite) -> None:
        key, external = composite.outputs[0], composite.external
        if key in self._terms:
            return
        operands = formula.call("", [self._terms[id] for id in composite.inputs])
        details = [f"{external.compiler}: {external.symbol}"] if external else []
        for id in composite.outputs:
            self._terms[id] = Term(next(self._names), (key,))
            details.append(f"{self._terms[id].text}: {_tensor(self._nodes[id])}")
        title = self.titles.get(composite, composite.name)
        self.panel.add(
            key, Box("kernel" if composite.program else "composite", title, details), operands.sources
        )


def _permutation(view: Node, source: Node) -> list[int] | None:
    """Where the source's dimensions longer than 1 go, if the view only moves and repeats them."""
    order = []
    for index, extent in zip(view.index, source.shape, strict=True):
        if not isinstance(index, Index):
            return None
        if not index.constant and not index.terms and extent == 1:
            continue
        match index.constant, index.terms:
            case 0, [(1, "axis", axis, _)] if view.shape[axis] == extent and axis not in order:
                order.append(axis)
            case _:
                return None
    return order


def _viewed(view: Node, source: Node, operand: Term) -> Term:
    rank = len(view.shape)
    if view.has_sized_index:
        return formula.call("view", [operand])
    if order := _permutation(view, source):
        if order == [*sorted(order)[:-2], rank - 1, rank - 2]:
            return Term(operand.within(formula.ATOM) + TRANSPOSED, operand.sources)
        return formula.call("transpose", [operand])
    before, after = math.prod(source.shape), math.prod(view.shape)
    ranges = [index.range(view.shape) for index in view.index] if after else []
    if any(low < 0 or high >= extent for (low, high), extent in zip(ranges, source.shape, strict=False)):
        return formula.call("padded view", [operand])
    own = _flattened([Index.axis(dim) for dim in range(rank)], view.shape, view.shape)
    if after == before and _flattened(view.index, source.shape, view.shape) == own:
        return formula.call("reshape", [operand])
    return formula.call("slice" if after < before else "view", [operand])


def _flattened(index: Sequence[Index], shape: Sequence[int], extents: Sequence[int]) -> Index:
    steps = zip(index, row_major(shape), strict=True)
    return sum((each * step for each, step in steps), Index()).simplify(extents)


def _is_matmul(contraction: Node) -> bool:
    a, b, result = contraction.labels
    return len(b) > 1 and a[-1:] == b[-2:-1] and result == a[:-1] + b[-1:] and b[:-2] in (a[:-2], ())


def _subscripts(contraction: Node) -> str:
    letters = dict(
        zip(dict.fromkeys(itertools.chain(*contraction.labels)), string.ascii_letters, strict=False)
    )
    a, b, result = ("".join(letters.get(label, "?") for label in each) for each in contraction.labels)
    return f"{a}, {b} \N{RIGHTWARDS ARROW} {result}"
