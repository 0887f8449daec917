"""Rows that several passes read stay in shared memory, alone or across a cluster."""

from dataclasses import replace

import numpy as np
import pytest
from codegen.blocks import Block, assert_close, normal, wide
from search.proposing import count, half, log_weights, programs, single, start, unit_rows, weights

import pysuper
from pysuper import codegen
from pysuper.codegen._methods import with_methods
from pysuper.devices import DEVICES
from pysuper.ir.plan import Launch
from pysuper.ir.records import Copy, TileSchedule
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

A100, H100 = DEVICES["a100"], DEVICES["h100"]


def layer_norm(x):
    return unit_rows(x - x.mean(-1, keepdims=True))


def resident_loads(plan):
    return [value for program in programs(plan) for value in program.values if value.copy.resident]


@pytest.mark.parametrize("function", [unit_rows, layer_norm, weights, log_weights])
@pytest.mark.parametrize(
    ("target", "x"), [("a100", half(2048, 32768)), ("h100", half(2048, 65536)), ("h100", single(512, 200000))]
)
def test_a_long_row_is_read_once(function, target, x):
    plan = start(function, x, target=target).best()
    (program,) = programs(plan)
    assert resident_loads(plan) or not program.loops  # without a loop, registers hold the row
    assert count(plan, "dram_read_bytes") == np.prod(x.shape) * np.dtype(x.dtype).itemsize


def group_norm(x, gain):
    centred = x - x.mean((2, 3), keepdims=True)
    return centred / np.sqrt((centred * centred).mean((2, 3), keepdims=True) + 1e-5) * gain[..., None]


def test_a_row_of_several_axes_stays_too():
    x, gain = normal((4, 8, 10, 9000)), normal((8, 10), seed=1)
    best = pysuper.superoptimize(group_norm, x, gain, target="h100", cache=False)
    got, (counters,) = best.simulate(x, gain)
    assert_close(got, group_norm(wide(x), wide(gain)))
    assert counters.global_load_bytes < 1.2 * x.nbytes and not best.report.rejections


def test_a_row_that_fits_nowhere_is_loaded_in_each_pass():
    plan = start(unit_rows, single(512, 2**20), target="h100").best()
    assert not resident_loads(plan) and 32 * count(plan, "global_sectors") >= 3 * 512 * 2**22


def test_a_short_row_stays_in_registers():
    assert not resident_loads(start(weights, half(8192, 4096), target="h100").best())


def two_passes(length, tile, rows, cluster, start=0):
    """Each row less its maximum and over its sum, and that sum."""
    x = normal((5, start + length), seed=length) + np.float16(1)
    block = Block()
    m, k, n = block.grid("m", 5, rows), block.loop("k", length, tile), block.loop("n", length, tile)
    first = block.load(x, m, k + start)
    top, total = block.reduce("max", first, k), block.reduce("add", first, k)
    block.store((block.load(x, m, n + start) - top) / total, "float32", m, n)
    block.store(total, "float32", m)
    (program,) = with_methods([block.graph()], H100, ())
    copy = Copy("staged" if x.shape[1] % 2 else "cp.async", resident=True)
    program = program.replace(
        values=[replace(v, copy=copy) if v.kind == "load" else v for v in program.values]
    )
    if cluster > 1:
        program = program.replace(cluster=cluster, schedule=TileSchedule("clustered"))
    return program, x


@pytest.mark.parametrize(
    ("length", "tile", "rows", "cluster", "start"),
    [
        (4096, 1024, 1, 1, 0),
        (4096, 256, 2, 8, 0),
        (5000, 1024, 1, 4, 0),  # the last block has nothing to do
        (3001, 512, 4, 2, 0),  # rows are not aligned for cp.async
        (3005, 512, 1, 2, 3),  # each tile is a window
    ],
)
def test_each_element_is_loaded_once(length, tile, rows, cluster, start):
    program, x = two_passes(length, tile, rows, cluster, start)
    kernel = codegen.generate(Launch((program,)), "kernel", H100)
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    out, total = np.zeros((5, length), np.float32), np.zeros(5, np.float32)
    counters = simulator.launch(kernel, ptx, [x, out, total])
    row = wide(x[:, start:])
    assert_close(total, row.sum(1))
    assert_close(out, (row - row.max(1, keepdims=True)) / row.sum(1, keepdims=True))
    assert counters.global_load_bytes <= 1.02 * x.nbytes
    assert counters.global_store_bytes == out.nbytes + total.nbytes
    assert kernel.grid == -(-5 // rows) * cluster


@pytest.mark.parametrize(("device", "cluster"), [(A100, 2), (H100, 16)])
def test_a_cluster_that_the_gpu_cannot_form_is_refused(device, cluster):
    with pytest.raises(codegen.Unsupported, match=f"cannot form clusters of {cluster}"):
        codegen.generate(Launch((two_passes(4096, 256, 1, cluster)[0],)), "kernel", device)


def test_a_softmax_across_a_cluster_is_saved_and_runs(tmp_path):
    x = normal((4, 70001), "float32", scale=3)
    x[0, :60000], x[1] = -np.inf, -np.inf
    pysuper.superoptimize(weights, pysuper.spec(x.shape, "float32"), target="h100").save(
        tmp_path / "best.pysuper"
    )
    best = pysuper.load(tmp_path / "best.pysuper")
    got, (counters,) = best.simulate(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, weights(wide(x)), rtol=1e-5)
    assert counters.global_load_bytes == x.nbytes and not best.report.rejections
