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
    paths = [ROOT, ROOT / "tests", ROOT / "tests" / "stand_ins" / "site"]
    library = driver.build(tmp_path_factory.mktemp("driver"))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STAND_IN_LIBCUDA": str(library),
        "PYTEST_ADDOPTS": "",  # they are for the outer run
    }


@pytest.fixture
def run_on_stand_in(environment, pytestconfig, tmp_path):
    """Runs pytest there. If that skips anything, so does the calling test, which CI then runs again."""

    def run(*arguments, generation=8):
        skips = tmp_path / "skips"
        command = [sys.executable, "-m", "pytest", "--quiet", f"--record-skips={skips}", *arguments]
        if pytestconfig.getoption("--no-skips"):
            command.append("--no-skips")
        variables = environment | {"STAND_IN_GENERATION": str(generation)}
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        is_empty = done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
        assert done.returncode == 0 or is_empty, done.stdout + done.stderr
        if skipped := skips.read_text().split():
            pytest.skip(f"on the stand-in, {', '.join(skipped)}")
        return done.stdout

    return run


@pytest.mark.parametrize("file", sorted(each.name for each in ROOT.glob("tests/gpu/test_*.py")))
def test_the_gpu_tests_pass(run_on_stand_in, file):
    printed = run_on_stand_in(
        f"tests/gpu/{file}", "-m", "not torch_on_gpu", generation=9 if "hopper" in file else 8
    )
    assert " passed" in printed or " deselected" in printed


def test_the_gpu_tests_with_torch_pass(run_on_stand_in):
    pytest.importorskip("torch")
    assert " passed" in run_on_stand_in("tests/gpu", "-m", "torch_on_gpu and not hardware")


def make_gpu(environment, folder, *arguments):
    """Its exit status, and its tables."""
    command = [sys.executable, ROOT / "benchmarks" / "on_gpu.py", "--no-build", "--out", folder, "--small"]
    command += ["--tests", "tests/gpu/test_calls.py::test_numpy_arrays_go_there_and_back", *arguments]
    path = os.pathsep.join(
        [str(ROOT / "tests" / "stand_ins"), os.environ["PATH"]]
    )  # for its compute-sanitizer
    done = subprocess.run(command, env=environment | {"PATH": path}, capture_output=True, text=True)
    assert (folder / "table.md").exists(), done.stdout + done.stderr
    table = (folder / "table.md").read_text()
    assert table.startswith("On Stand-in GPU.")
    assert "The GPU tests passed: 1 passed in " in table
    return done.returncode, table


def rows_of(table, name):
    return [line.strip("| ").split(" | ")[1:] for line in table.splitlines() if line.startswith(f"| {name} ")]


def test_make_gpu_compares_with_the_executor_and_reports_what_the_sanitizer_finds(environment, tmp_path):
    variables = {
        "STAND_IN_GENERATION": "9",
        "STAND_IN_FINDS": "racecheck",
        "STAND_IN_UNSUPPORTED": "synccheck",
    }
    status, table = make_gpu(environment | variables, tmp_path, "--samples", "run_time_size", "--only")
    (has, same, furthest, modelled, measured), verdicts = rows_of(table, "run_time_size")
    assert ("wgmma" in has, same, furthest) == (True, "100.00%", "0.0")
    assert min(float(modelled), float(measured)) > 0
    assert verdicts == ["clean", "unsupported", "failed"]
    assert status == 1
    assert table.endswith("\n\n- run_time_size, racecheck: Error: a planted one\n")


def test_make_gpu_compares_with_torch(environment, tmp_path):
    pytest.importorskip("torch")
    status, table = make_gpu(environment, tmp_path, "--samples", "--only", "norm_projection")
    assert status == 0, table
    ((_, _, *times),) = rows_of(table, "norm_projection")
    assert all(float(each) > 0 for each in times if each != "not timed")
    assert times.count("not timed") == 1  # Triton has no such kernel


def test_the_benchmark_of_host_time_runs():
    pytest.importorskip("torch")
    command = [sys.executable, ROOT / "benchmarks" / "host_time.py", "--calls", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(" us") == 9
