"""Writes `no_grad` into an export, as a `detach` of whatever is computed under it.

An export keeps no modes. Nor can it show an `autograd.Function`, or a write that autograd does not record.
Those are noticed here, so that differentiating the graph can be refused.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

_SET_GRAD_ENABLED = torch._C._set_grad_enabled


class GradModes(TorchFunctionMode):
    """The traced code sees the modes that it sets, while its operators run with gradients off."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden: str | None = None  # what changes a gradient, and is not in the export
        self._live = WeakIdKeyDictionary()  # the storages that hold a value with a gradient
        self._detached = WeakIdKeyDictionary()  # tensors in those, which have none

    @contextmanager
    def following(self, variables: Iterable[Any], is_enabled: bool = True) -> Iterator[None]:
        self._live.update({_storage(each): True for each in _floats(list(variables))})
        with _unrecorded(is_enabled), self:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # the body of a scan; the scan itself comes here later
            return func(*args, **kwargs or {})
        if func is _SET_GRAD_ENABLED:
            return _set_unrecorded(*args)
        is_enabled, given = torch.is_grad_enabled(), _floats((args, kwargs))
        if not any(_storage(each) in self._live for each in given):
            with _unrecorded(False):
                return func(*args, **kwargs or {})
        has_gradient, versions = any(map(self._has_gradient, given)), list(map(_version, given))
        with _unrecorded(False):
            result = func(*args, **kwargs or {})
            written = [each for each, old in zip(given, versions, strict=True) if _version(each) != old]
            if any(_storage(each) in self._live for each in written) and not (
                is_enabled and not any(each in self._detached for each in written)
            ):
                self.hidden = "a write that autograd does not record, into a tensor that has a gradient"
            if has_gradient and not is_enabled:
                result = self._cut(result, given, written)
        made = [each for each in _floats(result) if not _is_among(each, given)]
        if has_gradient and is_enabled and getattr(func, "__name__", "") not in ("detach", "detach_"):
            self._live.update({_storage(each): True for each in (*made, *written)})
        else:
            self._detached.update({each: True for each in made if _storage(each) in self._live})
        return result

    def _has_gradient(self, tensor: torch.Tensor) -> bool:
        return _storage(tensor) in self._live and tensor not in self._detached

    def _cut(self, result: Any, given: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> Any:
        if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
            self.hidden = "an autograd.Function"
        for each in written:
            each.copy_(each.detach())
        made = [each for each in _floats(result) if not _is_among(each, given)]
        if not made:
            return result
        return pytree.tree_map(lambda each: each.detach() if _is_among(each, made) else each, result)


@contextmanager
def following_grad_modes(module: torch.nn.Module) -> Iterator[GradModes]:
    """In each call of the module, whose float arguments are taken to have gradients."""
    modes, running = GradModes(), list[ExitStack]()

    def begin(_: Any, args: Sequence[Any]) -> None:
        running.append(ExitStack())
        if len(running) == 1:
            running[0].enter_context(modes.following(args))

    with (
        module.register_forward_pre_hook(begin, prepend=True),
        module.register_forward_hook(lambda *_: running.pop().close(), always_call=True),
    ):
        yield modes


def detach_under_no_grad(program: torch.export.ExportedProgram) -> None:
    """For a saved program. If it was exported with gradients on, each `no_grad` block is one node."""
    for module in program.graph_module.modules():
        for node in list(module.graph.nodes) if isinstance(module, torch.fx.GraphModule) else ():
            if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
                for operand in (each for each in node.all_input_nodes if _floats(each.meta.get("val"))):
                    with module.graph.inserting_before(node):
                        detached = module.graph.call_function(torch.ops.aten.detach.default, (operand,))
                    detached.meta = dict(node.meta, val=operand.meta["val"])
                    node.replace_input_with(operand, detached)
                module.recompile()


def _set_unrecorded(is_enabled: bool) -> None:
    with torch._C.DisableTorchFunction():
        _SET_GRAD_ENABLED(is_enabled)


@contextmanager
def _unrecorded(is_enabled: bool) -> Iterator[None]:
    before = torch.is_grad_enabled()
    _set_unrecorded(is_enabled)
    try:
        yield
    finally:
        _set_unrecorded(before)


def _floats(values: Any) -> list[torch.Tensor]:
    tensors = (each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each for each in tensors if each.is_floating_point() and each.layout == torch.strided]


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Under `vmap` or its kin, the tensor that has the memory."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    return _unwrapped(tensor).untyped_storage()


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else _unwrapped(tensor)._version


def _is_among(value: Any, tensors: Sequence[torch.Tensor]) -> bool:
    return any(value is each for each in tensors)
