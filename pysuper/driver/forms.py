"""Chooses among the spellings of a graph, by searching each."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pysuper.driver.bounded_search import BoundedSearch
from pysuper.driver.options import Options
from pysuper.driver.preparation import Prepared, prepare
from pysuper.driver.progress import Progress
from pysuper.frontend.examples import Examples
from pysuper.graph import Graph
from pysuper.ir.plan import Plan
from pysuper.report import Rejection
from pysuper.rewrites import OPENINGS, REWRITES, Rewritten, rewritten, worth_trying
from pysuper.rewrites.scans import AllUnrolled
from pysuper.verify.rewrites import find_fault, shown_of

Start = Callable[[Graph, Options], BoundedSearch]

WORTHWHILE = 0.98  # a rewrite must leave at most this share of the modelled time
PROMISING = 1.25  # times the modelled time, under which a rewrite's variants are tried too
MOST_SCHEDULES = 20_000  # of all the searches, after which no other rewrite is tried
MOST_VARIED_SCHEDULES = 400  # and after which no variant is, since those gain only a few percent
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
    chooser = _Chooser(form, options, start, progress, verifies, examples)
    chains = (changes for opening in OPENINGS for changes in opening(graph, examples))
    openings = ((each, each[-1].after.pruned()) for each in chains)
    for changes, candidate in itertools.chain(openings, _candidates(form), _last_resort(form, progress)):
        if not chooser.consider(changes, candidate):
            break
    assumed = dict.fromkeys(fact for each in form.changes for fact in each.assumed)
    form.prepared.notes.extend(f"times assume that {each}; results do not" for each in assumed)
    form.prepared.notes.extend(dict.fromkeys(fact for each in form.changes for fact in shown_of(each)))
    progress.on_interrupt(form.search.stop)
    return form


class _Trial(NamedTuple):
    microseconds: float
    changes: list[Rewritten]
    graph: Graph
    prepared: Prepared
    search: BoundedSearch


@dataclass
class _Chooser:
    form: Form
    options: Options
    start: Start
    progress: Progress
    verifies: bool
    examples: Examples

    def consider(self, changes: list[Rewritten], graph: Graph) -> bool:
        """Takes the chain, or the best of its variants, if that gains. False if no more are to be tried."""
        form, last = self.form, changes[-1]
        floor = 0 if form.changes else last.spared_flops / self.options.device.float32_tflops / 1e6
        plan = None if floor else _best(form.search, self.progress)  # the floor may spare that search
        if not self._may_search(plan, last.rule.is_essential):
            return False

        def is_under(trial: _Trial, share: float) -> bool:
            time = trial.microseconds
            return time < floor or time < share * _microseconds(_best(form.search, self.progress))

        trials = [first := self._searched(changes, graph)]
        for variant in last.variants() if self._may_vary and is_under(first, PROMISING) else ():
            if not self._may_vary or not self._may_search(None):
                break
            trials.append(self._searched([*changes[:-1], variant], variant.after.pruned()))
        for trial in sorted(trials, key=lambda each: each.microseconds):
            if is_under(trial, WORTHWHILE) and not any(map(self._is_refuted, trial.changes)):
                self._take(trial)
                break
        return True

    @property
    def _seconds_left(self) -> float | None:
        return None if self.options.budget is None else self.options.budget - self.form.seconds

    @property
    def _may_vary(self) -> bool:
        return self.form.schedules < MOST_VARIED_SCHEDULES

    def _may_search(self, plan: Plan | None, is_essential: bool = False) -> bool:
        form, left = self.form, self._seconds_left
        form.was_cut_short = self.progress.interrupted or (left is not None and left <= 0)
        stages = {step.stage for step in plan.steps} if plan else set()
        is_spent = form.schedules > MOST_SCHEDULES or len(stages) > MOST_STAGES
        return not form.was_cut_short and (is_essential or not is_spent)

    def _searched(self, changes: list[Rewritten], graph: Graph) -> _Trial:
        prepared = prepare(graph, self.examples, self.options.device)
        search = self.start(prepared.graph, replace(self.options, budget=self._seconds_left))
        time = _microseconds(_best(search, self.progress))
        self.form.other_seconds += search.seconds
        self.form.other_schedules += search.schedules
        return _Trial(time, changes, graph, prepared, search)

    def _take(self, trial: _Trial) -> None:
        form = self.form
        form.other_seconds += form.search.seconds - trial.search.seconds
        form.other_schedules += form.search.schedules - trial.search.schedules
        earlier = form.changes if trial.changes[0].before is form.graph.kn else []
        form.graph, form.prepared, form.search = trial.graph, trial.prepared, trial.search
        form.changes = [*earlier, *trial.changes]

    def _is_refuted(self, change: Rewritten) -> bool:
        if not self.verifies:
            return False
        with self.progress.phase("verify", "verifying a rewrite"):
            problem = find_fault(change)
        if problem:
            self.form.rejections.append(Rejection(change.rule.name, "verifier", problem))
        return bool(problem)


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
