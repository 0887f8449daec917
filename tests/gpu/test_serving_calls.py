"""Sizes, scalars and arguments in place, on each road to the GPU."""

import functools
import runpy

import numpy as np
import pytest

import pysuper

pytestmark = pytest.mark.gpu


def step(x, scale, total):
    total += x.sum(0)
    return x * scale, total


@functools.cache
def optimized(gpu, measure=False):
    x, total = pysuper.spec((pysuper.Dim("tokens", 1, 20), 64), "float32"), pysuper.spec(64, "float32")
    return pysuper.superoptimize(
        step,
        x,
        pysuper.scalar(),
        pysuper.in_place(total),
        target=gpu,
        measure=measure,
        budget=0.5 if measure else None,
    )


def check(call, upload, download):
    for tokens in (2, 13):
        x, total = upload(np.ones((tokens, 64), np.float32)), upload(np.ones(64, np.float32))
        scaled, returned = call(x, 3.0, total)
        assert returned is total
        np.testing.assert_array_equal(download(total), np.full(64, 1 + tokens))
        np.testing.assert_array_equal(download(scaled), np.full((tokens, 64), 3))


def test_cupy(cupy, gpu, tmp_path):
    best = optimized(gpu)
    check(best, cupy.asarray, lambda each: each.get())
    check(
        runpy.run_path(str(best.export(tmp_path, python="cupy")[-1]))["run"],
        cupy.asarray,
        lambda each: each.get(),
    )
    x, out, total = (cupy.asarray(np.ones(each, np.float32)) for each in [(5, 64), (5, 64), 64])
    assert best(x, 2, total, out=(out, None))[0] is out
    assert out.get().min() == 2


def test_torch(torch, gpu, tmp_path):
    best = optimized(gpu)
    for call in (best, runpy.run_path(str(best.export(tmp_path, python="torch")[-1]))["run"]):
        check(call, lambda each: torch.from_numpy(each).cuda(), lambda each: each.cpu().numpy())


def test_each_part_is_measured_and_takes_host_arrays(cupy, gpu):
    best = optimized(gpu, measure=True)
    assert [each.timing for each in best.report.parts] == ["measured"] * 2
    check(best, np.asarray, np.asarray)
