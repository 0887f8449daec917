"""A graph of Dynamo's that is one region. It needs no PyTorch graph to run, so the cache can hold all of it.

It is kept under Dynamo's own graph, and a later process skips exporting and lowering that.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pysuper.driver import Options, cache
from pysuper.driver.retesting import holds_on
from pysuper.driver.samples import values_of
from pysuper.ir.specs import FULL_ALIGNMENT
from pysuper.pytorch.captured import held_tensors
from pysuper.pytorch.kernels import Kernels
from pysuper.pytorch.outputs import Outputs
from pysuper.support.decoding import decode

FIXED_MODULES = ("torch", "_operator", "math", "builtins")  # their functions change only with a version
FIXED_NAMESPACES = ("aten", "prims")


@dataclass(frozen=True)
class Wiring:
    inputs: tuple[int, ...]  # the call's tensors that the kernels take
    changes: tuple[tuple[int, int], ...]  # a tensor of the call, and the kernels' output that replaces it
    outputs: tuple[int, ...]  # the kernels' outputs that are returned


@dataclass(frozen=True)
class Whole:
    kernels: Kernels
    wiring: Wiring

    @property
    def written(self) -> list[int]:
        return [target for target, _ in self.wiring.changes]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        values = self.kernels(*[tensors[at] for at in self.wiring.inputs])
        for target, source in self.wiring.changes:
            if values[source] is not tensors[target]:
                with torch.no_grad():
                    tensors[target].copy_(values[source])
        return [values[at].contiguous() for at in self.wiring.outputs]


def keep(key: str, whole: Whole, outputs: Outputs) -> None:
    notes = {
        "orders": whole.kernels.orders,
        "packed": whole.kernels.packed,
        "wiring": dataclasses.asdict(whole.wiring),
        "outputs": dataclasses.asdict(outputs),
    }
    cache.keep(key, whole.kernels.result, notes)


def find(key: str, tensors: Sequence[torch.Tensor]) -> tuple[Whole, Outputs] | None:
    """An earlier graph's kernels, if they are accurate on this call's tensors too."""
    if not (found := cache.find(key)):
        return None
    result, notes = found
    try:
        kernels = Kernels(
            result,
            decode(list[tuple[int, tuple[int, ...]]], notes["orders"]),
            decode(list[int], notes["packed"]),
        )
        wiring, outputs = decode(Wiring, notes["wiring"]), decode(Outputs, notes["outputs"])
    except (KeyError, TypeError):
        return None
    examples = values_of([tensors[at] for at in wiring.inputs], len(wiring.inputs))
    return (Whole(kernels, wiring), outputs) if holds_on(result.executable, examples) else None


def key_of(
    module: torch.fx.GraphModule, numbers: Sequence[Any], tensors: Sequence[torch.Tensor], options: Options
) -> str | None:
    """None if the graph's text does not say all that it computes, as with somebody's custom operator."""
    try:
        held = {id(each): at for at, each in enumerate(held_tensors(module).values())}
        nodes = [
            (each.name, _target(module, each, held), each.args, each.kwargs) for each in module.graph.nodes
        ]
        arguments = list(map(_described, tensors))
    except (LookupError, AttributeError):
        return None
    autocast = [(torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cpu", "cuda")]
    settings = [torch.__version__, torch.get_default_dtype(), torch.get_default_device(), autocast]
    modes = [torch.is_grad_enabled(), torch.is_inference_mode_enabled()]
    return cache.result_key(repr((nodes, numbers, arguments, settings, modes)), options)


def _target(module: torch.fx.GraphModule, node: torch.fx.Node, held: Mapping[int, int]) -> Any:
    target = node.target
    if node.op in ("placeholder", "call_method", "output"):
        return node.op, target
    if node.op == "get_attr":
        return node.op, held[id(getattr(module, target))]
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(target).partition(".")[0] in FIXED_NAMESPACES:
            return str(target)
    elif (getattr(target, "__module__", None) or "").partition(".")[0] in FIXED_MODULES:
        return target.__module__, target.__name__, getattr(target, "__qualname__", "")
    raise LookupError(target)


def _described(tensor: torch.Tensor) -> Any:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        raise LookupError(type(tensor))
    offset = tensor.data_ptr() % FULL_ALIGNMENT
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.device, offset, tensor.requires_grad
