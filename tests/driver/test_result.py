import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
from small_programs import assert_computes, best, draw, gated, with_workspace

import pysuper
from pysuper.runtime import archive, hardware


@pytest.mark.parametrize("function", [gated, with_workspace])
def test_simulation_computes_the_function_on_new_inputs(function):
    inputs = draw(function, seed=1)
    outputs, counters = best(function).simulate(*inputs)
    assert_computes(function, outputs, inputs)
    assert len(counters) == len(best(function).report.launches)


def test_a_tuple_of_one_stays_a_tuple():
    x = np.arange(6, dtype=np.int32)
    (doubled,), _ = pysuper.superoptimize(lambda x: (x * 2,), x).simulate(x)
    assert doubled.tolist() == [0, 2, 4, 6, 8, 10]


def test_an_empty_program_needs_no_launch():
    x = np.zeros((0, 4), np.float32)
    output, counters = pysuper.superoptimize(np.exp, x).simulate(x)
    assert (output.shape, counters) == ((0, 4), [])


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[1:, 3:], lambda a: a[::-1, ::2]])
def test_kernels_take_the_layout_of_their_example(view):
    x = view(np.random.default_rng(0).normal(size=(9, 20)).astype(np.float32))
    output, _ = pysuper.superoptimize(lambda x: x.sum(axis=1), x).simulate(x)
    np.testing.assert_allclose(output, x.sum(axis=1), atol=1e-5)


def test_a_call_without_a_gpu_names_the_way_out(monkeypatch):
    def absent():
        raise hardware.NoGpuError("there is none")

    monkeypatch.setattr(hardware, "require_gpu", absent)
    with pytest.raises(pysuper.Error, match=r"there is none.*`simulate`"):
        best(gated)(*draw(gated))


def test_the_environment_can_make_a_call_simulate(monkeypatch):
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")
    assert_computes(gated, best(gated)(*draw(gated)), draw(gated))


def test_torch_tensors_come_back_as_tensors(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")
    x = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4).T
    assert torch.equal(pysuper.superoptimize(lambda x: x + 1, x)(x), x + 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.astype(np.float64), "x is float64, but the kernels take float16"),
        (lambda x: x.astype(ml_dtypes.bfloat16), "x is bfloat16"),
        (lambda x: x.reshape(64, 16), r"x has shape \(64, 16\)"),
        (np.asfortranarray, r"x has strides \(1, 16\)"),
        (lambda x: np.append(x, x)[1:1025].reshape(16, 64), "x is aligned to 2 bytes"),
        (lambda x: x.tolist(), "not list"),
        (lambda x: pysuper.spec(x.shape, x.dtype), "not Spec"),
    ],
)
def test_every_call_checks_its_arguments(spoil, message):
    x, w = draw(gated)
    for call in (best(gated), best(gated).simulate):
        with pytest.raises(pysuper.Error, match=message):
            call(spoil(x), w)


def test_a_missing_argument_is_an_error():
    with pytest.raises(pysuper.Error, match=r"takes 2 array\(s\) \(x, w\), but was given 1"):
        best(gated).simulate(draw(gated)[0])


@pytest.fixture
def saved(tmp_path):
    best(with_workspace).save(tmp_path / "saved.pysuper")
    return tmp_path / "saved.pysuper"


def test_a_saved_result_runs_reports_and_exports_as_before(saved, tmp_path):
    before, after, inputs = best(with_workspace), pysuper.load(saved), draw(with_workspace)
    assert after.report == before.report
    assert_computes(with_workspace, after.simulate(*inputs)[0], inputs)
    for old, new in zip(before.export(tmp_path / "old"), after.export(tmp_path / "new"), strict=True):
        assert old.read_bytes() == new.read_bytes()


@pytest.mark.parametrize("damage", [lambda data: data[:-50], lambda data: data[:999] + b"?" + data[1000:]])
def test_a_damaged_result_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(pysuper.Error, match="damaged"):
        pysuper.load(saved)


def test_a_result_from_a_later_version_is_refused_by_name(saved):
    with zipfile.ZipFile(saved, "w") as file:
        file.writestr(archive.INDEX, json.dumps({"format": 99}))
    with pytest.raises(pysuper.Error, match="format 99"):
        pysuper.load(saved)
