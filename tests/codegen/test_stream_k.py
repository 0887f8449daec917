"""Blocks that share a tile give its result, the same whatever their order and whatever the scratch held."""

from dataclasses import replace

import numpy as np
import pytest
from codegen.blocks import TOLERANCE, assert_close, integers, slot_arrays
from codegen.programs import brain, half, single, weights

import pysuper
from pysuper import codegen, sim
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.ir.plan import Launch
from pysuper.ir.records import Buffer
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda


def causal(q, k, v):
    at = np.arange(q.shape[1], like=q)
    return weights(np.where(at[:, None] >= at, q @ k.swapaxes(1, 2) / 8, -np.inf)) @ v


def normed(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True)) @ w


def log_partition(x):
    peak = x.max(-1)
    return peak + np.log(np.exp(x - peak[:, None]).sum(-1))


def scaled_norm(x):
    top = np.abs(x).max(-1, keepdims=True)
    return top[:, 0] * np.sqrt(((x / top) ** 2).sum(-1))


CASES = {
    "scaled_norm": (scaled_norm, [single(6, 70000) * (np.arange(70000) > 40000)]),
    "ragged_product": (lambda x, w, r: r + x @ w / 16, [half(300, 328), half(328, 520), half(300, 520)]),
    "norm_beside_product": (normed, [brain(40, 512), brain(512, 1024, scale=0.05)]),
    "masked_attention": (causal, [half(3, 200, 64, seed=seed) for seed in range(3)]),
    "running_maximum": (log_partition, [single(6, 70000, scale=20)]),
    "integers": (lambda x: (x.sum(0, dtype=np.int32), x.min(0)), [integers((3000, 200), "int32")]),
}


def unshared(name, target):
    """A plan of one launch, whose blocks each walk a whole loop."""
    function, inputs = CASES[name]
    device = replace(DEVICES[target], sms=2, tensor_tflops=15, float32_tflops=1, memory_gbps=100)
    graph = pysuper.trace(function, *inputs)
    plan = Search(graph.kn, device).best()
    ((launch,),) = (step.stage.launches for step in plan.steps)
    return graph, plan, launch.programs[0], device


def shared(program, parts, whole, words=1 << 20):
    scratch = [
        Buffer("partials", "float32", (words,), (1,)),
        Buffer("tickets", "uint64", (program.blocks,), (1,)),
    ]
    first = len(program.buffers)
    schedule = replace(program.schedule, parts=parts, whole=whole, partials=first, tickets=first + 1)
    return program.replace(buffers=[*program.buffers, *scratch], schedule=schedule)


@pytest.mark.parametrize(
    ("target", "parts", "has_whole"), [("a100", 3, False), ("h100", 2, True), ("h100", 11, False)]
)
@pytest.mark.parametrize("name", CASES)
def test_shared_tiles_are_right_from_any_scratch(name, target, parts, has_whole):
    graph, plan, program, device = unshared(name, target)
    whole = (program.blocks - 1) // program.cluster * program.cluster if has_whole else 0
    program = shared(program, parts, whole, program.blocks * parts * 33000)
    kernel = codegen.generate(Launch((program,)), "kernel", device, exact=False)
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    inputs, results = CASES[name][1], []
    for held in (0, 1, 2**64 - 1):
        arrays = slot_arrays(plan, inputs)
        scratch = [
            np.full(program.buffers[-2].shape, np.nan, np.float32),
            np.full(program.blocks, held, np.uint64),
        ]
        bound = [*(arrays[slot] for slot in plan.steps[0].bindings), *scratch]
        simulator.launch(kernel, ptx, [bound[number] for number in kernel.buffers])
        assert not scratch[1][: program.blocks - whole].any()
        results.append([each for each, slot in zip(arrays, plan.slots, strict=True) if slot.role == "output"])
    wanted = graph.evaluate(*inputs)
    for got, want in zip(results[0], wanted if graph.returns_tuple else [wanted], strict=True):
        assert_close(got, np.asarray(want), 2 * TOLERANCE.get(got.dtype.name, 0) or None)
    assert len({b"".join(each.tobytes() for each in outputs) for outputs in results}) == 1


def test_the_bits_do_not_depend_on_which_block_comes_last():
    _, plan, program, device = unshared("running_maximum", "a100")
    program = shared(program, 5, 0)
    kernel = codegen.generate(Launch((program,)), "kernel", device)
    ptx, results = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx, set()
    for order in (range(kernel.grid), reversed(range(kernel.grid))):
        arrays = slot_arrays(plan, CASES["running_maximum"][1])
        bound = [*(arrays[slot] for slot in plan.steps[0].bindings)]
        bound += [np.zeros(each.shape, each.dtype) for each in program.buffers[-2:]]
        for block in order:
            arguments = [bound[number] for number in kernel.buffers]
            sim.launch(
                ptx, "kernel", kernel.grid, kernel.threads, arguments, kernel.shared_bytes, blocks=[block]
            )
        assert np.isfinite(arrays[1]).all()
        results.add(arrays[1].tobytes())
    assert len(results) == 1


def test_a_buffer_that_is_too_small_is_refused():
    _, _, program, device = unshared("ragged_product", "a100")
    with pytest.raises(codegen.Unsupported, match="do not suit stream-K"):
        codegen.generate(Launch((shared(program, 2, 0, words=64),)), "kernel", device)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_few_results_of_a_long_sum_take_one_launch(target):
    x = single(4, 1 << 19)
    best = pysuper.superoptimize(log_partition, x, target=target, cache=False)
    assert (len(best.report.launches), list(best.report.rejections)) == (1, [])
    assert best.executable.binaries[0].kernel.work_items > 32
    assert_close(best.simulate(x)[0], log_partition(x.astype(np.float64)))


def test_a_tile_that_is_too_long_to_check_whole_is_split_instead():
    graph = pysuper.trace(lambda x: np.sum(x * x), pysuper.spec((1 << 30,), "float32"))
    (step,) = Search(graph.kn, DEVICES["h100"]).best().steps
    assert [launch.programs[0].schedule.parts for launch in step.stage.launches] == [1, 1]


def test_a_last_wave_that_is_mostly_empty_is_shared():
    device = DEVICES["h100"]
    x, w = pysuper.spec((4352, 16384), "bfloat16"), pysuper.spec((2048, 16384), "bfloat16")
    plan = Search(pysuper.trace(lambda x, w: x @ w.T, x, w).kn, device).best()
    ((launch,),) = (step.stage.launches for step in plan.steps)
    program = launch.programs[0]
    waves = program.schedule.whole / device.sms
    waves += -(-(program.work_items - program.schedule.whole) // device.sms) / program.schedule.parts
    assert waves < 1.1 * program.blocks / device.sms
