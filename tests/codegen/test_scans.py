"""A scan's kernel is right with any tiles, warps, steps to a tile and pipeline depth."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from codegen.blocks import TOLERANCE, assert_close, generate_deepest, slot_arrays
from scan_programs import PROGRAMS

import pysuper
from pysuper import codegen
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

DEVICE = DEVICES["h100"]
TILES = (1, 2, 3, 4, 8, 8, 12, 16, 16, 24, 32, 64)
MOST_ELEMENTS = 64  # of a tile, in one thread


def resized(program, rng):
    """A product keeps its warps. Tiles that do not suit the tensor cores leave it to multiply-adds."""
    shared = {axis for each in program.values if each.kind == "window" for axis in each.over} & {
        *program.grid
    }
    has_warps = any(axis.warps > 1 for axis in program.axes)
    for _ in range(100):
        axes = list(program.axes)
        for id in (each for each in program.grid if rng.random() < 0.7):
            tile = rng.choice([each for each in TILES if each < 2 * axes[id].extent]) * axes[id].warps
            axes[id] = replace(axes[id], tile=tile)
        cluster = math.prod(axes[id].tiles for id in shared)
        warps = program.warps if has_warps else rng.choice([1, 2, 4, 8])
        if cluster <= 8 and all(
            math.prod(axes[id].tile for id in own) <= MOST_ELEMENTS * 32 * warps for own in program.value_axes
        ):
            break
    else:
        return program
    gathers = any(each.gathered for each in program.values)
    length = program.axes[program.loops[0].axes[0]].extent
    steps = 1 if gathers else rng.choice([each for each in (1, 1, 2, 4, 8, 16, 64) if each < 2 * length])
    loops = [replace(loop, steps=steps) for loop in program.loops]
    return program.replace(axes=axes, loops=loops, warps=warps, stages=rng.randint(1, 4), cluster=cluster)


def pytest_generate_tests(metafunc):
    first, _, end = metafunc.config.getoption("--sizes").rpartition(":")
    metafunc.parametrize("seed", range(int(first or 0), int(end)))


@pytest.mark.parametrize("name", [each for each in PROGRAMS if each != "wide_network"])
def test_random_sizes(name, seed):
    function, inputs = PROGRAMS[name]
    graph = pysuper.trace(function, *inputs)
    plan = Search(graph.kn, DEVICE).best()
    (step,) = plan.steps
    (program,) = step.stage.launches[0].programs
    kernel = generate_deepest([resized(program, random.Random(f"{name} {seed}"))], DEVICE, "mma.sync")
    print(kernel.source)
    arrays = slot_arrays(plan, inputs)
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    simulator.launch(kernel, ptx, [arrays[step.bindings[number]] for number in kernel.buffers])
    outputs = [array for array, slot in zip(arrays, plan.slots, strict=True) if slot.role == "output"]
    wanted = graph.evaluate(*inputs)
    for got, want in zip(outputs, wanted if graph.returns_tuple else [wanted], strict=True):
        assert_close(
            got, np.asarray(want), 2 * TOLERANCE[got.dtype.name] if got.dtype.name in TOLERANCE else None
        )
