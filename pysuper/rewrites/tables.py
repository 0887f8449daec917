"""A long formula of one small integer is a table, which a warp holds in registers.

So a 4-bit float costs one lookup, however its sign, exponent and fraction are taken apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from pysuper.frontend.primitives import gather
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import KernelGraph
from pysuper.ir.records import Node
from pysuper.ir.reference import function_of
from pysuper.ir.specs import INTEGERS, is_float
from pysuper.rewrites.rewriter import Rewriter

MOST_ENTRIES = 32  # one for each lane
FEWEST_STEPS = 6  # of a formula that is worth a table


class Formula(NamedTuple):
    key: int  # the small integer
    values: np.ndarray  # for each value of the key; those for negative ones come last
    steps: frozenset[int]


class FormulaRewriter(Rewriter):
    """Follows the values that are functions of one small integer."""

    needs_numbers = True
    most_entries: ClassVar[int] = MOST_ENTRIES

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self.formulas: dict[int, Formula] = {}

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(node.op in ("and", "shr", "mod") and node.dtype in INTEGERS for node in nodes)

    def formula(self, id: int, node: Node) -> Formula | None:
        if found := self._continued(id, node) or self._started(id, node):
            self.formulas[id] = found
        return found

    def _started(self, id: int, node: Node) -> Formula | None:
        varies = bool(node.args) or node.kind == "input"
        if (
            node.dtype not in INTEGERS
            or not varies
            or (largest := self.facts.largest(id)) >= self.most_entries
        ):
            return None
        limits = np.iinfo(node.dtype)
        values = [*range(min(int(largest), limits.max) + 1), *range(max(-int(largest), limits.min), 0)]
        return (
            Formula(id, np.array(values, node.dtype), frozenset())
            if len(values) <= self.most_entries
            else None
        )

    def _continued(self, id: int, node: Node) -> Formula | None:
        varying = [self.formulas.get(arg) for arg in node.args if self.node(arg).kind != "scalar"]
        known = [each for each in varying if each]
        if node.kind != "map" or node.op == "stored" or len(known) < len(varying):
            return None
        if len({each.key for each in known}) != 1:
            return None
        with np.errstate(all="ignore"):
            values = np.asarray(function_of(node.op)(*map(self._values, node.args))).astype(_wide(node.dtype))
        return Formula(known[0].key, values, frozenset([id]).union(*(each.steps for each in known)))

    def _values(self, id: int) -> np.ndarray:
        node = self.node(id)
        return np.array(node.scalar, _wide(node.dtype)) if node.kind == "scalar" else self.formulas[id].values


class SmallTables(FormulaRewriter):
    name = "tabulate a function of a few bits"

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not (formula := self.formula(id, node)):
            return None
        with np.errstate(over="ignore"):
            entries = formula.values.astype(np.float32)
        is_exact = is_float(node.dtype) and np.array_equal(entries, formula.values)
        if not is_exact or len(formula.steps) < FEWEST_STEPS or not all(node.shape):
            return None
        table = add_node(Node("array", "float32", entries.shape, data=entries.tobytes(), name="table"))
        picked = gather(table, [self.array(formula.key)])
        result = (
            picked
            if node.dtype == "float32"
            else add_node(Node("map", node.dtype, args=(picked.id,), op="cast"))
        )
        self.formulas[result.id], self.has_changed = formula, True
        return result


def _wide(dtype: str) -> str:
    return "float64" if is_float(dtype) else dtype
