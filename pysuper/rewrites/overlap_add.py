"""Where a product makes a window for each position, and the windows are added up, the taps join its depth.

    sum over t of (g @ w)[s - t, c, t]    becomes    sum over t and o of g[s - t, o] * w[o, c, t]

That is col2im after a product, and it becomes one transposed convolution, which stores no windows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pysuper.frontend.primitives import axes, view
from pysuper.frontend.traced import Traced, add_node
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.rewrites.monomials import Monomials, extents_of, is_sum, operands_at
from pysuper.rewrites.rewriter import Indices, Rewriter

Guard = tuple[Index, int]  # a term is zero unless the position lies within the extent


class OverlapAdds(Rewriter):
    name = "add overlapping windows inside their product"

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        return any(_adds_windows(node, nodes.__getitem__) for node in nodes)

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not _adds_windows(node, self.node) or not all((windows := self.node(node.args[0])).shape):
            return None
        found, index = self.under_views(windows.args[0], windows.index, windows.shape)
        if (product := self.node(found)).kind != "contract":
            return None
        extents, places = extents_of(self, product), dict(zip(product.labels[2], index, strict=True))
        depth = [label for label in extents if label not in places]
        places |= {label: Index.axis(axis) for axis, label in enumerate(depth, len(windows.shape))}
        space = Monomials(self, [*windows.shape, *(extents[label] for label in depth)])
        operands = operands_at(product, places)
        guards = self._guards(windows, operands)
        args, labels = zip(
            *(self._guarded(*each, own, space) for each, own in zip(operands, guards, strict=True)),
            strict=True,
        )
        present = {*labels[0], *labels[1]}
        if any(extent > 1 and dim not in present for dim, extent in enumerate(windows.shape)):
            return None
        kept = [dim for dim in range(len(windows.shape)) if dim not in node.dims]
        left = tuple(dim for dim in kept if dim in present)
        self.opened.add(found)
        self.has_changed = True
        total = add_node(Node("contract", args=args, labels=(*labels, left)))
        return view(total, node.shape, [Index.axis(kept.index(dim)) for dim in left])

    def _guards(self, windows: Node, operands: Sequence[tuple[int, Indices]]) -> list[list[Guard]]:
        """The edges of the view that no operand has by itself, each given to one that has its axes."""
        own = {each for id, index in operands for each in zip(index, self.node(id).shape, strict=True)}
        second = {axis for each in operands[1][1] for axis in each.axes}
        guards: list[list[Guard]] = [[], []]
        for place, extent in zip(windows.index, self.node(windows.args[0]).shape, strict=True):
            low, high = place.range(windows.shape)
            if (low < 0 or high >= extent) and (place, extent) not in own:
                guards[second.issuperset(place.axes)].append((place, extent))
        return guards

    def _guarded(
        self, id: int, index: Indices, guards: list[Guard], space: Monomials
    ) -> tuple[int, tuple[int, ...]]:
        """The operand at an index, and the axes that are its dimensions."""
        x = self.array(id)
        widened = view(x, [*x.shape, *(extent for _, extent in guards)], axes(x.ndim))
        index = (*index, *(place for place, _ in guards))
        used = tuple(sorted({axis for each in index for axis in each.axes}))
        return space.read(widened.id, index, used).id, used


def _adds_windows(node: Node, node_of: Callable[[int], Node]) -> bool:
    """A tap is a summed axis that both numbers a dimension of a product and shifts another."""
    if node.kind != "reduce" or not is_sum(node) or (windows := node_of(node.args[0])).kind != "view":
        return False
    source = windows
    while source.kind == "view":
        source = node_of(source.args[0])
    shifts = {axis for each in windows.index if len(each.axes) > 1 for axis in each.axes}
    return source.kind == "contract" and any(
        Index.axis(dim) in windows.index for dim in shifts & {*node.dims}
    )
