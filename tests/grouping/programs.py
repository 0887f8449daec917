"""Products with a gathered operand, in many spellings. Each function gives a program and its arrays."""

import numpy as np

from pysuper import ops
from pysuper.ir.specs import FLOAT8, numpy_dtype

PROGRAMS = {}


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def normal(*shape, dtype="bfloat16"):
    scale = shape[-1] ** -0.5 if len(shape) == 3 else 1
    return (scale * np.random.default_rng(shape).standard_normal(shape)).astype(numpy_dtype(dtype))


def keys(groups, *shape, dtype="int32"):
    return np.random.default_rng(shape).integers(0, groups, shape).astype(dtype)


def linear(x, w, ids):
    return np.einsum("td,tfd->tf", x, w[ids])


@program
def plain(rows=70, groups=5, width=32):
    return linear, normal(rows, width), normal(groups, 3 * width // 4, width), keys(groups, rows)


@program
def experts(rows=35, groups=5, width=32, chosen=2):
    def layer(x, chosen, weights, gate, up, down):
        hidden = ops.silu(np.einsum("td,tkfd->tkf", x, gate[chosen])) * np.einsum(
            "td,tkfd->tkf", x, up[chosen]
        )
        return np.einsum("tkd,tk->td", np.einsum("tkf,tkdf->tkd", hidden, down[chosen]), weights)

    hidden = max(width // 2, 160)
    gate, down = normal(groups, hidden, width), normal(groups, width, hidden)
    routing = keys(groups, rows, chosen), normal(rows, chosen)
    return layer, normal(rows, width), *routing, gate, gate[::-1].copy(), down


@program
def interleaved_experts_with_biases(rows=35, groups=5, width=32):
    def layer(x, chosen, weights, first, first_bias, second, second_bias):
        both = (x[:, None, None] @ first[chosen])[:, :, 0] + first_bias[chosen]
        hidden = np.minimum(both[..., ::2], 7) * np.tanh(both[..., 1::2])
        results = (hidden[:, :, None] @ second[chosen])[:, :, 0] + second_bias[chosen]
        return x + (results * weights[..., None]).sum(1)

    hidden = max(width // 2, 144)
    first = normal(groups, width, 2 * hidden), normal(groups, 2 * hidden)
    second = normal(groups, hidden, width), normal(groups, width)
    return layer, normal(rows, width), keys(groups, rows, 2, dtype="int64"), normal(rows, 2), *first, *second


@program
def adapters(rows=70, groups=5, width=32):
    def layer(x, w, a, b, ids):
        return x @ w.T + 0.5 * linear(linear(x, a, ids), b, ids)

    arrays = (
        normal(rows, width),
        normal(1, width, width)[0],
        normal(groups, 16, width),
        normal(groups, width, 16),
    )
    return layer, *arrays, keys(groups, rows)


@program
def summed_over_choices(rows=35, groups=5, width=32):
    def layer(x, w, chosen, weights):
        scaled = x[:, None] * weights[..., None]
        return np.einsum("td,tkfd,tk->tf", x, w[chosen], weights), np.einsum(
            "tkd,tkfd->tf", scaled, w[chosen]
        )

    return layer, normal(rows, width), normal(groups, width, width), keys(groups, rows, 3), normal(rows, 3)


@program
def matrices_added_first(rows=35, groups=5, width=32):
    arrays = normal(rows, width), normal(groups, width, width), keys(groups, rows, 3)
    return lambda x, w, chosen: np.einsum("td,tkfd->tf", x, w[chosen]), *arrays


@program
def flat_weights(rows=70, groups=5, width=32):
    _, x, w, ids = plain(rows, groups, width)
    return lambda x, w, ids: linear(x, w.reshape(groups, -1, width), ids), x, w.reshape(-1, width), ids


@program
def sum_of_products(rows=70, groups=5, width=32):
    return lambda x, w, ids: (x[:, None] * w[ids]).sum(-1), *plain(rows, groups, width)[1:]


@program
def groups_in_the_middle(rows=70, groups=5, width=32):
    def layer(x, w, ids):
        return np.einsum("bsd,fbsd->fsb", x, w[:, ids])

    ids = keys(groups, 2, rows // 2, dtype="uint8")
    return layer, normal(2, rows // 2, width), normal(width, groups, width), ids


@program
def several_rows_for_each_key(rows=72, groups=5, width=32):
    arrays = normal(rows // 4, 4, width), normal(groups, width, width), keys(groups, rows // 4)
    return lambda x, w, ids: x @ w[ids], *arrays


@program
def normed_and_routed(rows=70, groups=5, width=32):
    def layer(x, gain, router, w):
        normed = ops.rms_norm(x, gain)
        y = linear(normed, w, (x @ router.T).argmax(-1))
        return y, y / np.sqrt((y * y).mean(-1, keepdims=True) + 1)

    return layer, normal(rows, width), normal(width), normal(groups, width), normal(groups, width, width)


def by_offsets(x, w, ends):
    return linear(x, w, np.searchsorted(ends, np.arange(len(x), like=x), side="right"))


def ends_of(rows, groups):
    return np.append(np.sort(keys(rows, groups - 1)), rows).astype(np.int32)


@program
def offsets(rows=70, groups=5, width=32):
    return by_offsets, *plain(rows, groups, width)[1:3], ends_of(rows, groups)


@program
def many_offsets(rows=200, groups=70, width=32):
    return offsets(rows, groups, width)


@program
def sizes_of_groups(rows=70, groups=5, width=32):
    def layer(x, w, sizes):
        starts = np.cumsum(sizes) - sizes
        return np.maximum(linear(x, w, (np.arange(len(x), like=x)[:, None] >= starts).sum(1) - 1), 0)

    return layer, *plain(rows, groups, width)[1:3], np.diff(ends_of(rows, groups), prepend=np.int32(0))


def _int4_arrays(rows, groups, width):
    scales = normal(groups, width, width // 32, dtype="float16") / 16
    return normal(rows, width, dtype="float16"), keys(256, groups, width, width // 2, dtype="uint8"), scales


@program
def int4_gathered_first(rows=70, groups=5, width=64):
    def layer(x, packed, scales, ids):
        w = ops.unpack_int4(packed[ids]).astype(x.dtype) * np.repeat(scales[ids], 32, -1)
        return np.einsum("td,tfd->tf", x, w)

    return layer, *_int4_arrays(rows, groups, width), keys(groups, rows)


@program
def int4_unpacked_first(rows=70, groups=5, width=64):
    def layer(x, packed, scales, ids):
        return linear(x, ops.unpack_int4(packed).astype(x.dtype) * np.repeat(scales, 32, -1), ids)

    return layer, *_int4_arrays(rows, groups, width), keys(groups, rows)


@program
def float8_weights(rows=70, groups=5, width=64):
    def layer(x, w, scales, ids):
        return linear(x, w.astype(x.dtype), ids) * scales[ids]

    w = (16 * normal(groups, width, width)).astype(numpy_dtype(FLOAT8))
    return layer, normal(rows, width), w, normal(groups, width) / 16, keys(groups, rows)


@program
def float8_on_both_sides(rows=70, groups=5, width=128):
    def layer(x, x_scales, w, w_scales, ids):
        wide = x.dtype if x.dtype == np.float64 else np.float32
        matrices = w[ids].astype(wide) * w_scales[ids][..., None]
        y = np.einsum("td,tfd->tf", x.astype(wide) * x_scales[:, None], matrices)
        return y if wide == np.float64 else y.astype(numpy_dtype("bfloat16"))

    x, w = (
        each.astype(numpy_dtype(FLOAT8)) for each in (normal(rows, width), 16 * normal(groups, width, width))
    )
    return (
        layer,
        x,
        normal(rows, dtype="float32"),
        w,
        normal(groups, width, dtype="float32"),
        keys(groups, rows),
    )


def _every_expert(x, up, down):
    return np.einsum("tef,edf->ted", np.tanh(np.einsum("td,efd->tef", x, up)), down)


def _one_hot(chosen, x):
    return (chosen[..., None] == np.arange(8, like=x)).astype(x.dtype)


def masked_sum(x, chosen, weights, up, down):
    return np.einsum(
        "ted,te->td", _every_expert(x, up, down), (_one_hot(chosen, x) * weights[..., None]).sum(1)
    )


def assigned_weights(x, chosen, weights, up, down):
    mix = np.zeros((len(x), len(up)), x.dtype, like=x)
    np.put_along_axis(mix, chosen, weights, 1)
    return (_every_expert(x, up, down) * mix[..., None]).sum(1)


def weighted_before_the_last_product(x, chosen, weights, up, down):
    mix = np.einsum("tke,tk->te", _one_hot(chosen, x), weights)
    return np.einsum("tef,edf->td", np.tanh(np.einsum("td,efd->tef", x, up)) * mix[..., None], down)


def picked_results(x, chosen, weights, up, down):
    return np.take_along_axis(_every_expert(x, up, down), chosen[..., None], 1) * weights[..., None]


DENSE_ROUTINGS = {
    each.__name__: each
    for each in (masked_sum, assigned_weights, weighted_before_the_last_product, picked_results)
}
