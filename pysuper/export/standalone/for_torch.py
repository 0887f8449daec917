"""Call `run` with torch tensors on a GPU. It launches on torch's current stream, and does not wait.

It calls an operator in `torch.ops.pysuper_export`, which `torch.compile` keeps whole. It has no gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch

from pysuper.export.standalone.data import PLAN
from pysuper.export.standalone.launching import (
    _check,
    _check_sizes,
    _launch,
    _returned,
    _sized,
    _sizes,
    _split,
    _strides,
)
from pysuper.export.standalone.loading import _buffers, _prepare, _program


def prepare(gpu: int | None = None) -> None:
    """Loads the kernels and constants, as the first call does otherwise. Do it before capturing a graph."""
    gpu = torch.cuda.current_device() if gpu is None else gpu
    _prepare(gpu, torch.cuda.current_stream(gpu).cuda_stream)


def _outputs(tensors: Sequence[torch.Tensor], *_: Any) -> list[torch.Tensor]:
    return [
        tensors[0].new_empty_strided(each["shape"], _strides(each), dtype=getattr(torch, each["dtype"]))
        for each in _sized("output", _sizes(tensors))
    ]


def _call(tensors: Sequence[torch.Tensor], scalars: Sequence[torch.types.Number]) -> list[torch.Tensor]:
    _check_sizes(sizes := _sizes(tensors))
    gpu = tensors[0].get_device()
    for buffer, tensor in zip(_sized("input", sizes), tensors, strict=True):
        if not tensor.is_cuda or tensor.get_device() != gpu:
            raise TypeError(f"{buffer['name']} must be on a GPU, the same as the others")
        dtype = str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
        _check(buffer, dtype, tensor.shape, tensor.stride(), tensor.data_ptr())
    outputs = _outputs(tensors)
    stream = torch.cuda.current_stream(gpu).cuda_stream
    workspace = tensors[0].new_empty(_program(gpu, stream).plan["workspace_bytes"], dtype=torch.uint8)
    pointers = [each.data_ptr() for each in (*tensors, *outputs)]
    _launch(gpu, stream, pointers, workspace.data_ptr(), sizes, scalars)
    return outputs


def _registered(name: str) -> Any:
    writes_in_place = any("same_as" in each for each in _buffers("output"))
    mutated = ["tensors"] if writes_in_place else []
    operator = torch.library.custom_op(f"pysuper_export::{name}", _call, mutates_args=mutated)
    operator.register_fake(_outputs)
    return operator


# An operator replaces an earlier one of its name, so `run` calls one that no other export can have.
_latest_of_this_name = _registered(PLAN["name"])
_operator = _registered(f"{PLAN['name']}_{PLAN['export_id']}")


def run(*arguments: Any) -> Any:
    tensors, scalars = _split(arguments)
    return _returned(tensors, _operator(tensors, scalars))
