"""Products into tensor memory: the layouts in which warps read and write it.

A row of the results is a lane of tensor memory, and a *matrix* is the 128 rows of one instruction. Warp w
reaches lanes 32 (w % 4) to 32 (w % 4) + 31, and moves a *band* of 16 at a time, in the registers in which
`mma.sync` would hold them. So everything around a product is as on other GPUs.

    rows of a matrix       0-15  16-31  32-47  48-63  ...
    with 4 warps, warp     0     0      1      1
    with 8 warps, warp     0     4      1      5

An instruction of 64 rows uses only the first 16 lanes of each warp.
"""

from __future__ import annotations

from dataclasses import dataclass

from pysuper.codegen.analysis.program import AnalyzedProgram
from pysuper.codegen.layout.expr import Expr, variable
from pysuper.codegen.layout.layouts import LANES, Digit
from pysuper.codegen.mma.wgmma import BAND_ROWS, Wgmma

TENSOR_LANES = 128
QUADRANTS = TENSOR_LANES // LANES
LANE_STRIDE = 1 << 16  # in an address


@dataclass(frozen=True)
class Tcgen05(Wgmma):
    warps: int

    @property
    def matrix_rows(self) -> int:
        return min(self.row_side.size * self.warps, TENSOR_LANES)

    @property
    def matrices(self) -> int:
        return self.row_side.size * self.warps // self.matrix_rows

    def band_offset(self, band: Expr, columns: int) -> Expr:
        """Of a warp's band in tensor memory, where each matrix takes so many columns."""
        warp = variable("warp", self.warps)
        half = band * (self.warps // QUADRANTS) + warp // QUADRANTS
        return (warp % QUADRANTS * LANES + half % 2 * BAND_ROWS) * LANE_STRIDE + half // 2 * columns


def arrange(program: AnalyzedProgram, wgmma: Wgmma) -> Tcgen05:
    """It differs from a warpgroup's arrangement only in which rows each warp has."""
    warps, bands = program.threads // LANES, wgmma.row_side.count
    if len(wgmma.row_side.groups) == 1 and bands * warps > QUADRANTS:
        halves = Digit(2, TENSOR_LANES if warps > QUADRANTS else 0)
        matrices = Digit(bands * warps // (2 * QUADRANTS))
        wgmma = wgmma.with_bands([halves, Digit(QUADRANTS, LANES), matrices])
    return Tcgen05(**vars(wgmma), warps=warps)
