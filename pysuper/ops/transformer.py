"""Activations, norms, attention and rotary embeddings."""

import math
from collections.abc import Sequence

import numpy as np

from pysuper.frontend.extents import maximum, surely
from pysuper.frontend.marks import detach, surrogate
from pysuper.frontend.rules.elementwise import UFUNCS
from pysuper.frontend.traced import Traced
from pysuper.ir import reference
from pysuper.ops.operation import Array, one_of, operation, require_floats

Axes = int | Sequence[int]


def erf(x: Array) -> Array:
    """NumPy has none, and SciPy is optional."""
    return UFUNCS["erf"](x) if isinstance(x, Traced) else reference.special("erf", x).astype(x.dtype)


@operation
def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`; `approximate="tanh"` gives GPT-2's form."""
    require_floats(x)
    if one_of("approximate", approximate, ["none", "tanh"]) == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@operation
def silu(x: Array) -> Array:
    require_floats(x)
    with np.errstate(over="ignore"):
        return x / (1 + np.exp(-x))


@operation
def softmax(x: Array, axis: Axes = -1) -> Array:
    require_floats(x)
    if not x.size:
        return x
    weights = np.exp(x - np.max(x, _axes(axis), keepdims=True))
    return weights / np.sum(weights, _axes(axis), keepdims=True)


@operation
def rms_norm(x: Array, weight: Array = None, eps: float = 1e-6, axis: Axes = -1) -> Array:
    require_floats(x)
    normed = x / np.sqrt(np.mean(x * x, _axes(axis), keepdims=True) + eps)
    return normed if weight is None else normed * weight


@operation
def layer_norm(
    x: Array, weight: Array = None, bias: Array = None, eps: float = 1e-5, axis: Axes = -1
) -> Array:
    require_floats(x)
    normed = rms_norm(x - np.mean(x, _axes(axis), keepdims=True), weight, eps, axis)
    return normed if bias is None else normed + bias


@operation
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
) -> Array:
    """`softmax(q @ k.T * scale + mask) @ v`, on arrays of (..., heads, positions, depth).

    Args:
        k: It and `v` may have fewer heads than `q`; consecutive query heads then share one.
        mask: Booleans that are true where a query sees a key, or floats to add to the scores. A query that
            sees no key gives zeros.
        causal: Query i sees keys 0 to i.
        scale: By default, 1 / sqrt(depth).
        softcap: Before the mask, each score s becomes `softcap * tanh(s / softcap)`.
    """
    require_floats(q, k, v)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"q {q.shape} and k {k.shape} need the same last extent, and k and v {v.shape} the one before it"
        )
    return attention_weights(q, k, mask, causal, scale, softcap) @ for_each_head(v, q)


def attention_weights(
    q: Array, k: Array, mask: Array, causal: bool, scale: float | None, softcap: float | None = None
) -> Array:
    scale = maximum(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = q @ np.swapaxes(for_each_head(k, q), -1, -2) * scale
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = masked(scores, mask)
    if causal:
        scores = masked(scores, _positions(q, scores)[:, None] >= _positions(k, scores))
    return softmax_or_zeros(scores) if scores.size and may_hide_a_row(mask, causal) else softmax(scores)


def for_each_head(shared: Array, q: Array) -> Array:
    if min(shared.ndim, q.ndim) < 3 or surely(shared.shape[-3] == q.shape[-3]):
        return shared
    if any(surely(each.shape[-3] == 1) for each in (shared, q)) or 1 in (shared.shape[-3], q.shape[-3]):
        return shared
    if q.shape[-3] % shared.shape[-3]:
        raise ValueError(f"{q.shape[-3]} query heads cannot share {shared.shape[-3]} heads evenly")
    return np.repeat(shared, q.shape[-3] // shared.shape[-3], -3)


def masked(scores: Array, mask: Array) -> Array:
    if mask.dtype == bool:
        return np.where(mask, scores, -math.inf)
    if isinstance(mask, np.ndarray) and ((mask == 0) | (mask == -math.inf)).all():
        return masked(scores, mask == 0)  # in this form, hidden tiles are skipped
    require_floats(mask)
    return scores + mask


def may_hide_a_row(mask: Array, causal: bool = False) -> bool:
    if not isinstance(mask, np.ndarray):
        return mask is not None
    seen = np.atleast_2d(mask if mask.dtype == bool else mask != -math.inf)
    return not (seen[..., 0] if causal else seen.any(-1)).all()


def softmax_or_zeros(x: Array, axis: int = -1) -> Array:
    """Zeros where `softmax` gives NaN because a whole row is -inf. Any other row sums to at least 1."""
    top = np.max(x, axis, keepdims=True)
    weights = np.exp(x - detach(np.where(top == -math.inf, 0, top)))
    total = np.sum(weights, axis, keepdims=True)
    return weights / surrogate(np.maximum(total, 1), total)


@operation
def rope(x: Array, cos: Array, sin: Array, interleaved: bool = False) -> Array:
    """Rotates pairs of `x`'s last axis: element i with i + depth / 2, or if `interleaved`, neighbours.

    `cos` and `sin` broadcast against `x`. Their last axis has an entry for each pair or for each element.
    """
    depth = x.shape[-1] if x.ndim else 1
    half = depth // 2
    if depth % 2 or cos.shape != sin.shape or cos.shape[-1:] not in ((half,), (depth,)):
        raise ValueError(
            f"x {x.shape} needs an even depth, and cos {cos.shape} and sin {sin.shape} all or half of it"
        )
    if cos.shape[-1] == half:
        cos, sin = (np.repeat(each, 2, -1) if interleaved else np.tile(each, 2) for each in (cos, sin))
    if interleaved:
        turned = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    else:
        turned = np.concatenate([-x[..., half:], x[..., :half]], -1)
    return x * cos + turned * sin


def _positions(rows: Array, like: Array) -> Array:
    return np.arange(rows.shape[-2], like=like)


def _axes(axis: Axes) -> int | tuple[int, ...]:
    return tuple(axis) if isinstance(axis, Sequence) else axis
