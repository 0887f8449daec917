"""The transposes of views and gathers: each element of a gradient is added to the place it was read from.

A view is inverted where it can be, so that the result is a view again, or a sum of one. The gradient of
`x[2 * h + tap]` at position `s` is the sum over the taps of `g[(s - tap) // 2, tap]`, where that divides.
Only what has no such inverse becomes a scatter.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from pysuper.errors import Error
from pysuper.frontend.extents import has_sizes, most, surely
from pysuper.frontend.primitives import (
    apply,
    axes,
    broadcast,
    cast,
    iota,
    positions,
    reduce,
    replaced,
    scalar,
    scatter,
    view,
)
from pysuper.frontend.recording import current_graph
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.specs import row_major

FEW_PICKS = 8  # so many indices are compared with every place of a table, rather than sorted
FEW_PICKS_IN_A_ROW = 64  # likewise, where each row has its own
MOST_LAPS = 3
Shape = Sequence[int]


def transposed_view(g: Traced, index: Sequence[Index], shape: Shape) -> Traced:
    """For a view at `index` of an array of this shape."""
    if not all(isinstance(each, Index) for each in index):
        raise Error(
            "a slice or reshape whose positions depend on a Dim cannot be differentiated; "
            "keep that axis whole, or give it a fixed size"
        )
    if not most(g.size) or not most(math.prod(shape)):
        return scalar(0, g.type, shape)
    split, digits = _in_digits(g, index)
    unrolled = [_unrolled(split, each, extent) for each, extent in zip(digits, shape, strict=True)]
    digits, laps = [each for each, _ in unrolled], [count for _, count in unrolled]
    used = [axis for each in digits for axis in each.axes]
    if len(used) == len(set(used)) and not any(each.divided_axes for each in digits):
        total = _inverted(split, digits, [extent * count for extent, count in zip(shape, laps, strict=True)])
        for dim in (dim for dim, count in enumerate(laps) if count > 1):
            lap = Index.axis(total.ndim) * shape[dim]
            place = replaced(axes(total.ndim), dim, Index.axis(dim) + lap)
            total = reduce(
                "add", view(total, [*replaced(total.shape, dim, shape[dim]), laps[dim]], place), [total.ndim]
            )
        return total
    if not has_sizes((g.shape, shape)) and all(map(functools.partial(_is_inside, g), index, shape)):
        flat = sum((each * step for each, step in zip(index, row_major(tuple(shape)), strict=True)), Index())
        split, digits = _in_digits(g, [flat.simplify(g.shape)])
        if not digits[0].divided_axes:
            return _inverted(split, digits, [math.prod(shape)]).reshape(*shape)
    return _scattered(g, [_as_data(each, g.shape) for each in index], shape, list(range(g.ndim)))


def transposed_gather(g: Traced, indices: Sequence[Traced], shape: Shape) -> Traced:
    """For a gather from a table of this shape. An index that is a position stays one, as far as it can."""
    if not most(g.size) or not most(math.prod(shape)):
        return scalar(0, g.type, shape)
    known = {dim: at for dim, each in enumerate(indices) if (at := _as_position(each)) is not None}
    picked = {axis for dim, each in enumerate(indices) if dim not in known for axis in _varying(each)}
    rows = {axis for each in known.values() for axis in each.axes} & picked
    picks = math.prod(most(g.shape[axis]) for axis in picked - rows)
    places = math.prod(most(extent) for dim, extent in enumerate(shape) if dim not in known)
    compares = picks <= FEW_PICKS or (bool(rows) and min(picks, places) <= FEW_PICKS_IN_A_ROW)
    while not compares and (mixed := [dim for dim, at in known.items() if picked.intersection(at.axes)]):
        picked.update(axis for dim in mixed for axis in known.pop(dim).axes)

    data = [dim for dim in range(len(shape)) if dim not in known]
    summed, extents = sorted(picked - rows if compares else picked), [shape[dim] for dim in data]
    wrapped = [from_start(narrowed(indices[dim]), shape[dim]) for dim in data]
    total = (_compared if compares else _scattered)(g, wrapped, extents, summed)
    kept = [axis for axis in range(g.ndim) if axis not in summed]
    moved = [Index.axis(len(data) + kept.index(axis)) if axis in kept else 0 for axis in range(g.ndim)]
    index = [
        known[dim].substitute(moved) if dim in known else Index.axis(data.index(dim))
        for dim in range(len(shape))
    ]
    return transposed_view(total, index, shape)


def _bounds(x: Traced) -> list[int]:
    return list(map(most, x.shape))


def _is_inside(g: Traced, index: Index, extent: int) -> bool:
    low, high = index.range(g.shape)
    return low >= 0 and high < extent


def _unrolled(g: Traced, index: Index, extent: int) -> tuple[Index, int]:
    """A position that wraps around, as one in several copies of the array end to end; and how many."""
    if len(index.terms) == 1 and not index.constant and not has_sizes(extent):
        ((coefficient, kind, dividend, period),) = index.terms
        if (coefficient, kind, period) == (1, "%", extent):
            first, last = (each // period for each in dividend.range(_bounds(g)))
            if last - first < MOST_LAPS:
                return dividend - first * period, last - first + 1
    return index, 1


def _in_digits(g: Traced, index: Sequence[Index]) -> tuple[Traced, list[Index]]:
    """Splits the axes that are divided, so that `a // 4` and `a % 4` become two plain ones."""
    while split := next(filter(None, (_split_of(each, g.shape) for each in index)), None):
        axis, low = split
        place = replaced(axes(g.ndim), axis, Index.axis(axis) * low + Index.axis(g.ndim))
        g = view(g, [*replaced(g.shape, axis, -(-g.shape[axis] // low)), low], place)
        index = [each.substitute(place).simplify(_bounds(g)) for each in index]
    return g, list(index)


def _split_of(index: Index, shape: Shape) -> tuple[int, int] | None:
    for _, kind, dividend, divisor in index.terms:
        if kind == "axis":
            continue
        if inner := _split_of(dividend, shape):
            return inner
        for axis in set(dividend.axes) - set(dividend.divided_axes):
            low = divisor // math.gcd(dividend.coefficient(axis), divisor)
            if not has_sizes(shape[axis]) and 1 < low < shape[axis]:
                return axis, low
    return None


def _inverted(g: Traced, index: Sequence[Index], shape: Shape) -> Traced:
    """Each index is a sum of multiples of axes, which no other has."""
    used = sorted(axis for each in index for axis in each.axes)
    backward = {axis for each in index for axis in each.axes if each.coefficient(axis) < 0}
    g = _summed(g, [axis for axis in range(g.ndim) if axis not in used])
    flips = [
        g.shape[at] - 1 - Index.axis(at) if axis in backward else Index.axis(at)
        for at, axis in enumerate(used)
    ]
    renamed = [flips[used.index(axis)] if axis in used else 0 for axis in range(max(used, default=-1) + 1)]
    g, index = view(g, g.shape, flips), [each.substitute(renamed) for each in index]

    places, gaps, taps = dict[int, Index](), list[Index](), list[int]()
    for dim, each in enumerate(index):
        digits, position = _digits_of(each, _bounds(g)), Index.axis(dim) - each.constant
        for axis in sorted(set(each.axes) - set(digits)):
            places[axis] = Index.axis(len(shape) + len(taps))
            position -= places[axis] * each.coefficient(axis)
            taps.append(g.shape[axis])
        for axis in reversed(digits):
            places[axis], position = position // each.coefficient(axis), position % each.coefficient(axis)
        gaps.append(position)  # what is left must be zero, or else this reads past an extent of one
    widened = view(g, [*g.shape, *[1] * len(gaps)], axes(g.ndim))
    spread = view(widened, [*shape, *taps], [*(places[axis] for axis in range(g.ndim)), *gaps])
    return reduce("add", spread, range(len(shape), spread.ndim))


def _summed(g: Traced, dims: Sequence[int]) -> Traced:
    """A sum of one term is a view, at which the search need not consider a cut."""
    if not all(surely(g.shape[dim] == 1) for dim in dims):
        return reduce("add", g, dims)
    kept = [dim for dim in range(g.ndim) if dim not in dims]
    return view(
        g,
        [g.shape[dim] for dim in kept],
        [0 if dim in dims else Index.axis(kept.index(dim)) for dim in range(g.ndim)],
    )


def _digits_of(index: Index, extents: Sequence[int]) -> list[int]:
    """The longest axes that a position determines once the others are given, least significant first."""
    digits: list[int] = []
    for axis in sorted(index.axes, key=lambda each: -extents[each]):
        tried = sorted([*digits, axis], key=index.coefficient)
        steps = [
            (index.coefficient(a), extents[a], index.coefficient(b)) for a, b in itertools.pairwise(tried)
        ]
        if all(high % low == 0 and low * extent <= high for low, extent, high in steps):
            digits = tried
    return digits


def _as_data(index: Index, shape: Shape) -> Traced:
    low, high = index.range(list(map(most, shape)))
    return view(iota(high - low + 1), shape, [index - low]) + low


def _as_position(index: Traced) -> Index | None:
    kn = current_graph()
    node = kn.node(index.id)
    if node.kind == "iota":
        return Index.axis(0).simplify(node.shape)
    if node.kind == "scalar":
        return Index(int(node.scalar)) if node.scalar >= 0 else None
    if node.kind != "view" or node.has_sized_index or (source := kn.node(node.args[0])).kind != "iota":
        return None
    low, high = node.index[0].range(node.shape)
    return node.index[0] if low >= 0 and high < source.shape[0] else None


def _varying(index: Traced) -> list[int]:
    node = current_graph().node(index.id)
    if node.kind == "view" and not node.has_sized_index:
        return sorted({axis for each in node.index for axis in each.axes})
    return [] if node.kind == "scalar" else [axis for axis, extent in enumerate(node.shape) if extent > 1]


def narrowed(index: Traced) -> Traced:
    """With an extent of one wherever it does not change."""
    varying = _varying(index)
    shape = [extent if axis in varying else 1 for axis, extent in enumerate(index.shape)]
    return view(index, shape, [Index.axis(axis) if axis in varying else 0 for axis in range(index.ndim)])


def from_start(index: Traced, extent: int) -> Traced:
    index = index if index.type in ("int32", "int64") else cast(index, "int64")
    return apply("select", index < 0, index + extent, index)


def _compared(g: Traced, indices: Sequence[Traced], extents: Shape, summed: Sequence[int]) -> Traced:
    """Sums these axes into new leading ones, by comparing each index with each place."""
    shape = [*extents, *g.shape]
    tests = [index == cast(positions(shape, dim), index.type) for dim, index in enumerate(indices)]
    terms = broadcast(g, shape)
    if tests:
        terms = apply(
            "select", functools.reduce(functools.partial(apply, "and"), tests), terms, scalar(0, g.type)
        )
    return reduce("add", terms, [len(extents) + axis for axis in summed])


def _scattered(g: Traced, indices: Sequence[Traced], extents: Shape, summed: Sequence[int]) -> Traced:
    """The same, by a scatter. The indices change only along the summed axes."""
    kept, picks = [axis for axis in range(g.ndim) if axis not in summed], [g.shape[axis] for axis in summed]
    first = [Index.axis(summed.index(axis)) if axis in summed else 0 for axis in range(g.ndim)]
    ids, *others = (view(broadcast(each, g.shape), picks, first) for each in indices)
    if others:
        ids = cast(ids, "int64")
        inside = (ids >= 0) & (ids < extents[0])
        for index, extent in zip(others, extents[1:], strict=True):
            ids, inside = ids * extent + index, inside & (index >= 0) & (index < extent)
        ids = apply("select", inside, ids, scalar(-1, "int64"))
    columns = [g.shape[axis] for axis in kept]
    rows = g.transpose([*summed, *kept]).reshape(math.prod(picks), *columns)
    total = scatter("add", scalar(0, g.type, [math.prod(extents), *columns]), rows, ids.ravel())
    return total.reshape(*extents, *columns)
