"""The graph that Dynamo captured, as a function of tensors alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from pysuper.errors import Error
from pysuper.pytorch.variation import Varying

# Calls that change what PyTorch does after the graph has ended. An export would drop them.
SETTERS = ("_set_deterministic_algorithms", "set_autocast_enabled", "manual_seed")
PLACES = ("storage_offset", "data_ptr")
INFERENCE_MODE = ("_enter_inference_mode", "_exit_inference_mode")


def held_tensors(module: torch.fx.GraphModule) -> dict[Node, torch.Tensor]:
    """Dynamo keeps a tensor whose address is fixed, such as an optimizer's state, out of the arguments."""
    fetch = torch.fx.Interpreter(module).fetch_attr
    values = {node: fetch(node.target) for node in module.graph.find_nodes(op="get_attr")}
    first = {id(value): (node, value) for node, value in reversed(values.items())}
    return {node: value for node, value in reversed(first.values()) if isinstance(value, torch.Tensor)}


def wrapped_floats(module: torch.fx.GraphModule, args: Sequence[Any]) -> list[int]:
    """Which arguments are Python's floats. Dynamo passes one that has changed in a tensor."""
    return [
        at
        for at, (node, each) in enumerate(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
        if isinstance(each, torch.Tensor)
        and (each.dtype, each.ndim, each.device.type) == (torch.float64, 0, "cpu")
        and any(map(_is_item, node.users))
        and all(map(_is_item, node.users))
    ]


def _is_item(node: Node) -> bool:
    return (node.op, node.target) == ("call_method", "item")


class Captured(torch.fx.Interpreter):
    """Takes the tensors among the arguments, then the held ones, and then the carriers.

    The integers and the `floats` among the arguments keep their values, except those that are `varying`.
    """

    def __init__(
        self,
        module: torch.fx.GraphModule,
        args: Sequence[Any],
        floats: Sequence[int],
        varying: Varying | None = None,
    ) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.varying = varying or Varying()
        given = list(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
        fixed = [at for at in floats if at not in self.varying.scalars]
        self._numbers = {node: each for node, each in given if not isinstance(each, torch.Tensor)}
        self._numbers |= {user: args[at].item() for at in fixed for user in given[at][0].users}
        self._sizes = {given[at][0]: place for at, place in self.varying.sizes}
        self._inputs = [node for node, each in given if isinstance(each, torch.Tensor)]
        self.scalar_tensors = [self._inputs.index(given[at][0]) for at in self.varying.scalars]
        self._held = list(held_tensors(module).values())
        self.running: Node | None = None
        self._enters_inference_mode = True
        self._stand_ins: dict[int, torch.Tensor] = {}
        for node in module.graph.nodes:
            if (name := function_name(node)) in SETTERS:
                raise Error(f"the function calls {name}, which changes PyTorch's settings")
            if node.op == "call_method" and node.target in PLACES:
                raise Error(f"the function reads a tensor's {node.target}, which may differ in each call")
            if node.op == "call_module" and module.get_submodule(node.target).state_dict():
                raise Error(f"Dynamo did not trace into the module {node.target}, which has weights")

    def values(self, tensors: Sequence[torch.Tensor], inference_mode: bool = True) -> dict[Node, Any]:
        """Of every node, at the end of a call. Without `inference_mode`, that counts as `no_grad`."""
        self._enters_inference_mode = inference_mode
        count = len(self._inputs)
        self._stand_ins = dict(zip(map(id, self._held), tensors[count:], strict=False))
        known = self._numbers | dict(zip(self._inputs, tensors[:count], strict=True))
        self.varying.relate(tensors)
        known |= {node: place.of(tensors) for node, place in self._sizes.items()}
        self.run(initial_env=known, enable_io_processing=False)
        return known  # which the interpreter has filled

    def run_node(self, node: Node) -> Any:
        self.running = node
        if function_name(node) == "_get_data_attr":  # x.data, which an export cannot follow
            return self.env[node.args[0]].detach()
        if function_name(node) in INFERENCE_MODE and not self._enters_inference_mode:
            (given,), before = torch.fx.map_arg(node.args, self.env.__getitem__), torch.is_grad_enabled()
            torch.set_grad_enabled(not given if function_name(node) == INFERENCE_MODE[0] else given)
            return before
        return super().run_node(node)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return self._stand_ins.get(id(value), value)


def function_name(node: Node) -> str:
    return getattr(node.target, "__name__", "") if node.op == "call_function" else ""
