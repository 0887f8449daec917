"""Finds the operators that do more than compute results. An export drops them if nothing reads those."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode

from pysuper.errors import Error
from pysuper.frontend.aten.draws import is_random
from pysuper.frontend.aten.interpreter import is_assertion
from pysuper.frontend.aten.rules import rule_for
from pysuper.pytorch.captured import Captured


class Effects(TorchDispatchMode):
    """Notes the nodes that draw random numbers or call somebody's custom operator."""

    supports_higher_order_operators = True

    def __init__(self, captured: Captured) -> None:
        super().__init__()
        self._captured = captured
        self._draws: list[Node] = []
        self._calls: list[Node] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.OpOverload) and op.namespace != "profiler" and not is_assertion(op):
            if not (op._schema.returns or op._schema.is_mutable):
                raise Error(f"the function calls {op} for its side effects")
            if is_random(op, args, kwargs or {}):
                self._draws.append(self._captured.running)
            elif op.namespace not in ("aten", "prim", "prims") and not rule_for(op):
                self._calls.append(self._captured.running)
        return op(*args, **kwargs or {})

    @property
    def nodes(self) -> list[Node]:
        """Those to keep. A draw that leads to an output stays anyway, and need not be stored."""
        graph = self._captured.graph
        live = ancestors(list(graph.nodes), [graph.output_node()])
        return [*self._calls, *(node for node in self._draws if node not in live)]


def ancestors(nodes: Sequence[Node], ends: Sequence[Node]) -> set[Node]:
    """The ends, and what they are computed from by these nodes, which are in order."""
    found = set(ends)
    for node in reversed(nodes):
        if node in found:
            found.update(node.all_input_nodes)
    return found
