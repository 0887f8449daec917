"""What each ATen operator means. A rule has the operator's signature, and its result's dtype is set after."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.fx import Node

from pysuper import ops
from pysuper.frontend import layers
from pysuper.frontend.aten import draws, scattering
from pysuper.frontend.aten.views import hint
from pysuper.frontend.extents import has_sizes, surely
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import replaced
from pysuper.frontend.rules import creation
from pysuper.frontend.rules.elementwise import UFUNCS
from pysuper.frontend.rules.scattering import scatter_at
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir.specs import E8M0, FLOAT8, dtype_name, is_float
from pysuper.ops.block_scaled import LEAST_MX_SCALE
from pysuper.ops.operation import Array, require_floats
from pysuper.ops.transformer import attention_weights, for_each_head
from pysuper.ops.windows import Window

Rule = Callable[..., Any]
Ints = Sequence[int]

RULES: dict[str, Rule] = {}  # by name, or by name and overload; outside ATen, by namespace, name and overload


def rule_for(target: Any) -> Rule | None:
    if target is operator.getitem:
        return target
    if isinstance(target, torch._ops.HigherOrderOperator):
        return RULES.get(f"higher_order.{target.name()}")
    namespace, _, name = str(target).partition(".")
    return (
        RULES.get(name) or RULES.get(name.partition(".")[0])
        if namespace == "aten"
        else RULES.get(str(target))
    )


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


# Elementwise

AS_IN_NUMPY = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift ceil copysign cos cosh exp exp2 expm1 floor floor_divide fmax
    fmin fmod hypot isinf isnan log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum
    minimum pow remainder signbit sin sinh sqrt tan tanh trunc
"""
RULES |= {name: getattr(np, name) for name in AS_IN_NUMPY.split()}
RULES |= {name: getattr(operator, name) for name in ("mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")}
RULES |= {
    "add": lambda a, b, alpha=1: a + layers.scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - layers.scaled(b, alpha),
    "ldexp": lambda x, by: x * 2.0**by if is_float(by.dtype.name) else np.ldexp(x, by),
    "__lshift__": np.left_shift,
    "__rshift__": np.right_shift,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x, decimals=0: np.round(x, decimals),
    "sign": lambda x: x if x.dtype == bool else np.sign(np.where(x != x, 0, x)),
    "erf": UFUNCS["erf"],
    "erfc": UFUNCS["erfc"],
    "where.self": np.where,
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": layers.leaky_relu,
    "elu": layers.elu,
    "sigmoid": layers.sigmoid,
    "silu": ops.silu,
    "gelu": ops.gelu,
    "_to_copy": lambda x, dtype=None: x if dtype is None else converted(x, dtype_name(dtype)),
    "copy": lambda x, source, non_blocking=False: np.broadcast_to(converted(source, x.dtype.name), x.shape),
    **dict.fromkeys(["clone", "alias", "detach", "lift_fresh_copy"], lambda x: x),
}


def converted(x: Array, dtype: str) -> Array:
    """What is too large for float8 becomes NaN or saturates, as it does in this version of PyTorch."""
    if dtype == FLOAT8 != x.dtype.name and torch.tensor(1e4).to(torch.float8_e4m3fn).float().isfinite():
        return layers.saturated_float8(as_traced(x))
    if dtype == E8M0 != x.dtype.name:  # it drops the sign, and has its own way with subnormals
        size = np.abs(as_traced(x, "float32"))
        x = np.where(size <= LEAST_MX_SCALE, LEAST_MX_SCALE, np.maximum(size, 2 * LEAST_MX_SCALE))
    return as_traced(x, dtype)


@rule("div")
def divide(a: Array, b: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode != "trunc":
        return a // b if rounding_mode else a / b
    return np.trunc(a / b) if is_float(np.result_type(a, b).name) else layers.quotient_toward_zero(a, b)


# Creation. These are constant, unless a run-time size or a scalar argument enters them.


@rule("arange.start_step")
def ramp(start: Any, end: Any, step: Any = 1, dtype: Any = None) -> Array:
    return as_traced(creation.arange(start, end, step))


@rule("full.default")
def filled(size: Ints, value: Any, dtype: Any = None) -> Array:
    return np.broadcast_to(_in_dtype(as_traced(value), dtype), size)


RULES |= {
    "empty.memory_format": lambda size, dtype=None: filled(size, 0, dtype),
    "scalar_tensor": lambda value, dtype=None: filled((), value, dtype),
}


# Reductions


def reduction(
    function: Rule, x: Array, dim: Ints | int | None = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    dims = tuple(dim) or None if isinstance(dim, Sequence) else dim
    return function(_in_dtype(x, dtype), dims if x.ndim else None, keepdims=keepdim)


def _in_dtype(x: Array, dtype: Any) -> Array:
    return x if dtype is None else as_traced(x, dtype_name(dtype))


def extreme_and_place(value: Rule, place: Rule, x: Array, dim: int, keepdim: bool = False) -> Any:
    return reduction(value, x, dim, keepdim), reduction(place, x, dim, keepdim)


def normalized(function: Rule, x: Array, dim: int, half_to_float: bool) -> Array:
    return function(x.astype(np.float32) if half_to_float else x, dim)


def top(x: Array, count: int | None, dim: int, largest: bool) -> tuple[Array, Array]:
    if not x.ndim:
        return x, as_traced(0, np.int64)
    return layers.top(x, count, dim, largest)


REDUCTIONS = ("sum", "mean", "prod", "amax", "amin", "any", "all", "argmax", "argmin")
RULES |= {name: partial(reduction, getattr(np, name)) for name in REDUCTIONS}
RULES |= {
    "max.default": np.max,
    "min.default": np.min,
    "max.dim": partial(extreme_and_place, np.max, np.argmax),
    "min.dim": partial(extreme_and_place, np.min, np.argmin),
    "cumsum": lambda x, dim, dtype=None: np.cumsum(_in_dtype(x, dtype), dim).reshape(x.shape),
    "cumprod": lambda x, dim, dtype=None: np.cumprod(_in_dtype(x, dtype), dim).reshape(x.shape),
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: top(x, k, dim, largest),
    "sort": lambda x, dim=-1, descending=False, stable=None: top(x, None, dim, descending),
    "_softmax": partial(normalized, ops.softmax),
    "_log_softmax": partial(normalized, layers.log_softmax),
}


@rule("var.correction")
def variance(
    x: Array, dim: Ints | None = None, correction: float | None = None, keepdim: bool = False
) -> Array:
    return reduction(partial(np.var, ddof=1 if correction is None else correction), x, dim, keepdim)


RULES["std.correction"] = lambda *args, **options: np.sqrt(variance(*args, **options))


@rule("linalg_vector_norm")
def norm(
    x: Array, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    return reduction(
        lambda x, dims, keepdims: np.linalg.vector_norm(x, axis=dims, keepdims=keepdims, ord=ord),
        x,
        dim,
        keepdim,
        dtype,
    )


# Layers


@rule("linear")
def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    return x @ weight.T if bias is None else x @ weight.T + bias


@rule("addmm", "baddbmm", "addmv")
def add_product(bias: Array, a: Array, b: Array, beta: float = 1, alpha: float = 1) -> Array:
    if not is_float(a.dtype.name):
        beta, alpha = int(beta), int(alpha)
    product = layers.scaled(a @ b, alpha)
    return product + layers.scaled(bias, beta) if beta else product


RULES |= dict.fromkeys(["matmul", "mm", "bmm", "mv", "dot"], np.matmul)
RULES["einsum"] = lambda equation, tensors, path=None: np.einsum(equation, *tensors)
RULES["_int_mm"] = lambda a, b: a.astype(np.int32) @ b.astype(np.int32)


@rule("scaled_dot_product_attention")
def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    q, k, v = as_traced(q), as_traced(k), as_traced(v)
    if not isinstance(dropout_p, Traced) and not dropout_p:
        return ops.attention(q, k, v, attn_mask, is_causal, scale)
    weights = attention_weights(q, k, attn_mask, is_causal, scale)
    return draws.dropout(weights, dropout_p, train=True)[0] @ for_each_head(v, q)


@rule("native_layer_norm")
def layer_norm(x: Array, shape: Ints, weight: Array, bias: Array, eps: float) -> tuple[Array, None, None]:
    return ops.layer_norm(x, weight, bias, eps, list(range(-len(shape), 0))), None, None


@rule("rms_norm")
def rms_norm(x: Array, shape: Ints, weight: Array = None, eps: float | None = None) -> Array:
    eps = float(ml_dtypes.finfo(np.float32).eps) if eps is None else eps
    return ops.rms_norm(x, weight, eps, list(range(-len(shape), 0)))


@rule("native_group_norm")
def group_norm(
    x: Array, weight: Array, bias: Array, n: int, c: int, area: int, groups: int, eps: float
) -> Any:
    return layers.group_norm(x, weight, bias, groups, eps), None, None


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Array, weight: Array, bias: Array, mean: Array, var: Array, momentum: float, eps: float
) -> Any:
    return layers.batch_norm(as_traced(x), weight, bias, mean, var, eps), None, None


@rule("_native_batch_norm_legit.no_stats")
def norm_by_own_moments(
    x: Array, weight: Array, bias: Array, training: bool, momentum: float, eps: float
) -> Any:
    normed = ops.layer_norm(x, eps=eps, axis=[0, *range(2, x.ndim)])
    return layers.channel_affine(normed, weight, bias), None, None


READS_CONSTANTS = {attention, batch_norm}  # they do better for seeing the values of constant floats


@rule("convolution")
def convolution(
    x: Array,
    weight: Array,
    bias: Array,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Array:
    window = Window.over(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return layers.convolution(x, weight, bias, window, groups)
    extra = np.broadcast_to(output_padding, x.ndim - 2).tolist()
    return layers.transposed_convolution(x, weight, bias, window, groups, extra)


def max_pool(
    rank: int,
    x: Array,
    size: Ints,
    stride: Ints = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array, None]:
    window = Window.over(x.shape[-rank:], size, stride or size, padding, dilation)
    return layers.max_pool(x, window, ceil_mode), None


def average_pool(
    rank: int,
    x: Array,
    size: Ints,
    stride: Ints = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    window = Window.over(x.shape[-rank:], size, stride or size, padding, 1)
    if divisor_override is None:
        return layers.average_pool(x, window, ceil_mode, count_include_pad)
    require_floats(x)
    window = window.overhanging(x.shape[-rank:]) if ceil_mode else window
    return np.sum(window.of(x), window.axes) / divisor_override


def pad(mode: str, x: Array, widths: Ints, value: float = 0) -> Array:
    """The widths start at the last dimension. A negative one cuts, after the other side has been padded."""
    pairs = {-1 - at // 2: widths[at : at + 2] for at in range(0, len(widths), 2)}
    if mode == "constant":
        return layers.pad(x, pairs, mode, value)
    padded = layers.pad(x, {dim: np.maximum(each, 0).tolist() for dim, each in pairs.items()}, mode)
    return layers.pad(padded, {dim: np.minimum(each, 0).tolist() for dim, each in pairs.items()})


def resize_nearest(node: Node, x: Array, *args: Any, **options: Any) -> Array:
    """PyTorch's kernels round the positions each in its own way, so it is asked which elements it takes."""
    if has_sizes(x.shape[2:]) and (factors := _whole_factors(x.shape[2:], *args)):
        for dim, factor in enumerate(factors, 2):
            x = np.repeat(x, factor, dim)
        return x
    example = node.args[0].meta["val"]
    is_channels_last = hint(example.stride(1)) == 1
    extents = tuple(map(operator.index, x.shape[2:]))
    args = tuple([*map(operator.index, x)] if isinstance(x, list) and has_sizes(x) else x for x in args)
    for dim, extent in enumerate(extents, 2):
        places = torch.arange(extent, dtype=torch.float32, device=example.device)
        grid = places.view(extent, *[1] * (x.ndim - dim)).expand(1, *extents, min(x.shape[1], 4))
        grid = grid.contiguous().movedim(-1, 1) if is_channels_last else grid.movedim(-1, 1).contiguous()
        taken = node.target(grid, *args, **options)[tuple(replaced([0] * x.ndim, dim, slice(None)))]
        x = layers.take_repeating(x, taken.long().numpy(force=True), dim)
    return x


def _whole_factors(extents: Ints, size: Ints | None, *scales: Any) -> list[int] | None:
    """How often each element is repeated along each axis, if that is the same at all sizes."""
    given = scales[0] if scales and isinstance(scales[0], Sequence) else scales
    factors = [new // old for new, old in zip(size, extents, strict=True)] if size else given
    if has_sizes(list(factors)) or not all(each >= 1 and each == int(each) for each in factors):
        return None
    fits = all(surely(new == old * by) for new, old, by in zip(size or (), extents, factors, strict=False))
    agrees = all(scale in (None, by) for scale, by in zip(given, factors, strict=False))
    return list(map(int, factors)) if fits and agrees else None


READS_NODE = {resize_nearest}  # they are given it before its arguments

for _rank in (1, 2, 3):
    RULES[f"max_pool{_rank}d_with_indices"] = partial(max_pool, _rank)
    RULES[f"avg_pool{_rank}d"] = partial(average_pool, _rank)
    RULES[f"upsample_nearest{_rank}d"] = RULES[f"_upsample_nearest_exact{_rank}d"] = resize_nearest
    RULES[f"reflection_pad{_rank}d"] = partial(pad, "reflect")
    RULES[f"replication_pad{_rank}d"] = partial(pad, "edge")
RULES["constant_pad_nd"] = partial(pad, "constant")


def shuffle_pixels(move: Rule, x: Array, factor: int) -> Array:
    moved = move(x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:]), factor, mode="CRD")
    return moved.reshape(*x.shape[:-3], *moved.shape[1:])


RULES["pixel_shuffle"] = partial(shuffle_pixels, ops.depth_to_space)
RULES["pixel_unshuffle"] = partial(shuffle_pixels, ops.space_to_depth)


# Views and indices


def _along(x: Array, dim: int, key: Any) -> tuple[Any, ...]:
    return tuple(replaced([slice(None)] * x.ndim, dim % x.ndim, key))


def _key(indices: Sequence[Array]) -> tuple[Any, ...]:
    """An index of bytes is a mask."""
    return tuple(
        slice(None) if each is None else each != 0 if each.dtype == np.uint8 else each for each in indices
    )


def _assigned(x: Array, key: tuple[Any, ...], value: Array) -> Array:
    """If the memory of `x` is followed, the result may be written there."""
    table = as_traced(x)
    result = table.handle()
    result.in_memory = table.in_memory
    result[key] = value
    table.in_memory, result.in_memory = result.in_memory, None
    return result


@rule("expand")
def expand(x: Array, size: Ints) -> Array:
    return np.broadcast_to(x, [x.shape[dim - len(size)] if n == -1 else n for dim, n in enumerate(size)])


@rule("squeeze")
def squeeze(x: Array, dims: Ints | int | None = None) -> Array:
    named = range(x.ndim) if dims is None or not x.ndim else np.atleast_1d(dims).tolist()
    return x.squeeze(tuple(dim for dim in named if x.shape[dim] == 1))


@rule("cat")
def concatenate(tensors: Sequence[Array], dim: int = 0) -> Array:
    """An empty vector may join a tensor of any rank."""
    return np.concatenate([as_traced(each) for each in tensors if each.shape != (0,)] or tensors, dim)


@rule("index_put")
def index_put(x: Array, indices: Sequence[Array], values: Array, accumulate: bool = False) -> Array:
    if accumulate:
        return _accumulated(as_traced(x), _key(indices), as_traced(values, x.dtype))
    return _assigned(x, _key(indices), values)


def _accumulated(x: Array, key: tuple[Any, ...], values: Array) -> Array:
    if any(getattr(each, "type", None) == "bool" for each in key):  # a mask names each place at most once
        return x + _assigned(np.zeros_like(x), key, values)
    table = x.handle()
    table.in_memory = x.in_memory
    result = scatter_at("add", table, key, values)
    x.in_memory = table.in_memory
    return result


@rule("diagonal_scatter")
def assign_diagonal(x: Array, source: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    matrices = numpy.moveaxis(as_traced(x), (dim1, dim2), (-2, -1))
    rows, columns = matrices.shape[-2:]
    before = max(offset, 0)
    by_column = layers.pad(as_traced(source, x.dtype), {-1: (before, columns - before - source.shape[-1])})
    is_on = np.eye(rows, columns, offset, bool, like=matrices)
    return np.moveaxis(np.where(is_on, by_column[..., None, :], matrices), (-2, -1), (dim1, dim2))


@rule("scatter.src", "scatter.value")
def scatter(x: Array, dim: int, index: Array, source: Array) -> Array:
    if not index.size:
        return x
    table, places = numpy.atleast_1d(as_traced(x)), np.atleast_1d(index)
    values = source[tuple(map(slice, places.shape))] if np.ndim(source) else source
    return layers.scatter_elements(table, places, values, dim).reshape(x.shape)


RULES |= scattering.RULES | draws.RULES


@rule("gather")
def gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if not index.size:
        return np.zeros_like(as_traced(x), shape=index.shape)
    return layers.gather_elements(numpy.atleast_1d(as_traced(x)), np.atleast_1d(index), dim).reshape(
        index.shape
    )


RULES |= {
    **dict.fromkeys(["view.default", "_unsafe_view"], lambda x, size: x.reshape(size)),
    **dict.fromkeys(["index.Tensor", "_unsafe_index"], lambda x, indices: as_traced(x)[_key(indices)]),
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    "permute": np.transpose,
    "unsqueeze": np.expand_dims,
    "flip": np.flip,
    "repeat": np.tile,
    "tril": np.tril,
    "triu": np.triu,
    "roll": lambda x, shifts, dims=(): np.roll(x, shifts, dims or None),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2),
    "unfold": lambda x, dim, size, step: np.lib.stride_tricks.sliding_window_view(x, size, dim)[
        _along(x, dim, slice(None, None, step))
    ],
    "slice.Tensor": lambda x, dim=0, start=None, end=None, step=1: x[_along(x, dim, slice(start, end, step))],
    "select.int": lambda x, dim, index: x[_along(x, dim, index)],
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, list(accumulate(sizes[:-1])), dim),
    "slice_scatter": lambda x, source, dim=0, start=None, end=None, step=1: _assigned(
        x, _along(x, dim, slice(start, end, step)), source
    ),
    "select_scatter": lambda x, source, dim, index: _assigned(x, _along(x, dim, index), source),
    "embedding": lambda weight, indices, *training: weight[indices],
    "index_select": lambda x, dim, index: np.take(as_traced(x), index.reshape(-1), dim),
}
