"""Each kind of node, built from traced arrays. Nothing here promotes dtypes or takes a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend import facts
from pysuper.frontend.extents import as_index, axis, broadcast_shapes, same_shape, stretches, surely
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import NoValueError, Traced, add_node
from pysuper.ir._core import Index
from pysuper.ir.records import PREDICATES, Node
from pysuper.ir.specs import FROM_BITS, NARROW_FLOATS, ROUNDINGS, TO_BITS, is_float, numpy_dtype


def stored(type: str) -> str:
    """The dtype of the node of an array that has this dtype in NumPy."""
    return "float32" if type == "float64" else type


def axes(rank: int) -> list[Index]:
    return [Index.axis(dim) for dim in range(rank)]


def replaced(items: Sequence[Any], dim: int, item: Any) -> list[Any]:
    return [*items[:dim], item, *items[dim + 1 :]]


def scalar(value: float, type: str, shape: Sequence[int] = ()) -> Traced:
    value = float(np.asarray(float(value)).astype(numpy_dtype(type))) if type in NARROW_FLOATS else value
    number = float(value) if is_float(type) else int(bool(value) if type == "bool" else value)
    return add_node(Node("scalar", stored(type), tuple(shape), scalar=number), type)


def scalar_value(x: Traced) -> float | None:
    """The value of every element, if the array is a scalar node."""
    node = current_graph().node(x.id)
    return node.scalar if node.kind == "scalar" else None


def iota(extent: int) -> Traced:
    return add_node(Node("iota", "int64", (extent,)))


def positions(shape: Sequence[int], dim: int) -> Traced:
    """Each element's position along `dim`, in a shape that broadcasts to `shape`."""
    return view(iota(shape[dim]), replaced([1] * len(shape), dim, shape[dim]), [Index.axis(dim)])


def view(x: Traced, shape: Sequence[int], index: Sequence[Index | int]) -> Traced:
    return add_node(Node("view", shape=tuple(shape), args=(x.id,), index=tuple(map(as_index, index))), x.type)


def broadcast(x: Traced, shape: Sequence[int]) -> Traced:
    if same_shape(x.shape, shape):
        return x
    lead = len(shape) - x.ndim
    if lead < 0 or not all(map(stretches, x.shape, shape[lead:])):
        raise NoValueError(f"shape {x.shape} cannot be broadcast to {tuple(shape)}")
    return view(x, shape, [0 if surely(n == 1) else Index.axis(dim) for dim, n in enumerate(x.shape, lead)])


def broadcast_together(operands: Sequence[Traced]) -> list[Traced]:
    shape = broadcast_shapes(*(each.shape for each in operands))
    return [broadcast(each, shape) for each in operands]


def shifted(x: Traced, shape: Sequence[int], offsets: Sequence[int]) -> Traced:
    """`x` placed at `offsets` in an array of zeros."""
    return view(x, shape, [axis(dim) - offset for dim, offset in enumerate(offsets)])


def _computable(x: Traced) -> int:
    if x.type in NARROW_FLOATS:
        raise Error(f"{x.type} has no arithmetic; convert with .astype(np.float16) or .astype(np.float32)")
    return x.id


def apply(op: str, *operands: Traced) -> Traced:
    if op not in ("select", *PREDICATES):
        _computable(operands[-1])
    args = tuple(each.id for each in broadcast_together(operands))
    keeps_type = op not in (*PREDICATES, *TO_BITS, *FROM_BITS)
    return add_node(Node("map", op=op, args=args), operands[-1].type if keeps_type else None)


def cast(x: Traced, type: str) -> Traced:
    if stored(x.type) == stored(type):
        return x.handle(type)
    if type == "bool":
        return apply("ne", x, scalar(0, x.type))
    value = scalar_value(x)
    if value is not None and (is_float(type) or not is_float(x.type)):
        return scalar(value, type, x.shape)
    if type in NARROW_FLOATS:  # unlike a cast to 16 bits, this one always rounds
        x = apply(
            ROUNDINGS[type], x if is_float(x.type) and x.type not in NARROW_FLOATS else cast(x, "float32")
        )
    return add_node(Node("map", stored(type), op="cast", args=(x.id,)), type)


def promote(x: Traced, type: str) -> Traced:
    """A cast that the program did not ask for, and which therefore never rounds."""
    result = cast(x, type)
    if result.id != x.id:
        current_recording().facts.promotions.add(result.id)
    return result


def rounded(x: Traced) -> Traced:
    """The floats that NumPy would hold, in place of the real numbers that they stand for."""
    dtype, value = stored(x.type), scalar_value(x)
    if value is not None:
        return scalar(facts.rounded(value, dtype), x.type, x.shape)
    if dtype in current_recording().facts.formats(x.id):
        return x
    return apply(ROUNDINGS[dtype], x)


def outgrows_its_dtype(x: Traced) -> bool:
    recording = current_recording()
    return x.type == "float16" and recording.has_promotions and recording.facts.outgrows_float16(x.id)


def reduce(op: str, x: Traced, dims: Sequence[int]) -> Traced:
    if op == "add" and outgrows_its_dtype(x):  # so that no float16 product is made of it
        return promote(reduce(op, promote(x, "float32"), dims), x.type)
    return add_node(Node("reduce", op=op, args=(_computable(x),), dims=tuple(dims)), x.type)


def contract(a: Traced, b: Traced, labels: Sequence[Sequence[int]]) -> Traced:
    if outgrows_its_dtype(a) or outgrows_its_dtype(b):
        return promote(contract(promote(a, "float32"), promote(b, "float32"), labels), a.type)
    return add_node(Node("contract", args=(_computable(a), b.id), labels=tuple(map(tuple, labels))), a.type)


def sort(kind: Any, x: Traced, dim: int) -> Traced:
    """A `sort` or an `argsort`."""
    return add_node(Node(kind, args=(x.id,), dims=(dim,)), x.type if kind == "sort" else "int32")


def scatter(op: str, table: Traced, values: Traced, ids: Traced) -> Traced:
    return add_node(Node("scatter", op=op, args=(_computable(table), values.id, ids.id)), table.type)


def state(first: Traced, slot: int) -> Traced:
    """What the step of a scan starts from. Each state of one scan takes another `slot`."""
    return add_node(Node("state", args=(first.id,), slot=slot), first.type)


def step_slice(xs: Traced) -> Traced:
    """`xs[t]`, at step t of a scan."""
    return add_node(Node("slice", args=(xs.id,)), xs.type)


def _picked_in_step(table: Traced, indices: Sequence[Traced]) -> Traced:
    """A value of a step is in no memory, so each index is compared with every position."""
    indices = broadcast_together(indices)
    rank, shape = indices[0].ndim, (*indices[0].shape, *table.shape)
    picked = broadcast(table, shape)
    for dim, (index, extent) in enumerate(zip(indices, table.shape, strict=True), rank):
        place = cast(view(index, shape, axes(rank)), "int64")
        is_named = (place == positions(shape, dim)) | (place + extent == positions(shape, dim))
        picked = apply("select", is_named, picked, scalar(0, table.type))
    return reduce("add", picked, range(rank, len(shape)))


def gather(table: Traced, indices: Sequence[Traced]) -> Traced:
    if current_recording().facts.is_in_step(table.id):
        return _picked_in_step(table, indices)
    args = (table.id, *(each.id for each in broadcast_together(indices)))
    return add_node(Node("gather", args=args), table.type)
