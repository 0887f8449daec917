"""Sums over an operand with zeros between its elements."""

from dataclasses import replace

import numpy as np
import pytest
from search.proposing import count, half, launches, programs, rewrites, single, start, verified
from verify.proposals import mutants, stage_of

import pysuper
from pysuper.frontend.layers import transposed_convolution
from pysuper.ops import conv2d, max_pool2d
from pysuper.ops.windows import Window
from pysuper.verify import Rejected, check_stage

DROPS = "drop the zero terms of a spread operand"


def assigned(x):
    spread = np.zeros((*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), x.dtype, like=x)
    spread[:, :, ::2, ::2] = x
    return spread


def padded(x):
    pairs = np.pad(x[:, :, :, None, :, None], [(0, 0), (0, 0), (0, 0), (0, 1), (0, 0), (0, 1)])
    return pairs.reshape(*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3])


def masked(x):
    wide = np.repeat(np.repeat(x, 2, 2), 2, 3)
    rows, columns = (np.arange(extent, like=x) % 2 for extent in wide.shape[2:])
    return np.where((rows[:, None] == 1) & (columns == 0), wide, 0)


def stacked(x):
    rows = np.stack([x, np.zeros_like(x)], 3).reshape(*x.shape[:2], -1, x.shape[3])
    return np.stack([rows, np.zeros_like(rows)], 4).reshape(*rows.shape[:3], -1)


@pytest.mark.parametrize("spread", [assigned, padded, masked, stacked])
def test_any_spelling_of_a_spread_input_costs_only_its_elements(spread):
    plan = verified(lambda x, w: conv2d(spread(x), w), half(8, 64, 32, 32), half(32, 64, 4, 4))
    assert DROPS in rewrites(plan)
    assert len(launches(plan)) == 1
    assert count(plan, "tensor_flops") <= 1.25 * 2 * (8 * 32 * 32) * 32 * (64 * 4 * 4)


def transposed(x, w, stride, padding=0, dilation=1, groups=1):
    window = Window.over(x.shape[2:], w.shape[2:], stride, padding, dilation)
    return transposed_convolution(x, w, None, window, groups, [0] * (x.ndim - 2))


@pytest.mark.parametrize(
    ("extents", "taps", "options"),
    [
        ((33, 40), (3, 3), {"stride": 2, "padding": 1}),
        ((32, 32), (4, 4), {"stride": 2, "padding": 1}),
        ((20, 31), (1, 2), {"stride": 2}),
        ((20, 31), (3, 5), {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}),
        ((16, 24), (3, 3), {"stride": 5, "padding": 1, "dilation": 2}),
        ((900,), (5,), {"stride": 4, "dilation": 6, "padding": 30}),
        ((6, 9, 16), (3, 2, 3), {"stride": (2, 1, 3)}),
    ],
    ids=str,
)
def test_a_transposed_convolution_of_any_stride_and_dilation(extents, taps, options):
    examples = half(4, 32, *extents), half(32, 16, *taps)
    plan = verified(lambda x, w: transposed(x, w, **options), *examples)
    assert DROPS in rewrites(plan)
    unfused = start(lambda x, w: transposed(x, w, **options), *examples).unfused()
    assert DROPS not in rewrites(unfused)
    assert count(plan, "tensor_flops") < 0.75 * count(unfused, "tensor_flops")


def scattered(x, w, stride):
    """A transposed convolution by its definition."""
    (batch, _, height, width), (_, outputs, rows, columns) = x.shape, w.shape
    y = np.zeros((batch, outputs, (height - 1) * stride + rows, (width - 1) * stride + columns))
    for i, j in np.ndindex(rows, columns):
        y[:, :, i::stride, j::stride][:, :, :height, :width] += np.einsum("nchw,co->nohw", x, w[:, :, i, j])
    return y


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x, lambda y: y),
        (lambda x: x, lambda y: (y - 100).max((2, 3))),
        (lambda x: x, lambda y: np.exp(y / 50).sum(3)),
        (lambda x: x, lambda y: max_pool2d(y, 2)),
        (np.log, lambda y: y),
    ],
    ids=["plain", "maximum", "sum", "pooled", "not finite in the padding"],
)
def test_points_past_the_edges_reach_no_result(before, after):
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(0.5, 2, shape).astype(np.float32) for shape in ((2, 16, 9, 10), (16, 8, 3, 3)))
    best = pysuper.superoptimize(
        lambda x, w: after(transposed(before(x), w, 2)), x, w, target="a100", measure=False, cache=False
    )
    assert DROPS in str(best.report)
    assert not best.report.rejections
    np.testing.assert_allclose(
        best.simulate(x, w)[0], after(scattered(before(x), w, 2)), rtol=1e-5, atol=1e-5
    )


def test_a_plain_sum_skips_what_a_periodic_mask_hides():
    plan = verified(lambda x: np.where(np.arange(4095, like=x) % 16 == 5, x, 0).sum(1), single(4096, 4095))
    assert DROPS in rewrites(plan)


def test_two_live_phases_are_left_alone():
    plan = verified(lambda x: np.where(np.arange(999, like=x) % 3 < 2, x, 0).sum(1), single(64, 999))
    assert DROPS not in rewrites(plan)


@pytest.mark.parametrize("shift", [-3, 3])
def test_a_store_that_overhangs_must_still_cover_its_buffer(shift):
    def shifted(store, _):
        return replace(store, index=(*store.index[:-1], store.index[-1] + shift))

    stage = stage_of(lambda x, w: transposed(x, w, 2), half(4, 32, 20, 20), half(32, 16, 3, 3))
    (mutant,) = mutants(stage, "stores", shifted)
    with pytest.raises(Rejected, match="a store leaves dimension 3"):
        check_stage(mutant)


def test_a_mirrored_filter_is_read_forward():
    plan = verified(lambda x, w: transposed(x, w, 1), half(4, 32, 20, 20), half(32, 16, 5, 5))
    (program,) = programs(plan)
    (filters,) = (each for each in program.values if each.kind == "load" and each.buffer == 1)
    assert [index.coefficient(*index.axes) for index in filters.index] == [1] * 4


def test_an_even_number_of_taps_is_not_read_an_element_at_a_time():
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=shape).astype(np.float16) for shape in ((4, 64, 32, 32), (64, 64, 2, 2)))
    best = pysuper.superoptimize(conv2d, x, w, target="a100", measure=False, cache=False)
    assert "ps::read<ps::f16, 1>(x_" not in best.executable.binaries[0].kernel.source


def test_a_large_filter_is_walked_so_that_its_tile_has_room_for_channels():
    examples = single(16, 64, 16, 32, 32), single(64, 128, 5, 5, 5)
    (launch,) = launches(start(lambda x, w: transposed(x, w, 1), *examples, allow_tf32=True).best())
    assert max(launch.pipes, key=launch.pipes.get) == "tensor"
