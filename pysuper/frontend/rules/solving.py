"""Triangular systems, by substitution: a scan with a step for each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend.extents import broadcast_shapes, most
from pysuper.frontend.operands import promoted
from pysuper.frontend.patterns import known_values
from pysuper.frontend.primitives import iota, promote, scalar
from pysuper.frontend.scanning import scan
from pysuper.frontend.traced import Traced, numpy, rule
from pysuper.ir.specs import is_float


def substituted(matrix: Traced, right: Traced, is_lower: bool = True, is_unit: bool = True) -> Traced:
    """The `x` of `matrix @ x == right`. It reads one triangle, and the diagonal unless it `is_unit`."""
    _check_shapes(matrix, right)
    shape = (*broadcast_shapes(matrix.shape[:-2], right.shape[:-2]), *right.shape[-2:])
    if not all(map(most, shape)):
        return scalar(0, right.type, shape)
    wide, places = promote(matrix, "float32"), iota(shape[-2])
    rows = numpy.moveaxis(numpy.tril(wide, -1) if is_lower else numpy.triu(wide, 1), -2, 0)
    pivots = None if is_unit else numpy.moveaxis(wide.diagonal(0, -2, -1), -1, 0)

    def step(solved: Traced, given: Any) -> tuple[Traced, Traced]:
        place, row, value, pivot = given
        value = value - (row[..., None] * solved).sum(-2)
        value = value if pivot is None else value / pivot[..., None]
        return numpy.where(places[:, None] == place, value[..., None, :], solved), value

    xs = places, rows, numpy.moveaxis(promote(right, "float32"), -2, 0), pivots
    _, values = scan(step, scalar(0, "float32", shape), xs, reverse=not is_lower)
    return promote(numpy.moveaxis(values, 0, -2), right.type)


def _check_shapes(matrix: Traced, right: Traced) -> None:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"the matrix must be square, not of shape {matrix.shape}")
    if right.ndim < 2 or right.shape[-2] != matrix.shape[-1]:
        raise ValueError(f"a matrix of shape {matrix.shape} does not fit a right side of shape {right.shape}")


@rule(np.linalg.solve)
def solve(a: Any, b: Any) -> Traced:
    matrix, right = promoted(a, b)
    if not is_float(matrix.type):
        matrix, right = promoted(a, b, 1.0)[:2]
    if right.ndim == 1:
        return solve(matrix, right[:, None])[..., 0]
    _check_shapes(matrix, right)
    known = known_values(matrix.id)
    known = np.broadcast_to(known, (*known.shape[:-2], *map(most, matrix.shape[-2:])))
    is_lower = not np.triu(known, 1).any()
    if not is_lower and np.tril(known, -1).any():
        raise Error(
            "only a matrix that is triangular as it is written, such as np.eye(n) + np.tril(x, -1), can be "
            "solved or inverted; any other pivots on the data, so do that outside, and pass the result in"
        )
    return substituted(matrix, right, is_lower, is_unit=bool((known.diagonal(0, -2, -1) == 1).all()))


@rule(np.linalg.inv)
def inverse(a: Traced) -> Traced:
    _check_shapes(a, a)
    places = iota(a.shape[-1])
    return solve(a, numpy.where(places[:, None] == places, scalar(1, a.type), scalar(0, a.type)))
