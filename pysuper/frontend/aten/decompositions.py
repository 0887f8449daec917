"""Spells each operator that has no rule in simpler ones, mostly by PyTorch's own decompositions."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims

from pysuper.errors import Error
from pysuper.frontend.aten.complex_pairs import spell_in_parts
from pysuper.frontend.aten.layer_shapes import recurrent_layers_kept_whole
from pysuper.frontend.aten.layouts import is_dense, memory_order, span
from pysuper.frontend.aten.rules import rule_for
from pysuper.frontend.aten.views import check_views

aten = torch.ops.aten

LINEAR_RESIZING = (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)
FOREACH = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp expm1 floor
    frac lerp log log10 log1p log2 max maximum minimum mul neg norm pow reciprocal round rsqrt sigmoid sign
    sin sinh sqrt sub tan tanh trunc zero
"""
FOREACH_SPELLED: dict[str, Callable[..., Tensor]] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,  # unlike torch.maximum, it takes a number
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def simplified(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Without changes in place, and with each operator that has no rule spelled in simpler ones."""
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), recurrent_layers_kept_whole():
            check_views(program)
            program = program.run_decompositions(dict(_table()))
            if spell_in_parts(program.graph):
                program.graph_module.recompile()
                program = program.run_decompositions(dict(_table()))
            return program
    except Error as error:
        raise Error(str(error).partition("\n")[0]) from error  # PyTorch has appended its graph
    except Exception as error:
        raise Error(f"PyTorch cannot decompose the model: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@functools.cache
def _table() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    table |= torch._decomp.get_decompositions(
        [*LINEAR_RESIZING, aten.upsample_bicubic2d, aten._adaptive_avg_pool2d]
    )
    for each in (*LINEAR_RESIZING, aten.upsample_bicubic2d):
        resize = _resized if each in LINEAR_RESIZING else _resized_cubically
        table[each.default] = functools.partial(resize, table[each.default])
        table[each.vec] = functools.partial(_resized_by_factors, table[each.default])
    for name in FOREACH.split():
        packet, function = (
            getattr(aten, f"_foreach_{name}"),
            FOREACH_SPELLED.get(name) or getattr(torch, name),
        )
        overloads = [getattr(packet, each) for each in packet.overloads()]
        table |= {
            op: functools.partial(_for_each, op, function) for op in overloads if not op._schema.is_mutable
        }
    table |= {
        aten.full_like.default: _full_like,
        aten.as_strided.default: _as_strided,
        aten.var_mean.correction: _variance_and_mean,
        inductor_prims.fma: lambda a, b, c: a * b + c,
    }
    for each in (aten._native_batch_norm_legit_functional, aten._batch_norm_with_update_functional):
        table[each.default] = functools.partial(
            _with_constant_statistics, torch._decomp.decomposition_table[each.default]
        )
    return {op: each for op, each in table.items() if not rule_for(op)}


def _with_constant_statistics(batch_norm: Callable[..., Any], *args: Any) -> tuple[Tensor, ...]:
    """As in eager PyTorch, only the first result has a gradient."""
    result, *statistics = batch_norm(*args)
    return result, *(each.detach() for each in statistics)


def _variance_and_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


def _full_like(x: Tensor, value: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """It needs only a shape, so a mask that is made from it is constant."""
    order = memory_order(torch.empty_like(x, memory_format=options.get("memory_format")))
    shape = [x.shape[dim] for dim in order]
    filled = torch.full(shape, value, dtype=dtype or x.dtype, device=device or x.device)
    return filled.permute([order.index(dim) for dim in range(x.ndim)])


def _as_strided(x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None) -> Tensor:
    """As a view of `x` itself, since the memory around it does not exist in a kernel."""
    start = 0 if offset is None else offset - x.storage_offset()
    reach = span(torch.empty_strided(size, stride, device="meta"))
    if not is_dense(x) or (reach and not 0 <= start <= x.numel() - reach):
        raise Error("as_strided may reach memory that is not among its tensor's elements; use slices")
    if not reach:
        return x.new_zeros(size)
    windows = x.permute(memory_order(x)).reshape(-1)[start : start + reach]
    for extent, step in zip(size, stride, strict=True):
        reach -= (extent - 1) * step  # what the later dimensions span
        if step and extent > 1:
            windows = windows.unfold(-1, reach, step)
        else:
            windows = windows.unsqueeze(-2).expand(*windows.shape[:-1], extent, reach)
    return windows.squeeze(-1)


def _resized(
    decomposition: Callable[..., Tensor], x: Tensor, size: Sequence[int], align_corners: bool, *scales: Any
) -> Tensor:
    """Whatever its scale, an axis that keeps its size is left alone: on a GPU, only if all of them do."""
    _require_floats(x)
    kept = [old == new for old, new in zip(x.shape[2:], size, strict=True)]
    if x.is_cpu or all(kept):
        scales = tuple(None if is_kept else scale for scale, is_kept in zip(scales, kept, strict=False))
    return decomposition(x, size, align_corners, *scales)


def _resized_cubically(decomposition: Callable[..., Tensor], x: Tensor, *args: Any, **options: Any) -> Tensor:
    _require_floats(x)
    return decomposition(x, *args, **options)


def _require_floats(x: Tensor) -> None:
    if not x.is_floating_point():
        raise Error("PyTorch interpolates bytes in a fixed point of its own; convert them to floats first")


def _resized_by_factors(
    resize: Callable[..., Tensor], x: Tensor, size: Any, align_corners: bool, factors: Any
) -> Tensor:
    size = size or [int(extent * factor) for extent, factor in zip(x.shape[2:], factors, strict=True)]
    return resize(x, size, align_corners, *factors or ())


def _for_each(op: Any, function: Callable[..., Tensor], *args: Any, **options: Any) -> Any:
    """An argument is a list, with an entry for each tensor, or serves them all."""
    if op._schema.arguments[-1].name == "scalars" and isinstance(args[-1], Tensor):
        return NotImplemented
    count = len(next(each for each in args if isinstance(each, Sequence)))
    return [
        function(*(each[at] if isinstance(each, Sequence) else each for each in args), **options)
        for at in range(count)
    ]
