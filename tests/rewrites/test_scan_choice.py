"""The driver takes the forms of a scan by cost, and the verifier refuses wrong ones."""

import numpy as np
import pytest
from serving.agreement import assert_agrees, optimized

import pysuper
from pysuper.driver.samples import recurrent_factors
from pysuper.ir.specs import numpy_dtype
from pysuper.rewrites import rewritten
from pysuper.rewrites.scans import ChunkedScans, HoistedWork, ParallelScans, UnrolledScans, chunks, decays
from pysuper.verify import fields, long_scans
from pysuper.verify.rewrites import find_fault
from tests import linear_steps
from tests.linear_steps import arrays, looped


@pytest.mark.parametrize("step", [linear_steps.gated_delta_rule, linear_steps.with_a_bonus])
def test_chunked_kernels_with_a_ragged_chunk_and_decays_of_zero(step):
    given = arrays(333, keys=64, values=64, dtype=numpy_dtype("bfloat16"))
    given[4][[3, 64]], given[4][100:140] = 0, 1e-20
    best = optimized(looped(step), *given)
    assert ChunkedScans.name in best.report.steps
    assert sum(each.tensor_flops for each in assert_agrees(best, looped(step), *given))


def test_prefill_with_the_state_in_place():
    def prefill(state, *tokens):
        state[...], ys = looped(linear_steps.no_decay)(state, *tokens)
        return state, ys

    first, *tokens = arrays(200, keys=64, values=64, dtype=np.float16)
    best = optimized(prefill, pysuper.in_place(first), *tokens)
    assert ChunkedScans.name in best.report.steps
    assert_agrees(best, prefill, first, *tokens)


def filtered(x):
    def step(past, sample):
        y = sample + 1.2 * past[0] - 0.5 * past[1]
        return (y, past[0]), y

    return pysuper.scan(step, (0.0, 0.0), x)[1]


def test_a_long_filter_is_a_parallel_scan():
    x = np.random.default_rng(0).standard_normal((5000, 4), np.float32)
    best = optimized(filtered, x)
    assert ParallelScans.name in best.report.steps
    assert_agrees(best, filtered, x)


def elman(x, w):
    return pysuper.scan(lambda h, row: (np.tanh(np.concatenate([row, h], -1) @ w), None), x[0, :, :32], x)[0]


def test_a_projection_of_a_joined_input_leaves_the_loop():
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(-1, 1, shape).astype(np.float16) for shape in [(40, 16, 512), (544, 32)])
    best = optimized(elman, x, w / 16)
    assert HoistedWork.name in best.report.steps
    assert_agrees(best, elman, x, w / 16)


def test_a_step_that_no_block_can_hold_is_unrolled():
    def function(x):
        return pysuper.scan(lambda h, row: (h / abs(h).max() + row, None), x[0], x)[0]

    assert UnrolledScans.name in optimized(function, pysuper.spec((6, 1 << 21), "float32")).report.steps


def state_is_not_carried(monkeypatch):
    monkeypatch.setattr(chunks._State, "after", lambda own: own.start.array)


def decay_is_applied_twice(monkeypatch):
    right = decays._Scan.running_product
    monkeypatch.setattr(decays._Scan, "running_product", lambda own, x: right(own, own._space.product(x, x)))


def filling_steps_decay(monkeypatch):
    monkeypatch.setattr(decays.Space, "is_real", lambda own: own.apply("le", *[own.position("step")] * 2))


def system_is_not_solved(monkeypatch):
    monkeypatch.setattr(chunks, "substituted", lambda matrix, right: right - matrix)


@pytest.mark.parametrize(
    "damage", [None, state_is_not_carried, decay_is_applied_twice, filling_steps_decay, system_is_not_solved]
)
@pytest.mark.parametrize("step", [linear_steps.gated_delta_rule, linear_steps.delta_rule_with_channel_decay])
def test_damaged_chunks_are_refused(monkeypatch, step, damage):
    graph = pysuper.trace(looped(step), *arrays(77))
    if damage:
        damage(monkeypatch)
    assert ("differs" in (fault := find_fault(rewritten(graph, ChunkedScans)) or "")) == bool(damage)
    assert damage or not fault


@pytest.mark.parametrize("damage", [None, state_is_not_carried, decay_is_applied_twice, filling_steps_decay])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_ends_of_a_long_scan_decide_unless_they_differ(monkeypatch, damage, reverse):
    graph, all_steps = pysuper.trace(looped(linear_steps.gated_delta_rule, reverse), *arrays(333)), []
    monkeypatch.setattr(long_scans, "AFFORDABLE", 0)
    monkeypatch.setattr(long_scans, "WORK", 0)
    samples = fields.affordable_samples
    monkeypatch.setattr(fields, "affordable_samples", lambda *args: all_steps.append(args) or samples(*args))
    if damage:
        damage(monkeypatch)
    assert bool(find_fault(rewritten(graph, ChunkedScans))) == bool(all_steps) == bool(damage)


def test_the_inputs_that_are_drawn_small_are_those_of_the_steps_products():
    graph = pysuper.trace(looped(linear_steps.gated_delta_rule), *arrays(20))
    assert [list(graph.inputs)[number] for number in sorted(recurrent_factors(graph.kn))] == ["q", "k"]
