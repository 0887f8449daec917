"""Calls a region's result on PyTorch's tensors."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pysuper.frontend.aten.layouts import span
from pysuper.ir.specs import FULL_ALIGNMENT
from pysuper.result import Result
from pysuper.runtime._calls import Arguments
from pysuper.runtime.kinds import Fit

_ADDRESS = torch.Tensor.data_ptr


def addresses_of(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(_ADDRESS, tensors))


def offsets_of(addresses: Sequence[int]) -> tuple[int, ...]:
    """Empty if all are aligned. Dynamo checks every shape and stride, but no alignment."""
    if functools.reduce(operator.or_, addresses, 0) % FULL_ALIGNMENT == 0:
        return ()
    return tuple(each % FULL_ALIGNMENT for each in addresses)


def twin(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and alignment."""
    offset = tensor.data_ptr() % FULL_ALIGNMENT // tensor.itemsize
    memory = tensor.new_empty(offset + span(tensor))
    return memory.as_strided(tensor.shape, tensor.stride(), offset).copy_(tensor.detach())


def as_in_pytorch(
    outputs: list[torch.Tensor], orders: Sequence[tuple[int, tuple[int, ...]]], packed: Sequence[int]
) -> list[torch.Tensor]:
    """`orders` has a permutation for those that need one. The bytes of the `packed` are pairs of FP4."""
    for at, order in orders:
        outputs[at] = outputs[at].permute(order)
    for at in packed:
        outputs[at] = outputs[at].view(torch.float4_e2m1fn_x2)
    return outputs


class Kernels:
    """A result whose outputs have PyTorch's strides.

    Only the first call's layouts are checked. Dynamo's guards and `offsets_of` keep the later ones the same.
    """

    def __init__(
        self, result: Result, orders: Sequence[tuple[int, tuple[int, ...]]], packed: Sequence[int] = ()
    ) -> None:
        self.result, self.orders, self.packed = result, orders, packed
        self.written = result.executable.written_inputs
        self._fit: Fit | None = None

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        signature = self.result.signature
        self._fit = self._fit or signature.bind(tensors).fit
        return self._run(signature.rebind(self._fit, tensors, list(map(_ADDRESS, tensors))), tensors)

    def _run(self, bound: Arguments, given: Sequence[Any]) -> list[torch.Tensor]:
        outputs = as_in_pytorch(list(self.result.run(bound)), self.orders, self.packed)
        if self.written:
            torch.autograd.graph.increment_version([given[at] for at in self.written])
        return outputs


class SizedKernels(Kernels):
    """For a region that takes sizes or scalars. `arrange` turns its inputs into the result's arguments."""

    def __init__(
        self,
        result: Result,
        orders: Sequence[tuple[int, tuple[int, ...]]],
        packed: Sequence[int],
        arrange: Callable[[Sequence[Any]], list[Any]],
    ) -> None:
        super().__init__(result, orders, packed)
        self._arrange = arrange

    def __call__(self, *values: Any) -> list[torch.Tensor]:
        given = self._arrange(values)
        return self._run(self.result.signature.bind(given), given)


def kernels_of(result: Result) -> Kernels:
    """For a result whose arguments and outputs need no rearranging."""
    takes_scalars = any(each.by_value for each in result.signature.inputs)
    return SizedKernels(result, (), (), list) if takes_scalars else Kernels(result, ())
