"""Where casts stand does not decide the type of a product, or of the operands that are stored for it.

    (h.astype(float32) @ w.astype(float32)).astype(bfloat16)    becomes    h @ w

The algebra narrows the operands that it sees computed, but not one that an earlier launch stores. So this
also lets a large product unpack its scaled FP4 or FP8 operands once, into bfloat16.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pysuper.frontend.primitives import cast, view
from pysuper.frontend.traced import Traced
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import E5M2, FLOAT8, is_float
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.rewriter import Rewriter

HALVES = ("bfloat16", "float16")
LINEAR = ("add", "sub", "mul", "div", "neg", "max", "min", "abs", "select", "cast")
BFLOAT16_DIGITS = 8
DEEPEST_BYTE_SUM = 2**17 - 1  # products of int8 whose sum an int32 holds


class WidenedOperands(Rewriter):
    """What was widened from a narrow type still fits it. NumPy would have rounded it there."""

    name = "multiply in the type that the operands were widened from"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self.originals = nodes_of(source)
        self.results: list[set[str]] = [
            set() for _ in self.originals
        ]  # the dtypes of the outputs that each reaches
        for id in source.outputs:
            self.results[id].add(self.originals[id].dtype)
        for id, node in reversed(list(enumerate(self.originals))):
            for arg in node.args:
                self.results[arg] |= self.results[id]

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        narrow = {node.dtype for node in nodes} & {*HALVES, "int8", "uint8", FLOAT8, E5M2}
        return bool(narrow) and any(node.kind == "contract" and node.dtype not in HALVES for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if node.kind != "contract" or not (dtype := self.narrower(node)):
            return None
        self.has_changed = True
        return cast(self.like(node, [self._converted(arg, dtype) for arg in node.args]), node.dtype)

    def narrower(self, node: Node) -> str | None:
        sources = [self._before_widening(arg) for arg in node.args]
        if not is_float(node.dtype):
            extents = zip(node.labels[0], self.node(node.args[0]).shape, strict=True)
            depth = math.prod(extent for label, extent in extents if label not in node.labels[2])
            is_exact = depth <= DEEPEST_BYTE_SUM or node.dtype in ("int16", "uint16", "uint32")
            are_bytes = all(self.node(each).dtype == "int8" for each in sources)
            return "int32" if are_bytes and is_exact and node.dtype != "int32" else None
        if node.dtype != "float32" or all(not self.node(each).args for each in sources):
            return None
        return next((half for half in HALVES if all(self.fits(each, half) for each in sources)), None)

    def fits(self, id: int, half: str) -> bool:
        is_hidden = self.node(id).dtype == half and self.results[self.original] <= set(HALVES)
        is_short = half == "bfloat16" and self.facts.digits(id) <= BFLOAT16_DIGITS  # it has float32's range
        return is_hidden or is_short or half in self.facts.formats(id)

    def _before_widening(self, id: int) -> int:
        while (node := self.node(id)).kind == "view" or self._widens(node):
            id = node.args[0]
        return id

    def _widens(self, node: Node) -> bool:
        source = self.node(node.args[0]).dtype if node.op == "cast" else None
        return node.dtype == "float32" if source in HALVES else source == "int8" and "int" in node.dtype

    def _converted(self, id: int, dtype: str) -> Traced:
        """Under its views, so that the cast can be the end of what an earlier launch stores."""
        node = self.node(id)
        if node.kind == "view":
            return view(self._converted(node.args[0], dtype), node.shape, node.index)
        return self._converted(node.args[0], dtype) if self._widens(node) else cast(self.array(id), dtype)


class RoundedOperands(WidenedOperands):
    """Results in bfloat16 hide the rounding of an operand to that type, which has the range of float32.

    The operand must have been computed from narrow arrays, and nothing may amplify the product's error.
    """

    name = "round an operand as far as the results allow"
    rounds = True

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._amplified = [False] * len(self.originals)
        for id, node in reversed(list(enumerate(self.originals))):
            is_linear = node.op in LINEAR and is_float(node.dtype) and node.kind != "update"
            for arg in node.args:
                self._amplified[arg] |= self._amplified[id] or not is_linear
        self._long: set[int] = set()  # the nodes that a float32 matrix leads to

    def replacement(self, id: int, node: Node) -> Traced | None:
        is_matrix = node.kind in ("input", "array") and sum(extent > 1 for extent in node.shape) > 1
        if (is_matrix and node.dtype == "float32") or self._long.intersection(node.args):
            self._long.add(id)
        other = super().replacement(id, node)
        if not self._amplified[
            self.original
        ]:  # the verifier must see whatever could cancel against a product
            self.opened.add(id if other is None else other.id)
        return other

    def narrower(self, node: Node) -> str | None:
        if (
            node.dtype != "float32"
            or self._amplified[self.original]
            or self.results[self.original] != {"bfloat16"}
        ):
            return None
        exact = ["bfloat16" in self.facts.formats(arg) for arg in node.args]
        return "bfloat16" if sum(exact) == 1 and self._long.isdisjoint(node.args) else None
