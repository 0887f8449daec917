import dataclasses
import itertools
import re

import numpy as np
import pytest
from small_programs import assert_computes, draw, gated

import pysuper
from pysuper import codegen

pytestmark = pytest.mark.gpu


def test_the_fastest_finalist_wins(gpu):
    result = pysuper.superoptimize(gated, *draw(gated), cache=False)
    report = result.report
    assert (report.target, report.timing, report.unfused_timing) == (gpu.name, "measured", "measured")
    assert "on the GPU, and every output matches" in report.verification[0]
    assert 0 < report.microseconds <= min(each.microseconds for each in report.runners_up)
    assert_computes(gated, result(*draw(gated, seed=1)), draw(gated, seed=1))


def test_a_finalist_that_is_fast_because_it_does_nothing_is_rejected(monkeypatch):
    generate, count = codegen.generate, itertools.count()

    def second_is_idle(*arguments, **keywords):
        kernel = generate(*arguments, **keywords)
        idle = re.sub(r"\)\s*\{\n", ") {\nreturn;\n", kernel.source, count=1)
        return dataclasses.replace(kernel, source=idle) if next(count) == 1 else kernel

    monkeypatch.setattr(codegen, "generate", second_is_idle)
    result = pysuper.superoptimize(gated, *draw(gated), cache=False)
    assert [each.by for each in result.report.rejections] == ["check on the GPU"]
    assert_computes(gated, result(*draw(gated)), draw(gated))


def test_ref_input_is_what_is_timed(monkeypatch):
    from pysuper.runtime import timing

    timed, reference = [], draw(gated, seed=7)
    monkeypatch.setattr(timing, "measure", lambda executable, inputs: timed.append(inputs) or 1.0)
    pysuper.superoptimize(gated, *draw(gated), ref_input=reference)
    assert timed
    assert all(np.array_equal(inputs[1], reference[1]) for inputs in timed)


def test_another_target_is_modelled(gpu):
    other = "l4" if gpu.name != "l4" else "a100"
    assert pysuper.superoptimize(np.exp, np.float32([1, 2]), target=other).report.timing == "modelled"
