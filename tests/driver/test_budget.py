"""What a budget leaves out, and the floor under every result."""

import collections
import logging

import numpy as np
import pytest
from small_programs import draw, gated, with_workspace

import pysuper
from pysuper.cli import status
from pysuper.driver import progress, run
from pysuper.driver.options import Options
from pysuper.driver.selection import Selector


@pytest.fixture
def clock(monkeypatch):
    """It stands still, but each candidate takes 100 seconds to verify. Gives a list of those admitted."""
    admitted, admit = [], Selector.admit
    monkeypatch.setattr(progress.time, "monotonic", lambda: 100.0 * len(admitted))

    def slowly(self, plan, **options):
        admitted.append(plan)
        return admit(self, plan, **options)

    monkeypatch.setattr(Selector, "admit", slowly)
    return admitted


def test_once_it_is_spent_no_rival_is_sought_or_verified(clock):
    (result,) = pysuper.finalists(gated, *draw(gated), budget=50)
    assert len(clock) == 1
    assert result.report.stopped_early
    assert not result.report.runners_up


def test_finalists_are_verified_for_as_long_as_it_lasts(clock):
    assert len(pysuper.finalists(gated, *draw(gated), budget=150)) == len(clock) == 2


def test_buckets_share_it(clock, monkeypatch):
    budgets, start = [], run.start_search
    monkeypatch.setattr(run, "start_search", lambda *given: budgets.append(given[1].budget) or start(*given))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    x = pysuper.spec((pysuper.Dim("n", 1, 32), 8), "float32")
    pysuper.superoptimize(np.exp, x, budget=60, measure=False, cache=False)
    assert budgets == [30, run.LEAST_SEARCH_SECONDS]


def test_a_hurried_search_is_no_slower_than_the_unfused_program():
    def function(x, w):
        return np.tanh(x) @ w

    x, w = pysuper.spec((16, 64), "float16"), pysuper.spec((64, 32), "float16")
    search = run.start_search(pysuper.trace(function, x, w), Options.from_user("a100", False, budget=0))
    assert search.best().microseconds > search.unfused().microseconds
    report = pysuper.superoptimize(function, x, w, target="a100", measure=False, budget=0).report
    assert report.microseconds <= report.unfused_microseconds


def test_each_activity_is_logged(caplog):
    with caplog.at_level(logging.INFO, "pysuper"):
        pysuper.superoptimize(with_workspace, *draw(with_workspace), measure=False, cache=False, budget=0)
    verbs = collections.Counter(message.split()[0] for message in caplog.messages)
    assert verbs.keys() >= {"searching", "verifying", "compiling", "running"}


def test_long_work_prints_lines_where_there_is_no_terminal(monkeypatch, capsys):
    with status.showing("short") as show:
        show("searching")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(status, "FIRST_WAITS", ())
    monkeypatch.setattr(status, "LATER_WAIT", 0.01)
    printed = ""
    with status.showing("long") as show:
        show("verifying stage 3 of 9")
        while "verifying" not in printed:
            printed += capsys.readouterr().err
    assert " s: long: verifying stage 3 of 9" in printed
