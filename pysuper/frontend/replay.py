"""A loop calls the same rules on arrays of the same shapes at every step, so their nodes are remembered.

A rule that asks the graph nothing about its operands adds the same nodes whenever their shapes and dtypes,
and its other arguments, are the same. Such a call is taped once, and from then on only its nodes are added.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.recording import Recording
from pysuper.ir._core import Index
from pysuper.ir.records import Node

CALLS_BEFORE_TAPING = 3
LARGEST_CONSTANT = 1 << 22  # bytes; each call reads them all


class _Opaque(Exception):
    """An argument cannot be part of a key."""


@dataclass(frozen=True)
class Tape:
    """Its slots hold the operands' ids, and then those of the nodes."""

    nodes: Sequence[tuple[Node, Sequence[int]] | int]  # each with the slots of its operands; or a constant
    result: int
    shape: tuple[int, ...]
    type: str

    def play(self, recording: Recording, operands: Sequence[int]) -> int:
        slots, name = list(operands), recording.name_of_new_nodes()
        for entry in self.nodes:
            if isinstance(entry, int):
                slots.append(entry)
                continue
            node, args = entry
            slots.append(
                recording.append(node.but(args=tuple([slots[at] for at in args]), name=node.name or name))
            )
        return slots[self.result]


def replayed(
    recording: Recording,
    array: Any,
    rule: Callable[..., Any],
    args: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """`rule(*args, **options)`. `array` is the class of traced arrays."""
    operands: list[int] = []
    try:
        key = recording.has_promotions, _key((*args, *options.items()), array, operands)
    except (_Opaque, Error):  # the rule may not need the values of an array that has none
        return rule(*args, **options)
    if recording.tape is not None:
        return rule(*args, **options)
    if tape := recording.tapes.get(key):
        return array(recording.kn, tape.play(recording, operands), tape.shape, tape.type)
    recording.call_counts[hash(key)] += 1
    if recording.call_counts[hash(key)] != CALLS_BEFORE_TAPING:
        return rule(*args, **options)

    before, added = (recording.questions, recording.writes), list[tuple[Node, int]]()
    recording.tape = added
    try:
        result = rule(*args, **options)
    finally:
        recording.tape = None
    is_plain = type(result) is array and not result.tie and not any(result is each for each in args)
    if is_plain and before == (recording.questions, recording.writes):
        recording.tapes[key] = _tape(recording, operands, added, result)
    return result


def _key(value: Any, array: Any, operands: list[int]) -> Hashable:
    kind = type(value)
    if kind is array:
        if (id := value.id) not in operands:
            operands.append(id)
        return operands.index(id), value.shape, value.type
    if kind is tuple:
        return tuple([_key(each, array, operands) for each in value])
    if kind in (str, FunctionType, partial, type) or value is None:
        return value
    if kind in (int, float, bool) or isinstance(value, np.generic | np.dtype):
        return kind.__name__, repr(value)
    if kind is np.ndarray and value.nbytes <= LARGEST_CONSTANT and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    raise _Opaque


def _tape(
    recording: Recording, operands: Sequence[int], added: Sequence[tuple[Node, int]], result: Any
) -> Tape | None:
    """None if two nodes happen to be one, so that it is not known which of them the rule meant."""
    slots, nodes = {id: at for at, id in enumerate(operands)}, list[tuple[Node, Sequence[int]] | int]()
    seen, constants = set[Node](), set[int]()
    for node, id in added:
        if node in seen or _is_identity(node, recording):
            continue
        if id in slots or not slots.keys() >= set(node.args):
            return None
        seen.add(node)
        if constants.issuperset(node.args) and node.kind in ("scalar", "iota", "array", "view"):
            constants.add(id)
        nodes.append(id if id in constants else (node, [slots[arg] for arg in node.args]))
        slots[id] = len(slots)
    return Tape(nodes, slots[result.id], result.shape, result.type) if result.id in slots else None


def _is_identity(node: Node, recording: Recording) -> bool:
    if node.kind != "view":
        return node.kind == "reduce" and not node.dims
    shape = node.shape
    return shape == recording.kn.node(node.args[0]).shape and all(
        each.simplify(shape) == Index.axis(dim).simplify(shape) for dim, each in enumerate(node.index)
    )
