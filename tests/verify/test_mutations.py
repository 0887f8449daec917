"""The verifier accepts what the search proposes, and rejects it after any one piece of damage."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from verify.proposals import mutants, planned, programs_of, stage_of, with_program

from pysuper import spec
from pysuper.ir._core import Index
from pysuper.verify import Rejected, check_plan, check_stage, effort_for


def attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def banded(q, k, v):
    age = np.arange(q.shape[1], like=q)[:, None] - np.arange(k.shape[1], like=q)
    return attend(np.where((age >= 0) & (age < 700), q @ k.swapaxes(1, 2), -np.inf), v)


def decode(q, k, v):
    return attend(q @ k.T, v)


def normed_product(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) @ w


PROGRAMS = {
    banded: [spec((24, 1500, 32), "float16")] * 3,
    decode: [spec((128, 128), "float16"), *[spec((33000, 128), "float16")] * 2],
    normed_product: [spec((13, 1000), "float16"), spec((1000, 3000), "float16")],
}


@functools.cache
def proposal(function):
    return stage_of(function, *PROGRAMS[function])


def drop_rescale(value, _):
    return replace(value, rescale=-1) if value.rescale >= 0 else None


def rescale_by_one(value, _):
    return replace(value, kind="running") if value.kind == "previous" else None


def swap_operands(value, _):
    return replace(value, args=value.args[::-1]) if value.kind == "map" and value.op == "div" else None


def nudge_constant(value, _):
    ordinary = value.kind == "constant" and value.dtype == "float32" and 0 < abs(value.scalar) < np.inf
    return replace(value, scalar=np.nextafter(value.scalar, 0)) if ordinary else None


def shift_load(value, _):
    return replace(value, index=(*value.index[:-1], value.index[-1] + 1)) if value.kind == "load" else None


def shift_mask(value, _):
    return replace(value, index=(value.index[0] + 1,)) if value.kind in ("test", "position") else None


def sum_to_max(value, _):
    return (
        replace(value, op="max")
        if value.kind == "reduce" and value.op == "add" and value.rescale < 0
        else None
    )


def tile_of(loop, program):
    return program.axes[loop.axes[0]].tile


def end_a_tile_early(loop, program):
    last = loop.last or (Index(program.axes[loop.axes[0]].extent - 1),)
    return replace(loop, last=tuple(each - tile_of(loop, program) for each in last))


def start_a_tile_late(loop, program):
    return replace(loop, first=tuple(each + tile_of(loop, program) for each in loop.first or (Index(0),)))


def end_early_in_one_block(loop, program):
    """Of hundreds of blocks, so that no sample would meet it."""
    if not loop.last:
        return None
    head = next(id for id in program.grid if program.axes[id].extent == 24)
    only_head_16 = (Index.axis(head) + 7) % 24 // 23
    return replace(loop, last=tuple(each - only_head_16 * tile_of(loop, program) for each in loop.last))


def shift_store(store, _):
    return replace(store, index=(*store.index[:-1], store.index[-1] + 1))


def fold_store(store, _):
    return replace(store, index=(*store.index[:-1], store.index[-1] // 2))


def reverse_store(store, program):
    extent = program.buffers[store.buffer].shape[-1]
    return replace(store, index=(*store.index[:-1], extent - 1 - store.index[-1]))


FIELD, SKIP = "differs in a finite field", "not shown to be masked"
DAMAGE = [
    (banded, "values", drop_rescale, FIELD),
    (banded, "values", rescale_by_one, FIELD),
    (banded, "values", shift_mask, f"{FIELD}|{SKIP}"),
    (banded, "loops", end_a_tile_early, SKIP),
    (banded, "loops", start_a_tile_late, SKIP),
    (banded, "loops", end_early_in_one_block, SKIP),
    (decode, "values", shift_load, FIELD),
    (decode, "values", swap_operands, FIELD),
    (decode, "values", sum_to_max, FIELD),
    (normed_product, "values", nudge_constant, FIELD),
    (normed_product, "values", shift_load, FIELD),
    (normed_product, "stores", shift_store, "a store leaves"),
    (normed_product, "stores", fold_store, "written twice"),
    (normed_product, "stores", reverse_store, FIELD),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_proposal_passes(function):
    evidence = check_stage(proposal(function))
    assert evidence.blocks == sum(program.blocks for program in programs_of(proposal(function)))
    assert evidence.compared > 0 and evidence.trials > 0


@pytest.mark.parametrize(("function", "part", "damage", "reason"), DAMAGE)
def test_damage_is_caught(function, part, damage, reason):
    for mutant in mutants(proposal(function), part, damage):
        with pytest.raises(Rejected, match=reason):
            check_stage(mutant)


def test_a_loop_may_walk_more_than_it_must():
    for mutant in mutants(proposal(banded), "loops", lambda loop, _: replace(loop, first=(), last=())):
        assert check_stage(mutant).compared


def test_an_output_that_nothing_writes():
    stage = stage_of(lambda x: (x + 1, x * 2), spec((64, 64), "float32"))
    victim = programs_of(stage)[0]
    with pytest.raises(Rejected, match="never written"):
        check_stage(with_program(stage, victim, victim.replace(stores=victim.stores[1:])))


def test_the_halves_of_a_split_cannot_share_a_launch():
    first, second = proposal(decode).launches
    merged = replace(first, programs=first.programs + second.programs)
    with pytest.raises(Rejected, match="read before"):
        check_stage(replace(proposal(decode), launches=(merged,)))


class TestWiring:
    graph, plan = planned(lambda a, b, c: (a @ b) @ c, *[spec((32, 32), "float32")] * 3, fused=False)

    def check(self, *steps):
        check_plan(self.graph, replace(self.plan, steps=steps))

    def test_the_plan_passes_and_needs_every_step(self):
        self.check(*self.plan.steps)
        with pytest.raises(Rejected, match="do not add up"):
            self.check(*self.plan.steps[:-1])

    def test_steps_out_of_order(self):
        with pytest.raises(Rejected, match="no earlier stage"):
            self.check(*reversed(self.plan.steps))

    def test_inputs_crossed(self):
        first, *rest = self.plan.steps
        a, b, *others = first.bindings
        with pytest.raises(Rejected, match="do not add up"):
            self.check(replace(first, bindings=(b, a, *others)), *rest)

    def test_an_input_overwritten(self):
        first, *rest = self.plan.steps
        with pytest.raises(Rejected, match="overwrites"):
            self.check(replace(first, bindings=(*first.bindings[:2], 2, *first.bindings[3:])), *rest)


def test_a_stage_of_a_deep_plan_gets_fewer_samples_which_still_catch_damage():
    stage, least = proposal(normed_product), effort_for(1000)
    assert effort_for(1) == effort_for(32) == 1 > effort_for(33) > least > 0
    assert 0 < check_stage(stage, effort=least).compared < check_stage(stage).compared
    for damage in (shift_load, nudge_constant):
        for mutant in mutants(stage, "values", damage):
            with pytest.raises(Rejected):
                check_stage(mutant, effort=least)
