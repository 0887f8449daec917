"""Sums of products. Each is an einsum, and an einsum is a chain of contractions of two arrays."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from pysuper.errors import Error
from pysuper.frontend.extents import most, stretches, surely
from pysuper.frontend.operands import as_traced, promoted
from pysuper.frontend.primitives import apply, cast, contract, reduce, view
from pysuper.frontend.traced import Traced, numpy, rule
from pysuper.ir._core import Index

Labels = Sequence[Hashable]
LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Factor(NamedTuple):
    array: Traced
    labels: Labels

    def arranged(self, labels: Labels, extents: dict[Hashable, int]) -> Factor:
        """A view with these labels: a transpose, a diagonal, a broadcast, or without extents of 1."""
        index = [
            Index.axis(labels.index(label)) if label in labels and not surely(extent == 1) else 0
            for label, extent in zip(self.labels, self.array.shape, strict=True)
        ]
        return Factor(view(self.array, [extents[label] for label in labels], index), labels)

    def summed_to(self, kept: set[Hashable]) -> Factor:
        dims = [dim for dim, label in enumerate(self.labels) if label not in kept]
        return Factor(reduce("add", self.array, dims), [label for label in self.labels if label in kept])


def sum_of_products(arrays: Sequence[Traced], labels: Sequence[Labels], result: Labels) -> Traced:
    if arrays[0].type == "bool":
        return sum_of_products([cast(each, "int32") for each in arrays], labels, result) != 0
    extents = _extents(arrays, labels)
    factors = []
    for array, own in zip(arrays, labels, strict=True):
        full = [
            label for label, extent in zip(own, array.shape, strict=True) if surely(extent == extents[label])
        ]
        factors.append(Factor(array, own).arranged(list(dict.fromkeys(full)), extents))
    while len(factors) > 1:
        pairs = itertools.combinations(range(len(factors)), 2)
        pair = min(pairs, key=lambda pair: _growth(factors, pair, result, extents))
        kept = _needed(factors, pair, result)
        factors[pair[0]] = _product(factors[pair[0]], factors.pop(pair[1]), kept, extents)
    return factors[0].summed_to(set(result)).arranged(result, extents).array


def _extents(arrays: Sequence[Traced], labels: Sequence[Labels]) -> dict[Hashable, int]:
    extents: dict[Hashable, int] = {}
    for array, own in zip(arrays, labels, strict=True):
        for label, extent in zip(own, array.shape, strict=True):
            if surely(extents.setdefault(label, extent) == 1):
                extents[label] = extent
            elif not stretches(extent, extents[label]) and extents[label] != 1:
                what = f"subscript '{label}'" if isinstance(label, str) else "a batch axis"
                shapes = " and ".join(str(each.shape) for each in arrays)
                raise ValueError(f"shapes {shapes} disagree on {what}: {extents[label]} against {extent}")
    return extents


def _needed(factors: list[Factor], pair: tuple[int, int], result: Labels) -> list[Hashable]:
    """The labels of the pair that the result or another factor has."""
    own = [label for side in pair for label in factors[side].labels]
    others = [label for side, each in enumerate(factors) if side not in pair for label in each.labels]
    return [label for label in dict.fromkeys([*result, *others]) if label in own]


def _growth(
    factors: list[Factor], pair: tuple[int, int], result: Labels, extents: dict[Hashable, int]
) -> int:
    size = math.prod(extents[label] for label in _needed(factors, pair, result))
    return most(size) - sum(most(factors[side].array.size) for side in pair)


def _product(a: Factor, b: Factor, kept: Labels, extents: dict[Hashable, int]) -> Factor:
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    if set(a.labels) <= set(kept):
        return Factor(apply("mul", a.arranged(kept, extents).array, b.arranged(kept, extents).array), kept)
    order = list(dict.fromkeys([*kept, *a.labels]))
    numbered = [[order.index(label) for label in each] for each in (a.labels, b.labels, kept)]
    return Factor(contract(a.array, b.array, numbered), kept)


def batch_labels(rank: int) -> list[Hashable]:
    """Labels that line up from the right, as broadcasting does."""
    return list(range(-rank, 0))


def _only_rearranges(*operands: Any, **_: Any) -> bool:
    """NumPy returns a view if there is one array, and no subscript is summed."""
    subscripts, values = (operands[0], operands[1:]) if isinstance(operands[0], str) else _spelled(operands)
    left, arrow, right = subscripts.partition("->")
    letters = list(filter(str.isalpha, left))
    return len(values) == 1 and (set(letters) <= set(right) if arrow else len(set(letters)) == len(letters))


@rule(np.einsum, view=_only_rearranges)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = None) -> Traced:
    subscripts, values = (operands[0], operands[1:]) if isinstance(operands[0], str) else _spelled(operands)
    arrays = promoted(*values, dtype=dtype)
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(arrays):
        raise ValueError(f"'{subscripts}' names {len(terms)} operands, but there are {len(arrays)}")
    labels = [_term_labels(term, array.ndim) for term, array in zip(terms, arrays, strict=True)]
    for term, own, array in zip(terms, labels, arrays, strict=True):
        if len(own) != array.ndim:
            raise ValueError(f"subscripts '{term}' do not fit shape {array.shape}")
        if any(
            extent != array.shape[own.index(label)] for label, extent in zip(own, array.shape, strict=True)
        ):
            raise ValueError(f"a repeated subscript of '{term}' has unequal extents in shape {array.shape}")
    batch = max(sum(isinstance(label, int) for label in own) for own in labels)
    if not arrow:
        right = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    if batch and "..." not in right:
        raise ValueError(f"the result of '{subscripts}' needs '...' for the operands' other axes")
    result = _term_labels(right, batch + len(right.replace("...", "")))
    if len(set(result)) < len(result) or not set(result) <= {label for own in labels for label in own}:
        raise ValueError(f"each subscript of the result of '{subscripts}' must occur once, and in an operand")
    return sum_of_products(arrays, labels, result)


def _term_labels(term: str, rank: int) -> list[Hashable]:
    head, dots, tail = term.partition("...")
    if not all(each.isalpha() for each in head + tail):
        raise ValueError(f"subscripts '{term}' may hold only letters and one '...'")
    return [*head, *(batch_labels(rank - len(head + tail)) if dots else []), *tail]


def _spelled(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The usual form of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def letters(numbers: Any) -> str:
        return "".join("..." if n is ... else LETTERS[n] for n in numbers)

    result = "->" + letters(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(letters, operands[1::2])) + result, operands[:-1:2]


def _require_depth(a: Traced, b: Traced, dim_a: int, dim_b: int) -> None:
    if not a.ndim or not b.ndim:
        raise ValueError(f"an operand has no axes: shapes {a.shape} and {b.shape}; use * to scale")
    if a.shape[dim_a] != b.shape[dim_b]:
        flipped = (dim_a, dim_b) == (-1, -2) and surely(a.shape[-1] == b.shape[-1])
        raise ValueError(
            f"shapes {a.shape} and {b.shape} do not match: the summed axes have {a.shape[dim_a]} and "
            f"{b.shape[dim_b]} elements" + ("; should the second be transposed?" if flipped else "")
        )


@rule(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Traced:
    a, b = promoted(x1, x2)
    _require_depth(a, b, -1, -2 if b.ndim > 1 else -1)
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


@rule(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False) -> Traced:
    a, b = promoted(x1, x2)
    _require_depth(a, b, axis, axis)
    result = einsum("...k,...k->...", numpy.moveaxis(a, axis, -1), numpy.moveaxis(b, axis, -1))
    return numpy.expand_dims(result, axis) if keepdims else result


if hasattr(np, "matvec"):  # NumPy 2.2
    rule(np.matvec)(lambda a, b: matmul(a, as_traced(b)[..., None])[..., 0])
    rule(np.vecmat)(lambda a, b: matmul(as_traced(a)[..., None, :], b)[..., 0, :])


@rule(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = promoted(a, b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if len(first) != len(second):
        raise ValueError(f"axes {first} and {second} differ in number")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for dim_a, dim_b in zip(first, second, strict=True):
        _require_depth(a, b, dim_a - a.ndim, dim_b - b.ndim)
        right[dim_b] = dim_a
    return sum_of_products([a, b], [left, right], [label for label in left + right if label not in first])


@rule(np.dot)
def dot(a: Any, b: Any) -> Traced:
    a, b = promoted(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@rule(np.inner)
def inner(a: Any, b: Any) -> Traced:
    a, b = promoted(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@rule(np.vdot)
def vdot(a: Any, b: Any) -> Traced:
    return dot(*(each.ravel() for each in promoted(a, b)))


@rule(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Traced:
    a, b = promoted(a, b)
    return tensordot(a.ravel(), b.ravel(), 0)


@rule(np.kron)
def kron(a: Any, b: Any) -> Traced:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = (each[(None,) * (rank - each.ndim)] for each in promoted(a, b))
    both = np.expand_dims(a, tuple(range(1, 2 * rank, 2))) * np.expand_dims(b, tuple(range(0, 2 * rank, 2)))
    return both.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Traced:
    return functools.reduce(matmul, promoted(*arrays))


@rule(np.linalg.matrix_power, view=lambda a, n: n == 1)
def matrix_power(a: Traced, n: int) -> Traced:
    if n < 1:
        raise Error(
            f"np.linalg.matrix_power can be traced only for positive powers, not {n}; "
            "write np.eye for the power 0, and pass an inverse as an argument"
        )
    if n == 1:
        return a
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@rule(np.trace)
def trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Traced:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@rule(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Traced:
    signal, taps = promoted(a, v)
    if signal.ndim != 1 or taps.ndim != 1 or not signal.size or not taps.size:
        raise ValueError(f"expected two vectors with elements, not shapes {signal.shape} and {taps.shape}")
    if _is_longer(taps, signal, mode):
        return correlate(taps, signal, mode)[::-1]
    reach = taps.size - 1
    margins = {"valid": (0, 0), "same": (taps.size // 2, reach // 2), "full": (reach, reach)}
    if mode not in margins:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    return matmul(sliding_window_view(np.pad(signal, margins[mode]), taps.size), taps)


def _is_longer(taps: Traced, signal: Traced, mode: str) -> bool:
    """A full result is the same whichever slides, so it needs no guard."""
    return surely(taps.size > signal.size) if mode == "full" else bool(taps.size > signal.size)


@rule(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    signal, taps = promoted(a, v)
    if _is_longer(taps, signal, mode):
        signal, taps = taps, signal
    return correlate(signal, taps[::-1], mode)
