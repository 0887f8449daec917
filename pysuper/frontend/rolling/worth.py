"""Which loops are left as they were written."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from pysuper.frontend.assemblies import FEWEST_STEPS
from pysuper.frontend.rolling.families import Applied, Constants, Earlier, Family, Fixed, Slices, walk
from pysuper.frontend.rolling.loops import Loop
from pysuper.frontend.rolling.trace import Trace
from pysuper.ir.records import SORTS, Node

MOST_FUSED_STEPS = 64  # without a stack or a product, so many fuse into one kernel as they are
LARGEST_PICKED = 1 << 16  # elements of a table that changes, each of which is compared with the index
MOST_LAYERS = 128
LAYER_PRODUCTS = 1 << 26  # multiplications of one step, for which it pays to have all of the GPU


def is_worth_rolling(trace: Trace, loop: Loop) -> bool:
    families = walk(loop.members.values())
    stateful = [each for each in families if isinstance(each, Applied) and each.is_stateful]
    products = [each for each in stateful if trace[each.id].node.kind == "contract"]
    if not all(_fits_a_step(trace, each) for each in families if isinstance(each, Applied)):
        return False
    if len(loop.steps) < FEWEST_STEPS or not (loop.is_stacked or _moves(families)):
        return False
    if not (loop.is_stacked or products) and len(loop.steps) <= MOST_FUSED_STEPS:
        return False
    if len(loop.steps) <= MOST_LAYERS and any(_is_layer(trace, each) for each in products):
        return False
    return not _reads_neighbours(trace, stateful)


def _fits_a_step(trace: Trace, family: Applied) -> bool:
    """A value of a step is in no memory, and scans do not nest."""
    own = trace[family.id]
    if own.node.kind == "gather" and not isinstance(family.operands[0], Fixed):
        return math.prod(trace[own.args[0]].node.shape) <= LARGEST_PICKED
    return own.node.kind not in SORTS and own.node.op != "stored" and not own.is_in_step


def _moves(families: Sequence[Family]) -> bool:
    return any(isinstance(each, Slices | Constants | Earlier) for each in families)


def _is_layer(trace: Trace, product: Applied) -> bool:
    """Whether it is large, or takes another matrix at each step."""
    own = trace[product.id]
    *operands, result = own.node.labels
    extents = {
        label: extent
        for labels, arg in zip(operands, own.args, strict=True)
        for label, extent in zip(labels, trace[arg].node.shape, strict=True)
    }

    def is_new_matrix(side: int) -> bool:
        family, free = product.operands[side], set(operands[side]) - set(operands[1 - side])
        return (
            not family.is_stateful
            and _moves(walk([family]))
            and any(extents[x] > 1 for x in free & set(result))
        )

    return math.prod(extents.values()) >= LAYER_PRODUCTS or any(map(is_new_matrix, (0, 1)))


def _reads_neighbours(trace: Trace, stateful: Sequence[Applied]) -> bool:
    """As a stencil or a convolution does. Its state cannot be shared out among blocks."""
    views = defaultdict[Family, list[Node]](list)
    for each in stateful:
        if (node := trace[each.id].node).kind == "view":
            views[each.operands[0]].append(node)
    pairs = (pair for own in views.values() for pair in itertools.combinations(own, 2))
    return any(_is_window(view) for own in views.values() for view in own) or any(_overlap(*x) for x in pairs)


def _is_window(view: Node) -> bool:
    spans = ((each, *each.range(view.shape)) for each in view.index if not each.divided_axes)
    return any(high - low + 1 < math.prod(view.shape[x] for x in each.axes) for each, low, high in spans)


def _overlap(a: Node, b: Node) -> bool:
    """Whether they show some elements at different places. Slices that interleave show none in common."""
    if a.shape != b.shape or a.index == b.index:
        return False
    for x, y in zip(a.index, b.index, strict=True):
        (low, high), (start, end) = x.range(a.shape), y.range(b.shape)
        step = math.gcd(*(term[0] for term in x.terms))
        if (x - y).axes or low > end or start > high or (step and (x - y).constant % step):
            return False
    return True
