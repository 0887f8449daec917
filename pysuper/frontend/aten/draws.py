"""The rules of ATen's random operators. They share one key, and each takes a stream of its own."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from pysuper.errors import Error
from pysuper.frontend.operands import as_traced
from pysuper.frontend.traced import Traced
from pysuper.ir.specs import dtype_name
from pysuper.ops import random
from pysuper.ops.operation import Array

KEY = "random_key"  # the name of the input
OFF_SWITCHES = ("dropout_p", "dropout", "train", "training")
Shape = Sequence[int]


class Draws:
    def __init__(self, key: Traced, first_stream: int = 0) -> None:
        self.key, self.streams = key, itertools.count(first_stream)


_current: ContextVar[Draws | None] = ContextVar("draws", default=None)


@contextmanager
def drawing(draws: Draws | None) -> Iterator[None]:
    token = _current.set(draws)
    try:
        yield
    finally:
        _current.reset(token)


def is_random(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = {each.name: each.default_value for each in op._schema.arguments}
    given |= dict(zip(given, args, strict=False)) | dict(kwargs)
    return not any(isinstance(given.get(name), int | float) and not given[name] for name in OFF_SWITCHES)


def asks_for_draws(graph: torch.fx.Graph) -> bool:
    """Whether it is random, and not by dropout, which most likely was left on by mistake."""
    drawn = [node.target for node in graph.nodes if is_random(node.target, node.args, node.kwargs)]
    return bool(drawn) and not any(each.name in OFF_SWITCHES for op in drawn for each in op._schema.arguments)


def _drawn(function: Callable[..., Array], *args: Any, generator: Any = None) -> Array:
    if not (draws := _current.get()):
        raise Error(
            "it is random, and has no key; if the model trains, call .eval() first, or else use torch.compile"
        )
    if generator is not None:
        raise Error("it draws from a generator of its own")
    return function(draws.key, *args, stream=next(draws.streams))


def dropout(x: Array, p: Any, train: bool | None) -> tuple[Array, None]:
    is_off = train is False or (not isinstance(p, Traced) and not p)
    return x if is_off else _drawn(random.dropout, as_traced(x), p), None


def _name(dtype: Any, default: Any = None) -> str:
    return dtype_name(dtype or default or torch.get_default_dtype())


def rand(size: Shape, dtype: Any = None, generator: Any = None) -> Array:
    return _drawn(random.uniform, size, _name(dtype), generator=generator)


def randn(size: Shape, dtype: Any = None, generator: Any = None) -> Array:
    return _drawn(random.normal, size, _name(dtype), generator=generator)


def randint(low: int, high: int, size: Shape, dtype: Any = None, generator: Any = None) -> Array:
    return _drawn(random.integers, size, low, high, generator=generator)


def bernoulli(x: Array, p: Array = 0.5, generator: Any = None) -> Array:
    return _drawn(random.bernoulli, x.shape, p, generator=generator)


def uniform(x: Array, low: float = 0, high: float = 1, generator: Any = None) -> Array:
    return low + (high - low) * rand(x.shape, x.dtype.name, generator)


def normal(x: Array, mean: float = 0, std: float = 1, generator: Any = None) -> Array:
    return mean + std * randn(x.shape, x.dtype.name, generator)


def exponential(x: Array, lambd: float = 1, generator: Any = None) -> Array:
    """Never zero, so that its logarithm is finite."""
    return -np.log(np.maximum(rand(x.shape, "float32", generator), 2.0**-25)) / lambd


RULES: dict[str, Callable[..., Any]] = {
    "native_dropout": dropout,
    "rand.default": rand,
    "randn.default": randn,
    "randint.low": randint,
    "randint.default": lambda high, size, dtype=None: randint(0, high, size),
    "rand_like.default": lambda x, dtype=None: rand(x.shape, dtype or x.dtype.name),
    "randn_like.default": lambda x, dtype=None: randn(x.shape, dtype or x.dtype.name),
    "randint_like.default": lambda x, high, dtype=None: randint(0, high, x.shape),
    "randint_like.low_dtype": lambda x, low, high, dtype=None: randint(low, high, x.shape),
    "bernoulli.default": lambda x, generator=None: bernoulli(x, x, generator),
    "bernoulli.p": bernoulli,
    "bernoulli.Tensor": bernoulli,
    "uniform.default": uniform,
    "normal_functional.default": normal,
    "exponential.default": exponential,
}
