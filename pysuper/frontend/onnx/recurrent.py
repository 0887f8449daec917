"""ONNX's recurrent layers, and Scan."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pysuper.errors import Error
from pysuper.frontend import layers
from pysuper.frontend.onnx.rules import Ints, rule
from pysuper.frontend.operands import as_traced
from pysuper.frontend.recurrent import Activation, Cell, Elman, Gate, Gru, Lstm
from pysuper.frontend.scanning import scan
from pysuper.frontend.traced import numpy
from pysuper.ops.operation import Array

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each with the defaults of its alpha and its beta, as far as it has those.
ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (layers.sigmoid, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (layers.softplus, ()),
    "leakyrelu": (layers.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "elu": (layers.elu, (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


def _activations(
    names: Sequence[Any], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """Each takes the next alpha and the next beta, if it has those."""
    given = iter(alphas), iter(betas)
    for each in names:
        if (name := (each.decode() if isinstance(each, bytes) else each).lower()) not in ACTIVATIONS:
            raise Error(f"there is no activation {name}")
        function, defaults = ACTIVATIONS[name]
        yield _with_settings(
            function, [next(own, default) for own, default in zip(given, defaults, strict=False)]
        )


def _with_settings(function: Callable[..., Array], settings: Sequence[float]) -> Activation:
    return lambda x: function(x, *settings)


def _clipped(function: Activation, clip: float | None) -> Activation:
    return function if clip is None else lambda x: function(np.clip(x, -clip, clip))


def _layer(
    cell: Callable[..., Cell],
    usual: Sequence[str],
    inputs: Sequence[Array],
    firsts: Sequence[Array],
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[Any] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> tuple[Array, ...]:
    """`cell` takes the number of a direction, and its activations. Only the gates' sums are clipped."""
    x, w, r, bias, lengths = (None if each is None else as_traced(each) for each in inputs)
    assert x is not None and w is not None and r is not None
    if direction not in DIRECTIONS:
        raise Error(f"there is no direction {direction!r}")
    x, reverses = x.swapaxes(0, 1) if layout else x, DIRECTIONS[direction]
    functions = list(_activations(activations or [*usual] * len(reverses), activation_alpha, activation_beta))
    zeros = np.zeros_like(x, shape=(len(reverses), x.shape[1], r.shape[-1]))
    states = [zeros if each is None else each.swapaxes(0, 1) if layout else each for each in firsts]
    results = []
    for at, reverse in enumerate(reverses):
        own = functions[at * len(usual) : (at + 1) * len(usual)]
        weights = Gate(w[at], r[at], *((None, None) if bias is None else np.split(bias[at], 2)))
        chosen = cell(at, *(_clipped(each, clip) for each in own[:2]), *own[2:])
        lasts, ys = chosen.run(x, tuple(each[at] for each in states), weights, reverse, lengths)
        results.append((ys, *lasts))
    ys, *ends = zip(*results, strict=True)
    y = np.stack(ys, 1)
    return y.transpose(2, 0, 1, 3) if layout else y, *(np.stack(each, layout) for each in ends)


@rule("RNN")
def rnn(
    x: Array, w: Array, r: Array, bias: Array = None, lengths: Array = None, h: Array = None, **options: Any
) -> Any:
    return _layer(lambda _, f: Elman([0], f), ["tanh"], (x, w, r, bias, lengths), [h], **options)


@rule("GRU")
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Array = None,
    h: Array = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> Any:
    def cell(_: int, gating: Activation, activation: Activation) -> Cell:
        return Gru([1, 0, 2], gating, activation, bool(linear_before_reset))

    return _layer(cell, ["sigmoid", "tanh"], (x, w, r, bias, lengths), [h], **options)


@rule("LSTM")
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array = None,
    lengths: Array = None,
    h: Array = None,
    c: Array = None,
    peepholes: Array = None,
    input_forget: int = 0,
    **options: Any,
) -> Any:
    def cell(at: int, gating: Activation, activation: Activation, output: Activation) -> Cell:
        enter, leave, forget = [None] * 3 if peepholes is None else np.split(peepholes[at], 3)
        return Lstm(
            [0, 2, 3, 1], gating, activation, output, None, (enter, forget, leave), bool(input_forget)
        )

    return _layer(cell, ["sigmoid", "tanh", "tanh"], (x, w, r, bias, lengths), [h, c], **options)


@rule("Scan")
def scanned(
    *inputs: Array,
    body: Callable[..., list[Array]],
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Any:
    count = len(inputs) - num_scan_inputs
    reverse = bool(scan_input_directions) and all(scan_input_directions)

    def turned(x: Array, directions: Ints, at: int) -> Array:
        return x[::-1] if bool(directions and directions[at]) != reverse else x

    def step(states: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body(*states, *rows)
        return results[:count], results[count:]

    xs = [
        turned(
            numpy.moveaxis(as_traced(x), scan_input_axes[at] if scan_input_axes else 0, 0),
            scan_input_directions,
            at,
        )
        for at, x in enumerate(inputs[count:])
    ]
    lasts, ys = scan(step, list(inputs[:count]), xs, reverse)
    stacks = [turned(y, scan_output_directions, at) for at, y in enumerate(ys)]
    return *lasts, *(
        np.moveaxis(y, 0, scan_output_axes[at] if scan_output_axes else 0) for at, y in enumerate(stacks)
    )
