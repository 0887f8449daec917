"""Kernels that Triton compiled give NumPy's answers."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from sim.compilers import edited, small_integers

from pysuper import sim

pytest.importorskip("triton")
from sim.triton_launch import Compiled, Tiled

from sim import triton_kernels as kernels

F16, F32, I32 = np.float16, np.float32, np.int32


def product(dtype, total, capability, tile=(64, 32, 64), transposed=(False, True), **options):
    """A compiled product with ragged edges, its output, and the right answer."""
    m, n, k = 80, 48, 208
    a, b = small_integers(0, (m, k), dtype), small_integers(1, (k, n), dtype)
    out = np.zeros((m, n), total)
    stored = [each.T.copy() if flag else each for each, flag in zip((a, b), transposed, strict=True)]
    constants = dict(zip(["M", "N", "K", "A_TRANSPOSED", "B_TRANSPOSED"], tile + transposed, strict=True))
    arguments = [*stored, out, I32(m), I32(n), I32(k)]
    compiled = Compiled(kernels.matmul, arguments, capability, options, **constants)
    return compiled, (-(-m // tile[0]), -(-n // tile[1])), out, a.astype(F32) @ b.astype(F32)


@pytest.mark.parametrize(
    ("dtype", "total", "capability", "instruction", "options"),
    [
        (F16, F16, 80, "m16n8k16.row.col.f16.f16", {"transposed": (True, False)}),
        (F32, F32, 80, "m16n8k8.row.col.f32.tf32", {"tile": (32, 32, 32)}),
        (np.float64, np.float64, 80, "row.col.f64", {"tile": (32, 32, 16)}),
        (float8_e4m3fn, F32, 89, "m16n8k32.row.col.f32.e4m3", {}),
        (F16, F16, 90, "m64n32k16.f16.f16.f16", {}),
        (bfloat16, F32, 90, "m64n256k16.f32.bf16", {"tile": (64, 256, 32), "transposed": (True, False)}),
        (F32, F32, 90, "m64n32k8.f32.tf32", {"tile": (64, 32, 32)}),
        (np.int8, I32, 90, "m64n32k32.s32.s8.s8", {}),
        (float8_e4m3fn, F32, 90, "m64n16k32.f32.e4m3", {"tile": (64, 16, 128)}),
        (float8_e5m2, F32, 90, "m64n32k32.f32.e5m2", {"tile": (128, 32, 32), "num_warps": 8}),
    ],
)
def test_a_product_is_exact(dtype, total, capability, instruction, options):
    compiled, grid, out, expected = product(dtype, total, capability, **options)
    assert instruction in compiled.ptx
    compiled.launch(grid)
    np.testing.assert_array_equal(out, expected)


def tiled_product(**options):
    a, b = small_integers(0, (200, 328), F16), small_integers(1, (104, 328), F16)
    out = np.zeros((200, 104), F16)
    arguments = [Tiled(a, (128, 64)), Tiled(b, (64, 64)), Tiled(out, (128, 64)), I32(328)]
    compiled = Compiled(kernels.tiled_matmul, arguments, 90, options, M=128, N=64, K=64)
    return compiled, out, a.astype(F32) @ b.astype(F32).T


@pytest.mark.parametrize(
    ("options", "instruction"),
    [({}, "cp.async.bulk.tensor"), ({"num_ctas": 2}, "barrier.cluster")],
)
def test_a_product_through_tensor_maps_is_exact(options, instruction):
    compiled, out, expected = tiled_product(**options)
    assert instruction in compiled.ptx
    compiled.launch((2, 2))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("wgmma.fence.sync.aligned;", "", "async_hazard"),
        ("fence.proxy.async.shared::cta;", "", "async_hazard"),
        ("wgmma.wait_group.sync.aligned 0;", "", "async_hazard"),
        ("wgmma.wait_group.sync.aligned 1;", "wgmma.wait_group.sync.aligned 3;", "async_hazard"),
        (", 24576;", ", 24592;", "deadlock"),
        (", 24576;", ", 16384;", "async_hazard"),
    ],
)
def test_damage_to_a_hopper_pipeline_is_caught(old, new, kind):
    compiled, _, _ = tiled_product()
    with pytest.raises(sim.Fault) as caught:
        compiled.launch((2, 2), edited(compiled.ptx, old, new))
    assert caught.value.kind == kind


def test_a_bulk_reduction_adds_each_tile():
    x, out = small_integers(0, (96, 32), F32), np.ones((16, 32), F32)
    compiled = Compiled(kernels.tiled_sum, [Tiled(x, (16, 32)), Tiled(out, (16, 32))], 90, M=16)
    assert "cp.reduce.async.bulk.tensor" in compiled.ptx
    compiled.launch((6,))
    np.testing.assert_array_equal(out, 1 + x.reshape(6, 16, 32).sum(0))


def test_a_producer_warp_with_tensor_maps_of_its_own():
    a, b, out = (
        small_integers(0, (144, 336), F16),
        small_integers(1, (80, 336), F16),
        np.zeros((144, 80), F16),
    )
    arguments = [a, b, out, I32(144), I32(80), I32(336)]
    compiled = Compiled(kernels.specialized_matmul, arguments, 90, M=128, N=64, K=64)
    assert "tensormap.replace" in compiled.ptx and "setmaxnreg" in compiled.ptx
    compiled.launch((2, 2))
    np.testing.assert_array_equal(out, a.astype(F32) @ b.astype(F32).T)


@pytest.mark.parametrize("capability", [80, 90])
def test_attention_feeds_one_product_from_another(capability):
    q, k, v = np.random.default_rng(0).normal(0, 0.5, (3, 128, 32)).astype(F16)
    out = np.zeros((128, 32), F32)
    Compiled(kernels.attention, [q, k, v, out, I32(128)], capability, M=64, N=32, D=32).launch((2,))
    weights = np.exp2(q.astype(F32) @ k.astype(F32).T)
    np.testing.assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=5e-4)


def test_sorts_scans_and_histograms():
    x, out = np.random.default_rng(0).integers(0, 1000, 256).astype(I32), np.zeros((6, 256), I32)
    Compiled(kernels.orderings, [x, out], N=256).launch((1,))
    mixed = x // 7 + np.bitwise_xor.reduce(x) + x.argmin()
    expected = [np.sort(x), x.cumsum(), x[::-1], x[x % 256], np.bincount(x % 256, minlength=256), mixed]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 2e-6), (np.float64, 1e-14)])
def test_the_math_library(dtype, tolerance):
    given, out = np.linspace(0.1, 1.4, 128, dtype=dtype), np.zeros((5, 128), dtype)
    Compiled(kernels.functions, [given, out], N=128).launch((1,))
    x = given.astype(np.float64)
    large = (given * dtype(1e6)).astype(np.float64)
    steps = np.floor(given * 9) + x % 0.25
    expected = [x**x, np.log1p(x) + np.expm1(x), np.arctan(x) + np.tan(x), np.sin(large), steps]
    np.testing.assert_allclose(out, expected, rtol=tolerance)


@pytest.mark.parametrize("capability", [80, 90])
def test_atomics_and_a_lock(capability):
    x = small_integers(0, (5, 512), F16, 100)
    peak, total, guarded = np.full(512, -np.inf, F32), np.zeros(512, F16), np.zeros(512, F16)
    Compiled(kernels.atomics, [x, peak, total, np.zeros(1, I32), guarded], capability, N=512).launch((5,))
    np.testing.assert_array_equal([peak, total, guarded], [x.max(0), x.sum(0), x.sum(0)])
