"""`.view(dtype)` gives NumPy's bytes, in the graph and in the kernels."""

import numpy as np
import pytest
from serving.agreement import optimized

import pysuper
from pysuper.ir.specs import E5M2, FLOAT8, numpy_dtype

NARROW = ["float16", "bfloat16", FLOAT8, E5M2]


def every_pattern(name):
    bits = 8 * numpy_dtype(name).itemsize
    if bits < 32:
        return np.arange(2**bits).astype(f"uint{bits}")
    edges = [0, 1, 0x7F800000, 0x7F7FFFFF, 0x80000000, 0x807FFFFF, 0xFF800000, 0x7FC00000]
    return np.array([*edges, *np.random.default_rng(0).integers(0, 2**32, 1016)], np.uint32)


@pytest.mark.parametrize("name", [*NARROW, "float32"])
def test_every_pattern_of_bits_is_its_float_and_back(name):
    def function(bits, floats):
        return bits.view(floats.dtype).astype(np.float32), floats.view(f"int{8 * bits.itemsize}")

    bits = every_pattern(name)
    floats = bits.view(numpy_dtype(name))
    with np.errstate(invalid="ignore"):
        values, signed = function(bits, floats)
    is_number = ~np.isnan(values)
    best = optimized(function, bits, floats)
    for got in pysuper.trace(function, bits, floats).evaluate(bits, floats), best.simulate(bits, floats)[0]:
        np.testing.assert_array_equal(got[0], values)
        np.testing.assert_array_equal(np.signbit(got[0])[is_number], np.signbit(values)[is_number])
        np.testing.assert_array_equal(got[1][is_number], signed[is_number], strict=True)
        assert np.isnan(got[1].view(floats.dtype)[~is_number].astype(np.float32)).all()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int32", "uint8"),
        ("uint8", "int64"),
        ("int8", "float16"),
        ("float32", "bfloat16"),
        ("float16", "uint32"),
        ("bfloat16", "float16"),
        ("bool", "int16"),
    ],
)
def test_another_width_changes_the_last_axis(source, target):
    x = np.random.default_rng(0).integers(0, 100, (3, 16)).astype(numpy_dtype(source))
    graph = pysuper.trace(lambda x: x.view(numpy_dtype(target)), x)
    wanted = x.view(numpy_dtype(target))
    assert (graph.outputs[0].shape, graph.outputs[0].dtype) == (wanted.shape, target)
    np.testing.assert_array_equal(graph.evaluate(x), wanted.astype(graph.evaluate(x).dtype))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_a_computed_float_is_rounded_to_its_dtype_first(name):
    def function(x, y):
        return (x * y).view(f"uint{8 * x.itemsize}") >> 1

    x, y = np.random.default_rng(0).standard_normal((2, 500)).astype(numpy_dtype(name))
    np.testing.assert_array_equal(optimized(function, x, y).simulate(x, y)[0], function(x, y))


def test_a_scale_that_is_kept_as_bytes_beside_its_weights():
    def function(x, blocks):
        weights = blocks[..., 2:].view(np.int8) * blocks[..., :2].view(np.float16)
        return x @ weights.reshape(len(blocks), -1).T

    rng = np.random.default_rng(0)
    x, blocks = rng.standard_normal((8, 128)).astype(np.float16), rng.integers(0, 256, (32, 4, 34), np.uint8)
    blocks[..., :2] = rng.uniform(0, 0.01, (32, 4, 1)).astype(np.float16).view(np.uint8)
    got = optimized(function, x, blocks).simulate(x, blocks)[0]
    np.testing.assert_allclose(got, function(x.astype(np.float64), blocks), atol=0.02)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [((4, 3), "float32", "does not divide"), ((), "uint8", "rank 0"), ((4,), "float64", "cannot be viewed")],
)
def test_what_cannot_be_viewed_is_named(shape, dtype, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(lambda x: x.view(dtype), pysuper.spec(shape, "int16"))
