"""Finds the operators that do more than compute results. An export drops them if nothing reads those."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode

from pysuper.errors import Error
from pysuper.frontend.aten.interpreter import is_assertion
from pysuper.frontend.aten.rules import rule_for
from pysuper.pytorch.captured import Captured


class Effects(TorchDispatchMode):
    """Notes the nodes that draw random numbers or call somebody's custom operator."""

    supports_higher_order_operators = True

    def __init__(self, captured: Captured) -> None:
        super().__init__()
        self._captured = captured
        self.nodes: list[Node] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.OpOverload) and op.namespace != "profiler" and not is_assertion(op):
            if not (op._schema.returns or op._schema.is_mutable):
                raise Error(f"the function calls {op} for its side effects")
            if _has_effect(op, args, kwargs or {}):
                self.nodes.append(self._captured.running)
        return op(*args, **kwargs or {})


def _has_effect(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return op.namespace not in ("aten", "prim", "prims") and not rule_for(op)
    given = {each.name: each.default_value for each in op._schema.arguments}
    given |= dict(zip(given, args, strict=False)) | dict(kwargs)
    return all(given.get(name) not in (0, False) for name in ("dropout_p", "dropout", "train", "training"))
