"""A kernel graph whose extents depend on Dims.

Its nodes are those of a `KernelGraph`, and mean the same at each size. A node's `sizes` are its extents, if
any varies, and its `shape` has their bounds. An index may be a `Size` (see `sized_index.py`), and one more
kind of node, `size`, holds a size as an int64. For `x[-1] / len(x)`:

    x     input   sizes (n, 8)
    last  view    index (n - 1, a0)
    count size    n

The search takes no such graph. `frontend/dynamic/padding.py` makes of it a `KernelGraph` for a range of
sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pysuper.errors import Error
from pysuper.ir import bounds, sized_index
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.dims import ON_SIZES, Dim, Size
from pysuper.ir.records import SCANS, Buffer, Node
from pysuper.ir.recurrence import Recurrence
from pysuper.ir.specs import INTEGERS, is_float, row_major

MOST_COMPOSED_TERMS = 16
Extents = tuple[Size, ...]

# It has the methods of a KernelGraph, but holds none of its C++.
if TYPE_CHECKING:
    _Interface = KernelGraph
else:
    _Interface = object


class SymbolicGraph(_Interface):
    """Sizes are simplified within the ranges of `dims`, and those that are equal there get one spelling."""

    def __init__(self, dims: Sequence[Dim]) -> None:
        self.dims = tuple(dims)
        self.extents: list[Extents] = []  # of each node; an input's `sizes` stay as they were declared
        self._nodes: list[Node] = []
        self._ids: dict[Any, int] = {}
        self._inputs: list[int] = []
        self._outputs: list[tuple[int, Buffer]] = []
        self._spellings: dict[Size, Size] = {}

    def add(self, record: Node) -> int:
        if record.kind == "view":
            return self._add_view(record)
        if record.kind == "size":
            size = bounds.simplified(record.size, self.dims)
            if size.terms:
                return self._intern(Node("size", "int64", scalar=size, name=record.name), ())  # type: ignore[arg-type]
            record = Node("scalar", "int64", scalar=size.constant, name=record.name)
        if record.kind in SCANS:
            return self._add_scan(record)
        return self._add_computed(record) if record.args else self._add_leaf(record)

    def node(self, id: int) -> Node:
        return self._nodes[id]

    def __len__(self) -> int:
        return len(self._nodes)

    def memory_of(self, id: int) -> int:
        while self._nodes[id].kind == "update":
            id = self._nodes[id].args[0]
        return id

    def mark_output(self, id: int, layout: Buffer | None = None) -> None:
        node = self._nodes[id]
        buffer = Buffer(f"out{len(self._outputs)}", node.dtype, node.shape, row_major(node.shape))
        is_padded = layout and not layout.is_dense and any(each.terms for each in layout.sizes[1:])
        has_strides = layout and (is_padded or layout.strides != row_major(layout.shape))
        if layout and has_strides:
            buffer = replace(buffer, strides=layout.strides)
        self._outputs.append((id, buffer.with_sizes(self.extents[id], is_dense=not has_strides)))

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self._inputs)

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(id for id, _ in self._outputs)

    @property
    def input_buffers(self) -> tuple[Buffer, ...]:
        return tuple(
            Buffer(x.name, x.dtype, x.shape, x.strides, x.alignment, x.by_value, None, x.sizes, x.is_dense)
            for x in map(self.node, self._inputs)
        )

    @property
    def output_buffers(self) -> tuple[Buffer, ...]:
        return tuple(buffer for _, buffer in self._outputs)

    def may_pad(self, id: int) -> list[int]:
        """The dimensions of a view's source outside which it may read, at some size."""
        view = self._nodes[id]
        return self._padded_dims(view, self.extents[id])

    def _padded_dims(self, view: Node, extents: Extents) -> list[int]:
        limits = enumerate(self.extents[view.args[0]])
        return [
            dim
            for dim, limit in limits
            if not sized_index.stays_inside(view.index[dim], extents, limit, self.dims)
        ]

    def _declared(self, record: Node) -> tuple[Extents, tuple[int, ...]]:
        """The extents of a node that states them, and their bounds."""
        extents = tuple(map(self._spelled, record.sizes or map(Size, record.shape)))
        return extents, tuple(bounds.span(each, self.dims)[1] for each in extents)

    def _spelled(self, size: Size) -> Size:
        if size.terms and size not in self._spellings:
            own = bounds.simplified(ON_SIZES["max"](size, 0), self.dims)
            span = bounds.span(own, self.dims)
            alike = [each for each in self._spellings.values() if bounds.span(each, self.dims) == span]
            equal = (each for each in alike if bounds.span(each - own, self.dims) == (0, 0))
            self._spellings[size] = next(equal, own)
        return self._spellings[size] if size.terms else Size(max(size.constant, 0))

    def _add_leaf(self, record: Node) -> int:
        extents, shape = self._declared(record)
        scratch = KernelGraph()
        strides = () if record.is_dense else record.strides
        node = scratch.node(scratch.add(replace(record, shape=shape, strides=strides, sizes=())))
        if record.kind != "input":
            return self._intern(node, extents)
        self._inputs.append(len(self._nodes))
        return self._append(replace(node, sizes=record.sizes, is_dense=record.is_dense), extents)

    def _add_view(self, record: Node) -> int:
        if len(record.args) != 1:
            raise Error(f"a view takes one operand, not {len(record.args)}")
        (extents, shape), source = self._declared(record), self._nodes[record.args[0]]
        if len(record.index) != len(source.shape):
            raise Error(f"a view takes an index for each of its operand's {len(source.shape)} dimensions")
        index = self._simplified(record.index, shape)
        view = Node("view", source.dtype, shape, record.args, index=index, name=record.name)
        if source.kind in ("scalar", "view") and not self._padded_dims(view, extents):
            if source.kind == "scalar":
                return self._intern(replace(source, shape=shape, name=""), extents)
            view = self._composed(source, view) or view
        identity = self._simplified([Index.axis(dim) for dim in range(len(shape))], shape)
        if extents == self.extents[view.args[0]] and view.index == identity:
            return view.args[0]
        return self._intern(view, extents)

    def _composed(self, inner: Node, outer: Node) -> Node | None:
        """Only plain views are joined, since one that depends on a size costs a gather."""
        if inner.has_sized_index or outer.has_sized_index:
            return None
        index = tuple(each.substitute(outer.index).simplify(outer.shape) for each in inner.index)
        is_short = all(str(each).count("a") <= MOST_COMPOSED_TERMS for each in index)
        return replace(outer, args=inner.args, index=index) if is_short else None

    def _simplified(self, index: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
        return tuple(sized_index.simplified(each, shape, self.dims) for each in index)

    def _add_scan(self, record: Node) -> int:
        """The rest of its step is checked when the graph is padded."""
        if len(record.args) < 2 or len(record.args) % 2 or len(self.extents[record.args[0]]) != 1:
            raise Error(f"a {record.kind} takes its steps, a value, and each state with its next value")
        steps, value = record.args[:2]
        if any(self.extents[a] != self.extents[b] for a, b in Recurrence.of(record).carries):
            raise Error(f"{record.kind}: a state and its next value differ in shape")
        extents = (*(self.extents[steps] if record.kind == "scan" else ()), *self.extents[value])
        shape = tuple(bounds.span(each, self.dims)[1] for each in extents)
        return self._intern(replace(record, dtype=self._nodes[value].dtype, shape=shape), extents)

    def _add_computed(self, record: Node) -> int:
        """Its extents are its operands'. So `KernelGraph` infers them, given a number for each size."""
        operands, scratch = sorted(set(record.args)), KernelGraph()
        first = self._nodes[record.args[0]]
        if record.op == "cast" and (first.kind, first.dtype) == ("scalar", "int64"):
            if is_float(record.dtype):
                return self.add(replace(first, dtype=record.dtype, scalar=float(first.scalar)))
            if record.dtype in INTEGERS and 0 <= first.scalar <= np.iinfo(record.dtype).max:
                return self.add(replace(first, dtype=record.dtype))
        numbers = self._numbered([each for id in operands for each in self.extents[id]])
        for id in operands:
            scratch.add(
                Node("input", self._nodes[id].dtype, tuple(numbers[each] for each in self.extents[id]))
            )
        index = self._simplified(record.index, self._nodes[record.args[:2][-1]].shape)
        plain = tuple(each if isinstance(each, Index) else Index() for each in index)
        args = tuple(map(operands.index, record.args))
        try:
            id = scratch.add(replace(record, args=args, index=plain, sizes=()))
        except Error as error:
            legend = "".join(f", with {n} for {size}" for size, n in numbers.items() if size.terms)
            raise Error(f"{error}{legend}") from None
        if id < len(operands):
            return operands[id]
        node, sizes = scratch.node(id), {number: size for size, number in numbers.items()}
        extents = tuple(sizes[each] for each in node.shape)
        shape = tuple(bounds.span(each, self.dims)[1] for each in extents)
        node = replace(node, shape=shape, args=tuple(operands[arg] for arg in node.args), index=index)
        return self._intern(node, extents)

    def _numbered(self, extents: Sequence[Size]) -> dict[Size, int]:
        """A number for each that no other has, near its bound."""
        numbers = {each: each.constant for each in extents if not each.terms}
        for size in dict.fromkeys(each for each in extents if each.terms):
            number = bounds.span(size, self.dims)[1]
            while number in numbers.values():
                number += 1
            numbers[size] = number
        return numbers

    def _intern(self, node: Node, extents: Extents) -> int:
        node = replace(node, sizes=extents if any(each.terms for each in extents) else ())
        key = replace(node, name="", scalar=0), repr(node.scalar)  # which tells -0.0 from 0.0
        if key not in self._ids:
            self._ids[key] = self._append(node, extents)
        return self._ids[key]

    def _append(self, node: Node, extents: Extents) -> int:
        self._nodes.append(node)
        self.extents.append(extents)
        return len(self._nodes) - 1


def empty_like(kn: KernelGraph) -> KernelGraph:
    return SymbolicGraph(kn.dims) if isinstance(kn, SymbolicGraph) else KernelGraph()


def are_same(a: KernelGraph, b: KernelGraph, dims: Sequence[Dim]) -> bool:
    """Whether their outputs are the same expressions in these ranges, which either need not have had."""
    both = SymbolicGraph(dims)
    inputs = [both.add(a.node(id)) for id in a.inputs]

    def outputs(graph: KernelGraph) -> list[int]:
        ids = dict(zip(graph.inputs, inputs, strict=True))
        for id in range(len(graph)):
            if id not in ids:
                node = graph.node(id)
                ids[id] = both.add(replace(node, args=tuple(ids[arg] for arg in node.args)))
        return [_unless_empty(both, ids[id]) for id in graph.outputs]

    try:
        return outputs(a) == outputs(b)
    except Error:  # one of them means nothing there
        return False


def _unless_empty(graph: SymbolicGraph, id: int) -> int:
    """All arrays without elements are alike."""
    node = graph.node(id)
    if 0 not in node.shape:
        return id
    return graph.add(Node("scalar", node.dtype, node.shape, sizes=graph.extents[id]))
