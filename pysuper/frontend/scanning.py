"""`pysuper.scan`: a recurrence, whose step is traced once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend import primitives
from pysuper.frontend.dynamic.cases import SymbolicRecording
from pysuper.frontend.dynamic.following import followed
from pysuper.frontend.extents import broadcast_shapes, same_shape, surely
from pysuper.frontend.operands import as_traced, common_type, convert, operand
from pysuper.frontend.recording import current_recording, is_recording
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir.recurrence import Recurrence

Tree = Any  # an array or a number, None, or a tuple, list or dict of trees
Step = Callable[[Tree, Tree], tuple[Tree, Tree]]

MOST_WIDENINGS = 4  # of the first state, toward the dtypes and shapes that the step returns
_is_in_step = ContextVar("is_in_step", default=False)


def scan(
    step: Step, first: Tree, xs: Tree, reverse: bool = False, *, length: int | None = None
) -> tuple[Tree, Tree]:
    """Runs `state, y = step(state, x)` for each `x` along the first dimension of `xs`.

    Returns the last state and the stacked `y`. With `reverse`, the steps run from the last to the first, and
    `ys[t]` still belongs to `xs[t]`. The state, `xs` and `y` may each be a tuple, list or dict of arrays, or
    None. Without any `xs`, give the `length`. On plain arrays it is a Python loop.
    """
    if not callable(step):
        raise Error(f"scan takes the step as a function, not {type(step).__name__}")
    count = _length(_leaves(xs), length)
    if is_recording() and isinstance(current_recording(), SymbolicRecording):
        step = followed(step)
    if not is_recording() or _is_in_step.get():  # scans do not nest, so an inner one is unrolled
        return _looped(step, first, xs, count, reverse)
    token = _is_in_step.set(True)
    try:
        return _traced(step, first, xs, count, reverse)
    finally:
        _is_in_step.reset(token)


def results(
    count: int, carries: Sequence[tuple[Traced, Traced]], ys: Sequence[Traced], reverse: bool = False
) -> tuple[list[Traced], list[Traced]]:
    """The last states and the stacked `ys` of a step that was built on `state` and `step_slice`."""
    pairs = tuple((state.id, value.id) for state, value in carries)
    loop = Recurrence(primitives.iota(count).id, pairs, bool(reverse))
    stacked = [add_node(loop.stacked(each.id), each.type) for each in ys]
    return [add_node(loop.last(state.id), state.type) for state, _ in carries], stacked


def _traced(step: Step, first: Tree, xs: Tree, count: int, reverse: bool) -> tuple[Tree, Tree]:
    """A state that the step widens, as it does a plain zero, starts out that wide."""
    slices = [primitives.step_slice(as_traced(each)) for each in _leaves(xs)]
    given = [operand(each) for each in _leaves(first)]
    starts = [as_traced(each) for each in given]
    for _ in range(MOST_WIDENINGS):
        states = [primitives.state(each, slot) for slot, each in enumerate(starts)]
        state, y = _taken(step, _like(first, _handles(states)), _like(xs, _handles(slices)))
        nexts = [operand(each) for each in _leaves(state)]
        wider = [_widened(*each) for each in zip(given, starts, nexts, strict=True)]
        if [each.id for each in wider] == [each.id for each in starts]:
            break
        starts = wider
    else:
        raise Error("scan: the step returns a larger state each time; give the first state its full shape")
    carries = [
        (own, primitives.broadcast(convert(value, own.type), own.shape))
        for own, value in zip(states, nexts, strict=True)
    ]
    lasts, ys = results(count, carries, [as_traced(each) for each in _leaves(y)], reverse)
    return _like(first, iter(lasts)), _like(y, iter(ys))


def _widened(given: Any, start: Traced, value: Any) -> Traced:
    try:
        shape = broadcast_shapes(start.shape, getattr(value, "shape", ()))
    except (Error, ValueError):
        raise Error(
            f"scan: the step takes a state of shape {start.shape}, but returns {value.shape}"
        ) from None
    type = common_type([given, value])
    is_same = type == start.type and same_shape(shape, start.shape)
    return start if is_same else primitives.broadcast(convert(given, type), shape)


def _looped(step: Step, state: Tree, xs: Tree, count: int, reverse: bool) -> tuple[Tree, Tree]:
    if surely(count == 0):  # a step on zeros shows the shapes of the empty results
        zeros = (np.zeros(each.shape[1:], each.dtype) for each in _leaves(xs))
        y = _taken(step, _like(state, map(_copied, _leaves(state))), _like(xs, zeros))[1]
        return state, _like(y, (_stacked([each])[:0] for each in _leaves(y)))
    state, rows, y = _like(state, map(_copied, _leaves(state))), [], None
    for t in range(count)[:: -1 if reverse else 1]:
        state, y = _taken(step, state, _like(xs, (_copied(each[t]) for each in _leaves(xs))))
        rows.append([_copied(each) for each in _leaves(y)])
    return state, _like(y, map(_stacked, zip(*rows[:: -1 if reverse else 1], strict=True)))


def _taken(step: Step, state: Tree, x: Tree) -> tuple[Tree, Tree]:
    before = _form(state)
    result = step(state, x)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Error("scan: the step must return a pair, (state, y); y may be None")
    if _form(result[0]) != before:
        raise Error(f"scan: the step takes the state as {before}, but returns it as {_form(result[0])}")
    return result[0], result[1]


def _length(arrays: Sequence[Any], length: int | None) -> int:
    if any(not getattr(each, "shape", ()) for each in arrays):
        raise Error("scan: each of xs must be an array whose first dimension counts the steps")
    lengths = [*(each.shape[0] for each in arrays), *([] if length is None else [length])]
    if not lengths:
        raise Error("scan: without any xs, give the number of steps as length=")
    if not all(same_shape([each], lengths[:1]) for each in lengths) or lengths[0] < 0:
        raise Error(f"scan: there must be one number of steps, not {', '.join(map(str, lengths))}")
    return lengths[0]


# A step may change its arguments in place, so it gets arrays of its own.


def _handles(arrays: Sequence[Traced]) -> Iterator[Traced]:
    return (each.handle() for each in arrays)


def _is_torch(value: Any) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def _copied(value: Any) -> Any:
    return value.clone() if _is_torch(value) else value.copy() if hasattr(value, "copy") else value


def _stacked(rows: Sequence[Any]) -> Any:
    """The first may be a plain number, if the step returns the state that it was given."""
    if any(map(_is_torch, rows)):
        torch = import_module("torch")
        return torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, rows)))
    return np.stack(np.broadcast_arrays(*rows))


# Trees


def _children(tree: Tree) -> list[Tree] | None:
    if isinstance(tree, dict):
        return [tree[key] for key in sorted(tree)]
    return list(tree) if isinstance(tree, tuple | list) else [] if tree is None else None


def _leaves(tree: Tree) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in _leaves(child)]


def _like(tree: Tree, leaves: Iterator[Any]) -> Tree:
    """A tree of the same form, with other leaves."""
    if (children := _children(tree)) is None:
        return next(leaves)
    made = [_like(child, leaves) for child in children]
    if isinstance(tree, dict):
        return dict(zip(sorted(tree), made, strict=True))
    return None if tree is None else type(tree)(*made) if hasattr(tree, "_fields") else type(tree)(made)


def _form(tree: Tree) -> str:
    if (children := _children(tree)) is None or tree is None:
        return "None" if tree is None else "array"
    keys = [f"{key}: " for key in sorted(tree)] if isinstance(tree, dict) else [""] * len(children)
    return f"({', '.join(key + _form(child) for key, child in zip(keys, children, strict=True))})"
