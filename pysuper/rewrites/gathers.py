"""A gather moves through maps and views, until it meets a constant or memory.

    ((word >> [0, 4, 8, 12]) & 15)[[0, 2, 1, 3]]    becomes    (word >> [0, 8, 4, 12]) & 15

So its table is never stored. A constant index needs no memory either, if it is regular or short.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pysuper.frontend import sinking
from pysuper.frontend.primitives import axes, cast, iota, scalar, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import INTEGERS, is_float, row_major
from pysuper.rewrites.rewriter import LARGEST_POSITION, Rewriter

MOST_DIGITS = 4  # of one dimension of a regular index; each may become an axis
WORD_BITS = 64


class SunkGathers(Rewriter):
    name = "move a gather to what its table is computed from"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.kind == "gather" and nodes[node.args[0]].kind in ("map", "view") for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind != "gather" or self.node(node.args[0]).kind not in ("map", "view"):
            return None
        moved = sinking.through_maps(self.array(node.args[0]), list(map(self.array, node.args[1:])))
        self.has_changed |= moved.id != id
        return moved


class PickedProducts(Rewriter):
    """`take_along_axis(relu(x @ a) @ b, ids)`, with stacks of matrices, needs only a[ids] and b[ids]."""

    name = "compute only the picked results of a chain of products"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(_picks_from_a_stack(nodes[node.args[0]]) for node in nodes if node.kind == "gather")

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind != "gather" or not _picks_from_a_stack(self.node(node.args[0])):
            return None
        table, *indices = map(self.array, node.args)
        moved = sinking.through_sums(table, indices, self.opened)
        self.has_changed |= moved is not None
        return moved


def _picks_from_a_stack(table: Node) -> bool:
    return table.kind in ("map", "contract") and len(table.shape) > 2 and is_float(table.dtype)


class ConstantIndices(SunkGathers):
    name = "compute a constant index from its position"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._computed: set[int] = set()

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.kind == "array" and node.dtype in INTEGERS for node in nodes) or any(
            node.kind == "gather" and all(_is_positional(nodes, arg) for arg in node.args[1:])
            for node in nodes
        )

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind == "array" and node.dtype in INTEGERS and all(node.shape):
            values = np.frombuffer(node.data or b"", node.dtype).reshape(node.shape)
            if (computed := _computed(values)) is not None:
                self._computed.add(computed.id)
                self.has_changed = True
            return computed
        if node.args and node.kind in ("view", "map") and all(map(self._is_constant, node.args)):
            self._computed.add(id)
        if node.kind != "gather" or not all(node.shape) or not all(map(self._is_constant, node.args[1:])):
            return None
        table, index = self.array(node.args[0]), [self.position(arg) for arg in node.args[1:]]
        known = [each for each in index if each is not None and each.range(node.shape)[0] >= 0]
        if len(known) == len(index):
            self.has_changed = True
            return view(table, node.shape, known)
        return super().replacement(id, node)

    def _is_constant(self, id: int) -> bool:
        return id in self._computed or self.node(id).kind in ("array", "scalar", "iota")


def _is_positional(nodes: Sequence[Node], id: int, depth: int = 6) -> bool:
    node = nodes[id]
    if node.kind in ("view", "map"):
        return depth > 0 and all(_is_positional(nodes, arg, depth - 1) for arg in node.args)
    return node.kind in ("scalar", "iota")


def _computed(values: np.ndarray) -> Traced | None:
    if max(int(values.max()), -int(values.min())) >= LARGEST_POSITION // 2:
        return None
    wide, least = values.astype(np.int64), int(values.min())
    if (index := _as_digits(wide - least)) is not None:
        above = view(iota(index.range(values.shape)[1] + 1), values.shape, [index])
    elif (packed := _from_a_word(wide - least)) is not None:
        above = packed
    else:
        return None
    return cast(cast(above, "int64") + least if least else above, values.dtype.name)


def _as_digits(values: np.ndarray) -> Index | None:
    """A sum of multiples of each position's digits: `[0, 4, 1, 5, 2, 6, 3, 7]` is `i // 2 + 4 * (i % 2)`."""
    start = int(values.flat[0])
    index, total = Index(start), np.full((1,) * values.ndim, start)
    for dim, extent in enumerate(values.shape):
        line = np.moveaxis(values, dim, 0).reshape(extent, -1)[:, 0] - start
        total = total + line.reshape(extent, *[1] * (values.ndim - dim - 1))
        below = 1
        for _ in range(MOST_DIGITS):
            if len(line) > 1 and (base := _lowest_base(line)):
                index += (Index.axis(dim) // below % base) * int(line[1])
                line, below = line[::base], below * base
        if len(line) > 1:
            return None
    return index.simplify(values.shape) if np.array_equal(total, values) else None


def _lowest_base(line: np.ndarray) -> int | None:
    """The length of the runs in which a line takes its first step again and again."""
    breaks = np.flatnonzero(np.diff(line) != line[1])
    base = math.gcd(len(line), *(breaks + 1).tolist())
    return base if base > 1 else None


def _from_a_word(values: np.ndarray) -> Traced | None:
    """A few small numbers are the bit fields of one integer. In an unrolled loop, the compiler picks them."""
    unit = int(np.gcd.reduce(values, None)) or 1
    bits = max(int(values.max()) // unit, 1).bit_length()
    if bits * values.size > WORD_BITS:
        return None
    dtype = "uint32" if bits * values.size <= 32 else "uint64"
    word = sum(int(each) // unit << bits * at for at, each in enumerate(values.flat))
    steps = (
        axis * (stride * bits)
        for axis, stride in zip(axes(values.ndim), row_major(values.shape), strict=True)
    )
    place = view(iota(bits * values.size), values.shape, [sum(steps, Index())])
    fields = cast((scalar(word, dtype) >> cast(place, dtype)) & (2**bits - 1), "int32")
    return fields * unit if unit > 1 else fields
