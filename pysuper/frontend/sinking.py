"""Takes a gather to the arrays that its table is computed from, so that the table need never exist.

`(h @ w.T)[rows, label]` becomes the row sums of `h * w[label]`. The search cannot do this, since the verifier
takes a gather's table as opaque. An index out of range still reads zero.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from pysuper.frontend import primitives
from pysuper.frontend.primitives import apply, axes, broadcast_together, cast, iota, scalar, view
from pysuper.frontend.recording import current_graph, current_recording
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.symbolic import SymbolicGraph

Pick = Index | Traced  # along one dimension of a table: a position that is in range, or data
Shape = tuple[int, ...]

LEAST_SAVING = 4  # work is repeated for the picked elements only if they are this many times fewer
# Past these the table is probably a deep network's, which is needed whole anyway.
MOST_NODES = 48
MOST_SUMS = 2
LEAST_NESTED_SAVING, MOST_NESTED_SUMS = 2, 4  # where the search decides whether it pays


def gather(table: Traced, indices: Sequence[Traced], opened: set[int] | None = None) -> Traced:
    """`opened` gains the sums of which the result computes some elements again."""
    if isinstance(current_graph(), SymbolicGraph) and table.shape:  # it sinks when the graph is padded
        return primitives.gather(table, indices)
    try:
        result = (sinker := _Sinker(may_repeat_work=True)).gather(table, indices)
    except _NotWorthItError:
        return _Sinker(may_repeat_work=False).gather(table, indices)
    if opened is not None:
        opened |= sinker.opened
    return result


def through_maps(table: Traced, indices: Sequence[Traced]) -> Traced:
    """Through every map and view, however many elements are picked, but into no sum."""
    try:
        return _Sinker(may_repeat_work=True, takes_every_map=True).gather(table, indices)
    except _NotWorthItError:
        return primitives.gather(table, indices)


def through_sums(table: Traced, indices: Sequence[Traced], opened: set[int]) -> Traced | None:
    """Also into the sums that a sum's operands come from. None if it enters no product."""
    try:
        result = (sinker := _Sinker(may_repeat_work=True, nests_sums=True)).gather(table, indices)
    except _NotWorthItError:
        return None
    if all(current_graph().node(id).kind != "contract" for id in sinker.opened):
        return None
    opened |= sinker.opened
    return result


class _NotWorthItError(Exception):
    pass


class _Sinker:
    def __init__(
        self, may_repeat_work: bool, takes_every_map: bool = False, nests_sums: bool = False
    ) -> None:
        self.may_repeat_work, self.takes_every_map, self.nests_sums = (
            may_repeat_work,
            takes_every_map,
            nests_sums,
        )
        self.least_saving = LEAST_NESTED_SAVING if nests_sums else LEAST_SAVING
        self.most_sums = MOST_NESTED_SUMS if nests_sums else MOST_SUMS
        self.keeps_zero = True  # an index out of range still reads zero, with no select
        self.nodes = self.sums = 0
        self.in_sum = False
        self.done: dict[object, Traced] = {}
        self.opened: set[int] = set()

    def gather(self, table: Traced, indices: Sequence[Traced]) -> Traced:
        indices = broadcast_together(indices)
        shape = indices[0].shape
        if not table.size or not math.prod(shape):
            return scalar(0, table.type, shape)
        picks = [_as_pick(*each) for each in zip(indices, table.shape, strict=True)]
        result = self.read(table.id, picks, shape)
        for pick, extent in zip(picks, table.shape, strict=True):
            if isinstance(pick, Traced) and not self.keeps_zero and not _is_in_range(pick, extent):
                index = cast(pick, "int64")
                result = apply(
                    "select", (index >= -extent) & (index < extent), result, scalar(0, result.type)
                )
        return result.handle(table.type)

    def read(self, id: int, picks: list[Pick], shape: Shape) -> Traced:
        key = (id, shape, *(each.id if isinstance(each, Traced) else str(each) for each in picks))
        if key not in self.done:
            self.nodes += 1
            if self.may_repeat_work and (self.nodes > MOST_NODES or self.sums > self.most_sums):
                raise _NotWorthItError
            self.done[key] = self._read(id, picks, shape)
        return self.done[key]

    def _read(self, id: int, picks: list[Pick], shape: Shape) -> Traced:
        node = current_graph().node(id)
        table = Traced(current_graph(), id, node.shape, node.dtype)
        positions = [each for each in picks if isinstance(each, Index)]
        if len(positions) == len(picks):
            return view(table, shape, positions)
        if node.kind == "view" and not _pads(node):
            return self._through_view(node, picks, shape)
        if node.kind == "map" and node.op == "cast" and self.nodes <= MOST_NODES:
            return cast(self.read(node.args[0], picks, shape), node.dtype)
        if self._is_worth_repeating(node, math.prod(shape[dim] for dim in _span(picks))):
            self.keeps_zero = False
            self.opened.add(id)
            return self._repeated(node, picks, shape)
        return primitives.gather(table, [_as_data(each, shape) for each in picks])

    def _is_worth_repeating(self, node: Node, picked: int) -> bool:
        if node.kind in ("scalar", "iota"):
            return True
        if node.op == "stored":
            return False
        if self.takes_every_map:
            return node.kind in ("map", "view", "gather")
        if not self.may_repeat_work or self.least_saving * picked > math.prod(node.shape):
            return False
        if node.kind == "view":  # it pads, so this would turn one table into several
            raise _NotWorthItError
        return node.kind == "map" or (node.kind in ("reduce", "contract") and not self.in_sum)

    def _through_view(self, node: Node, picks: list[Pick], shape: Shape) -> Traced:
        source = current_graph().node(node.args[0]).shape
        data = {dim for dim, each in enumerate(picks) if isinstance(each, Traced)}
        positions = [0 if isinstance(each, Traced) else each for each in picks]
        moved: list[Pick] = []
        intact = set()
        for index, extent in zip(node.index, source, strict=True):
            if not data & set(index.axes):
                moved.append(index.substitute(positions).simplify(shape))
            elif index == Index.axis(dim := index.axes[0]) and extent == node.shape[dim]:
                moved.append(picks[dim])
                intact.add(dim)
            elif (leading := _leading_dim(index, data, node.shape, extent)) is not None:
                moved.append(_in_blocks(index, leading, picks, node.shape, shape))
                intact.add(leading)
            else:
                moved.append(_evaluated(index, picks, node.shape, shape))
        self.keeps_zero &= intact == data
        return self.read(node.args[0], moved, shape)

    def _through_padding(self, node: Node, picks: list[Pick], shape: Shape) -> Traced:
        positions = [0 if isinstance(each, Traced) else each for each in picks]
        moved, inside = list[Pick](), list[Traced]()
        for index, extent in zip(node.index, current_graph().node(node.args[0]).shape, strict=True):
            low, high = index.range(node.shape)
            if low >= 0 and high < extent and all(isinstance(picks[dim], Index) for dim in index.axes):
                moved.append(index.substitute(positions).simplify(shape))
                continue
            place = _evaluated(index, picks, node.shape, shape)
            moved.append(place if extent > 1 else Index())
            inside += [place >= 0] * (low < 0) + [place < extent] * (high >= extent)
        value = self.read(node.args[0], moved, shape)
        return apply("select", functools.reduce(operator.and_, inside), value, scalar(0, value.type))

    def _repeated(self, node: Node, picks: list[Pick], shape: Shape) -> Traced:
        if node.kind == "scalar":
            return scalar(node.scalar, node.dtype, shape)
        if node.kind == "iota":
            return cast(_from_start(picks[0], node.shape[0], shape), node.dtype)
        if node.kind == "view":
            return self._through_padding(node, picks, shape)
        if node.kind == "gather":
            table = Traced(
                current_graph(),
                node.args[0],
                (source := current_graph().node(node.args[0])).shape,
                source.dtype,
            )
            return primitives.gather(table, [self.read(each, picks, shape) for each in node.args[1:]])
        if node.kind == "map":
            return apply(node.op, *(self.read(each, picks, shape) for each in node.args))
        self.sums, self.in_sum = self.sums + 1, not self.nests_sums
        result = self._summed(node, picks, shape)
        self.in_sum = False
        return result

    def _summed(self, node: Node, picks: list[Pick], shape: Shape) -> Traced:
        """The operands are read with the summed dimensions after those of the gather."""
        *operands, kept = node.einsum_labels
        extents = {
            label: extent
            for arg, labels in zip(node.args, operands, strict=True)
            for label, extent in zip(labels, current_graph().node(arg).shape, strict=True)
            if label not in kept
        }
        wide = (*shape, *extents.values())
        if not math.prod(wide):
            raise _NotWorthItError
        by_label = dict(zip([*kept, *extents], [*picks, *axes(len(wide))[len(shape) :]], strict=True))
        terms, spans = [], []
        for arg, labels in zip(node.args, operands, strict=True):
            own = [by_label[label] for label in labels]
            span = _span(own)
            narrow = tuple(wide[dim] for dim in span)
            terms.append(self.read(arg, [_narrowed(each, span, wide) for each in own], narrow))
            spans.append(span)
        left = sorted({dim for span in spans for dim in span if dim < len(shape)})
        if node.kind == "reduce":
            total = primitives.reduce(node.op, terms[0], range(len(left), len(spans[0])))
        else:
            total = primitives.contract(terms[0], terms[1], [*spans, left])
        return view(total, shape, list(map(Index.axis, left)))


def _is_in_range(index: Traced, extent: int) -> bool:
    return current_recording().facts.largest(index.id) < extent


def _span(picks: list[Pick]) -> list[int]:
    """The dimensions along which any of them may change."""
    return sorted({dim for each in picks for dim in _varying(each)})


def _varying(pick: Pick) -> Sequence[int]:
    if isinstance(pick, Index):
        return pick.axes
    node = current_graph().node(pick.id)
    return [dim for each in node.index for dim in each.axes] if node.kind == "view" else range(pick.ndim)


def _narrowed(pick: Pick, dims: list[int], shape: Shape) -> Pick:
    """The same pick over only these dimensions of the shape."""
    places = [Index.axis(dims.index(dim)) if dim in dims else 0 for dim in range(len(shape))]
    if isinstance(pick, Index):
        return pick.substitute(places)
    return view(pick, [shape[dim] for dim in dims], places[: pick.ndim])


def _pads(node: Node) -> bool:
    spans = (each.range(node.shape) for each in node.index)
    source = current_graph().node(node.args[0]).shape
    return any(low < 0 or high >= extent for (low, high), extent in zip(spans, source, strict=True))


def _as_pick(index: Traced, extent: int) -> Pick:
    node = current_graph().node(index.id)
    if node.kind == "iota":
        position = Index.axis(0)
    elif node.kind == "view" and current_graph().node(node.args[0]).kind == "iota" and not _pads(node):
        position = node.index[0]
    else:
        return index
    return position if position.range(node.shape)[1] < extent else index


def _as_data(pick: Pick, shape: Shape) -> Traced:
    return pick if isinstance(pick, Traced) else view(iota(pick.range(shape)[1] + 1), shape, [pick])


def _from_start(pick: Pick, extent: int, shape: Shape) -> Traced:
    index = cast(_as_data(pick, shape), "int64")
    return index if isinstance(pick, Index) else apply("select", index < 0, index + extent, index)


def _leading_dim(index: Index, data: set[int], extents: Shape, extent: int) -> int | None:
    """The one dimension of data in an index, if it counts equal blocks that make up the whole `extent`."""
    dim, *others = data & set(index.axes)
    stride = index.coefficient(dim)
    rest = index - Index.axis(dim) * stride
    low, high = rest.range(extents)
    is_leading = dim not in rest.axes and low >= 0 and high < stride and stride * extents[dim] == extent
    return dim if is_leading and not others else None


def _in_blocks(index: Index, dim: int, picks: list[Pick], extents: Shape, shape: Shape) -> Traced:
    """It counts from the end, or is out of range, just where the pick along `dim` does or is."""
    pick, blocks = _as_data(picks[dim], shape), extents[dim]
    block = cast(pick, "int64")
    if current_recording().facts.largest(pick.id) > 2**32:  # its product might overflow
        block = apply("min", apply("max", block, scalar(-blocks - 1, "int64")), scalar(blocks, "int64"))
    within = index.substitute([0 if isinstance(each, Traced) else each for each in picks]).simplify(shape)
    return block * index.coefficient(dim) + _as_data(within, shape)


def _evaluated(index: Index, picks: list[Pick], extents: Shape, shape: Shape) -> Traced:
    total = scalar(index.constant, "int64", shape)
    for coefficient, kind, operand, divisor in index.terms:
        if kind == "axis":
            term = _from_start(picks[operand], extents[operand], shape)
        else:
            dividend = _evaluated(operand, picks, extents, shape)
            term = dividend // divisor if kind == "//" else dividend % divisor
        total = total + term * coefficient
    return total
