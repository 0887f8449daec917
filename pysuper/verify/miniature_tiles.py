"""Proves that a miniature's tiles have each row once, under its own key, by trying all keys or all ends.

They are cut by the same code as the real ones, but hold two rows each.
"""

from __future__ import annotations

import functools

import numpy as np

from pysuper.frontend.expansion import Thresholds
from pysuper.frontend.primitives import cast, reduce
from pysuper.frontend.recording import Recording
from pysuper.frontend.searching import count
from pysuper.frontend.traced import add_node, numpy
from pysuper.ir import reference
from pysuper.ir.records import Node
from pysuper.rewrites.grouping.tiles import Tiling, sorted_tiles, tiles_of_runs
from pysuper.verify.miniatures import batched, every_vector

ROWS, GROUPS, ENDS = 6, 2, 3
TILING = Tiling(height=2, usual=1)
UNIT = 16  # over any number of slots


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
