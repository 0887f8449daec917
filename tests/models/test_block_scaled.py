"""FP4 and block scales in PyTorch's and ONNX's programs."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e8m0fnu

import pysuper
from pysuper import ops

torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")

from models.test_backend import compiled  # noqa: E402
from models.test_onnx_edges import model_of  # noqa: E402

from pysuper.frontend.onnx import graph_of  # noqa: E402
from pysuper.runtime.kinds import to_torch  # noqa: E402

F32 = np.float32
pytestmark = pytest.mark.usefixtures("results")


def swizzled(scales):
    """cuBLAS's layout, from its formula for an element's place."""
    rows, columns = np.indices(scales.shape)
    across = -(-scales.shape[1] // 4)
    places = (rows // 128 * across + columns // 4) * 512 + rows % 32 * 16 + rows % 128 // 32 * 4 + columns % 4
    flat = np.ones(-(-len(scales) // 128) * across * 512, scales.dtype)
    flat[places] = scales
    return to_torch(flat)


def operands(quantize):
    """As torch._scaled_mm takes them, and their product."""
    x, w = (quantize(np.random.default_rng(rows).normal(size=(rows, 192)).astype(F32)) for rows in (48, 160))
    a, b = (to_torch(values) for values, _ in (x, w))
    a, b = (each.view(torch.float4_e2m1fn_x2) if each.dtype == torch.uint8 else each for each in (a, b))
    return (a, b, swizzled(x[1]), swizzled(w[1])), ops.dequantize_blocks(*x) @ ops.dequantize_blocks(*w).T


def assert_near(got, expected):
    assert np.linalg.norm(got.float().numpy() - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize("quantize", [ops.quantize_mxfp8, ops.quantize_nvfp4])
def test_scaled_mm_takes_swizzled_block_scales(quantize):
    def linear(a, b, a_scales, b_scales):
        return torch._scaled_mm(a, b.t(), a_scales, b_scales, out_dtype=torch.bfloat16)

    given, expected = operands(quantize)
    assert_near(compiled(linear, fallback=False)(*given), expected)


def test_a_module_takes_pairs_of_fp4_as_arguments_and_as_weights():
    (a, b, a_scales, b_scales), expected = operands(ops.quantize_nvfp4)

    class Linear(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", b)
            self.register_buffer("scales", b_scales)

        def forward(self, x, scales):
            return torch._scaled_mm(x, self.weight.t(), scales, self.scales, out_dtype=torch.bfloat16)

    assert_near(pysuper.superoptimize(Linear(), a, a_scales).simulate(a, a_scales)[0], expected)


def test_scaled_mm_takes_two_levels_of_scales():
    functional = torch.nn.functional
    recipe = [functional.ScalingType.BlockWise1x16, functional.ScalingType.TensorWise]
    swizzle = [functional.SwizzleType.SWIZZLE_32_4_4, functional.SwizzleType.NO_SWIZZLE]

    def linear(a, b, a_scales, b_scales, whole):
        return functional.scaled_mm(
            a, b.t(), [a_scales, whole], recipe, [b_scales, whole], recipe, swizzle, swizzle
        )

    given, expected = operands(ops.quantize_nvfp4)
    assert_near(compiled(linear, fallback=False)(*given, torch.tensor([3.0])), 9 * expected)


@pytest.mark.parametrize("shapes", [[(), ()], [(32, 1), (1, 256)], [(32, 2), (2, 2)]])
def test_scaled_mm_takes_float32_scales_of_tensors_rows_and_tiles(shapes):
    def linear(a, b, a_scales, b_scales, bias):
        return torch._scaled_mm(a, b.t(), a_scales, b_scales, bias, out_dtype=torch.bfloat16)

    a, b = (torch.randn(rows, 256).to(torch.float8_e4m3fn) for rows in (32, 256))
    scales, bias = [torch.rand(shape) + 0.5 for shape in shapes], torch.randn(256).bfloat16()
    left, right = (
        x.float().numpy() * np.kron(each, np.ones(np.array(x.shape) // (each.shape or 1)))
        for x, each in zip((a, b.t()), scales, strict=True)
    )
    assert_near(compiled(linear, fallback=False)(a, b, *scales, bias), left @ right + bias.float().numpy())


def test_torch_keeps_its_own_rounding_and_its_pairs():
    def function(x, bits):
        return x.to(torch.float8_e8m0fnu), (bits ^ 8).view(torch.float4_e2m1fn_x2)

    x = torch.tensor([0, -3, 1.49, 1.5, 2.0**-127, 1.01 * 2.0**-127, 3e38, torch.nan])
    given = x, torch.arange(8, dtype=torch.uint8)
    for got, expected in zip(compiled(function, fallback=False)(*given), function(*given), strict=True):
        assert (got.dtype, got.view(torch.uint8).tolist()) == (
            expected.dtype,
            expected.view(torch.uint8).tolist(),
        )


def run_onnx(kind, x, constants, **attributes):
    model = model_of(kind, x, constants, attributes)
    model.opset_import[0].version, model.ir_version = 24, 12
    return pysuper.superoptimize(graph_of(model, "edge", {})).simulate(x)[0]


@pytest.mark.parametrize("scale_dtype", [F32, float8_e8m0fnu])
def test_onnx_quantizes_blocks_to_fp4_and_back(scale_dtype):
    x, scales = np.linspace(-9, 9, 64, dtype=F32).reshape(4, 16), np.array([[1, 0.5]] * 4, scale_dtype)
    spread = scales.astype(F32).repeat(8, 1)
    types = onnx.TensorProto
    values = run_onnx("QuantizeLinear", x, [scales], block_size=8, output_dtype=types.FLOAT4E2M1)
    np.testing.assert_array_equal(values, (x / spread).astype(float4_e2m1fn), strict=True)
    back = run_onnx("DequantizeLinear", values, [scales], block_size=8, output_dtype=types.FLOAT)
    np.testing.assert_array_equal(back, values.astype(F32) * spread, strict=True)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_onnx_rounds_a_scale_as_asked(mode):
    x = np.array([0, 1, 1.25, 1.5, 3.5, 0.3, 3e38], F32)
    got = run_onnx("Cast", x, [], to=onnx.TensorProto.FLOAT8E8M0, round_mode=mode)
    np.testing.assert_array_equal(got, onnx.numpy_helper.to_float8e8m0(x, round_mode=mode), strict=True)
