"""The position of an extreme is one reduction of (value, position), and not two passes.

    where(x == x.max(-1, keepdims=True), arange(n), n).min(-1)

becomes the low half of the least of 64-bit integers. Their high halves sort as `-x` does, with NaN first, and
their low halves are the positions. So a tie still goes to the first, and the reduction splits like any other.
"""

from __future__ import annotations

from collections.abc import Sequence

from pysuper.frontend.primitives import apply, cast, positions, reduce, scalar
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.specs import is_float, numpy_dtype
from pysuper.rewrites.rewriter import Rewriter

EXTREMES = ("max", "min")
INFINITY_BITS = 0x7F800000
NAN_KEY = -(2**31)


class OnePassArgmax(Rewriter):
    name = "reduce a value and its position together"
    needs_numbers = True

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(_chooses_position(node) and nodes[node.args[0]].op == "select" for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not _chooses_position(node) or (choice := self.node(node.args[0])).op != "select":
            return None
        (dim,), (found, place, fill) = node.dims, choice.args
        last, is_first = choice.shape[dim] - 1, node.op == "min"
        otherwise = self.position(fill)
        if not all(choice.shape) or self.position(place) != Index.axis(dim) or otherwise is None:
            return None
        if otherwise.axes or (otherwise.constant < last if is_first else otherwise.constant > 0):
            return None
        if not (match := self._extreme(found, dim)):
            return None
        x, op, finds_nan = match
        order = positions(x.shape, dim) if is_first else last - positions(x.shape, dim)
        best = reduce("min", (_sort_key(x, op) << 32) | order, [dim])
        result = best & (2**32 - 1) if is_first else last - (best & (2**32 - 1))
        if is_float(x.type) and not finds_nan:  # nothing equals a NaN
            result = numpy.where(best >> 32 == NAN_KEY, otherwise.constant, result)
        self.has_changed = True
        return cast(result, node.dtype)

    def _extreme(self, test: int, dim: int) -> tuple[Traced, str, bool] | None:
        """The array whose extremes a test finds, which extreme that is, and whether it finds NaN too."""
        node = self.node(test)
        for own, other in (node.args, node.args[::-1]) if node.op in ("or", "eq") else ():
            if node.op == "or":
                match = self._extreme(own, dim) if self.node(own).op == "eq" else None
                if match and (self.node(other).op, self.node(other).args) == ("ne", (match[0].id,) * 2):
                    return match[0], match[1], True
                continue
            if (id := self.reduction_of(own, other)) is None:
                continue
            extreme = self.node(id)
            if extreme.op in EXTREMES and extreme.dims == (dim,) and numpy_dtype(extreme.dtype).itemsize <= 4:
                self.opened.add(id)
                return self.array(own), extreme.op, False
        return None


def _chooses_position(node: Node) -> bool:
    return node.kind == "reduce" and node.op in EXTREMES and len(node.dims) == 1 and "int" in node.dtype


def _sort_key(x: Traced, op: str) -> Traced:
    """In the range of an int32, and least for the extreme. The two zeros have one key."""
    if not is_float(x.type):
        key = cast(x, "int64") - 2**31 if x.type == "uint32" else cast(x, "int64")
        return ~key if op == "max" else key
    bits = cast(apply("to_bits", x), "int32")
    size = bits & (2**31 - 1)
    key = numpy.where(bits < 0, *((size, -size) if op == "max" else (-size, size)))
    return cast(numpy.where(size > INFINITY_BITS, scalar(NAN_KEY, "int32"), key), "int64")
