"""Products into tensor memory give right kernels, for the programs of the warpgroups' tests and more."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from codegen import test_hopper
from codegen.blocks import TOLERANCE, assert_close, generate_deepest, slot_arrays
from codegen.programs import brain, single
from ml_dtypes import bfloat16, float8_e4m3fn

import pysuper
from pysuper import codegen
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

# So few SMs that small programs fill them, and their blocks persist.
DEVICE = replace(DEVICES["b200"], sms=2, tensor_tflops=30, float32_tflops=1, memory_gbps=200)
# Between them these have each source of each operand.
BORROWED = """ragged_layer transposed_and_sliced normed_gate integer_product causal_attention two_layers
    two_projections deep_product small_pages gathered_keys both_converted
    convolution_channels_last tf32_attention"""
CASES = {name: test_hopper.CASES[name][:2] for name in BORROWED.split()}


def case(*inputs):
    def register(function):
        CASES[function.__name__] = (function, inputs)
        return function

    return register


def float8(*shape):
    return single(*shape).astype(float8_e4m3fn)


@case(brain(512, 512), brain(512, 768))
def plain_product(x, w):
    return x @ w


@case(float8(256, 1024), float8(256, 1024))
def deep_float8(x, w):
    return x.astype(np.float32) @ w.astype(np.float32).T


@case(float8(256, 512), float8(512, 512), single(256, 4), single(4, 4))
def float8_in_tiles(x, w, s, t):
    rows = x.astype(np.float32) * np.repeat(s, 128, 1)
    columns = w.astype(np.float32) * np.repeat(np.repeat(t, 128, 0), 128, 1)
    return (rows @ columns.T).astype(bfloat16)


def uses_tensor_memory(program):
    return any(value.instruction == "tcgen05" for value in program.values)


def plan_in_tensor_memory(graph):
    search = Search(graph.kn, DEVICE, allow_tf32=graph.name.startswith("tf32"))
    plan = search.best()
    stage = plan.steps[0].stage
    return plan if uses_tensor_memory(stage.launches[0].programs[0]) else search.counterpart(stage)


def run(name, change=None):
    """Checks the outputs. Returns the first kernel, and its counters."""
    function, inputs = CASES[name]
    graph, ran = pysuper.trace(function, *inputs), []
    plan = plan_in_tensor_memory(graph)
    arrays = slot_arrays(plan, inputs)
    for step in plan.steps:
        for launch in step.stage.launches:
            if change and uses_tensor_memory(launch.programs[0]):
                kernel = generate_deepest(list(map(change, launch.programs)), DEVICE, "tcgen05", exact=False)
            else:
                kernel = codegen.generate(launch, "kernel", DEVICE, exact=False)
            print(kernel.source)
            ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
            bound = [arrays[step.bindings[number]] for number in kernel.buffers]
            ran.append((kernel, simulator.launch(kernel, ptx, bound)))
    outputs = [array for array, slot in zip(arrays, plan.slots, strict=True) if slot.role == "output"]
    wanted = graph.evaluate(*inputs)
    for got, want in zip(outputs, wanted if graph.returns_tuple else [wanted], strict=True):
        precision = "float16" if name.startswith("tf32") else got.dtype.name
        assert_close(got, np.asarray(want), 2 * TOLERANCE.get(precision, 0) or None)
    return ran[0]


@pytest.mark.parametrize("name", CASES)
def test_the_sizes_that_the_search_chose(name):
    kernel, _ = run(name)
    assert "ps::tcgen05_mma" in kernel.source and kernel.arch == "sm_100a"


def with_tiles(block, rows, warps, others, cluster=1, stages=3):
    """The axis that the warps divide takes `rows`. Loops with bounds keep their tiles."""
    free = {*block.grid, *(axis for loop in block.loops for axis in loop.axes)}
    axes = list(block.axes)
    for id, axis in enumerate(axes):
        if id in free and axis.tile > 1:
            axes[id] = replace(axis, tile=rows, warps=warps) if axis.warps > 1 else replace(axis, tile=others)
    grid = sorted(block.grid, key=lambda id: axes[id].warps > 1)
    schedule = pysuper.ir.records.TileSchedule()
    return block.replace(axes=axes, grid=grid, warps=warps, stages=stages, cluster=cluster, schedule=schedule)


@pytest.mark.parametrize(
    ("name", "rows", "warps"),
    [("two_layers", 64, 4), ("two_layers", 128, 4), ("ragged_layer", 256, 4), ("two_layers", 256, 8)],
)
def test_each_way_in_which_warps_share_the_lanes(name, rows, warps):
    others, stages = (64, 1) if rows == 256 else (48, 2)
    kernel, _ = run(name, lambda block: with_tiles(block, rows, warps, others, stages=stages))
    assert f", 1, {min(rows, 128)}, " in kernel.source


def test_a_pair_of_blocks_loads_and_reads_half_of_the_second_operand_each():
    (_, alone), (kernel, paired) = (
        run("plain_product", partial(with_tiles, rows=128, warps=8, others=128, cluster=n)) for n in (1, 2)
    )
    assert kernel.cluster == 2 and paired.tensor_flops == alone.tensor_flops
    assert paired.global_load_bytes == 0.75 * alone.global_load_bytes
    assert paired.shared_wavefronts < 0.85 * alone.shared_wavefronts


def test_the_epilogue_s_warps_have_no_part_in_a_plain_product_s_loop():
    source = run("plain_product")[0].source
    consumers = source[source.rindex("\n  else {") :]
    assert "ps::Results<2, " in source and "gridDim.x" in consumers
    assert "ps::read_sums" in consumers and not re.search(r"ring|_trip", consumers)


def test_each_product_of_attention_has_an_issuer_and_its_sum_is_rescaled_where_it_lies():
    source = run("causal_attention")[0].source
    assert source.count("ps::elect()") == 3
    assert "ps::rescale_sums" in source and "ps::write_fragment" in source


def test_a_rescaled_sum_is_stored_only_once_its_load_has_ended():
    """The manual asks for that. The executor cannot, since CUTLASS does not wait."""
    kernel = run("causal_attention")[0]
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    steps = " ".join(re.findall(r"tcgen05\.(ld|st|wait::ld)\b", ptx))
    assert "ld wait::ld st" in steps and not re.search(r"(?<!:)ld st", steps)


def test_too_many_columns_are_refused():
    function, inputs = CASES["plain_product"]
    (block,) = plan_in_tensor_memory(pysuper.trace(function, *inputs)).steps[0].stage.launches[0].programs
    with pytest.raises(codegen.Unsupported, match="1024 columns of tensor memory"):
        generate_deepest([with_tiles(block, 512, 8, 256, stages=1)], DEVICE, "tcgen05")


def test_a_launch_that_starts_early_still_waits_for_its_sums():
    x, w, v = brain(256, 512), brain(512, 512), brain(512, 256)
    best = pysuper.superoptimize(
        lambda x, w, v: pysuper.stored(x @ w) @ v, x, w, v, target=replace(DEVICE, sms=4), cache=False
    )
    ptx = best.executable.binaries[-1].compiled.ptx
    assert "tcgen05.mma" in ptx and "griddepcontrol.wait" in ptx and not best.report.rejections
    assert_close(
        best.simulate(x, w, v)[0], x.astype(np.float64) @ w.astype(np.float64) @ v.astype(np.float64)
    )


def test_a_launch_is_not_saved_by_thirty_times_the_products():
    graph = pysuper.trace(lambda q, k, v: q @ k.mT @ v, *[pysuper.spec((8, 2048, 64), "float16")] * 3)
    launches = [
        each for step in Search(graph.kn, DEVICES["b200"]).best().steps for each in step.stage.launches
    ]
    assert len(launches) == 2


def test_a_block_with_no_rows_at_this_size_still_frees_its_columns():
    tokens, w = pysuper.Dim("tokens", 513, 1024), brain(256, 256)
    best = pysuper.superoptimize(
        lambda x, w: x @ w,
        pysuper.spec((tokens, 256), "bfloat16"),
        w,
        target=replace(DEVICE, sms=8),
        cache=False,
    )
    x = brain(520, 256)
    got, counters = best.simulate(x, w)
    assert_close(got, x.astype(np.float64) @ w.astype(np.float64))
    assert counters[0].tensor_flops < 2 * 1024 * 256 * 256
