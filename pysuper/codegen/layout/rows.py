"""The layout of tiles that are read through windows."""

from collections.abc import Collection, Mapping
from math import gcd

from pysuper.codegen.layout.layouts import LANES, Digit, Layout, Spread


def in_rows(tiles: Mapping[int, int], threads: int, reduced: Collection[int] = ()) -> Layout:
    """Lanes hold neighbouring elements of a row, and each thread neighbouring rows. `tiles` is fastest first.

    A shifted read then has no bank conflicts, and a thread's windows share most of their elements. The
    `reduced` axes stay in registers.
    """
    digits: dict[int, list[Digit]] = {axis: [] for axis in tiles}
    left, shared, weight = dict(tiles), [axis for axis in tiles if axis not in reduced], 1
    for axis in shared:
        count = min(LANES // weight, 1 << (left[axis] - 1).bit_length())
        digits[axis].append(Digit(count, weight))
        left[axis], weight = -(-left[axis] // count), weight * count
    warps, weight = dict[int, Digit](), LANES
    for axis in reversed(shared):
        count = gcd(left[axis], threads // weight)
        warps[axis] = Digit(count, weight)
        left[axis], weight = left[axis] // count, weight * count
    return Layout.of(
        {
            axis: Spread.of([*digits[axis], Digit(left[axis]), warps.get(axis, Digit(1))], tile)
            for axis, tile in tiles.items()
        }
    )
