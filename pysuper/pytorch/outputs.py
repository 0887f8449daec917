"""Gives a graph's outputs the aliasing that they have in eager PyTorch.

Kernels write each result to memory of its own. So a run on fake tensors first shows which outputs share
memory with an input or with one another. The kernels compute only the tensors that own memory, in row-major
order, and the outputs are made from those and from the inputs, as views. For

    y = x * 2
    return y[1:], y.T, x[0]

the kernels compute `y` alone.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._subclasses import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from pysuper.errors import Error
from pysuper.frontend.aten.grad_modes import GradModes
from pysuper.frontend.aten.layouts import fake_like, is_dense, memory_order, repeats
from pysuper.frontend.aten.symbols import Assumptions, Symbols, depends_on_data, value_of
from pysuper.ir.specs import dtype_name
from pysuper.pytorch.captured import Captured
from pysuper.pytorch.effects import Effects

MAKES_A_LEAF = "this call needs gradients by a tensor that is not among the function's arguments"


@dataclass(frozen=True)
class View:
    """A tensor in the memory of another."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in bytes, from the other's first element
    is_detached: bool
    is_inference: bool | None = None  # where the graph's own mode decides, and the caller's does not
    has_gradient: bool = False

    def at(self, symbols: Symbols) -> "View":
        """With numbers for PyTorch's symbols."""
        shape, strides = (tuple(value_of(x, symbols) for x in each) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides, offset=value_of(self.offset, symbols))

    def of(self, base: torch.Tensor) -> torch.Tensor:
        dtype = getattr(torch, self.dtype)
        start = (base.storage_offset() * base.itemsize + self.offset) // dtype.itemsize
        if self.is_inference is not None:
            with torch.inference_mode(self.is_inference):
                return base.new_empty(0, dtype=dtype).set_(
                    base.untyped_storage(), start, self.shape, self.strides
                )
        if self.has_gradient:
            with torch.enable_grad():
                return base.as_strided(self.shape, self.strides, start)
        base = base.detach() if self.is_detached else base
        if dtype != base.dtype:  # PyTorch needs a row that is aligned and whole in both dtypes
            nbytes = base.untyped_storage().nbytes()
            base = base.as_strided([(nbytes - nbytes % dtype.itemsize) // base.itemsize], [1], 0).view(dtype)
        if not base.requires_grad:
            return base.as_strided(self.shape, self.strides, start)
        with torch.no_grad():
            return base.as_strided(self.shape, self.strides, start)


@dataclass(frozen=True)
class Outputs:
    """Each number counts through the call's tensors, then the computed values, and then the views."""

    views: tuple[tuple[int, View], ...]
    returned: tuple[int, ...]
    grad_mode: bool | None  # that the graph leaves, if it is not the caller's
    has_gradients: bool = False

    def at(self, symbols: Symbols) -> "Outputs":
        return replace(self, views=tuple((base, view.at(symbols)) for base, view in self.views))

    def assemble(self, tensors: Sequence[torch.Tensor], computed: Sequence[Any]) -> list[Any]:
        values = [*tensors, *computed]
        values += [view.of(values[base]) for base, view in self.views]
        if self.grad_mode is not None:
            torch.set_grad_enabled(self.grad_mode)
        return [values[at] for at in self.returned]


@dataclass(frozen=True)
class Recorded:
    """What autograd records of a call that needs gradients. Each number is that of one of its tensors."""

    variables: tuple[int, ...]
    writes: tuple[int, ...]  # the tensors whose new values have a gradient
    results: frozenset[Node]  # and the nodes whose values have one
    is_enabled: bool  # as the call begins


class Computation(torch.nn.Module):
    """What is left to compute: for each node, its value, with a tensor's dimensions in the given order."""

    def __init__(
        self, captured: Captured, orders: Mapping[Node, list[int] | None], recorded: Recorded | None
    ) -> None:
        super().__init__()
        self._captured, self._orders = captured, orders
        self.recorded, self.modes = recorded, GradModes()

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        with torch.no_grad():
            values = self._values(tensors)
            return tuple(
                values[node] if order is None else values[node].permute(order).contiguous()
                for node, order in self._orders.items()
            )

    def _values(self, tensors: Sequence[torch.Tensor]) -> dict[Node, Any]:
        if not (recorded := self.recorded):
            return self._captured.values(tensors, inference_mode=False)
        with self.modes.following([tensors[at] for at in recorded.variables], recorded.is_enabled):
            values = self._captured.values(tensors, inference_mode=False)
        constant = [
            x for x in self._orders if x not in recorded.results and isinstance(values[x], torch.Tensor)
        ]
        return values | {node: values[node].detach() for node in constant}


def split(captured: Captured, tensors: Sequence[torch.Tensor]) -> tuple[Computation, Outputs, Assumptions]:
    """Raises if the graph does more than compute values, write into its inputs and take views."""
    effects = Effects(captured)
    fakes, values, grad_mode, writes = _run_on_fakes(captured, tensors, effects)
    nodes = captured.graph.output_node().args[0]
    distinct = list({id(values[node]): node for node in nodes}.values())
    if any(isinstance(values[node], tuple | list) for node in distinct):
        raise Error("a sequence passes into a checkpoint or an autograd.Function, or past one")
    inputs = {_memory(each): at for at, each in enumerate(fakes)}
    sharers = Counter(_memory(values[node]) for node in distinct)
    orders: dict[Node, list[int] | None] = {}
    numbers = {id(each): at for at, each in enumerate(fakes)}
    views: dict[int, tuple[int, View]] = {}
    for node in distinct:
        if id(value := values[node]) in numbers:
            continue
        if (at := inputs.get(_memory(value))) is not None:
            views[id(value)] = at, _view(value, value.stride(), _start(value))
            continue
        base, view = _computed_as(node, values, is_shared=sharers[_memory(value)] > 1)
        orders[base] = memory_order(values[base]) if _is_plain(values[base]) else None
        at = len(fakes) + list(orders).index(base)
        if view:
            views[id(value)] = at, view
        else:
            numbers[id(value)] = at
    for node in effects.nodes:  # an export drops a draw whose numbers nobody reads, which shifts later ones
        if isinstance(values[node], torch.Tensor) and _memory(values[node]) not in inputs:
            orders.setdefault(node, None)
    numbers |= {key: at for at, key in enumerate(views, len(fakes) + len(orders))}
    returned = tuple(numbers[id(values[node])] for node in nodes)
    results = frozenset(node for node in orders if getattr(values[node], "grad_fn", None))
    variables = tuple(at for at, each in enumerate(tensors) if each.requires_grad)
    recorded = Recorded(variables, writes, results, torch.is_grad_enabled()) if results or writes else None
    if any(getattr(values[node], "requires_grad", False) for node in orders.keys() - results) or (
        recorded and any(_is_new_leaf(each, inputs) for each in values.values())
    ):
        raise Error(MAKES_A_LEAF)
    outputs = Outputs(tuple(views.values()), returned, grad_mode, bool(recorded))
    return Computation(captured, orders, recorded), outputs, Assumptions(fakes)


def _is_new_leaf(value: Any, inputs: Container[int]) -> bool:
    is_leaf = isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf
    return is_leaf and value._base is None and _memory(value) not in inputs


def _run_on_fakes(
    captured: Captured, tensors: Sequence[torch.Tensor], watcher: Effects
) -> tuple[list[torch.Tensor], dict[Node, Any], bool | None, tuple[int, ...]]:
    """Gives the inputs, all values, the mode if it changes, and the writes that autograd records.

    Each input has memory of its own here, so what is found holds however later calls' inputs lie.
    """
    grad_mode = torch.is_grad_enabled()
    symbols, varying = ShapeEnv(duck_shape=False), captured.varying.dims or [()] * len(tensors)
    with FakeTensorMode(shape_env=symbols, allow_non_fake_inputs=True), torch.set_grad_enabled(grad_mode):
        with torch.inference_mode(False):
            fakes = [
                _with_history(_fake(each, dims, symbols, f"t{at}"), each)
                for at, (each, dims) in enumerate(zip(tensors, varying, strict=True))
            ]
        layouts, histories = list(map(_layout, fakes)), [each.grad_fn for each in fakes]
        with (
            enable_python_dispatcher() if any(varying) else nullcontext(),  # C++ needs plain sizes
            _disable_saved_tensors_hooks_during_tracing(),
            watcher,
        ):
            values = captured.values(fakes)
        last_mode = torch.is_grad_enabled()
    writes = tuple(at for at, each in enumerate(fakes) if each.grad_fn is not histories[at])
    pairs = enumerate(zip(fakes, tensors, strict=True))
    if any(fake.requires_grad != each.requires_grad and at not in writes for at, (fake, each) in pairs):
        raise Error("this call needs gradients, and the function changes an argument's requires_grad")
    if layouts != list(map(_layout, fakes)):
        raise Error("the function changes the shape, strides or storage of an input in place")
    return fakes, values, None if last_mode == grad_mode else last_mode, writes


def _with_history(fake: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Autograd refuses a write into a leaf."""
    if tensor.is_leaf or repeats(tensor):
        return fake.requires_grad_(tensor.requires_grad)
    return fake.copy_(torch.empty_like(fake, requires_grad=True))


def _fake(tensor: torch.Tensor, varying: Sequence[int], symbols: ShapeEnv, name: str) -> torch.Tensor:
    if not varying:
        return fake_like(tensor)
    kinds = [DimDynamic.DYNAMIC if dim in varying else DimDynamic.STATIC for dim in range(tensor.ndim)]
    shape, strides, _ = symbols.create_symbolic_sizes_strides_storage_offset(
        fake_like(tensor), LocalSource(name), symbolic_context=StatelessSymbolicContext(kinds)
    )
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=tensor.device)


def _computed_as(node: Node, values: Mapping[Node, Any], is_shared: bool) -> tuple[Node, View | None]:
    """The node to compute for an output that is in no input's memory, and how to view the result."""
    value = values[node]
    if not _is_plain(value):
        if is_shared:
            raise Error("two outputs share memory, and a shape or layout of theirs depends on the data")
        return node, None
    if is_shared or repeats(value):
        node = _owner(value, values)
        strides = value.stride()
        offset = _start(value) - _start(values[node])
    else:  # nothing else can see this memory, so a slice need not keep its gaps
        strides = _dense_strides(value)
        offset = 0
    mode = None if value.is_inference() == torch.is_inference_mode_enabled() else value.is_inference()
    if value is values[node] and memory_order(value) == list(range(value.ndim)) and mode is None:
        return node, None
    return node, _view(value, strides, offset, mode)


def _dense_strides(tensor: torch.Tensor) -> list[int]:
    strides, step = [0] * tensor.ndim, 1
    for dim in reversed(memory_order(tensor)):
        strides[dim] = step
        step *= torch.sym_max(tensor.shape[dim], 1)
    return strides


def _owner(value: torch.Tensor, values: Mapping[Node, Any]) -> Node:
    """The first node whose tensor is all of this one's memory."""
    for node, each in values.items():
        is_in_it = _memory(each) == _memory(value) and _is_plain(each)
        if is_in_it and is_dense(each) and each.numel() * each.itemsize == value.untyped_storage().nbytes():
            return node
    raise Error("outputs share memory that no tensor of the function covers")


def _view(value: torch.Tensor, strides: Sequence[int], offset: int, mode: bool | None = None) -> View:
    if not _is_plain(value):
        raise Error("an output is a view that is negated or conjugated, or whose shape depends on the data")
    layout = dtype_name(value.dtype), (*value.shape,), (*strides,), offset
    return View(*layout, not value.requires_grad, mode, has_gradient=value.grad_fn is not None)


def _is_plain(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not depends_on_data(value)
        and not (value.is_neg() or value.is_conj())
    )


def _memory(value: Any) -> int:
    """Equal for the tensors of one storage."""
    is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return id(value.untyped_storage() if is_strided else value)


def _start(tensor: torch.Tensor) -> int:
    return tensor.storage_offset() * tensor.itemsize


def _layout(tensor: torch.Tensor) -> Any:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.untyped_storage()
