"""Measures a mask on the examples, and chooses how its hidden tiles are skipped."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pysuper.devices import Device
from pysuper.frontend.examples import Copier, Data, Lengths
from pysuper.frontend.skipping.sites import Mask, Site
from pysuper.frontend.skipping.summaries import BITS, Summary, Tiling
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.terms import Term

GROUPS = (128, 64, 32, 16)  # rows; the first that divides them, since a group becomes an axis
WIDEST_LIMIT = GROUPS[-1]  # rows that may each have a length of their own
SPAN = 64  # keys of the finest tile
MOST_WORDS = 4  # of a bitmap, which a block keeps in registers
SAMPLED_GROUPS = 32
MOST_SAMPLED, MOST_EVALUATED = 2**22, 2**26  # elements of a mask: as a rule, and at all
ASSUMED_SHARE = 0.25  # that a mask is taken to leave, where positions alone would leave half
FLOPS_PER_MASK_ELEMENT = 16
LEAST_SAVING = 3  # launches
GAPS_COST, SMALL_TILES_COST = 1.1, 1.3  # times that of the same keys in one run, and in large tiles
NEARLY_ALL = 7 / 8

Kind = Literal["limits", "hull", "bitmap"]


@dataclass(frozen=True)
class Choice:
    """With `limits`, the search finds the mask's own, and only their cost is told to it."""

    kind: Kind
    tiling: Tiling
    lengths: Lengths
    is_exact: bool = False
    is_constant: bool = False
    limits: tuple[tuple[int, int], ...] = ()  # each comparison with a length, and which operand that is
    is_measured: bool = True

    @property
    def assumption(self) -> str | None:
        keys = self.tiling.mask.shape[self.tiling.mask.key]
        left = "all" if self.lengths.mean >= keys else str(self.lengths)
        source = "as in the examples" if self.is_measured else "for want of examples"
        return None if self.is_constant else f"of {keys:,} positions, a mask leaves {left}, {source}"


class _Samples(NamedTuple):
    """Of some groups of rows, and of each tile of keys: whether it is live."""

    by_search: np.ndarray  # as far as the search's own bounds tell, but for their gaps
    by_intervals: np.ndarray
    exactly: np.ndarray | None


def choose(mask: Mask, sites: Sequence[Site], data: Data, device: Device) -> Choice | None:
    return _Chooser(mask, sites, data, device).best()


class _Chooser:
    def __init__(self, mask: Mask, sites: Sequence[Site], data: Data, device: Device) -> None:
        self.mask, self.data, self.device, self.keys = mask, data, device, mask.shape[mask.key]
        self.microseconds = sum(
            self._microseconds(each.product) for each in sites if each.product is not None
        )
        self.axes = Tiling(mask, None, 1, 1).read(data.nodes)[1].axes
        row = max(self.axes.intersection(mask.rows), key=mask.shape.__getitem__, default=None)
        rows = 1 if row is None else mask.shape[row]
        group = rows if rows <= GROUPS[0] else next((each for each in GROUPS if rows % each == 0), 1)
        self.coarse = Tiling(mask, row, group, SPAN)
        self.fine = replace(self.coarse, group=group // 2) if group == GROUPS[0] else self.coarse
        self.is_constant = all(data.nodes[id].kind != "input" for id in data.cone([mask.condition]))
        self.elements = math.prod(mask.shape[axis] for axis in self.axes)

    def best(self) -> Choice | None:
        if self.mask.key not in self.axes:
            return None
        terms = self._conjuncts(self.fine.read(self.data.nodes)[1])
        limits = tuple(
            limit for term, _ in terms if (limit := self._as_limit(term)) and not self._is_given(term)
        )
        others = [term for term, _ in terms if not self._as_limit(term) and not self._is_given(term)]
        if not limits and self._saving(self.keys, is_exact=False) < 0:
            return None
        missing = self.data.missing([self.mask.condition])
        if missing and any(self._reads_missing_vector(term) for term in others):
            return self._assumed(others)
        stand_ins = [0, self.keys - 1] if missing else [0]
        samples = max(map(self._sampled, stand_ins), key=lambda each: np.count_nonzero(each.by_intervals))
        walked = self._hulls(samples.by_search)
        choices = [(saving, each) for saving, each in self._choices(samples, walked.mean()) if saving > 0]
        if choices:
            return replace(max(choices, key=lambda each: each[0])[1], is_measured=not missing)
        if not limits or (
            missing and any(self.data.nodes[x].op == "expect" for x in self.data.cone([self.mask.condition]))
        ):
            return None
        is_short = not missing and walked.mean() < NEARLY_ALL * self.keys
        lengths = Lengths.of(walked) if is_short else Lengths(self.keys)
        return Choice("limits", self.fine, lengths, limits=limits * int(is_short), is_measured=not missing)

    def _choices(self, samples: _Samples, walked: float) -> Iterator[tuple[float, Choice]]:
        """Each with the microseconds that it saves."""
        for is_exact, live in ((False, samples.by_intervals), (True, samples.exactly)):
            if live is None or (is_exact and self.is_constant and self.elements > MOST_EVALUATED):
                continue
            ways: list[tuple[Kind, Tiling, np.ndarray, float]]
            ways = [("hull", self.coarse, self._hulls(self._coarsened(live, self.coarse)), 1.0)]
            for tiling, cost in (
                (self._packed(self.coarse, 2 * SPAN), 1),
                (self._packed(self.fine, SPAN), SMALL_TILES_COST),
            ):
                left = self._coarsened(live, tiling).sum(-1) * tiling.span
                ways.append(("bitmap", tiling, np.minimum(left, self.keys), cost * GAPS_COST))
            for kind, tiling, left, cost in ways:
                choice = Choice(
                    kind, self._in_bands(tiling, is_exact), Lengths.of(left), is_exact, self.is_constant
                )
                yield self._saving(walked - cost * left.mean(), is_exact), choice

    def _assumed(self, terms: Sequence[Term]) -> Choice | None:
        """Integers that vary by row are taken to mark runs, and a mask of whole tiles to hide some."""
        lengths, tiling = Lengths(math.ceil(ASSUMED_SHARE * self.keys)), self._packed(self.coarse, 2 * SPAN)
        by_tile = self._conjuncts(tiling.read(self.data.nodes)[1])
        leaves = {leaf for term in terms for leaf in term.leaves()}
        is_exact = any(leaf.axes.issuperset(self.fine.inner) for leaf in leaves)
        if self._saving(lengths.mean, is_exact) < 0:
            return None
        if any(self.mask.key in term.axes and term.axes.isdisjoint(tiling.inner) for term, _ in by_tile):
            return Choice("bitmap", tiling, lengths, is_measured=False)
        if self.coarse.row is None or any(leaf.dtype == "bool" for leaf in leaves):
            return None
        return Choice("hull", self._in_bands(self.coarse, is_exact), lengths, is_exact, is_measured=False)

    def _in_bands(self, tiling: Tiling, is_exact: bool) -> Tiling:
        """So that a pass over the whole mask has a block for most SMs."""
        while is_exact and not self.is_constant and tiling.group % (2 * GROUPS[-1]) == 0:
            if 2 * self.elements // (self.keys * tiling.group) > self.device.sms:
                break
            tiling = replace(tiling, group=tiling.group // 2, bands=tiling.bands * 2)
        return tiling

    def _packed(self, tiling: Tiling, span: int) -> Tiling:
        while span * BITS * MOST_WORDS < self.keys:
            span *= 2
        return replace(tiling, span=span, is_packed=True)

    def _saving(self, skipped: float, is_exact: bool) -> float:
        """Microseconds, past those that make it worth while, if so many keys are skipped."""
        if self.coarse.group == 1 and self.coarse.row is not None:
            return -math.inf
        reduced = 0 if self.is_constant else self.elements / (1 if is_exact else self.coarse.group)
        spent = FLOPS_PER_MASK_ELEMENT * reduced / self.device.float32_tflops / 1e6
        least = LEAST_SAVING * self.device.launch_microseconds / (LEAST_SAVING if self.is_constant else 1)
        return self.microseconds * skipped / self.keys - spent - least

    def _microseconds(self, product: int) -> float:
        """Of the whole loop. As much work is taken to follow the mask as comes before it."""
        nodes, device = self.data.nodes, self.device
        node = nodes[product]
        extents = zip(node.labels[0], nodes[node.args[0]].shape, strict=True)
        depth = math.prod(extent for label, extent in extents if label not in node.labels[2])
        rate = device.float32_tflops if node.dtype == "float32" else device.tensor_tflops
        operands = [
            nodes[arg] if nodes[arg].kind != "view" else nodes[nodes[arg].args[0]] for arg in node.args
        ]
        read = max(math.prod(each.shape) for each in operands) * (4 if node.dtype == "float32" else 2)
        return 2 * max(2 * depth * math.prod(node.shape) / rate / 1e6, read / device.memory_gbps / 1e3)

    def _conjuncts(self, term: Term, wanted: bool = True) -> list[tuple[Term, bool]]:
        if term.op not in ("not", "and" if wanted else "or"):
            return [(term, wanted)]
        return [each for arg in term.args for each in self._conjuncts(arg, wanted != (term.op == "not"))]

    def _is_given(self, term: Term) -> bool:
        """Whether it depends on positions and run-time sizes alone."""
        cone = map(self.data.nodes.__getitem__, self.data.cone(each.node for each in term.leaves()))
        return all(node.kind not in ("input", "array") or node.dim for node in cone)

    def _as_limit(self, term: Term) -> tuple[int, int] | None:
        """If the search can bound a loop by this comparison: its node, and the side that is data."""
        inner_row, inner_key = self.fine.inner
        for side, (bound, position) in enumerate(
            [term.args, term.args[::-1]] if term.op in ("lt", "le") else []
        ):
            is_key = position.op == "position" and position.index[0].coefficient(inner_key) > 0
            is_narrow = self.fine.row is None or self.mask.shape[self.fine.row] <= WIDEST_LIMIT
            is_narrow = is_narrow or bound.axes.isdisjoint([self.fine.row, inner_row])
            if is_key and is_narrow and bound.axes.isdisjoint([self.mask.key, inner_key]) and bound.leaves():
                return term.node, side
        return None

    def _reads_missing_vector(self, term: Term) -> bool:
        """One element for all rows and keys may be a length, for which a number can stand in."""
        plane = {self.mask.key, self.fine.row, *self.fine.inner}
        leaves = [leaf for leaf in term.leaves() if self.data.missing([leaf.node])]
        return len({leaf.node for leaf in leaves}) < len(leaves) or any(leaf.axes & plane for leaf in leaves)

    def _sampled(self, stand_in: int) -> _Samples:
        """Pairs of fine groups stay together, so that they can be joined."""
        row, pair = self.fine.row, self.coarse.group // self.fine.group
        groups, each_group = None, self.elements
        if row is not None:
            every = self.coarse.extents[row]
            each_group //= every
            count = min(every, SAMPLED_GROUPS, max(MOST_SAMPLED // each_group, SAMPLED_GROUPS // 4))
            chosen = (Index.axis(row) // pair * 2 + 1) * every // (2 * count)
            groups, each_group = (chosen * pair + Index.axis(row) % pair, count * pair), each_group * count
        terms, shown = self.fine.read(self.data.nodes, groups)
        known = [
            term if wanted else terms.map("not", term)
            for term, wanted in self._conjuncts(shown)
            if self._is_given(term) or self._as_limit(term)
        ]
        by_search = functools.reduce(functools.partial(terms.map, "and"), known, terms.constant(1, "bool"))
        has_exact = shown.axes.issuperset(self.fine.inner) and each_group <= MOST_EVALUATED

        def build(copy: Copier) -> list[Traced]:
            summary = Summary(self.fine, terms, copy)
            wanted = [(by_search, False), (shown, False), *[(shown, True)] * has_exact]
            return [summary.live(*each) for each in wanted]

        arrays = [
            np.moveaxis(x, self.mask.key, -1)
            for x in np.broadcast_arrays(*self.data.evaluate(build, stand_in))
        ]
        if row is not None:
            arrays = [np.moveaxis(x, row - (row > self.mask.key), -2) for x in arrays]
        return _Samples(arrays[0], arrays[1], arrays[2] if has_exact else None)

    def _coarsened(self, live: np.ndarray, tiling: Tiling) -> np.ndarray:
        if tiling.group > self.fine.group:
            live = np.logical_or.reduceat(live, range(0, live.shape[-2], 2), -2)
        return np.logical_or.reduceat(live, range(0, live.shape[-1], tiling.span // SPAN), -1)

    def _hulls(self, live: np.ndarray) -> np.ndarray:
        tiles = live.shape[-1] - live.argmax(-1) - live[..., ::-1].argmax(-1)
        return np.minimum(np.where(live.any(-1), tiles * SPAN, 0), self.keys)
