"""The ATen operators whose rule alone would not have PyTorch's gradient, and the stand-in for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pysuper.frontend import kinks
from pysuper.frontend.marks import opaque
from pysuper.ops.operation import Array
from pysuper.ops.windows import Window


def marked(target: Any, result: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """A rule's result, or the first of its results, with the gradient that the operator has in PyTorch."""
    namespace, _, name = str(target).partition(".")
    function = STAND_INS.get(name) or STAND_INS.get(name.partition(".")[0])
    if namespace != "aten" or not function:
        return result
    if isinstance(result, tuple):
        return kinks.marked(function, result[0], *args, **options), *result[1:]
    return kinks.marked(function, result, *args, **options)


def _extremum(y: Array, x: Array, dim: int, keepdim: bool = False) -> Array:
    return kinks.first_extremum(y, x, [dim]) if x.ndim else y


def _max_pool(
    rank: int,
    y: Array,
    x: Array,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    window = Window.over(x.shape[-rank:], size, stride or size, padding, dilation)
    return kinks.max_pool(y, x, window, ceil_mode)


def _embedding(
    y: Array,
    weight: Array,
    ids: Array,
    padding_idx: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Array:
    if by_frequency or sparse:
        return opaque(y)
    return y if padding_idx < 0 else np.where((ids == padding_idx)[..., None], 0, y)


STAND_INS: dict[str, Callable[..., Array]] = {
    "relu": kinks.relu,
    "leaky_relu": kinks.leaky_relu,
    "hardtanh": kinks.hardtanh,
    "clamp": kinks.clamp,
    "embedding": _embedding,
    "detach": lambda y, x: None,
    "sign": lambda y, x: np.floor(x),
    **dict.fromkeys(["linalg_vector_norm", "std.correction"], kinks.flat_at_zero),
    **dict.fromkeys(["max.dim", "min.dim"], _extremum),
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (1, 2, 3)},
}
