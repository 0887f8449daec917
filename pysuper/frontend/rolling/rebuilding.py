"""Puts scans in the place of the loops that were found, and whole arrays in the place of their stacks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pysuper.frontend import in_place
from pysuper.frontend.assemblies import FEWEST_STEPS, Assembly, Row
from pysuper.frontend.batching import batched, copied
from pysuper.frontend.constants import constant
from pysuper.frontend.extents import has_sizes, length, span
from pysuper.frontend.primitives import apply, axes, broadcast, gather, iota, promote, replaced, scalar, view
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rolling.families import (
    Applied,
    Carried,
    Constants,
    Earlier,
    Family,
    Fixed,
    Irregular,
    Places,
    Slices,
    Steps,
    middles,
    walk,
)
from pysuper.frontend.rolling.loops import FEWEST_ROWS, LONGEST_DELAY, Loop
from pysuper.frontend.rolling.trace import Trace
from pysuper.frontend.rules.assignment import with_slice
from pysuper.frontend.scanning import scan
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir._core import Index
from pysuper.ir.specs import is_float, numpy_dtype

MOST_VERSIONS = 4  # of one assembly that are rolled; each costs a pass over its pieces


class _Run(NamedTuple):
    """Some pieces of a row."""

    family: Family
    steps: range


class Rebuilding:
    """A first pass finds what the results need, since a scan must know all that is asked of it."""

    def __init__(self, trace: Trace, places: Places, results: Sequence[int]) -> None:
        self._trace, self._places, self._shape = trace, places, current_recording().shape_of
        self._rows: dict[int, list[tuple[Row, list[_Run]]]] = {}  # of the assemblies that are rolled
        self._versions = Counter[Assembly]()
        self._wanted = defaultdict[Loop, dict[Family, None]](dict)  # last states, and members to stack
        self._needed: set[int] = set()
        self._waiting = list(results)
        self._scans: dict[Loop, dict[Family, Traced]] = {}
        self.ids: dict[int, int] = {}  # the nodes that have changed
        while self._waiting:
            if (id := self._waiting.pop()) not in self._needed:
                self._needed.add(id)
                self._ask_for(id)
        for id in sorted(self._needed):
            if (value := self._rebuilt(id)) is not None:
                self.ids[id] = value.id

    def _ask_for(self, id: int) -> None:
        assembly, count = self._trace.assemblies.get(id, (None, 0))
        if id in self._places:
            self._ask_loop(self._places[id][0], self._output_with(id))
        elif assembly and (rows := self._rolled_rows(assembly, count)):
            self._rows[id] = rows
            self._waiting += [] if assembly.base is None else [assembly.base]
            self._ask_outside(walk(run.family for _, runs in rows for run in runs))
        else:
            self._waiting += self._trace[id].args

    def _output_with(self, id: int) -> Family:
        """A state, for a node of the last steps."""
        loop, member, step = self._places[id]
        column, delay = next(x for x, each in loop.members.items() if each is member), loop.steps.stop - step
        is_state = delay == 1 or (delay <= LONGEST_DELAY and loop.states.get((column, delay)) in loop.firsts)
        return loop.state(column, delay) if is_state else member

    def _ask_loop(self, loop: Loop, output: Family) -> None:
        if output not in self._wanted[loop]:
            self._wanted[loop][output] = None
            families = loop.needed_for([output])
            firsts = (loop.firsts.get(each) for each in families if isinstance(each, Carried))
            self._waiting += [id for id in firsts if id is not None]
            self._ask_outside(families)

    def _ask_outside(self, families: Iterable[Family]) -> None:
        for each in families:
            if isinstance(each, Earlier):
                self._ask_loop(each.loop, each.member)
            elif isinstance(each, Fixed | Slices):
                self._waiting.append(each.id if isinstance(each, Fixed) else each.source)

    def _rolled_rows(self, assembly: Assembly, count: int) -> list[tuple[Row, list[_Run]]]:
        if not assembly.is_long or count < FEWEST_STEPS or self._versions[assembly] == MOST_VERSIONS:
            return []
        self._versions[assembly] += 1
        rows = [(row, self._runs(row.pieces)) for row in assembly.rows(count)]
        return rows if any(len(run.steps) > 1 for _, runs in rows for run in runs) else []

    def _runs(self, pieces: Sequence[int]) -> list[_Run]:
        for middle in middles(len(pieces)) if len(pieces) >= FEWEST_STEPS else ():
            steps = Steps(self._trace, self._places, len(pieces), middle, FEWEST_ROWS)
            try:
                family = steps.family(pieces)
            except Irregular:
                continue
            start, stop = steps.start, steps.stop
            while start and family.matches(self._trace, pieces[start - 1], start - 1):
                start -= 1
            while stop < len(pieces) and family.matches(self._trace, pieces[stop], stop):
                stop += 1
            return [*self._runs(pieces[:start]), _Run(family, range(start, stop)), *self._runs(pieces[stop:])]
        return [_Run(Fixed(id), range(1)) for id in pieces]

    def _rebuilt(self, id: int) -> Traced | None:
        if id in self._places:
            loop, _, step = self._places[id]
            output = self._output_with(id)
            value = self._scan(loop)[output]
            return value if isinstance(output, Carried) else value[loop.order.index(step), ...]
        if id in self._rows:
            return self._assembled(id)
        node = self._trace[id].node
        return (
            None
            if self.ids.keys().isdisjoint(node.args)
            else copied(id, node, [*map(self._array, node.args)])
        )

    def _array(self, id: int) -> Traced:
        return Traced(self._trace.kn, self.ids.get(id, id), self._shape(id), self._trace[id].node.dtype)

    def _assembled(self, id: int) -> Traced:
        assembly, _ = self._trace.assemblies[id]
        result = None if assembly.base is None else self._array(assembly.base)
        for row, runs in self._rows[id]:
            pairs = zip(row.box, self._shape(id), strict=True)
            box = [span(extent) if has_sizes(extent) else each for each, extent in pairs]
            joined = numpy.concatenate(
                [self._in_place_of(run, row.dim, box, assembly) for run in runs], row.dim
            )
            if result is None:
                result = joined
            elif assembly.in_place:
                result = in_place.written(result, box, False, joined)
            else:
                result = with_slice(result, box, joined)
        assert result is not None
        return result

    def _in_place_of(self, run: _Run, dim: int, box: Sequence[range], assembly: Assembly) -> Traced:
        """The pieces side by side, with all the dimensions of the assembly."""
        grid, along = assembly.grid, Index.axis(dim)
        width = grid[dim].width
        places = replaced(axes(len(grid)), dim, along % width)
        shape = replaced(list(map(length, box)), dim, width * len(run.steps))
        index = [along // width, *(place for place, each in zip(places, grid, strict=True) if each.is_kept)]
        return view(self._stacked(run.family, run.steps), shape, index)

    def _stacked(self, root: Family, steps: range) -> Traced:
        """A family that needs no state, at these steps."""
        values: dict[Family, Traced] = {}
        for family in walk([root]):
            if isinstance(family, Applied):
                args = [values[each] for each in family.operands]
                are_stacked = [not isinstance(each, Fixed) for each in family.operands]
                node = self._trace[family.id].node
                values[family] = batched(family.id, node, args, are_stacked, self._shape(family.id))
            else:
                values[family] = (
                    self._array(family.id) if isinstance(family, Fixed) else self._leaf(family, steps)
                )
        value = values[root]
        return broadcast(value, (len(steps), *value.shape)) if isinstance(root, Fixed) else value

    def _leaf(self, family: Family, steps: range) -> Traced:
        step = Index.axis(0) * steps.step + steps.start
        if isinstance(family, Slices):
            node = self._trace[family.id].node
            inner = axes(len(node.shape) + 1)[1:]
            pairs = zip(node.index, family.strides, strict=True)
            index = [each.substitute(inner) + (step - family.step) * stride for each, stride in pairs]
            return view(self._array(family.source), (len(steps), *self._shape(family.id)), index)
        if isinstance(family, Earlier):
            stack, order = self._scan(family.loop)[family.member], family.loop.order
            row = (step * family.stride + family.start - order.start) * order.step
            return view(stack, (len(steps), *stack.shape[1:]), [row, *axes(stack.ndim)[1:]])
        assert isinstance(family, Constants)
        some = next(iter(family.ids.values()))
        nodes = [self._trace[family.ids.get(each, some)].node for each in steps]
        dtype, shape = nodes[0].dtype, (len(steps), *self._shape(some))
        if nodes[0].kind == "array":
            data = b"".join(each.data or b"" for each in nodes)
            return constant(np.frombuffer(data, numpy_dtype(dtype)).reshape(shape), dtype, nodes[0].name)
        numbers = np.array([each.scalar for each in nodes], np.float64 if is_float(dtype) else dtype)
        table = promote(constant(numbers, "float32" if is_float(dtype) else dtype), dtype)
        return view(table, shape, [Index.axis(0)])

    def _scan(self, loop: Loop) -> dict[Family, Traced]:
        if loop in self._scans:
            return self._scans[loop]
        order, wanted = loop.order, list(self._wanted[loop])
        families = loop.needed_for(wanted)
        states = [each for each in families if isinstance(each, Carried)]
        stacks = [each for each in wanted if not isinstance(each, Carried)]
        leaves = [each for each in families if isinstance(each, Slices | Constants | Earlier)]

        def step(old: Sequence[Traced], given: Sequence[Traced]) -> Any:
            known = dict[Family, Traced](zip([*states, *leaves], [*old, *given[1:]], strict=True))
            values = self._body(loop, families, known, lambda at: given[0] == order.index(at))
            return tuple(values[loop.next(each)] for each in states), tuple(values[each] for each in stacks)

        xs = (iota(len(order)), *(self._leaf(each, order) for each in leaves))
        lasts, ys = scan(step, tuple(self._first(loop, each) for each in states), xs, reverse=order.step < 0)
        self._scans[loop] = dict(zip([*states, *stacks], [*lasts, *ys], strict=True))
        return self._scans[loop]

    def _first(self, loop: Loop, state: Carried) -> Traced:
        id, like = loop.firsts.get(state), loop.members[state.column].id
        return scalar(0, self._trace[like].node.dtype, self._shape(like)) if id is None else self._array(id)

    def _body(
        self,
        loop: Loop,
        families: Sequence[Family],
        values: dict[Family, Traced],
        is_step: Callable[[int], Traced],
    ) -> dict[Family, Traced]:
        for family in families:
            if isinstance(family, Fixed):
                values[family] = self._array(family.id)
            elif isinstance(family, Applied):
                node, args = self._trace[family.id].node, [values[each] for each in family.operands]
                value = gather(args[0], args[1:]) if node.kind == "gather" else copied(family.id, node, args)
                for step, other in loop.exceptions.get(family, ()):
                    value = apply("select", is_step(step), values[other], value)
                values[family] = value
        return values
