"""Rewrites a block program into the form that is lowered.

- No reduction needs to know about edges afterwards: what lies past an extent has been replaced by the
  reduction's identity, with an ordinary `select` on a `test`.
- A constant factor is carried along, and applied as late as it can be. `exp(c * x - max(c * x))` becomes
  `exp(c * (x - max(x)))`, where c costs nothing: `exp` and `tanh` scale their argument anyway. Their `scalar`
  holds that factor.
- A division is a product with a reciprocal, which many elements can share. The fast reciprocal flushes, so a
  divisor that may lie near either end of float32's range is scaled first, and the numerator with it.

- `exp(c * (s - m))` becomes `exp2(s * a + b)`, one multiply-add for each element, where `s` comes from the
  tensor cores and the result goes back to them. Rounding `b` then costs no more than `s` has lost already.

The last three change roundings, and leave exact values alone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pysuper.codegen.analysis.magnitudes import Magnitude, magnitude_of
from pysuper.codegen.analysis.precision import Precision, precisions
from pysuper.ir._core import BlockProgram, Index, identity
from pysuper.ir.records import EXPONENTIALS, Carry, Value

LARGEST_FACTOR = 2.0**20  # that is carried along: a larger one could move an overflow
FAR, NEARER = 2.0**64, 2.0**32  # a divisor past the first, or its reciprocal, is scaled by the second
# A power of two whose shift is larger is taken with a factor of 1, so that the shift is exact. The numbers
# around it are then so far apart that only equal ones count, unless the factor is over the second.
LARGEST_SHIFT, LARGEST_FUSED_FACTOR = 2.0**26, 2.0
_KEEP_ZERO = {"add", "sub", "mul", "max", "min", "neg", "abs", "cast", "sqrt", "tanh"}  # of all-zero operands
_KEEP_FACTOR = {"add", "sub", "max", "min", "select"}  # if it is positive, and all operands have it


class Prepared(NamedTuple):
    graph: BlockProgram
    labels: list[int]  # the number, in the listing, of the value for which each was made
    precisions: list[Precision]


class _Scaled(NamedTuple):
    id: int
    factor: float = 1


def prepare(graph: BlockProgram, exact_stores: bool) -> Prepared:
    rewriter, renamed = _Rewriter(graph), {-1: _Scaled(-1)}
    axes, between = graph.value_axes, _between_products(graph.values)
    for id, (value, precision) in enumerate(zip(graph.values, precisions(graph, exact_stores), strict=True)):
        rewriter.label, rewriter.precision = id, precision
        rewriter.is_broadcast = bool(value.args) and axes[value.args[-1]] != axes[id]
        rewriter.is_between_products = id in between
        value = replace(value, rescale=rewriter.plain(renamed[value.rescale]))
        renamed[id] = rewriter.rewrite(value, [renamed[arg] for arg in value.args])
    stores = []
    for store in graph.stores:
        rewriter.label = store.value
        args = tuple(renamed[arg].id for arg in store.args)
        stores.append(replace(store, value=rewriter.plain(renamed[store.value]), args=args))
    loops = [
        replace(
            loop,
            limits=tuple(replace(each, value=renamed[each.value].id) for each in loop.limits),
            carries=tuple(Carry(renamed[x.state].id, rewriter.plain(renamed[x.next])) for x in loop.carries),
        )
        for loop in graph.loops
    ]
    return Prepared(
        graph.replace(values=rewriter.values, stores=stores, loops=loops),
        rewriter.labels,
        rewriter.precisions,
    )


def _between_products(values: Sequence[Value]) -> set[int]:
    """The maps of a result of the tensor cores that are an operand of theirs, or lead to one by maps."""
    after, before = set[int](), set[int]()
    for id, value in enumerate(values):
        if value.unit != "scalar" or (value.kind == "map" and after.intersection(value.args)):
            after.add(id)
    for id, value in reversed(list(enumerate(values))):
        if value.unit != "scalar" or (value.kind == "map" and id in before):
            before.update(value.args)
    return after & before


class _Rewriter:
    def __init__(self, graph: BlockProgram) -> None:
        self.values: list[Value] = []
        self.labels: list[int] = []
        self.precisions: list[Precision] = []
        self.label, self.precision = 0, Precision.FAST  # of the value that is being rewritten
        self._axes, self._buffers = graph.axes, graph.buffers
        self._magnitudes: list[Magnitude] = []
        self.is_broadcast = False  # its last operand lacks some of its axes
        self.is_between_products = False
        self._shifts: set[int] = set()  # differences whose second operand is shared by many elements
        self._ids: dict[tuple[Value, str], int] = {}

    def rewrite(self, value: Value, args: Sequence[_Scaled]) -> _Scaled:
        if value.kind == "map" and value.op == "cast" and self.values[args[0].id].dtype == value.dtype:
            return args[0]
        if value.kind == "state":  # two may look alike, so each gets its number
            return _Scaled(self._add(replace(value, args=(self.plain(args[0]),), scalar=self.label)))
        if value.kind in ("running", "previous"):
            return _Scaled(self._add(replace(value, args=(args[0].id,))), args[0].factor)
        is_loose = value.kind == "map" and value.dtype == "float32" and self.precision is not Precision.EXACT
        if is_loose and (scaled := self._scaled(value.op, args)):
            return scaled
        if is_loose and value.op in EXPONENTIALS and (power := self._shifted_power(value.op, args[0])):
            return power
        if is_loose and value.op in (*EXPONENTIALS, "tanh"):
            return _Scaled(self._add(replace(value, args=(args[0].id,), scalar=args[0].factor)))
        factor = self._common_factor(value, args)
        value = replace(value, args=tuple(self.plain(arg) if factor == 1 else arg.id for arg in args))
        if value.kind in ("reduce", "product"):
            value = self._masked(self._as_product(value))
        elif is_loose and value.op == "div":
            return _Scaled(self._quotient(*value.args))
        elif is_loose and value.op == "sub" and self.is_broadcast and self.is_between_products:
            self._shifts.add(self._add(value))
        return _Scaled(self._add(value), 1 if value.dtype == "bool" else factor)

    def plain(self, scaled: _Scaled) -> int:
        if scaled.factor == 1:
            return scaled.id
        product = Value("map", op="mul", args=(scaled.id, self._constant(scaled.factor)))
        return self._add(product, Precision.FAST)

    def _add(self, value: Value, precision: Precision | None = None) -> int:
        precision = precision or self.precision
        id = self._ids.setdefault((value, repr(value.scalar)), len(self.values))  # 0.0 == -0.0
        if id == len(self.values):
            self._magnitudes.append(magnitude_of(value, self.values, self._magnitudes, self._buffers))
            self.values.append(value)
            self.labels.append(self.label)
            self.precisions.append(precision)
        self.precisions[id] |= precision
        return id

    def _map(self, op: str, *args: int, precision: Precision | None = None) -> int:
        return self._add(Value("map", "bool" if op == "lt" else "float32", args, op), precision)

    def _shifted_power(self, op: str, exponent: _Scaled) -> _Scaled | None:
        factor = exponent.factor * (math.log2(math.e) if op == "exp" else 1)
        if exponent.id not in self._shifts or not 0 < factor <= LARGEST_FUSED_FACTOR:
            return None
        scores, shift = self.values[exponent.id].args
        is_moderate = self._map("lt", self._map("abs", shift), self._constant(LARGEST_SHIFT / factor))
        slope = self._map("select", is_moderate, self._constant(factor), self._constant(1.0))
        offset = self._map("mul", self._map("neg", shift), slope, precision=Precision.EXACT)
        fused = self._map("add", self._map("mul", scores, slope), offset)  # nvcc fuses no difference
        return _Scaled(self._add(Value("map", args=(fused,), op="exp2", scalar=1.0)))

    def _quotient(self, numerator: int, divisor: int) -> int:
        one = self._constant(1.0)
        if not self._magnitudes[divisor].has_normal_reciprocal:
            if not self.is_broadcast:
                return self._map("div", numerator, divisor, precision=Precision.EXACT)
            size, scale = self._map("abs", divisor), one
            for ordered, by in [
                ((size, self._constant(1 / FAR)), NEARER),
                ((self._constant(FAR), size), 1 / NEARER),
            ]:
                scale = self._map("select", self._map("lt", *ordered), self._constant(by), scale)
            numerator, divisor = (self._map("mul", each, scale) for each in (numerator, divisor))
        inverse = self._map("div", one, divisor)
        return inverse if numerator == one else self._map("mul", numerator, inverse)

    def _constant(self, scalar: float, dtype: str = "float32") -> int:
        return self._add(Value("constant", dtype, scalar=scalar))

    def _number(self, scaled: _Scaled) -> float | None:
        value = self.values[scaled.id]
        return value.scalar * scaled.factor if value.kind == "constant" else None

    def _scaled(self, op: str, args: Sequence[_Scaled]) -> _Scaled | None:
        """An operation that only multiplies by a constant."""
        kept, by = args[0], -1.0 if op == "neg" else None
        if op in ("mul", "div") and (number := self._number(args[1])):
            by = number if op == "mul" else 1 / number
        elif op == "mul":
            kept, by = args[1], self._number(args[0])
        if by and 1 / LARGEST_FACTOR <= abs(kept.factor * by) <= LARGEST_FACTOR:
            return _Scaled(kept.id, kept.factor * by)
        return None

    def _common_factor(self, value: Value, args: Sequence[_Scaled]) -> float:
        """A factor that can be taken out of an operation. Zero and infinity have any."""
        is_extreme = value.kind == "reduce" and value.op in ("max", "min")
        if not is_extreme and not (value.kind == "map" and value.op in (*_KEEP_FACTOR, "eq", "ne")):
            return 1
        operands = args[1:] if value.op == "select" else args
        factors = {
            arg.factor
            for arg in operands
            if arg.factor < 0 or self._number(arg) not in (0, math.inf, -math.inf)
        }
        if len(factors) != 1 or min(factors) <= 0:
            return 1
        # Two large numbers may overflow where their halves do not. No exponent is so large.
        may_overflow = (
            value.op in ("add", "sub") and min(factors) < 1 and self.precision is not Precision.ABSOLUTE
        )
        return 1 if may_overflow else min(factors)

    def _as_product(self, value: Value) -> Value:
        """A sum of products becomes multiply-adds."""
        term = self.values[value.args[0]]
        if (value.kind, value.op, term.kind, term.op) != ("reduce", "add", "map", "mul"):
            return value
        is_scaling = any(self.values[arg].kind == "constant" for arg in term.args)
        return (
            replace(value, kind="product", args=term.args, instruction="fma")
            if term.dtype == value.dtype and not is_scaling
            else value
        )

    def _masked(self, value: Value) -> Value:
        ragged = [axis for axis in value.over if self._axes[axis].extent % self._axes[axis].tile]
        return replace(value, args=tuple(self._mask(arg, ragged, value.op) for arg in value.args))

    def _mask(self, id: int, ragged: list[int], op: str) -> int:
        dtype = self.values[id].dtype
        neutral, inside = identity(op, dtype), None
        for axis in ragged:
            if neutral == 0 and self._is_zero_past(id, axis):
                continue
            test = self._add(Value("test", "bool", index=(self._axes[axis].extent - 1 - Index.axis(axis),)))
            inside = test if inside is None else self._add(Value("map", "bool", (inside, test), "and"))
        if inside is None:
            return id
        return self._add(Value("map", dtype, (inside, id, self._constant(neutral, dtype)), "select"))

    def _is_zero_past(self, id: int, axis: int) -> bool:
        """Loads give zeros past the extent of an axis with a dimension to itself, which TMA gives each."""
        pending, seen = [id], set[int]()
        while pending:
            value = self.values[pending.pop()]
            if value.kind == "map" and value.op in _KEEP_ZERO:
                pending.extend(set(value.args) - seen)
                seen.update(value.args)
                continue
            dimensions = [index.axes for index in value.index if axis in index.axes]
            is_sliced = any(axis in value.index[dim].axes for dim in value.gathered)
            if (
                value.kind != "load"
                or (is_sliced and value.copy.method == "tma")
                or not (dimensions if value.copy.method == "tma" else (axis,) in dimensions)
            ):
                return False
        return True
