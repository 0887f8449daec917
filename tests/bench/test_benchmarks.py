import importlib
import math
from dataclasses import replace

import numpy as np
import pytest

import pysuper
from pysuper.bench.counted import counted_launches, memory_bytes, simulate_with_l2
from pysuper.bench.figures import checked_error
from pysuper.bench.inner_loop import inner_loop
from pysuper.bench.programs import (
    BENCHMARKS,
    EXPERTS,
    GRADIENTS,
    LARGER_THAN_L2,
    PROGRAMS,
    RAGGED,
    RECURRENT,
    as_tuple,
)
from pysuper.bench.rivals import count_triton
from pysuper.devices import DEVICES
from pysuper.ir.specs import numpy_dtype

WITH_TRITON = ["squared_relu_layer", "packed_swiglu", "residual_layer_norm", "log_probabilities"]
WITH_TRITON += ["masked_self_attention", "grouped_decoding", "grouped_linear"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_is_right_when_small(name):
    benchmark = PROGRAMS[name]
    best = pysuper.superoptimize(benchmark.function, *benchmark.specs(small=True), measure=False)
    inputs = benchmark.draw(small=True, seed=0)
    expected = benchmark.expected(inputs)
    assert checked_error(as_tuple(best.simulate(*inputs)[0]), expected) < 1e-2
    assert not [each for each in best.report.rejections if each.by.startswith("check")]


@pytest.mark.parametrize("name", BENCHMARKS | RAGGED)
def test_each_torch_baseline_computes_the_same(name):
    torch = pytest.importorskip("torch")
    inputs = PROGRAMS[name].draw(small=True, seed=0)
    baseline = getattr(importlib.import_module("pysuper.bench.baselines.with_torch"), name)
    got = baseline(*[torch.from_numpy(x if x.dtype == np.int32 else x.astype(np.float64)) for x in inputs])
    np.testing.assert_allclose(got, *PROGRAMS[name].expected(inputs), atol=1e-9)


@pytest.mark.parametrize("name", GRADIENTS | RECURRENT)
def test_each_torch_baseline_with_several_results_computes_the_same(name):
    torch = pytest.importorskip("torch")
    inputs = PROGRAMS[name].draw(small=True, seed=0)
    baseline = getattr(importlib.import_module("pysuper.bench.baselines.with_torch"), name)
    tensors = [torch.from_numpy(x if x.dtype == np.int32 else x.astype(np.float64)) for x in inputs]
    for got, wanted in zip(baseline(*tensors), PROGRAMS[name].expected(inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "target"), [*((each, "a100") for each in WITH_TRITON), (WITH_TRITON[0], "h100")]
)
def test_each_triton_kernel_is_right_and_has_eight_configurations(name, target):
    pytest.importorskip("triton")
    from pysuper.bench.baselines import with_triton

    figures = count_triton(name, DEVICES[target], small=True)
    assert all(each.counted.microseconds > DEVICES[target].launch_microseconds for each in figures.launches)
    shapes = [each.shape for each in PROGRAMS[name].specs(small=False)]
    assert len(set(map(str, getattr(with_triton, name)(*shapes)))) >= 8


@pytest.mark.parametrize(
    ("name", "target"), [("wide_layer", "h100"), ("many_heads", "h100"), ("wide_layer", "b200")]
)
def test_triton_uses_tma_from_hopper_on(name, target, monkeypatch):
    pytest.importorskip("triton")
    from pysuper.bench.baselines import with_triton

    monkeypatch.setattr(with_triton, PROGRAMS[name].function.__name__, lambda *shapes: [])
    monkeypatch.setattr(with_triton, "GROUP_BYTES", 400_000)  # two heads of the five
    (launch,) = count_triton(name, replace(DEVICES[target], sms=3), small=True).launches
    assert launch.about.endswith("specialized, TMA" if target == "b200" else "TMA")
    assert launch.mix.counts["tensor"]


@pytest.mark.parametrize("name", LARGER_THAN_L2)
def test_the_large_programs_exceed_l2(name):
    specs = PROGRAMS[name].specs(small=False)
    nbytes = sum(math.prod(each.shape) * numpy_dtype(each.dtype).itemsize for each in specs)
    assert nbytes > max(DEVICES[each].l2_bytes for each in ("a100", "h100"))


def test_what_does_not_stay_in_l2_is_counted_again():
    x, w, a100 = np.ones((512, 256), np.float16), np.ones((256, 512), np.float16), DEVICES["a100"]
    executable = pysuper.superoptimize(np.matmul, x, w, target=a100, measure=False).executable
    moved = {}
    for device in (a100, small := replace(a100, l2_bytes=4096, sms=1)):
        (counters,) = simulate_with_l2(executable, [x, w], device)[1]
        (launch,) = counted_launches(executable, [counters], device)
        moved[device] = memory_bytes(counters, device)
        assert launch.floors["memory"] == pytest.approx(moved[device] / 2039e3)
    assert moved[a100] == 2**20
    assert moved[small] > 1.5 * moved[a100]


def test_a_product_of_bytes_is_counted_at_twice_the_tensor_rate():
    a100, x = DEVICES["a100"], np.ones((256, 256), np.int8)
    best = pysuper.superoptimize(lambda x, w: x.astype(np.int32) @ w.astype(np.int32).T, x, x, target=a100)
    (counters,) = best.simulate(x, x)[1]
    (launch,) = counted_launches(best.executable, [counters], a100)
    busiest = counters.blocks[0].tensor_flops * math.ceil(len(counters.blocks) / a100.sms)
    assert 0 < launch.floors["tensor"] == pytest.approx(busiest * a100.sms / (2e6 * a100.tensor_tflops))


def test_a_copy_is_bound_by_memory_and_counted_at_the_published_rate():
    x, a100 = np.zeros(2**22, np.float32), DEVICES["a100"]
    best = pysuper.superoptimize(np.negative, x, target=a100, measure=False)
    (launch,) = counted_launches(best.executable, best.simulate(x)[1], a100)
    assert launch.bound_by == "memory"
    assert launch.floors["memory"] == pytest.approx(2 * x.nbytes / 2039e3)
    assert 0 < launch.microseconds - launch.floors["memory"] - a100.launch_microseconds < 1


def test_the_inner_loop_is_the_one_that_holds_no_other_and_does_not_only_wait():
    ptx = """.entry k(.param .u64 a) {
        mov.u32 %r1, 0;
    OUTER:
        ld.global.f32 %f1, [%rd1];  // add.f32 in a comment
    INNER:
        { WAIT: mbarrier.try_wait.parity.shared::cta.b64 p, [%r2], 0;
          @!p bra WAIT; }
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [%r5];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f1}, {%r1},
            {%r2}, {%f1};
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f1}, {%r1}, {%r2}, {%f1};
        ex2.approx.ftz.f32 %f1, %f1; cvt.rn.f16.f32 %h, %f1; fma.rn.f32 %f1, %f1, %f1, %f1;
        add.s32 %r1, %r1, 1;
        @%p1 bra.uni INNER;
        @%p2 bra OUTER;
    }"""
    once = dict.fromkeys(["wait", "shared", "special", "convert", "float", "integer"], 1)
    assert inner_loop(ptx).counts == {"tensor": 2, "branch": 2, **once}
    assert "10 instructions, 5.0 for each on the tensor cores" in str(inner_loop(ptx))


@pytest.mark.parametrize("name", EXPERTS)
def test_the_experts_are_the_same_as_written_as_in_pytorch_and_in_their_reference(name):
    torch, benchmark = pytest.importorskip("torch"), EXPERTS[name]
    inputs = benchmark.draw(small=True, seed=0)
    wide = [x if x.dtype == np.int32 else x.astype(np.float32) for x in inputs]
    baseline = getattr(
        importlib.import_module("pysuper.bench.baselines.with_torch"), benchmark.function.__name__
    )
    for got in (benchmark.function(*wide), baseline(*map(torch.from_numpy, wide)).numpy()):
        assert checked_error([got], benchmark.expected(inputs)) < 1e-5
