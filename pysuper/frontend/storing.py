"""`pysuper.stored`: a value that the kernels must keep in device memory."""

from __future__ import annotations

from typing import TypeVar

from pysuper.errors import Error
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir.records import Node
from pysuper.ir.specs import is_array

Array = TypeVar("Array")


def stored(x: Array) -> Array:
    """`x`, which one launch writes to device memory and later launches read. Nothing is fused across it.

    Use the result: other readers of `x` itself may still compute it again. On a plain array it returns the
    array.
    """
    if not isinstance(x, Traced):
        if not (is_array(x) or isinstance(x, int | float)):
            raise Error(f"stored takes one array, not {type(x).__name__}; call it on each")
        return x
    node = current_graph().node(x.id)
    if node.kind in ("input", "array", "update") or node.op == "stored":
        return x
    if current_recording().facts.is_in_step(x.id):
        raise Error("a value of a scan's step cannot be stored; store the scan's input or its result")
    result = add_node(Node("map", op="stored", args=(x.id,)), x.type)
    result.is_array = not x.is_scalar
    return result  # type: ignore[return-value]
