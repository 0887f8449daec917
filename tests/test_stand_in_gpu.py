"""Runs what needs a GPU on the stand-in: real CuPy and real host code, with the executor as the device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from stand_ins import driver

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    pytest.importorskip("torch")
    paths = [ROOT, ROOT / "tests", ROOT / "tests" / "stand_ins" / "site"]
    library = driver.build(tmp_path_factory.mktemp("driver"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "STAND_IN_LIBCUDA": str(library)}


def test_the_gpu_tests_pass_and_the_comparison_with_torch_is_written(environment, tmp_path):
    command = [sys.executable, ROOT / "benchmarks" / "on_gpu.py", "--out", tmp_path, "--small"]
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
