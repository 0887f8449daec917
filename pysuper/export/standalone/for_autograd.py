"""Call `run` with torch tensors on a GPU. It launches on torch's current stream, and does not wait.

It calls an operator in `torch.ops.pysuper_export`, which has its autograd formula, and which `torch.compile`
keeps whole. The kernels are in the two modules beside this one.
"""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pysuper.export.standalone.data import PAIR


def _loaded(which: str) -> Any:
    path = Path(__file__).absolute().with_name(f"{PAIR['name']}_{which}_torch.py")
    spec: Any = importlib.util.spec_from_file_location(f"{path.stem}_{PAIR[which]}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if module.PLAN["export_id"] != PAIR[which]:
        raise RuntimeError(
            f"{path} is not from the same export as {Path(__file__).name}; export {PAIR['name']} again"
        )
    sys.modules[spec.name] = module
    return module


_forward, _backward = _loaded("forward"), _loaded("backward")


def prepare(gpu: int | None = None) -> None:
    """Loads the kernels and constants, as the first calls do otherwise. Do it before capturing a graph."""
    _forward.prepare(gpu)
    _backward.prepare(gpu)


def _save(ctx: Any, inputs: Any, output: Sequence[torch.Tensor]) -> None:
    tensors, scalars = inputs
    ctx.save_for_backward(*([*tensors, *output][at] for at in PAIR["saved_tensors"]))
    ctx.scalars, ctx.count = scalars, len(tensors)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(each for at, each in enumerate(output) if at not in PAIR["results"]))


@torch.autograd.function.once_differentiable
def _gradients(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    like, buffers = next(each for each in cotangents if each is not None), _forward._buffers("output")
    given = [
        _row_major(each, buffers[at], like) for at, each in zip(PAIR["results"], cotangents, strict=True)
    ]
    scalars = [ctx.scalars[at] for at in PAIR["saved_scalars"]]
    return tuple(_backward._operator([*ctx.saved_tensors, *given], scalars))


def _row_major(cotangent: torch.Tensor | None, buffer: Any, like: torch.Tensor) -> torch.Tensor:
    if cotangent is not None and cotangent.is_contiguous() and not cotangent.storage_offset():
        return cotangent
    laid_out = like.new_empty(buffer["shape"], dtype=getattr(torch, buffer["dtype"]))
    return laid_out.zero_() if cotangent is None else laid_out.copy_(cotangent)


def _formula(ctx: Any, cotangents: Sequence[torch.Tensor | None]) -> Any:
    given = [cotangents[at] for at in PAIR["results"]]
    found = _gradients(ctx, *given) if any(each is not None for each in given) else ()
    by_place = dict(zip(PAIR["variables"], found, strict=False))
    return [by_place.get(at) for at in range(ctx.count)], None if ctx.scalars else []


def _registered(name: str) -> Any:
    operator = torch.library.custom_op(f"pysuper_export::{name}", _forward._call, mutates_args=())
    operator.register_fake(_forward._outputs)
    operator.register_autograd(_formula, setup_context=_save)
    return operator


# An operator replaces an earlier one of its name, so `run` calls one that no other export can have.
_latest_of_this_name = _registered(PAIR["name"])
_operator = _registered(f"{PAIR['name']}_{PAIR['forward']}_{PAIR['backward']}")


def run(*arguments: Any) -> Any:
    outputs = _operator(*_forward._split(arguments))[: PAIR["outputs"]]
    return tuple(outputs) if PAIR["returns_tuple"] else outputs[0]
