"""Equal over the reals is not enough: this runs a candidate, rounding as its kernels will, on hard inputs.

The baseline is the program as written, rounded the same way, and both are held against float64. Rounding
errors are random, so a trial that fails is drawn again, and only a fault that persists counts.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from pysuper.ir._core import KernelGraph
from pysuper.ir.recurrence import recurrences
from pysuper.ir.specs import FLOATS, is_float, numpy_dtype
from pysuper.ir.traverse import nodes_of
from pysuper.verify import draws, sampling
from pysuper.verify.roles import Role
from pysuper.verify.sampling import Pair, Source

SLACK = 4  # times the baseline's error, and ulps of the output
MOST_SUMMING_ULPS = 32  # of float32, that the length of a sum excuses
HEADROOM = 16  # below the largest value of a dtype
LARGEST_INPUT = 65504 / HEADROOM
SMALL_INPUT = 2.0**-12  # float16 starts to lose digits at a quarter of it
LARGE_MEAN = 1000
EXP_SCALES = (16, 4, 64, 256)
MOST_PAIRS = 3  # of inputs that are stressed together
DRAWS = 5
EASING, MOST_EASINGS = 8, 3  # a stress that the baseline does not survive is divided by this, so many times
WORK = 1e9  # for all the trials of a stage, in the units of `Probe.work`
FEWEST_TRIALS = 4
MOST_WORK = 8 * WORK  # even those are cut, down to one, where an element has a hundred million terms
FEW_ELEMENTS = 64  # errors over fewer are noisy, so trials are given up first
WINDOWS = ((32, 128), (16, 64), (8, 32), (4, 16), (1, 16), (1, 4), (1, 2))


@dataclass(frozen=True)
class Trial:
    """Typical values in every input, but for what is said here."""

    stressed: tuple[int, ...] = ()
    scale: float = 1
    mean: float = 0  # of the first stressed input; the signs of the others alternate
    masked: bool = False
    special: bool = False  # inputs that are tested for infinity or NaN hold some
    examples: Sequence[np.ndarray | None] = ()

    def sources(self, roles: Sequence[Role]) -> list[Source]:
        sources = [self._unstressed(role) for role in roles]
        for turn, number in enumerate(self.stressed):
            sources[number] = draws.normal(roles[number], self.scale, self.mean * (-1) ** turn)
        for number, example in enumerate(self.examples):
            if example is not None:
                sources[number] = Source(example)
        return sources

    def _unstressed(self, role: Role) -> Source:
        if self.masked and role.masks:
            return draws.masked(role)
        return draws.special(role) if self.special and role.is_tested else draws.typical(role)

    def eased(self) -> Trial:
        if self.mean:
            return replace(self, mean=self.mean / EASING)
        return replace(self, scale=self.scale * EASING if self.scale <= SMALL_INPUT else self.scale / EASING)

    def describe(self, roles: Sequence[Role]) -> str:
        if not self.stressed:
            kinds = {
                "the examples": self.examples,
                "masked rows": self.masked,
                "infinities and NaN": self.special,
            }
            return "on " + next((kind for kind, holds in kinds.items() if holds), "typical values")
        names = " and ".join(roles[each].node.name or f"input {each}" for each in self.stressed)
        if len(self.stressed) > 1:
            return f"when {names} " + (
                f"have means of ±{self.mean:g}" if self.mean else f"are of size {self.scale:.3g}"
            )
        return f"when {names} " + (f"has mean {self.mean:g}" if self.mean else f"is of size {self.scale:.3g}")


@dataclass(frozen=True)
class Errors:
    """Of one output in one draw, as root mean squares relative to the exact values'."""

    candidate: float
    baseline: float
    strained: bool  # the baseline overflows, or nearly does


class AccuracyTest:
    def __init__(self, graph: KernelGraph, pair: Pair, roles: Sequence[Role]) -> None:
        self.pair, self.roles = pair, roles
        self.dtypes = [graph.node(id).dtype for id in graph.outputs]
        ulps, summing = [_ulp(graph, id) for id in graph.outputs], _summing_error(graph)
        self.floors = [max(SLACK * ulp, summing) if ulp else 0 for ulp in ulps]
        self.ceilings = [
            float(ml_dtypes.finfo(each).max) / HEADROOM if each in FLOATS else math.inf
            for each in self.dtypes
        ]
        self.seeds = itertools.count()
        # A scan's errors grow along its steps, so the ends of its outputs are looked at, the far one first.
        loops = recurrences(nodes_of(graph))
        self.ends = ([0.0, 1.0] if any(each.reversed for each in loops) else [1.0, 0.0]) if loops else []

    def choose_trials(self, examples: Sequence[np.ndarray | None], effort: float = 1) -> list[Trial]:
        """As many as the work allows. Sets how much of the outputs each looks at."""
        trials, allowed = list(_trials(self.roles, examples)), effort * WORK
        middle = [0.5] * sampling.rank_of(self.pair.shapes)
        for self.window in WINDOWS:
            work = self.pair.work(sampling.window(self.pair.shapes, middle, *self.window), "plain")
            is_tiny = math.prod(self.window) <= FEW_ELEMENTS
            if work * len(trials) <= allowed / 4 or (is_tiny and work * FEWEST_TRIALS <= WORK):
                break
        fewest = max(1, min(FEWEST_TRIALS, int(MOST_WORK / max(work, 1))))
        return trials[: max(fewest, int(allowed / max(work, 1)))]

    def find_fault(self, trial: Trial, easings: int = MOST_EASINGS) -> str | None:
        repeats = [self._measure(trial)]
        while (
            self._is_suspect(repeats[0])
            and not self._eases(trial, repeats[-1], easings)
            and len(repeats) < DRAWS
        ):
            repeats.append(self._measure(trial))
        if self._eases(trial, repeats[-1], easings):
            return self.find_fault(trial.eased(), easings - 1)
        for output, seen in enumerate(zip(*repeats, strict=True)):
            usual = statistics.median(each.candidate for each in seen)
            worst = Errors(usual, max(each.baseline for each in seen), False)
            if self._fails(output, worst):
                return f"{trial.describe(self.roles)}, output {output} {_complaint(worst)}"
        return None

    @staticmethod
    def _eases(trial: Trial, errors: Sequence[Errors], easings: int) -> bool:
        return bool(trial.stressed) and easings > 0 and any(each.strained for each in errors)

    def _is_suspect(self, errors: Sequence[Errors]) -> bool:
        return any(map(self._fails, range(len(errors)), errors))

    def _fails(self, output: int, errors: Errors) -> bool:
        return errors.candidate > max(SLACK * errors.baseline, self.floors[output])

    def _measure(self, trial: Trial) -> list[Errors]:
        seed, shapes = next(self.seeds), self.pair.shapes
        place = list(np.random.default_rng(seed).random(sampling.rank_of(shapes)))
        place = [self.ends[seed]] * len(place) if seed < len(self.ends) else place
        original, candidate = self.pair.probes(sampling.window(shapes, place, *self.window), "plain")
        sources = trial.sources(self.roles)
        unrounded = original.run(sources, seed)
        exact = self._values(unrounded, unrounded)
        got = self._values(candidate.run(sources, seed, "all"), unrounded)
        # The baseline can only excuse an error, so it is not run for a candidate that needs no excuse.
        errors = [_errors(a, b, a, math.inf, trial.masked) for a, b in zip(exact, got, strict=True)]
        if not self._is_suspect(errors):
            return errors
        baseline = self._values(original.run(sources, seed, "all"), unrounded)
        return [
            _errors(*each, trial.masked) for each in zip(exact, got, baseline, self.ceilings, strict=True)
        ]

    def _values(self, outputs: list[bytes], unrounded: list[bytes]) -> list[np.ndarray]:
        return [
            (
                _at_same_places(words, exact, dtype)
                if number in self.pair.updates
                else sampling.plain_values(words, dtype)
            ).astype(np.float64)
            for number, (words, exact, dtype) in enumerate(zip(outputs, unrounded, self.dtypes, strict=True))
        ]


def _at_same_places(writes: bytes, exact: bytes, dtype: str) -> np.ndarray:
    """Rounding may send a value elsewhere, as in an argmax. The exact value then stands in for it."""
    (places, values), (wanted, aligned) = (sampling.logged_values(each, dtype) for each in (writes, exact))
    _, ours, theirs = np.intersect1d(places, wanted, assume_unique=True, return_indices=True)
    aligned = aligned.copy()
    aligned[theirs] = values[ours]
    return aligned


def _trials(roles: Sequence[Role], examples: Sequence[np.ndarray | None]) -> Iterator[Trial]:
    """Those that catch the most come first."""
    floats = [number for number, role in enumerate(roles) if is_float(role.node.dtype)]
    exponents = [number for number in floats if roles[number].feeds_exp]
    if any(each is not None for each in examples):
        yield Trial(examples=examples)
    if any(role.masks for role in roles):
        yield Trial(masked=True)
    if any(role.is_tested for role in roles):
        yield Trial(special=True)
    large = [Trial((number,), LARGEST_INPUT / draws.SIGMAS) for number in floats]
    small = [Trial((number,), SMALL_INPUT) for number in floats]
    shifted = [Trial((number,), mean=LARGE_MEAN) for number in floats]
    swept = [Trial((number,), scale * roles[number].scale) for number in exponents for scale in EXP_SCALES]
    pairs = list(itertools.islice(itertools.combinations(floats, 2), MOST_PAIRS))
    both_large = [Trial(pair, LARGEST_INPUT / draws.SIGMAS) for pair in pairs]
    opposed = [Trial(pair, mean=LARGE_MEAN) for pair in pairs]
    for group in itertools.zip_longest(large, shifted, swept, both_large, opposed, small, [Trial()]):
        yield from filter(None, group)


def _ulp(graph: KernelGraph, id: int) -> float:
    """A result that is widened only to be stored has the precision of the dtype that it was."""
    node = graph.node(id)
    dtypes = [node.dtype]
    if node.kind == "map" and node.op == "cast" and is_float(node.dtype):
        dtypes.append(graph.node(node.args[0]).dtype)
    return max(
        (float(ml_dtypes.finfo(numpy_dtype(each)).eps) for each in dtypes if each in FLOATS), default=0
    )


def _summing_error(graph: KernelGraph) -> float:
    """That of the longest sum, added up in order in float32.

    The baseline can be better than that, if it goes on to average many such sums.
    """
    nodes, longest = nodes_of(graph), 1
    for node in nodes:
        if is_float(node.dtype) and (node.kind == "contract" or (node.kind, node.op) == ("reduce", "add")):
            first, *_, kept = node.einsum_labels
            extents = zip(first, nodes[node.args[0]].shape, strict=True)
            longest = max(longest, math.prod(extent for label, extent in extents if label not in kept))
    return min(math.sqrt(longest) / 4, MOST_SUMMING_ULPS) * float(np.finfo(np.float32).eps)


def _errors(
    exact: np.ndarray, got: np.ndarray, baseline: np.ndarray, ceiling: float, keeps_nan: bool
) -> Errors:
    usable = np.isfinite(exact) & np.isfinite(baseline)
    strained = bool(np.any(np.isfinite(exact) & ~(np.abs(baseline) <= ceiling)))
    hides_nan = keeps_nan and np.any(np.isnan(exact) & np.isnan(baseline) & ~np.isnan(got))
    candidate = math.inf if hides_nan else _relative_error(got[usable], exact[usable])
    return Errors(candidate, _relative_error(baseline[usable], exact[usable]), strained)


def _relative_error(got: np.ndarray, exact: np.ndarray) -> float:
    if not np.all(np.isfinite(got)):
        return math.inf
    unit = np.max(np.abs(exact), initial=0) or 1  # squares of the values themselves could overflow
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(got / unit - exact / unit) / (np.linalg.norm(exact / unit) or 1))


def _complaint(errors: Errors) -> str:
    if math.isinf(errors.candidate):
        return "is not finite in the same places as the unfused program's"
    return f"has a relative error of {errors.candidate:.1e}, and the unfused program's {errors.baseline:.1e}"
