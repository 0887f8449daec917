"""The shapes of a recurrent layer's results. To learn them, PyTorch would run every step on fake tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._export.utils import _special_op_to_preserve_cia
from torch._subclasses.fake_impls import register_op_impl
from torch.export.exported_program import _override_composite_implicit_decomp

aten = torch.ops.aten
LAYERS = (aten.rnn_tanh.input, aten.rnn_relu.input, aten.gru.input, aten.lstm.input)


@contextmanager
def recurrent_layers_kept_whole() -> Iterator[None]:
    """PyTorch's own context, which keeps composite operators whole, removes the rules as it ends."""
    register_op_impl(LAYERS)(_results)
    with (
        _override_composite_implicit_decomp(dict.fromkeys(LAYERS, _special_op_to_preserve_cia)),
        mock.patch.dict(torch._decomp.meta_table, dict.fromkeys(LAYERS)),  # or a decomposition is preferred
    ):
        yield


def _results(mode: Any, op: Any, x: Tensor, firsts: Any, *options: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, batch_first = options
    states = [firsts] if isinstance(firsts, Tensor) else firsts
    with mode:
        steps = x.transpose(0, 1) if batch_first else x
        output = x.new_empty(*steps.shape[:2], (1 + bidirectional) * states[0].shape[-1])
        return output.transpose(0, 1) if batch_first else output, *(
            x.new_empty(each.shape) for each in states
        )
