"""Decides which values may use approximate instructions and fused multiply-adds."""

import math
from collections.abc import Sequence

from pysuper._core import CyTBGraph
from pysuper.records import Value

_JUMPS = {"eq", "ne", "lt", "le", "floor", "ceil", "trunc", "rint", "floordiv", "mod"}


def exact_values(graph: CyTBGraph) -> set[int]:
    """The values that a float32 result or a jump, such as a comparison, depends on.

    What the tensor cores round anyway is not among them, even where it is also summed.
    """
    values = graph.values
    exact = {store.value for store in graph.stores if graph.buffers[store.buffer].dtype == "float32"}
    rounded = {arg for value in values if value.unit != "scalar" for arg in value.args}
    for id in reversed(range(len(values))):
        value = values[id]
        if value.kind == "map" and id in rounded:
            rounded.update(value.args)
        if _jumps(value, values):
            exact.update(value.args)
        elif id in exact and value.unit == "scalar":
            is_sum = value.kind in ("reduce", "product") and value.op == "add"
            exact.update(arg for arg in value.args if not (is_sum and arg in rounded))
            exact.add(value.rescale)
    return exact - {-1}


def _jumps(value: Value, values: Sequence[Value]) -> bool:
    if value.kind != "map":
        return False
    if any(values[arg].kind == "constant" and math.isinf(values[arg].scalar) for arg in value.args):
        return False  # no rounding decides a comparison with infinity
    return value.op in _JUMPS or (value.op == "cast" and value.dtype != "float32")
