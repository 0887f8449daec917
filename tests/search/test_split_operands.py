"""Float32 products on the tensor cores, as 3xTF32."""

import numpy as np
import pytest
from codegen import kernels
from codegen.blocks import Block, normal, wide
from search.proposing import programs, single, start, weights

import pysuper
from pysuper import codegen
from pysuper.devices import DEVICES
from pysuper.ir.plan import Launch
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

EPSILON, LARGEST = np.finfo(np.float32).eps, np.finfo(np.float32).max


def units(plan):
    return {value.unit for program in programs(plan) for value in program.values if value.kind == "product"}


def multiplied(x, w, unit="3xtf32", target="a100"):
    """x @ w.T by one warp."""
    block = Block(warps=1)
    m, n, k = block.grid("m", len(x), 16), block.grid("n", len(w), 16), block.loop("k", x.shape[1], 32)
    block.store(block.dot(block.load(x, m, k), block.load(w, n, k), k, unit=unit), "float32", m, n)
    kernel = codegen.generate(Launch((block.graph(),)), "kernel", DEVICES[target])
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    out = np.zeros((len(x), len(w)), np.float32)
    simulator.launch(kernel, ptx, [x, w, out])
    return out


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize(
    ("target", "rows", "unit"),
    [
        ("a100", 4096, "3xtf32"),
        ("h100", 4096, "3xtf32"),
        ("rtx4090", 4096, "scalar"),  # its multiply-adds are as fast as one TF32 product
        ("a100", 2, "scalar"),
    ],
)
def test_the_unit_of_a_float32_product_follows_its_cost(target, rows, unit):
    plan = start(lambda x, w: x @ w, single(rows, 4096), single(4096, 4096), target=target).best()
    assert units(plan) == {unit}


def test_multiply_adds_follow_a_refusal():
    search = start(lambda x, w: x @ w, single(1024, 1024), single(1024, 1024))
    search.reject(search.best().steps[0].stage, "algebra")
    assert units(search.best()) == {"scalar"}


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_long_positive_sum_is_as_accurate_as_by_multiply_adds(scale):
    x, w = np.abs(normal((16, 4096), "float32", scale)), np.abs(normal((16, 4096), "float32", seed=1))
    want = wide(x) @ wide(w).T
    in_order = np.cumsum(x[:, None] * w, -1, np.float32)[..., -1]
    assert error(multiplied(x, w), want) < min(4 * EPSILON, error(in_order, want))


@pytest.mark.parametrize("unit", ["tf32", "float16"])
def test_a_sum_that_stays_in_the_tensor_cores_is_truncated(unit):
    x, w = (np.abs(normal((16, 4096), seed=seed)) for seed in (0, 1))
    want = wide(x) @ wide(w).T
    assert np.all((want - multiplied(x, w, unit)) / want > 20 * EPSILON)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_infinities_and_extremes_come_out_as_in_numpy(target):
    x, w = normal((16, 32), "float32"), normal((16, 32), "float32", 0.1, seed=1)
    x[:6, 0] = [np.inf, -np.inf, np.nan, LARGEST, -LARGEST, 0]
    w[:5, 0] = [1, 0, -0.5, np.inf, np.nan]  # the first three have no low half
    with np.errstate(all="ignore"):
        want = (wide(x)[:, None] * wide(w)).sum(-1)
    # The product of the low halves, which is left out, is up to 8 epsilons of a term.
    np.testing.assert_allclose(multiplied(x, w, target=target), want, rtol=12 * EPSILON, atol=1e-6)


def test_small_integers_multiply_exactly():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-most, most, (16, 32)).astype(np.float32) for most in (2**16, 8))
    np.testing.assert_array_equal(multiplied(x, w), wide(x) @ wide(w).T)


def test_a_gpu_that_gains_nothing_refuses_it():
    block, *_ = kernels.product(dtype="float32", unit="3xtf32", tiles=(32, 32, 32))
    program = codegen._methods.with_methods([block.graph()], DEVICES["a100"], ())[0]
    with pytest.raises(codegen.Unsupported, match="does not fit mma"):
        codegen.generate(Launch((program,)), "kernel", DEVICES["rtx4090"])


def test_attention_keeps_the_digits_of_float32():
    def attention(q, k, v):
        return weights(q @ k.mT / 8) @ v

    inputs = [normal((8, 200, 40), "float32", seed=seed) for seed in range(3)]
    best = pysuper.superoptimize(attention, *inputs, target="a100", cache=False)
    assert "high and low TF32 halves" in str(best.report) and not best.report.rejections
    assert error(best.simulate(*inputs)[0], attention(*map(wide, inputs))) < 4 * EPSILON
