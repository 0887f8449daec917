"""Prepares a torch module to be differentiated by its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pysuper.frontend.aten import trace_module
from pysuper.graph import Graph
from pysuper.ir.specs import Spec


def parameter_names(module: torch.nn.Module) -> list[str]:
    return [name for name, each in module.named_parameters() if each.requires_grad]


def graph_of(module: torch.nn.Module, names: Sequence[str], specs: Sequence[Spec]) -> Graph:
    """The last arguments are the parameters with these names."""
    return trace_module(_Functional(module, names), specs)


class _Functional(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._names = module, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        count = len(tensors) - len(self._names)
        given = dict(zip(self._names, tensors[count:], strict=True))
        return torch.func.functional_call(self.module, given, tensors[:count])
