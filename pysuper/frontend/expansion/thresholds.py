"""The sizes at which one way of sorting or scattering gives way to the next."""

import math
from dataclasses import dataclass

from pysuper.frontend.ranges import SHORTEST_RUN


@dataclass(frozen=True)
class Thresholds:
    """No result depends on them. The tiles are powers of two."""

    longest_sort: int = 8192  # that one block does; its keys may take 64 KiB of shared memory
    merge_tile: int = 4096
    radix_tile: int = 2048  # or twice that, if there would be more tiles than SMs
    sms: int = 128
    cells: int = 2**17  # a radix pass may always count so many pairs of a digit and a tile
    dense_terms: int = 2**26  # up to so many, a scatter compares every row with every place
    dense_extent: int = 16  # and so it does if it has this few rows, or places
    shortest_loop: int = SHORTEST_RUN  # over rows
    short_segment: float = 4  # times the mean length
    paired_tiles: int = 256  # up to so many, one sum places a cell
    sparse: int = 3  # places for each row, from which an output is filled and then written where it changes
    segment_tile: int = 8  # rows that are compared with each other there
    atomic_columns: int = 4  # wider rows of integers are sorted
    longest_queue: int = 2**16  # of atomics on one address; it takes about as long as a sort

    def is_dense(self, rows: tuple[int, ...], places: int) -> bool:
        """For a scatter of values with this shape."""
        return min(rows[0], places) <= self.dense_extent or places * math.prod(rows) <= self.dense_terms


def power_of_two_from(number: float) -> int:
    return 1 << max(math.ceil(number) - 1, 0).bit_length()
