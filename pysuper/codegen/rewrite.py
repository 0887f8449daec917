"""Rewrites a block program into the form that is lowered.

Afterwards no reduction needs to know about edges: what lies past an extent has been replaced by the
reduction's identity, with an ordinary `select` on a `test`.
"""

from dataclasses import replace

from pysuper._core import CyTBGraph, Index, identity
from pysuper.codegen.precision import exact_values
from pysuper.records import Value

_KEEP_ZERO = {"add", "sub", "mul", "max", "min", "neg", "abs", "cast", "sqrt", "tanh"}  # of all-zero operands


def prepare(graph: CyTBGraph) -> CyTBGraph:
    rewriter, exact = _Rewriter(graph), exact_values(graph)
    renamed: dict[int, int] = {-1: -1}
    for id, old in enumerate(graph.values):
        value = replace(old, args=tuple(renamed[arg] for arg in old.args), rescale=renamed[old.rescale])
        if value.kind in ("reduce", "product"):
            value = rewriter.masked(rewriter.as_product(value))
        elif value.kind == "map" and value.op == "div" and id not in exact:
            value = rewriter.by_reciprocal(value)
        is_copy = value.kind == "map" and value.op == "cast" and rewriter.dtype(value.args[0]) == value.dtype
        renamed[id] = value.args[0] if is_copy else rewriter.add(value)
    stores = [replace(store, value=renamed[store.value]) for store in graph.stores]
    return graph.replace(values=rewriter.values, stores=stores)


class _Rewriter:
    def __init__(self, graph: CyTBGraph) -> None:
        self.values: list[Value] = []
        self._axes = graph.axes
        self._ids: dict[tuple[Value, str], int] = {}

    def add(self, value: Value) -> int:
        key = (value, repr(value.scalar))  # 0.0 == -0.0
        if key not in self._ids:
            self._ids[key] = len(self.values)
            self.values.append(value)
        return self._ids[key]

    def dtype(self, id: int) -> str:
        return self.values[id].dtype

    def as_product(self, value: Value) -> Value:
        """A sum of products becomes multiply-adds."""
        term = self.values[value.args[0]]
        if (value.kind, value.op, term.kind, term.op) != ("reduce", "add", "map", "mul"):
            return value
        return replace(value, kind="product", args=term.args) if term.dtype == value.dtype else value

    def by_reciprocal(self, value: Value) -> Value:
        """A divisor that many elements share is then inverted once."""
        numerator, divisor = value.args
        known = self.values[divisor]
        if known.kind == "constant" and 1e-30 < abs(known.scalar) < 1e30:
            inverse = Value("constant", scalar=1 / known.scalar)
        else:
            inverse = Value("map", op="div", args=(self.add(Value("constant", scalar=1.0)), divisor))
        return Value("map", op="mul", args=(numerator, self.add(inverse)))

    def masked(self, value: Value) -> Value:
        ragged = [axis for axis in value.over if self._axes[axis].extent % self._axes[axis].tile]
        return replace(value, args=tuple(self._mask(arg, ragged, value.op) for arg in value.args))

    def _mask(self, id: int, ragged: list[int], op: str) -> int:
        dtype = self.dtype(id)
        neutral = identity(op, dtype)
        inside = None
        for axis in ragged:
            if neutral == 0 and self._is_zero_past(id, axis):
                continue
            test = self.add(Value("test", "bool", index=(self._axes[axis].extent - 1 - Index.axis(axis),)))
            inside = test if inside is None else self.add(Value("map", "bool", (inside, test), "and"))
        if inside is None:
            return id
        return self.add(
            Value("map", dtype, (inside, id, self.add(Value("constant", dtype, scalar=neutral))), "select")
        )

    def _is_zero_past(self, id: int, axis: int) -> bool:
        """Loads fill with zeros past the extent of an axis that has a dimension to itself."""
        pending, seen = [id], set()
        while pending:
            value = self.values[pending.pop()]
            if value.kind == "map" and value.op in _KEEP_ZERO:
                pending.extend(set(value.args) - seen)
                seen.update(value.args)
            elif value.kind != "load" or not any(index.axes == (axis,) for index in value.index):
                return False
        return True
