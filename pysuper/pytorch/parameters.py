"""How a region's inputs become the arguments of its kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from pysuper.frontend.aten.draws import KEY
from pysuper.frontend.aten.symbols import expression_of, shape_of, symbols_in
from pysuper.frontend.dynamic.guards import Guards
from pysuper.frontend.dynamic.numbers import number, size_of
from pysuper.frontend.extents import most
from pysuper.ir.dims import Dim, Size
from pysuper.ir.specs import Spec, row_major, scalar, spec, spec_of


class Parameters:
    """A tensor whose layout varies is passed row-major in its memory's order, and copied if it has gaps.

    Kernels read a Dim from an extent. So one that is no tensor's extent gets an empty tensor of its own.
    The last argument of a region that is random is a key, which torch's generator draws on the device. So it
    follows `manual_seed`, and is drawn anew in each replay of a CUDA graph.
    """

    def __init__(
        self,
        tensors: Sequence[Node],
        scalars: Sequence[Node],
        symbols: Sequence[Any],
        orders: Mapping[Node, list[int]],
        dims: Mapping[Any, Dim],
        device: torch.device,
        is_random: bool,
    ) -> None:
        self._tensors, self._scalars, self._orders, self._dims = tensors, scalars, orders, dims
        self._device, self._is_random = device, is_random
        self._varying = [(at, orders[node]) for at, node in enumerate(tensors) if node in orders]
        extents = {expression_of(each) for node in tensors for each in node.meta["val"].shape}
        self._count = len(tensors) + len(scalars)
        self._carried = {
            each: at for at, each in enumerate(symbols, self._count) if each in dims and each not in extents
        }

    def arranged(self, given: Sequence[Any]) -> list[Any]:
        keys = [torch.randint(-(2**63), 2**63 - 1, (), device=self._device)] if self._is_random else []
        return self._without_key(given) + keys

    def examples(self, given: Sequence[Any]) -> list[Any]:
        """Compiling takes nothing from the generator."""
        keys = [spec((), "int64")] if self._is_random else []
        return [scalar() if isinstance(x, float) else x for x in self._without_key(given)] + keys

    def _without_key(self, given: Sequence[Any]) -> list[Any]:
        arguments = list(given[: self._count])
        for at, order in self._varying:
            arguments[at] = (given[at] if order == sorted(order) else given[at].permute(order)).contiguous()
        return arguments + [torch.empty(given[at], 0, device=self._device) for at in self._carried.values()]

    def specs(self, arguments: Sequence[Any]) -> dict[Node | str, Spec]:
        specs: dict[Node | str, Spec] = {
            node: self._spec(node, each) for node, each in zip(self._tensors, arguments, strict=False)
        }
        specs |= dict.fromkeys(self._scalars, scalar())
        carried = (self._dims[each] for each in self._carried)
        specs |= {f"has_{dim.name}": spec((dim, 0), "float32") for dim in carried}
        return specs | {KEY: arguments[-1]} if self._is_random else specs

    def _spec(self, node: Node, tensor: torch.Tensor) -> Spec:
        present, example = spec_of(tensor), node.meta["val"]
        if not (dims := tuple(dim for each, dim in self._dims.items() if each in symbols_in(example))):
            return present
        guards = Guards(list(self._dims.values()))
        extents = shape_of(example, {x: number(Size.of(dim.name), guards) for x, dim in self._dims.items()})
        ordered = [extents[dim] for dim in self._orders[node]]
        shape = tuple(map(most, ordered))
        return replace(
            present, shape=shape, strides=row_major(shape), sizes=tuple(map(size_of, ordered)), dims=dims
        )
