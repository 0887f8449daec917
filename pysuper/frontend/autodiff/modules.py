"""Prepares a torch module to be differentiated by its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from pysuper.frontend.aten import trace_module
from pysuper.graph import Graph
from pysuper.support.identifiers import distinct_identifiers


def parameter_names(module: torch.nn.Module) -> list[str]:
    return [name for name, each in module.named_parameters() if each.requires_grad]


def graph_of(module: torch.nn.Module, names: Sequence[str], examples: Sequence[Any]) -> Graph:
    """The last arguments are the parameters with these names."""
    return trace_module(_Functional(module, names), examples)


def with_parameters(module: torch.nn.Module, examples: Sequence[Any]) -> tuple[Graph, list[Any]]:
    """Its graph, whose last arguments are its parameters, and the examples with those after them."""
    names = parameter_names(module)
    given = [*examples, *(module.get_parameter(name).detach() for name in names)]
    graph = replace(graph_of(module, names, given), name=type(module).__name__)
    wishes = [*(f"x{at}" for at in range(len(examples))), *(name.replace(".", "_") for name in names)]
    own = dict(zip(graph.kn.inputs, distinct_identifiers(wishes), strict=True))
    return graph.pruned(add=lambda kn, id, node: kn.add(replace(node, name=own.get(id, node.name)))), given


class _Functional(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._names = module, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        count = len(tensors) - len(self._names)
        given = dict(zip(self._names, tensors[count:], strict=True))
        return torch.func.functional_call(self.module, given, tensors[:count])
