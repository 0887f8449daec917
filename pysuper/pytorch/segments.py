"""Cuts one of Dynamo's graphs where autograd must take a hand: at a checkpoint or an `autograd.Function`.

PyTorch's own machinery then runs between the segments. Each segment is compiled as a graph of its own, and so
is the checkpointed function, and the forward and the backward of the `autograd.Function`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import checkpoint

from pysuper.errors import Error
from pysuper.pytorch.captured import INFERENCE_MODE, function_name

Compile = Callable[[GraphModule], Callable[..., Sequence[Any]]]

CHECKPOINT, FUNCTION = "tag_activation_checkpoint", "autograd_function_apply"
MODES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast", *INFERENCE_MODE)


def has_segments(module: GraphModule) -> bool:
    return any(function_name(node) in (CHECKPOINT, FUNCTION) for node in module.graph.nodes)


def segmented(module: GraphModule, compile: Compile) -> GraphModule:
    """A module that takes the same arguments, and computes nothing by itself."""
    outer, copies, run = torch.fx.Graph(), dict[Node, Node](), list[Node]()
    for node in module.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            copies[node] = outer.node_copy(node)
        elif node.op == "output" or _stays_outside(node):
            _add_segment(module, run, outer, copies, compile)
            run = []
            copies[node] = copy = outer.node_copy(node, copies.__getitem__)
            if function_name(node) in (CHECKPOINT, FUNCTION):
                copy.target = _with_compiled_parts(module, node, compile)
        else:
            run.append(node)
    return GraphModule(module, outer)


def _stays_outside(node: Node) -> bool:
    is_result = node.target is operator.getitem and function_name(node.args[0]) in (CHECKPOINT, FUNCTION)
    return is_result or function_name(node) in (CHECKPOINT, FUNCTION, *MODES)


def _add_segment(
    module: GraphModule,
    nodes: Sequence[Node],
    outer: torch.fx.Graph,
    copies: dict[Node, Node],
    compile: Compile,
) -> None:
    if not nodes:
        return
    graph, inside = torch.fx.Graph(), set(nodes)
    read = dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in inside)
    inputs, own = [each for each in read if each.op != "get_attr"], dict[Node, Node]()
    for each in inputs:
        own[each] = graph.placeholder(each.name)
        own[each].meta = dict(each.meta)
    for each in (*(x for x in read if x.op == "get_attr"), *nodes):
        own[each] = graph.node_copy(each, own.__getitem__)
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output(tuple(own[each] for each in outputs))
    compiled = compile(GraphModule(module, graph))

    def segment(*args: Any) -> Sequence[Any]:
        return compiled(*args)

    call = outer.call_function(segment, tuple(copies[each] for each in inputs))
    copies |= {node: outer.call_function(operator.getitem, (call, at)) for at, node in enumerate(outputs)}


def _with_compiled_parts(module: GraphModule, node: Node, compile: Compile) -> Callable[..., Any]:
    if function_name(node) == CHECKPOINT:
        body = _compiled_body(module.get_submodule(node.args[0].target), compile)

        def checkpointed(_: GraphModule, *args: Any, **options: Any) -> Any:
            return checkpoint(body, *args, use_reentrant=False)

        return checkpointed

    forward, backward = (_compiled_body(module.get_submodule(x.target), compile) for x in node.args[:2])
    if "non_differentiable_idx" not in node.kwargs or "args_tensor_mask" in node.kwargs:
        raise Error("an autograd.Function is compiled only with a later version of PyTorch")

    def applied(_forward: GraphModule, _backward: GraphModule, *args: Any, **options: Any) -> Any:
        return _Function.apply((forward, backward, options), *args)

    return applied


def _compiled_body(body: GraphModule, compile: Compile) -> Callable[..., Any]:
    """The back end returns a flat list of values, and a body may return any structure, with None in it."""
    returned, graph, copies = body.graph.output_node().args[0], torch.fx.Graph(), dict[Node, Node]()
    graph.graph_copy(body.graph, copies)
    flat = body.graph.output_node().all_input_nodes
    graph.output(tuple(copies[each] for each in flat))
    compiled = compile(GraphModule(body, graph))
    return lambda *args: torch.fx.map_arg(returned, dict(zip(flat, compiled(*args), strict=True)).__getitem__)


class _Function(torch.autograd.Function):
    """The user's, as Dynamo has traced it: its forward also returns what its backward reads."""

    @staticmethod
    def forward(ctx: Any, parts: Any, *args: Any) -> Any:
        forward, ctx.backward_pass, options = parts
        outputs, saved = forward(*args)
        listed = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in saved))
        ctx.others = [None if isinstance(each, torch.Tensor) else each for each in saved]
        ctx.mark_dirty(*(listed[at] for at in options.get("dirty_idx", ())))
        ctx.mark_non_differentiable(*(listed[at] for at in options["non_differentiable_idx"]))
        return tuple(outputs) if isinstance(outputs, tuple | list) else outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        saved = [
            x if other is None else other for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        return None, *torch.compiler.disable(ctx.backward_pass)(*cotangents, *saved)
