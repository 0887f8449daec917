"""The chunked form of a step that is linear in a matrix state: a scan over chunks, whose step has products.

Unrolled over a chunk that starts from `S`, the read at step i is

    before[i] * query[i] . S  +  the sum over j <= i of  between[i, j] * (query[i] . key[j]) * value[j]

where `before` and `between` are products of decays (`decays`). Taken for all i at once, the sums are products
of matrices, and so is the state after the chunk. If a value is itself `given + a read`, those equations are a
unit triangular system in the values. Its matrix does not hold `S`, so all the chunks invert theirs at once.
Whatever the step computes from its reads is computed from them as before, for a chunk at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pysuper.frontend import scanning
from pysuper.frontend.primitives import broadcast, promote, state, step_slice, view
from pysuper.frontend.rules.solving import substituted
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.specs import is_float
from pysuper.rewrites.scans.decays import decay_of
from pysuper.rewrites.scans.labelled import CHUNK, EARLIER, STEP, Labelled, Space
from pysuper.rewrites.scans.loops import Loop, LoopRewriter, NotLinear
from pysuper.rewrites.scans.structure import Reading, Structure, Sum, Write, axes_of, structure_of
from pysuper.rewrites.scans.terms import Expansion, Factor, Term

# Steps of a chunk. The work of the decays grows with it, and that of carrying the state falls.
USUAL_STEPS, WITH_CHANNEL_DECAY = 32, 16
NARROWEST = 4  # of the keys and of the values; less is no matrix


class ChunkedScans(LoopRewriter):
    name = "run a linear recurrence in chunks, as products of matrices"
    rounds = regroups_steps = True

    def results(self, loop: Loop) -> tuple[dict[int, Traced], dict[int, Traced]] | None:
        used = self.step_of([*loop.carries.values(), *loop.stacked])
        held = {id: next for id, next in loop.carries.items() if id not in used}  # only to keep a last value
        if not (states := loop.carries.keys() - held) or not all(
            is_float(self.node(id).dtype) for id in states
        ):
            return None
        found = [(x := Expansion(self, loop, id), structure_of(x, loop.carries[id])) for id in sorted(states)]
        size = min(_chunk_size(*each) for each in found)
        if loop.length <= size or not any(_is_matrix(*each) for each in found):
            return None
        chunk = _Chunk(self, loop, size)
        chunk.states += [_State(chunk, *each) for each in found]
        wanted = [*loop.stacked, *held.values()]
        carries = [(each.start.array, each.after()) for each in chunk.states]
        lasts, stacks = scanning.results(-(-loop.length // size), carries, [chunk.value(id) for id in wanted])
        rows = dict(zip(wanted, map(loop.from_chunks, stacks), strict=True))
        ends = {id: rows[next][0 if loop.reversed else -1, ...] for id, next in held.items()}
        return dict(zip(sorted(states), lasts, strict=True)) | ends, rows


def _chunk_size(expansion: Expansion, structure: Structure) -> int:
    return WITH_CHANNEL_DECAY if axes_of(structure.decay) & expansion.keys else USUAL_STEPS


def _is_matrix(expansion: Expansion, structure: Structure) -> bool:
    """Whether some axes of the state belong to the values alone, so that they share the scores."""
    readings = [
        *structure.readings.values(),
        *([structure.correction.reading] if structure.correction else []),
    ]
    terms = [*structure.decay, *(Term(each.key) for each in structure.writes)]
    terms += [term for each in readings for term in (*each.query, *each.scale)]
    values = set(range(expansion.time)) - axes_of(terms) - expansion.keys
    return all(math.prod(expansion.extents[x] for x in own) >= NARROWEST for own in (values, expansion.keys))


class _Chunk:
    """The step of the scan over chunks."""

    def __init__(self, rule: ChunkedScans, loop: Loop, size: int) -> None:
        self.rule, self.loop, self.size = rule, loop, size
        self.states: list[_State] = []
        self._values: dict[int, Traced] = {}

    def value(self, id: int) -> Traced:
        """A node of the loop's step, with a row for each step of the chunk."""
        if id not in self._values:
            self._values[id] = self._computed(id)
        return self._values[id]

    def _computed(self, id: int) -> Traced:
        rule, node = self.rule, self.rule.node(id)
        if not rule.is_in_step(id):
            return broadcast(rule.array(id), (self.size, *node.shape))
        if not rule.is_stateful(id):
            return step_slice(self.loop.in_chunks(rule.at_all_steps(id), self.size))
        for each in self.states:
            if id in each.expansion.wide:
                raise NotLinear
            if id in each.expansion.reads:
                return promote(each.read(id), node.dtype)
        return rule.many(id, {arg: self.value(arg) for arg in node.args if rule.is_in_step(arg)})


class _State:
    def __init__(self, chunk: _Chunk, expansion: Expansion, structure: Structure) -> None:
        self._chunk, self.expansion, self._structure = chunk, expansion, structure
        self._space = space = Space(chunk.rule, chunk.loop, expansion, chunk.size)
        first = chunk.rule.array(chunk.rule.node(expansion.state).args[0])
        self.start = Labelled(state(first, expansion.state), range(expansion.time))
        correction = structure.correction
        readings = [*structure.readings.values(), *([correction.reading] if correction else [])]
        self._decay = decay_of(space, structure, readings)
        plain = [each for each in structure.writes if not correction or each != correction.write]
        self._values = {each: space.spread(self._sum(each.value), [STEP]) for each in plain}
        if correction:
            known = space.total([*map(self._term, correction.given), self._read(correction.reading)])
            inverse = self._inverse(self._decay.scores(correction.reading, correction.write, lambda x: x))
            self._values[correction.write] = space.summed(
                [EARLIER], self._here(inverse), space.earlier(known)
            )

    def after(self) -> Traced:
        space, decay = self._space, self._decay
        written = [decay.written(write, value, self._here) for write, value in self._values.items()]
        return space.arranged(
            space.total([space.product(self._here(decay.total), self.start), *written]), self.start.labels
        )

    def read(self, id: int) -> Traced:
        space, reading = self._space, self._structure.readings[id]
        left = [each for each in reading.own if not self._decay.covers(reading, each)]
        result = space.total([self._read(reading), *map(self._own, left)])
        place = self.expansion.place_of(id)
        labels = [STEP, *(each.axes[0] if each.axes else None for each in place)]
        index = [Index.axis(labels.index(each)) if each in labels else 0 for each in result.labels]
        return view(result.array, (space.size, *self._chunk.rule.node(id).shape), index)

    def _here(self, x: Labelled) -> Labelled:
        return self._space.sliced(x, CHUNK)

    def _read(self, reading: Reading) -> Labelled:
        """Of the state, and of the writes whose values are known."""
        space, decay = self._space, self._decay
        writes = [
            space.summed([EARLIER], decay.scores(reading, write, self._here), space.earlier(value))
            for write, value in self._values.items()
        ]
        return space.total([decay.of_state(reading, self.start, self._here), *writes])

    def _own(self, write: Write) -> Labelled:
        space = self._space
        weight = space.summed(space.keys, self._here(space.evaluated([Term(write.key)])))
        return space.product(weight, self._sum(write.value))

    def _sum(self, terms: Sum) -> Labelled:
        return self._space.total([self._term(each) for each in terms])

    def _term(self, term: Term) -> Labelled:
        space, atoms = self._space, list[Labelled]()
        if isinstance(term.atom, Factor):
            own = [self.expansion.time, *sorted(term.atom.axes)]
            rows = self._chunk.value(term.atom.id)
            places = [
                Index.axis(own.index(axis)) if axis in own else 0
                for axis in range(len(self.expansion.extents))
            ]
            shape = [space.size, *(space.extents[axis] for axis in own[1:])]
            value = view(rows, shape, [Index.axis(0), *(each.substitute(places) for each in term.atom.at)])
            atoms.append(Labelled(promote(value, space.dtype), [STEP, *own[1:]]))
        elif term.atom:
            raise NotLinear
        gates, others = self._decay.gates(term.factors)
        return space.with_factors(
            others, lambda x: self._here(space.factor(x)), *map(self._here, gates), *atoms
        )

    def _inverse(self, scores: Labelled) -> Labelled:
        """Of the identity less the scores."""
        space = self._space
        labels: Sequence = [*(each for each in scores.labels if each not in (STEP, EARLIER)), STEP, EARLIER]
        on_diagonal = space.apply("eq", space.position(STEP), space.position(EARLIER))
        identity = space.apply("select", on_diagonal, space.number(1), space.number(0))
        return Labelled(
            substituted(-space.arranged(scores, labels), space.arranged(identity, labels)), labels
        )
