"""Windows over computed values."""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from search.proposing import programs, start

import pysuper
from pysuper import verify
from pysuper.devices import DEVICES

HALO = "compute a windowed value once, with a halo"
# On it, small arrays are worth the fewest instructions.
SLOW = dataclasses.replace(DEVICES["a100"], sms=2, clock_mhz=20, float32_tflops=0.005, launch_microseconds=50)


def heat(u, steps=4):
    for _ in range(steps):
        around = np.pad(u, 1)
        u = 0.6 * u + 0.1 * (around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2])
    return u


def periodic(u):
    for _ in range(3):
        u = u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -2, 0) + np.roll(u, 1, 1) * np.roll(u, -1, 1))
    return u


def with_fixed_edges(u):
    u = u.copy()
    for _ in range(4):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def shrinking(u):
    for _ in range(5):
        u = np.tanh(u[3:] + u[:-3]) - u[1:-2]
    return u[::-1]


def two_fields(u, v):
    for _ in range(4):
        around = np.pad(u, ((0, 0), (1, 1)))
        v = v + 0.1 * (around[:, 2:] + around[:, :-2] - 2 * u)
        u = u + np.sin(v)
    return u, v


def pooled(x):
    return sliding_window_view(np.abs(x) ** 1.5, (5, 5), (1, 2))[:, ::2, ::2].max((-1, -2))


def depthwise(x, w):
    return pysuper.ops.conv2d(pysuper.ops.gelu(x), w, padding=1, groups=len(w))


def channels_last(x):
    for _ in range(2):
        around = np.pad(np.expm1(x / 4), ((1, 1), (1, 1), (0, 0)))
        x = sliding_window_view(around, (3, 3), (0, 1)).mean((-1, -2))
    return x


def life(cells):
    for _ in range(3):
        around = sliding_window_view(np.pad(cells, 1), (3, 3)).sum((-1, -2), dtype=np.int32)
        cells = (around == 3) | ((around == 4) & cells)
    return cells


SHAPES = {
    heat: [(75, 301)],
    periodic: [(70, 300)],
    with_fixed_edges: [(90, 130)],
    shrinking: [(20_000,)],
    two_fields: [(9, 1000), (9, 1000)],
    pooled: [(3, 71, 151)],
    depthwise: [(2, 3, 56, 56), (3, 1, 3, 3)],
    channels_last: [(33, 40, 32)],
    life: [(100, 200)],
}


@pytest.mark.parametrize("function", SHAPES)
def test_a_windowed_value_is_computed_once(function):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in SHAPES[function]]
    inputs = [inputs[0] > 0] if function is life else inputs
    best = pysuper.superoptimize(function, *inputs, target=SLOW, measure=False, cache=False, max_workspace=0)
    assert best.report.steps == [HALO]
    assert all("spill" in each.reason for each in best.report.rejections)
    np.testing.assert_allclose(best.simulate(*inputs)[0], function(*inputs), rtol=1e-4, atol=1e-4)


def test_the_edge_follows_a_size_that_each_call_chooses():
    rows = pysuper.spec((pysuper.Dim("n", 70, 100), 140), "float32")
    best = pysuper.superoptimize(lambda u: heat(u, 2), rows, target=SLOW, measure=False, cache=False)
    assert HALO in best.report.steps
    for count in (70, 81, 100):
        u = np.random.default_rng(count).normal(size=(count, 140)).astype(np.float32)
        np.testing.assert_allclose(best.simulate(u)[0], heat(u, 2), atol=1e-5)


def test_cost_cuts_a_long_chain_into_a_few_launches():
    search = start(lambda u: heat(u, 24), pysuper.spec((2048, 2048), "float32"))
    plan, unfused = search.best(), search.unfused()
    assert len(unfused.steps) == 24
    assert 2 <= len(plan.steps) <= 8
    assert plan.microseconds < unfused.microseconds / 2


def test_slices_that_do_not_overlap_need_none():
    plan = start(lambda x: np.exp(x)[:, :64] * np.exp(x)[:, 64:], pysuper.spec((4096, 128), "float32")).best()
    assert not [value for each in programs(plan) for value in each.values if value.kind == "window"]


def test_a_wrong_window_is_rejected():
    (step,) = start(heat, pysuper.spec((1024, 1024), "float32")).best().steps
    (launch,) = step.stage.launches
    values = list(launch.programs[0].values)
    id = max(id for id, each in enumerate(values) if each.kind == "window")
    row, column = values[id].index
    values[id] = dataclasses.replace(
        values[id], index=(row, column - column.constant + (not column.constant))
    )
    wrong = dataclasses.replace(launch, programs=(launch.programs[0].replace(values=values),))
    with pytest.raises(verify.Rejected):
        verify.check_stage(dataclasses.replace(step.stage, launches=(wrong,)))
    values[id] = dataclasses.replace(values[id], index=(row, column + 3))
    with pytest.raises(pysuper.Error, match="leaves axis"):
        launch.programs[0].replace(values=values)


def test_a_window_that_every_thread_would_read_whole_gets_no_halo():
    def normalized(x):
        centred = x - x.mean((0, 2, 3), keepdims=True)
        return np.maximum(centred / np.sqrt((centred**2).mean((0, 2, 3), keepdims=True) + 1e-5), 0)

    def layer(x, w):
        around = np.pad(normalized(x), ((0, 0), (0, 0), (1, 1), (1, 1)))
        return normalized(np.einsum("nchwkl,ckl->nchw", sliding_window_view(around, (3, 3), (2, 3)), w))

    x, w = pysuper.spec((10, 512, 14, 14), "float32"), pysuper.spec((512, 3, 3), "float32")
    best = pysuper.superoptimize(layer, x, w, target="h100", cache=False)
    assert HALO not in best.report.steps and not best.report.rejections


def test_a_tile_that_is_too_large_to_unroll_is_refused_before_it_is_compiled(monkeypatch):
    monkeypatch.setattr("pysuper.codegen.kernel.MOST_UNROLLED", 16)
    best = pysuper.superoptimize(heat, pysuper.spec((1024, 1024), "float32"), cache=False)
    assert {each.by for each in best.report.rejections} == {"generator"}
    assert "elements of one tile" in best.report.rejections[0].reason
