"""Decides how closely each value is computed, from what its users need."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from pysuper.ir._core import BlockProgram, KernelGraph
from pysuper.ir.records import EXPONENTIALS, PREDICATES, Node, Value
from pysuper.ir.specs import ROUNDINGS, TO_BITS

_JUMPS = {*PREDICATES, "floor", "ceil", "trunc", "rint", "floordiv", "mod", *ROUNDINGS.values(), *TO_BITS}
_KEEP_OPERANDS = {"scalar", "3xtf32"}  # the units that multiply float32 as it is
_KEEP_ABSOLUTE_ERROR = {"add", "sub", "neg", "max", "min", "select", "cast"}


class Precision(Enum):
    ROUGH = auto()  # enough for a result in bfloat16
    ABSOLUTE = auto()  # the error may be large beside the value, but not beside 1: the argument of `exp`
    FAST = auto()  # enough for a result in float16
    EXACT = auto()  # each operation is rounded by itself, so it has the same bits wherever it is computed

    def __or__(self, other: "Precision | None") -> "Precision":
        if other in (None, self):
            return self
        return Precision.EXACT if Precision.EXACT in (self, other) else Precision.FAST


_OF_FORMAT = {"bfloat16": Precision.ROUGH, "float32": Precision.EXACT}


def needs_exact_intermediates(graph: KernelGraph) -> bool:
    """Whether a float32 result or a jump, such as a comparison, can depend on what a launch stores."""
    nodes = [graph.node(id) for id in range(len(graph))]
    return bool(_jumps(nodes)) or any(nodes[id].dtype == "float32" for id in graph.outputs)


def precisions(graph: BlockProgram, exact_stores: bool) -> list[Precision]:
    """What each value needs. Unless `exact_stores`, a store in float32 only leads to 16-bit results."""
    values, needs = graph.values, dict[int, Precision]()

    def demand(id: int, precision: Precision) -> None:
        needs[id] = precision | needs.get(id)

    for store in graph.stores:
        wanted = _OF_FORMAT.get(graph.buffers[store.buffer].dtype, Precision.FAST)
        demand(store.value, Precision.FAST if wanted is Precision.EXACT and not exact_stores else wanted)
    rounded = {arg for value in values if value.unit not in _KEEP_OPERANDS for arg in value.args}
    jumps = _jumps(values)

    def sweep() -> None:
        for id in reversed(range(len(values))):
            value = values[id]
            if value.kind == "map" and id in rounded:
                rounded.update(value.args)
            if id in jumps:
                needs.update(dict.fromkeys(value.args, Precision.EXACT))
            elif id in needs and value.dtype != "bool":
                demand(value.rescale, needs[id])
                is_sum = value.kind in ("reduce", "product") and value.op == "add"
                for arg in value.args:
                    # What the tensor cores round anyway need not be exact, even where it is also summed.
                    is_relaxed = is_sum and arg in rounded and needs[id] is Precision.EXACT
                    demand(arg, Precision.FAST if is_relaxed else _of_operands(value, needs[id], values))

    sweep()
    carries, before = [carry for loop in graph.loops for carry in loop.carries], None
    while carries and before != needs:
        before = dict(needs)
        for carry in carries:  # the errors of a scan's steps add up
            demand(carry.next, Precision.FAST | needs.get(carry.state))
        sweep()
    return [needs.get(id, Precision.FAST) for id in range(len(values))]


def _of_operands(value: Value, own: Precision, values: Sequence[Value]) -> Precision:
    if value.unit not in _KEEP_OPERANDS:
        return _OF_FORMAT.get(value.unit, Precision.FAST)
    if value.op in EXPONENTIALS and own is not Precision.EXACT:
        return Precision.ABSOLUTE
    is_scaling = value.op in ("mul", "div") and values[value.args[-1]].kind == "constant"
    is_scaling |= value.op == "mul" and values[value.args[0]].kind == "constant"
    if own is Precision.ABSOLUTE and value.op not in _KEEP_ABSOLUTE_ERROR and not is_scaling:
        return Precision.FAST
    return own


def _jumps(steps: Sequence[Value | Node]) -> set[int]:
    """The steps at which a small error in a float operand can change the result by much more."""
    found, tested, used = set[int](), set[int](), set[int]()
    for id, step in enumerate(steps):
        operands = [steps[arg] for arg in step.args]
        has_infinity = any(x.kind in ("constant", "scalar") and math.isinf(x.scalar) for x in operands)
        (tested if has_infinity and step.op in PREDICATES else used).update(step.args)
        if step.kind == "argsort" and "float" in operands[0].dtype:
            found.add(id)
        if step.kind != "map" or has_infinity or not any("float" in each.dtype for each in operands):
            continue  # no rounding error decides a comparison with infinity
        if step.op in _JUMPS or (step.op == "cast" and "float" not in step.dtype):
            found.add(id)
    return found - {id for id in tested - used if steps[id].op in ROUNDINGS.values()}
