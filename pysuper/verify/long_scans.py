"""Leaves the middle steps of a long scan out, so that the work of a comparison does not grow with its length.

Both sides skip the same steps, in which their states stay as they are. A scan over chunks skips the chunks
that hold those steps. Equal programs need not count their steps alike, so a difference proves nothing: all
the steps must then be taken.
"""

from __future__ import annotations

import math
from dataclasses import replace

from pysuper.verify import fields, sampling
from pysuper.verify._eval import Pipeline
from pysuper.verify.sampling import Pair, Sample

FEWEST_STEPS = 16  # that are taken at each end
FEWEST_CHUNKS = 2  # likewise
AFFORDABLE = fields.WORK  # for one element, with every step
WORK = AFFORDABLE / 8  # the same, once the steps are left out


def with_fewer_steps(pair: Pair) -> Pair | None:
    """For a pair of which even one element is too much work."""
    if not (scans := pair.original.scans.values()):
        return None
    corners = ends(pair, 1, 1)
    if (work := max(pair.work(each, "mixed") for each in corners)) <= AFFORDABLE:
        return None
    length, elements = max(scans)
    strides = [_strides(each, length, elements) for each in (pair.original, pair.candidate)]
    chunk = max(strides[1].values(), default=1)
    chunks = -(-length // chunk)
    kept = max(FEWEST_CHUNKS, math.ceil(max(FEWEST_STEPS, length * WORK / work / 2) / chunk))
    if not strides[1] or 4 * kept > chunks:
        return None
    start, stop = kept * chunk, (chunks - kept) * chunk
    original, candidate = (
        pipeline.with_skipped_steps({scan: range(start // by, stop // by) for scan, by in own.items()})
        for pipeline, own in zip((pair.original, pair.candidate), strides, strict=True)
    )
    return replace(pair, original=original, candidate=candidate)


def ends(pair: Pair, rows: int = 4, columns: int = FEWEST_STEPS) -> list[Sample]:
    """The last and the first corner of the outputs, where the results of the steps that are taken lie."""
    rank = sampling.rank_of(pair.shapes)
    return [sampling.window(pair.shapes, [place] * rank, rows, columns) for place in (1.0, 0.0)]


def _strides(pipeline: Pipeline, length: int, elements: int) -> dict[tuple[int, int], int]:
    """The scans that stand for one of this length and state, and how many of its steps each of theirs is."""
    sizes = {-(-length // 2**power): 2**power for power in range(length.bit_length())}
    return {
        scan: sizes[steps]
        for scan, (steps, own) in pipeline.scans.items()
        if steps == length or (own == elements and steps in sizes)
    }
