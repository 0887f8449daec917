"""The largest few of many, in work that is linear in their number.

On a short axis, an element's rank is how many come before it. On a long one they are the last ranks of a
sort, which is never done in full.
"""

import math

import numpy as np

from pysuper.frontend.extents import most
from pysuper.frontend.traced import NoValueError
from pysuper.ir.specs import is_float
from pysuper.ops.operation import Array

LONGEST_RANKED = 512  # an axis up to this length compares all its pairs


def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest along the last axis, largest first, and their positions as int32.

    Of equal elements the earlier comes first. NaN is the largest, as it is for `np.max`.
    """
    if not getattr(x, "ndim", 0) or not isinstance(k, int | np.integer) or not 1 <= k <= x.shape[-1]:
        given = f"shape {getattr(x, 'shape', None)} and {k!r}"
        raise NoValueError(f"top_k: expected an array and a k from 1 to its last extent, not {given}")
    return _largest(x, int(k))


def _largest(x: Array, k: int) -> tuple[Array, Array]:
    length = x.shape[-1]
    if most(length) <= LONGEST_RANKED:
        hits = _ranks(x)[..., None, :] == _count(x, k)[:, None]
        return np.where(hits, x[..., None, :], _lowest(x)).max(-1), _where_true(hits, _count(x, length))
    # Reversed, the earlier of equal elements has the higher rank. A run-time size is padded to its bound.
    spare = [(0, 0)] * (x.ndim - 1) + [(0, most(length) - length)]
    turned = np.pad(x, spare, constant_values=_lowest(x))[..., ::-1]
    places = (most(length) - 1 - np.argsort(turned, stable=True)[..., : -k - 1 : -1]).astype(np.int32)
    return np.take_along_axis(x, places, -1), places


def _ranks(x: Array) -> Array:
    position = _count(x, x.shape[-1])
    mine, theirs, is_earlier = x[..., None], x[..., None, :], position < position[:, None]
    before = np.where(is_earlier, theirs >= mine, theirs > mine)
    if is_float(x.dtype.name):
        before = before | ((theirs != theirs) & ((mine == mine) | is_earlier))
    return before.sum(-1, dtype=np.int32)


def _where_true(hits: Array, values: Array) -> Array:
    """The value at the one hit along the last axis."""
    return np.where(hits, values, 0).sum(-1, dtype=np.int32)


def _count(like: Array, count: int) -> Array:
    return np.arange(count, dtype=np.int32, like=like)


def _lowest(x: Array) -> float:
    return -math.inf if is_float(x.dtype.name) else False if x.dtype == bool else int(np.iinfo(x.dtype).min)
