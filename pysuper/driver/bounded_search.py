"""A search whose plans keep within a workspace.

The engine bounds the bytes that are live at once. Packing them can leave gaps, so a plan that is still too
large lowers that bound below its own.
"""

import itertools
from collections.abc import Sequence

from pysuper.driver._search import Search
from pysuper.driver.options import Options
from pysuper.errors import Error
from pysuper.graph import Graph
from pysuper.ir.plan import Launch, Plan
from pysuper.ir.records import Buffer
from pysuper.report import size
from pysuper.runtime.workspace import ALIGNMENT, padded_size, plan_workspace


class WorkspaceError(Error):
    """`least` is the smallest workspace that any plan of the search has, in bytes."""

    def __init__(self, name: str, most: int, least: int) -> None:
        super().__init__(name, most, least)
        self.least = least

    def __str__(self) -> str:
        name, most, least = self.args
        return (
            f"{name} cannot run in a workspace of {most:,} bytes; the least that it can is "
            f"max_workspace={least} ({size(least)})"
        )


class BoundedSearch(Search):
    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(
            graph.kn,
            options.device,
            composites=graph.composites,
            allow_tf32=options.allow_tf32,
            budget=options.budget,
            planned=options.planned,
        )
        self._name, self._budget = graph.name, options.budget
        self.max_workspace = options.steering.max_workspace

    @property
    def ran_out(self) -> bool:
        return self._budget is not None and self.seconds >= self._budget

    def best(self) -> Plan | None:
        return super().best() if self.max_workspace is None else self._best_within(self.max_workspace)

    def fits(self, plan: Plan) -> bool:
        return self.max_workspace is None or workspace_bytes(plan) <= self.max_workspace

    def faster_unfused(self, plan: Plan, unfused: Plan) -> bool:
        """The engine ranks plans by a score, which also weighs their launches and traffic."""
        return unfused.microseconds < plan.microseconds and self.fits(unfused)

    def workspace_error(self) -> WorkspaceError:
        """For when `best` has nothing and the unfused program does not fit.

        Few sizes are possible, so each step of the bisection is followed by one just under the least so far.
        """
        assert self.max_workspace is not None
        too_few, least = self.max_workspace, workspace_bytes(self.unfused())
        for bisects in itertools.cycle((True, False)):
            if too_few // ALIGNMENT + 1 >= least // ALIGNMENT:
                break
            tried = (too_few + least) // 2 if bisects else least - 1
            if plan := self._best_within(tried):
                least = workspace_bytes(plan)
            else:
                too_few = tried
        return WorkspaceError(self._name, self.max_workspace, least)

    def _best_within(self, nbytes: int) -> Plan | None:
        bound = nbytes
        while True:
            self.limit_workspace(bound)
            plan = super().best()
            if not plan or workspace_bytes(plan) <= nbytes:
                return plan
            if (live := _most_live_bytes(plan)) > bound:  # a kernel of the user's needs it
                return None
            bound = live - 1


def workspace_bytes(plan: Plan) -> int:
    """As the plan's executable will pack it. Outside code holds all of its arrays throughout."""
    uses = [
        [*(step.bindings[each] for each in buffers_of(launch)), *step.edge]
        for step in plan.steps
        for launch in step.stage.launches
    ]
    return plan_workspace(_workspace(plan), uses).nbytes


def buffers_of(launch: Launch) -> Sequence[int]:
    """Those of its stage that it reads or writes."""
    used = set[int]()
    for program in launch.programs:
        used.update(value.buffer for value in program.values)
        used.update(store.buffer for store in program.stores)
        used.update((program.schedule.partials, program.schedule.tickets))
    return sorted(used - {-1})


def _workspace(plan: Plan) -> dict[int, Buffer]:
    return {number: slot.buffer for number, slot in enumerate(plan.slots) if slot.role == "workspace"}


def _most_live_bytes(plan: Plan) -> int:
    """As the engine counts them: a buffer lives from the first step that binds it to the last."""
    buffers, first, last = _workspace(plan), dict[int, int](), dict[int, int]()
    for time, step in enumerate(plan.steps):
        for slot in buffers.keys() & set(step.bindings):
            first.setdefault(slot, time)
            last[slot] = time
    changes = [0] * (len(plan.steps) + 1)
    for slot, time in first.items():
        changes[time] += padded_size(buffers[slot])
        changes[last[slot] + 1] -= padded_size(buffers[slot])
    return max(itertools.accumulate(changes))
