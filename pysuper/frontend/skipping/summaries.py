"""Says of each tile of a mask whether anything in it may be shown, by interval arithmetic.

    document[i] == document[k]    becomes    least[rows] <= greatest[keys] and least[keys] <= greatest[rows]

Only what varies along one side of a tile is reduced, so that takes work linear in the keys for each group of
rows. Whatever else the mask needs is taken to be true. An *exact* summary is `any` of the mask itself.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from pysuper.frontend.examples import Copier
from pysuper.frontend.primitives import (
    apply,
    axes,
    broadcast,
    cast,
    gather,
    positions,
    replaced,
    scalar,
    view,
)
from pysuper.frontend.rules.reductions import fold
from pysuper.frontend.skipping.sites import Mask
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.reference import positions_of
from pysuper.ir.terms import Term, Terms

BITS = 64  # of a bitmap's word


@dataclass(frozen=True)
class Tiling:
    """The mask's row and key axes count tiles, and two more axes lie inside a tile."""

    mask: Mask
    row: int | None
    group: int  # rows in a tile
    span: int  # keys in a tile
    bands: int = 1  # a block reads the entries of so many groups, and joins them
    is_packed: bool = False  # the tiles along the keys fill whole words, or less than one

    @functools.cached_property
    def extents(self) -> tuple[int, ...]:
        shape, tiles = list(self.mask.shape), -(-self.mask.shape[self.mask.key] // self.span)
        shape[self.mask.key] = -(-tiles // BITS) * BITS if self.is_packed and tiles > BITS else tiles
        if self.row is not None:
            shape[self.row] //= self.group
        return (*shape, self.group, self.span)

    @property
    def inner(self) -> tuple[int, int]:
        return len(self.mask.shape), len(self.mask.shape) + 1

    def read(self, nodes: Sequence[Node], groups: tuple[Index, int] | None = None) -> tuple[Terms, Term]:
        """What is shown. `groups` may say which group of rows each of a few is, and how many those are."""
        mask, (row, key), extents = self.mask, self.inner, self.extents
        index = replaced(axes(len(mask.shape)), mask.key, Index.axis(mask.key) * self.span + Index.axis(key))
        if self.row is not None:
            group, count = groups or (index[self.row], extents[self.row])
            index[self.row] = group * self.group + Index.axis(row)
            extents = tuple(replaced(extents, self.row, count))
        terms = Terms(nodes, extents, self.inner)
        condition = terms.at(mask.condition, [each.substitute(index) for each in mask.index])
        return terms, condition if mask.keeps_if else terms.map("not", condition)

    def spread(self, table: Traced, key: int, join: str) -> Traced:
        """From a table with an entry for each group of rows, that of each element of the mask."""
        index, bands = replaced(axes(len(self.mask.shape)), self.mask.key, key), []
        for band in range(self.bands):
            if self.row is not None:
                index[self.row] = Index.axis(self.row) // (self.group * self.bands) * self.bands + band
            pairs = zip(index, table.shape, strict=True)
            bands.append(view(table, self.mask.shape, [each if extent > 1 else 0 for each, extent in pairs]))
        return functools.reduce(functools.partial(apply, join), bands)


class Summary:
    def __init__(self, tiling: Tiling, terms: Terms, copy: Copier) -> None:
        self.tiling, self.terms, self.copy = tiling, terms, copy
        self.inner = frozenset(tiling.inner)
        self._follows: dict[Term, bool] = {}
        self._arrays: dict[Term, Traced] = {}
        self._bounds: dict[tuple[Term, bool], Traced | None] = {}

    def live(self, shown: Term, is_exact: bool) -> Traced:
        """Of each tile. It has every tile along the keys, and an extent of 1 wherever else it cannot vary."""
        bound = self._extreme(shown, True) if is_exact else self._bound(shown, True)
        assert bound is not None
        live, key = bound[..., 0, 0], self.tiling.mask.key
        return broadcast(live, replaced(live.shape, key, self.terms.extents[key]))

    def _bound(self, term: Term, is_upper: bool) -> Traced | None:
        if (term, is_upper) not in self._bounds:
            found = self._new_bound(term, is_upper)
            is_unknown = found is None and term.dtype == "bool"
            self._bounds[term, is_upper] = scalar(is_upper, "bool", self._shape(())) if is_unknown else found
        return self._bounds[term, is_upper]

    def _new_bound(self, term: Term, is_upper: bool) -> Traced | None:
        if term.op == "position":
            (index,), corner = term.index, axes(len(self.terms.extents))
            for axis in self.inner:
                is_last = (index.coefficient(axis) > 0) == is_upper
                corner[axis] = Index((self.terms.extents[axis] - 1) * is_last)
            return self._position(index.substitute(corner), term.dtype)
        if not self.inner <= term.axes and not self._follows_positions(term):
            return self._extreme(term, is_upper)
        term = self.terms.in_monotone_operators(term)
        if term.op == "position" or not term.rises:
            return self._bound(term, is_upper) if term.op == "position" else None
        bounds = [
            self._bound(arg, is_upper == rises) for arg, rises in zip(term.args, term.rises, strict=True)
        ]
        known = [each for each in bounds if each is not None]
        return _mapped(term, known) if len(known) == len(bounds) else None

    def _follows_positions(self, term: Term) -> bool:
        """Whether it varies in a tile only by monotone operators on positions, and so needs no reduction."""
        if term not in self._follows:
            varying = [each for each in term.args if each.axes & self.inner]
            is_monotone = bool(term.rises and varying) and all(map(self._follows_positions, varying))
            self._follows[term] = is_monotone or term.op == "position"
        return self._follows[term]

    def _extreme(self, term: Term, is_upper: bool) -> Traced:
        dims = tuple(sorted(self.inner & term.axes))
        return (
            fold("max" if is_upper else "min", self._array(term), dims, True) if dims else self._array(term)
        )

    def _array(self, term: Term) -> Traced:
        if term not in self._arrays:
            operands, shape = list(map(self._array, term.args)), self._shape(term.axes)
            if term.op == "constant":
                array = scalar(term.span[0], term.dtype, shape)
            elif term.op == "position":
                array = self._position(term.index[0], term.dtype)
            elif term.op == "element":
                array = view(self.copy(term.node), shape, term.index)
            else:
                array = (
                    gather(self.copy(term.node), operands) if term.op == "gather" else _mapped(term, operands)
                )
            self._arrays[term] = array
        return self._arrays[term]

    def _position(self, index: Index, dtype: str) -> Traced:
        extents = self.terms.extents
        if not index.axes:
            return scalar(index.constant, dtype, self._shape(()))
        along = {axis: positions(extents, axis) for axis in index.axes}
        return cast(positions_of(index, along), dtype)  # type: ignore[arg-type]

    def _shape(self, varying: Sequence[int] | frozenset[int]) -> list[int]:
        return [extent if axis in varying else 1 for axis, extent in enumerate(self.terms.extents)]


def _mapped(term: Term, operands: Sequence[Traced]) -> Traced:
    return cast(operands[0], term.dtype) if term.op == "cast" else apply(term.op, *operands)


def hull_of(live: Traced, tiling: Tiling) -> list[Traced]:
    """The first key of a group's first live tile, and the last of its last. If it has none, they cross."""
    key, span = tiling.mask.key, tiling.span
    start = cast(positions(live.shape, key), "int32") * span
    return [
        fold("min", numpy.where(live, start, live.shape[key] * span), key, True),
        fold("max", numpy.where(live, start + (span - 1), -1), key, True),
    ]


def bitmap_of(live: Traced, tiling: Tiling) -> Traced:
    """Along the keys it has words, in which a bit is set for each tile that is hidden."""
    key = tiling.mask.key
    bits = min(live.shape[key], BITS)
    shape = (*replaced(live.shape, key, live.shape[key] // bits), bits)
    index = replaced(axes(live.ndim), key, Index.axis(key) * bits + Index.axis(live.ndim))
    hidden = cast(apply("not", view(live, shape, index)), "int64")
    return fold("add", apply("shl", hidden, positions(shape, live.ndim)), live.ndim, False)
