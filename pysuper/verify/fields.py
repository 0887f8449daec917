"""Compares two pipelines on random values in finite fields."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pysuper.ir.specs import is_float
from pysuper.verify import draws, sampling
from pysuper.verify.roles import Role
from pysuper.verify.sampling import Domain, Pair, Sample, Source

WORK = 4e8  # for all the samples of one comparison, in the units of `Probe.work`
CORNERS = ((4, 16), (1, 16), (1, 2))  # rows and columns
OVERDRAFT = 3  # times the work, for the first sample
RANDOM_WINDOWS = 12
LINE_LENGTHS = (1 << 62, 256, 32, 6)
MOST_APART = 8  # outputs that may be sampled one at a time
MOST_WORDS = 2**25  # held at once, where splitting the outputs helps


@dataclass(frozen=True)
class Mismatch:
    output: int
    position: tuple[int, ...]

    def __str__(self) -> str:
        return f"element {list(self.position)} of output {self.output} differs in a finite field"


def find_mismatch(
    pair: Pair, sample: Sample, domain: Domain, sources: Sequence[Source | None], seed: int
) -> Mismatch | None:
    wanted, got = (probe.run(sources, seed) for probe in pair.probes(sample, domain))
    for output, (region, a, b) in enumerate(zip(sample, wanted, got, strict=True)):
        if a != b and output in pair.updates:
            return Mismatch(output, _first_difference(a, b, pair.updates[output].shape))
        if a != b:
            first = np.argmax(np.frombuffer(a, np.uint64) != np.frombuffer(b, np.uint64))
            return Mismatch(output, sampling.position_in(region, int(first)))
    return None


def _first_difference(a: bytes, b: bytes, shape: sampling.Shape) -> tuple[int, ...]:
    """Of two lists of writes into a table. It has no position if it lies outside."""
    first, second = ({*map(tuple, np.frombuffer(each, np.int64).reshape(-1, 2).tolist())} for each in (a, b))
    number = min(first ^ second)[0]
    return tuple(map(int, np.unravel_index(number, shape))) if shape and number < math.prod(shape) else ()


def mixed_sources(roles: Sequence[Role]) -> list[list[Source | None]]:
    """The inputs to try: floats in the fields, integers drawn, and booleans both scattered and in runs."""
    scattered = [None if is_float(role.node.dtype) else draws.integers(role) for role in roles]
    in_runs = [
        draws.masked(role) if role.node.dtype == "bool" else source
        for role, source in zip(roles, scattered, strict=True)
    ]
    return [scattered] if in_runs == scattered else [scattered, in_runs]


def with_fewer_terms(pair: Pair, roles: Sequence[Role]) -> Pair | None:
    """For a pair of which even one element is too much work.

    A rewrite may count the terms, so a difference on a sample of them proves nothing: all must then be taken.
    """
    corner = sampling.window(pair.shapes, [1.0] * sampling.rank_of(pair.shapes), 1, 1)
    if pair.work(corner, "mixed") <= WORK:
        return None
    thinned = pair.with_sampled_terms([role.node.shape for role in roles])
    if thinned.work(corner, "mixed") > pair.work(corner, "mixed") / 2:
        return None
    return None if find_mismatch(thinned, corner, "mixed", mixed_sources(roles)[0], 0) else thinned


def affordable_samples(pair: Pair, domain: Domain, work: float = WORK) -> list[Sample]:
    """Everything if that is cheap; else the last corner, and as much more as the work allows."""
    everything = sampling.whole(pair.shapes)
    if pair.work(everything, domain) <= work / 3:
        return [everything]
    chosen: list[Sample] = []
    for choices in _wish_list(pair.shapes):
        for sample in choices:
            parts, cost = _cheapest_parts(pair, sample, domain, work / 2)
            if (cost <= work / 2) if chosen else (cost <= OVERDRAFT * work or sample is choices[-1]):
                chosen += parts
                work -= cost
                break
    return chosen


def _cheapest_parts(pair: Pair, sample: Sample, domain: Domain, enough: float) -> tuple[list[Sample], float]:
    """The sample, or each output's part by itself; and the work.

    If one output needs a row of an array and another a column, together they take all of it.
    """
    cost = pair.work(sample, domain)
    if cost <= enough or not 1 < len(sample) <= MOST_APART:
        return [sample], cost
    nothing = [[[range(0)] for _ in shape] for shape in pair.shapes]
    parts = [[*nothing[:at], region, *nothing[at + 1 :]] for at, region in enumerate(sample)]
    apart = sum(pair.work(each, domain) for each in parts)
    return (parts, apart) if apart < cost / 2 else ([sample], cost)


def pieces(pair: Pair, domain: Domain) -> Iterator[Sample]:
    """Covers all of the outputs, in parts that fit in memory."""
    waiting = [sampling.whole(pair.shapes)]
    while waiting:
        sample = waiting.pop()
        words = _words(pair, sample, domain)
        splits = [_halves(sample, dim) for dim in range(sampling.rank_of(pair.shapes)) if words > MOST_WORDS]
        helpful = (each for each in splits if max(_words(pair, half, domain) for half in each) < 0.8 * words)
        if halves := next(helpful, None):
            waiting += halves
        else:
            yield sample


def _wish_list(shapes: Sequence[sampling.Shape]) -> Iterator[list[Sample]]:
    """Samples in order of worth, each with cheaper ones to fall back on."""
    rank, rng = sampling.rank_of(shapes), np.random.default_rng(0)
    places = (list(rng.random(rank)) for _ in itertools.count())
    for place in [1.0] * rank, [0.0] * rank, next(places):
        yield [sampling.window(shapes, place, *size) for size in CORNERS]
    for dim, place in zip(reversed(range(rank)), places, strict=False):
        yield [sampling.line(shapes, place, dim, count) for count in LINE_LENGTHS]
    for place in itertools.islice(places, RANDOM_WINDOWS):
        yield [sampling.window(shapes, place)]


def _words(pair: Pair, sample: Sample, domain: Domain) -> float:
    return max(probe.words for probe in pair.probes(sample, domain))


def _halves(sample: Sample, dim: int) -> list[Sample]:
    def half(run: range, upper: bool) -> range:
        return run[len(run) // 2 :] if upper else run[: len(run) // 2]

    return [
        [
            [[half(runs[0], upper)] if at == dim else runs for at, runs in enumerate(region)]
            for region in sample
        ]
        for upper in (True, False)
    ]
