"""Rolls the loops that Python has unrolled up again, as scans.

    h = x[0] * 0
    for t in range(1000):
        h = np.tanh(h + x[t])        becomes        scan(step, x[0] * 0, x)
        out.append(h)

The forms of the traced nodes repeat (`periods`). Each stretch that does is checked, operand by operand, to be
one body (`loops`, `families`), with the steps before it (`first_steps`). Then what depends on it is built
again (`rebuilding`). A stack of values that need no state becomes arithmetic on whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pysuper.frontend.assemblies import FEWEST_STEPS
from pysuper.frontend.recording import current_recording
from pysuper.frontend.rolling.families import Applied, middles
from pysuper.frontend.rolling.first_steps import pieces_of, take_first_steps
from pysuper.frontend.rolling.loops import FEWEST_ROWS, Loop, read_loop
from pysuper.frontend.rolling.periods import repeats
from pysuper.frontend.rolling.rebuilding import Rebuilding
from pysuper.frontend.rolling.trace import Trace
from pysuper.frontend.rolling.worth import is_worth_rolling
from pysuper.frontend.traced import Traced

MULTIPLES = (1, 2, 3, 4)  # of the shortest period, since a step may do the same twice with other operands


def roll_loops(results: Sequence[Traced]) -> dict[int, int]:
    """Gives the arrays their nodes in the rolled program. Returns the new node for each that has changed."""
    recording = current_recording()
    if len(recording.kn) < FEWEST_STEPS:
        return {}
    starts = [each.id for each in results]
    finder = _Finder(trace := Trace(recording))
    if not finder.places and not trace.long_assemblies:
        return {}
    ids = Rebuilding(trace, finder.places, starts).ids
    recording.note_copies(ids)
    for each, id in zip(results, starts, strict=True):
        each.take_equal(ids.get(id, id))
        each.in_memory = None if each.in_memory is None else ids.get(each.in_memory, each.in_memory)
    return ids


class _Finder:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._work, self._pieces = trace, trace.work(), pieces_of(trace)
        self.places: dict[int, tuple[Loop, Applied, int]] = {}
        self._end = 0  # of the last loop, in the work
        for start, stop, period in repeats([trace[id].form for id in self._work], FEWEST_ROWS):
            self._search(max(start, self._end), stop, period)

    def _search(self, start: int, stop: int, shortest: int) -> None:
        for period in (shortest * each for each in MULTIPLES):
            if (rows := (stop - start) // period) <= FEWEST_ROWS:
                return
            origins = dict.fromkeys([stop - rows * period, start])  # a step may begin at either end
            for middle in middles(rows):
                if found := [(x, at) for at in origins if (x := self._loop(at, rows, period, middle))]:
                    loop, origin = min(found, key=lambda each: (-len(each[0].steps), self._carried(each[0])))
                    self._search(start, origin + max(loop.steps.start, 0) * period, shortest)
                    if is_worth_rolling(self._trace, loop):
                        self.places.update(loop.places())
                        self._end = origin + loop.steps.stop * period
                    self._search(origin + loop.steps.stop * period, stop, shortest)
                    return

    def _loop(self, origin: int, rows: int, period: int, middle: int) -> Loop | None:
        loop = read_loop(
            self._trace, self.places, self._work[origin : origin + rows * period], period, middle
        )
        if loop:
            take_first_steps(self._trace, loop, self._pieces)
        return loop

    def _carried(self, loop: Loop) -> int:
        return sum(math.prod(self._trace[loop.members[each.column].id].node.shape) for each in loop.firsts)
