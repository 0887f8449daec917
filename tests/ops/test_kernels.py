"""The operators' kernels, in the executor."""

import numpy as np
import pytest

import pysuper
from pysuper import ops


def simulated(function, *arrays):
    """The output, and the counters of the only launch."""
    output, (counters,) = pysuper.superoptimize(function, *arrays).simulate(*arrays)
    return output, counters


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.3, shape).astype(np.float16) for shape in shapes]


@pytest.mark.parametrize(
    ("block", "layout", "mode", "dtype"),
    [
        (4, "NCHW", "DCR", np.float32),
        (8, "NCHW", "DCR", np.float16),
        (4, "NHWC", "CRD", np.float16),
        (8, "NCHW", "CRD", np.float32),
    ],
)
def test_depth_to_space_is_exact_and_moves_each_byte_once(block, layout, mode, dtype):
    (x,) = normal((1, 64, 8, 8) if layout == "NCHW" else (1, 8, 8, 64))
    x = x.astype(dtype)
    y, counters = simulated(lambda x: ops.depth_to_space(x, block, layout, mode), x)
    np.testing.assert_array_equal(y, ops.depth_to_space(x, block, layout, mode), strict=True)
    assert counters.footprint_bytes == 2 * x.nbytes


@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"stride": 2, "layout": "NHWC"}, {"groups": 2, "dilation": 2}], ids=str
)
def test_a_convolution_runs_on_the_tensor_cores_with_its_epilogue(options):
    def layer(x, w, bias):
        return np.maximum(ops.conv2d(x, w, bias, **options), 0)

    arrays = normal((1, 32, 32, 32), (32, 32 // options.get("groups", 1), 3, 3), 32)
    y, counters = simulated(layer, *arrays)
    np.testing.assert_allclose(y, layer(*arrays), atol=0.01)
    assert counters.tensor_flops > 0


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "parameters", [(0, 0, 2**30, 0), (100, 3, 1879048192, 1), (7, 120, 1431655765, -1), (5, 90, -(2**31), 2)]
)
def test_quantized_relu_agrees_with_its_definition_on_every_value(dtype, parameters):
    before, after, multiplier, shift = parameters
    x, limits = np.arange(256).astype(dtype), np.iinfo(dtype)
    scale = np.float32(multiplier / 2**31 * 2**shift)
    rounded = [round(float(np.float32(max(each - before, 0)) * scale)) + after for each in x.tolist()]
    wanted = np.clip(rounded, limits.min, limits.max).astype(dtype)
    np.testing.assert_array_equal(ops.quantized_relu(x, *parameters), wanted, strict=True)
    np.testing.assert_array_equal(
        simulated(lambda x: ops.quantized_relu(x, *parameters), x)[0], wanted, strict=True
    )


def test_quantized_relu_fuses_into_an_integer_product():
    def layer(x, w):
        sums = ops.dequantize(x.astype(np.int32) @ w.astype(np.int32).T, 2.0**-10)
        return ops.quantized_relu(ops.quantize(sums, 1.0, 4), 4, -128, 2**30, 2)

    x, w = np.random.default_rng(0).integers(-128, 128, (2, 64, 128), np.int8)
    y, counters = simulated(layer, x, w)
    np.testing.assert_array_equal(y, layer(x, w), strict=True)
    assert counters.tensor_flops > 0


def test_attention_under_a_traced_mask_is_one_kernel():
    q, k, v = normal((4, 64, 32), (2, 200, 32), (2, 200, 32))
    mask = np.arange(200) >= 4 * np.arange(64)[:, None]
    y, _ = simulated(ops.attention, q, k, v, mask)
    np.testing.assert_allclose(y, ops.attention(q, k, v, mask), atol=0.002)
    assert not y[:, 50:].any()
