"""Proves that a grouped product's tiles have each row once, under its own key, by trying all cases.

At the real size, a segment's tiles depend only on its size, and prefix sums move them along. So every size is
tried. Those sums are the same code at any size, and are tried on all keys, or all ends, of a miniature.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from pysuper.frontend.expansion import Thresholds
from pysuper.frontend.primitives import cast, reduce
from pysuper.frontend.recording import Recording
from pysuper.frontend.searching import count
from pysuper.frontend.traced import add_node, numpy
from pysuper.ir import reference
from pysuper.ir.records import Node
from pysuper.rewrites.grouping.tiles import Tiling, sorted_tiles, start_of, tiles_in, tiles_of_runs
from pysuper.verify.miniatures import batched, every_vector

ROWS, GROUPS, ENDS = 6, 2, 3
TILING = Tiling(height=2, usual=1, filled=1)
UNIT = 16  # over any number of slots
MOST_PAIRS = 2**22  # of a size and a tile


def longest_proved(rows: int, height: int) -> int:
    return min(rows, math.isqrt(MOST_PAIRS * height))


@functools.cache
def size_counterexample(rows: int, height: int) -> int | None:
    """The size of a segment whose tiles do not cover it end to end, or are more than the grid allows for."""
    sizes = np.arange(longest_proved(rows, height) + 1, dtype=np.int32)[:, None]
    tile, tiles = np.arange(len(sizes) // height + 2, dtype=np.int32), tiles_in(sizes, height)
    start = start_of(tile, np.zeros_like(tile), height)
    filled = np.where(tile < tiles, np.clip(sizes - start, 0, height), 0)
    ends = np.cumsum(filled, 1, dtype=np.int32)
    is_right = ((tile >= tiles) | (start + filled == ends)) & (ends[:, -1:] == sizes)
    is_right &= (tiles * height < sizes + height) & (start_of(tiles, tiles * height - sizes, height) == sizes)
    return None if is_right.all() else int(is_right.all(1).argmin())


@functools.cache
def tiles_counterexample(thresholds: Thresholds | None) -> np.ndarray | None:
    """Keys, or without a sort's `thresholds` ends, for which a row is lost, repeated or misplaced."""
    if thresholds:
        inputs = keys = every_vector(range(-1, GROUPS + 1), ROWS)
    else:
        inputs = every_vector(range(-1, ROWS + 2), ENDS)
        keys = (inputs[:, None] <= np.arange(ROWS)[:, None]).sum(-1)
    with Recording() as recording:
        recording.label = "miniature"
        given = add_node(Node("input", "int64", inputs.shape[1:]))
        if thresholds:
            tiles = sorted_tiles(given, GROUPS, None, TILING, thresholds)
        else:
            passed = (given <= count(ROWS)[:, None]).sum(-1)
            tiles = tiles_of_runs(passed, GROUPS, [given], None, TILING)
        has_it = tiles.is_used & tiles.is_row & (cast(tiles.row, "int32") == count(ROWS)[:, None, None])
        marks = numpy.where(has_it, cast(tiles.group, "int32") * UNIT + 1, 0)
        recording.kn.mark_output(reduce("add", marks, [1, 2]).id)
    (got,) = reference.evaluate(batched(recording.kn, len(inputs)), [inputs.T])
    is_right = (np.where(keys < GROUPS, keys % GROUPS, GROUPS) * UNIT + 1 == got.T).all(1)
    return None if is_right.all() else inputs[is_right.argmin()]
