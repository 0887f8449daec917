"""The recurrent layers that PyTorch and ONNX both have: one layer in one direction, as a scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pysuper.frontend.layers import sigmoid
from pysuper.frontend.primitives import iota
from pysuper.frontend.scanning import scan
from pysuper.ops.operation import Array

Activation = Callable[[Array], Array]
States = tuple[Array, ...]  # the first is the layer's output


@dataclass(frozen=True)
class Gate:
    """Its weights are [hidden, input] and [hidden, output]. A bias may be None."""

    input: Array
    hidden: Array
    input_bias: Array
    hidden_bias: Array

    def of_state(self, state: Array) -> Array:
        return _affine(state, self.hidden, self.hidden_bias)


def _affine(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight.T if bias is None else x @ weight.T + bias


@dataclass(frozen=True)
class Cell:
    """The gates' weights are stacked in one array each, and `order` has the place of each gate among them."""

    order: Sequence[int]

    def step(self, states: States, inputs: Sequence[Array], gates: Sequence[Gate]) -> States:
        raise NotImplementedError

    def run(
        self, x: Array, firsts: States, weights: Gate, reverse: bool = False, lengths: Array = None
    ) -> tuple[States, Array]:
        """`x` is [time, batch, input]. Past its length, a sequence keeps its states and gives zeros."""
        size = len(weights.hidden) // len(self.order)
        rows = [slice(at * size, (at + 1) * size) for at in self.order]
        gates = [Gate(*(None if x is None else x[own] for x in vars(weights).values())) for own in rows]
        projected = _affine(x, weights.input, weights.input_bias)

        def step(states: States, given: Any) -> tuple[States, Array]:
            inputs, is_inside = given
            after = self.step(states, inputs, gates)
            if is_inside is None:
                return after, after[0]
            kept = tuple(np.where(is_inside, new, old) for new, old in zip(after, states, strict=True))
            return kept, np.where(is_inside, after[0], 0)

        inside = None if lengths is None else (iota(x.shape[0])[:, None] < lengths)[..., None]
        return scan(step, tuple(firsts), ([projected[..., own] for own in rows], inside), reverse)


@dataclass(frozen=True)
class Elman(Cell):
    activation: Activation = np.tanh

    def step(self, states: States, inputs: Sequence[Array], gates: Sequence[Gate]) -> States:
        return (self.activation(inputs[0] + gates[0].of_state(states[0])),)


@dataclass(frozen=True)
class Gru(Cell):
    """Its gates are reset, update and candidate."""

    gating: Activation = sigmoid
    activation: Activation = np.tanh
    resets_product: bool = True  # and not the state that enters it

    def step(self, states: States, inputs: Sequence[Array], gates: Sequence[Gate]) -> States:
        (state,) = states
        reset, update = (self.gating(inputs[at] + gates[at].of_state(state)) for at in (0, 1))
        recalled = (
            reset * gates[2].of_state(state) if self.resets_product else gates[2].of_state(reset * state)
        )
        candidate = self.activation(inputs[2] + recalled)
        return (candidate + update * (state - candidate),)


@dataclass(frozen=True)
class Lstm(Cell):
    """Its gates are input, forget, candidate and output."""

    gating: Activation = sigmoid
    activation: Activation = np.tanh
    output_activation: Activation = np.tanh
    projection: Array = None  # of the output
    peepholes: Sequence[Array] = (
        None,
        None,
        None,
    )  # by which the input, forget and output gates see the cell
    is_coupled: bool = False  # it forgets what it does not let in

    def step(self, states: States, inputs: Sequence[Array], gates: Sequence[Gate]) -> States:
        state, cell = states
        sums = [each + gate.of_state(state) for each, gate in zip(inputs, gates, strict=True)]

        def gated(total: Array, peephole: Array, seen: Array) -> Array:
            return self.gating(total if peephole is None else total + peephole * seen)

        enter = gated(sums[0], self.peepholes[0], cell)
        forget = 1 - enter if self.is_coupled else gated(sums[1], self.peepholes[1], cell)
        cell = forget * cell + enter * self.activation(sums[2])
        state = gated(sums[3], self.peepholes[2], cell) * self.output_activation(cell)
        return state if self.projection is None else state @ self.projection.T, cell
