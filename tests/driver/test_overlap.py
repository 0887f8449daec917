"""Launches that start early: what they read before they wait, and when they release the next."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import pysuper
from pysuper.codegen.loop_ir.early_loads import load_early
from pysuper.codegen.loop_ir.nodes import Assign, Block, Call, Declare, Define, Exit
from pysuper.codegen.loop_ir.program import EarlyStart, LoopProgram
from pysuper.devices import DEVICES
from pysuper.driver import overlap
from pysuper.driver.compilation import Refused
from pysuper.ir.plan import Overlap, Plan, Step

RELEASE = "griddepcontrol.launch_dependents"
# Rows, width and hidden units, for each way that the second product loads its weights.
SIZES = {
    "ld.global": (1, 512, 1024),
    "cp.async.cg": (16, 1024, 1024),
    "cp.async.bulk.prefetch": (256, 1024, 1024),
}


def layers(x, up, down):
    return pysuper.stored(np.tanh(x @ up)) @ down


def specs(rows, width, hidden):
    return [pysuper.spec(shape, "float16") for shape in [(rows, width), (width, hidden), (hidden, width)]]


@functools.cache
def best(instruction, target="h100"):
    return pysuper.superoptimize(
        layers, *specs(*SIZES[instruction]), target=target, measure=False, cache=False
    )


def ptx_of(result):
    return [call.binary.compiled.ptx for call in result.executable.calls]


def early_slots(call):
    kernel = call.binary.kernel
    return {call.slots[kernel.buffers.index(each)] for each in kernel.early_buffers}


@pytest.mark.parametrize("instruction", SIZES)
def test_weights_load_before_the_wait(instruction):
    result = best(instruction)
    first, second = result.executable.calls
    assert (first.binary.kernel.waits, early_slots(first), early_slots(second)) == (False, set(), {2})
    source = second.binary.kernel.source.partition("ps::wait_for_previous_kernel")[0]
    assert {"ld.global": "ps::load<", "cp.async.cg": "ps::copy<"}.get(
        instruction, "ps::prefetch_box"
    ) in source
    assert instruction in second.binary.compiled.ptx
    assert not [each for each in result.report.rejections if each.by.startswith("check")]


def test_a_loop_that_loads_to_registers_prefetches_its_first_weights():
    def decode(x, up, down):
        return layers(x, up.T, down.T)

    arrays = [pysuper.spec(shape, "float16") for shape in [(1, 512), (8192, 512), (2048, 8192)]]
    second = pysuper.superoptimize(decode, *arrays, target="h100").executable.calls[1].binary
    before, _, after = second.kernel.source.partition("ps::wait_for_previous_kernel")
    assert re.findall(r"ps::prefetch\(\s*(\w+)", before) == ["down"] and "ps::prefetch" not in after
    assert "prefetch.global.L2" in second.compiled.ptx


def test_a_kernel_releases_the_next_only_if_that_fits_beside_it():
    assert [RELEASE in each for each in ptx_of(best("ld.global"))] == [True, False]
    assert [RELEASE in each for each in ptx_of(best("cp.async.bulk.prefetch"))] == [False, False]


def test_earlier_gpus_get_ordinary_launches():
    assert not any("griddepcontrol" in each for each in ptx_of(best("ld.global", "a100")))


def test_an_array_that_is_written_in_place_is_not_read_early():
    def step(x, cache, w):
        cache[3] = x
        return np.tanh(np.tanh(x @ cache.T) @ cache) @ w, cache

    x, cache, w = (pysuper.spec(shape, "float32") for shape in [(512,), (1024, 512), (512, 1024)])
    examples = x, pysuper.in_place(cache), w
    calls = pysuper.superoptimize(step, *examples, target="h100", measure=False).executable.calls
    assert any(1 in call.slots for call in calls[1:])
    assert 2 in (early := set().union(*map(early_slots, calls)))
    assert 1 not in early


def test_a_shared_kernel_reads_early_only_what_is_unwritten_in_all_its_uses(monkeypatch):
    plans, placements = [], overlap.placements
    monkeypatch.setattr(
        "pysuper.driver.compilation.placements", lambda *given: plans.append(given[0]) or placements(*given)
    )
    best.__wrapped__("ld.global")
    (first, second), slots = plans[0].steps, plans[0].slots
    again = Step(second.stage, tuple(3 if slot == 2 else slot for slot in second.bindings))

    def early(*steps):
        return placements(Plan(slots, steps), DEVICES["h100"])[second.stage].overlaps[0].early_buffers

    assert early(first, second, second) == {second.bindings.index(2)}
    assert not early(first, second, again)
    assert not early(second, first, second)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_check_refuses_a_kernel_that_reads_a_result_early(monkeypatch, sampled):
    def reckless(plan, device):
        return {
            stage: replace(
                each, overlaps=(Overlap(frozenset(range(len(stage.graph.inputs)))),) * len(each.overlaps)
            )
            for stage, each in overlap.placements(plan, device).items()
        }

    def give_up(self, *arguments, **options):
        original(self, *arguments, **options)
        raise RuntimeError(str(self))

    original = Refused.__init__
    monkeypatch.setattr("pysuper.driver.compilation.placements", reckless)
    monkeypatch.setattr("pysuper.driver.simulation_check.Checker._is_cheap", lambda *_: not sampled)
    monkeypatch.setattr(Refused, "__init__", give_up)
    with pytest.raises(RuntimeError, match=r"race .* comes before griddepcontrol\.wait"):
        best.__wrapped__("ld.global")


def test_a_saved_result_keeps_its_early_reads(tmp_path):
    best("ld.global").save(tmp_path / "layers.pysuper")
    loaded, arrays = (
        pysuper.load(tmp_path / "layers.pysuper"),
        [np.ones(x.shape, x.dtype) for x in specs(*SIZES["ld.global"])],
    )
    assert early_slots(loaded.executable.calls[1]) == {2}
    np.testing.assert_array_equal(loaded.simulate(*arrays)[0], layers(*arrays))


def test_blocks_past_a_run_time_size_wait_before_they_leave():
    x, *weights = specs(pysuper.Dim("tokens", 0, 16), 1024, 1024)
    result = pysuper.superoptimize(layers, x, *weights, target="h100", measure=False)
    assert any(call.binary.kernel.early_buffers for call in result.executable.calls)
    for tokens in (0, 3):
        arrays = [np.ones(shape, np.float16) for shape in [(tokens, 1024), (1024, 1024), (1024, 1024)]]
        np.testing.assert_array_equal(result.simulate(*arrays)[0], layers(*arrays))


def before_the_wait(*items):
    start = EarlyStart(frozenset({"x", "w"}), frozenset({"w"}), 2, "left", releases=False)
    program = LoopProgram(Block(items=list(items)), 128, 1, early_start=start)
    load_early(program)
    place = [getattr(each, "function", "") for each in program.body.items].index(
        "ps::wait_for_previous_kernel"
    )
    return [each for each in program.body.items[:place] if not isinstance(each, Declare)]


def test_a_load_stays_behind_what_it_depends_on():
    load, index = Assign("a", "ps::load<1>(w + i)"), Define("int", {"i": "lane"})
    assert before_the_wait(index, Assign("b", "ps::load<1>(x)"), load) == [index, load]
    assert before_the_wait(Assign("i", "ps::load<1>(x)"), load) == []
    assert before_the_wait(Call("ps::store", ["a", "x"]), load) == []
    guard, leave, moved = before_the_wait(Exit(["n == 0"]), load)
    assert (guard.conditions, guard.items[0].function) == (leave.conditions, "ps::wait_for_previous_kernel")
    assert moved is load
