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
    _check_sizes,
    _constant_file,
    _functions,
    _launch,
    _loading,
    _returned,
    _sized,
    _sizes,
    _split,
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


def _outputs(tensors: Sequence[torch.Tensor], *_: Any) -> list[torch.Tensor]:
    return [
        tensors[0].new_empty_strided(each["shape"], _strides(each), dtype=getattr(torch, each["dtype"]))
        for each in _sized("output", _sizes(tensors))
    ]


_MUTATED = ["tensors"] * any("same_as" in each for each in _buffers("output"))


@torch.library.custom_op(f"pysuper_export::{PLAN['name']}", mutates_args=_MUTATED)
def _operator(tensors: Sequence[torch.Tensor], scalars: Sequence[torch.types.Number]) -> list[torch.Tensor]:
    _check_sizes(sizes := _sizes(tensors))
    gpu = tensors[0].get_device()
    for buffer, tensor in zip(_sized("input", sizes), tensors, strict=True):
        if not tensor.is_cuda or tensor.get_device() != gpu:
            raise TypeError(f"{buffer['name']} must be on a GPU, the same as the others")
        _check(
            buffer, str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.stride(), tensor.data_ptr()
        )
    prepare(gpu)
    outputs = _outputs(tensors)
    workspace = tensors[0].new_empty(PLAN["workspace_bytes"], dtype=torch.uint8)
    pointers = [each.data_ptr() for each in (*tensors, *_constants(gpu), *outputs)]
    _launch(gpu, torch.cuda.current_stream(gpu).cuda_stream, pointers, workspace.data_ptr(), sizes, scalars)
    return outputs


_operator.register_fake(_outputs)


def run(*arguments: Any) -> Any:
    tensors, scalars = _split(arguments)
    return _returned(tensors, _operator(tensors, scalars))
