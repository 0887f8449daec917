"""Spells complex tensors inside a model, as rotary embeddings have, in their real and imaginary parts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

aten = torch.ops.aten


class Pair(NamedTuple):
    real: Any
    imag: Any


def _product(a: Any, b: Any) -> Pair:
    if isinstance(a, Pair) and isinstance(b, Pair):
        return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    pair, factor = (a, b) if isinstance(a, Pair) else (b, a)
    return Pair(pair.real * factor, pair.imag * factor)


def _on_each_part(operator: Callable[..., Any]) -> Callable[..., Pair]:
    return lambda x, *args, **keywords: Pair(*(operator(part, *args, **keywords) for part in x))


MOVES = (
    *(aten.permute.default, aten.unsqueeze.default, aten.squeeze.dims, aten.expand.default, aten.neg.default),
    *(aten.slice.Tensor, aten.select.int, aten.index.Tensor, aten.clone.default, aten.alias.default),
)
RULES: dict[Any, Callable[..., Any]] = {
    **{each: _on_each_part(each) for each in MOVES},
    aten.view.default: _on_each_part(aten.reshape.default),  # a part may have other strides
    aten.polar.default: lambda length, angle: Pair(length * angle.cos(), length * angle.sin()),
    aten.complex.default: lambda real, imag: Pair(real.expand_as(real + imag), imag.expand_as(real + imag)),
    aten.view_as_complex.default: lambda x: Pair(x.select(-1, 0), x.select(-1, 1)),
    aten.view_as_real.default: lambda x: torch.stack(list(x), -1),
    aten.mul.Tensor: _product,
    aten.sym_size.int: lambda x, dim: aten.sym_size.int(x.real, dim),
    aten._assert_tensor_metadata.default: lambda *args, **keywords: None,
}


def spell_in_parts(graph: Graph) -> bool:
    """Whether it changed the graph, which must then be traced again. It spells all such tensors or none."""
    touched = [node for node in graph.nodes if any(map(_is_complex, [node, *node.all_input_nodes]))]
    if not touched or not all(map(_has_rule, touched)):
        return False
    tracer, pairs = GraphAppendingTracer(graph), dict[Node, Pair]()
    for node in touched:
        args, keywords = torch.fx.map_arg(
            (node.args, node.kwargs), lambda x: pairs.get(x) or Proxy(x, tracer)
        )
        with graph.inserting_before(node):
            result = RULES[node.target](*args, **keywords)
        if isinstance(result, Pair):
            pairs[node] = result
        elif result is not None:
            result.node.meta = node.meta
            node.replace_all_uses_with(result.node)
    for node in reversed(touched):
        graph.erase_node(node)
    return True


def _is_complex(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_complex()


def _has_rule(node: Node) -> bool:
    return node.target in RULES and not any(isinstance(each, complex) for each in node.args)
