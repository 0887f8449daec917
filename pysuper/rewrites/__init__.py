"""Graph rewrites: other spellings of a program, which the partitioner could not reach by itself.

The algebra works inside one launch. These change which values exist, and so where the launches are cut. Each
is an identity. The driver keeps one only if it lowers the modelled time and passes the verifier.
"""

from pysuper.rewrites.argmax import OnePassArgmax
from pysuper.rewrites.block_scales import BlockScaledOperands
from pysuper.rewrites.casts import RoundedOperands, WidenedOperands
from pysuper.rewrites.fields import JoinedFields
from pysuper.rewrites.gathers import ConstantIndices, PickedProducts, SunkGathers
from pysuper.rewrites.grouping import groupings
from pysuper.rewrites.joins import SplitJoins
from pysuper.rewrites.known_sums import KnownSums
from pysuper.rewrites.one_hot import OneHotSums
from pysuper.rewrites.overlap_add import OverlapAdds
from pysuper.rewrites.picked_rows import GatheredRows, ScatteredRows
from pysuper.rewrites.products import SumsOfProducts
from pysuper.rewrites.rewriter import Rewriter, Rewritten, rewritten, worth_trying
from pysuper.rewrites.scans import (
    ChunkedScans,
    HoistedWork,
    ParallelScans,
    SunkReads,
    TreeScans,
    UnrolledScans,
)
from pysuper.rewrites.shifts import SecondShifts
from pysuper.rewrites.tables import SmallTables

__all__ = ["OPENINGS", "REWRITES", "Rewriter", "Rewritten", "rewritten", "worth_trying"]

# Each gives chains of rewrites of the graph as written, beside whose gain no other rule's would show.
OPENINGS = (groupings,)

# In the order in which they are tried.
REWRITES: tuple[type[Rewriter], ...] = (
    SunkReads,
    HoistedWork,
    ChunkedScans,
    TreeScans,
    ParallelScans,
    UnrolledScans,
    ConstantIndices,
    ScatteredRows,
    GatheredRows,
    KnownSums,
    OverlapAdds,
    OneHotSums,
    PickedProducts,
    SunkGathers,
    JoinedFields,
    BlockScaledOperands,
    SmallTables,
    SumsOfProducts,
    WidenedOperands,
    RoundedOperands,
    SecondShifts,
    SplitJoins,
    OnePassArgmax,
)
