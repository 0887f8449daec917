"""Triton's kernels for sm_100a and sm_120a give NumPy's answers, and damage to them is caught."""

import functools
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from sim.compilers import edited, small_integers

from pysuper import sim

pytest.importorskip("triton")
from sim.test_triton import product
from sim.triton_launch import Compiled, Tiled
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

from sim import gluon_kernels
from sim import triton_kernels as kernels

F16, F32, I32 = np.float16, np.float32, np.int32
FORMATS = {"e4m3": float8_e4m3fn, "e5m2": float8_e5m2, "e2m1": float4_e2m1fn}


@pytest.mark.parametrize(
    ("dtype", "total", "capability", "instruction", "options"),
    [
        (F16, F16, 100, "kind::f16", {"tile": (128, 16, 32)}),
        (
            bfloat16,
            F32,
            100,
            "kind::f16",
            {"tile": (64, 64, 32), "transposed": (True, False), "num_warps": 8},
        ),
        (F32, F32, 100, "kind::tf32", {"tile": (64, 32, 32), "transposed": (True, False)}),
        (np.int8, I32, 100, "kind::i8", {}),
        (float8_e5m2, F32, 100, "kind::f8f6f4", {"tile": (128, 32, 64), "transposed": (True, False)}),
    ],
)
def test_a_product_is_exact(dtype, total, capability, instruction, options):
    compiled, grid, out, expected = product(dtype, total, capability, **options)
    assert instruction in compiled.ptx
    compiled.launch(grid)
    np.testing.assert_array_equal(out, expected)


def scaled_operand(seed, shape, name, run):
    """The elements and the scales as they are stored, and the values that they stand for."""
    random = np.random.default_rng(seed)
    elements = random.normal(0, 2, shape).astype(FORMATS[name])
    scales = np.exp2(random.uniform(-3, 3, (shape[0], shape[1] // run)))
    scales = scales.astype(float8_e8m0fnu if run == 32 else float8_e4m3fn)
    values = elements.astype(np.float64) * scales.astype(np.float64).repeat(run, 1)
    if name == "e2m1":
        elements = elements.view(np.uint8)[:, ::2] | elements.view(np.uint8)[:, 1::2] << 4
    return elements, scales.view(np.uint8) if run == 32 else scales, values


def in_blocks(scales, columns):
    """128 rows by 4 scales in each 512 bytes, behind a descriptor whose tiles have so many columns."""
    rows = len(scales) // 128
    blocks = scales.reshape(rows, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(1, rows, -1, 2, 256)
    return Tiled(np.ascontiguousarray(blocks), (1, rows, columns // 4, 2, 256))


@pytest.mark.parametrize(
    ("capability", "names", "run", "columns", "blocked", "instruction"),
    [
        (100, ("e5m2", "e2m1"), 32, 128, False, "kind::mxf8f6f4"),
        (100, ("e2m1", "e2m1"), 32, 256, True, "32x128b"),
        (100, ("e2m1", "e2m1"), 16, 128, True, "kind::mxf4nvf4"),
        (120, ("e4m3", "e5m2"), 32, 32, False, "scale_vec::1X"),
        (120, ("e2m1", "e2m1"), 32, 32, False, "scale_vec::2X"),
        (120, ("e2m1", "e2m1"), 16, 32, False, "scale_vec::4X"),
    ],
)
def test_a_block_scaled_product(capability, names, run, columns, blocked, instruction):
    rows, depth, step = 128, 512, 128
    a, a_scales, left = scaled_operand(0, (rows, depth), names[0], run)
    b, b_scales, right = scaled_operand(1, (columns, depth), names[1], run)
    scales = [in_blocks(each, step // run) if blocked else each for each in (a_scales, b_scales)]
    out = np.zeros((rows, columns), F32)
    constants = {"M": rows, "N": columns, "K": step, "A": names[0], "B": names[1], "RUN": run}
    arguments = [a, b, *scales, out, I32(depth)]
    compiled = Compiled(kernels.scaled_matmul, arguments, capability, BLOCKED=blocked, **constants)
    assert instruction in compiled.ptx
    assert compiled.launch((1,)).tensor_flops == 2 * rows * columns * depth
    expected = left @ right.T
    np.testing.assert_allclose(out, expected, atol=1e-6 * abs(expected).max())


@functools.cache
def attention(rows):
    q, k, v = np.random.default_rng(0).normal(0, 0.5, (3, 256, 32)).astype(F16)
    arguments = [q, k, v, np.zeros((256, 32), F32), I32(256)]
    return Compiled(kernels.attention, arguments, 100, M=rows, N=64, D=32)


@pytest.mark.parametrize("rows", [64, 128])
def test_attention_takes_its_weights_from_tensor_memory(rows):
    compiled = attention(rows)
    assert re.search(r"kind::f16 \[[^]]*\], \[", compiled.ptx)
    compiled.launch((256 // rows,))
    q, k, v, out, _ = compiled.arguments
    weights = np.exp2(q.astype(F32) @ k.astype(F32).T)
    np.testing.assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=5e-4)


@pytest.mark.parametrize(
    ("pattern", "new", "kind", "words"),
    [
        (r"tcgen05.wait::st[^;]*;", "", "async_hazard", "tcgen05.st"),
        (r"tcgen05.wait::ld[^;]*;", "", "async_hazard", "tcgen05.ld"),
        (r"mbarrier.try_wait[^;]*;", "mov.pred complete, 1;", "async_hazard", "nobody has waited"),
        (r"fence.proxy.async[^;]*;", "", "async_hazard", "fence.proxy.async"),
        (r"@\S+ tcgen05.commit[^;]*;", "", "deadlock", "waits for something"),
        (r"@\S+ tcgen05.dealloc[^;]*;", "", "deadlock", "without a tcgen05.dealloc"),
        (r"(tcgen05.alloc[^;]*), \d+;", r"\1, 32;", "out_of_bounds", "not allocated"),
        (r"(@\S+ )?tcgen05.st[^;]*;", "", "uninitialized", "unwritten"),
    ],
)
def test_damage_to_attention_is_caught(pattern, new, kind, words):
    compiled = attention(128)
    with pytest.raises(sim.Fault, match=words) as caught:
        compiled.launch((2,), re.sub(pattern, new, compiled.ptx))
    assert caught.value.kind == kind


def test_specialized_warps_with_tensor_maps_of_their_own():
    a, b = small_integers(0, (144, 336), F16), small_integers(1, (80, 336), F16)
    out = np.zeros((144, 80), F16)
    arguments = [a, b, out, I32(144), I32(80), I32(336)]
    compiled = Compiled(kernels.specialized_matmul, arguments, 100, M=128, N=64, K=64)
    assert "tcgen05.mma" in compiled.ptx and "setmaxnreg" in compiled.ptx
    counters = compiled.launch((2, 2))
    np.testing.assert_array_equal(out, a.astype(F32) @ b.astype(F32).T)
    assert counters.tensor_flops == 2 * 256 * 128 * 384


@pytest.mark.parametrize(
    ("dtype", "rows", "stride", "shapes", "instruction"),
    [
        (F32, 128, 1, ("32x32b", "16x64b"), "ld.sync.aligned.16x64b"),
        (F32, 128, 1, ("16x128b", "32x32b"), "st.sync.aligned.16x128b"),
        (F32, 64, 1, ("32x32b", "16x256b"), "st.sync.aligned.16x32bx2"),
        (F16, 128, 2, ("16x256b", "32x32b"), "unpack::16b"),
    ],
)
def test_each_shape_of_load_and_store_agrees_with_the_others(dtype, rows, stride, shapes, instruction):
    x = np.random.default_rng(0).normal(size=(rows, 32)).astype(dtype)
    out = np.zeros_like(x)
    constants = {"M": rows, "N": 32, "STRIDE": stride, "STORE": shapes[0], "LOAD": shapes[1]}
    compiled = Compiled(gluon_kernels.through_tensor_memory, [x, out], 100, **constants)
    assert instruction in compiled.ptx
    compiled.launch((1,))
    np.testing.assert_array_equal(out, x)


def test_a_load_that_reduces():
    x, out = np.random.default_rng(0).normal(size=(128, 32)).astype(F32), np.zeros(128, F32)
    compiled = Compiled(gluon_kernels.row_peaks, [x, out], 103, N=32)
    assert "tcgen05.ld.red" in compiled.ptx
    compiled.launch((1,))
    np.testing.assert_array_equal(out, abs(x).max(1))


@pytest.mark.parametrize("swizzle", [32, 128])
def test_a_copy_from_shared_memory(swizzle):
    x = np.arange(128 * 32, dtype=F32).reshape(128, 32)
    out = np.zeros_like(x)
    compiled = Compiled(gluon_kernels.copy_to_tensor_memory, [x, out], 100, N=32, SWIZZLE=swizzle)
    assert "tcgen05.cp" in compiled.ptx
    compiled.launch((1,))
    np.testing.assert_array_equal(out, x)


@functools.cache
def paired_product(rows, pairs):
    m, n, k = 2 * pairs * rows, 128, 192
    a, b = small_integers(0, (m, k), F16), small_integers(1, (k, n), F16)
    by_rows, by_columns = [[1, 0], [2, 0]][:pairs], [[0, 1], [0, 0]][:pairs]
    left = Tiled(a, (m, 64), NVMMASharedLayout(128, 16, cga_layout=by_rows))
    right = Tiled(b, (64, n), NVMMASharedLayout(128, 16, cga_layout=by_columns))
    total = TensorMemoryLayout((rows, n), 1, by_rows, two_ctas=True)
    arguments, options = [left, right, np.zeros((m, n), F32), I32(k)], {"num_ctas": 2 * pairs}
    compiled = Compiled(gluon_kernels.paired_matmul, arguments, 100, options, SUM=total, MULTICAST=pairs > 1)
    return compiled, a.astype(F32) @ b.astype(F32)


@pytest.mark.parametrize(("rows", "pairs"), [(128, 1), (64, 1), (128, 2)])
def test_a_pair_of_blocks_shares_a_product(rows, pairs):
    compiled, expected = paired_product(rows, pairs)
    assert "tcgen05.mma.cta_group::2" in compiled.ptx
    counters = compiled.launch((1,))
    np.testing.assert_array_equal(compiled.arguments[2], expected)
    assert [block.tensor_flops for block in counters.blocks] == [2 * rows * 128 * 192] * 2 * pairs
    # Each block's rows of A and its half of B are written once and read once.
    assert min(block.shared_wavefronts for block in counters.blocks) - 2 * (
        rows + 64
    ) * 192 * 2 // 128 in range(32)


def test_a_pair_must_both_free_their_columns():
    compiled, _ = paired_product(128, 1)
    with pytest.raises(sim.Fault) as caught:
        compiled.launch((1,), edited(compiled.ptx, "tcgen05.dealloc", "bar.warp.sync -1; // "))
    assert caught.value.kind == "deadlock"


def test_tma_gathers_and_scatters_rows():
    x, out = small_integers(0, (40, 32), F32, 99), np.zeros((24, 32), F32)
    sources, destinations = np.random.default_rng(0).permutation(24).astype(I32)[[range(16), range(8, 24)]]
    arguments = [Tiled(x, (1, 32)), Tiled(out, (1, 32)), sources, destinations]
    compiled = Compiled(kernels.move_rows, arguments, 100, ROWS=16)
    assert "gather4" in compiled.ptx and "scatter4" in compiled.ptx
    compiled.launch((1,))
    expected = np.zeros_like(out)
    expected[destinations] = x[sources]
    np.testing.assert_array_equal(out, expected)
