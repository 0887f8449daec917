"""The plain program: a graph run one operator at a time, in its own dtypes, by CuPy or by NumPy.

It is the baseline that a user already has, so a view costs nothing wherever strides can express it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.ir import reference
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import SCANS, Node
from pysuper.ir.recurrence import Recurrence, recurrences, step_nodes, step_of
from pysuper.ir.specs import numpy_dtype, row_major

REDUCTIONS = {"add": "sum", "max": "max", "min": "min", "mul": "prod", "and": "all", "or": "any"}


class EagerBaseline:
    def __init__(self, graph: KernelGraph, library: Any) -> None:
        self._graph, self._library = graph, library
        self._nodes = reference.live_nodes(graph)
        self._in_step, self._loops = step_nodes(self._nodes), recurrences(self._nodes)
        self._last_user = {arg: id for id, node in self._nodes.items() for arg in node.args}
        self._last_user |= {
            arg: -1 for id in self._in_step for arg in self._nodes[id].args
        }  # a loop needs it
        self._tables: dict[int, Any] = {}  # the inputs, which unlike other values can be written
        self._uploaded: dict[int, Any] = {}  # by the first call, so that later ones can be captured

    @property
    def constant_bytes(self) -> int:
        """Known after the first call."""
        return sum(each.nbytes for each in self._uploaded.values())

    def inputs_from(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        return [self._library.array(each, order="K") for each in arrays]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values, outputs = dict(zip(self._graph.inputs, inputs, strict=True)), self._graph.outputs
        self._tables = dict(values)
        for id, node in self._nodes.items():
            if id in self._in_step:
                continue
            if id not in values:
                values |= self._scan(id, values) if node.kind in SCANS else {id: self._value(id, values)}
            for arg in {each for each in node.args if self._last_user[each] == id and each not in outputs}:
                values.pop(arg, None)
        return [self._library.ascontiguousarray(values[id]).reshape(values[id].shape) for id in outputs]

    def _value(self, id: int, values: Mapping[int, Any]) -> Any:
        node = self._nodes[id]
        value = self._library.asarray(self._compute(id, node, [values[arg] for arg in node.args]))
        return self._library.broadcast_to(value.astype(numpy_dtype(node.dtype), copy=False), node.shape)

    def _scan(self, first: int, given: Mapping[int, Any]) -> dict[int, Any]:
        """As a Python loop. It gives this result, and the later ones whose values exist by now."""
        nodes, loop, values = self._nodes, Recurrence.of(self._nodes[first]), dict(given)
        results = [id for id in self._loops[loop] if id >= first > nodes[id].args[1]]
        found = {id: self._library.empty(nodes[id].shape, numpy_dtype(nodes[id].dtype)) for id in results}
        body = [id for id in step_of(nodes, results, self._in_step) if nodes[id].kind != "state"]
        values |= {state: values[nodes[state].args[0]] for state, _ in loop.carries}
        for t in range(nodes[loop.steps].shape[0])[:: -1 if loop.reversed else 1]:
            for id in body:
                values[id] = (
                    values[nodes[id].args[0]][t, ...]
                    if nodes[id].kind == "slice"
                    else self._value(id, values)
                )
            for id in (each for each in results if nodes[each].kind == "scan"):
                found[id][t] = values[nodes[id].args[1]]
            values |= {state: values[after] for state, after in loop.carries}
        return found | {id: values[nodes[id].args[1]] for id in results if nodes[id].kind == "last"}

    def _compute(self, id: int, node: Node, operands: list[Any]) -> Any:
        match node.kind:
            case "array" | "scalar" | "iota":
                return self._upload(id, lambda: _constant(node))
            case "map":
                operands = [reference.unbroadcast(each) for each in operands]
                return operands[0] if node.op == "cast" else reference.function_of(node.op)(*operands)
            case "reduce":
                return getattr(operands[0], REDUCTIONS[node.op])(axis=node.dims)
            case "contract":
                wide = [each.astype(numpy_dtype(node.dtype), copy=False) for each in operands]
                return reference.contract(wide, node.labels, self._library.matmul)
            case "gather":
                return operands[0][tuple(operands[1:])]
            case "sort" | "argsort":
                return getattr(self._library, node.kind)(operands[0], node.dims[0], kind="stable")
            case "scatter":
                table, values, ids = operands
                spare = self._library.concatenate([table, table[:1]])  # for the rows that have no place
                places = self._library.where((ids >= 0) & (ids < len(table)), ids, len(table))
                getattr(self._library, reference.function_of(node.op).__name__).at(spare, places, values)
                return spare[: len(table)]
            case "update":  # as a user would write it, in the table's own memory
                table, values, *places = operands
                axes = self._library.indices(values.shape, sparse=True)
                index = [reference.positions_of(each, axes) for each in node.index]
                for dim, place in zip(node.dims, places, strict=True):
                    index[dim] = (index[dim] + reference.unbroadcast(place)) % table.shape[dim]
                memory = self._tables[self._graph.memory_of(id)]
                if node.combine:
                    getattr(self._library, reference.function_of(node.combine).__name__).at(
                        memory, tuple(index), values
                    )
                else:
                    memory[tuple(index)] = values
                return table
            case "view":
                return self._view(id, node, operands[0])
        raise Error(f"it has no plain form of {node.kind}")

    def _view(self, id: int, node: Node, source: Any) -> Any:
        ranges = [each.range(node.shape) for each in node.index]
        inside = all(low >= 0 and high < n for (low, high), n in zip(ranges, source.shape, strict=True))
        offset = _offset(node, source.strides)
        if inside and not offset.divided_axes:
            at_origin = [each.substitute([0] * len(node.shape)).constant for each in node.index]
            first = source[(*(slice(at, at + 1) for at in at_origin), ...)].view(f"u{source.itemsize}")
            strides = [offset.coefficient(dim) for dim in range(len(node.shape))]
            return self._library.lib.stride_tricks.as_strided(first, node.shape, strides).view(source.dtype)
        flat = source.reshape(-1)
        if not inside:  # what lies outside reads a zero at the end
            flat = self._library.concatenate([flat, self._library.zeros(1, source.dtype)])
        return flat.take(self._upload(id, lambda: _positions(node, source.shape)))

    def _upload(self, id: int, make: Callable[[], np.ndarray]) -> Any:
        if id not in self._uploaded:
            self._uploaded[id] = self._library.asarray(make())
        return self._uploaded[id]


def _constant(node: Node) -> np.ndarray:
    if node.kind == "array":
        return np.frombuffer(node.data or b"", numpy_dtype(node.dtype)).reshape(node.shape)
    values = np.arange(node.shape[0]) if node.kind == "iota" else np.array(node.scalar)
    return values.astype(numpy_dtype(node.dtype))


def _offset(node: Node, strides: Sequence[int]) -> Index:
    terms = (index * stride for index, stride in zip(node.index, strides, strict=True))
    return sum(terms, Index()).simplify(node.shape)


def _positions(node: Node, shape: Sequence[int]) -> np.ndarray:
    axes, size = np.indices(node.shape, sparse=True), math.prod(shape)
    flat = np.asarray(reference.positions_of(_offset(node, row_major(shape)), axes))
    for index, extent in zip(node.index, shape, strict=True):
        position = reference.positions_of(index, axes)
        flat = np.where((position >= 0) & (position < extent), flat, size)
    return flat.astype(np.int32 if size < 2**31 else np.int64)
