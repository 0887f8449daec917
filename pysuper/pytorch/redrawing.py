"""A region's random numbers, made again from its key, for a backward pass that runs in PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from pysuper.frontend.aten.draws import Draws
from pysuper.frontend.aten.interpreter import Interpreter, tensors_of
from pysuper.frontend.traced import Traced
from pysuper.frontend.tracing import trace_function
from pysuper.graph import Graph
from pysuper.ir.specs import scalar, spec_of
from pysuper.pytorch.kernels import Kernels, kernels_of
from pysuper.pytorch.partition import draws
from pysuper.result import Result


class Redrawing:
    """Each random operator gets a kernel of its own, which takes the stream that it has in the region."""

    def __init__(self, nodes: Sequence[Node], search: Callable[[Graph, Sequence[Any]], Result]) -> None:
        self.streams = {node: stream for stream, node in enumerate(filter(draws, nodes))}
        self._search = search
        self._kernels: dict[Node, Kernels] = {}

    def value_of(self, node: Node, key: torch.Tensor, values: Mapping[Node, Any]) -> Any:
        """Only dropout passes a gradient on, so PyTorch applies its mask."""
        operands = {each: values[each] for each in node.all_input_nodes}
        if node.target is not torch.ops.aten.native_dropout.default:
            return self._drawn(node, key, operands)
        x, rate = torch.fx.map_arg(node.args[:2], values.__getitem__)
        kept = self._drawn(node, key, operands | {node.args[0]: torch.ones_like(x)}) != 0
        return torch.where(kept, x * (1 / (1 - rate) if rate < 1 else 0), 0), kept

    def _drawn(self, node: Node, key: torch.Tensor, operands: Mapping[Node, Any]) -> torch.Tensor:
        arguments = {
            each: x if isinstance(x, float) else x.detach().clone(memory_format=torch.contiguous_format)
            for each, x in operands.items()
            if isinstance(x, torch.Tensor | float)
        }

        def draw(key: Traced, *traced: Traced) -> Traced:
            interpreter = Interpreter()
            interpreter.values |= {**operands, **dict(zip(arguments, traced, strict=True))}
            interpreter.draws = Draws(key, self.streams[node])
            interpreter.run(node)
            return value[0] if isinstance(value := interpreter.values[node], tuple) else value

        if node not in self._kernels:
            examples = [scalar() if isinstance(x, float) else spec_of(x) for x in (key, *arguments.values())]
            graph = trace_function(lambda *traced: (draw(*traced),), examples)
            self._kernels[node] = kernels_of(self._search(graph, examples))
        (value,), example = self._kernels[node](key, *arguments.values()), tensors_of(node)[0]
        return value.new_empty_strided(example.shape, example.stride()).copy_(value)  # a view may follow
