import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import pysuper
from pysuper.cli import main
from pysuper.driver import run

MODEL = """
import numpy as np
from helper import double

print("loading")

def scaled(x, gain, shift=1.0):
    return double(x) * gain + shift

def rearranged(x, gain):
    return (x * gain + 0.5) * 2

def swapped(x, gain):
    return double(x) + gain

def broken(x):
    return x.no_such_method()
"""
INPUTS = ["--input", "gain=fp16[8]", "--input", "x=float16[4, 8]"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "helper.py").write_text("def double(x):\n    return x + x\n")
    (tmp_path / "typo.py").write_text("x = 1\nimport no_such_module\n")
    (tmp_path / "cut.json").write_text('{"format": 1, "nod')
    x, gain = pysuper.spec((4, 8), "float16"), pysuper.spec(8, "float16")
    pysuper.trace(lambda a, b: 2 * a * b + 1, x, gain).save(tmp_path / "graph.json")


def test_search_reports_and_exports(tmp_path, capsys):
    assert main(["search", "model.py:scaled", *INPUTS, "--target", "h100", "--out", "my kernels"]) == 0
    assert capsys.readouterr().out.startswith("scaled for h100: 1 launch")
    plan = json.loads((tmp_path / "my kernels" / "scaled.json").read_text())
    assert [each["name"] for each in plan["buffers"][:2]] == ["x", "gain"]
    assert plan["arch"] == "sm_90"


@pytest.mark.parametrize("program", [["graph.json"], ["model.py:scaled", *INPUTS]])
def test_json_is_all_that_standard_output_holds(program, tmp_path, capsys):
    assert main(["search", *program, "--json", "--out", ".", "--name", "mine"]) == 0
    assert len(json.loads(capsys.readouterr().out)["launches"]) == 1
    assert "int mine(" in (tmp_path / "mine.h").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py:f"], "there is no file absent.py"),
        (["absent.json"], "absent.json"),
        (["/dev/zero"], "not valid JSON"),
        (["cut.json"], "cut.json"),
        (["typo.py:f"], "typo.py:2: ModuleNotFoundError"),
        (["model.py"], "it defines scaled, rearranged"),
        (["model.py:scale"], "no function scale"),
        (["model.py:broken", *INPUTS[2:]], "model.py"),
        (["model.py:scaled", *INPUTS[:2]], "needs an --input for x"),
        (["model.py:scaled", *INPUTS, "--input", "y=int8[]"], "has no argument y"),
        (["model.py:scaled", *INPUTS, *INPUTS[:2]], "gain is given twice"),
        (["model.py:scaled", "--input", "x=float16[4,-8]"], "not of the form"),
        (["model.py:scaled", "--input", "x=float64[4]"], "float32"),
        (["model.py:scaled", "--input", "gain=fp16[7]", *INPUTS[2:]], "7"),
        (["graph.json", *INPUTS], "--input is for"),
        (["graph.json", "--target", "a1000"], "did you mean a100"),
        (["graph.json", "--budget", "-1"], "budget"),
        (["graph.json", "--name", "a-b"], "such as a_b"),
        (["graph.json", "--out", "model.py"], "cannot write"),
    ],
)
def test_bad_input_exits_2_with_its_cause(arguments, message, capsys):
    assert main(["search", *arguments]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out


@pytest.mark.parametrize(
    ("programs", "status"),
    [
        (["model.py:scaled", "model.py:rearranged", *INPUTS], 0),
        (["model.py:scaled", "model.py:swapped", *INPUTS], 1),
        (["model.py:scaled", "graph.json"], 0),
        (["graph.json", "model.py:swapped"], 1),
        (["graph.json", "absent.json"], 2),
    ],
)
def test_verify_exits_0_only_for_equal_programs(programs, status):
    assert main(["verify", *programs]) == status


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [(["serch", "graph.json"], "search"), (["search", "graph.json", "--taget=l4"], "--target")],
)
def test_a_misspelled_command_or_flag_gets_a_suggestion(arguments, meant, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert f"did you mean {meant}?" in capsys.readouterr().err


@pytest.fixture
def as_on_a_terminal():
    """A shell starts its background jobs with Ctrl-C ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("as_on_a_terminal")
@pytest.mark.parametrize(("presses", "status"), [(1, 0), (2, 130)])
def test_ctrl_c_once_gives_the_best_so_far_and_twice_quits(presses, status, monkeypatch, capsys):
    class Interrupted:
        def __init__(self, *arguments, **keywords):
            self.search, self.presses = genuine(*arguments, **keywords), iter(range(presses))

        def __getattr__(self, name):
            return getattr(self.search, name)

        def best(self):
            for _ in self.presses:
                signal.raise_signal(signal.SIGINT)
            return self.search.best()

    genuine = run.start_search
    monkeypatch.setattr(run, "start_search", Interrupted)
    assert main(["search", "graph.json", "--no-cache"]) == status
    assert ("stopped early" in " ".join(capsys.readouterr().out.split())) == (status == 0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_terminal_sees_progress():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pysuper", "search", "graph.json", "--no-cache", "--json"]
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True)
    assert json.loads(done.stdout)["name"].encode() in os.read(ours, 4096)


def test_doctor_runs_a_search(capsys):
    assert main(["doctor"]) == 0
    assert "every output matches" in capsys.readouterr().out


def test_bench_gives_figures_for_a_program_and_for_scaling(capsys):
    assert (
        main(["bench", "--small", "--only", "residual_layer_norm", "scaling", "workers", "--alone", "--json"])
        == 0
    )
    figures = json.loads(capsys.readouterr().out)
    program = figures["programs"]["residual_layer_norm"]
    assert (len(program["launches"]), program["local_bytes"]) == (1, 0)
    assert np.isclose(program["traffic"], 1, atol=0.05)
    assert len(figures["scaling"]) == 2 + (len(os.sched_getaffinity(0)) > 1)


def test_bench_profiles_each_launch_beside_tritons(capsys):
    pytest.importorskip("triton")
    assert main(["bench", "--small", "--only", "packed_swiglu", "--profile"]) == 0
    ours, theirs = capsys.readouterr().out.split("packed_swiglu, in Triton:")
    assert all("bound by" in each and "for each on the tensor cores" in each for each in (ours, theirs))
