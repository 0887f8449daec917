"""The structure of a step that is linear in a matrix state, found from its terms.

    next state = decay * state + the sum over the writes of key * value
    a read     = scale * (query . state) + what the step has written by then

A key and a query have the key axes, which a read sums over, and a value has none. One value may be linear in
one read: that is a correction of rank one, as in the delta rule.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pysuper.rewrites.scans.loops import NotLinear
from pysuper.rewrites.scans.terms import (
    STATE,
    Expansion,
    Factor,
    Factors,
    Read,
    Term,
    in_order,
    times,
    without,
)

Sum = tuple[Term, ...]


@dataclass(frozen=True)
class Write:
    key: Factors
    value: Sum


@dataclass(frozen=True)
class Reading:
    query: Sum
    scale: Sum
    own: tuple[Write, ...]  # what it sees of its own step: the query is among the factors of these keys


@dataclass(frozen=True)
class Correction:
    """A write whose value is `given` plus a read."""

    write: Write
    given: Sum
    reading: Reading


@dataclass(frozen=True)
class Structure:
    decay: Sum
    writes: Sequence[Write]
    correction: Correction | None
    readings: dict[int, Reading]  # by node


def axes_of(terms: Iterable[Term]) -> set[int]:
    return {axis for term in terms for factor in term.factors for axis in factor.axes}


def structure_of(expansion: Expansion, next: int) -> Structure:
    decay, writes = _parted(expansion, expansion.terms(next, expansion.whole))
    corrected = [each for each in writes if any(term.atom for term in each.value)]
    if not decay or not writes or len(corrected) > 1:
        raise NotLinear
    readings = {id: _reading(expansion, expansion.read(id)) for id in expansion.reads}
    return Structure(decay, writes, _correction(expansion, corrected[0]) if corrected else None, readings)


def multiple_of(value: Sum, other: Sum) -> Factors | None:
    """The factors by which one sum is the other."""
    for term in value:
        extra = without(term.factors, other[0].factors)
        if Counter(times([Term(extra)], other)) == Counter(value):
            return extra
    return None


def _parted(expansion: Expansion, terms: Sequence[Term]) -> tuple[Sum, tuple[Write, ...]]:
    """The coefficient of the state, and the other terms by their keys."""
    values: dict[Factors, list[Term]] = {}
    for term in terms:
        if term.atom != STATE:
            if not (key := _along_keys(expansion, term.factors)):
                raise NotLinear
            values.setdefault(key, []).append(Term(without(term.factors, key), term.atom))
    writes = tuple(Write(key, tuple(value)) for key, value in values.items())
    return tuple(Term(each.factors) for each in terms if each.atom == STATE), writes


def _along_keys(expansion: Expansion, factors: Factors) -> Factors:
    return tuple(each for each in factors if each.axes & expansion.keys)


def _reading(expansion: Expansion, read: Read) -> Reading:
    weight, own = _parted(expansion, read.terms)
    if not weight:
        raise NotLinear
    counts = (Counter(_along_keys(expansion, each.factors)) for each in weight)
    common = in_order(functools.reduce(operator.and_, counts).elements())
    scale = tuple(Term(without(each.factors, common)) for each in weight)
    if axes_of(scale) & expansion.keys:
        return Reading(weight, (Term(()),), own)
    return Reading((Term(common),), scale, own)


def _correction(expansion: Expansion, write: Write) -> Correction:
    terms = [
        each
        for term in write.value
        for each in (
            times([Term(term.factors)], expansion.terms(term.atom.id, term.atom.at, is_deep=True))
            if isinstance(term.atom, Factor)
            else [term]
        )
    ]
    reads = {each.atom for each in terms if each.atom}
    if (
        len(reads) != 1
        or not isinstance(read := reads.pop(), Read)
        or (reading := _reading(expansion, read)).own
    ):
        raise NotLinear
    scale = times([Term(each.factors) for each in terms if each.atom], reading.scale)
    return Correction(
        write, tuple(each for each in terms if not each.atom), Reading(reading.query, tuple(scale), ())
    )
