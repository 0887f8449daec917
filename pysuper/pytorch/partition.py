"""Divides an exported graph into runs of nodes for pysuper, between the nodes that PyTorch must run."""

import operator
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from pysuper.frontend.aten.draws import KEY, Draws, is_random
from pysuper.frontend.aten.interpreter import Interpreter, UnsupportedError, is_assertion, tensors_of
from pysuper.frontend.aten.rules import rule_for
from pysuper.frontend.aten.symbols import Symbols, depends_on_data, shape_of, value_of
from pysuper.frontend.recording import Recording
from pysuper.frontend.traced import add_node
from pysuper.frontend.tracing import add_input
from pysuper.ir.records import Node as Record
from pysuper.ir.specs import STORED_DTYPES, dtype_name, scalar, spec
from pysuper.pytorch.numbers import Numbers


@dataclass(frozen=True)
class Run:
    nodes: list[Node]
    is_ours: bool


@dataclass(frozen=True)
class Partition:
    runs: list[Run]
    constants: dict[Node, Any]
    refusals: list[UnsupportedError]


def partition(
    graph: torch.fx.Graph, constants: dict[Node, Any], numbers: Numbers, symbols: Symbols
) -> Partition:
    """Each node goes as late as it can, so that a view of a weight stays with its user.

    PyTorch's nodes keep their order, since they may draw random numbers or have other effects. The nodes are
    tried at the sizes that `symbols` gives.
    """
    sizes = {node: value_of(each, symbols) for node, each in numbers.sizes.items()}
    folded, refusals = _try_every_node(graph, constants | sizes, numbers, symbols)
    if any(map(draws, refusals)):
        kept = "it keeps its place among random operators that run in PyTorch"
        refusals = {node: UnsupportedError(node, kept) for node in graph.nodes if draws(node)} | refusals
    sized = _following_from(graph, list(sizes), folded)
    constants = {node: value for node, value in folded.items() if node not in sized}
    tables = _beyond_rules([node for node in sized if node not in numbers])
    calls = [
        node
        for node in graph.nodes
        if node.op == "call_function" and not (node in constants or node in numbers or node in tables)
    ]
    stages: dict[Node, int] = {}  # counted from the end; ours are even
    next_refusal = 0  # its stage
    for node in reversed(calls):
        is_theirs = (node.args[0] if node.target is operator.getitem else node) in refusals
        least = max((stages.get(user, 0) for user in node.users), default=0)
        stages[node] = least + (least % 2 != is_theirs)
        if node in refusals:
            stages[node] = next_refusal = max(stages[node], next_refusal)
    runs = defaultdict(list)
    for node in calls:
        runs[stages[node.args[0] if node.target is operator.getitem else node]].append(node)
    ordered = [
        Run(runs[stage], is_ours=stage % 2 == 0 and not all(map(_is_view, runs[stage])))
        for stage in sorted(runs, reverse=True)
    ]
    first = [Run(tables, is_ours=False)] if tables else []
    return Partition([*first, *ordered], constants, list(refusals.values()))


def draws(node: Node) -> bool:
    return is_random(node.target, node.args, node.kwargs)


def _following_from(graph: torch.fx.Graph, sizes: list[Node], folded: Collection[Node]) -> dict[Node, None]:
    """Those of the folded nodes that would have another value at other sizes."""
    found = dict.fromkeys(sizes)
    for node in graph.nodes:
        if (
            node in folded
            and not is_assertion(node.target)
            and not found.keys().isdisjoint(node.all_input_nodes)
        ):
            found[node] = None
    return found


def _beyond_rules(sized: list[Node]) -> list[Node]:
    """What PyTorch must compute from the sizes in each call, such as a table of rotations in float64."""
    needed: set[Node] = set()
    for node in reversed(sized):
        dtypes = {dtype_name(each.dtype) for each in tensors_of(node, *node.all_input_nodes)}
        if node in needed or not rule_for(node.target) or not dtypes.issubset(STORED_DTYPES):
            needed |= {node, *node.all_input_nodes}
            needed |= {user for user in node.users if user.target is operator.getitem}
    return [node for node in sized if node in needed]


def _try_every_node(
    graph: torch.fx.Graph, constants: dict[Node, Any], numbers: Numbers, symbols: Symbols
) -> tuple[dict[Node, Any], dict[Node, UnsupportedError]]:
    """Only lowering a node shows whether its arguments are supported, and whether it is constant."""
    interpreter, refusals = Interpreter(symbols), {}
    devices = [each.device for each in tensors_of(*graph.find_nodes(op="placeholder"))]
    home = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
    with Recording():
        interpreter.draws = Draws(add_input(KEY, spec((), "int64")))
        for node in graph.nodes:
            if node in constants:
                interpreter.values[node] = constants[node]
            elif node in numbers.scalars:
                interpreter.values[node] = add_input(node.name, scalar())
            elif node.op == "call_function" and not (
                node.target is operator.getitem and node.args[0] in refusals
            ):
                try:
                    _check_operands(interpreter, node, home, numbers)
                    interpreter.run(node)
                except UnsupportedError as error:
                    refusals[node] = error
                    interpreter.values[node] = _stand_in(node, symbols)
            else:
                interpreter.values[node] = _stand_in(node, symbols)
    return {
        node: value for node, value in interpreter.values.items() if interpreter.is_constant(node)
    }, refusals


def _check_operands(interpreter: Interpreter, node: Node, home: torch.device, numbers: Numbers) -> None:
    varying = [each for each in node.all_input_nodes if not interpreter.is_constant(each)]
    if not (varying or draws(node)) or is_assertion(node.target):
        return
    varying = [each for each in varying if each not in numbers]
    if any(each.device != home for each in tensors_of(node, *varying)):
        raise UnsupportedError(node, f"it has a tensor that is not on {home}")
    if not all(map(tensors_of, varying)) or any(map(depends_on_data, tensors_of(node, *varying))):
        raise UnsupportedError(node, "it takes a size or a number that depends on the data")


def _stand_in(node: Node, symbols: Symbols) -> Any:
    """An input in place of the node's value. Nothing reads one that cannot be like it."""
    example = node.meta.get("val")
    if (
        isinstance(example, torch.Tensor)
        and not depends_on_data(example)
        and dtype_name(example.dtype) in STORED_DTYPES
    ):
        return add_node(
            Record("input", dtype_name(example.dtype), shape_of(example, symbols), name=node.name)
        )
    return add_node(Record("input", name=node.name))


def _is_view(node: Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)
