"""A node for many values of its operands at once, which are stacked along a new first dimension."""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.frontend.primitives import axes, broadcast, positions, view
from pysuper.frontend.recording import current_recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir.records import SORTS, Node

BATCHED_KINDS = ("map", "view", "reduce", "contract", "gather", *SORTS)


def copied(id: int, node: Node, args: Sequence[Traced]) -> Traced:
    """Node `id` on other operands. A cast rounds only if the original would."""
    result = add_node(node.but(args=tuple(each.id for each in args)))
    if id in (promotions := current_recording().facts.promotions):
        promotions.add(result.id)
    return result


def batched(
    id: int, node: Node, args: Sequence[Traced], are_stacked: Sequence[bool], extents: Sequence[int] = ()
) -> Traced:
    """Node `id`, of one of the `BATCHED_KINDS`. At least one operand is stacked.

    Its `extents` are needed only where they are run-time sizes.
    """
    count = next(each.shape[0] for each, is_stacked in zip(args, are_stacked, strict=True) if is_stacked)
    shape, node = (count, *(extents or node.shape)), node.but(sizes=(), is_dense=False)
    if node.kind == "view":
        first, *rest = axes(len(shape))
        return view(args[0], shape, [first, *(each.substitute(rest) for each in node.index)])
    if node.kind == "contract":
        new = 1 + max((label for each in node.labels for label in each), default=0)
        labels = [
            (new, *each) if has else each for each, has in zip(node.labels, [*are_stacked, True], strict=True)
        ]
        return copied(id, node.but(labels=tuple(labels)), args)
    if node.kind == "gather":
        table = [args[0], broadcast(positions(shape, 0), shape)] if are_stacked[0] else [args[0]]
        return copied(id, node, [*table, *(broadcast(each, shape) for each in args[1:])])
    if node.kind == "map":
        return copied(id, node, [broadcast(each, shape) for each in args])
    return copied(id, node.but(dims=tuple(dim + 1 for dim in node.dims)), args)
