"""Chooses among the spellings of a graph, by searching each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pysuper.driver.bounded_search import BoundedSearch
from pysuper.driver.options import Options
from pysuper.driver.progress import Progress
from pysuper.frontend.expansion import expanded
from pysuper.graph import Graph
from pysuper.report import Rejection
from pysuper.rewrites import REWRITES, Rewritten, rewritten
from pysuper.verify.rewrites import find_fault

Start = Callable[[Graph, Options], BoundedSearch]

WORTHWHILE = 0.98  # a rewrite must leave at most this share of the modelled time
MOST_SCHEDULES = 20_000  # of all the searches, after which no other rewrite is tried


@dataclass
class Form:
    """The spelling that is planned."""

    graph: Graph
    searched: Graph  # with its scatters and long sorts expanded
    search: BoundedSearch
    rewrites: list[str] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    other_seconds: float = 0  # of the searches of the other spellings
    other_schedules: int = 0
    was_cut_short: bool = False  # a rewrite was left untried, for want of time

    @property
    def seconds(self) -> float:
        return self.search.seconds + self.other_seconds

    @property
    def schedules(self) -> int:
        return self.search.schedules + self.other_schedules


def cheapest_form(
    graph: Graph, options: Options, start: Start, progress: Progress, *, verifies: bool = True
) -> Form:
    """Each rewrite is tried in turn, on the best so far. A graph that none changes is not searched yet.

    All of `options.budget` is for these searches.
    """
    form = Form(graph, searched := expanded(graph), start(searched, options))
    for rule in REWRITES:
        if form.schedules > MOST_SCHEDULES or not (change := rewritten(form.graph, rule)):
            continue
        allowed = WORTHWHILE * _microseconds(form.search, progress)
        left = None if options.budget is None else options.budget - form.seconds
        if progress.interrupted or (left is not None and left <= 0):
            form.was_cut_short = True
            break
        candidate = change.after.pruned()
        other = start(searched := expanded(candidate), replace(options, budget=left))
        if _microseconds(other, progress) < allowed and not (
            verifies and _is_refuted(change, form, progress)
        ):
            form.graph, form.searched, form.search, other = candidate, searched, other, form.search
            form.rewrites.append(change.rule.name)
        form.other_seconds += other.seconds
        form.other_schedules += other.schedules
    progress.on_interrupt(form.search.stop)
    return form


def _microseconds(search: BoundedSearch, progress: Progress) -> float:
    progress.on_interrupt(search.stop)
    with progress.phase("search", "searching"):
        plan = search.best()
    return plan.microseconds if plan else math.inf


def _is_refuted(change: Rewritten, form: Form, progress: Progress) -> bool:
    with progress.phase("verify", "verifying a rewrite"):
        problem = find_fault(change)
    if problem:
        form.rejections.append(Rejection(change.rule.name, "verifier", problem))
    return bool(problem)
