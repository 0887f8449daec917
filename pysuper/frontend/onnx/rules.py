"""What each ONNX operator means. A rule takes the node's inputs by position and its attributes by name."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import onnx

from pysuper import ops
from pysuper.errors import Error
from pysuper.frontend import kinks, layers
from pysuper.frontend.extents import broadcast_shapes, has_sizes, maximum
from pysuper.frontend.operands import as_traced, has_traced, type_named
from pysuper.frontend.primitives import replaced, scalar_value
from pysuper.frontend.rules import creation
from pysuper.frontend.rules.scattering import scatter_at
from pysuper.frontend.traced import Traced
from pysuper.ir.specs import E8M0, FLOAT8S, is_float, numpy_dtype
from pysuper.ops.block_scaled import rounded_scale
from pysuper.ops.operation import HALVES, Array, require_floats
from pysuper.ops.transformer import erf

Rule = Callable[..., Any]
Ints = Sequence[int]

RULES: dict[str, Rule] = {}
READS_CONSTANTS: set[Rule] = set()  # the rules that are given constant floats as NumPy arrays


@dataclass(frozen=True)
class SizeTensor:
    """Some of its elements are run-time sizes."""

    elements: np.ndarray  # of Python's integers, and symbolic ones
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    def traced(self) -> Traced:
        return as_traced(as_traced(self.elements.tolist()), self.dtype)


def tensor_of(elements: Any, dtype: Any = np.int64) -> SizeTensor | np.ndarray:
    """A constant, if they are all plain."""
    if not isinstance(elements, np.ndarray):
        given, elements = elements, np.empty(len(elements) if type(elements) is tuple else (), object)
        elements.flat = given if type(given) is tuple else [given]
    return SizeTensor(elements, np.dtype(dtype)) if has_sizes(elements.tolist()) else elements.astype(dtype)


def rule(name: str, reads_constants: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[name] = function
        READS_CONSTANTS.update([function] * reads_constants)
        return function

    return register


def dtype_of(code: int) -> np.dtype:
    try:
        return numpy_dtype(type_named(onnx.helper.tensor_dtype_to_np_dtype(code)))
    except KeyError:
        raise Error(f"there is no dtype number {code}") from None


def fixed(value: Array, default: Any = None) -> Any:
    """The numbers in an input that decides a shape."""
    if isinstance(value, Traced):
        raise Error(
            "an input that decides a shape depends on the data; "
            "it must be constant, or follow from shapes by integer arithmetic"
        )
    if isinstance(value, SizeTensor):
        return value.elements.tolist()
    return default if value is None else np.asarray(value).tolist()


def alike(*arrays: Array) -> Sequence[Array]:
    """All traced if one is, for the calls that NumPy would not hand over."""
    return [as_traced(each) for each in arrays] if has_traced(arrays) else arrays


def _positional(function: Rule) -> Rule:
    """Without the keywords of NumPy's, so that an attribute is never taken for one."""
    return lambda *args: function(*args)


def _variadic(function: Rule) -> Rule:
    return lambda *args: functools.reduce(function, args)


def in_dtype_of_first(function: Rule) -> Rule:
    """NumPy would sum small integers in a wider dtype, and constant halves in too narrow a one."""

    def widened(x: Array) -> Array:
        return x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype.name in HALVES else x

    return lambda x, *args, **options: function(*map(widened, (x, *args)), **options).astype(x.dtype)


# Elementwise


def _converted(x: Array, dtype: np.dtype, saturate: int, round_mode: str) -> Array:
    if dtype.name == E8M0 != x.dtype.name:
        if not saturate:
            raise Error("a cast to float8_e8m0fnu is supported only with saturate")
        return rounded_scale(np.abs(x.astype(np.float32)), round_mode)
    is_clipped = saturate and dtype.name in FLOAT8S and dtype.name != x.dtype.name
    return layers.saturated_float8(x, dtype.name) if is_clipped else x.astype(dtype)


def _power(x: Array, exponent: Array) -> Array:
    """An integer to a whole power stays an integer, since a float32 could not hold it."""
    number = None if is_float(x.dtype.name) else scalar_value(as_traced(exponent))
    if number is None or number < 0 or not float(number).is_integer():
        return np.power(x, exponent)
    return np.broadcast_to(x ** int(number), broadcast_shapes(x.shape, exponent.shape))


AS_IN_NUMPY = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Floor Greater IsNaN Less Log Reciprocal
    Sign Sin Sinh Sqrt Tan Tanh Where
"""
RENAMED = {
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert,
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Round": np.rint,
    "Sub": np.subtract,
}
ACTIVATIONS: dict[str, Rule] = {
    "Celu": lambda x, alpha=1.0: layers.elu(x, alpha, input_scale=1 / alpha),
    "Clip": lambda x, low=None, high=None: (
        x if low is high is None else kinks.marked(kinks.clamp, np.clip(x, low, high), x, low, high)
    ),
    "Elu": lambda x, alpha=1.0: layers.elu(x, alpha),
    "Erf": erf,
    "Gelu": ops.gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: kinks.marked(kinks.leaky_relu, layers.leaky_relu(x, alpha), x, alpha),
    "LogSoftmax": lambda x, axis=-1: layers.log_softmax(x, axis),
    "Mean": lambda *args: functools.reduce(np.add, args) / len(args),
    "Mish": lambda x: x * np.tanh(layers.softplus(x)),
    "Pow": _power,
    "PRelu": lambda x, slope: kinks.marked(kinks.leaky_relu, layers.leaky_relu(x, slope), x, slope),
    "Relu": lambda x: kinks.marked(kinks.relu, np.maximum(x, 0), x),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: layers.elu(x, alpha, gamma),
    "Sigmoid": layers.sigmoid,
    "Softmax": ops.softmax,
    "Softplus": layers.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha=1.0: x * layers.sigmoid(layers.scaled(x, alpha)),
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
}
RULES |= {name: _positional(getattr(np, name.lower())) for name in AS_IN_NUMPY.split()}
RULES |= {name: _positional(function) for name, function in RENAMED.items()}
RULES |= {name: in_dtype_of_first(function) for name, function in ACTIVATIONS.items()}
RULES |= {
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Sum": _variadic(np.add),
    "Div": lambda a, b: a / b if is_float(a.dtype.name) else layers.quotient_toward_zero(a, b),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "BitShift": lambda x, by, direction: x << by if direction == "LEFT" else x >> by,
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))
    ),
    "Cast": lambda x, to, saturate=1, round_mode="up": _converted(x, dtype_of(to), saturate, round_mode),
    "CastLike": lambda x, like, saturate=1, round_mode="up": _converted(x, like.dtype, saturate, round_mode),
    "Identity": lambda x: x,
}


@rule("Dropout")
def dropout(x: Array, ratio: Array = None, training: Array = None, seed: int = 0) -> tuple[Array, Array]:
    if fixed(training):
        raise Error("dropout is random while a model trains; export it for inference")
    return x, np.ones_like(x, bool)


# Reductions


def _reduction(function: Rule) -> Rule:
    def reduce(
        x: Array, given: Array = None, axes: Ints = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        dims = tuple(fixed(given, axes))
        return function(x, axis=dims if dims or noop_with_empty_axes else None, keepdims=bool(keepdims))

    return in_dtype_of_first(reduce)


def _extreme(function: Rule, sign: int) -> Rule:
    def extreme(x: Array, **options: Any) -> Array:
        if x.size:
            return function(x, **options)
        limits = (False, True) if x.dtype == bool else (-math.inf, math.inf)
        if x.dtype.kind in "iu":
            limits = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return function(x, initial=limits[sign < 0], **options)

    return extreme


def _mean(x: Array, axis: Any, keepdims: Any) -> Array:
    if is_float(x.dtype.name):
        return np.mean(x, axis, keepdims=keepdims)
    total = np.sum(x, axis, keepdims=keepdims)
    return layers.quotient_toward_zero(total, maximum(x.size // maximum(total.size, 1), 1))


def _log_sum_exp(x: Array, axis: Any, keepdims: Any) -> Array:
    require_floats(x)
    return (
        np.logaddexp.reduce(x, axis, keepdims=keepdims) if x.size else np.log(x.sum(axis, keepdims=keepdims))
    )


def _place(function: Rule) -> Rule:
    def place(x: Array, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        found = function(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return place


REDUCTIONS: dict[str, Rule] = {
    "Sum": np.sum,
    "Mean": _mean,
    "Prod": np.prod,
    "Max": _extreme(np.max, 1),
    "Min": _extreme(np.min, -1),
    "L1": lambda x, **options: np.sum(abs(x), **options),
    "L2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
    "SumSquare": lambda x, **options: np.sum(x * x, **options),
    "LogSum": lambda x, **options: np.log(np.sum(x, **options)),
    "LogSumExp": _log_sum_exp,
}
RULES |= {f"Reduce{name}": _reduction(function) for name, function in REDUCTIONS.items()}
RULES |= {
    "ArgMax": _place(np.argmax),
    "ArgMin": _place(np.argmin),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: layers.top(x, fixed(k)[0], axis, largest),
}


@rule("CumSum")
def running_sum(x: Array, axis: Array, exclusive: int = 0, reverse: int = 0) -> Array:
    dim = int(np.ravel(fixed(axis))[0])
    x = np.flip(x, dim) if reverse else x
    sums = np.cumsum(layers.pad(x, {dim: (1, -1)}) if exclusive else x, dim, x.dtype)
    return np.flip(sums, dim) if reverse else sums


# Constants and shapes


@rule("Constant")
def literal(**attributes: Any) -> Array:
    ((kind, value),) = attributes.items()
    if kind != "value" and not kind.startswith(("value_int", "value_float")):
        raise Error(f"a constant with {kind} is not supported")
    return value if kind == "value" else np.array(value, np.float32 if "float" in kind else np.int64)


@rule("ConstantOfShape")
def filled(shape: Array, value: Array = None) -> Array:
    fill = np.float32(0) if value is None else value.reshape(())
    return np.broadcast_to(as_traced(fill) if isinstance(shape, SizeTensor) else fill, fixed(shape))


@rule("Reshape")
def reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[dim] for dim, n in enumerate(fixed(shape))])


@rule("Slice")
def part(x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    key, count = [slice(None)] * x.ndim, len(fixed(starts))
    bounds = zip(fixed(starts), fixed(ends), fixed(steps, [1] * count), strict=True)
    for dim, (start, end, step) in zip(fixed(axes, range(count)), bounds, strict=True):
        key[dim] = slice(maximum(start, -x.shape[dim]), end, step)
    return x[tuple(key)]


@rule("Split")
def split(x: Array, sizes: Array = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> Any:
    widths = fixed(sizes, [-(-x.shape[axis] // outputs)] * outputs)
    return np.split(x, list(accumulate(widths[:-1])), axis)


@rule("Pad", reads_constants=True)
def pad(x: Array, pads: Array, value: Array = None, axes: Array = None, mode: str = "constant") -> Array:
    widths, dims = fixed(pads), fixed(axes, range(x.ndim))
    pairs = zip(widths[: len(dims)], widths[len(dims) :], strict=True)
    return layers.pad(x, dict(zip(dims, pairs, strict=True)), mode, np.ravel(fixed(value, 0))[0])


def _range(*bounds: Any) -> Array:
    return creation.arange(*bounds) if has_sizes(bounds) else np.arange(*bounds)


def _number(value: Array, default: int) -> Any:
    """The only element of an input that decides a shape."""
    numbers = fixed(value, default)
    return numbers[0] if type(numbers) is list else numbers


@rule("GatherND")
def gather_nd(x: Array, indices: Array, batch_dims: int = 0) -> Array:
    rank = indices.ndim - 1
    batch = [_range(0, x.shape[dim], 1).reshape(replaced([1] * rank, dim, -1)) for dim in range(batch_dims)]
    return alike(x, indices)[0][(*batch, *np.moveaxis(indices, -1, 0))]


@rule("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, reduction: str = "none") -> Array:
    result, key = alike(x, indices, updates)[0].copy(), tuple(np.moveaxis(indices, -1, 0))
    if op := _combiner(reduction):
        return scatter_at(op, as_traced(result), key, as_traced(updates, result.dtype))
    result[key] = updates
    return result


@rule("ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, axis: int = 0, reduction: str = "none"
) -> Array:
    table, op = alike(x, indices, updates)[0], _combiner(reduction)
    return layers.scatter_elements(as_traced(table) if op else table, indices, updates, axis, op)


def _combiner(reduction: str) -> str:
    if reduction not in ("none", "add", "mul", "max", "min"):
        raise Error(f"reduction {reduction!r} is not supported")
    return "" if reduction == "none" else reduction


RULES |= {
    "Shape": lambda x, start=0, end=None: tensor_of(tuple(x.shape[start:end])),
    "Size": lambda x: tensor_of(math.prod(x.shape)),
    "Range": lambda *bounds: _range(*map(fixed, bounds)).astype(bounds[0].dtype),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(np.ravel(fixed(axes)))),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(fixed(axes)))),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Expand": lambda x, shape: np.broadcast_to(x, broadcast_shapes(x.shape, fixed(shape))),
    "Tile": lambda x, repeats: np.tile(x, fixed(repeats)),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Trilu": lambda x, k=None, upper=1: (np.triu if upper else np.tril)(x, _number(k, 0)),
    "Gather": lambda x, indices, axis=0: np.take(alike(x, indices)[0], indices, axis),
    "GatherElements": lambda x, indices, axis=0: layers.gather_elements(x, indices, axis),
    "DepthToSpace": lambda x, blocksize, mode="DCR": ops.depth_to_space(x, blocksize, mode=mode),
    "SpaceToDepth": lambda x, blocksize, mode="DCR": ops.space_to_depth(x, blocksize, mode=mode),
}
