"""pysuper inside PyTorch: the `torch.compile` back end, and results as custom operators."""

import torch._dynamo

from pysuper.pytorch.compiler import FallbackWarning, backend
from pysuper.pytorch.operators import custom_op

__all__ = ["FallbackWarning", "backend", "custom_op"]

torch._dynamo.config.allow_rnn = True  # or Dynamo runs nn.RNN, nn.LSTM and nn.GRU itself, and says nothing
