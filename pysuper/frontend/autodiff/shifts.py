"""Finds the values that are subtracted only for range, as a softmax's maximum is. They need no gradient.

Let a value m grow by an arbitrary d, one for each of its elements. A node then *shifts* by k d, or *scales*
by exp(k d). If every path from m comes to k = 0 before it reaches a result, no result depends on m:

    x - m    shifts by -1        exp(x - m)    scales by -1, and so does its sum        their quotient    by 0
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float


class _Change(NamedTuple):
    scales: bool  # else it shifts
    rate: float
    place: tuple[Index, ...]  # the element of d that each of the node's has


class _DependsError(Exception):
    pass


def cancelled_shifts(nodes: Mapping[int, Node], results: Collection[int]) -> set[int]:
    """`nodes` has all that the results are computed from."""
    users: dict[int, set[int]] = {id: set() for id in nodes}
    for id, node in nodes.items():
        for arg in node.args:
            users[arg].add(id)
    candidates = set()
    for node in nodes.values():
        if node.kind == "map" and node.op == "sub" and is_float(node.dtype):
            id = node.args[1]
            while nodes[id].kind == "view":
                id = nodes[id].args[0]
            candidates.add(id)
    return {id for id in candidates if nodes[id].args and _cancels(id, nodes, users, results)}


def _cancels(
    start: int, nodes: Mapping[int, Node], users: Mapping[int, set[int]], results: Collection[int]
) -> bool:
    shape = nodes[start].shape
    changes = {start: _Change(False, 1, tuple(Index.axis(dim).simplify(shape) for dim in range(len(shape))))}
    waiting, seen = sorted(users[start]), set(users[start])
    while waiting:
        id = heapq.heappop(waiting)
        try:
            change = _change_of(
                nodes[id], [nodes[arg] for arg in nodes[id].args], list(map(changes.get, nodes[id].args))
            )
        except _DependsError:
            return False
        if change.rate:
            changes[id] = change
            for user in users[id] - seen:
                heapq.heappush(waiting, user)
            seen |= users[id]
    return changes.keys().isdisjoint(results)


def _change_of(node: Node, operands: Sequence[Node], changes: Sequence[_Change | None]) -> _Change:
    """Some operand changes. Raises unless the node's own change is a shift or a scale."""
    first = changes[0]
    if node.kind == "map":
        return _of_map(node, operands, changes)
    if node.kind == "view" and first and not node.has_sized_index:
        spans = zip((each.range(node.shape) for each in node.index), operands[0].shape, strict=True)
        if first.scales or all(low >= 0 and high < extent for (low, high), extent in spans):
            return first._replace(
                place=tuple(x.substitute(node.index).simplify(node.shape) for x in first.place)
            )
    if node.kind == "contract" or (node.kind == "reduce" and node.op == "add"):
        *sides, kept = node.einsum_labels
        moved = [
            change and _relabelled(change, own, kept) for change, own in zip(changes, sides, strict=True)
        ]
        return _sum_of(moved, [1, 1], scales=True)
    raise _DependsError


def _relabelled(change: _Change, labels: Sequence[int], kept: Sequence[int]) -> _Change:
    """A factor leaves a sum only if all its terms have the same."""
    if any(labels[axis] not in kept for each in change.place for axis in each.axes):
        raise _DependsError
    moved = [Index.axis(kept.index(label)) if label in kept else 0 for label in labels]
    return change._replace(place=tuple(each.substitute(moved) for each in change.place))


def _of_map(node: Node, operands: Sequence[Node], changes: Sequence[_Change | None]) -> _Change:
    change = next(filter(None, changes))
    numbers = [each.scalar if each.kind == "scalar" else None for each in operands]
    match node.op, change.scales:
        case "cast" | "stored", _ if is_float(node.dtype):
            return change
        case "neg", _:
            return change if change.scales else change._replace(rate=-change.rate)
        case "add" | "sub", False:
            return _sum_of(changes, [1, 1 if node.op == "add" else -1], scales=False)
        case "mul" | "div", True:
            return _sum_of(changes, [1, 1 if node.op == "mul" else -1], scales=True)
        case "mul" | "div", False if factor := numbers[1] or (node.op == "mul" and numbers[0]):
            return change._replace(rate=change.rate * factor if node.op == "mul" else change.rate / factor)
        case "exp" | "exp2", False:
            return change._replace(scales=True, rate=change.rate * (1 if node.op == "exp" else math.log(2)))
        case "log", True:
            return change._replace(scales=False)
        case "add" | "sub" | "select", _ if node.op != "select" or not changes[0]:
            fixed = (0,) if change.scales else (math.inf, -math.inf)  # the change leaves these as they are
            terms = list(zip(changes, numbers, strict=True))[-2:]
            if all(own == change or number in fixed for own, number in terms):
                return change
    raise _DependsError


def _sum_of(changes: Sequence[_Change | None], signs: Sequence[int], scales: bool) -> _Change:
    own = [(change, sign) for change, sign in zip(changes, signs, strict=False) if change]
    place = own[0][0].place
    if any((change.scales, change.place) != (scales, place) for change, _ in own):
        raise _DependsError
    return _Change(scales, sum(change.rate * sign for change, sign in own), place)
