"""Runs what needs a GPU on the stand-in: real CuPy and real host code, with the executor as the device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from stand_ins import driver

ROOT = Path(__file__).parent.parent
CALLS = "test_calls.py"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    paths = [ROOT, ROOT / "tests", ROOT / "tests" / "stand_ins" / "site"]
    library = driver.build(tmp_path_factory.mktemp("driver"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "STAND_IN_LIBCUDA": str(library)}


@pytest.mark.parametrize("file", sorted({each.name for each in ROOT.glob("tests/gpu/test_*.py")} - {CALLS}))
def test_the_gpu_tests_pass(environment, file):
    command = [sys.executable, "-m", "pytest", "--quiet", f"tests/gpu/{file}"]
    environment = environment | {"STAND_IN_GENERATION": "9" if "hopper" in file else "8"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def test_the_work_of_make_gpu_runs_tests_and_writes_the_comparison_with_torch(environment, tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, ROOT / "benchmarks" / "on_gpu.py", "--out", tmp_path, "--small"]
    command += ["--tests", f"tests/gpu/{CALLS}"]
    done = subprocess.run(
        [*command, "--only", "norm_projection"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed in " in done.stdout
    assert "skipped" not in done.stdout
    table = (tmp_path / "table.md").read_text()
    assert table.startswith("On Stand-in GPU.\nThe GPU tests passed.")
    (row,) = [line for line in table.splitlines() if line.startswith("| norm_projection")]
    assert "measured" in row
    assert float(row.split("|")[-2]) > 0


def test_the_benchmark_of_host_time_runs():
    pytest.importorskip("torch")
    command = [sys.executable, ROOT / "benchmarks" / "host_time.py", "--calls", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(" us") == 9
