"""Where PyTorch's gradient is not that of a layer's spelling in NumPy: at kinks and at ties.

Each function takes the layer's result and its arguments, and gives a stand-in whose gradient is PyTorch's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pysuper.frontend.marks import detach, has_gradient, surrogate
from pysuper.frontend.operands import as_traced
from pysuper.ops.operation import Array
from pysuper.ops.windows import Window


def marked(function: Callable[..., Array], y: Array, *args: Any, **options: Any) -> Array:
    """`y`, with the gradient of the stand-in that `function` gives. None has no gradient."""
    if not has_gradient(y) or (stand_in := function(y, *args, **options)) is y:
        return y
    return detach(y) if stand_in is None else surrogate(y, as_traced(stand_in))


def relu(y: Array, x: Array) -> Array:
    return np.where(y <= 0, 0, x)


def leaky_relu(y: Array, x: Array, slope: Array = 0.01) -> Array:
    return np.where(x > 0, x, x * slope)


def hardtanh(y: Array, x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return np.where((x <= min_val) | (x >= max_val), 0, x)


def clamp(y: Array, x: Array, min: Array = None, max: Array = None) -> Array:
    raised = x if min is None else np.where(x < min, min, x)
    return raised if max is None else np.where(raised > max, max, raised)


def flat_at_zero(y: Array, *args: object, **options: object) -> Array:
    """For a norm, whose root has no derivative there."""
    return np.where(y == 0, 0, y)


def first_extremum(y: Array, x: Array, axes: Sequence[int]) -> Array:
    """Of the elements that equal `y` along these axes, the first takes the whole gradient."""
    axes = tuple(axis % x.ndim for axis in axes)
    order, count = 0, math.prod(x.shape[axis] for axis in axes)
    for axis in axes:
        places = np.arange(x.shape[axis], dtype=np.int32, like=x)
        order = order * x.shape[axis] + places.reshape(-1, *[1] * (x.ndim - 1 - axis))
    extrema = y if y.ndim == x.ndim else np.expand_dims(y, axes)
    first = np.where((x == extrema) | (x != x), order, count).min(axes, keepdims=True)
    return np.where(order == first, x, 0).sum(axes, keepdims=y.ndim == x.ndim)


def max_pool(y: Array, x: Array, window: Window, ceil_mode: bool) -> Array:
    window = window.overhanging(x.shape[-len(window.size) :]) if ceil_mode else window
    return first_extremum(y, window.of(x, -math.inf), window.axes)
