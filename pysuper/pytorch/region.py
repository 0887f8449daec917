"""A run of nodes as one pysuper program."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from pysuper.arrays import FULL_ALIGNMENT, spec_of
from pysuper.driver import Options, optimize
from pysuper.frontend.aten.interpreter import Interpreter
from pysuper.frontend.recording import Recording
from pysuper.frontend.tracing import add_input
from pysuper.graph import Graph

Values = dict[Node, Any]
Program = Callable[..., Sequence[torch.Tensor]]

TIMED_CALLS = 20
log = logging.getLogger("pysuper")


def run_in_pytorch(nodes: Sequence[Node], values: Values) -> None:
    for node in nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)


class Region:
    """It is compiled when it is first called, since only then are its inputs' alignments known."""

    def __init__(self, nodes: list[Node], constants: Values, options: Options) -> None:
        self._nodes, self._constants, self._options = nodes, constants, options
        inside = set(nodes)
        operands = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
        self._inputs = [each for each in operands if each not in inside and each not in constants]
        self._outputs = [node for node in nodes if any(self._is_read_by(user, inside) for user in node.users)]
        self._programs: dict[tuple[int, ...], Program] = {}

    def __call__(self, values: Values) -> None:
        tensors = [values[each] for each in self._inputs]
        offsets = tuple(each.data_ptr() % FULL_ALIGNMENT for each in tensors)
        if offsets not in self._programs:
            self._programs[offsets] = self._compiled([each.detach() for each in tensors])
        values.update(zip(self._outputs, self._programs[offsets](*tensors), strict=True))

    def _is_read_by(self, user: Node, inside: set[Node]) -> bool:
        return user not in inside and user not in self._constants

    def _compiled(self, tensors: list[torch.Tensor]) -> Program:
        result = optimize(self._graph(tensors), tensors, self._options)
        log.info("%s", result.report)
        orders = dict(enumerate(map(_memory_order, self._outputs)))
        restoring = {at: np.argsort(order).tolist() for at, order in orders.items() if order != sorted(order)}

        def program(*tensors: torch.Tensor) -> list[torch.Tensor]:
            outputs = list(result(*tensors))
            for at, order in restoring.items():
                outputs[at] = outputs[at].permute(order)
            return outputs

        if result.report.timing == "measured":
            ours, theirs = (microseconds(each, tensors) for each in (program, self._in_pytorch))
            if theirs < ours:
                log.warning("a region stays with PyTorch, which takes %.1f us against %.1f", theirs, ours)
                return self._in_pytorch
        return program

    def _graph(self, tensors: list[torch.Tensor]) -> Graph:
        with Recording() as recording:
            interpreter = Interpreter()
            interpreter.values |= self._constants
            for node, tensor in zip(self._inputs, tensors, strict=True):
                interpreter.values[node] = add_input(node.name, spec_of(tensor))
            for node in self._nodes:
                interpreter.run(node)
            for node in self._outputs:
                recording.kn.mark_output(interpreter.traced(node).transpose(_memory_order(node)).id)
        return recording.graph("region", returns_tuple=True)

    def _in_pytorch(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        values = self._constants | dict(zip(self._inputs, tensors, strict=True))
        run_in_pytorch(self._nodes, values)
        return [values[node] for node in self._outputs]


def _memory_order(node: Node) -> list[int]:
    """The dimensions as PyTorch would lay them out, slowest first. A later `view` may rely on that."""
    example = node.meta["val"]
    if example.is_contiguous() or 0 in example.stride():
        return list(range(example.ndim))
    return sorted(range(example.ndim), key=lambda dim: -example.stride(dim))


def microseconds(program: Program, tensors: Sequence[torch.Tensor]) -> float:
    """The time of a call on the GPU, host code included, as the user will see it."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    program(*tensors)
    start.record()
    for _ in range(TIMED_CALLS):
        program(*tensors)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3 / TIMED_CALLS
