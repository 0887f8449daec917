import json
import os
import signal
import sys
import threading
import time

import pytest

from pysuper.batch import is_manifest, read_manifest
from pysuper.cli import main

MODEL = """
import os
import numpy as np

def doubled(x):
    return x * 2

def mismatched(x):
    return x @ x

def fatal(x):
    os._exit(3)
"""
X = {"x": "float32[4,8]"}
DOUBLED = {"program": "model.py:doubled", "inputs": X}


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    """Writes one in a folder of its own, and gives its path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "my models" / "ALL.JSON"
    path.parent.mkdir()
    path.with_name("model.py").write_text(MODEL)

    def write(*programs, encoding="utf-8", **shared):
        path.write_text(json.dumps({"programs": programs, **shared}, indent=1), encoding, newline="\r\n")
        return str(path)

    return write


def test_each_shape_and_target_is_exported_and_bad_programs_stop_nothing(manifest, tmp_path, capsys):
    path = manifest(
        {"program": "model.py:fatal", "inputs": X, "targets": "a100"},
        {"program": "model.py:mismatched", "inputs": X, "targets": "a100"},
        {"program": "model.py:doubled", "inputs": [X, {"x": "fp16 3x5"}]},
        targets=["a100", "H100"],
    )
    assert main(["search", path, "--out", "out", "--workers", "2", "--json"]) == 1
    fatal, mismatched, *done = json.loads(capsys.readouterr().out)
    assert "exited with status 3" in fatal["failure"]
    assert "model.py:9" in mismatched["failure"]
    expected = [(target, f"doubled_{shape}") for shape in (0, 1) for target in ("a100", "h100")]
    assert [(each["target"], each["name"]) for each in done] == expected
    assert {(each.parent.name, each.stem) for each in tmp_path.glob("out/*/*.cu")} == set(expected)

    assert main(["search", path, "--workers", "1"]) == 1
    printed = capsys.readouterr().out
    assert (printed.count("(cached)"), printed.splitlines()[-1]) == (4, "4 done, 2 failed.")


def test_a_cluster_loses_no_result_when_a_worker_is_killed(manifest, tmp_path, monkeypatch, capsys):
    from clusters import on_loopback

    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    path = manifest(
        {**DOUBLED, "inputs": [{"x": f"float32[{rows},8]"} for rows in range(1, 5)]}, targets="a100"
    )
    with on_loopback(2) as cluster:
        victim = cluster.workers[0]
        address, killed = victim.worker_address, threading.Event()

        def kill_when_busy():
            while address in cluster.scheduler.workers and not killed.is_set():
                if cluster.scheduler.workers[address].processing:
                    os.kill(victim.pid, signal.SIGKILL)
                    killed.set()
                time.sleep(0.01)

        threading.Thread(target=kill_when_busy, daemon=True).start()
        assert main(["search", path, "--scheduler", cluster.scheduler_address, "--out", "out"]) == 0
        assert killed.is_set()
        assert main(["search", path, "--scheduler", cluster.scheduler_address, "--measure"]) == 1
    assert len(list(tmp_path.glob("out/a100/*.cu"))) == 4
    assert "no worker that was started with --resources GPU=1" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_manifest_opens_however_it_was_saved(manifest, tmp_path, encoding):
    path = manifest({"inputs": X, "budget": 2, "program": ".\\model.py:doubled"}, format=1, encoding=encoding)
    (job,) = read_manifest(tmp_path / path, {"targets": "l4"})
    assert is_manifest(path)
    assert (job.name, job.inputs, job.target, job.budget) == ("doubled", ("x=float32[4,8]",), "l4", 2)
    assert job.program == str(tmp_path / "my models" / "model.py:doubled")


@pytest.mark.parametrize(
    ("programs", "shared", "message"),
    [
        ([], {}, "lists no programs"),
        ([DOUBLED], {"format": 2}, "manifest format 2"),
        ([DOUBLED], {"target": "a100"}, "did you mean targets"),
        ([DOUBLED], {"targets": []}, "targets must name"),
        ([DOUBLED], {"budget": "1 s"}, "budget must be an integer or a number"),
        ([DOUBLED, DOUBLED], {}, "programs[1] repeats the name doubled"),
        (["model.py"], {}, "programs[0] must be an object"),
        ([{"inputs": X}], {}, 'lacks "program"'),
        ([{**DOUBLED, "inputs": ["x=float32[4]"]}], {}, "inputs must be an object"),
    ],
)
def test_a_bad_manifest_exits_2_before_any_search(manifest, programs, shared, message, capsys):
    assert main(["search", manifest(*programs, **shared)]) == 2
    assert message in capsys.readouterr().err
