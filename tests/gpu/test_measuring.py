import dataclasses

import numpy as np
import pytest
from small_programs import assert_computes, beginning_with, draw, gated

import pysuper
from pysuper.cli import main
from pysuper.driver import run
from pysuper.driver.autotune import calibration
from pysuper.driver.selection import Selector
from pysuper.driver.targets import resolve_target
from pysuper.runtime import nvrtc
from pysuper.runtime.executable import Binary

pytestmark = pytest.mark.gpu

DAWDLE = "for (volatile int i = 0; i < {}; i = i + 1) {{}}"


def tampered(result, statement):
    """The result of one launch, with a statement at the start of its kernel."""
    (call,) = result.executable.calls
    kernel, prelude = beginning_with(statement)(call.binary.kernel), call.binary.prelude
    binary = Binary(kernel, prelude, nvrtc.compile_cuda(prelude + kernel.source, kernel.arch))
    executable = dataclasses.replace(result.executable, calls=(dataclasses.replace(call, binary=binary),))
    return pysuper.Result(executable, result.report, returns_tuple=result.returns_tuple)


def test_the_fastest_of_the_finalists_and_their_neighbours_wins(gpu, monkeypatch):
    nearby = Selector.neighbour_plans
    monkeypatch.setattr(
        Selector, "neighbour_plans", lambda *arguments: nearby(*arguments)[:1]
    )  # a short climb
    finalists = pysuper.finalists(gated, *draw(gated))
    result = pysuper.superoptimize(gated, *draw(gated), cache=False, budget=600)
    report = result.report
    assert (report.target, report.timing, report.unfused_timing) == (gpu.name, "measured", "measured")
    assert report.verification[0].startswith("on the GPU, every output matches")
    assert not [each for each in report.rejections if each.by.startswith("check")]
    assert 0 < report.microseconds <= min(each.microseconds for each in report.runners_up)
    assert report.measurement.candidates >= len(finalists)
    assert f"the median of {report.measurement.samples} samples, with a spread" in report.explain()
    assert_computes(gated, result(*draw(gated, seed=1)), draw(gated, seed=1))


def test_a_steered_candidate_is_measured_too(gpu, monkeypatch):
    monkeypatch.setattr(Selector, "neighbour_plans", lambda *_: [])
    x = np.ones((8, 64), np.float32)
    result = pysuper.superoptimize(lambda x: x.sum(1), x, cache=False, runner_up=1, fix={0: {"warps": 2}})
    assert (result.report.timing, result.report.launches[0].block[0]) == ("measured", 64)
    np.testing.assert_array_equal(result(x), x.sum(1))


def test_every_cheat_is_rejected_and_the_fastest_right_candidate_is_picked():
    def double(x):
        return x * 2

    x = pysuper.spec(2**14, "float32")
    right = pysuper.superoptimize(double, x, measure=False)
    cheats = {
        "16384 elements are wrong": pysuper.superoptimize(lambda x: x * 2.01, x, measure=False),
        "8192 of 16384 elements are wrong": tampered(right, "if (threadIdx.x % 2) return;"),
        "no answer in 5 s": tampered(right, "while (*(const volatile float*)x != 12345) {}"),
        "CUDA failed": tampered(right, "*(volatile int*)64 = 1;"),
    }
    slow, fast = (tampered(right, DAWDLE.format(count)) for count in (1000, 50))

    best = pysuper.Tuner(double, x, timeout=5).pick([slow, *cheats.values(), fast])

    assert best.executable is fast.executable
    for rejection, reason in zip(best.report.rejections, cheats, strict=True):
        assert (rejection.by, reason in rejection.reason) == ("check on the GPU", True), rejection
    assert best.report.measurement.cupy_microseconds > 0
    (loser,) = best.report.runners_up
    assert "dropped as slow after 3 samples" in loser.lost_because


def test_ref_input_is_what_runs_and_poison_that_looks_right_does_not_pass():
    x = np.zeros(2**10, np.int32)  # so each output is -1, as the poison is
    right = pysuper.superoptimize(lambda x: x - 1, x, measure=False)
    idle, greedy = (
        tampered(right, "return;"),
        tampered(right, "if (blockIdx.x + threadIdx.x == 0) *(volatile int*)(x + 1023) = 7;"),
    )
    best = pysuper.Tuner(lambda x: x - 1, x, ref_input=[x]).pick([idle, greedy, right])
    assert best.executable is right.executable
    assert "changed when it was timed" in best.report.rejections[0].reason
    assert len(best.report.rejections) == 2
    assert not x.any()


def test_another_target_is_modelled(gpu):
    other = "l4" if gpu.name != "l4" else "a100"
    assert pysuper.superoptimize(np.exp, np.float32([1, 2]), target=other).report.timing == "modelled"


def test_later_searches_use_what_calibrate_measured(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path))
    monkeypatch.setattr(run, "TUNING_SECONDS", 0)
    launch = calibration.probes_for(gpu)[0]
    monkeypatch.setattr(calibration, "probes_for", lambda gpu: [launch])
    assert main(["calibrate"]) == 0
    stored = resolve_target(None)
    assert stored.launch_microseconds != gpu.launch_microseconds
    assert dataclasses.replace(stored, launch_microseconds=gpu.launch_microseconds) == gpu
