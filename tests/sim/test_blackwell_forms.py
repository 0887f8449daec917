"""The Blackwell instructions that Triton does not emit, written by hand from the PTX manual."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float6_e2m3fn, float6_e3m2fn, float8_e4m3fn, float8_e8m0fnu
from sim.compilers import edited, fault_of, nvrtc, nvrtc_file, small_integers

import pysuper
from pysuper import sim

F16, F32, U8, U32 = np.float16, np.float32, np.uint8, np.uint32


def apply(text, *inputs, outputs=1, arch="sm_100a"):
    """Runs some PTX in one warp. Its operands are 32-bit registers: the outputs, and then the inputs."""
    results = ", ".join(f'"=r"(out[{32 * at} + threadIdx.x])' for at in range(outputs))
    sources = ", ".join(f'"r"(in[{32 * at} + threadIdx.x])' for at in range(len(inputs)))
    source = f"""extern "C" __global__ void k(unsigned* out, const unsigned* in) {{
      asm volatile("{{ .reg .b8 b; .reg .b16 h; .reg .b64 x, y; {text} }}" : {results} : {sources});
    }}"""
    out = np.zeros((outputs, 32), U32)
    sim.launch(nvrtc(source, arch), "k", 1, 32, [out, np.stack([each.view(U32) for each in inputs])])
    return out


def floats(seed):
    return np.random.default_rng(seed).normal(0, 3, 32).astype(F32)


@pytest.mark.parametrize(
    ("name", "dtype", "register"),
    [("e2m1", float4_e2m1fn, "b"), ("e2m3", float6_e2m3fn, "h"), ("e3m2", float6_e3m2fn, "h")],
)
def test_narrow_floats_round_to_nearest_and_saturate(name, dtype, register):
    upper, lower = floats(0), np.arange(-8, 8, 0.5, dtype=F32) / 2  # with every tie of e2m1
    upper[:3] = np.inf, -1e9, 0
    text = f"cvt.rn.satfinite.{name}x2.f32 {register}, %1, %2; cvt.rn.f16x2.{name}x2 %0, {register};"
    expected = np.stack([lower, upper], 1).astype(dtype).astype(F16)
    np.testing.assert_array_equal(apply(text, upper, lower).view(F16).reshape(32, 2), expected)


@pytest.mark.parametrize(("rounding", "whole"), [("rz", np.floor), ("rp", np.ceil)])
def test_a_scale_is_a_power_of_two(rounding, whole):
    x = abs(floats(0))
    x[:4] = 2.0**-130, 4, 3e38, np.nan
    text = f"cvt.{rounding}.satfinite.ue8m0x2.f32 h, %1, %1; cvt.rn.bf16x2.ue8m0x2 %0, h;"
    expected = np.exp2(whole(np.log2(x.astype(np.float64))).clip(-127, 127))
    np.testing.assert_array_equal(apply(text, x).view(bfloat16)[0, ::2].astype(np.float64), expected)


def test_pairs_of_floats_and_three_inputs():
    a, b, c = floats(0), floats(1), floats(2)
    text = (
        "mov.b64 x, {%5, %6}; mov.b64 y, {%6, %7}; sub.rn.f32x2 x, x, y; mov.b64 {%0, %1}, x;"
        "max.f32 %2, %5, %6, %7; min.abs.f32 %3, %5, %6, %7; redux.sync.max.abs.f32 %4, %5, -1;"
    )
    expected = [a - b, b - c, np.max([a, b, c], 0), np.abs([a, b, c]).min(0), np.full(32, abs(a).max())]
    np.testing.assert_array_equal(apply(text, a, b, c, outputs=5).view(F32), expected)


def test_halves_are_added_to_a_float():
    half, single = floats(0).astype(F16), floats(1)
    text = "cvt.u16.u32 h, %2; fma.rn.f32.f16 %0, h, h, %3; sub.f32.f16 %1, h, %3;"
    expected = [half.astype(F32) ** 2 + single, half - single]
    np.testing.assert_array_equal(
        apply(text, half.view(np.uint16).astype(U32), single, outputs=2).view(F32), expected
    )


def fragments(matrix):
    """The registers of an 8-bit operand of mma.m16n8k32, whose rows run along the depth."""
    blocks = matrix.view(U8).reshape(-1, 8, 2, 16).transpose(2, 0, 1, 3)
    return list(np.ascontiguousarray(blocks).reshape(-1, 128))


@pytest.mark.parametrize("selector", [0, 1])
def test_a_scaled_mma_takes_the_selected_threads_and_bytes(selector):
    a, b = small_integers(0, (16, 32), float4_e2m1fn), small_integers(1, (8, 32), float6_e3m2fn)
    scales = np.random.default_rng(0).integers(120, 135, (2, 8, 4, 4), U8)  # operand, quad, thread, byte
    text = (
        "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.f32.e2m1.e3m2.f32.ue8m0 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%12, %12, %12, %12}, "
        f"%10, {{3, {selector}}}, %11, {{1, {selector + 2}}};"
    )
    inputs = [*fragments(a.view(U8) << 2), *fragments(b), *scales.reshape(2, 128), np.zeros(32, F32)]
    out = apply(text, *inputs, outputs=4, arch="sm_120a").view(F32)
    values = scales.view(float8_e8m0fnu).astype(F32)
    rows, columns = values[0, :, 2 * selector :, 3][:, :2].T.ravel(), values[1, :, selector + 2, 1]
    expected = a.astype(F32) @ b.astype(F32).T * np.outer(rows, columns)
    np.testing.assert_array_equal(out.reshape(2, 2, 8, 4).transpose(0, 2, 3, 1).reshape(16, 8), expected)


@pytest.mark.parametrize(("arch", "total"), [("sm_89", 2.0**16), ("sm_120", 2.0**16 + 1)])
def test_blackwell_has_no_short_accumulator(arch, total):
    a = np.zeros((16, 32), float8_e4m3fn)
    a[:, :2] = 256, 1
    text = (
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
    )
    out = apply(text, *fragments(a), *fragments(a[:8]), np.zeros(32, F32), outputs=4, arch=arch)
    assert (out.view(F32) == total).all()


@pytest.fixture
def ptx():
    return nvrtc_file("blackwell.cu", "sm_100a")


def test_matrices_of_bytes(ptx):
    x, out = np.random.default_rng(0).integers(0, 256, (16, 16), U8), np.zeros((4, 128), U8)
    sim.launch(ptx, "move_bytes", 1, 32, [x, out])
    np.testing.assert_array_equal(out[:2].reshape(16, 16), x.T)
    np.testing.assert_array_equal(out[2].reshape(8, 8, 2), np.stack([x[:8, :8] & 15, x[:8, :8] >> 4], -1))
    # Stored as an accumulator would be: two columns of two rows in each thread, and then transposed.
    given = out[2].reshape(8, 4, 2, 2).transpose(2, 0, 1, 3).reshape(16, 8)
    np.testing.assert_array_equal(out[3].reshape(8, 16), given.T)


def test_vectors_of_32_bytes(ptx):
    x = np.arange(256, dtype=U32)
    counters = sim.launch(ptx, "reverse_wide", 1, 32, [x])
    np.testing.assert_array_equal(x.reshape(32, 8), np.arange(256).reshape(32, 8)[:, ::-1])
    assert (counters.global_sectors, counters.global_load_bytes) == (64, 1024)
    assert fault_of(edited(ptx, "+0];", "+16];"), "reverse_wide", 1, 1, [x]) == "misaligned"


def test_a_cluster_that_cannot_take_over_another_does_its_own_work(ptx):
    visits = np.zeros(5, U32)
    sim.launch(ptx, "take_over", 5, 1, [visits])
    np.testing.assert_array_equal(visits, 1)


def descriptor(rows, columns=64, negates=False):
    """Of a product of float16 into float32."""
    return np.uint32(1 << 4 | negates << 13 | columns // 8 << 17 | rows // 16 << 24)


def multiply(ptx, described):
    """Returns the operands, and the first 64 columns of tensor memory, which held 8 everywhere."""
    a, b, out = small_integers(0, (128, 16), F16), small_integers(1, (64, 16), F16), np.zeros((128, 64), F32)
    counters = sim.launch(ptx, "multiply", 1, 128, [a, b, described, out])
    return a.astype(F32) @ b.astype(F32).T, out, counters


def test_a_product_may_negate_scale_its_addend_and_leave_lanes_alone(ptx):
    changed = edited(ptx, ", accumulates;", ", {0, 5, 0, 0}, accumulates, 2;")
    product, out, counters = multiply(changed, descriptor(128, negates=True))
    expected = 2 - product
    expected[[32, 34]] = 8
    np.testing.assert_array_equal(out, expected)
    assert counters.tensor_flops == 2 * 128 * 64 * 16


@pytest.mark.parametrize("rows", [32, 64])
def test_stationary_weights_spread_the_columns_over_the_lanes(ptx, rows):
    product, out, _ = multiply(edited(ptx, "tcgen05.mma", "tcgen05.mma.ws"), descriptor(rows))
    spread = np.concatenate(np.split(product[:rows], 128 // rows, 1))
    np.testing.assert_array_equal(out[:, : rows // 2], 8 + spread)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("tcgen05.wait::st", "// ", "async_hazard"),
        ("tcgen05.wait::ld", "// ", "async_hazard"),
        ("bar.sync 2;", "", "out_of_bounds"),  # one warp frees what the others have yet to read
        ("+0], {", "+2097152], {", "out_of_bounds"),  # another warp's lanes
        ("+0], {", "+1], {", "out_of_bounds"),
        ("+0], {", "+65536], {", "misaligned"),
    ],
)
def test_misuse_of_tensor_memory_is_caught(ptx, old, new, kind):
    with pytest.raises(sim.Fault) as caught:
        multiply(edited(ptx, old, new), descriptor(128))
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("described", "words"),
    [
        (descriptor(96), "shape"),
        (descriptor(128) | 4, "sparse"),
        (descriptor(128) | 1 << 7, "types"),
        (descriptor(128) | 1 << 23, "reserved"),
    ],
)
def test_a_bad_descriptor_is_named(ptx, described, words):
    with pytest.raises(pysuper.Error, match=words):
        multiply(ptx, described)
