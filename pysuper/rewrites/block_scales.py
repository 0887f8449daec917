"""Spells the operands of a block-scaled product so that the search can give them to the tensor cores.

A formula of a few bits, or a constant table, that gives the values of FP4 becomes that format's own operator.
Scales that lie in memory in tiles, as `torch._scaled_mm` takes them, are stored in rows first: their
addresses would otherwise cut the product's axes into pieces. Elements and scales that the program has just
quantized are stored too, since the instructions take them from memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from pysuper.frontend.primitives import apply, axes, cast
from pysuper.frontend.storing import stored
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.specs import E5M2, E8M0, FLOAT4, FLOAT8, ROUNDINGS, is_float, numpy_dtype
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites.tables import Formula, FormulaRewriter

BYTE_VALUES = 256
FLOAT4_VALUES = np.arange(16, dtype=np.uint8).view(numpy_dtype(FLOAT4)).astype(np.float64)
QUANTIZED = {ROUNDINGS[each]: each for each in (FLOAT8, E5M2, E8M0)}
UNPACKING = ("cast", "mul", "select", "and", "shr")


class BlockScaledOperands(FormulaRewriter):
    name = "read FP4 and its scales as the tensor cores do"
    most_entries = BYTE_VALUES

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._readers = _readers_of_quantized(nodes_of(source))

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        is_narrow = FormulaRewriter.may_apply(nodes) or any(
            node.dtype == E8M0 or (node.kind == "array" and node.shape[:1] == (BYTE_VALUES,))
            for node in nodes
        )
        return is_narrow and any(node.kind == "contract" and is_float(node.dtype) for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if dtypes := self._readers.get(self.original):
            self.has_changed = True
            return self.like(node, [self._stored_as(arg, dtypes.get(at)) for at, arg in enumerate(node.args)])
        if node.kind == "map" and node.op == "cast" and self._is_tiled_scale(node.args[0]):
            self.has_changed = True
            return self.like(node, [stored(self.array(node.args[0]))])
        formulas = [found] if (found := self.formula(id, node)) else self._looked_up(id, node)
        if not formulas or not is_float(node.dtype) or not all(node.shape):
            return None
        shifts = [by for by in map(self._float4_shift, formulas) if by is not None]
        if len(shifts) < len(formulas):
            return None
        self.has_changed = True
        key = self.array(formulas[0].key)
        fields = [(key >> by if by else key) & 15 for by in shifts]
        codes = fields[0] if len(fields) == 1 else apply("select", self.array(node.args[2]) < 1, *fields)
        return _cast(apply("from_bits_e2m1", cast(codes, "uint32")), node.dtype)

    def _float4_shift(self, formula: Formula) -> int | None:
        """Where the four bits lie in its key, if it is their value as FP4."""
        keys = self.formulas[formula.key].values
        for by in (0, 4):
            codes = keys >> by & 15
            if len(set(codes)) == len(FLOAT4_VALUES) and np.array_equal(formula.values, FLOAT4_VALUES[codes]):
                return by
        return None

    def _stored_as(self, id: int, dtype: str | None) -> Traced:
        if dtype is None:
            return self.array(id)
        return _cast(stored(_cast(self.array(id), dtype)), self.node(id).dtype)

    def _looked_up(self, id: int, node: Node) -> list[Formula]:
        """In a constant table: one formula, or two if each of its rows is a pair."""
        if node.kind != "gather" or node.args[1] not in self.formulas:
            return []
        table, index = self.node(node.args[0]), self.formulas[node.args[1]]
        column = self.position(node.args[2]) if table.shape[1:] == (2,) else None
        is_pair = column is not None and tuple(column.range(node.shape)) == (0, 1)
        if table.kind != "array" or not (is_pair or len(table.shape) == 1):
            return []
        places = index.values.astype(np.int64)
        if places.min() < 0 or places.max() >= table.shape[0]:
            return []
        entries = np.frombuffer(table.data or b"", numpy_dtype(table.dtype)).reshape(table.shape[0], -1)
        columns = entries[places].astype(np.float64 if is_float(table.dtype) else table.dtype).T
        found = [index._replace(values=each) for each in columns]
        if len(found) == 1:
            self.formulas[id] = found[0]
        return found

    def _is_tiled_scale(self, id: int) -> bool:
        node = self.node(id)
        if node.kind != "view" or node.dtype not in (FLOAT8, E8M0):
            return False
        source, index = self.under_views(id, tuple(axes(len(node.shape))), node.shape)
        is_permuted = prod(node.shape) <= prod(self.node(source).shape) and self.node(source).kind == "input"
        steps = (each * stride for each, stride in zip(index, self.node(source).strides, strict=False))
        return is_permuted and bool(sum(steps, Index()).simplify(node.shape).divided_axes)


def _cast(x: Traced, dtype: str) -> Traced:
    """Of a value that the dtype holds exactly."""
    return x if x.type == dtype else add_node(Node("map", dtype, args=(x.id,), op="cast"))


def _readers_of_quantized(nodes: Sequence[Node]) -> dict[int, dict[int, str]]:
    """The nodes on the way to a product that read a quantizer's results, with each such operand's dtype."""
    if not any(node.op in (ROUNDINGS[E8M0], ROUNDINGS[FLOAT4]) for node in nodes):
        return {}
    found: dict[int, dict[int, str]] = {}
    wanted = {id for id, node in enumerate(nodes) if node.kind == "contract"}
    for id in reversed(range(len(nodes))):
        for at, arg in enumerate(nodes[id].args if id in wanted else ()):
            source = nodes[arg]
            while source.op == "cast":
                source = nodes[source.args[0]]
            if dtype := "uint8" if (source.op, source.dtype) == ("or", "uint8") else QUANTIZED.get(source.op):
                found.setdefault(id, {})[at] = dtype
            elif nodes[arg].kind in ("view", "gather") or (
                nodes[arg].kind == "map" and nodes[arg].op in UNPACKING
            ):
                wanted.add(arg)
    return found
