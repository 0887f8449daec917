"""The parts of `make gpu`. test_stand_in_gpu.py runs the whole of it."""

import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pysuper
from pysuper.devices import DEVICES

FOLDER = Path(__file__).parents[2] / "benchmarks"
KINDS = {
    "plain": set(),
    "pipeline": {"cp.async", "mma"},
    "chain": {"workspace", "early launch"},
    "stream_k": {"workspace", "ticket"},
    "warpgroups": {"TMA load", "TMA store", "wgmma", "cluster", "persistent"},
    "scaled_operand": {"TMA load", "wgmma"},
    "attention": {"TMA load", "wgmma"},
    "in_place": {"wgmma", "in place"},
    "run_time_size": {"TMA load", "TMA store", "run-time size"},
}


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.mark.parametrize("name", KINDS)
def test_each_sample_is_right_and_of_its_kind_on_hopper(module, name):
    assert list(module("samples").SAMPLES) == list(KINDS)
    assert KINDS[name] <= set(module("agreement").check(name, DEVICES["h100"], small=True).features)


def test_one_element_that_differs_on_the_gpu_fails_its_sample(module, monkeypatch):
    agreement = module("agreement")

    def nearly_right(result, inputs):
        output, _ = result.simulate(*inputs)
        output[3, 5] = np.nan
        return output, 1.0, True

    monkeypatch.setattr(agreement, "_on_gpu", nearly_right)
    monkeypatch.setattr(agreement.hardware, "present_gpu", lambda: DEVICES["h100"])
    with pytest.raises(pysuper.Error, match=r"differ in 1 of 37000 elements: at \(3, 5\), nan against"):
        agreement.check("plain", DEVICES["h100"], small=True)
    assert agreement.units_apart(np.float16([1, 1.003]), np.float16([1, 1])).tolist() == [0, 3]


def test_a_failed_program_leaves_the_rest_of_the_table(module, tmp_path):
    pytest.importorskip("torch")
    stages = module("stages").Stages(tmp_path, time.time() + 300, True, [], ["log_probabilities"])
    stages._benchmarks.insert(0, "no_such_program")
    assert stages.run("tests/gpu/test_calls.py") == 1
    table = (tmp_path / "table.md").read_text()
    assert "| log_probabilities | 1 |" in table
    assert table.endswith("\n- no_such_program: KeyError: 'no_such_program'\n")


def test_a_command_that_runs_out_of_time_ends_with_its_children(module, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    command = ["sh", "-c", f"sleep 600 > '{pipe}' & echo started; wait"]
    assert module("commands").run_command(command, 1) == (None, "started\n")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # it would wait for a child that still had the pipe
    os.close(reader)


def test_the_command_builds_before_it_imports_pysuper(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "benchmarks")
    (tmp_path / "setup.py").write_text("import sys; sys.exit(f'asked for {sys.argv[2:]}')")
    command = [sys.executable, "-S", tmp_path / "benchmarks" / "on_gpu.py"]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "asked for ['build_ext', '--inplace']\n\nThe build failed." in done.stdout
