"""Each operator, on plain arrays and traced, against PyTorch's or against its definition."""

import itertools
from functools import partial

import numpy as np
import pytest

import pysuper
from pysuper import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_matches(function, expected, *arrays):
    wanted = expected(*map(torch.from_numpy, arrays)).numpy()
    graph = pysuper.trace(function, *arrays)
    np.testing.assert_allclose(function(*arrays), wanted, rtol=1e-4, atol=1e-5, strict=True)
    np.testing.assert_allclose(graph.evaluate(*arrays), wanted, rtol=1e-4, atol=1e-5)
    assert graph.outputs[0].dtype == wanted.dtype.name


def channels_last(function):
    return lambda x, *rest: function(x.transpose(0, 2, 3, 1), *rest, layout="NHWC").transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("function", "expected", "shapes"),
    [
        (ops.silu, F.silu, [(3, 5)]),
        (ops.gelu, F.gelu, [(3, 5)]),
        (partial(ops.gelu, approximate="tanh"), partial(F.gelu, approximate="tanh"), [(3, 5)]),
        (partial(ops.softmax, axis=0), partial(F.softmax, dim=0), [(3, 5)]),
        (ops.softmax, partial(F.softmax, dim=-1), [(3, 0)]),
        (ops.rms_norm, lambda x, w: F.rms_norm(x, (5,), w, 1e-6), [(3, 5), (5,)]),
        (ops.layer_norm, lambda x, w, b: F.layer_norm(x, (5,), w, b), [(3, 5), (5,), (5,)]),
        (partial(ops.layer_norm, axis=[1, 2]), lambda x: F.layer_norm(x, (3, 5)), [(2, 3, 5)]),
    ],
)
def test_activations_and_norms(function, expected, shapes):
    assert_matches(function, expected, *normal(*shapes))


def test_plain_halves_do_not_overflow_inside():
    x = np.array([24000, 0, 0, 0], np.float16)
    np.testing.assert_array_equal(ops.rms_norm(x), np.array([2, 0, 0, 0], np.float16), strict=True)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_shared_heads(causal):
    assert_matches(
        partial(ops.attention, causal=causal, scale=0.3),
        partial(F.scaled_dot_product_attention, is_causal=causal, scale=0.3, enable_gqa=True),
        *normal((2, 6, 4, 8), (2, 2, 7, 8), (2, 2, 7, 3)),
    )


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("constant", [False, True])
def test_a_query_that_sees_nothing_gives_zeros(additive, constant):
    mask = np.tri(4, 7, -1, bool)
    if additive:
        mask = np.where(mask, 0, -np.inf).astype(np.float32)
    arrays = normal((2, 4, 8), (2, 7, 8), (2, 7, 3))
    if constant:
        expected = partial(F.scaled_dot_product_attention, attn_mask=torch.from_numpy(mask))
        assert_matches(partial(ops.attention, mask=mask), expected, *arrays)
    else:
        assert_matches(ops.attention, F.scaled_dot_product_attention, *arrays, mask)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_multiplies_pairs_as_complex_numbers(interleaved):
    def expected(x, cos, sin):
        pairs = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        turned = torch.complex(*pairs) * torch.complex(cos, sin)
        return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)

    assert_matches(partial(ops.rope, interleaved=interleaved), expected, *normal((2, 5, 8), (5, 4), (5, 4)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 1},
        {"stride": (1, 3), "padding": (2, 0), "dilation": (2, 1)},
        {"padding": "same", "dilation": 2},
        {"groups": 2, "padding": "valid"},
        {"groups": 4},
    ],
    ids=str,
)
def test_conv2d(options):
    arrays = normal((2, 4, 9, 8), (8, 4 // options.get("groups", 1), 3, 2), (8,))
    assert_matches(partial(ops.conv2d, **options), partial(F.conv2d, **options), *arrays)
    assert_matches(channels_last(partial(ops.conv2d, **options)), partial(F.conv2d, **options), *arrays)


@pytest.mark.parametrize(("stride", "padding", "ceil_mode"), [*itertools.product([None, 2], [0, 1], [0, 1])])
def test_pooling(stride, padding, ceil_mode):
    options = {"stride": stride, "padding": padding, "ceil_mode": bool(ceil_mode)}
    (x,) = normal((2, 3, 8, 5))
    for name, more in [("max", {}), ("avg", {}), ("avg", {"count_include_pad": False})]:
        mine = partial(getattr(ops, f"{name}_pool2d"), size=3, **options, **more)
        theirs = partial(getattr(F, f"{name}_pool2d"), kernel_size=3, **options, **more)
        assert_matches(mine, theirs, x)
        assert_matches(channels_last(mine), theirs, x)


def test_depth_to_space():
    (x,) = normal((2, 18, 2, 3))
    assert_matches(lambda x: ops.depth_to_space(x, 3, mode="CRD"), lambda x: F.pixel_shuffle(x, 3), x)
    spread = ops.depth_to_space(x, 3)
    for c, i, j in np.ndindex(2, 3, 3):
        np.testing.assert_array_equal(spread[:, c, i::3, j::3], x[:, (3 * i + j) * 2 + c])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_is_the_inverse(layout, mode):
    (x,) = normal((2, 8, 3, 12))
    spread = ops.depth_to_space(x, 2, layout, mode)
    np.testing.assert_array_equal(ops.space_to_depth(spread, 2, layout, mode), x)


def test_quantize_rounds_to_even_and_saturates():
    x = np.array([0.25, 0.75, -0.25, 1000, -1000], np.float32)
    assert ops.quantize(x, 0.5, 3).tolist() == [3, 5, 3, 127, -128]
    stored = pysuper.trace(lambda x: ops.quantize(x, 0.5, 3, np.uint8), x).evaluate(x)
    assert stored.tolist() == [3, 5, 3, 255, 0]
    assert ops.dequantize(stored, 0.5, 3).tolist() == [0, 1, 0, 126, -1.5]


def test_quantization_by_channel():
    x, scale, zero = np.array([[2, 2], [4, -4]], np.float16), np.float16([1, 0.5]), np.int8([0, -100])
    stored = ops.quantize(x, scale, zero)
    assert stored.tolist() == [[2, -96], [4, -108]]
    np.testing.assert_array_equal(ops.dequantize(stored, scale, zero, "float16"), x, strict=True)
