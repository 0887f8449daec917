"""The device's spelling of each operator gives NumPy's values, at the edges too."""

import numpy as np
import pytest
import scipy.special
from codegen.blocks import Block, run, wide

import pysuper
from pysuper.ir._core import operators
from pysuper.ir.reference import function_of
from pysuper.ir.specs import FROM_BITS, TO_BITS, numpy_dtype

UFUNCS = vars(np) | vars(scipy.special)
REALS = [0, 1e-20, 3e-4, 0.009, 0.5, 0.995, 1, 1.004, 2.5, 3, 11, 1e3, np.inf]
TYPED = (
    "select",
    "cast",
    *TO_BITS,
    *FROM_BITS,
)  # tests/frontend/test_bit_casts.py runs the last on the device
PLAIN = [each for each in operators().values() if each.name not in TYPED]


def applied(ops, a, b, dtype):
    """Each operator on every pair, from the kernel."""
    block = Block(warps=1)
    i, j = block.grid("i", len(a)), block.grid("j", len(b), 32)
    args, results = (block.load(a, i), block.load(b, j)), {}
    for op in ops:
        value = block.map(op.name, *args[: op.arity])
        results[op] = block.store(value, "bool" if op.predicate else dtype, i, j)
    run(block)
    return results


def expected(op, a, b):
    with np.errstate(all="ignore"):
        function = function_of(op.name)
        return np.broadcast_to(function(*(a[:, None], b)[: op.arity]), (len(a), len(b)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3), ("bfloat16", 8e-3)])
def test_real_operators(dtype, tolerance):
    values = np.array([*REALS, *np.negative(REALS), np.nan]).astype(numpy_dtype(dtype))
    ops = [each for each in PLAIN if each.cuda_real]
    for op, got in applied(ops, values, values.copy(), dtype).items():
        with np.errstate(over="ignore"):
            want = expected(op, wide(values), wide(values)).astype(got.dtype)
        floor = 1e-7 if dtype == "float16" else 1e-37
        np.testing.assert_allclose(wide(got), wide(want), rtol=tolerance, atol=floor, err_msg=op.name)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_operators(dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 7, 8, 31, 64, 100, -1, -2, -7]).astype(dtype)
    values = np.concatenate([small, np.array([limits.min, limits.max], dtype)])
    for op, got in applied(
        [each for each in PLAIN if each.cuda_integer], values, values.copy(), dtype
    ).items():
        np.testing.assert_array_equal(got, expected(op, values, values), err_msg=op.name)


@pytest.mark.parametrize("name", [op.name for op in PLAIN if not op.cuda_integer and op.name in UFUNCS])
def test_the_ufunc_of_an_operators_name_becomes_that_operator(name):
    ufunc = UFUNCS[name]
    arrays = [np.linspace(0.25, 3, 40, dtype=np.float32) + each for each in range(operators()[name].arity)]
    graph = pysuper.trace(lambda *given: ufunc(*given), *arrays)
    assert f'"{name}"' in graph.to_json()
    np.testing.assert_allclose(graph.evaluate(*arrays), ufunc(*arrays), rtol=1e-6)


def test_sine_and_cosine_of_any_float():
    angles = (np.geomspace(1e-3, 3e38, 500) * np.resize([1, -1], 500)).astype(np.float32)
    for op, got in applied([operators()["sin"], operators()["cos"]], angles, angles[:1], "float32").items():
        np.testing.assert_allclose(got, expected(op, wide(angles), angles[:1]), atol=3e-7)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("byte", ["int8", "uint8"])
def test_every_byte_reaches_the_tensor_cores_exactly(byte, half):
    weights, ones = np.arange(256).astype(byte).reshape(16, 16), np.eye(16).astype(numpy_dtype(half))
    block = Block(warps=1)
    m, n, k = (block.whole(name, 16) for name in "mnk")
    product = block.dot(
        block.cast(block.load(weights, m, k), "float32"), block.load(ones, n, k), k, unit=half
    )
    out = block.store(product, "float32", m, n)
    assert "cvt.rn" not in run(block).ptx
    np.testing.assert_array_equal(out, weights)


@pytest.mark.parametrize("op", ["max", "min"])
def test_nan_passes_through_a_reduction_from_any_place(op):
    x = np.ones((300, 300), np.float16)
    np.fill_diagonal(x[:-1], np.nan)
    block = Block()
    m, k = block.grid("m", 300, 2), block.loop("k", 300, 128)
    out = block.store(block.reduce(op, block.load(x, m, k), k), "float16", m)
    run(block)
    assert np.isnan(out[:-1]).all() and out[-1] == 1


def test_a_compared_value_has_the_same_bits_in_two_loops():
    x = np.random.default_rng(0).standard_normal((16, 700)).astype(np.float16)
    block = Block()
    m, first, second = block.grid("m", 16), block.loop("k", 700, 256), block.loop("l", 700, 128)
    here, there = (block.map("exp", block.load(x, m, k) / 3.0 * 1.7) + 0.1 for k in (first, second))
    is_peak = block.map("eq", there, block.reduce("max", here, first))
    out = block.store(block.reduce("add", block.cast(is_peak, "int32"), second), "int32", m)
    run(block)
    np.testing.assert_array_equal(out, (x == x.max(1, keepdims=True)).sum(1))
