"""The parallel scan of a step that is linear in its states.

Steps of the form `s = A s + b` compose, so the steps are cut into chunks that all run at once:

1. Each chunk runs from zero, which gives its `b`, and runs the linear part alone on each unit state, which
   gives its `A`.
2. A short scan over the chunks gives the state that each starts from.
3. Each chunk runs again from that.

`A` is a small matrix for each group of elements that the step mixes: one number for a discounted sum, and
2 x 2 for a filter of second order. It is a product of the steps' own factors, so a decay of zero is exact.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

from pysuper.frontend import scanning
from pysuper.frontend.batching import batched
from pysuper.frontend.primitives import (
    apply,
    broadcast,
    iota,
    positions,
    promote,
    scalar,
    state,
    step_slice,
    view,
)
from pysuper.frontend.traced import Traced
from pysuper.ir._core import Index
from pysuper.ir.specs import is_float
from pysuper.rewrites.scans.loops import Loop, LoopRewriter, NotLinear

SHORTEST_CHUNK = 16
FEWEST_CHUNKS = 8
THREADS = 1 << 16  # about as many as fill a GPU
MOST_MIXED = 8  # elements of a group

Values = dict[int, Traced]  # by node of the step, with a row for each chunk
Element = tuple[int, tuple[int | None, ...]]  # a state, and a position along each dimension that is mixed


class ParallelScans(LoopRewriter):
    name = "run a linear recurrence as a parallel scan"
    rounds = regroups_steps = True

    def results(self, loop: Loop) -> tuple[Values, Values] | None:
        elements = sum(math.prod(self.node(each).shape) for each in loop.carries)
        wanted = min(THREADS // max(elements, 1), math.isqrt(loop.length))
        size = max(SHORTEST_CHUNK, 1 << (loop.length // max(wanted, 1)).bit_length() - 1)
        if not elements or (chunks := -(-loop.length // size)) < FEWEST_CHUNKS:
            return None
        units = list(itertools.islice(self._elements(loop), MOST_MIXED + 1))
        if len(units) > MOST_MIXED:
            return None
        starts, lasts = self._across_chunks(loop, chunks, units, self._summaries(loop, size, chunks, units))
        states = {id: state(each, slot) for slot, (id, each) in enumerate(starts.items())}
        values = self._step(loop, size, states, [*loop.carries.values(), *loop.stacked])
        ys = [values[id] if id in values else self._for_each(chunks, self.array(id)) for id in loop.stacked]
        _, stacks = scanning.results(size, [(states[id], values[x]) for id, x in loop.carries.items()], ys)
        return lasts, {
            id: loop.from_chunks(x.swapaxes(0, 1)) for id, x in zip(loop.stacked, stacks, strict=True)
        }

    def _summaries(
        self, loop: Loop, size: int, chunks: int, units: list[Element]
    ) -> dict[Element | None, Values]:
        """What each chunk makes of zeros, and what its linear part makes of each unit state."""
        slots, states = itertools.count(), dict[Element | None, Values]()
        for unit in (None, *units):
            firsts = {id: self._for_each(chunks, self._unit(id, unit)) for id in loop.carries}
            states[unit] = {id: state(each, next(slots)) for id, each in firsts.items()}
        values = self._step(loop, size, states[None], list(loop.carries.values()))
        is_real = step_slice(iota(size)) + iota(chunks) * size < loop.length
        carries = []
        for unit, own in states.items():
            after = self._linear_part(loop, values, own) if unit else values
            for id, old in own.items():
                new = after.get(loop.carries[id]) if self.is_in_step(loop.carries[id]) else None
                if new is None:
                    plain = scalar(0, old.type) if unit else self.array(loop.carries[id])
                    new = broadcast(plain, old.shape)
                if loop.length % size:
                    new = apply("select", view(is_real, old.shape, [Index.axis(0)]), new, old)
                carries.append((old, new))
        lasts = iter(scanning.results(size, carries, [])[0])
        return {unit: {id: next(lasts) for id in own} for unit, own in states.items()}

    def _across_chunks(
        self, loop: Loop, chunks: int, units: list[Element], summaries: Mapping[Element | None, Values]
    ) -> tuple[Values, Values]:
        """The states before each chunk, and after the last."""
        states = {id: state(self.array(self.node(id).args[0]), slot) for slot, id in enumerate(loop.carries)}
        carries = []
        for id, old in states.items():
            new = step_slice(summaries[None][id])
            for unit in units:
                source, place = unit
                index = [Index.axis(dim) if at is None else at for dim, at in enumerate(place)]
                weight = promote(view(states[source], old.shape, index), old.type)
                new = new + step_slice(summaries[unit][id]) * weight
            carries.append((old, new))
        lasts, starts = scanning.results(chunks, carries, list(states.values()))
        return dict(zip(states, starts, strict=True)), dict(zip(states, lasts, strict=True))

    def _step(self, loop: Loop, size: int, states: Values, wanted: list[int]) -> Values:
        values = dict(states)
        for id in self.step_of(wanted):
            if (node := self.node(id)).kind == "slice":
                values[id] = step_slice(loop.in_chunks(self.array(node.args[0]), size).swapaxes(0, 1))
            elif node.kind != "state":
                values[id] = self.many(id, values)
        chunks = len(next(iter(states.values())))
        return {id: self._for_each(chunks, self.array(id)) for id in wanted if id not in values} | values

    def _linear_part(self, loop: Loop, values: Values, states: Values) -> Values:
        """The step without the terms that hold no state."""
        parts = dict(states)
        for id in self.step_of(loop.carries.values()):
            node, sides = self.node(id), [arg in parts for arg in self.node(id).args]
            if not any(sides):
                continue
            is_sum = node.kind == "map" and node.op in ("add", "sub", "select")
            is_linear = {
                "view": True,
                "contract": sum(sides) == 1,
                "reduce": node.op == "add",
                "map": node.op in ("add", "sub", "neg", "cast")
                or (node.op == "select" and not sides[0])
                or (node.op == "mul" and sum(sides) == 1)
                or (node.op == "div" and not sides[1]),
            }
            if not is_linear.get(node.kind) or (node.op == "cast" and not is_float(node.dtype)):
                raise NotLinear
            args, are_stacked = [], []
            for side, arg in enumerate(node.args):
                is_dropped = is_sum and arg not in parts and (node.op, side) != ("select", 0)
                other = (
                    scalar(0, node.dtype) if is_dropped else values.get(arg) if self.is_in_step(arg) else None
                )
                args.append(parts[arg] if arg in parts else self.array(arg) if other is None else other)
                are_stacked.append(self.is_in_step(arg) and not is_dropped)
            is_alone = node.op == "add" and is_sum and sum(sides) == 1
            parts[id] = args[sides.index(True)] if is_alone else batched(id, node, args, are_stacked)
        return parts

    def _elements(self, loop: Loop) -> Iterator[Element]:
        shapes = {id: self.node(id).shape for id in loop.carries}
        if any(self.node(id).dtype == "bool" for id in shapes):
            raise NotLinear
        apart = [dim for dim in range(min(map(len, shapes.values()))) if self._stays_apart(loop, dim)]
        for id, shape in shapes.items():
            places = [[None] if dim in apart else range(extent) for dim, extent in enumerate(shape)]
            yield from ((id, each) for each in itertools.product(*places))

    def _stays_apart(self, loop: Loop, dim: int) -> bool:
        """Whether the step never mixes positions along this dimension of the states."""
        extent, *others = {self.node(id).shape[dim] for id in loop.carries}
        dims: dict[int, int] = dict.fromkeys(loop.carries, dim)  # where it is in each node
        for id in self.step_of(loop.carries.values()):
            node = self.node(id)
            if not (tracked := [(side, dims[arg]) for side, arg in enumerate(node.args) if arg in dims]):
                continue
            if node.kind == "view":
                index, rest = node.index[tracked[0][1]], list(node.index)
                rest.pop(tracked[0][1])
                found = {x for x, n in enumerate(node.shape) if index == Index.axis(x) and n == extent}
                found -= {axis for each in rest for axis in each.axes}
            elif node.kind in ("contract", "reduce"):
                *operands, result = node.einsum_labels
                labels = {operands[side][at] for side, at in tracked}
                found = {result.index(each) for each in labels} if labels <= set(result) else set()
            else:
                found = {at for _, at in tracked}
            if len(found) != 1:
                return False
            dims[id] = found.pop()
        return not others and all(dims.get(each, dim) == dim for each in loop.carries.values())

    def _unit(self, id: int, unit: Element | None) -> Traced:
        node = self.node(id)
        value = scalar(unit is not None and unit[0] == id, node.dtype, node.shape)
        for dim, at in enumerate(unit[1] if unit and unit[0] == id else ()):
            if at is not None and node.shape[dim] > 1:
                value = apply("select", positions(node.shape, dim) == at, value, scalar(0, node.dtype))
        return value

    @staticmethod
    def _for_each(chunks: int, x: Traced) -> Traced:
        return broadcast(x, (chunks, *x.shape))
