"""Products of FP8 and of packed integers, from plain code to the executor."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper import ops, spec, verify
from pysuper.devices import DEVICES
from pysuper.driver._search import Search

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"


def wide(x):
    return x.astype(np.float32)


def by_rows(x, w, x_scale, w_scale):
    return ((wide(x) * x_scale[:, None]) @ (wide(w) * w_scale[:, None]).T).astype(ml_dtypes.bfloat16)


def by_blocks(x, w, x_scale, w_scale):
    w = wide(w) * np.repeat(np.repeat(w_scale, 128, 0), 128, 1)
    return ((wide(x) * np.repeat(x_scale, 128, 1)) @ w.T).astype(ml_dtypes.bfloat16)


def scaled(function, dtype=E4M3, m=200, n=256, k=512):
    scales = [(m,), (n,)] if function is by_rows else [(m, k // 128), (n // 128, k // 128)]
    return [spec((m, k), dtype), spec((n, k), dtype), *(spec(each, "float32") for each in scales)]


def stage_of(function, examples, target):
    (step,) = Search(pysuper.trace(function, *examples).kn, DEVICES[target]).best().steps
    return step.stage


def products(stage):
    """The unit of each, and how many terms it sums."""
    return [
        (value.unit, np.prod([program.axes[axis].extent for axis in value.over]))
        for launch in stage.launches
        for program in launch.programs
        for value in program.values
        if value.kind == "product"
    ]


def source(best, folder):
    best.export(folder, "kernel")
    text = (folder / "kernel.cu").read_text()
    return text[text.index("__global__") :]


@pytest.mark.parametrize(
    ("function", "dtype", "target", "instruction"),
    [
        (by_rows, E4M3, "h100", "wgmma_float8_e4m3fn"),
        (by_blocks, E4M3, "h100", "wgmma_float8_e4m3fn"),
        (by_blocks, E5M2, "h100", "wgmma_float8_e5m2"),
        (by_blocks, E4M3, "l4", "mma<ps::e4m3>"),
        (by_rows, E5M2, "l4", "mma<ps::e5m2>"),
        (by_blocks, E4M3, "a100", "mma<ps::f16>"),
    ],
)
def test_scaled_float8_runs_on_the_narrowest_tensor_cores(function, dtype, target, instruction, tmp_path):
    examples = scaled(function, dtype, m=600, n=768)
    best = optimized(function, *examples, target=target)
    assert instruction in source(best, tmp_path)
    assert_agrees(best, function, *drawn(examples))


@pytest.mark.parametrize(
    ("first", "second", "target", "instruction"),
    [
        (E4M3, E5M2, "l4", r"mma<ps::e.m., ps::e.m.>"),
        (E5M2, E4M3, "rtx5090", r"mma<ps::e.m., ps::e.m.>"),
        (E5M2, E4M3, "h100", r"wgmma_float8_\w+_by_float8"),
        (E4M3, E5M2, "b200", r"tcgen05_mma<ps::e.m., ps::e.m."),
    ],
)
def test_each_float8_operand_keeps_its_own_format(first, second, target, instruction, tmp_path):
    x, w, *scales = scaled(by_rows, m=600, n=768, k=480)
    examples = [spec(x.shape, first), spec(w.shape, second), *scales]
    best = optimized(by_rows, *examples, target=target)
    assert re.search(instruction, source(best, tmp_path)) and not best.report.rejections
    assert_agrees(best, by_rows, *drawn(examples))


def test_a_tall_tile_sums_its_runs_a_band_at_a_time(tmp_path):
    best = optimized(by_blocks, *scaled(by_blocks, m=2048, n=4096, k=4096), target="h100")
    assert source(best, tmp_path).count("ps::commit_wgmmas") == 2
    assert best.report.microseconds > best.report.limit.microseconds


@pytest.mark.parametrize(("depth", "run"), [(128, 128), (4096, 128), (2880, 96), (4000, 32)])
def test_the_short_accumulator_takes_at_most_128_terms(depth, run):
    assert products(stage_of(by_rows, scaled(by_rows, m=4096, n=4096, k=depth), "l4")) == [(E4M3, run)]


def test_a_float32_result_avoids_the_short_accumulator():
    def product(x, w, scale):
        return (wide(x) * scale) @ wide(w).T

    examples = [spec((2048, 4096), E4M3), spec((2048, 4096), E4M3), spec((2048, 1), "float32")]
    assert products(stage_of(product, examples, "h100")) == [("float16", 4096)]


@pytest.mark.parametrize(("stored", "result"), [(E4M3, "float32"), ("float16", "float16")])
def test_the_verifier_knows_what_the_float8_unit_loses(stored, result):
    def product(x, w):
        return (wide(x) @ wide(w).T).astype(result)

    def on_float8(program):
        values = [replace(each, unit=E4M3) if each.kind == "product" else each for each in program.values]
        return program.replace(values=values)

    stage = stage_of(product, [spec((64, 512), stored)] * 2, "l4")
    verify.check_stage(stage)
    launches = [replace(each, programs=tuple(map(on_float8, each.programs))) for each in stage.launches]
    with pytest.raises(verify.Rejected, match=r"relative error|not finite"):
        verify.check_stage(replace(stage, launches=tuple(launches)))


def fields(packed, bits=4):
    shifts = np.arange(0, 8 * packed.dtype.itemsize, bits, dtype=packed.dtype)
    return ((packed[..., None] >> shifts) & (2**bits - 1)).reshape(len(packed), -1)


def side_by_side(*halves):
    return np.stack(halves, -1).reshape(len(halves[0]), -1)


UNPACKINGS = {
    "words": ("int32", 8, lambda packed: fields(packed) - 8),
    "two bits": ("uint16", 8, lambda packed: fields(packed, 2)),
    "signed": ("uint8", 2, ops.unpack_int4),
    "stacked": ("uint8", 2, lambda packed: side_by_side(packed & 15, packed >> 4)),
    "sign extended": ("int8", 2, lambda packed: side_by_side(packed << 4 >> 4, packed >> 4)),
    "wrapping": ("uint8", 2, lambda packed: fields(packed) - np.uint8(8)),
}


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [("words", "float16"), ("stacked", "float16"), *((each, "bfloat16") for each in UNPACKINGS)],
)
def test_packed_weights_are_unpacked_exactly_and_in_pairs(spelling, dtype, tmp_path):
    stored, count, unpack = UNPACKINGS[spelling]

    def linear(x, packed):
        return x @ unpack(packed).astype(x.dtype).T

    x = np.eye(128, dtype=np.float32).astype(dtype)
    packed = np.random.default_rng(0).integers(
        0, 256, (72, 128 // count * np.dtype(stored).itemsize), np.uint8
    )
    best = optimized(linear, x, packed := packed.view(stored))
    assert ("of_fields" in source(best, tmp_path)) == (spelling != "wrapping")
    np.testing.assert_array_equal(best.simulate(x, packed)[0].astype(int), unpack(packed).T)


def grouped(x, packed, zero, scale):
    return x @ ((fields(packed) - np.repeat(zero, 64, 1)).astype(x.dtype) * np.repeat(scale, 64, 1)).T


def packed_across(x, packed, zero, scale):
    return x @ ((fields(packed) - np.repeat(zero, 64, 0)).astype(x.dtype) * np.repeat(scale, 64, 0))


def widened_first(x, packed, zero, scale):
    return (wide(x) @ (wide(fields(packed) - 8) * np.repeat(wide(scale), 64, 1)).T).astype(x.dtype)


@pytest.mark.parametrize("function", [grouped, packed_across, widened_first])
def test_int4_with_groups_stays_in_pairs_on_the_tensor_cores(function, tmp_path):
    shapes = [(448, 32), (7, 256)] if function is packed_across else [(256, 56), (256, 7)]
    rng = np.random.default_rng(0)
    x, scale = (rng.standard_normal(each).astype(np.float16) for each in [(13, 448), shapes[1]])
    packed = rng.integers(-(2**31), 2**31, shapes[0], np.int32)
    arrays = [x, packed, rng.integers(0, 16, shapes[1], np.uint8), scale]
    best = optimized(function, *arrays)
    assert "of_fields" in source(best, tmp_path)
    assert assert_agrees(best, function, *arrays)[0].tensor_flops
