import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import pysuper
from pysuper.devices import DEVICES
from pysuper.driver import targets
from pysuper.driver.targets import resolve_target

FIELDS = dataclasses.asdict(DEVICES["l4"]) | {"name": "mine", "sms": 20}


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("H100", "h100"),
        ("RTX 4090", "rtx4090"),
        ("sm_80", "a100"),
        ("SM90a", "h100"),
        ("NVIDIA L40S", "l40s"),
        ("H100 PCIe", "h100-pcie"),
        ("rtxpro6000", "rtx-pro-6000"),
        ("sm_100a", "b200"),
        ("sm_120", "rtx5090"),
        ("sm_86", "rtx3090"),
    ],
)
def test_a_gpu_has_several_spellings(spelling, name):
    assert resolve_target(spelling) is DEVICES[name]


@pytest.mark.parametrize(("present", "chosen"), [(None, "a100"), (DEVICES["l4"], "l4")])
def test_the_default_is_the_gpu_present(monkeypatch, present, chosen):
    monkeypatch.setattr(targets, "present_gpu", lambda: present)
    assert resolve_target(None).name == chosen


def test_a_calibration_is_stored_with_the_keys_of_format_1(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path))
    released = Path(__file__).with_name("stored") / "device_1.json"
    stored = json.loads(targets.store_calibration(resolve_target(released)).read_text())
    assert stored == json.loads(released.read_text())


def test_a_gpu_keeps_the_calibration_from_before_it_was_known(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path))
    known = DEVICES["rtx5090"]
    mistaken = {"tensor_tflops": 8 * known.tensor_tflops, "tensor_share": 0.1, "launch_microseconds": 1.5}
    targets.store_calibration(dataclasses.replace(known, name="NVIDIA GeForce RTX 5090", **mistaken))
    assert resolve_target("rtx5090") == dataclasses.replace(
        known, tensor_share=pytest.approx(0.8), launch_microseconds=1.5
    )
    assert resolve_target("rtx5080") == DEVICES["rtx5080"]


@pytest.mark.parametrize(
    ("gpu", "measures_for"),
    [("a100-40gb", ["a100", "a100-40gb"]), ("h100-nvl", ["h100", "h100-nvl"]), ("h100-pcie", ["h100-pcie"])],
)
def test_a_form_of_a_gpu_measures_for_it(gpu, measures_for):
    assert [
        name for name, each in DEVICES.items() if targets.same_hardware(DEVICES[gpu], each)
    ] == measures_for


def test_a_description_is_a_device_its_fields_or_a_file(tmp_path):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps(FIELDS | {"sms": 20.0, "name": " mine "}), encoding="utf-16")
    device = resolve_target(FIELDS)
    assert (device.sms, device.arch) == (20, "sm_89")
    assert resolve_target(device) == resolve_target(path) == resolve_target(str(path)) == device


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "device description format 2"),
        ('{"sms": 1, "sms": 2}', "'sms' occurs twice"),
        ('{"SMs": 1}', "did you mean sms"),
        ("[" * 100_000, "nest deeper"),
        (" " * 2**25, "limit of 16 MiB"),
    ],
    ids=range(5),
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    (path := tmp_path / "my gpu.JSON").write_text(text)
    with pytest.raises(pysuper.Error, match=message):
        resolve_target(str(path))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("l40", "did you mean l40s"),
        ("Tesla T4", "'Tesla T4' is sm_75, and pysuper needs sm_80 or later"),
        ("V100-SXM2", "is sm_70"),
        ("RTX 2080 Ti", "is sm_75"),
        ("sm_75", "needs sm_80 or later"),
        (80, "not int"),
        ("absent.json", "cannot read"),
        (FIELDS | {"sms": 0}, "sms must be a positive integer"),
        (FIELDS | {"memory_gbps": "fast"}, "memory_gbps must be a positive number"),
        (FIELDS | {"name": "a\nb"}, "name must be a line of text"),
        (FIELDS | {"capability": 75}, "sm_80 or later"),
        (FIELDS | {"cores": 1}, "unknown key 'cores'"),
        ({"name": "mine"}, "lacks capability"),
    ],
)
def test_a_bad_target_names_its_fault(target, message):
    with pytest.raises(pysuper.Error, match=message):
        resolve_target(target)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_on_blackwell_guarded_narrow_loads_are_in_flight_together(dtype):
    x, w = np.ones((7, 501), np.float16), np.ones((501, 777), dtype)
    best = pysuper.superoptimize(lambda x, w: x @ w, x, w, target="b200")
    out, counters = best.simulate(x, w)
    assert (out == 501).all()
    assert max(each.round_trips for each in counters) <= 5
