"""Prepares a torch module to be differentiated. Its graph does not say all that autograd would do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pysuper.errors import Error
from pysuper.frontend.aten import trace_module
from pysuper.frontend.extents import most
from pysuper.graph import Graph
from pysuper.ir.specs import Spec


def parameter_names(module: torch.nn.Module) -> list[str]:
    return [name for name, each in module.named_parameters() if each.requires_grad]


def graph_of(
    module: torch.nn.Module, names: Sequence[str], specs: Sequence[Spec], numbers: Sequence[int]
) -> Graph:
    """The last arguments are the parameters with these names, and `numbers` those that are differentiated."""
    functional = _Functional(module, names)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.enable_grad():
        device = next((each.device for each in module.parameters()), "cpu")
        tensors = [
            torch.empty(
                list(map(most, x.shape)),
                dtype=getattr(torch, x.dtype),
                device=device,
                requires_grad=at in numbers,
            )
            for at, x in enumerate(specs)
        ]
        with _RefusingDetours():
            functional(*tensors)
    return trace_module(functional, specs)


class _Functional(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._names = module, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        count = len(tensors) - len(self._names)
        with _WithKinks():
            return torch.func.functional_call(
                self.module, dict(zip(self._names, tensors[count:], strict=True)), tensors[:count]
            )


def _clamped(input: Any, min: Any = None, max: Any = None) -> Any:
    raised = input if min is None else torch.where(input < min, min, input)
    return raised if max is None else torch.where(raised > max, max, raised)


def _hardtanh(input: Any, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Any:
    result = torch.where(input <= min_val, min_val, torch.where(input >= max_val, max_val, input))
    return input.copy_(result) if inplace else result


def _relu(input: Any, inplace: bool = False) -> Any:
    result = torch.where(input <= 0, 0, input)
    return input.copy_(result) if inplace else result


def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    result = torch.where(input > 0, input, input * negative_slope)
    return input.copy_(result) if inplace else result


def _extremum(function: Callable[..., Any]) -> Callable[..., Any]:
    """Along a dimension, the first of equal elements takes the whole gradient."""

    def picked(input: Any, *args: Any, **options: Any) -> Any:
        found = function(input, *args, **options)
        if isinstance(found, torch.Tensor):
            return found
        dim = args[0] if args else options["dim"]
        places = found.indices if found.indices.ndim == input.ndim else found.indices.unsqueeze(dim)
        return type(found)((input.gather(dim, places).reshape(found.values.shape), found.indices))

    return picked


# As maxima and minima, these would share the gradient where PyTorch does not.
_KINKS: dict[str, Callable[..., Any]] = {
    "relu": _relu,
    "relu6": lambda input, inplace=False: _hardtanh(input, 0, 6, inplace),
    "leaky_relu": _leaky_relu,
    "hardtanh": _hardtanh,
    "clamp": _clamped,
    "clip": _clamped,
    "clamp_min": _clamped,
    "clamp_max": lambda input, max: _clamped(input, None, max),
    "max": _extremum(torch.max),
    "min": _extremum(torch.min),
}


class _WithKinks(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        other = _KINKS.get(name.removesuffix("_"))
        if not other or not args or not args[0].is_floating_point():
            return func(*args, **kwargs)
        return args[0].copy_(other(*args, **kwargs)) if name.endswith("_") else other(*args, **kwargs)


class _RefusingDetours(TorchFunctionMode):
    """`detach`, `no_grad` and an `autograd.Function` change a gradient, and leave no trace in the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        given, made = (
            [x for x in tree_leaves(each) if isinstance(x, torch.Tensor)] for each in (args, result)
        )
        is_cut = name in ("detach", "detach_", "__get__") or not torch.is_grad_enabled()
        if is_cut and any(x.requires_grad for x in given) and any(_is_constant(x, name) for x in made):
            raise Error(
                "the module stops or replaces a gradient, by detach, no_grad or an autograd.Function, "
                "which grad cannot follow; compute that value outside, and pass it as an argument"
            )
        return result


def _is_constant(tensor: torch.Tensor, function: str) -> bool:
    return (
        tensor.is_floating_point()
        and (not tensor.requires_grad or not torch.is_grad_enabled())
        and "like" not in function
    )
