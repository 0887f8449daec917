"""Call `run` with torch tensors on a GPU. It launches on torch's current stream, and does not wait.

It calls an operator in `torch.ops.pysuper_export`, which `torch.compile` keeps whole. It has no gradient.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy
import torch

from pysuper.export.standalone.launching import (
    PLAN,
    _buffers,
    _check,
    _check_count,
    _constant_file,
    _functions,
    _launch,
    _loading,
    _strides,
)


@functools.cache
def _constants(gpu: int) -> list[torch.Tensor]:
    arrays = [numpy.load(_constant_file(each)).reshape(-1).view(numpy.uint8) for each in _buffers("constant")]
    return [torch.from_numpy(each).cuda(gpu) for each in arrays]


def prepare(gpu: int | None = None) -> None:
    """Loads the kernels and constants, as the first call does otherwise. Do it before capturing a graph."""
    gpu = torch.cuda.current_device() if gpu is None else gpu
    with _loading:
        _functions(gpu)
        _constants(gpu)


def _outputs(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [
        tensors[0].new_empty_strided(each["shape"], _strides(each), dtype=getattr(torch, each["dtype"]))
        for each in _buffers("output")
    ]


@torch.library.custom_op(f"pysuper_export::{PLAN['name']}", mutates_args=())
def _operator(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    _check_count(tensors)
    gpu = tensors[0].get_device()
    for buffer, tensor in zip(_buffers("input"), tensors, strict=True):
        if not tensor.is_cuda or tensor.get_device() != gpu:
            raise TypeError(f"{buffer['name']} must be on a GPU, the same as the others")
        _check(
            buffer, str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.stride(), tensor.data_ptr()
        )
    prepare(gpu)
    outputs = _outputs(tensors)
    workspace = tensors[0].new_empty(PLAN["workspace_bytes"], dtype=torch.uint8)
    pointers = [each.data_ptr() for each in (*tensors, *_constants(gpu), *outputs)]
    _launch(gpu, torch.cuda.current_stream(gpu).cuda_stream, pointers, workspace.data_ptr())
    return outputs


_operator.register_fake(_outputs)


def run(*tensors: torch.Tensor) -> Any:
    outputs = _operator(list(tensors))
    return tuple(outputs) if PLAN["returns_tuple"] else outputs[0]
