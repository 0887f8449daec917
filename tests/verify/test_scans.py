"""The verifier follows a scan across its steps."""

from dataclasses import replace

import numpy as np
import pytest
from scan_programs import PROGRAMS, normal, running
from verify.proposals import mutants, programs_of, stage_of

import pysuper
from pysuper.ir._core import Index
from pysuper.verify import Rejected, check_stage
from pysuper.verify.long_scans import ends, with_fewer_steps
from pysuper.verify.stages import _as_pair


def proposal(name):
    function, examples = PROGRAMS[name]
    return stage_of(function, *examples)


def not_carried(loop, _):
    first, *others = loop.carries
    return replace(loop, carries=(replace(first, next=first.state), *others))


def carried_into_the_other(loop, _):
    a, b = loop.carries
    return replace(loop, carries=(replace(a, next=b.next), replace(b, next=a.next)))


def other_direction(axis, program):
    return (
        replace(axis, reversed=not axis.reversed) if axis == program.axes[program.loops[0].axes[0]] else None
    )


def shifted_window(value, _):
    return replace(value, index=(value.index[0] + 1, *value.index[1:])) if value.kind == "window" else None


def starts_from_one(value, program):
    firsts = [program.values[each.args[0]] for each in program.values if each.kind == "state"]
    return replace(value, scalar=1.0) if value.kind == "constant" and value in firsts else None


def reads_the_step_before(value, program):
    step = Index.axis(program.loops[0].axes[0])
    return (
        replace(value, index=(step - 1, *value.index[1:]))
        if value.kind == "load" and value.index[0] == step
        else None
    )


@pytest.mark.parametrize(
    ("name", "part", "damage"),
    [
        *(
            (name, "loops", not_carried)
            for name in ("returns", "selective", "lstm", "chunked_attention", "automaton")
        ),
        ("lstm", "loops", carried_into_the_other),
        ("returns", "axes", other_direction),
        ("chunked_attention", "axes", other_direction),
        ("lstm", "values", shifted_window),
        ("delay_line", "values", shifted_window),
        ("sums_of_flipped_rows", "values", starts_from_one),
        ("selective", "values", reads_the_step_before),
    ],
)
def test_damage_is_caught(name, part, damage):
    stage = proposal(name)
    check_stage(stage)
    for mutant in mutants(stage, part, damage):
        with pytest.raises(Rejected):
            check_stage(mutant)


def test_a_state_that_is_dropped_once_late_in_a_long_scan_is_caught():
    x = pysuper.spec((50_000, 64), "float32")
    stage = stage_of(running, x)

    def forgetful(x):
        def step(total, given):
            total = np.where(given[1] == 49_000, 0, total) + given[0]
            return total, total

        return pysuper.scan(step, np.zeros_like(x[0]), (x, np.arange(len(x), like=x)))[1]

    with pytest.raises(Rejected, match="finite field"):
        check_stage(replace(stage_of(forgetful, x), graph=stage.graph))


def test_the_work_of_the_fields_does_not_grow_with_the_length():
    def work(length):
        pair = with_fewer_steps(_as_pair(stage_of(running, pysuper.spec((length, 8), "float32"))))
        return pair.work(ends(pair)[0], "mixed")

    assert work(2**24) == pytest.approx(work(2**20), rel=0.05)


@pytest.mark.parametrize("name", ["returns", "lstm", "chunked_attention"])
def test_damage_is_caught_in_the_steps_that_are_taken(name, monkeypatch):
    stage = proposal(name)
    monkeypatch.setattr("pysuper.verify.long_scans.FEWEST_STEPS", 1)
    monkeypatch.setattr("pysuper.verify.long_scans.FEWEST_CHUNKS", 1)
    monkeypatch.setattr("pysuper.verify.long_scans.WORK", 0)
    monkeypatch.setattr("pysuper.verify.long_scans.AFFORDABLE", 0)
    assert "first and last steps" in check_stage(stage).summary
    for mutant in mutants(stage, "loops", not_carried):
        with pytest.raises(Rejected, match="finite field"):
            check_stage(mutant)


def test_an_error_that_only_the_full_length_shows_is_caught():
    """They are equal over the reals. One's state grows with the square of the steps, and then cancels."""
    x = pysuper.spec((2**15, 8), "float32")

    def shifted(x):
        def step(total, given):
            row, t = given
            total = total + row + (2 * t + 1)
            return total, total - (t + 1) * (t + 1)

        return pysuper.scan(step, np.zeros_like(x[0]), (x, np.arange(len(x), like=x).astype(x.dtype)))[1]

    with pytest.raises(Rejected, match="output 0"):
        check_stage(replace(stage_of(shifted, x), graph=stage_of(running, x).graph))


@pytest.mark.parametrize("name", ["lstm", "chunked_attention", "delay_line", "automaton"])
def test_a_scan_equals_itself_unrolled(name, monkeypatch):
    function, examples = PROGRAMS[name]
    graph = pysuper.trace(function, *examples)
    monkeypatch.setattr("pysuper.frontend.scanning.is_recording", lambda: False)
    assert pysuper.equivalent(graph, function, *examples)


def test_scans_that_differ_in_direction_are_different():
    assert pysuper.equivalent(running, lambda x: running(x, reverse=True), normal(9, 2)).status == "different"


def test_a_block_program_must_carry_each_state():
    (program,) = programs_of(proposal("lstm"))
    with pytest.raises(pysuper.Error, match="its loop must carry it"):
        program.replace(loops=[replace(each, carries=each.carries[:1]) for each in program.loops])
