"""A sum of a weighted product is taken in the other order, where the program already has the inner sum.

    sum over j of p[i, j] * (a @ b.T)[i, j]    becomes    sum over e of a[i, e] * (p @ b)[i, e]

A backward pass has such sums, and the forward pass has `p @ b`. The new sum is short, and needs no product.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from pysuper.frontend.primitives import apply, axes, cast, reduce
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index, KernelGraph
from pysuper.ir.records import Node
from pysuper.rewrites.monomials import Factor, Monomial, Monomials, extents_of, is_sum, operands_at
from pysuper.rewrites.rewriter import Rewriter


class KnownSums(Rewriter):
    name = "replace a sum by an earlier result that equals it"

    def __init__(self, source: KernelGraph) -> None:
        super().__init__(source)
        self._products: dict[int, list[int]] = {}  # the contractions so far, by the arrays that they read

    @staticmethod
    def may_apply(nodes: Sequence[Node]) -> bool:
        """Two contractions must read one array, and sum different dimensions of it."""
        summed: dict[int, set[frozenset[int]]] = {}
        for node in nodes:
            for arg, labels in zip(node.args, node.labels, strict=False):
                dims = {dim for dim, label in enumerate(labels) if label not in node.labels[2]}
                while nodes[arg].kind == "view" or nodes[arg].op == "cast":
                    if nodes[arg].kind == "view":
                        dims = {dim for dim, at in enumerate(nodes[arg].index) if dims.intersection(at.axes)}
                    arg = nodes[arg].args[0]
                summed.setdefault(arg, set()).add(frozenset(dims))
        return any(len(each) > 1 for each in summed.values())

    def replacement(self, id: int, node: Node) -> Traced | None:
        if not is_sum(node) or not all((extents := extents_of(self, node)).values()):
            return None
        kept = node.einsum_labels[-1]
        order = [*kept, *(label for label in extents if label not in kept)]
        shape = [extents[label] for label in order]
        terms = Monomials(self, shape).of(*operands_at(node, dict(zip(order, axes(len(order)), strict=True))))
        for factor in terms:
            is_product = factor.role == "times" and factor.id >= 0 and self.node(factor.id).kind == "contract"
            if is_product and (found := self._reordered(node, shape, terms, factor)) is not None:
                return found
        for arg in node.args if node.kind == "contract" else ():
            self._products.setdefault(self._source(arg), []).append(id)
        return None

    def _source(self, id: int) -> int:
        while self.node(id).kind == "view" or self.node(id).op == "cast":
            id = self.node(id).args[0]
        return id

    def _reordered(self, node: Node, shape: list[int], terms: Monomial, factor: Factor) -> Traced | None:
        """The axes are the node's, then those that it sums, then the depth of the product `factor`."""
        product, rank = self.node(factor.id), len(node.shape)
        summed, extents = set(range(rank, len(shape))), extents_of(self, product)
        places = dict(zip(product.labels[2], factor.at, strict=True))
        depth = [label for label in extents if label not in places]
        places |= {label: Index.axis(axis) for axis, label in enumerate(depth, len(shape))}
        space = Monomials(self, [*shape, *(extents[label] for label in depth)])
        remaining = [axis for axis in range(len(space.shape)) if axis not in summed]
        for outer, inner in itertools.permutations(operands_at(product, places)):
            if not summed.isdisjoint(axis for each in outer[1] for axis in each.axes):
                continue
            wanted = terms - Monomial([factor]) + space.of(inner)
            for known in self._products.get(self._source(inner[0]), ()):
                for own in self._placements(known, [(extents[x], places[x]) for x in places], summed, space):
                    rest = _quotient(wanted, space.of(*operands_at(self.node(known), own)))
                    if rest is None or any(not each.axes <= set(range(rank)) for each in rest):
                        continue
                    result = known, tuple(own[label] for label in self.node(known).labels[2])
                    a, b = (cast(space.read(*each, remaining), node.dtype) for each in (outer, result))
                    self.opened |= {known, factor.id}
                    self.has_changed = True
                    total = reduce("add", apply("mul", a, b), range(rank, len(remaining)))
                    return space.applied(rest, total, range(rank))
        return None

    def _placements(
        self, known: int, places: Sequence[tuple[int, Index]], summed: set[int], space: Monomials
    ) -> Iterator[dict[int, Index]]:
        """Each way to give a contraction's labels these places, so that it sums the axes `summed`."""
        node = self.node(known)
        extents = extents_of(self, node)
        long = [label for label, extent in extents.items() if extent > 1]
        long_places = [each for each in places if each[0] > 1]
        whole = {Index.axis(axis) for axis in summed if space.shape[axis] > 1}

        def fits(label: int, extent: int, place: Index) -> bool:
            if label in node.labels[2]:
                return extent == extents[label] and summed.isdisjoint(place.axes)
            return extent == extents[label] and place in whole and extent == space.shape[place.axes[0]]

        choices = ([at for extent, at in long_places if fits(label, extent, at)] for label in long)
        for chosen in itertools.product(*choices):
            if len(set(chosen)) == len(chosen) and whole <= set(chosen):
                yield dict.fromkeys(extents, Index()) | dict(zip(long, chosen, strict=True))


def _quotient(a: Monomial, b: Monomial) -> Monomial | None:
    """None if it would divide by something that may be zero."""
    rest = a - b
    for factor, count in (b - a).items():
        if factor.role != "over" and (factor.id >= 0 or not factor.number):
            return None
        rest[factor._replace(role="times" if factor.role == "over" else "over")] += count
    return rest
