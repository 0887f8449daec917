"""Proves, for all data, that a mask implies the test of its hull or bitmap.

The stages are verified for any values in those tables, and each shows that it skips only what the test hides.
What that leaves is that the tables hide nothing that the mask shows. Both are read as terms of one element,
and compared by these laws alone:

- a monotone operator keeps the order of its operands, if it cannot wrap;
- a maximum is at least each of its terms, and a minimum at most;
- bit n of a sum of booleans, each shifted by its position, is the nth of them, or false if there is none.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from pysuper.frontend.skipping import Claim
from pysuper.ir._core import Index
from pysuper.ir.terms import Term, Terms

BITS = 64


def is_proved(claim: Claim) -> bool:
    return all(_Proof(claim, band).succeeds() for band in range(claim.tiling.bands))


class _Proof:
    def __init__(self, claim: Claim, band: int) -> None:
        """Each position along the mask's rows and keys is some tile's first, plus an offset inside it."""
        nodes, tiling, mask = claim.nodes, claim.tiling, claim.tiling.mask
        rank, extents = len(mask.shape), [*mask.shape, tiling.group, tiling.span]
        index = list(map(Index.axis, range(rank)))
        for axis, inner, bands in ((tiling.row, rank, tiling.bands), (mask.key, rank + 1, 1)):
            if axis is not None:
                extents[axis] = -(-extents[axis] // (extents[inner] * bands))
                index[axis] = (index[axis] * bands + band % bands) * extents[inner] + Index.axis(inner)
        self.nodes, self.witnesses = nodes, (rank, rank + 1, mask.key)
        self.terms = terms = Terms(nodes, extents, (rank, rank + 1))
        condition = terms.at(mask.condition, [each.substitute(index) for each in mask.index])
        self.shown = condition if mask.keeps_if else terms.map("not", condition)
        self.near = terms.at(claim.near, index)
        self._known: dict[tuple[Term, Term], bool] = {}

    def succeeds(self) -> bool:
        return self._is(self.near, True)

    def _is(self, term: Term, outcome: bool) -> bool:
        """Wherever the mask shows an element."""
        if term.op in ("not", "and" if outcome else "or"):
            if all(self._is(arg, outcome != (term.op == "not")) for arg in term.args):
                return True
        elif term.op == "le" and outcome and self._at_most(*term.args):
            return True
        elif term.op == "has_bit" and not outcome:
            return self._lacks_bit(*term.args)
        return outcome and self._at_most(self.shown, term)

    def _lacks_bit(self, word: Term, place: Term) -> bool:
        if word.op == "and":
            return any(self._lacks_bit(each, place) for each in word.args)
        return (bit := self._bit(word, place)) is not None and self._is(bit, False)

    def _at_most(self, a: Term, b: Term) -> bool:
        """Likewise."""
        if (a, b) not in self._known:
            self._known[a, b] = False  # a proof may not rest on itself
            self._known[a, b] = a is b or a.span[1] <= b.span[0] or self._follows(a, b)
        return self._known[a, b]

    def _follows(self, a: Term, b: Term) -> bool:
        if a.op == b.op == "position":
            return (b.index[0] - a.index[0]).range(self.terms.extents)[0] >= 0
        if any(self._at_most(each, b) for each in self._terms_of(a, "min")):
            return True
        if any(self._at_most(a, each) for each in self._terms_of(b, "max")):
            return True
        a, b = map(self.terms.in_monotone_operators, (a, b))
        if a.op != b.op or not a.rises or not b.rises:
            return False
        orders = [b.args, b.args[::-1]] if all(a.rises) else [b.args]
        return any(
            all(
                self._at_most(*pair[:: 1 if rises else -1])
                for rises, *pair in zip(a.rises, a.args, args, strict=True)
            )
            for args in orders
        )

    def _terms_of(self, term: Term, op: str) -> Iterator[Term]:
        """Some of those of which it is the minimum, or the maximum. A `select` that is decided has one."""
        if term.op == "select" and term.dtype != "bool" and self._is(term.args[0], True):
            yield term.args[1]
        if term.op == op:
            yield from term.args
        if not self._reduces(term, op):
            return
        node = self.nodes[term.node]
        shape, extents = self.nodes[node.args[0]].shape, self.terms.extents
        inside = [[Index.axis(x) for x in self.witnesses if extents[x] <= shape[dim]] for dim in node.dims]
        for chosen in itertools.product(*inside):
            index = list(term.index)
            for dim, each in zip(node.dims, chosen, strict=True):
                index.insert(dim, each)
            yield self.terms.at(node.args[0], index)

    def _bit(self, word: Term, place: Term) -> Term | None:
        """A term that is true wherever that bit is set."""
        if place.op != "position" or word.dtype != "int64" or not self._reduces(word, "add"):
            return None
        node = self.nodes[word.node]
        shifted, (dim, *others) = self.nodes[node.args[0]], node.dims
        if others or shifted.op != "shl" or shifted.shape[dim] > BITS:
            return None
        anywhere = Terms(self.nodes, shifted.shape)
        bit, by = (anywhere.at(arg, list(map(Index.axis, range(len(shifted.shape))))) for arg in shifted.args)
        if (
            bit.op != "cast"
            or bit.args[0].dtype != "bool"
            or by is not anywhere.position(Index.axis(dim), "int64")
        ):
            return None
        return self.terms.at(shifted.args[0], [*word.index[:dim], *place.index, *word.index[dim:]]).args[0]

    def _reduces(self, term: Term, op: str) -> bool:
        """Whether it is an element of such a reduction, and never one of the zeros around that."""
        if term.op != "element" or (self.nodes[term.node].kind, self.nodes[term.node].op) != ("reduce", op):
            return False
        spans = zip(
            (each.range(self.terms.extents) for each in term.index), self.nodes[term.node].shape, strict=True
        )
        return all(low >= 0 and high < extent for (low, high), extent in spans)
