"""The value of a kernel graph, computed with NumPy in float64. Integers keep their dtypes, and wrap.

Small nodes are computed whole, in order, and dropped after their last use. A large one, such as a
(16, 2048, 2048) table of scores, never exists whole: its users ask for one window of it at a time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from pysuper.ir._core import Index, KernelGraph, identity
from pysuper.ir.philox import philox
from pysuper.ir.records import SCANS, Node
from pysuper.ir.recurrence import Recurrence, recurrences, step_nodes
from pysuper.ir.specs import E8M0, ROUNDINGS, is_float, numpy_dtype

Window = tuple[range, ...]
Memo = dict[tuple[int, Window], np.ndarray]

WHOLE_ELEMENTS = 1 << 22  # a node up to this size, or that of an output, is computed whole
WINDOW_ELEMENTS = 1 << 19
# Windows are recomputed for each user, so a node whose window takes more effort than this is kept whole.
MOST_EFFORT = 100
EFFORT = {
    "contract": 30,
    "reduce": 30,
    **dict.fromkeys(["sort", "argsort", "scatter", *SCANS], MOST_EFFORT + 1),
}


def special(name: str, x: np.ndarray) -> np.ndarray:
    if find_spec("scipy"):
        return getattr(import_module("scipy.special"), name)(x)
    return np.vectorize(getattr(math, name), otypes=[np.float64])(x)


def rounded(dtype: str, x: np.ndarray) -> np.ndarray:
    """In one step: ml_dtypes converts a double by way of float32, which can round twice."""
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    if dtype == E8M0:  # below its least value, it has no zero to round to
        x = np.where(x > 0, np.maximum(x, float(info.smallest_normal)), x)
    last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place).astype(info.dtype).astype(x.dtype)


# An operator that is not listed has its name in NumPy or in scipy.special.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "select": np.where,
    "cast": np.asarray,
    **dict.fromkeys(["stored", "detach", "opaque"], lambda x: x),
    "surrogate": lambda value, stand_in: value,
    "philox": philox,
    "floordiv": np.floor_divide,
    "to_bits": lambda x: x.astype(np.float32).view(np.uint32),
    "to_bits_f16": lambda x: np.where(x != x, 0x7FFF, x.astype(np.float16).view(np.uint16)),
    "from_bits": lambda x: x.view(np.float32),
    "from_bits_f16": lambda x: x.astype(np.uint16).view(np.float16),
    "has_bit": lambda x, place: x.astype(np.int64).astype(np.uint64) >> place.astype(np.uint64) & 1 != 0,
    "from_bits_e2m1": lambda x: (x & 15).astype(np.uint8).view(numpy_dtype("float4_e2m1fn")),
    "expect": lambda value, usual: value,
    **{op: partial(rounded, dtype) for dtype, op in ROUNDINGS.items()},
}


def evaluate(
    kn: KernelGraph, arrays: Sequence[np.ndarray], maps: Callable[[str], Any] | None = None
) -> list[np.ndarray]:
    """The outputs for NumPy inputs of the graph's shapes. `maps` stands in for `function_of`."""
    with np.errstate(all="ignore"):
        return _Evaluation(kn, arrays, maps or function_of).outputs()


class _Evaluation:
    def __init__(self, kn: KernelGraph, arrays: Sequence[np.ndarray], maps: Callable[[str], Any]) -> None:
        self.maps = maps
        self.results = kn.outputs
        self.nodes = live_nodes(kn)
        self.users = Counter(arg for node in self.nodes.values() for arg in node.args)
        self.whole = {id: np.asarray(array) for id, array in zip(kn.inputs, arrays, strict=True)}
        self.effort: dict[int, int] = {}  # of each node that is read by windows
        self.in_step, self.loops = step_nodes(self.nodes), recurrences(self.nodes)
        self.step = 0  # of the scan that is running
        self.scanned: dict[int, np.ndarray] = {}  # the results of a loop that has run, until their turn

    def outputs(self) -> list[np.ndarray]:
        limit = max([WHOLE_ELEMENTS, *(math.prod(self.nodes[id].shape) for id in self.results)])
        waiting = self.users + Counter(self.results)
        for id, node in self.nodes.items():
            effort = EFFORT.get(node.kind, 1) + max((self.effort.get(arg, 0) for arg in node.args), default=0)
            if id in self.in_step or (math.prod(node.shape) > limit and effort <= MOST_EFFORT):
                self.effort[id] = effort
            else:
                self.whole[id] = (
                    self.scan(id) if node.kind in SCANS else self.read(id, _all_of(node.shape), {})
                )
                self.release(node.args, waiting)
        return [np.array(self.whole[id], _wide(self.nodes[id].dtype), order="C") for id in self.results]

    def scan(self, id: int) -> np.ndarray:
        if id not in self.scanned:
            self.run(Recurrence.of(self.nodes[id]))
        return self.scanned.pop(id)

    def run(self, loop: Recurrence) -> None:
        def value(id: int, memo: Memo) -> np.ndarray:
            return _widened(self.read(id, _all_of(self.nodes[id].shape), memo))

        results = {id: self.nodes[id] for id in self.loops[loop]}
        stacked = {id: np.empty(x.shape, _wide(x.dtype)) for id, x in results.items() if x.kind == "scan"}
        self.whole |= {state: value(self.nodes[state].args[0], {}) for state, _ in loop.carries}
        for step in range(self.nodes[loop.steps].shape[0])[:: -1 if loop.reversed else 1]:
            self.step = step
            memo: Memo = {}
            for id, rows in stacked.items():
                rows[step] = value(results[id].args[1], memo)
            self.whole |= {state: value(after, memo) for state, after in loop.carries}
        lasts = {state: self.whole.pop(state) for state, _ in loop.carries}
        self.scanned |= {id: stacked[id] if id in stacked else lasts[x.args[1]] for id, x in results.items()}

    def release(self, ids: Sequence[int], waiting: Counter[int]) -> None:
        for id in ids:
            waiting[id] -= 1
            if not waiting[id]:
                self.whole.pop(id, None)
                if id in self.effort:
                    self.release(self.nodes[id].args, waiting)

    def read(self, id: int, window: Window, memo: Memo) -> np.ndarray:
        """A window of a node. It may be a broadcast, and an input's floats are not yet widened."""
        if id in self.whole:
            return self.whole[id][_slices(window)]
        if (id, window) in memo:
            return memo[id, window]
        node, shape = self.nodes[id], _shape_of(window)
        value = self.compute(node, window, memo) if all(shape) else np.zeros((), _wide(node.dtype))
        value = np.broadcast_to(value, shape)
        if self.users[id] > 1:
            memo[id, window] = value
        return value

    def compute(self, node: Node, window: Window, memo: Memo) -> np.ndarray:
        match node.kind:
            case "array":
                stored = np.frombuffer(node.data or b"", numpy_dtype(node.dtype))
                return stored.reshape(node.shape)[_slices(window)]
            case "scalar" | "empty":
                return np.array(node.scalar, _wide(node.dtype))
            case "iota":
                return np.arange(window[0].start, window[0].stop).astype(node.dtype)
            case "map":
                operands = [_widened(unbroadcast(self.read(arg, window, memo))) for arg in node.args]
                return np.asarray(self.maps(node.op)(*operands)).astype(_wide(node.dtype), copy=False)
            case "slice":
                return self.read(node.args[0], (range(self.step, self.step + 1), *window), memo)[0, ...]
            case "view":
                return self.view(node, window, memo)
            case "update":
                table, *operands = (self.read(arg, _all_of(self.nodes[arg].shape), memo) for arg in node.args)
                return updated(node, np.array(table, _wide(node.dtype)), *operands)[_slices(window)]
            case "sort" | "argsort":
                whole = [_all_of(node.shape)[dim] if dim in node.dims else x for dim, x in enumerate(window)]
                rows = _widened(self.read(node.args[0], tuple(whole), memo))
                return ordered(node, rows).take(window[node.dims[0]], node.dims[0])
            case "scatter":
                table, values, ids = (
                    self.read(arg, _all_of(self.nodes[arg].shape), memo) for arg in node.args
                )
                return scattered(node, np.array(table, _wide(node.dtype)), _widened(values), ids)[
                    _slices(window)
                ]
            case "gather":
                table = self.read(node.args[0], _all_of(self.nodes[node.args[0]].shape), memo)
                return _gather(table, [unbroadcast(self.read(arg, window, memo)) for arg in node.args[1:]])
        labels = node.einsum_labels
        spans = {
            label: range(extent)
            for arg, each in zip(node.args, labels, strict=False)
            for label, extent in zip(each, self.nodes[arg].shape, strict=True)
        }
        return self.fold(node, labels, spans | dict(zip(labels[-1], window, strict=True)), memo)

    def view(self, node: Node, window: Window, memo: Memo) -> np.ndarray:
        shape, source = _shape_of(window), self.nodes[node.args[0]]
        moved = [Index.axis(dim) + span.start for dim, span in enumerate(window)]
        index = [each.substitute(moved).simplify(shape) for each in node.index]
        box = [range(low, high + 1) for low, high in (each.range(shape) for each in index)]
        inside = tuple(
            range(max(span.start, 0), min(span.stop, extent))
            for span, extent in zip(box, source.shape, strict=True)
        )
        if not all(inside):
            return np.zeros((), _wide(node.dtype))
        values = self.read(node.args[0], inside, memo)
        index = [each - span.start for each, span in zip(index, inside, strict=True)]
        if list(inside) == box and not any(each.divided_axes for each in index):
            return _strided(values, index, shape)
        axes = np.ogrid[tuple(map(slice, shape))] if shape else ()
        return _lookup(values, [np.asarray(positions_of(each, axes)) for each in index])

    def fold(
        self, node: Node, labels: Sequence[tuple[int, ...]], spans: dict[int, range], memo: Memo
    ) -> np.ndarray:
        """A reduction or contraction over `spans`, halved until its operands' windows are small."""
        windows = [tuple(spans[label] for label in each) for each in labels[:-1]]
        large = [
            side
            for side, arg in enumerate(node.args)
            if arg in self.effort and math.prod(_shape_of(windows[side])) > WINDOW_ELEMENTS
        ]
        if not large:
            operands = [_widened(self.read(*each, memo)) for each in zip(node.args, windows, strict=True)]
            return (
                contract(operands, labels, _matmul) if node.kind == "contract" else _reduce(node, operands[0])
            )

        costliest = max(large, key=lambda side: self.effort[node.args[side]])
        label = max(
            (each for each in labels[costliest] if len(spans[each]) > 1),
            key=lambda each: (each in labels[-1], all(each in others for others in labels)),
        )
        shared = dict(memo)
        for side, arg in enumerate(node.args):
            if side not in large and label not in labels[side]:
                shared[arg, windows[side]] = self.read(arg, windows[side], memo)
        span, middle = spans[label], len(spans[label]) // 2
        halves = [
            self.fold(node, labels, spans | {label: half}, dict(shared))
            for half in (span[:middle], span[middle:])
        ]
        if label in labels[-1]:
            return np.concatenate(halves, axis=labels[-1].index(label))
        return function_of(node.op if node.kind == "reduce" else "add")(*halves)


def live_nodes(kn: KernelGraph) -> dict[int, Node]:
    """The inputs, and every node that an output depends on, with operands before their users."""
    wanted, found = {*kn.inputs, *kn.outputs}, {}
    for id in reversed(range(len(kn))):
        if id in wanted:
            found[id] = kn.node(id)
            wanted.update(found[id].args)
    return dict(reversed(found.items()))


def function_of(op: str) -> Any:
    return FUNCTIONS.get(op) or getattr(np, op, None) or partial(special, op)


def _wide(dtype: str) -> np.dtype:
    return np.dtype(np.float64 if is_float(dtype) else dtype)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(_wide(array.dtype.name), copy=False)


def _all_of(shape: Sequence[int]) -> Window:
    return tuple(map(range, shape))


def _shape_of(window: Window) -> tuple[int, ...]:
    return tuple(map(len, window))


def _slices(window: Window) -> tuple[Any, ...]:
    return (*(slice(span.start, span.stop) for span in window), ...)


def unbroadcast(array: np.ndarray) -> np.ndarray:
    return array[
        _slices(
            tuple(range(n if step else min(n, 1)) for n, step in zip(array.shape, array.strides, strict=True))
        )
    ]


def _strided(values: np.ndarray, index: Sequence[Index], shape: tuple[int, ...]) -> np.ndarray:
    first = values[_slices(tuple(range(each.constant, each.constant + 1) for each in index))]
    strides = [
        sum(each.coefficient(dim) * stride for each, stride in zip(index, values.strides, strict=True))
        for dim in range(len(shape))
    ]
    # as_strided goes through the array interface, which has no name for bfloat16.
    return as_strided(first.view(f"u{values.itemsize}"), shape, strides, writeable=False).view(values.dtype)


def positions_of(index: Index, axes: Sequence[np.ndarray]) -> Any:
    total: Any = index.constant
    for coefficient, kind, operand, divisor in index.terms:
        term = axes[operand] if kind == "axis" else positions_of(operand, axes)
        total = total + coefficient * (term % divisor if kind == "%" else term // divisor)
    return total


def _lookup(table: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """`table[positions]`, and zero where a position is outside it."""
    clipped = tuple(np.clip(each, 0, n - 1) for each, n in zip(positions, table.shape, strict=True))
    values = np.asarray(table[clipped])
    for wanted, taken in zip(positions, clipped, strict=True):
        if (outside := wanted != taken).any():
            np.copyto(values, np.zeros((), table.dtype), where=outside)
    return values


def _gather(table: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    if not table.size:
        return np.zeros((), table.dtype)
    positions = []
    for index, extent in zip(indices, table.shape, strict=True):
        signed = index.astype(np.int64)
        positions.append(np.where(index < 0, signed + extent, signed))
    return _lookup(table, positions)


def updated(node: Node, table: np.ndarray, values: np.ndarray, *places: np.ndarray) -> np.ndarray:
    """Does an update in `table` itself."""
    axes, inside = np.indices(values.shape, sparse=True), np.ones(values.shape, bool)
    index = [positions_of(each, axes) for each in node.index]
    for dim, place in zip(node.dims, places, strict=True):
        index[dim] = index[dim] + unbroadcast(place).astype(np.int64)
    for each, extent in zip(index, table.shape, strict=True):
        inside &= (each >= 0) & (each < extent)
    elements = tuple(np.broadcast_to(each, values.shape)[inside] for each in index)
    if node.combine and table.ndim:
        function_of(node.combine).at(table, elements, values[inside])
    elif node.combine:
        table[()] = function_of(node.combine).reduce(values, None, initial=table[()], dtype=table.dtype)
    elif table.ndim:
        table[elements] = values[inside]
    else:
        return values.reshape(())
    return table


def ordered(node: Node, source: np.ndarray) -> np.ndarray:
    order = np.argsort(source, node.dims[0], kind="stable")
    return np.take_along_axis(source, order, node.dims[0]) if node.kind == "sort" else order.astype(np.int32)


def scattered(node: Node, table: np.ndarray, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Does a scatter in `table` itself."""
    inside = (ids >= 0) & (ids < len(table))
    function_of(node.op).at(table, ids[inside], values[inside])
    return table


def _reduce(node: Node, source: np.ndarray) -> np.ndarray:
    initial = source.dtype.type(identity(node.op, node.dtype))
    return function_of(node.op).reduce(source, node.dims, source.dtype, initial=initial)


def contract(
    operands: Sequence[np.ndarray], labels: Sequence[tuple[int, ...]], matmul: Callable[..., Any]
) -> np.ndarray:
    a, b = operands
    left, right, result = labels
    extents = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in result if label not in right]
    columns = [label for label in result if label not in left]
    summed = [label for label in left if label in right and label not in result]

    def matrices(array: np.ndarray, own: tuple[int, ...], *groups: list[int]) -> np.ndarray:
        ordered = np.einsum(array, own, [label for group in groups for label in group])
        return ordered.reshape([math.prod(extents[label] for label in group) for group in groups])

    product = matmul(matrices(a, left, batch, rows, summed), matrices(b, right, batch, summed, columns))
    order = batch + rows + columns
    return product.reshape([extents[label] for label in order]).transpose([order.index(n) for n in result])


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiplies integers as floats where that is exact, since NumPy's integer product is slow."""
    if a.dtype.kind in "iu":
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        if np.abs(wide_a).max(initial=0) * np.abs(wide_b).max(initial=0) * a.shape[-1] < 2**52:
            return (wide_a @ wide_b).astype(np.int64).astype(a.dtype)
    return a @ b
