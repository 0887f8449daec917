"""Other GPUs and drivers, which only the stand-in can be. test_stand_in_gpu.py runs these."""

import dataclasses
import functools
import json
import os
import runpy

import numpy as np
import pytest
from small_programs import assert_computes, best, draw, gated, on_warpgroups

import pysuper
from pysuper.cli import main
from pysuper.devices import DEVICES, KIB, MIB
from pysuper.driver.targets import resolve_target, same_hardware
from pysuper.runtime import hardware, nvrtc

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif("STAND_IN_LIBCUDA" not in os.environ, reason="it needs the stand-in GPU"),
]


@pytest.fixture
def stand_in(monkeypatch):
    from stand_ins.driver import gpu

    monkeypatch.setattr(gpu, "images_loaded", [])
    return gpu


@pytest.fixture
def become(stand_in, monkeypatch):
    from stand_ins.gpu import ATTRIBUTES

    def become(capability, attributes=None, **fields):
        for number, value in {75: capability // 10, 76: capability % 10, **(attributes or {})}.items():
            monkeypatch.setitem(ATTRIBUTES, number, value)
        for name, value in fields.items():
            monkeypatch.setattr(stand_in, name, value)

    return become


def card(sms, mhz, memory_mhz, bus_bits, l2_mib):
    return {16: sms, 13: 1000 * mhz, 36: 1000 * memory_mhz, 37: bus_bits, 38: l2_mib * MIB}


@pytest.mark.parametrize(
    ("name", "capability", "attributes", "known"),
    [
        ("NVIDIA A100-SXM4-80GB", 80, card(108, 1410, 1593, 5120, 40), "a100"),
        ("NVIDIA H100 80GB HBM3", 90, card(132, 1980, 2619, 5120, 50), "h100"),
        ("NVIDIA H200", 90, card(132, 1980, 3201, 6016, 60), "h200"),
        ("NVIDIA L4", 89, card(58, 2040, 6251, 192, 48), "l4"),
        ("NVIDIA GeForce RTX 4090", 89, card(128, 2640, 10501, 384, 72), "rtx4090"),
        ("NVIDIA A100-SXM4-40GB", 80, card(108, 1410, 1215, 5120, 40), "a100-40gb"),
        ("NVIDIA H100 NVL", 90, card(132, 1785, 2619, 6144, 60), "h100-nvl"),
        ("NVIDIA H100 PCIe", 90, card(114, 1755, 1593, 5120, 50), "h100-pcie"),
        ("NVIDIA GeForce RTX 5090", 120, card(170, 2407, 14001, 512, 96), "rtx5090"),
        (
            "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
            120,
            card(188, 2617, 14001, 512, 128),
            "rtx-pro-6000",
        ),
    ],
)
def test_a_known_gpu_is_recognized(become, name, capability, attributes, known):
    become(capability, attributes, name=name)
    assert hardware.describe_gpu() == resolve_target(name) == DEVICES[known]


@pytest.mark.parametrize(
    ("name", "capability", "attributes", "tflops"),
    [
        ("NVIDIA GeForce RTX 5070 Ti", 120, card(70, 2452, 14001, 256, 48), 87.9),
        ("NVIDIA RTX PRO 5000 Blackwell", 120, card(110, 2377, 14001, 384, 96), 267.7),
        ("NVIDIA GeForce RTX 4070 Ti", 89, card(60, 2610, 10501, 192, 48), 80.2),
        ("NVIDIA RTX A6000", 86, card(84, 1800, 8001, 384, 6), 154.8),
    ],
)
def test_an_unknown_gpu_has_the_rates_of_its_generation(become, name, capability, attributes, tflops):
    become(capability, attributes, name=name)
    assert hardware.describe_gpu().tensor_tflops == pytest.approx(tflops, rel=0.01)


def test_an_old_gpu_is_refused_by_name(become):
    become(75, name="Tesla T4")
    with pytest.warns(UserWarning, match="the Tesla T4 is sm_75"):
        assert resolve_target(None).name == "a100"
    with pytest.raises(pysuper.Error, match="the Tesla T4 is sm_75"):
        best(gated, "a100")(*draw(gated))


@pytest.mark.parametrize(
    ("name", "capability", "attributes", "gbps", "form_of"),
    [
        ("NVIDIA A100 80GB PCIe", 80, card(108, 1410, 1512, 5120, 40), 1935, "a100"),
        ("NVIDIA H200 NVL", 90, card(132, 1785, 3201, 6016, 60), 4814, "h200"),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", 80, card(42, 1410, 1215, 2560, 20), 778, None),
    ],
)
def test_another_form_has_the_figures_that_the_driver_reports(
    become, name, capability, attributes, gbps, form_of
):
    become(capability, attributes, name=name)
    gpu = resolve_target(None)
    assert (gpu.name, round(gpu.memory_gbps), gpu.l2_bytes) == (name, gbps, attributes[38])
    assert 1000 * gpu.clock_mhz == attributes[13]
    assert resolve_target(name) == gpu
    assert [each for each in DEVICES if same_hardware(gpu, DEVICES[each])] == ([form_of] if form_of else [])


def run_exported(result, inputs, folder, cupy):
    run = runpy.run_path(str(result.export(folder, python="cupy")[-1]))["run"]
    return run(*map(cupy.asarray, inputs)).get()


@pytest.mark.parametrize(
    ("target", "capability", "image"),
    [("a100", 80, "cubin"), ("a100", 89, "cubin"), ("a100", 90, "ptx"), ("l4", 120, "ptx")],
)
def test_a_module_loads_a_cubin_where_one_runs_and_else_ptx_that_the_oldest_driver_reads(
    cupy, become, stand_in, tmp_path, target, capability, image
):
    become(capability, driver_version=1000 * nvrtc.version()[0] + 10 * (nvrtc.version()[0] == 12))
    assert_computes(gated, run_exported(best(gated, target), draw(gated), tmp_path, cupy), draw(gated))
    assert stand_in.images_loaded == [image]


@pytest.mark.parametrize(
    ("target", "capability", "changes", "cause"),
    [
        ("l4", 86, {}, "is for sm_89, and GPU 0 is sm_86"),
        ("warpgroups", 100, {}, "is for sm_90a, and GPU 0 is sm_100"),
        ("warpgroups", 90, {"attributes": {97: 8 * KIB}}, "bytes of shared memory"),
        ("a100", 80, {"driver_version": 11080}, "the driver is for CUDA 11"),
    ],
)
def test_a_module_says_why_it_cannot_run(cupy, become, tmp_path, target, capability, changes, cause):
    result, inputs, *_ = on_warpgroups() if target == "warpgroups" else (best(gated, target), draw(gated))
    become(capability, **changes)
    with pytest.raises(RuntimeError, match=f"{cause}.*export it again"):
        run_exported(result, inputs, tmp_path, cupy)


@pytest.mark.parametrize(("capability", "entry"), [(89, "gated_l4_0"), (120, "gated_rtx5090_0"), (86, None)])
def test_a_module_for_several_gpus_chooses_by_the_device(cupy, become, tmp_path, capability, entry):
    results = [best(gated, each) for each in ("rtx5090", "l4")]
    module = runpy.run_path(str(pysuper.export_together(results, tmp_path, python="cupy")[-1]))
    become(capability)
    arrays = [cupy.asarray(each) for each in draw(gated)]
    if entry:
        assert_computes(gated, module["run"](*arrays).get(), draw(gated))
        assert list(module["_programs"][0].functions) == [entry]
    else:
        with pytest.raises(RuntimeError, match="is for sm_120 and sm_89, and GPU 0 is sm_86"):
            module["run"](*arrays)


def unloaded(result):
    return result.with_report(result.report)


@pytest.mark.parametrize(
    ("target", "capability", "compiles"), [("a100", 86, 0), ("l4", 86, 1), ("a100", 90, 1)]
)
def test_a_call_compiles_again_only_if_its_cubin_does_not_run(
    become, monkeypatch, target, capability, compiles
):
    result, archs, compile_cuda = unloaded(best(gated, target)), [], nvrtc.compile_cuda
    monkeypatch.setattr(nvrtc, "compile_cuda", lambda *given: archs.append(given[1]) or compile_cuda(*given))
    become(capability)
    assert_computes(gated, result(*draw(gated)), draw(gated))
    assert archs == [f"sm_{capability}"] * compiles


def test_a_call_says_why_it_cannot_run(become):
    result, inputs, _ = on_warpgroups()
    become(100)
    with pytest.raises(pysuper.Error, match="needs sm_90a"):
        unloaded(result)(*inputs)
    become(80, driver_version=11080)
    with pytest.raises(pysuper.Error, match="the driver is for CUDA 11"):
        unloaded(best(gated))(*draw(gated))


@pytest.mark.parametrize(
    ("driver", "status", "words"),
    [
        (13050, "ok", "CUDA 13.5"),
        (13000, "older", "CUDA 13.0, older than NVRTC 13.5"),
        (12090, "older", "cu12"),
    ],
)
def test_doctor_compares_the_driver_with_nvrtc(become, monkeypatch, capsys, driver, status, words):
    from pysuper.cli import doctor

    monkeypatch.setattr(nvrtc, "version", lambda: (13, 5))
    monkeypatch.setattr(doctor, "_search", lambda measure: "searched")
    become(80, driver_version=driver)
    assert main(["doctor"]) == 0
    (row,) = [line for line in capsys.readouterr().out.splitlines() if "Driver" in line]
    assert row.split()[0] == status
    assert words in row


def test_a_calibration_keeps_its_constants_but_not_its_old_figures(monkeypatch, tmp_path):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path))
    old = dataclasses.replace(DEVICES["h200"], l2_bytes=50 * MIB, memory_share=0.5)
    (tmp_path / "devices").mkdir()
    (tmp_path / "devices" / "h200.json").write_text(json.dumps(dataclasses.asdict(old)))
    assert resolve_target("h200") == dataclasses.replace(old, l2_bytes=60 * MIB)


def timed_launches(stand_in, result, inputs):
    """Those of the graph that is timed, and the most memory that is in use beyond that at the start."""
    import cupy

    from pysuper.driver.autotune.gpu_worker import GpuWorker

    cupy.get_default_memory_pool().free_all_blocks()
    before = stand_in.used_bytes
    with cupy.cuda.Stream():  # a GpuWorker makes its own current
        GpuWorker(0, inputs).time(result.executable, 1)
    return stand_in.objects[max(stand_in.graphs.values())], stand_in.used_bytes - before


@functools.cache
def outer_product():
    inputs = [np.ones(shape, np.float32) for shape in [(512, 1), 512]]
    return pysuper.superoptimize(lambda x, y: x * y, *inputs, measure=False), inputs, 4 * 512 * 512


def test_timing_counts_the_outputs_among_the_bytes_of_a_copy(stand_in):
    result, inputs, output_bytes = outer_product()
    launches, nbytes = timed_launches(stand_in, result, inputs)
    assert len(set(launches)) == 2
    assert nbytes < 2.1 * output_bytes


def test_timing_takes_no_copy_that_memory_has_no_room_for(cupy, stand_in, monkeypatch):
    result, inputs, output_bytes = outer_product()
    cupy.get_default_memory_pool().free_all_blocks()
    monkeypatch.setattr(stand_in, "memory_bytes", stand_in.used_bytes + 3 * output_bytes // 2)
    launches, nbytes = timed_launches(stand_in, result, inputs)
    assert len(set(launches)) == 1
    assert nbytes < 1.1 * output_bytes


def test_timing_rotates_the_constants_too(stand_in):
    weights = np.random.default_rng(0).normal(size=(64, 128)).astype(np.float32)
    x = np.ones((1, 64), np.float32)
    result = pysuper.superoptimize(lambda x: x @ weights, x, measure=False)
    launches, _ = timed_launches(stand_in, result, [x])
    copies = {len(set(each)) for each in zip(*(launch.addresses for launch in launches), strict=True)}
    assert len(copies) == 1
    assert min(copies) * weights.nbytes > 2 * hardware.describe_gpu().l2_bytes
