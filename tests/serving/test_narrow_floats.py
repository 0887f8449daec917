"""float4_e2m1fn and float8_e8m0fnu, and the block-scaled formats that are made of them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu

import pysuper
from pysuper import ops

F32, U8 = np.float32, np.uint8
NARROW = [float4_e2m1fn, float8_e8m0fnu]


def simulated(function, *arrays, target="a100"):
    best = pysuper.superoptimize(function, *arrays, target=target, measure=False)
    return best.simulate(*arrays)[0], best


def assert_same(got, expected):
    for mine, theirs in zip(got, expected, strict=True):
        assert mine.dtype == theirs.dtype
        np.testing.assert_array_equal(mine.astype(np.float64), theirs.astype(np.float64))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_byte_is_read_as_numpy_reads_it(dtype):
    def program(x, bits):
        return x.astype(F32), bits.view(dtype).astype(bfloat16), x[:16].view(U8)

    bits = np.arange(256, dtype=U8)
    assert_same(simulated(program, bits.view(dtype), bits)[0], program(bits.view(dtype), bits))


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cast_rounds_as_numpy_does(dtype):
    def program(x):
        return x.astype(dtype), x.astype(dtype).astype(F32) / 4

    edges = [np.inf, -np.inf, np.nan, 3e38, 2.0**127, 1e-45, *(2.0**-127 * np.array([0.6, 1, 1.4, 1.5, 3]))]
    x = np.array([*np.arange(-7, 13, 0.125), *edges], F32)
    with np.errstate(all="ignore"):
        assert_same(simulated(program, x)[0], program(x))
        assert_same(pysuper.trace(program, x).evaluate(x)[:1], [program(x)[0].astype(np.float64)])


def activations(shape):
    random = np.random.default_rng(0)
    x = random.normal(size=shape) * np.exp2(random.integers(-6, 6, (shape[0], 1)))
    x[1, :32] = 0
    return x.astype(bfloat16)


@pytest.mark.parametrize(
    ("quantize", "dtypes", "block", "error"),
    [
        (ops.quantize_mxfp8, (float8_e4m3fn, float8_e8m0fnu), 32, 0.04),
        (lambda x: ops.quantize_mxfp4(x, "up"), (U8, float8_e8m0fnu), 32, 0.15),
        (lambda x: ops.quantize_nvfp4(x, 0.125), (U8, float8_e4m3fn), 16, 0.11),
    ],
)
def test_quantizing_is_fused_into_the_kernel_before(quantize, dtypes, block, error):
    def program(x):
        return quantize(np.maximum(x, -1))

    x = activations((24, 256))
    (values, scales), best = simulated(program, x)
    assert (values.dtype, scales.dtype, scales.shape) == (*dtypes, (24, 256 // block))
    assert len(best.report.launches) == 1
    expected = program(x)
    assert_same([scales], expected[1:])
    assert np.mean(values.view(U8) != expected[0].view(U8)) < (0.002 if block == 16 else 1e-9)  # at ties
    wanted = np.maximum(x, -1).astype(F32)
    back = ops.dequantize_blocks(values, scales) * (0.125 if block == 16 else 1)
    assert np.linalg.norm(back - wanted) < error * np.linalg.norm(wanted)


@pytest.mark.parametrize(("rounding", "scale", "largest"), [("down", 1, 6), ("up", 2, 8)])
def test_the_scale_of_a_block_is_rounded_as_asked(rounding, scale, largest):
    values, scales = ops.quantize_mxfp4(np.linspace(0, 7.5, 32, dtype=F32), rounding)
    assert (scales.astype(F32).item(), ops.dequantize_blocks(values, scales).max()) == (scale, largest)


@pytest.mark.parametrize("quantize", [ops.quantize_mxfp8, ops.quantize_mxfp4, ops.quantize_nvfp4])
def test_a_block_scaled_product_unpacks_on_the_way_to_the_tensor_cores(quantize):
    def linear(x, x_scales, w, w_scales):
        return ops.dequantize_blocks(x, x_scales, bfloat16) @ ops.dequantize_blocks(w, w_scales, bfloat16).T

    arrays = [*quantize(activations((64, 256))), *quantize(activations((128, 256)))]
    best = pysuper.superoptimize(linear, *arrays, target="rtx4090", measure=False)
    got, counters = best.simulate(*arrays)
    expected = linear(*arrays).astype(F32)
    assert np.linalg.norm(got.astype(F32) - expected) < 0.01 * np.linalg.norm(expected)
    assert sum(each.tensor_flops for each in counters) >= 2 * 64 * 128 * 256


def test_fp4_times_a_float8_scale_is_exact_in_16_bits_so_a_float32_product_takes_them():
    def linear(x, x_scales, w, w_scales):
        return ops.dequantize_blocks(x, x_scales) @ ops.dequantize_blocks(w, w_scales).T

    x, w = (ops.quantize_nvfp4(activations((rows, 512))) for rows in (256, 512))
    got, best = simulated(linear, *x, *w, target="rtx4090")
    assert ".f32.f16.f16.f32" in best.executable.binaries[0].compiled.ptx
    assert np.linalg.norm(got - linear(*x, *w)) < 1e-6 * np.linalg.norm(got)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.quantize_mxfp8(np.ones(48, F32)), "blocks of 32 do not divide"),
        (lambda: ops.quantize_mxfp4(np.ones(32, F32), "nearest"), "'down' or 'up'"),
        (lambda: ops.quantize_nvfp4(np.ones(32, U8)), "expected an array of floats"),
        (lambda: ops.pack_fp4(np.ones(3, F32)), "is not even"),
        (lambda: ops.dequantize_blocks(np.ones(16, U8), np.ones(3, F32)), "do not fit"),
        (lambda: pysuper.trace(lambda x: x * x, np.ones(4, float4_e2m1fn)), "has no arithmetic"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pysuper.Error, match=message):
        call()
