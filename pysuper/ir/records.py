"""The parts of kernel graphs and threadblock graphs, as plain records.

They mirror the structs of `src/ir`, whose headers say what each field means. A dtype is its NumPy name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from pysuper.ir.dims import Dim, Size
from pysuper.ir.specs import number_as, row_major, to_host

if TYPE_CHECKING:
    import numpy as np

    from pysuper.ir._core import BlockProgram, Index
    from pysuper.ir.external import External

NodeKind = Literal[
    "input",
    "array",
    "empty",
    "scalar",
    "iota",
    "map",
    "reduce",
    "contract",
    "view",
    "gather",
    "update",
    "sort",
    "argsort",
    "scatter",
    "state",
    "slice",
    "scan",
    "last",
    "size",
]
ValueKind = Literal[
    "load",
    "constant",
    "position",
    "test",
    "map",
    "reduce",
    "product",
    "running",
    "previous",
    "sort",
    "argsort",
    "window",
    "state",
    "last",
]
Unit = Literal[
    "scalar",
    "float16",
    "bfloat16",
    "tf32",
    "3xtf32",
    "int8",
    "float8_e4m3fn",
    "float8_e5m2",
    "mxfp8",
    "mxfp4",
    "nvfp4",
]
Combiner = Literal["", "add", "max", "min"]
ATOMIC_OPS: dict[str, Combiner] = {"add": "add", "max": "max", "min": "min"}
ATOMIC_TYPES = ("int32", "uint32", "int64", "uint64")
# Empty until it is decided.
CopyMethod = Literal["", "parameter", "registers", "shuffle", "staged", "cp.async", "tma"]
Mma = Literal["", "fma", "tiled_fma", "mma.sync", "wgmma", "tcgen05"]  # likewise

PREDICATES = ("eq", "ne", "lt", "le")
SORTS = ("sort", "argsort")  # kinds of node, and of value
SCANS = ("scan", "last")  # the results of a recurrence
STEP_INPUTS = ("state", "slice")
BLOCK_SCALED = ("mxfp8", "mxfp4", "nvfp4")  # units
EXPONENTIALS = ("exp", "exp2")


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    cuda_real: str
    cuda_integer: str
    predicate: bool
    derivative: str = ""  # none, if it is empty


@dataclass(frozen=True)
class Node:
    kind: NodeKind
    dtype: str = "float32"
    shape: tuple[int, ...] = ()
    args: tuple[int, ...] = ()
    op: str = "add"
    scalar: float | int = (
        0  # this and the indices may be Sizes in a SymbolicGraph, which alone has `size` nodes
    )
    dims: tuple[int, ...] = ()
    index: tuple[Index, ...] = ()
    labels: tuple[tuple[int, ...], ...] = ()
    strides: tuple[int, ...] = ()
    alignment: int = 16
    data: bytes | None = None
    name: str = ""
    combine: Combiner = ""
    slot: int = 0
    reversed: bool = False
    # As in a Buffer.
    by_value: bool = False
    dim: Dim | None = None
    sizes: tuple[Size, ...] = ()
    is_dense: bool = False

    def but(self, **changes: Any) -> Node:
        """As `dataclasses.replace`, which takes ten times as long."""
        other = object.__new__(Node)
        object.__setattr__(other, "__dict__", self.__dict__ | changes)
        return other

    @property
    def size(self) -> Size:
        """What a `size` node holds."""
        held: Any = self.scalar
        return Size.of(held)

    @property
    def has_sized_index(self) -> bool:
        return any(isinstance(each, Size) for each in self.index)

    @property
    def einsum_labels(self) -> tuple[tuple[int, ...], ...]:
        """Of a contraction or a reduction: the labels of each operand, then the result's."""
        dims = range(len(self.shape) + len(self.dims))
        return self.labels or (tuple(dims), tuple(dim for dim in dims if dim not in self.dims))


@dataclass(frozen=True)
class Operation:
    """A call of a function of `pysuper.ops`. It labels nodes and never changes their meaning."""

    name: str
    attributes: Mapping[str, Any]  # as in JSON
    nodes: tuple[int, ...]  # those that compute it; its views count only if it has nothing else


@dataclass(frozen=True)
class Composite:
    """The nodes between `inputs` and `outputs`, as one node. The search fuses nothing across its edge."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    program: BlockProgram | None = None  # written by hand; its buffers are the inputs and then the outputs
    external: External | None = None

    @property
    def is_given(self) -> bool:
        """Whether its kernel is the user's."""
        return bool(self.program or self.external)


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = 16
    by_value: bool = False
    dim: Dim | None = None  # the run-time size that it holds
    sizes: tuple[Size, ...] = ()  # its real extents, if they vary; the shape has the largest
    is_dense: bool = False  # it is row-major in its real extents; else the strides always hold

    def with_sizes(self, sizes: tuple[Size, ...], is_dense: bool = False) -> Buffer:
        return replace(self, sizes=sizes, is_dense=is_dense) if any(each.terms for each in sizes) else self

    def on_host(self, argument: Any) -> np.ndarray:
        """What a caller passed for it, as a NumPy array."""
        return number_as(self.name, self.dtype, argument) if self.by_value else to_host(argument)

    def at(self, sizes: Mapping[str, int]) -> Buffer:
        """As it is in a call with these run-time sizes."""
        if not self.sizes:
            return self
        shape = tuple(each.extent_at(sizes) for each in self.sizes)
        return Buffer(
            self.name, self.dtype, shape, row_major(shape) if self.is_dense else self.strides, self.alignment
        )


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int
    tile: int
    warps: int = 1
    reversed: bool = False

    @property
    def tiles(self) -> int:
        return -(-self.extent // self.tile)


@dataclass(frozen=True)
class Copy:
    method: CopyMethod = ""
    prefetched: bool = False
    transposed: bool = False
    multicast: bool = False
    own_layout: bool = False
    within: int = -1
    resident: bool = False

    @property
    def is_in_shared(self) -> bool:
        return self.method in ("staged", "cp.async", "tma")


@dataclass(frozen=True)
class Value:
    kind: ValueKind
    dtype: str = "float32"
    args: tuple[int, ...] = ()
    op: str = "add"
    scalar: float | int = 0
    buffer: int = -1
    index: tuple[Index, ...] = ()
    gathered: tuple[int, ...] = ()
    over: tuple[int, ...] = ()
    unit: Unit = "scalar"
    rescale: int = -1
    copy: Copy = Copy()
    instruction: Mma = ""
    from_shared: tuple[int, ...] = ()  # which of a product's two operands
    delayed: bool = False
    in_turns: bool = False
    rereads: bool = False


@dataclass(frozen=True)
class Limit:
    value: int
    offset: int = 0
    divisor: int = 1
    last: bool = True
    is_bitmap: bool = False


@dataclass(frozen=True)
class Carry:
    state: int
    next: int


@dataclass(frozen=True)
class Loop:
    axes: tuple[int, ...]
    first: tuple[Index, ...] = ()
    last: tuple[Index, ...] = ()
    split_axis: int = -1
    kept: tuple[Index, ...] = ()
    limits: tuple[Limit, ...] = ()
    carries: tuple[Carry, ...] = ()
    steps: int = 1


@dataclass(frozen=True)
class Edge:
    position: Index
    size: Size


@dataclass(frozen=True)
class Store:
    buffer: int
    index: tuple[Index, ...]
    value: int
    args: tuple[int, ...] = ()
    scattered: tuple[int, ...] = ()
    over: tuple[int, ...] = ()
    combine: Combiner = ""
    edges: tuple[Edge, ...] = ()
    copy: Copy = Copy()

    @property
    def axes(self) -> set[int]:
        return {*self.over, *(axis for each in self.index for axis in each.axes)}

    @property
    def operands(self) -> tuple[int, ...]:
        return self.value, *self.args


@dataclass(frozen=True)
class TileSchedule:
    kind: Literal["plain", "persistent", "clustered"] = "plain"
    blocks: int = 0
    row_axis: int = -1
    group: int = 0
    parts: int = 1
    whole: int = 0
    partials: int = -1
    tickets: int = -1


@dataclass(frozen=True)
class Statement:
    kind: Literal["value", "store", "loop"]
    id: int
    body: tuple[Statement, ...] = ()
