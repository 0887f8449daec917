"""Registers a result with `torch.library`."""

from typing import Any

import torch

from pysuper.errors import Error
from pysuper.result import Result


def custom_op(result: Result, name: str) -> Any:
    """The result as `torch.ops.<namespace>.<operator>`, which `torch.compile` and `torch.export` can trace.

    Args:
        name: "namespace::operator".
    """
    namespace, _, operator = name.partition("::")
    if not (namespace.isidentifier() and operator.isidentifier()):
        raise Error(f"an operator's name has the form 'namespace::operator', not {name!r}")
    executable = result.executable
    outputs = [executable.slots[slot].buffer for slot in executable.outputs]
    parameters = ", ".join(f"Tensor x{number}" for number in range(len(executable.inputs)))
    schema = f"({parameters}) -> ({', '.join(['Tensor'] * len(outputs))})"

    def as_returned(tensors: Any) -> Any:
        return tensors[0] if isinstance(tensors, tuple) and len(tensors) == 1 else tensors

    def run(*tensors: torch.Tensor) -> Any:
        return as_returned(result(*tensors))

    def fake(*tensors: torch.Tensor) -> Any:
        empty = tensors[0].new_empty_strided
        return as_returned(
            tuple(empty(each.shape, each.strides, dtype=getattr(torch, each.dtype)) for each in outputs)
        )

    registered = torch.library.custom_op(
        name, run, mutates_args=(), schema=schema, tags=[torch.Tag.needs_exact_strides]
    )
    registered.register_fake(fake)
    return registered
