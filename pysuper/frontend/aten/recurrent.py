"""PyTorch's recurrent layers, its scans and its triangular solve."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pysuper.errors import Error
from pysuper.frontend.aten.interpreter import Interpreter
from pysuper.frontend.aten.rules import RULES, rule
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import iota, scalar
from pysuper.frontend.recurrent import Cell, Elman, Gate, Gru, Lstm
from pysuper.frontend.rules.solving import substituted
from pysuper.frontend.scanning import scan
from pysuper.ops.operation import Array


def layers(
    cell: Cell,
    x: Array,
    firsts: Array | Sequence[Array],
    weights: Sequence[Array],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    if train and dropout and count > 1:
        raise Error("dropout between recurrent layers is random while a model trains; call .eval() first")
    states, directions = firsts if isinstance(firsts, Sequence) else [firsts], 1 + bidirectional
    each_has, lasts = len(weights) // (count * directions), []
    x = x.swapaxes(0, 1) if batch_first else x
    for layer in range(count):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            own = weights[at * each_has : (at + 1) * each_has]
            projected = Lstm(cell.order, projection=own[-1]) if each_has % 2 else cell
            gate = Gate(own[0], own[1], *(own[2:4] if has_biases else (None, None)))
            last, output = projected.run(x, tuple(each[at] for each in states), gate, bool(at % directions))
            lasts.append(last)
            outputs.append(output)
        x = np.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(np.stack, zip(*lasts, strict=True))


RULES |= {
    "rnn_tanh.input": partial(layers, Elman([0])),
    "rnn_relu.input": partial(layers, Elman([0], lambda x: np.maximum(x, 0))),
    "gru.input": partial(layers, Gru(range(3))),
    "lstm.input": partial(layers, Lstm(range(4))),
}


def _called(body: torch.fx.GraphModule, args: Sequence[Any]) -> list[Array]:
    interpreter = Interpreter(marks=True)
    given = (as_traced(each) if isinstance(each, np.ndarray) else each for each in args)
    interpreter.values |= dict(zip(body.graph.find_nodes(op="placeholder"), given, strict=True))
    interpreter.values |= {node: getattr(body, node.target) for node in body.graph.find_nodes(op="get_attr")}
    for node in body.graph.nodes:
        if node.op == "call_function":
            interpreter.run(node)
    return [interpreter.output(each) for each in body.graph.output_node().args[0] if each is not None]


@rule("higher_order.scan")
def scanned(
    body: torch.fx.GraphModule, firsts: Sequence[Array], xs: Sequence[Array], others: Sequence[Any]
) -> Any:
    def step(states: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = _called(body, [*states, *rows, *others])
        return results[: len(states)], results[len(states) :]

    lasts, ys = scan(step, list(firsts), list(xs))
    return *lasts, *ys


@rule("higher_order.associative_scan")
def combined(body: torch.fx.GraphModule, xs: Sequence[Array], others: Sequence[Any]) -> Any:
    """The combination need not have an identity, so the first step takes its elements as they are."""

    def step(states: list[Array], given: Any) -> tuple[list[Array], list[Array]]:
        at, rows = given
        pairs = zip(rows, _called(body, [*states, *rows, *others]), strict=True)
        results = [np.where(at == 0, row, value) for row, value in pairs]
        return results, results

    arrays = list(map(as_traced, xs))
    firsts = [scalar(0, each.type, each.shape[1:]) for each in arrays]
    return tuple(scan(step, firsts, (iota(arrays[0].shape[0]), arrays))[1])


@rule("linalg_solve_triangular")
def solve_triangular(
    a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    if left:
        return substituted(a, b, not upper, unitriangular)
    return substituted(a.mT, b.mT, upper, unitriangular).mT
