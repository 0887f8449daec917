import runpy
import time
from pathlib import Path

import numpy as np
import pytest

import pysuper
from pysuper.bench.figures import checked_error
from pysuper.bench.programs import BENCHMARKS, as_tuple

FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_program_is_right_when_small(name):
    benchmark = BENCHMARKS[name]
    best = pysuper.superoptimize(benchmark.function, *benchmark.specs(small=True), measure=False)
    inputs = benchmark.draw(small=True, seed=0)
    assert checked_error(as_tuple(best.simulate(*inputs)[0]), benchmark.expected(inputs)) < 1e-2
    assert not [each for each in best.report.rejections if each.by.startswith("check")]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_torch_baseline_computes_the_same(name):
    torch = pytest.importorskip("torch")
    inputs = BENCHMARKS[name].draw(small=True, seed=0)
    baseline = runpy.run_path(FOLDER / "torch_baselines.py")[name]
    got = baseline(*[torch.from_numpy(each.astype(np.float64)) for each in inputs])
    np.testing.assert_allclose(got, *BENCHMARKS[name].expected(inputs), atol=1e-9)


def test_a_failed_program_leaves_the_rest_of_the_table(monkeypatch, tmp_path):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(FOLDER)
    import on_gpu

    outcomes = on_gpu.compare_all(["no_such_program", "log_probabilities"], True, tmp_path, time.time() + 300)
    assert on_gpu.failures(outcomes) == ["- no_such_program, pysuper: KeyError: 'no_such_program'"]
    assert on_gpu.cells(outcomes["log_probabilities"])[0] == "1"
