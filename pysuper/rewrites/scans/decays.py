"""How much of a state, or of a write, is left at each later step of its chunk.

These are running products of the decays themselves, from a short scan that all the chunks run at once. There
is no logarithm and no quotient, so a decay may be zero, negative or very strong.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from pysuper.frontend import scanning
from pysuper.frontend.primitives import state
from pysuper.rewrites.scans.labelled import CHUNK, EARLIER, STEP, Labelled, Space
from pysuper.rewrites.scans.structure import Reading, Structure, Write, multiple_of
from pysuper.rewrites.scans.terms import Factors, Term, in_order, times, without

Place = Callable[[Labelled], Labelled]  # takes an array of all the chunks to where it is used


class Decay(Protocol):
    total: Labelled  # over a whole chunk

    def of_state(self, reading: Reading, start: Labelled, place: Place) -> Labelled:
        """What each step reads of the state that its chunk starts from."""

    def scores(self, reading: Reading, write: Write, place: Place) -> Labelled:
        """By how much each step's read takes the value of each earlier step's write."""

    def covers(self, reading: Reading, own: Write) -> bool:
        """Whether those scores include what the read sees of this write of its own step."""

    def gates(self, factors: Factors) -> tuple[list[Labelled], Factors]:
        """The product of those factors of a value that it has at hand, if any; and the other factors."""

    def written(self, write: Write, value: Labelled, place: Place) -> Labelled:
        """What is left of a chunk's writes at its end."""


def decay_of(space: Space, structure: Structure, readings: Sequence[Reading]) -> Decay:
    decay = space.evaluated(structure.decay)
    if structure.decay != (Term(()),) and space.loop.length % space.size:
        decay = space.apply("select", space.is_real(), decay, space.number(1))
    if space.keys.isdisjoint(decay.labels):
        return _SharedDecay(space, structure, None if structure.decay == (Term(()),) else decay, readings)
    return _ChannelDecay(space, structure, decay, readings)


def _key(space: Space, write: Write) -> Labelled:
    """It is zero at the steps that only fill the last chunk."""
    key = space.evaluated([Term(write.key)])
    if not space.loop.length % space.size or (
        len(write.key) == 1 and write.key[0].role == "times" and CHUNK in key.labels
    ):
        return space.spread(key, [STEP])
    return space.apply("select", space.is_real(), key, space.number(0))


def _source(structure: Structure, own: Write) -> tuple[Write, Factors] | None:
    """The write whose value a read sees in its own step, and by which factors."""
    found = ((write, multiple_of(own.value, write.value)) for write in structure.writes)
    return next(((write, extra) for write, extra in found if extra is not None), None)


def _query_after_the_step(
    structure: Structure, reading: Reading, write: Write, own: Sequence[Term]
) -> Term | None:
    """If the read sees the state decayed and written. Its own step's score then needs no sum apart."""
    if len(own) != 1:
        return None
    query = Term(without(own[0].factors, write.key))
    sees_write = in_order(query.factors + write.key) == in_order(own[0].factors)
    sees_decay = Counter(times([query], structure.decay)) == Counter(times(reading.query, reading.scale))
    return query if sees_write and sees_decay else None


class _Scan:
    """A scan over the steps of a chunk."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._carries: list[tuple[Labelled, Labelled]] = []
        self._slots = 0
        self.is_now = space.apply("eq", space.position(EARLIER), self.now(space.position(STEP)))

    def now(self, x: Labelled) -> Labelled:
        return self._space.sliced(x, STEP)

    def state(self, first: float, labels: Sequence[Hashable]) -> Labelled:
        self._slots += 1
        return Labelled(state(self._space.arranged(self._space.number(first), labels), self._slots), labels)

    def decayed(self, decay: Labelled, entering: Labelled) -> Labelled:
        """A state with what each earlier step has entered, and the decays since."""
        space = self._space
        old = self.state(0, space.labels(decay, entering, self.is_now))
        self._carries.append((old, space.apply("select", self.is_now, entering, space.product(decay, old))))
        return old

    def next(self, old: Labelled) -> Labelled:
        return next(new for each, new in self._carries if each is old)

    def collect(self, value: Labelled) -> None:
        """As a state, which has a chunk's steps side by side in memory, where a stack would not."""
        self.decayed(self._space.number(1), value)

    def running_product(self, decay: Labelled) -> Labelled:
        old = self.state(1, self._space.labels(decay))
        self._carries.append((old, self._space.product(decay, old)))
        return old

    def results(self, ys: Sequence[Labelled]) -> tuple[list[Labelled], list[Labelled]]:
        carries = [(old.array, self._space.arranged(new, old.labels)) for old, new in self._carries]
        lasts, stacks = scanning.results(self._space.size, carries, [each.array for each in ys])
        return (
            [Labelled(each, old.labels) for each, (old, _) in zip(lasts, self._carries, strict=True)],
            [Labelled(each, [STEP, *y.labels]) for each, y in zip(stacks, ys, strict=True)],
        )


class _SharedDecay:
    """The decay is the same along the key axes, so it scales the results of products."""

    def __init__(
        self, space: Space, structure: Structure, decay: Labelled | None, readings: Sequence[Reading]
    ) -> None:
        self._space, self._structure = space, structure
        self.total = self._between = self._after = space.number(1)
        self._weights = {each: space.evaluated(each.scale) for each in readings}  # of the state
        self._gates: dict[Factors, Labelled] = {}
        self._axes = set(decay.labels if decay else ()) | {space.time}
        if decay is None:
            return
        scan = _Scan(space)
        before, between = (
            scan.running_product(scan.now(decay)),
            scan.decayed(scan.now(decay), space.number(1)),
        )
        given = structure.correction.given if structure.correction else ()
        terms = [*given, *(term for write in structure.writes for term in write.value if not term.atom)]
        gates = [own for own in dict.fromkeys(self._gates_among(each.factors) for each in terms) if own]
        for each in self._weights.values():
            scan.collect(space.product(scan.now(each), before))
        for own in gates:
            scan.collect(scan.now(space.evaluated([Term(own)])))
        (self.total, self._after, *collected), (self._between,) = scan.results([between])
        vectors = [
            Labelled(x.array, [STEP if each == EARLIER else each for each in x.labels]) for x in collected
        ]
        self._weights = dict(zip(self._weights, vectors, strict=False))
        self._gates = dict(zip(gates, vectors[len(self._weights) :], strict=True))

    def _gates_among(self, factors: Factors) -> Factors:
        """One number for each step and decay, as a learning rate is."""
        return tuple(
            x for x in factors if x.role != "if" and self._space.time in x.axes and x.axes <= self._axes
        )

    def gates(self, factors: Factors) -> tuple[list[Labelled], Factors]:
        own = self._gates_among(factors)
        return ([self._gates[own]], without(factors, own)) if own in self._gates else ([], factors)

    def of_state(self, reading: Reading, start: Labelled, place: Place) -> Labelled:
        space = self._space
        read = space.summed(space.keys, self._query(reading, place), start)
        return space.product(place(self._weights[reading]), read)

    def scores(self, reading: Reading, write: Write, place: Place) -> Labelled:
        space, steps = self._space, list(map(self._space.position, (EARLIER, STEP)))
        weight = space.product(place(space.evaluated(reading.scale)), place(self._between))
        products = space.summed(
            space.keys, self._query(reading, place), place(space.earlier(_key(space, write)))
        )
        own = [self._diagonal(reading, each) for each in reading.own]
        if not (extras := [Term(each[1]) for each in own if each and each[0] == write]):
            return space.apply(
                "select", space.apply("lt", *steps), space.product(weight, products), space.number(0)
            )
        weight = space.apply("select", space.apply("eq", *steps), place(space.evaluated(extras)), weight)
        return space.apply(
            "select", space.apply("le", *steps), space.product(weight, products), space.number(0)
        )

    def covers(self, reading: Reading, own: Write) -> bool:
        return self._diagonal(reading, own) is not None

    def written(self, write: Write, value: Labelled, place: Place) -> Labelled:
        space = self._space
        key = place(space.earlier(_key(space, write)))
        return space.summed([EARLIER], key, space.product(place(self._after), space.earlier(value)))

    def _query(self, reading: Reading, place: Place) -> Labelled:
        return place(self._space.spread(self._space.evaluated(reading.query), [STEP]))

    def _diagonal(self, reading: Reading, own: Write) -> tuple[Write, Factors] | None:
        found = _source(self._structure, own)
        is_score = (
            found and len(reading.query) == 1 and own.key == in_order(reading.query[0].factors + found[0].key)
        )
        return found if is_score else None


class _ChannelDecay:
    """The decay is inside the sum over the key axes, so the short scan decays the keys and sums."""

    def __init__(
        self, space: Space, structure: Structure, decay: Labelled, readings: Sequence[Reading]
    ) -> None:
        self._space, self._structure = space, structure
        scan = _Scan(space)
        before = scan.running_product(scan.now(decay))
        keys = {each: scan.decayed(scan.now(decay), scan.now(_key(space, each))) for each in structure.writes}
        ys: dict[Hashable, Labelled] = {}
        for reading in readings:
            query, scale = (scan.now(space.evaluated(each)) for each in (reading.query, reading.scale))
            ys[reading] = space.product(query, before)
            for write, key in keys.items():
                sources = ((own, _source(structure, own)) for own in reading.own)
                own = [Term(x.key + found[1]) for x, found in sources if found and found[0] == write]
                if late := _query_after_the_step(structure, reading, write, own):
                    terms = space.product(scan.now(space.evaluated([late])), scan.next(key))
                    ys[reading, write] = space.summed(space.keys, terms)
                    continue
                scores = space.product(scale, space.summed(space.keys, space.product(query, key)))
                if own:
                    diagonal = space.summed(space.keys, scan.now(space.evaluated(own)))
                    scores = space.apply("select", scan.is_now, diagonal, scores)
                ys[reading, write] = scores
        (self.total, *lasts), stacks = scan.results(list(ys.values()))
        self._keys, self._stacks = dict(zip(keys, lasts, strict=True)), dict(zip(ys, stacks, strict=True))

    def of_state(self, reading: Reading, start: Labelled, place: Place) -> Labelled:
        space = self._space
        read = space.summed(space.keys, place(self._stacks[reading]), start)
        return space.product(place(space.evaluated(reading.scale)), read)

    def scores(self, reading: Reading, write: Write, place: Place) -> Labelled:
        return place(self._stacks[reading, write])

    def covers(self, reading: Reading, own: Write) -> bool:
        return _source(self._structure, own) is not None

    def gates(self, factors: Factors) -> tuple[list[Labelled], Factors]:
        return [], factors

    def written(self, write: Write, value: Labelled, place: Place) -> Labelled:
        return self._space.summed([EARLIER], place(self._keys[write]), self._space.earlier(value))
