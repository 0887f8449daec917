"""Extents, ranges and indices, which may be plain or depend on run-time sizes.

A rule that compares an extent with `if` makes a guard, and the function is traced once for each answer. That
is right where NumPy's result differs. A shortcut or a threshold should instead ask what `surely` holds, or
`most`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pysuper.frontend.dynamic.numbers import Symbolic, SymBool, SymInt, maximum, minimum, size_of
from pysuper.frontend.recording import current_recording
from pysuper.ir import bounds
from pysuper.ir._core import Index
from pysuper.ir.dims import Size
from pysuper.ir.sized_index import as_size, axis_name
from pysuper.ir.symbolic import SymbolicGraph

__all__ = ["maximum", "minimum"]


def surely(condition: Any) -> bool:
    """Whether it holds at every size that is being traced."""
    return type(condition) is not SymBool and bool(condition)


def least(value: Any) -> int:
    return bounds.span(value.size, value.guards.dims)[0] if isinstance(value, SymInt) else value


def most(value: Any) -> int:
    return bounds.span(value.size, value.guards.dims)[1] if isinstance(value, SymInt) else value


def integer(value: Any) -> int:
    return value + 0 if isinstance(value, SymInt) else operator.index(value)


def has_sizes(value: Any) -> bool:
    """Whether it is a run-time size, or a list, tuple, slice or array with one inside."""
    if type(value) is int or value is None:
        return False
    if type(value) in (list, tuple):
        return any(map(has_sizes, value))
    if type(value) is np.ndarray:
        return value.dtype == object and has_sizes(value.tolist())
    if type(value) is slice:
        return has_sizes([value.start, value.stop, value.step])
    return isinstance(value, Symbolic | SymRange)


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """Surely."""
    return a is b or (len(a) == len(b) and all(map(surely, map(operator.eq, a, b))))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    if shapes and all(each is shapes[0] or not each for each in shapes):
        return tuple(shapes[0])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, extent in enumerate(shape, len(result) - len(shape)):
            if surely(result[dim] == 1):
                result[dim] = extent
            elif not stretches(extent, result[dim]) and result[dim] != 1:
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return tuple(result)


def stretches(extent: int, to: int) -> bool:
    return surely(extent == 1) or bool(extent == to) or bool(extent == 1)


class SymRange:
    """A `range` whose ends depend on run-time sizes. Iterating over it needs their values."""

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def specialized(self) -> range:
        """Only the positions matter, so `range(0, n, 32)` has one value for 32 sizes."""
        start, step, count = map(operator.index, (self.start, self.step, length(self)))
        return range(start, start + count * step, step)

    def __iter__(self) -> Iterator[int]:
        return iter(self.specialized())

    def __len__(self) -> int:
        return operator.index(length(self))

    def __bool__(self) -> bool:
        return bool(length(self))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            inner = sliced_range(length(self), key)
            return span(
                self.start + inner.start * self.step,
                self.start + inner.stop * self.step,
                inner.step * self.step,
            )
        return self.start + from_start(integer(key), length(self)) * self.step

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range):
            return False
        own, theirs = ((each.start, each.stop, each.step) for each in (self, other))
        return same_shape(own, theirs) or self.specialized() == range(*theirs)

    def __hash__(self) -> int:
        return hash(self.specialized())

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}, {self.step})"


def span(*ends: Any) -> range:
    """`range`."""
    if not has_sizes(ends):
        return range(*ends)
    start, stop, step = map(integer, (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3])
    if step == 0:
        raise ValueError("the step of a range must not be zero")
    return SymRange(start, stop, step)  # type: ignore[return-value]


def length(positions: Any) -> int:
    """Of a range."""
    if type(positions) is range:
        return len(positions)
    sign = 1 if positions.step > 0 else -1
    step = sign * positions.step
    return maximum((sign * (positions.stop - positions.start) + step - 1) // step, 0)


def sliced_range(extent: int, key: slice) -> range:
    """`range(extent)[key]`."""
    if not has_sizes((extent, key)):
        return range(extent)[key]
    step = 1 if key.step is None else integer(key.step)
    first, last = (0, extent) if step > 0 else (-1, extent - 1)

    def end(given: Any, default: int) -> int:
        if given is None:
            return default
        return maximum(given + extent, first) if (given := integer(given)) < 0 else minimum(given, last)

    start, stop = (first, last) if step > 0 else (last, first)
    return span(end(key.start, start), end(key.stop, stop), step)


def from_start(position: int, extent: int) -> int:
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for an axis of extent {extent}")
    return position + extent if position < 0 else position


class SizedIndex:
    """An `Index` that takes run-time sizes as operands too. It must stand on the left of one."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def __add__(self, other: Any) -> SizedIndex:
        return SizedIndex(self.size + _operand(other))

    def __sub__(self, other: Any) -> SizedIndex:
        return SizedIndex(self.size - _operand(other))

    def __rsub__(self, other: Any) -> SizedIndex:
        return self * -1 + other

    def __mul__(self, other: Any) -> SizedIndex:
        return SizedIndex(self.size * _operand(other))

    def __floordiv__(self, other: Any) -> SizedIndex:
        return SizedIndex(self.size // _operand(other))

    def __mod__(self, other: Any) -> SizedIndex:
        return SizedIndex(self.size % _operand(other))

    __radd__ = __add__


def axis(dim: int) -> Any:
    """`Index.axis`, for an expression that an extent may enter."""
    is_symbolic = isinstance(current_recording().kn, SymbolicGraph)
    return SizedIndex(Size.of(axis_name(dim))) if is_symbolic else Index.axis(dim)


def as_index(value: Any) -> Index:
    """As a node holds it."""
    if isinstance(value, Index):
        return value
    return value.size if isinstance(value, SizedIndex | SymInt) else Index(value)  # type: ignore[return-value]


def _operand(value: Any) -> Size:
    return as_size(as_index(value)) if isinstance(value, Index | SizedIndex) else size_of(value)
