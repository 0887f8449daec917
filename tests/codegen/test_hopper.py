"""Programs on warpgroups give right kernels, with the search's sizes and with others."""

import random
from dataclasses import replace

import numpy as np
import pytest
from codegen.blocks import TOLERANCE, assert_close, generate_deepest, integers, slot_arrays
from codegen.programs import brain, half, single, weights

import pysuper
from pysuper import codegen
from pysuper.devices import DEVICES
from pysuper.driver import finalists
from pysuper.driver._search import Search
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

# So few SMs that small programs fill them, and their blocks persist.
DEVICE = replace(DEVICES["h100"], sms=2, tensor_tflops=15, float32_tflops=1, memory_gbps=100)
CASES = {}


def case(*inputs, having=()):
    def register(function):
        CASES[function.__name__] = (function, inputs, having)
        return function

    return register


@case(half(500, 200), half(200, 504), half(504), having=["ps::store_box", "release_late"])
def ragged_layer(x, w, bias):
    return np.tanh(x @ w / 16 + bias)


@case(brain(2, 136, 192).swapaxes(1, 2), brain(2, 96, 200)[:, :, 16:152], having=["<1, 0>"])
def transposed_and_sliced(x, w):
    return x @ w.swapaxes(1, 2)


@case(brain(192, 192), brain(192), brain(128, 192), brain(128, 192, seed=1), having=["from_registers"])
def normed_gate(x, gain, a, b):
    scaled = x * gain / np.sqrt((x * x).mean(-1, keepdims=True))
    return np.maximum(scaled @ a.T, 0) * (scaled @ b.T)


@case(integers((130, 320), "int8"), integers((96, 320), "int8"), having=["wgmma_int8"])
def integer_product(x, w):
    return x.astype(np.int32) @ w.astype(np.int32).T


@case(half(40, 256), integers((192, 256), "int8"), half(192, scale=0.01), having=["from_registers"])
def quantized_weights(x, w, scale):
    return x @ (w.astype(x.dtype) * scale[:, None]).T


@case(
    half(2, 264, 80),
    half(2, 264, 80, seed=1),
    half(2, 264, 96),
    having=["describe<32", "describe<64", "ring_3.release"],
)
def causal_attention(q, k, v):
    at = np.arange(q.shape[1], like=q)
    return weights(np.where(at[:, None] >= at, q @ k.swapaxes(1, 2) / 9, -np.inf)) @ v


@case(half(128, 64), half(200, 64), half(200, 32), single(128, 201)[:, 1:])
def attention_with_unaligned_bias(q, k, v, bias):
    return weights(q @ k.T / 8 + bias) @ v


@case(brain(192, 128), brain(128, 328), brain(328, 64))
def two_layers(x, a, b):
    return np.maximum(x @ a, 0) @ b


@case(brain(128, 320), brain(400, 320, scale=0.1))
def log_partition(x, w):
    logits = x @ w.T
    peak = logits.max(-1)
    return peak + np.log(np.exp(logits - peak[:, None]).sum(-1))


@case(half(128, 192), half(192, 256), half(192, 72))
def two_projections(x, a, b):
    return x @ a, (x @ b).T


@case(half(64, 4096), half(4096, 32))
def deep_product(x, w):
    return (x @ w).astype(np.float32)


def pages_of(count, shape):
    """A table with a page that is out of range, and so reads as zeros."""
    table = np.random.default_rng(0).integers(0, count, shape).astype(np.int32)
    table[0, 1] = count
    return table


@case(
    half(2, 128, 64), half(9, 64, 64), half(9, 64, 64, seed=1), pages_of(9, (2, 6)), having=["ps::coordinate"]
)
def paged_attention(q, k, v, pages):
    keys, values = (each[pages].reshape(2, -1, 64) for each in (k, v))
    return weights(q @ keys.swapaxes(1, 2) / 8) @ values


@case(
    half(2, 128, 64),
    half(30, 16, 64),
    half(30, 16, 64, seed=1),
    pages_of(30, (2, 24)),
    having=["ps::coordinate"],
)
def small_pages(q, k, v, pages):
    return paged_attention(q, k, v, pages)


@case(
    half(2, 128, 64),
    half(500, 1, 64),
    half(500, 1, 64, seed=1),
    pages_of(500, (2, 328)),
    having=["fence_for_wgmmas"],
)
def gathered_keys(q, k, v, pages):
    return paged_attention(q, k, v, pages)


@case(brain(2, 128, 288), brain(9, 64, 288), pages_of(9, (2, 6)))
def values_inside_keys(q, cache, pages):
    latent = cache[pages].reshape(2, -1, 288)
    return weights(q @ latent.swapaxes(1, 2) / 17) @ latent[..., 32:]


@case(integers((320, 256), "int8").T, integers((320, 96), "int8"), having=["_operand", "wgmma_int8"])
def bytes_across_their_depth(x, w):
    return x.astype(np.int32) @ w.astype(np.int32)


@case(integers((256, 192), "int8"), integers((192, 128), "int8"), half(192, scale=0.01), having=["_operand"])
def both_converted(x, w, scale):
    return (x.astype(scale.dtype) * scale) @ np.tanh(w.astype(scale.dtype) / 64)


def windows(x, axes):
    padding = [(1, 1) if axis in axes else (0, 0) for axis in range(4)]
    return np.lib.stride_tricks.sliding_window_view(np.pad(x, padding), (3, 3), axes)


@case(half(2, 12, 16, 64), half(64, 3, 3, 64, scale=0.05), having=["from_registers"])
def convolution_channels_last(x, w):
    return np.einsum("nhwcrs,orsc->nhwo", windows(x, (1, 2)), w)


@case(half(2, 32, 12, 16), half(64, 32, 3, 3, scale=0.05), having=["_operand"])
def convolution_channels_first(x, w):
    return np.einsum("nchwrs,ocrs->nohw", windows(x, (2, 3)), w)


@case(single(256, 96), single(96, 64), having=["wgmma_tf32"])
def tf32_product(x, w):
    return x @ w


@case(single(128, 32), single(192, 32, seed=1), single(192, 32, seed=2), having=["wgmma_tf32"])
def tf32_attention(q, k, v):
    return weights(q @ k.T / 6) @ v


def plan_on_warpgroups(graph):
    search = Search(graph.kn, DEVICE, allow_tf32=graph.name.startswith("tf32"))
    plan = search.best()
    stage = plan.steps[0].stage
    return plan if stage.launches[0].programs[0].warpgroups else search.counterpart(stage)


def resized(block, warps, rng):
    """Loops with bounds keep their tiles, and so do the axes that those depend on."""
    bounded = [loop for loop in block.loops if loop.first or loop.last or loop.split_axis >= 0]
    fixed = {a for loop in bounded for index in (*loop.first, *loop.last) for a in index.axes}
    fixed |= {a for loop in bounded for a in (*loop.axes, loop.split_axis)}
    axes = list(block.axes)
    if any(axis.tile > 1 and axis.extent < 32 for axis in axes):  # it shares a side of a product with another
        fixed = set(range(len(axes)))
    for id in {*block.grid, *(axis for loop in block.loops for axis in loop.axes)} - fixed:
        if axes[id].warps > 1:
            axes[id] = replace(
                axes[id], tile=16 * warps * rng.choice([1, 1, 2] if warps < 12 else [1]), warps=warps
            )
        elif axes[id].tile > 1:
            axes[id] = replace(axes[id], tile=rng.choice([32, 48, 64, 96]))
    warps = max(axis.warps for axis in axes)
    return block.replace(axes=axes, warps=warps, stages=rng.randint(1, 4), cluster=rng.randint(1, 2))


def run(name, change=None):
    """Checks the outputs. Returns the first kernel, and what the compiler said of it."""
    function, inputs, _ = CASES[name]
    graph, compiled = pysuper.trace(function, *inputs), []
    plan = plan_on_warpgroups(graph)
    arrays = slot_arrays(plan, inputs)
    for step in plan.steps:
        for launch in step.stage.launches:
            if change and launch.programs[0].warpgroups:
                kernel = generate_deepest(list(map(change, launch.programs)), DEVICE, "wgmma", exact=False)
            else:
                kernel = codegen.generate(launch, "kernel", DEVICE, exact=False)
            print(kernel.source)
            binary = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch)
            simulator.launch(kernel, binary.ptx, [arrays[step.bindings[number]] for number in kernel.buffers])
            compiled.append((kernel, binary.resources["kernel"]))
    outputs = [array for array, slot in zip(arrays, plan.slots, strict=True) if slot.role == "output"]
    wanted = graph.evaluate(*inputs)
    for got, want in zip(outputs, wanted if graph.returns_tuple else [wanted], strict=True):
        precision = "float16" if name.startswith("tf32") else got.dtype.name
        assert_close(got, np.asarray(want), 2 * TOLERANCE.get(precision, 0) or None)
    return compiled[0]


@pytest.mark.parametrize("name", CASES)
def test_the_sizes_that_the_search_chose(name):
    kernel, resources = run(name)
    assert [each for each in ["ps::wgmma", *CASES[name][2]] if each not in kernel.source] == []
    assert "ps::load_box" in kernel.source or "ps::fence_for_wgmmas" in kernel.source
    assert not resources.serializes_wgmma
    if "grow_registers" in kernel.source:  # a block that starts with fewer waits for ever
        assert resources.registers == 168


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, _, end = metafunc.config.getoption("--sizes").rpartition(":")
        metafunc.parametrize("seed", range(int(first or 0), int(end)))


@pytest.mark.parametrize("name", CASES)
def test_other_sizes(name, seed):
    rng = random.Random(f"{name} {seed}")
    warps = rng.choice([4, 8, 12])
    run(name, lambda block: resized(block, warps, rng))


def test_a_persistent_cluster_loads_its_common_tile_once():
    x, w = half(128, 256), half(512, 256)
    (step,) = plan_on_warpgroups(pysuper.trace(lambda x, w: x @ w.T, x, w)).steps
    (block,) = step.stage.launches[0].programs
    axes = [
        replace(each, tile=128, warps=8) if each.extent == 128 else replace(each, tile=64, warps=1)
        for each in block.axes
    ]

    def loaded(cluster):
        kernel = generate_deepest([block.replace(axes=axes, warps=8, cluster=cluster)], DEVICE, "wgmma")
        ptx, out = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx, half(128, 512)
        counters = simulator.launch(kernel, ptx, [x, w, out])
        assert_close(out, x.astype(np.float64) @ w.T)
        assert len(counters.blocks) == DEVICE.sms
        return counters.global_load_bytes

    assert (loaded(1), loaded(2)) == (w.nbytes + 8 * x.nbytes, w.nbytes + 4 * x.nbytes)


@pytest.mark.parametrize(("rows", "target", "arch"), [(256, DEVICE, "sm_90a"), (8, "h100", "sm_90")])
def test_the_finalists_have_one_of_each_kind(rows, target, arch):
    found = iter(finalists(lambda x, w: x @ w, half(rows, 256), half(256, 256), target=target))
    first, second = (next(found).report.arch for _ in range(2))
    assert first == arch and {first, second} == {"sm_90", "sm_90a"}


@pytest.mark.parametrize("columns", [252, 248])
def test_a_store_into_a_slice_leaves_what_lies_beside_it(columns):
    def into(out, x, w):
        out[...] = x @ w.T
        return out

    big, x, w = np.full((256, 256), 7, np.float16), half(256, 256), half(columns, 256)
    best = pysuper.superoptimize(into, pysuper.in_place(big[:, :columns]), x, w, target=DEVICE)
    source = best.executable.binaries[0].kernel.source
    assert "ps::wgmma" in source and ("ps::store_box" in source) == (columns % 8 == 0)
    best.simulate(big[:, :columns], x, w)
    assert_close(big[:, :columns], x.astype(np.float64) @ w.T)
    assert (big[:, columns:] == 7).all()


def test_only_a_slot_that_threads_read_is_fenced_before_its_release():
    fenced, plain = (run(name)[0].source for name in ("normed_gate", "two_layers"))
    assert ", true> ring" in fenced and ", true> ring" not in plain
