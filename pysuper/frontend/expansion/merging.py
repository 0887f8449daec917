"""Sorts of any length, from sorts of tiles.

All ranks: a merge sort. Each pass merges pairs of runs. A search along the merge path finds the elements that
belong in each tile of the result, and the tile sorts them. The earlier run's stand first, so it is stable.
An `argsort` is a `sort` of integers that have each element's key above its position.

The first or last k ranks: the axis is cut into runs. Those k elements all lie in the k runs with the most
extreme elements, so short sorts find them. The chosen runs keep their order, so ties fall as in the whole.
"""

from __future__ import annotations

import math

from pysuper.frontend import sinking
from pysuper.frontend.expansion.thresholds import Thresholds, power_of_two_from
from pysuper.frontend.primitives import apply, cast, positions, reduce, scalar, shifted, sort
from pysuper.frontend.searching import comes_before, count, last_true_by_block, places_along, take
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import identity
from pysuper.ir.specs import is_float

POSITION_BITS = 30
INFINITY_BITS = 0x7F800000  # of float32
FEW = 8  # ranks are few if the axis has so many times more


def ordered(kind: str, x: Traced, dim: int, ranks: range, thresholds: Thresholds) -> Traced:
    """A `sort` or an `argsort`, which is right at `ranks`."""
    length = x.shape[dim]
    if not x.size or not ranks:
        return scalar(0, x.type if kind == "sort" else "int32", x.shape)
    if length <= thresholds.longest_sort and not _is_too_wide(kind, x):
        return sort(kind, x, dim)
    rows = numpy.moveaxis(x, dim, -1)
    is_last = length - ranks.start < ranks.stop
    wanted = length - ranks.start if is_last else ranks.stop
    found = _extremes(kind, rows, wanted, is_last, thresholds)
    placed = shifted(found, rows.shape, [0] * (x.ndim - 1) + [(length - wanted) * is_last])
    return numpy.moveaxis(placed, -1, dim)


def _is_too_wide(kind: str, x: Traced) -> bool:
    """A block sorts keys of up to 64 bits, and an `argsort`'s hold a position too."""
    return kind == "argsort" and x.type in ("int64", "uint64")


def _highest(x: Traced) -> Traced:
    return scalar(math.nan if is_float(x.type) else identity("min", x.type), x.type)


def _along_rows(table: Traced, place: Traced) -> Traced:
    """From each row, the elements at `place`, which has more dimensions in place of the last."""
    rows = (*table.shape[:-1], *place.shape[table.ndim - 1 :])
    return take(table, *(places_along(rows, dim) for dim in range(table.ndim - 1)), place)


def _in_runs(x: Traced, length: int, fill: Traced, is_filled_first: bool = False) -> Traced:
    spare = -x.shape[-1] % length
    shape, start = (*x.shape[:-1], x.shape[-1] + spare), spare * is_filled_first
    if spare:
        place = positions(shape, x.ndim - 1)
        inside = place >= start if is_filled_first else place < x.shape[-1]
        x = apply("select", inside, shifted(x, shape, [0] * (x.ndim - 1) + [start]), fill)
    return x.reshape(*shape[:-1], shape[-1] // length, length)


def _whole(kind: str, x: Traced, thresholds: Thresholds) -> Traced:
    if _is_too_wide(kind, x):
        by_low = _whole(kind, cast(x, "uint32"), thresholds)
        high = cast(_along_rows(x, by_low) >> 32, x.type.replace("64", "32"))
        return _along_rows(by_low, _whole(kind, high, thresholds))
    length, tile = x.shape[-1], thresholds.merge_tile
    if length <= thresholds.longest_sort:
        return sort(kind, x, x.ndim - 1)
    if kind == "argsort":
        packed = (_as_integers(x) << POSITION_BITS) + positions(x.shape, x.ndim - 1)
        return cast(_whole("sort", packed, thresholds) & (1 << POSITION_BITS) - 1, "int32")
    values = sort("sort", _in_runs(x, tile, _highest(x)), x.ndim)
    flat = (*x.shape[:-1], values.shape[-2] * tile)
    for doublings in range((values.shape[-2] - 1).bit_length()):
        values = _merged(values.reshape(flat), tile << doublings, tile)
    return values.reshape(flat)[..., :length]


def _as_integers(x: Traced) -> Traced:
    """Of 32 bits or fewer, in the same order. The two zeros are equal, and so are all NaNs."""
    if not is_float(x.type):
        return cast(x, "int64")
    bits = cast(apply("to_bits", cast(x, "float32")), "int32")
    size = bits & 2**31 - 1
    return cast(
        numpy.where(size > INFINITY_BITS, INFINITY_BITS + 1, numpy.where(bits < 0, -size, size)), "int64"
    )


def _merged(values: Traced, run: int, tile: int) -> Traced:
    """In tiles. The last pair of runs may be short."""
    total, lead = values.shape[-1], (None,) * (values.ndim - 1)
    start = count(total // tile)[(*lead, ..., None)] * tile
    first = start // (2 * run) * (2 * run)
    second, end = numpy.minimum(first + run, total), numpy.minimum(first + 2 * run, total)
    outputs = (start - first + count(2) * tile)[..., None]  # of its pair of runs, before a tile and after it

    def is_taken(number: Traced) -> Traced:
        """Whether so many of the outputs, or more, come from the first run."""
        own, other = first[..., None] + number - 1, second[..., None] + outputs - number
        is_beaten = comes_before(_along_rows(values, other), _along_rows(values, own))
        return (number <= outputs) & (own < second[..., None]) & ((other >= end[..., None]) | ~is_beaten)

    taken = last_true_by_block(is_taken, run)
    before, share = taken[..., 0, :], taken[..., 1, :] - taken[..., 0, :]

    place = count(tile)
    source = numpy.where(place < share, first + before, second + start - first - before - share) + place
    return sort("sort", _along_rows(values, source), values.ndim)


def _extremes(kind: str, x: Traced, wanted: int, is_last: bool, thresholds: Thresholds) -> Traced:
    """The first or the last so many ranks."""
    length, last = x.shape[-1], x.ndim - 1
    if length <= thresholds.longest_sort or FEW * wanted > length:
        return _whole(kind, x, thresholds)[..., slice(length - wanted, None) if is_last else slice(wanted)]
    run = max(2, power_of_two_from(math.sqrt(length / wanted / 2)))
    fill = scalar(identity("max", x.type), x.type) if is_last else _highest(x)
    runs = _in_runs(x, run, fill, is_filled_first=is_last)
    chosen = _extremes(
        "argsort", reduce("max", runs, [x.ndim]) if is_last else _least(runs), wanted, is_last, thresholds
    )
    chosen = _whole("sort", chosen, thresholds)
    starts = chosen * run - (runs.shape[-2] * run - length) * is_last
    place = numpy.repeat(starts, run, last) + count(wanted * run) % run
    rows = [positions(place.shape, dim) for dim in range(last)]
    candidates = sinking.gather(x, [*rows, cast(place, "uint32")])
    if length % run:
        candidates = apply("select", (place >= 0) & (place < length), candidates, fill)
    found = _extremes(kind, candidates, wanted, is_last, thresholds)
    if kind == "sort":
        return found
    if wanted > thresholds.longest_sort // FEW:
        return _along_rows(starts, found // run) + found % run
    is_its_run = (found // run)[..., None] == count(wanted)  # a gather would take another launch
    return reduce("add", numpy.where(is_its_run, starts[..., None, :], 0), [x.ndim]) + found % run


def _least(runs: Traced) -> Traced:
    """Of each run, the element that a sort puts first."""
    dims = [runs.ndim - 1]
    if not is_float(runs.type):
        return reduce("min", runs, dims)
    least = reduce("min", apply("select", runs == runs, runs, scalar(math.inf, runs.type)), dims)
    return apply("select", reduce("max", runs == runs, dims), least, _highest(runs))
