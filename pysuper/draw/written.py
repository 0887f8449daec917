"""Draws a graph from the builder API, operator by operator, in Mirage's words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pysuper.draw.blocks import BETWEEN
from pysuper.draw.diagram import TIMES, Box, Diagram, Group, Panel, Style, extents, tensor

if TYPE_CHECKING:
    from pysuper.builder.tensors import Operator, Tensor
    from pysuper.builder.threadblock import TBGraph


def written_diagram(name: str, operators: Sequence[Operator]) -> Diagram:
    main = Panel("Kernel graph")
    panels = [main]
    outputs = {each.inputs[0] for each in operators if each.method == "mark_output"}
    for operator in operators:
        if operator.method == "customized":
            block, title = operator.bgraph, f"customized {len(panels) - 1}"
            size = f"{extents(block.grid_dim.values())} blocks{TIMES}{block.threads} threads"
            main.add(operator, Box("kernel", title, [size]), operator.inputs)
            panels.append(_block_panel(title, block, operator.outputs))
        elif operator.method not in ("new_input", "mark_output"):
            main.add(operator, Box("operator", _call(operator), _options(operator)), operator.inputs)
        for whole in operator.outputs:
            style: Style = "output" if whole in outputs else "device"
            main.add(whole, Box(style, whole.name, [tensor(whole.shape, whole.dtype)]), [operator])
    return Diagram(name, panels)


def _block_panel(name: str, block: TBGraph, results: Sequence[Tensor]) -> Panel:
    grid = f"grid {extents(block.grid_dim.values())}{BETWEEN}block {extents(block.block_dim.values())}"
    panel, wholes = Panel(f"Threadblock graph of {name}", [grid]), iter(results)
    loop = Group("for loop", [f"forloop_range {block.forloop_range}"])
    makers: dict[Tensor, Operator] = {}
    for operator in block.operators:
        sources: list[object] = [makers[each] for each in operator.inputs]
        makers.update(dict.fromkeys(operator.outputs, operator))
        if operator.method == "new_output":
            maps = _maps("omap", operator.output_map, operator.forloop_dim)
            panel.add(operator, Box("output", next(wholes).name, maps), sources)
            continue
        tile, details = operator.outputs[0], []
        title = ", ".join(each.name for each in operator.outputs)
        if operator.method == "new_input":
            whole, maps = operator.dtensor, _maps("imap", operator.input_map, operator.forloop_dim)
            panel.add(tile, Box("device", whole.name, [extents(whole.shape), *maps], loop))
            sources = [tile]
        else:
            title, details = f"{title} = {_call(operator)}", _options(operator)
        accumulates = operator.method.startswith("forloop_accum") or operator.method == "reduction_max"
        is_after = any(each.after_accum for each in operator.inputs)
        details.append(tensor(tile.shape, tile.dtype))
        box = Box("accumulator" if accumulates else "shared", title, details, None if is_after else loop)
        panel.add(operator, box, sources)
    return panel


def _maps(name: str, dims: Sequence[int], forloop_dim: int) -> list[str]:
    cuts = [f"{axis}\N{RIGHTWARDS ARROW}{dim}" for axis, dim in zip("xyz", dims, strict=True) if dim >= 0]
    return [f"{name} {', '.join(cuts) or 'none'}", *[f"fmap {forloop_dim}"] * (forloop_dim >= 0)]


def _call(operator: Operator) -> str:
    return f"{operator.method}({', '.join(each.name for each in operator.inputs)})"


def _options(operator: Operator) -> list[str]:
    return [f"{key}={value}" for key, value in operator.options.items() if value is not None]
