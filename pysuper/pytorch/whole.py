"""A graph of Dynamo's that is one region. It needs no PyTorch graph to run, so the cache can hold all of it.

It is kept under Dynamo's own graph, and a later process skips exporting and lowering that.
"""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pysuper.arrays import FULL_ALIGNMENT
from pysuper.decoding import decode
from pysuper.driver import Options, cache
from pysuper.pytorch.region import Kernels, Program

FIXED_MODULES = ("torch", "_operator", "math", "builtins")  # their functions change only with a version
FIXED_NAMESPACES = ("aten", "prims")


@dataclass(frozen=True)
class Wiring:
    """Each number counts through the call's tensors, and on through the region's outputs."""

    inputs: tuple[int, ...]  # the region's
    changes: tuple[tuple[int, int], ...]  # a tensor of the call, and its new value
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Whole:
    region: Program
    wiring: Wiring

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        values = [*tensors, *self.region(*[tensors[at] for at in self.wiring.inputs])]
        for target, source in self.wiring.changes:
            if values[source] is not tensors[target]:
                values[source] = tensors[target].copy_(values[source])
        return [values[at] for at in self.wiring.outputs]

    def keep(self, key: str) -> None:
        if isinstance(self.region, Kernels):
            notes = {"orders": self.region.orders, "wiring": dataclasses.asdict(self.wiring)}
            cache.keep(key, self.region.result, notes)

    @classmethod
    def find(cls, key: str) -> "Whole | None":
        if not (found := cache.find(key)):
            return None
        result, notes = found
        try:
            orders = decode(list[tuple[int, tuple[int, ...]]], notes["orders"])
            return cls(Kernels(result, orders), decode(Wiring, notes["wiring"]))
        except (KeyError, TypeError):
            return None


def key_of(module: torch.fx.GraphModule, args: Sequence[Any], options: Options) -> str | None:
    """None if the graph's text does not say all that it computes, as with somebody's custom operator."""
    try:
        nodes = [(each.name, _target(module, each), each.args, each.kwargs) for each in module.graph.nodes]
        arguments = [_described(each) if isinstance(each, torch.Tensor) else each for each in args]
    except (LookupError, AttributeError):
        return None
    autocast = [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cpu", "cuda")]
    settings = [torch.__version__, torch.get_default_dtype(), torch.get_default_device(), autocast]
    storages: dict[int, int] = {}  # which inputs share one decides which are written in place
    tensors = (each for each in args if isinstance(each, torch.Tensor))
    sharing = [storages.setdefault(each.untyped_storage().data_ptr(), len(storages)) for each in tensors]
    return cache.result_key(repr((nodes, arguments, sharing, settings)), options)


def _target(module: torch.fx.GraphModule, node: torch.fx.Node) -> Any:
    target = node.target
    if node.op in ("placeholder", "call_method", "output"):
        return node.op, target
    if node.op == "get_attr" and isinstance(value := getattr(module, target, None), torch.Tensor):
        contents = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
        return _described(value), hashlib.sha256(contents).hexdigest()
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(target).partition(".")[0] in FIXED_NAMESPACES:
            return str(target)
    elif (getattr(target, "__module__", None) or "").partition(".")[0] in FIXED_MODULES:
        return target.__module__, target.__name__, getattr(target, "__qualname__", "")
    raise LookupError(target)


def _described(tensor: torch.Tensor) -> Any:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        raise LookupError(type(tensor))
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.device, tensor.data_ptr() % FULL_ALIGNMENT
