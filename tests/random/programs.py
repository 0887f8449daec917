"""Random NumPy programs. Each is source text, so a failure prints as something to run."""

import math
import re
import warnings
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf, erfc

from pysuper import scan, stored
from pysuper.ir.specs import DTYPES, FLOATS, INTEGERS, is_float, numpy_dtype
from tests.random.steps import EXACT, STEPS, WEIGHTS, function, loop

# One, primes, whole tiles, and one past a tile.
EXTENTS = [
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    5,
    7,
    8,
    8,
    9,
    13,
    16,
    16,
    17,
    24,
    31,
    32,
    33,
    64,
    65,
    127,
    128,
    129,
    257,
    1025,
]
RANKS = [0, 1, 1, *[2] * 7, 3, 3, 3, 4, 5, 6]
LAYOUTS = [*["dense"] * 7, "transposed", "transposed", "spaced", "offset", "reversed", "repeated"]
MOST_STATEMENTS = 7
MOST_ELEMENTS = 12_000
LARGEST_VALUE = 1e4  # well inside float16


def softmax(x, axis):
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def combined_at(ufunc, x, axis, ids, values):
    result = x.copy()
    ufunc.at(result, (*[slice(None)] * axis, ids), values.astype(x.dtype))
    return result


def looped(step, xs, ys, style, reverse):
    """Every state of a recurrence."""
    state = ys[0] + xs[0]
    if style == "scanned":
        return scan(lambda h, row: (step(h, *row),) * 2, state, (xs, ys), reverse)[1]
    out = np.zeros_like(xs + ys) if style == "assigned" else [None] * len(xs)
    for t in range(len(xs))[:: -1 if reverse else 1]:
        out[t] = state = step(state, xs[t], ys[t])
    return out if style == "assigned" else np.stack(out)


NAMES = {
    each.__name__: each for each in (looped, softmax, combined_at, erf, erfc, sliding_window_view, stored)
} | {"np": np}
NAMES |= {each: numpy_dtype(each) for each in DTYPES}
WIDE_NAMES = NAMES | dict.fromkeys(FLOATS, np.float64)  # a program means its value over the reals


def widened(array):
    return array.astype(np.float64) if is_float(array.dtype.name) else array


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "dense"
    between: tuple[int, int] | None = None  # of integers; otherwise the dtype's whole range

    def array(self):
        rng, dtype, shape = np.random.default_rng(int(self.name[1:])), numpy_dtype(self.dtype), self.shape

        def draw(*shape):
            if self.dtype in INTEGERS:
                low, high = self.between or (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
                return np.array(rng.integers(low, high, shape, dtype))
            return np.array(
                rng.standard_normal(shape) > -0.5 if self.dtype == "bool" else rng.normal(size=shape), dtype
            )

        match self.layout if shape else "dense":
            case "transposed":
                return draw(*shape[::-1]).T
            case "spaced":
                return draw(*shape[:-1], 2 * shape[-1])[..., ::2]
            case "offset":
                return draw(*shape[:-1], shape[-1] + 3)[..., 1:-2]
            case "reversed":
                return draw(*shape)[::-1]
            case "repeated":
                return np.broadcast_to(draw(*shape[1:]), shape)
        return draw(*shape)


@dataclass(frozen=True)
class Statement:
    name: str
    expression: str
    exact: bool

    @property
    def operands(self):
        return re.findall(r"\b[xv]\d+\b", self.expression)


@dataclass(frozen=True, repr=False)
class Program:
    inputs: tuple[Input, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]

    @property
    def source(self):
        lines = [f"{each.name} = {each.expression}" for each in self.statements]
        header = f"def program({', '.join(each.name for each in self.inputs)}):"
        return "\n    ".join([header, *lines, f"return {', '.join(self.outputs)},"])

    def function(self):
        exec(self.source, names := dict(NAMES))
        return names["program"]

    def returning(self, *outputs):
        """The part that these values need."""
        needed = set(outputs)
        for each in reversed(self.statements):
            needed.update(each.operands if each.name in needed else ())
        return Program(
            tuple(each for each in self.inputs if each.name in needed),
            tuple(each for each in self.statements if each.name in needed),
            outputs,
        )

    def __repr__(self):
        return "\n".join([*(f"{each.name} = {each!r}.array()" for each in self.inputs), self.source])


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    array: np.ndarray  # floats are wide

    shape = property(lambda self: self.array.shape)
    ndim = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)
    kind = property(lambda self: self.array.dtype.kind.replace("u", "i"))

    def __str__(self):
        return self.name


class Builder:
    """Grows a program a statement at a time, and runs each in NumPy to learn its shape."""

    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.inputs, self.statements, self.values = [], [], []
        self.usual_float = self.choice(FLOATS)

    def program(self, most_statements):
        length = self.between(1, most_statements)
        for step in self.random.choices(STEPS, WEIGHTS, k=3 * length):
            if len(self.statements) < length:
                self.attempt(step)
        names = [each.name for each in self.statements or [self.input(self.shape(1), self.usual_float)]]
        used = {name for each in self.statements for name in each.operands}
        outputs = [name for name in names if name not in used or self.chance(0.1)]
        return Program(tuple(self.inputs), tuple(self.statements), ()).returning(*outputs[-3:])

    def attempt(self, step):
        values, statements = len(self.values), len(self.statements)
        try:
            self.let(step(self), step in EXACT)
        except (ValueError, TypeError, IndexError, OverflowError, RuntimeWarning):
            del self.values[values:], self.statements[statements:]

    def let(self, expression, exact=False):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
            array = np.asarray(eval(expression, WIDE_NAMES | {each.name: each.array for each in self.values}))
        too_large = array.dtype.kind == "f" and (np.abs(array) > LARGEST_VALUE).any()
        if too_large or array.size > MOST_ELEMENTS or array.ndim > 6:
            raise ValueError
        value = Value(f"v{len(self.statements)}", array)
        self.statements.append(Statement(value.name, expression, exact))
        if not np.isnan(array).any():  # over the reals, nothing says what becomes of NaN
            self.values.append(value)
        return value

    def between(self, low, high):
        return self.random.randint(low, high)

    def chance(self, probability):
        return self.between(1, 100) > 100 * (1 - probability)

    def sample(self, items, count):
        return self.random.sample(items, min(count, len(items)))

    def axis(self, x):
        return self.between(0, x.ndim - 1)

    def extent(self, most=129):
        return 0 if self.chance(0.01) else self.choice([each for each in EXTENTS if each <= most])

    def shape(self, rank):
        extents = []
        for left in reversed(range(rank)):
            extents.append(self.extent(MOST_ELEMENTS // 2**left // max(math.prod(extents), 1)))
        return tuple(self.sample(extents, rank))

    def dtype(self, kind):
        if kind == "f":
            return self.choice(FLOATS) if self.chance(0.1) else self.usual_float
        return self.choice(INTEGERS) if kind == "i" else "bool"

    def input(self, shape, dtype, between=None):
        if math.prod(shape) > 2 * MOST_ELEMENTS:
            raise ValueError
        if dtype in INTEGERS and between is None and self.chance(0.7):
            between = (0 if dtype.startswith("u") else -9, 10)
        self.inputs.append(Input(f"x{len(self.inputs)}", shape, dtype, self.choice(LAYOUTS), between))
        self.values.append(Value(self.inputs[-1].name, widened(self.inputs[-1].array())))
        return self.values[-1]

    def operand(self, kinds, rank=0):
        """Mostly the latest value that fits, so that statements form chains."""
        fitting = [each for each in self.values if each.kind in kinds and each.ndim >= rank]
        if fitting and not self.chance(0.07):
            return self.choice(fitting) if self.chance(0.25) else fitting[-1]
        return self.input(self.shape(max(rank, self.choice(RANKS))), self.dtype(self.choice(kinds)))

    def beside(self, x, kind):
        """A value that broadcasts against `x`."""

        def fits(y):
            extents = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return (
                y is not x and self.goes_with(x, y, kind) and all(a == b or 1 in (a, b) for a, b in extents)
            )

        if (fitting := list(filter(fits, self.values))) and self.chance(0.6):
            return self.choice(fitting)
        shape = tuple(1 if self.chance(0.2) else n for n in x.shape[self.between(0, x.ndim) // 2 :])
        return self.input(shape, self.dtype_beside(x, kind))

    def shaped(self, shape, x):
        fitting = [each for each in self.values if each.shape == shape and self.goes_with(x, each, x.kind)]
        if fitting and self.chance(0.6):
            return self.choice(fitting)
        return self.input(shape, self.dtype_beside(x, x.kind))

    def goes_with(self, x, y, kind):
        """NumPy makes floats of uint64 and a signed integer together, which no exact step expects."""
        return y.kind == kind and (kind != "i" or np.result_type(x.array, y.array).kind != "f")

    def dtype_beside(self, x, kind):
        dtype = self.dtype(kind)
        if kind == x.kind == "i" and (self.chance(0.7) or np.result_type(x.array, dtype).kind == "f"):
            return x.array.dtype.name
        return dtype


def program_from(random, most_statements=MOST_STATEMENTS):
    return Builder(random).program(most_statements)


def program_with_a_loop(random):
    builder = Builder(random)
    builder.input(
        (builder.between(12, 70), *builder.sample([1, 3, 8, 17], builder.between(0, 2))), builder.usual_float
    )
    for step in (function, loop):
        builder.attempt(step)
    return builder.program(4)


def programs():
    return strategies.randoms(use_true_random=False).map(program_from)


def with_a_dim(program, random):
    """Its source, with `n` for one extent of an input, and that extent. None if it has no such extent."""
    places = [(x.name, *each) for x in program.inputs for each in enumerate(x.shape) if each[1] > 6]
    if not places:  # a smaller number may name an axis
        return None
    name, dim, extent = random.choice(places)
    header, _, body = program.source.partition("\n")
    body = re.sub(rf"(?<![\w.]){extent}(?![\w.])", "n", body)
    return f"{header}\n    n = {name}.shape[{dim}]\n{body}", extent
