"""One export for several targets. tests/gpu/test_other_machines.py runs its Python modules."""

import ctypes
import json
import re
import subprocess

import numpy as np
import pytest
from small_programs import assert_computes, best, draw, gated, with_workspace
from stand_ins import cudart
from stand_ins.gpu import ATTRIBUTES, Gpu

import pysuper
from pysuper.cli import main
from pysuper.devices import DEVICES

TARGETS = ("l4", "h100", "h200")
NO_KERNEL_IMAGE = 209


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    pysuper.export_together([best(with_workspace, each) for each in TARGETS], folder, "both")
    return folder


@pytest.fixture(scope="module")
def linked(folder):
    """Built by the header's own commands, but to PTX, which is what the stand-in runs."""
    for given in re.findall(r"nvcc .*", (folder / "both.h").read_text()):
        command = given.replace("=sm_", "=compute_").split()
        subprocess.run([*command, *cudart.FLAGS, "-Werror", "all-warnings"], cwd=folder, check=True)
    gpu = Gpu()
    return cudart.link(sorted(folder.glob("*.o")), folder / "both.so", gpu), gpu


def test_the_targets_share_their_constants(folder):
    listed = json.loads((folder / "both.json").read_text())["targets"]
    plans = [json.loads((folder / each["plan"]).read_text()) for each in listed]
    files = [each["file"] for plan in plans for each in plan["buffers"] if each["role"] == "constant"]
    assert [each["target"] for each in listed] == list(TARGETS)
    assert files == [each.name for each in folder.glob("*.npy")] * len(TARGETS) != []


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("device", "chosen"), [("l40s", "l4"), ("h100-pcie", "h100"), ("gh200", "h200"), ("a100", None)]
)
def test_the_launcher_chooses_by_the_device(folder, linked, monkeypatch, device, chosen):
    (library, gpu), device = linked, DEVICES[device]
    figures = [*divmod(device.capability, 10), device.shared_per_block, device.sms, device.l2_bytes]
    for number, value in zip((75, 76, 97, 16, 38), figures, strict=True):
        monkeypatch.setitem(ATTRIBUTES, number, value)
    entries, launch = [], gpu.launch
    monkeypatch.setattr(
        gpu, "launch", lambda at, *rest: entries.append(gpu.objects[at].entry) or launch(at, *rest)
    )
    inputs = draw(with_workspace)
    outputs = [np.zeros(each.shape, each.dtype) for each in best(with_workspace, "l4").simulate(*inputs)[0]]
    arrays = [*inputs, np.load(*folder.glob("*.npy")), *outputs]
    addresses = [gpu.adopt(each.reshape(-1).view(np.uint8)) for each in arrays]
    library.both_workspace_bytes.restype = ctypes.c_size_t

    status = library.both(
        *map(ctypes.c_void_p, [*addresses, gpu.allocate(library.both_workspace_bytes()), 0])
    )
    assert status == (0 if chosen else NO_KERNEL_IMAGE)
    assert {each.split("_")[1] for each in entries} == {chosen} - {None}
    if chosen:
        assert_computes(with_workspace, outputs, inputs)


def test_results_that_do_not_belong_together_are_refused(tmp_path):
    x, w = draw(gated)
    for other, message in [
        (best(with_workspace, "l4"), "different programs: gated and with_workspace"),
        (best(gated, "a100-40gb"), "cannot tell a100 from a100-40gb"),
        (pysuper.superoptimize(gated, x[:8], w, target="l4"), "differ in their arguments"),
        ("h100", "a list of results"),
    ]:
        with pytest.raises(pysuper.Error, match=message):
            pysuper.export_together([best(gated), other], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_takes_several_targets(tmp_path, capsys):
    (tmp_path / "model.py").write_text("def twice(x):\n    return 2 * x\n")
    program = [f"{tmp_path / 'model.py'}:twice", "--input", "x=float16[n,64]", "--dim", "n=1:8"]
    assert main(["search", *program, "--target", "a100,b200", "--out", str(tmp_path), "--json"]) == 0
    assert [each["target"] for each in json.loads(capsys.readouterr().out)] == ["a100", "b200"]
    assert "twice_b200(x, out0, n, workspace, stream);" in (tmp_path / "twice.cu").read_text()
