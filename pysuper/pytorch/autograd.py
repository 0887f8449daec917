"""A region whose results need gradients: one `autograd.Function`, with kernels for both passes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from pysuper.driver import Options
from pysuper.driver.saving import cheapest_passes
from pysuper.errors import Error
from pysuper.frontend.autodiff.joint import joint_graph
from pysuper.graph import Graph
from pysuper.ir.records import Buffer
from pysuper.ir.specs import scalar
from pysuper.pytorch.errors import cause_of
from pysuper.pytorch.kernels import Kernels, kernels_of
from pysuper.result import Result

SECOND_DERIVATIVE = "pysuper gives first derivatives only, and this backward pass has create_graph=True"
Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Eager:
    """The same region in PyTorch, for a backward pass that the kernels cannot do."""

    run: Callable[[Sequence[Any], Sequence[int]], Tensors]  # from the arguments, gives some of the results
    reads: Callable[[Sequence[int]], Sequence[int]]  # the arguments that those results need
    fall_back: Callable[[str], None]


class Differentiable:
    """A backward pass is compiled when it first runs, for just the results that then have a gradient."""

    def __init__(
        self,
        graph: Graph,
        examples: Sequence[Any],
        dependencies: Mapping[int, frozenset[int]],
        options: Options,
        search: Callable[[Graph, Sequence[Any], Options], Result],
        eager: Eager,
    ) -> None:
        """`dependencies` has the results that have a gradient, each with the arguments that it passes to."""
        self._dependencies, self._search, self._eager = dependencies, search, eager
        variables, self._options = self._reached(list(dependencies)), options.sharing_pieces()
        self._passes = cheapest_passes(joint_graph(graph, variables, list(dependencies)), self._options)
        self._count = len(graph.outputs)
        self._forward = kernels_of(search(self._passes.forward, examples, self._options))
        executable = self._forward.result.executable
        slots = enumerate(executable.outputs[: self._count])
        self.in_place = {at: slot for at, slot in slots if slot not in executable.new_outputs}
        self._backward: dict[tuple[int, ...], Kernels | str] = {}  # or why there are none

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        new = iter(_Function.apply(self, *arguments))
        return [
            arguments[self.in_place[at]] if at in self.in_place else next(new) for at in range(self._count)
        ]

    def forward(self, ctx: Any, arguments: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        ctx.arguments, ctx.versions = arguments, list(map(_version, arguments))
        outputs = self._forward(*arguments)
        saved = [[*arguments, *outputs][at] for at in self._passes.saved]
        ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in saved))
        ctx.scalars = [None if isinstance(each, torch.Tensor) else each for each in saved]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(outputs[at] for at in self._returned if at not in self._dependencies))
        return tuple(outputs[at] for at in self._returned)

    def backward(self, ctx: Any, given: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        pairs = zip(self._returned, given, strict=True)
        cotangents = {at: each for at, each in pairs if each is not None and at in self._dependencies}
        variables = self._reached(list(cotangents))
        saved = [
            x if number is None else number for x, number in zip(ctx.saved_tensors, ctx.scalars, strict=True)
        ]
        if not variables:
            found: Tensors = []
        elif torch.is_grad_enabled():
            found = self._in_pytorch(SECOND_DERIVATIVE, ctx, cotangents, variables)
        else:
            found = self._in_kernels(ctx, saved, cotangents, variables)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.arguments = None  # as autograd frees what is saved
        return list(map(dict(zip(variables, found, strict=True)).get, range(len(ctx.versions))))

    @functools.cached_property
    def _returned(self) -> list[int]:
        return [at for at in range(self._count) if at not in self.in_place]

    def _reached(self, results: Sequence[int]) -> list[int]:
        return sorted(set[int]().union(*(self._dependencies[at] for at in results)))

    def _in_kernels(
        self, ctx: Any, saved: Sequence[Any], cotangents: Mapping[int, torch.Tensor], variables: Sequence[int]
    ) -> Tensors:
        buffers, key = self._buffers, tuple(cotangents)
        arguments = list(map(_laid_out, saved, buffers))
        arguments += [
            _laid_out(x, buffers[len(saved) + self._passes.results.index(at)]) for at, x in cotangents.items()
        ]
        if key not in self._backward:
            examples = [x.detach() if isinstance(x, torch.Tensor) else scalar() for x in arguments]
            try:
                graph = self._passes.backward_from(key, variables)
                self._backward[key] = kernels_of(self._search(graph, examples, self._options))
            except Exception as error:
                self._backward[key] = f"pysuper cannot compile a backward pass: {cause_of(error)}"
            self._options = replace(self._options, planned=None)  # a second one is rare, and they are large
        if isinstance(kernels := self._backward[key], str):
            return self._in_pytorch(kernels, ctx, cotangents, variables)
        return kernels(*arguments)

    @functools.cached_property
    def _buffers(self) -> tuple[Buffer, ...]:
        return self._passes.backward.input_buffers

    def _in_pytorch(
        self, reason: str, ctx: Any, cotangents: Mapping[int, torch.Tensor], variables: Sequence[int]
    ) -> Tensors:
        """Runs the forward pass again, from the arguments themselves, which have their history."""
        results, creates_graph = list(cotangents), torch.is_grad_enabled()
        if any(_version(ctx.arguments[at]) != ctx.versions[at] for at in self._eager.reads(results)):
            raise Error(f"{reason}, and an argument of the forward pass has since been changed in place")
        self._eager.fall_back(reason)
        with torch.enable_grad():  # a view of each variable keeps apart those that depend on each other
            arguments = [x.view_as(x) if at in variables else x for at, x in enumerate(ctx.arguments)]
            return torch.autograd.grad(
                self._eager.run(arguments, results),
                [arguments[at] for at in variables],
                list(cotangents.values()),
                create_graph=creates_graph,
                allow_unused=True,
            )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, region: Differentiable, *arguments: Any) -> tuple[torch.Tensor, ...]:
        ctx.region = region
        return region.forward(ctx, arguments)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return None, *_backward(ctx.region, ctx, cotangents)


_backward = torch.compiler.disable(Differentiable.backward)  # a compiled function may call `backward`


def _laid_out(value: Any, buffer: Buffer) -> Any:
    """A cotangent may have any strides, and so may what a saved tensor's hook gives back."""
    if not isinstance(value, torch.Tensor):
        return value
    layout = zip(value.shape, value.stride(), buffer.strides, strict=True)
    if value.data_ptr() % buffer.alignment == 0 and all(n == 1 or a == b for n, a, b in layout):
        return value.resolve_neg()
    return value.new_empty_strided(buffer.shape, buffer.strides).copy_(value)


def _version(value: Any) -> int:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else 0
