"""The search records how each tile moves and is multiplied, and the generator obeys or refuses."""

import json
from dataclasses import replace

import numpy as np
import pytest
from codegen import kernels
from codegen.blocks import assert_close
from search.proposing import half, launches, programs, single, start, unit_rows, weights

import pysuper
from pysuper import codegen
from pysuper.codegen._methods import with_methods
from pysuper.devices import DEVICES
from pysuper.formats import block_json
from pysuper.ir._core import ARCHITECTURES, architecture
from pysuper.ir.plan import Launch
from pysuper.ir.records import BLOCK_SCALED, Copy, TileSchedule
from pysuper.runtime import simulator
from pysuper.runtime.nvrtc import compile_cuda

A100, H100 = DEVICES["a100"], DEVICES["h100"]
FEW_SMS = replace(H100, sms=2)
PROGRAMS = {
    "product": (lambda x, w: x @ w.T, half(4096, 1024), half(4096, 1024)),
    "unaligned": (lambda x, w: x @ w.T, half(512, 1023), half(512, 1023)),
    "float32": (lambda x, w: x @ w, single(512, 256), single(256, 512)),
    "attention": (lambda q, k, v: weights(q @ k.T) @ v, half(16384, 64), half(2048, 64), half(2048, 64)),
    "rows": (unit_rows, half(4096, 1024)),
    "transpose": (lambda x: x.T + 1, half(2048, 2048)),
}


def methods(program):
    """Of its loads, its products and its stores."""
    return (
        {each.copy.method for each in program.values if each.kind == "load"},
        {each.instruction for each in program.values if each.kind == "product"},
        {each.copy.method for each in program.stores},
    )


def with_values(program, kind, **changes):
    values = [replace(each, **changes) if each.kind == kind else each for each in program.values]
    return program.replace(values=values)


def with_stores(program, copy):
    return program.replace(stores=[replace(each, copy=copy) for each in program.stores])


def product(device=A100, mma="mma.sync", **sizes):
    """A decided program whose warps all lie along the rows, its arrays, and the right answer."""
    block, _, want = kernels.product(**{"m": 256, "k": 256} | sizes)
    rows, columns, depth = block.axes
    program = block.graph().replace(axes=[replace(rows, warps=4), replace(columns, warps=1), depth])
    return with_methods([program], device, mma=mma)[0], block.arrays, want


def generate(program, device):
    return codegen.generate(Launch((program,)), "kernel", device)


@pytest.mark.parametrize(
    ("name", "target", "loads", "products", "schedule"),
    [
        ("product", "a100", {"cp.async"}, {"mma.sync"}, "plain"),
        ("product", "h100", {"tma"}, {"wgmma"}, "persistent"),
        ("unaligned", "h100", {"staged"}, {"mma.sync"}, "plain"),
        ("float32", "h100", {"cp.async"}, {"mma.sync"}, "plain"),
        ("float32", "l4", {"cp.async"}, {"tiled_fma"}, "plain"),
        ("rows", "h100", {"registers"}, set(), "plain"),
    ],
)
def test_the_search_records_its_choices(name, target, loads, products, schedule):
    (program,) = programs(start(*PROGRAMS[name], target=target).best())
    assert (*methods(program)[:2], program.schedule.kind) == (loads, products, schedule)


@pytest.mark.parametrize("target", ["a100", "l4", "h100"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_kernel_has_the_instructions_that_are_recorded_and_no_others(name, target):
    for launch in launches(start(*PROGRAMS[name], target=target).best()):
        (program,), kernel = launch.programs, codegen.generate(launch, "kernel", DEVICES[target])
        loads, products, stores = methods(program)
        recorded = {
            "ps::copy": "cp.async" in loads,
            "ps::load_box": "tma" in loads,
            "ps::store_box": "tma" in stores,
            "ps::mma": "mma.sync" in products,
            "ps::wgmma": "wgmma" in products,
        }
        assert program.is_decided
        assert {call: call in kernel.source for call in recorded} == recorded
        assert (kernel.cluster, kernel.persistent_blocks) == (program.cluster, program.schedule.blocks)
        stored = json.loads(json.dumps(block_json.encode(program)))
        again = block_json.decode(stored)
        assert (again.values, again.stores, again.schedule) == (
            program.values,
            program.stores,
            program.schedule,
        )


@pytest.mark.parametrize(
    ("mma", "change", "having", "lacking"),
    [
        ("mma.sync", lambda p: with_values(p, "load", copy=Copy("registers")), "ps::mma<", "ps::copy"),
        ("mma.sync", lambda p: with_values(p, "load", copy=Copy("staged", True)), "ps::write", "ps::copy"),
        ("mma.sync", lambda p: with_values(p, "load", copy=Copy("cp.async")), "ps::copy", "slot"),
        ("mma.sync", lambda p: with_values(p, "load", copy=Copy("tma", True)), "ps::load_box", "ps::wgmma"),
        ("mma.sync", lambda p: with_values(p, "product", instruction="tiled_fma"), "fmaf", "ps::mma<"),
        ("mma.sync", lambda p: with_stores(p, Copy("registers")), "ps::store", "ps::write"),
        ("wgmma", lambda p: with_values(p, "product", from_shared=(1,)), "from_registers", "from_shared"),
        ("wgmma", lambda p: with_stores(p, Copy("staged")), "ps::write", "ps::store_box"),
        ("wgmma", lambda p: p.replace(schedule=TileSchedule("persistent", 3)), "gridDim.x", "ps::mma<"),
        ("wgmma", lambda p: p.replace(schedule=TileSchedule()), "ps::wgmma", "gridDim.x"),
    ],
)
def test_the_generator_obeys_choices_that_the_search_would_not_make(mma, change, having, lacking):
    program, arrays, want = product(FEW_SMS, mma)
    kernel = generate(change(program), FEW_SMS)
    assert having in kernel.source and lacking not in kernel.source
    ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
    simulator.launch(kernel, ptx, arrays)
    assert_close(arrays[-1], want)


@pytest.mark.parametrize(
    ("device", "sizes", "change", "message"),
    [
        (A100, {}, lambda p: with_values(p, "load", copy=Copy("tma", True)), "has no TMA"),
        (A100, {}, lambda p: with_values(p, "product", instruction="wgmma"), "does not fit wgmma"),
        (A100, {}, lambda p: p.replace(cluster=2), "cannot form clusters"),
        (A100, {}, lambda p: p.replace(stages=1), "load of t0 cannot be done by 'cp.async'"),
        (A100, {}, lambda p: p.replace(schedule=TileSchedule("persistent", 2)), "can be persistent"),
        (A100, {"k": 255}, lambda p: with_values(p, "load", copy=Copy("cp.async")), "by 'cp.async'"),
        (
            A100,
            {"tiles": (64, 64, 8)},
            lambda p: with_values(p, "product", instruction="mma.sync"),
            "not fit",
        ),
        (H100, {"k": 252}, lambda p: with_values(p, "load", copy=Copy("tma", True)), "by 'tma'"),
        (
            H100,
            {"tiles": (64, 512, 32)},
            lambda p: with_values(p, "product", instruction="wgmma"),
            "does not fit wgmma",
        ),
        (H100, {}, lambda p: with_values(p, "product", instruction="wgmma", from_shared=(0,)), "operand 0"),
        (H100, {}, lambda p: with_stores(p, Copy("tma")), "store to t2 cannot be done by 'tma'"),
    ],
)
def test_the_generator_refuses_an_instruction_that_cannot_be_used(device, sizes, change, message):
    program, _, _ = product(device, **sizes)
    with pytest.raises(codegen.Unsupported, match=message) as refusal:
        generate(change(program), device)
    assert (refusal.value.what, refusal.value.reason) == ("schedule", "instruction")


def test_an_overflow_of_shared_memory_is_answered_with_less_of_it():
    search = start(*PROGRAMS["product"])
    (step,) = search.best().steps
    search.reject(step.stage, "shared_memory", 1.5)
    (first,), (second,) = step.stage.launches, launches(search.best())
    assert second.counts["shared_bytes"] <= first.counts["shared_bytes"] / 1.5


def test_a_refused_instruction_is_answered_with_another():
    search = start(*PROGRAMS["product"], target="h100")
    search.reject(search.best().steps[0].stage, "instruction")
    assert methods(*programs(search.best()))[:2] == ({"cp.async"}, {"mma.sync"})


def test_a_kernel_that_overflows_is_replaced_by_one_that_fits(monkeypatch):
    smaller, generate = replace(A100, shared_per_sm=24 * 1024), codegen.generate
    monkeypatch.setattr(
        codegen, "generate", lambda launch, entry, _, **options: generate(launch, entry, smaller, **options)
    )
    x, w = half(1024, 512), half(1024, 512)
    best = pysuper.superoptimize(lambda x, w: x @ w.T, x, w, target=A100, cache=False)
    assert "shared memory" in best.report.rejections[0].reason
    assert 0 < best.executable.binaries[0].kernel.shared_bytes <= smaller.shared_per_block


@pytest.mark.parametrize(
    ("capability", "row"), [(80, 80), (87, 86), (90, 90), (91, 89), (101, 89), (103, 103), (121, 121)]
)
def test_a_gpu_inherits_only_portable_instructions(capability, row):
    assert architecture(capability) is ARCHITECTURES[row]


def test_a_gpu_before_the_first_row_is_refused():
    with pytest.raises(pysuper.Error, match="needs sm_80 or later, not sm_75"):
        architecture(75)


@pytest.mark.parametrize("capability", ARCHITECTURES)
def test_each_architecture_runs_each_of_its_products(capability):
    device = replace(H100, capability=capability)
    for mma, unit in device.architecture.mmas:
        if unit in BLOCK_SCALED:  # serving/test_block_scaled_products.py gives them their scales
            continue
        dtype = "float32" if "tf32" in unit else unit
        program, arrays, want = product(device, mma, m=64, n=64, dtype=dtype, unit=unit)
        kernel = generate(program, device)
        assert methods(program)[1] == {mma}
        assert kernel.arch == f"sm_{capability}{device.architecture.mmas[mma, unit].suffix}"
        ptx = compile_cuda(codegen.prelude([kernel]) + kernel.source, kernel.arch).ptx
        simulator.launch(kernel, ptx, arrays)
        assert_close(arrays[-1], want.astype(np.float64), 2e-2)
