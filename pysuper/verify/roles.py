"""What a graph does with each of its inputs, so that the values drawn for it make sense."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from pysuper.ir._core import KernelGraph
from pysuper.ir.dims import Dim
from pysuper.ir.records import EXPONENTIALS, PREDICATES, Node
from pysuper.ir.specs import is_float
from pysuper.ir.traverse import nodes_of, reachable


@dataclass
class Role:
    node: Node
    scale: float = 1  # of typical values: a weight's keeps its product near 1
    limit: int | None = None  # of an index or a length
    dim: Dim | None = None  # the run-time size that it is
    feeds_exp: bool = False
    is_tested: bool = False  # for infinity or NaN
    masks: bool = False  # a boolean, or a float that could hold minus infinity to mask an exponent


def roles_of(graph: KernelGraph) -> list[Role]:
    nodes = nodes_of(graph)
    roles = {id: Role(nodes[id], masks=nodes[id].dtype == "bool") for id in graph.inputs}

    def upstream(ids: Iterable[int], passes: Callable[[Node], bool]) -> list[Role]:
        return [roles[id] for id in reachable(nodes, ids, lambda id: not passes(nodes[id])) if id in roles]

    def keeps_infinity(node: Node) -> bool:
        if node.kind == "map" and node.op in ("mul", "div"):
            return any(nodes[arg].kind == "scalar" for arg in node.args)
        return _only_moves(node) or (node.kind == "map" and node.op in ("add", "sub", "select"))

    exponents = [node.args[0] for node in nodes if node.kind == "map" and node.op in EXPONENTIALS]
    for role in upstream(exponents, lambda _: True):
        role.feeds_exp = is_float(role.node.dtype)
    # What is subtracted masks nothing by itself, but may be the maximum of a masked row.
    minuends = [replace(node, args=node.args[:1]) if node.op == "sub" else node for node in nodes]
    added = reachable(minuends, exponents, lambda id: not keeps_infinity(nodes[id]))
    if any(id in roles and is_float(nodes[id].dtype) for id in added):
        for role in upstream(exponents, keeps_infinity):
            role.masks |= is_float(role.node.dtype)
    for role in upstream(tests_for_specials(nodes), lambda each: each.kind in ("map", "view", "gather")):
        role.is_tested = is_float(role.node.dtype)
    for node in nodes:
        if node.kind == "gather":
            for index, extent in zip(node.args[1:], nodes[node.args[0]].shape, strict=True):
                for role in upstream([index], lambda each: each.kind != "gather"):
                    role.limit = min(extent, role.limit or extent)
        elif node.kind == "scatter":
            for role in upstream(node.args[2:], lambda each: each.kind != "gather"):
                role.limit = role.limit or node.shape[0]
        elif node.kind == "update":
            for role in upstream(node.args[2:], lambda each: each.kind != "gather"):
                role.limit = role.limit or math.prod(node.shape[dim] for dim in node.dims)
        elif node.kind == "map" and node.op in ("lt", "le"):
            extents = [
                nodes[id].shape[0]
                for id in reachable(nodes, node.args, lambda id: not _only_moves(nodes[id]))
                if nodes[id].kind == "iota"
            ]
            for role in upstream(node.args, _only_moves) if extents else ():
                role.limit = role.limit or max(extents) + 1  # a length
        elif node.kind == "contract" and (operands := upstream(node.args, _only_moves)):
            weight = max(operands, key=lambda role: math.prod(role.node.shape))
            weight.scale = min(weight.scale, _depth(node, nodes[node.args[0]]) ** -0.5)
    return list(roles.values())


def tests_for_specials(nodes: Sequence[Node]) -> list[int]:
    """The comparisons of a float with an infinity, or with itself."""
    return [
        id
        for id, node in enumerate(nodes)
        if node.op in PREDICATES
        and is_float(nodes[node.args[0]].dtype)
        and (node.args[0] == node.args[1] or any(math.isinf(nodes[arg].scalar) for arg in node.args))
    ]


def _only_moves(node: Node) -> bool:
    return node.kind in ("view", "slice") or (node.kind == "map" and node.op == "cast")


def _depth(contract: Node, first: Node) -> int:
    extents = zip(contract.labels[0], first.shape, strict=True)
    return max(1, math.prod(extent for label, extent in extents if label not in contract.labels[2]))
