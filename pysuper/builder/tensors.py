"""Tensors, tiles and the operators between them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pysuper.builder import dtypes
from pysuper.errors import Error

Shape = tuple[int, ...]
GRID_AXES = ("x", "y", "z")

_guids = itertools.count(1)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    name: str
    shape: Shape
    dtype: dtypes.dtype
    guid: int = field(default_factory=_guids.__next__, init=False)

    @property
    def num_dims(self) -> int:
        return len(self.shape)

    @property
    def tensor(self) -> int:
        """Mirage's raw pointer. Like it, this tells tensors apart and nothing more."""
        return self.guid

    def dim(self, idx: int) -> int:
        return self.shape[self.axis(idx, "dim")]

    def axis(self, dim: Any, by: str) -> int:
        """A dimension's number, checked. A negative one counts from the end."""
        (dim,) = integers([dim], f"{by}: the dimension")
        if not -self.num_dims <= dim < self.num_dims:
            raise Error(f"{by}: {self} has no dimension {dim}")
        return dim % self.num_dims

    def __repr__(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"


class DTensor(Tensor):
    """A whole tensor, in device memory."""


@dataclass(frozen=True, eq=False, repr=False)
class STensor(Tensor):
    """One block's tile."""

    after_accum: bool = False
    varies: frozenset[int] = frozenset()  # the grid axes along which blocks hold different values
    sources: tuple[str, ...] = ()  # the names of the tensors that it comes from


@dataclass(frozen=True, eq=False)
class Operator:
    op_type: str  # as in Mirage's files: "tb_reduction_2_max_op"
    method: str  # that builds it: "reduction_max"
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # the method's other arguments

    def get_input_stensors(self) -> list[Any]:
        return list(self.inputs)

    def get_output_stensors(self) -> list[Any]:
        return list(self.outputs)

    get_input_dtensors, get_output_dtensors = get_input_stensors, get_output_stensors

    def __getattr__(self, name: str) -> Any:
        """`bgraph`, `input_map`, `forloop_dim` and the like."""
        if name not in vars(self).get("options", ()):
            raise AttributeError(name)
        return self.options[name]


def integers(values: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise Error(f"{what} must be made of integers, not {values!r}") from None


def triple(values: Any, what: str) -> tuple[int, ...]:
    """From (x, y, z), or a dict with those keys."""
    if isinstance(values, Mapping) and set(values) == set(GRID_AXES):
        values = [values[axis] for axis in GRID_AXES]
    if len(found := integers(values, what)) != len(GRID_AXES):
        raise Error(f"{what} must have three entries, for x, y and z, not {values!r}")
    return found


def by_axis(values: Sequence[int]) -> dict[str, int]:
    return dict(zip(GRID_AXES, values, strict=True))


def needed(operators: Sequence[Operator], results: Iterable[Tensor]) -> list[Operator]:
    """The operators that these tensors come from, in order."""
    wanted, found = set(results), []
    for each in reversed(operators):
        if wanted.intersection(each.outputs):
            wanted.update(each.inputs)
            found.append(each)
    return found[::-1]
