"""MXFP8, MXFP4 and NVFP4 products reach the block-scaled instructions, however they are spelled."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

import pysuper
from pysuper import ops
from pysuper.devices import DEVICES

F32 = np.float32
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], F32)
# So few SMs that small products are bound by the tensor cores.
TARGETS = {
    name: replace(DEVICES[name], sms=2, tensor_tflops=DEVICES[name].tensor_tflops / 80, float32_tflops=1)
    for name in ("b200", "rtx5090", "a100")
}
TARGETS |= {
    "b300": replace(TARGETS["b200"], capability=103),
    "sm_121": replace(TARGETS["rtx5090"], capability=121),
}
rng = np.random.default_rng(0)


def codes(*shape):
    return rng.integers(0, 256, shape).astype(np.uint8)


def signed_scales(*shape):
    return rng.uniform(-2, 2, shape).astype(float8_e4m3fn)


def exponents(*shape):
    return rng.integers(124, 130, shape).astype(np.uint8)


def by_table(packed):
    table = np.array(FP4, like=packed)
    return np.stack([table[packed & 15], table[packed >> 4]], -1).reshape(len(packed), -1)


def by_sign_and_size(packed):
    wide = packed.astype(np.int32)
    fields = np.stack([wide & 15, wide >> 4 & 15], -1).reshape(len(packed), -1)
    return np.array(FP4[:8], like=packed)[fields & 7] * np.where(fields & 8, -1, 1).astype(F32)


def by_table_of_pairs(packed):
    return np.array(by_table(np.arange(256, dtype=np.uint8)[:, None]), like=packed)[packed].reshape(
        len(packed), -1
    )


def high_half_first(packed):
    return by_table(packed >> 4 | packed << 4)


def nvfp4(unpack):
    return lambda x, s: unpack(x) * np.repeat(s.astype(F32), 16, 1)


def with_exponents(x, s):
    return np.ldexp(by_table(x), np.repeat(s.astype(np.int32) - 127, 32, 1))


def fp4_operand(scales, block):
    return lambda rows, depth: [codes(rows, depth // 2), scales(rows, depth // block)]


def powers(*shape):
    return exponents(*shape).view(float8_e8m0fnu)


def fp8_operand(rows, depth):
    dtype = float8_e4m3fn if rows == 256 else float8_e5m2
    return [rng.standard_normal((rows, depth)).astype(dtype), powers(rows, depth // 32)]


SPELLINGS = {
    "nvfp4 by table": (nvfp4(by_table), fp4_operand(signed_scales, 16), "mxf4nvf4"),
    "nvfp4 by sign and size": (nvfp4(by_sign_and_size), fp4_operand(signed_scales, 16), "mxf4nvf4"),
    "nvfp4 by pairs": (nvfp4(by_table_of_pairs), fp4_operand(signed_scales, 16), "mxf4nvf4"),
    "nvfp4 high half first": (nvfp4(high_half_first), fp4_operand(signed_scales, 16), "mxf4nvf4"),
    "mxfp4 by ldexp": (with_exponents, fp4_operand(exponents, 32), "mxf4"),
    "mxfp4 by ops": (ops.dequantize_blocks, fp4_operand(powers, 32), "mxf4"),
    "mxfp8 by ops": (ops.dequantize_blocks, fp8_operand, "mxf8f6f4"),
}


def checked(function, arrays, target, tolerance=2e-5):
    best = pysuper.superoptimize(function, *arrays, target=TARGETS[target], cache=False)
    got, wanted = best.simulate(*arrays)[0].astype(F32), function(*arrays).astype(F32)
    assert np.linalg.norm(got - wanted) < tolerance * np.linalg.norm(wanted)
    assert not best.report.rejections
    return "".join(each.compiled.ptx for each in best.executable.binaries)


def product_of(dequantize):
    return lambda x, s, w, t: dequantize(x, s) @ dequantize(w, t).T


@pytest.mark.parametrize(
    ("spelling", "target"),
    [
        *((each, "b200") for each in ("nvfp4 by table", "mxfp4 by ldexp", "mxfp8 by ops")),
        *((each, "rtx5090") for each in ("nvfp4 by sign and size", "mxfp4 by ops", "mxfp8 by ops")),
        ("nvfp4 by pairs", "b200"),
        ("nvfp4 high half first", "b300"),
        ("mxfp4 by ops", "sm_121"),
    ],
)
def test_each_spelling_reaches_its_instruction(spelling, target):
    dequantize, operand, kind = SPELLINGS[spelling]
    ptx = checked(product_of(dequantize), [*operand(256, 1024), *operand(512, 1024)], target)
    assert f"kind::{kind}" in ptx


@pytest.mark.parametrize("target", ["b200", "rtx5090"])
def test_edges_and_a_tensor_s_scale(target):
    dequantize, operand, kind = SPELLINGS["nvfp4 by table"]

    def scaled(x, s, w, t, scale):
        return dequantize(x, s) * scale @ dequantize(w, t).T

    arrays = [*operand(200, 864), *operand(232, 864), np.array(0.03, F32)]
    assert f"kind::{kind}" in checked(scaled, arrays, target)


@pytest.mark.parametrize("target", ["b200", "rtx5090"])
def test_two_products_share_an_operand_whose_scales_have_signs(target):
    dequantize, operand, kind = SPELLINGS["nvfp4 by table"]

    def gated(x, s, a, t, b, u):
        rows = dequantize(x, s)
        return np.maximum(rows @ dequantize(a, t).T, 0) * (rows @ dequantize(b, u).T)

    ptx = checked(gated, [*operand(256, 512), *operand(256, 512), *operand(256, 512)], target)
    assert f"kind::{kind}" in ptx and ptx.count(".entry") == 1


@pytest.mark.parametrize(("rows", "columns"), [(20, 32), (150, 160)])
def test_tensor_memory_takes_a_short_chunk_of_scales(rows, columns):
    dequantize, operand, kind = SPELLINGS["nvfp4 by table"]
    arrays = [*operand(rows, 1024), *operand(512, 1024)]
    best = pysuper.superoptimize(product_of(dequantize), *arrays, target=TARGETS["b200"], cache=False)
    got, (counters,) = best.simulate(*arrays)
    wanted = product_of(dequantize)(*arrays)
    assert np.linalg.norm(got - wanted) < 2e-5 * np.linalg.norm(wanted) and not best.report.rejections
    assert kind in best.executable.binaries[0].compiled.ptx
    assert counters.tensor_flops == 2 * columns * 512 * 1024


def test_another_order_of_the_halves_is_not_taken_for_the_format_s():
    _, operand, _ = SPELLINGS["nvfp4 by table"]

    def crossed(x, s, w, t):
        return nvfp4(by_table)(x, s) @ nvfp4(high_half_first)(w, t).T

    assert "block_scale" not in checked(crossed, [*operand(128, 256), *operand(128, 256)], "rtx5090")


def test_an_older_gpu_unpacks_a_float32_table_on_the_way_to_16_bit_products():
    dequantize, operand, _ = SPELLINGS["nvfp4 by table"]
    ptx = checked(product_of(dequantize), [*operand(16, 512), *operand(256, 512)], "a100")
    assert re.search(r"mma\S*\.f32\.b?f16", ptx) and ptx.count(".entry") == 1


@pytest.mark.parametrize("spelling", ["nvfp4 by table", "mxfp4 by ldexp"])
def test_an_older_gpu_unpacks_a_large_product_s_operands_once_and_exactly(spelling):
    dequantize, operand, _ = SPELLINGS[spelling]
    ptx = checked(product_of(dequantize), [*operand(512, 256), *operand(768, 256)], "a100")
    assert ".f32.bf16.bf16.f32" in ptx and ptx.count(".entry") > 1


def test_activations_are_quantized_by_the_kernel_before():
    def layer(x, w, t):
        values, scales = ops.quantize_mxfp4(np.maximum(x, -1))
        return ops.dequantize_blocks(values, scales) @ ops.dequantize_blocks(w, t).T

    arrays = [rng.standard_normal((256, 1024)).astype(bfloat16), *fp4_operand(powers, 32)(512, 1024)]
    ptx = checked(layer, arrays, "b200")
    assert "kind::mxf4" in ptx and ptx.count(".entry") == 2


def test_the_tiled_scales_of_scaled_mm_are_stored_in_rows_first():
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Module):
        def forward(self, x, s, w, t):
            x, w = (each.view(torch.float4_e2m1fn_x2) for each in (x, w))
            return torch._scaled_mm(x, w.t(), s, t, out_dtype=torch.bfloat16)

    def tiled(scales):
        tiles = scales.view(np.uint8).reshape(-1, 4, 32, scales.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4)
        return torch.from_numpy(tiles.flatten()).view(torch.float8_e4m3fn)

    dequantize, operand, kind = SPELLINGS["nvfp4 by table"]
    x, s, w, t = *operand(256, 1024), *operand(512, 1024)
    s, t = abs(s), abs(t)
    tensors = (torch.from_numpy(x), tiled(s), torch.from_numpy(w), tiled(t))
    best = pysuper.superoptimize(Layer(), *tensors, target=TARGETS["b200"], cache=False)
    assert f"kind::{kind}" in best.executable.binaries[-1].compiled.ptx
    got, wanted = best.simulate(*tensors)[0].float().numpy(), product_of(dequantize)(x, s, w, t)
    assert np.linalg.norm(got - wanted) < 1e-2 * np.linalg.norm(wanted)
