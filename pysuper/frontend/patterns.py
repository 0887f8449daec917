"""The elements of a traced array that no data decides, such as the zeros of `np.tril(x)`."""

from __future__ import annotations

import functools

import numpy as np

from pysuper.frontend.recording import current_graph
from pysuper.ir.records import PREDICATES, Node
from pysuper.ir.reference import function_of, positions_of
from pysuper.ir.specs import is_float, numpy_dtype

DEEPEST = 64
_EXACT = ("add", "sub", "neg", "min", "max", "abs", "exp", "floordiv", "mod", *PREDICATES)


def known_values(id: int) -> np.ndarray:
    """NaN where it is not known. An extent of 1 stands for any, and zero times anything is zero."""
    kn = current_graph()

    @functools.cache
    def known(id: int, depth: int) -> np.ndarray:
        node = kn.node(id)
        unknown = np.full([1] * len(node.shape), np.nan)
        if node.kind == "scalar":
            return np.full_like(unknown, node.scalar)
        if node.kind == "iota":
            return np.arange(node.shape[0], dtype=float)
        if node.kind == "array":
            return np.frombuffer(node.data or b"", numpy_dtype(node.dtype)).astype(float).reshape(node.shape)
        if node.kind not in ("map", "view") or node.has_sized_index or depth == DEEPEST:
            return unknown
        operands = [known(arg, depth + 1) for arg in node.args]
        if node.kind == "view":
            return _viewed(node, operands[0], kn.node(node.args[0]).shape) + np.zeros_like(unknown)
        return _mapped(node, operands) + np.zeros_like(unknown)

    with np.errstate(all="ignore"):
        return known(id, 0)


def _viewed(node: Node, source: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    axes, inside, places = np.indices(node.shape, sparse=True), np.True_, []
    for index, extent, own in zip(node.index, shape, source.shape, strict=True):
        low, high = index.range(node.shape)
        if low < 0 or high >= extent:
            inside = inside & (positions_of(index, axes) >= 0) & (positions_of(index, axes) < extent)
        places.append(np.clip(positions_of(index, axes), 0, own - 1) if own > 1 else 0)
    return np.where(inside, source[tuple(places)] if source.size else 0, 0)


def _mapped(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    a, b = operands[0], operands[-1]
    if node.op == "select":
        return np.where(np.isnan(a), np.where(operands[1] == b, b, np.nan), np.where(a != 0, operands[1], b))
    if node.op == "mul" or (node.op, node.dtype) == ("and", "bool"):
        return np.where((a == 0) | (b == 0), 0, a * b)
    if node.op == "div":
        return np.where((a == 0) & (b != 0), 0, a / b)
    if node.op in ("or", "not") and node.dtype == "bool":
        return np.maximum(a, b) if node.op == "or" else 1 - a
    if node.op == "stored" or node.op.startswith("round_") or node.op == "cast":
        return a if node.op == "cast" and is_float(node.dtype) else np.where((a == 0) | (a == 1), a, np.nan)
    if node.op not in _EXACT:
        return np.array(np.nan)
    return np.where(np.isnan(a) | np.isnan(b), np.nan, function_of(node.op)(*operands))
