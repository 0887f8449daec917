"""A run of PyTorch's nodes as a pysuper graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from pysuper.frontend import in_place
from pysuper.frontend.aten.draws import KEY, Draws
from pysuper.frontend.aten.interpreter import Interpreter
from pysuper.frontend.aten.layouts import memory_order
from pysuper.frontend.aten.symbols import Symbols, value_of
from pysuper.frontend.dynamic.cases import SymbolicRecording, trace_cases
from pysuper.frontend.dynamic.guards import Guards
from pysuper.frontend.dynamic.numbers import number
from pysuper.frontend.recording import Recording, current_recording
from pysuper.frontend.rolling import roll_loops
from pysuper.frontend.tracing import add_input
from pysuper.graph import Graph
from pysuper.ir.dims import Dim, Size
from pysuper.ir.specs import Spec

aten = torch.ops.aten
ASSIGNMENTS = (aten.index_put.default, aten.slice_scatter.default, aten.select_scatter.default)


@dataclass(frozen=True)
class Subgraph:
    nodes: Sequence[Node]
    constants: Mapping[Node, Any]
    sizes: Mapping[Node, Any]  # PyTorch's formula for each size that a node takes
    outputs: Sequence[Node]
    changes: Mapping[Node, Node]  # for some outputs, the input whose memory should take each
    marks: bool = False  # whether it is to be differentiated


def lowered(
    subgraph: Subgraph,
    inputs: Mapping[Node | str, Spec],
    orders: Mapping[Node, list[int]],
    symbols: Mapping[Any, Dim | int],
) -> Graph:
    """An input that has an order comes with its dimensions in that. One that is only a name is no node's."""
    if not (dims := [each for each in symbols.values() if isinstance(each, Dim)]):
        return _recorded(subgraph, inputs, orders, symbols, Recording)

    def case(guards: Guards) -> Graph:
        sizes = {symbol: number(Size.of(dim.name), guards) for symbol, dim in zip(symbols, dims, strict=True)}
        return _recorded(subgraph, inputs, orders, sizes, partial(SymbolicRecording, guards))

    return trace_cases(dims, case)


def _recorded(
    subgraph: Subgraph,
    inputs: Mapping[Node | str, Spec],
    orders: Mapping[Node, list[int]],
    symbols: Symbols,
    new_recording: Callable[[], Recording],
) -> Graph:
    """As for a traced function, assignments are written at once unless an old value is needed after them."""
    for written, at_once in ((subgraph.changes, not subgraph.marks), (subgraph.changes, False), ({}, False)):
        assignments = {
            each: table for last, table in written.items() if at_once for each in _assignments(last, table)
        }
        with new_recording() as recording:
            interpreter = Interpreter(symbols, marks=subgraph.marks)
            interpreter.values |= subgraph.constants
            interpreter.values |= {node: value_of(each, symbols) for node, each in subgraph.sizes.items()}
            for node, each in inputs.items():
                array = add_input(str(node), each)
                if node in orders and orders[node] != sorted(orders[node]):
                    array = array.transpose(np.argsort(orders[node]).tolist())
                interpreter.values[node] = array
            if KEY in inputs:
                interpreter.draws = Draws(interpreter.values[KEY])
            memory = {table: interpreter.values[table].id for table in written.values()}
            for node in subgraph.nodes:
                if table := assignments.get(node):
                    memory[table] = _assign(interpreter, node, memory[table])
                else:
                    interpreter.run(node)
            _mark_outputs(interpreter, subgraph.outputs, written, memory)
        if not (written and in_place.lost_table(recording.kn)):
            break
    return recording.graph("region", returns_tuple=True)


def _mark_outputs(
    interpreter: Interpreter,
    outputs: Sequence[Node],
    changes: Mapping[Node, Node],
    memory: Mapping[Node, int],
) -> None:
    """Each is laid out as PyTorch would, since a later `view` may rely on that.

    The last updates come after every view, since a later one would count as a read of the old values.
    """
    traced = interpreter.traced
    tables = {node: table for node, table in changes.items() if traced(node).id != traced(table).id}
    values = [
        traced(node).handle() if node in tables else traced(node).transpose(memory_order(node.meta["val"]))
        for node in outputs
    ]
    rolled = roll_loops(values)
    for node, value in zip(outputs, values, strict=True):
        if table := tables.get(node):
            value.in_memory = rolled.get(memory[table], memory[table])
            in_place.write_back(table.name, value, traced(table).id, values)
        current_recording().kn.mark_output(value.id)


def _assignments(last: Node, table: Node) -> list[Node]:
    """Those that make `last` out of `table`, if nothing else does."""
    found = []
    while last.target in ASSIGNMENTS or last.target is aten.copy.default:
        if last.target in ASSIGNMENTS:
            found.append(last)
        last = last.args[1 if last.target is aten.copy.default else 0]
    return found if last is table else []


def _assign(interpreter: Interpreter, node: Node, memory: int) -> int:
    """Runs an assignment that may change the memory that node `memory` holds. Returns what then holds it."""
    before = interpreter.values[node.args[0]]
    before.in_memory = memory
    interpreter.run(node)
    memory, before.in_memory = before.in_memory, None
    return memory
