"""Chooses among the spellings of a graph, by searching each."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from pysuper.driver.bounded_search import BoundedSearch
from pysuper.driver.options import Options
from pysuper.driver.preparation import Prepared, prepare
from pysuper.driver.progress import Progress
from pysuper.frontend.examples import Examples
from pysuper.graph import Graph
from pysuper.ir.plan import Plan
from pysuper.report import Rejection
from pysuper.rewrites import REWRITES, Rewritten, rewritten, worth_trying
from pysuper.rewrites.grouping import Grouped, groupings
from pysuper.rewrites.scans import AllUnrolled
from pysuper.verify.groupings import SHOWN, find_grouping_fault
from pysuper.verify.rewrites import find_fault

Start = Callable[[Graph, Options], BoundedSearch]

WORTHWHILE = 0.98  # a rewrite must leave at most this share of the modelled time
MOST_SCHEDULES = 20_000  # of all the searches, after which no other rewrite is tried
MOST_STAGES = 32  # distinct ones in a plan; a rewrite searches them all again, which takes minutes


@dataclass
class Form:
    """The spelling that is planned."""

    graph: Graph
    prepared: Prepared
    search: BoundedSearch
    changes: list[Rewritten] = field(default_factory=list)  # that lead to it from the graph as written
    rejections: list[Rejection] = field(default_factory=list)
    other_seconds: float = 0  # of the searches of the other spellings
    other_schedules: int = 0
    was_cut_short: bool = False  # a rewrite was left untried, for want of time

    @property
    def rewrites(self) -> list[str]:
        return [each.rule.name for each in self.changes]

    @property
    def seconds(self) -> float:
        return self.search.seconds + self.other_seconds

    @property
    def schedules(self) -> int:
        return self.search.schedules + self.other_schedules


def cheapest_form(
    graph: Graph,
    options: Options,
    start: Start,
    progress: Progress,
    *,
    verifies: bool = True,
    examples: Examples = (),
) -> Form:
    """Each rewrite is tried in turn, on the best so far. A graph that none changes is not searched yet.

    All of `options.budget` is for these searches.
    """
    prepared = prepare(graph, examples, options.device)
    form = Form(graph, prepared, start(prepared.graph, options))
    # Beside a product that should be grouped, no other rule's gain would show. So those come first.
    first = list(groupings(graph, examples))
    grouped = ((each, each[-1].after.pruned()) for each in first)
    for changes, candidate in itertools.chain(grouped, _candidates(form), _last_resort(form, progress)):
        is_grouping = any(changes is each for each in first)
        floor = _least_ungrouped(changes[-1], options) if not form.changes else 0  # may spare its search
        plan = None if floor else _best(form.search, progress)
        stages = {step.stage for step in plan.steps} if plan else set()
        left = None if options.budget is None else options.budget - form.seconds
        form.was_cut_short = progress.interrupted or (left is not None and left <= 0)
        is_spent = form.schedules > MOST_SCHEDULES or len(stages) > MOST_STAGES
        if form.was_cut_short or (is_spent and not is_grouping):
            break
        prepared = prepare(candidate, examples, options.device)
        other = start(prepared.graph, replace(options, budget=left))
        time = _microseconds(_best(other, progress))
        gains = time < floor or time < WORTHWHILE * _microseconds(plan or _best(form.search, progress))
        if gains and not (verifies and any(_is_refuted(each, form, progress) for each in changes)):
            form.graph, form.prepared, form.search, other = candidate, prepared, other, form.search
            form.changes = changes if is_grouping else [*form.changes, *changes]
        form.other_seconds += other.seconds
        form.other_schedules += other.schedules
    form.prepared.notes.extend(_notes(form.changes))
    progress.on_interrupt(form.search.stop)
    return form


def _least_ungrouped(change: Rewritten, options: Options) -> float:
    """Microseconds. Ungrouped, each element of each row's matrix takes at least a multiply-add's time."""
    return 2 * change.terms / options.device.float32_tflops / 1e6 if isinstance(change, Grouped) else 0


def _notes(changes: list[Rewritten]) -> list[str]:
    assumed = dict.fromkeys(fact for each in changes for fact in each.assumed)
    shown = [SHOWN] * any(isinstance(each, Grouped) for each in changes)
    return [*(f"times assume that {each}; results do not" for each in assumed), *shown]


def _candidates(form: Form) -> Iterator[tuple[list[Rewritten], Graph]]:
    """Each rule on the form as it then is, alone and followed by any rule to which it alone gives work."""
    base, useful = form.graph, worth_trying(form.graph, REWRITES)
    for rule in REWRITES:
        if form.graph is not base:
            base, useful = form.graph, worth_trying(form.graph, REWRITES)
        if rule not in useful or not (change := rewritten(base, rule)):
            continue
        yield [change], (candidate := change.after.pruned())
        for second in worth_trying(candidate, REWRITES):
            is_next = form.graph is candidate and REWRITES.index(second) > REWRITES.index(rule)
            if second is rule or is_next or not (follows := rewritten(candidate, second)):
                continue
            if second not in useful or not rewritten(base, second):
                yield [follows] if form.graph is candidate else [change, follows], follows.after.pruned()
                if form.graph not in (base, candidate):
                    break


def _last_resort(form: Form, progress: Progress) -> Iterator[tuple[list[Rewritten], Graph]]:
    has_no_plan = worth_trying(form.graph, [AllUnrolled]) and not _best(form.search, progress)
    if has_no_plan and (change := rewritten(form.graph, AllUnrolled)):
        yield [change], change.after.pruned()


def _best(search: BoundedSearch, progress: Progress) -> Plan | None:
    progress.on_interrupt(search.stop)
    with progress.phase("search", "searching"):
        return search.best()


def _microseconds(plan: Plan | None) -> float:
    return plan.microseconds if plan else math.inf


def _is_refuted(change: Rewritten, form: Form, progress: Progress) -> bool:
    with progress.phase("verify", "verifying a rewrite"):
        problem = find_grouping_fault(change) if isinstance(change, Grouped) else find_fault(change)
    if problem:
        form.rejections.append(Rejection(change.rule.name, "verifier", problem))
    return bool(problem)
