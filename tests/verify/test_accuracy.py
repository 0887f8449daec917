"""Rewrites that are equal over the reals, and that only the accuracy test can tell apart."""

from dataclasses import replace

import numpy as np
import pytest
from verify.proposals import mutants, planned, stage_of

import pysuper
from pysuper import spec
from pysuper.verify import Rejected, check_stage

ROWS = spec((8, 256), "float32")
HALVES = spec((8, 256), "float16")


def softmax(x):
    return plain_softmax(x - x.max(-1, keepdims=True))


def plain_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def variance_by_moments(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def offered(candidate, written, *examples):
    """The kernels of one function, put forward for another."""
    return replace(stage_of(candidate, *examples), graph=pysuper.trace(written, *examples).kn)


@pytest.mark.parametrize(
    ("worse", "better", "example", "complaint"),
    [
        (plain_softmax, softmax, ROWS, "not finite"),
        (plain_softmax, softmax, HALVES, "not finite"),
        (variance_by_moments, lambda x: x.var(-1), ROWS, "x has mean .* relative error"),
        (variance_by_moments, lambda x: x.var(-1), HALVES, "x has mean .* relative error"),
        (lambda x: np.exp(x) / (np.exp(x) + 1), lambda x: 1 / (1 + np.exp(-x)), ROWS, "not finite"),
    ],
)
def test_a_less_accurate_form_cannot_replace_a_more_accurate_one(worse, better, example, complaint):
    with pytest.raises(Rejected, match=complaint) as caught:
        check_stage(offered(worse, better, example))
    assert caught.value.what == "algebra"
    assert check_stage(offered(better, worse, example)).trials


@pytest.mark.parametrize(
    ("worse", "better", "examples", "complaint"),
    [
        (
            lambda x, y, w: (x * y) @ w.T / 1024,
            lambda x, y, w: (x / 1024 * y) @ w.T,
            [HALVES, HALVES, spec((64, 256), "float16")],
            "x and y are of size",
        ),
        (lambda x, y: (x / 1024) @ y.T * 1024, lambda x, y: x @ y.T, [HALVES] * 2, "x is of size 0.0002"),
        (lambda x, y: x.sum(1) + y.sum(1), lambda x, y: (x + y).sum(1), [ROWS] * 2, "x and y have means of"),
        (lambda x: x * 1, lambda x: np.where(np.isnan(x), 0, x), [ROWS], "on infinities and NaN"),
    ],
)
def test_trials_stress_two_inputs_at_once_and_try_small_and_special_values(
    worse, better, examples, complaint
):
    (step,) = (
        planned(worse, *examples, fused=False)[1].steps
        if examples[0] is HALVES
        else planned(worse, *examples)[1].steps
    )
    with pytest.raises(Rejected, match=complaint):
        check_stage(replace(step.stage, graph=pysuper.trace(better, *examples).kn))


def test_a_long_sum_is_verified_on_a_sample_of_its_terms_that_has_the_last():
    def loss(x, y):
        return np.square(x - y).sum()

    examples = [spec((2**17, 2**16), "float32")] * 2
    assert check_stage(stage_of(loss, *examples)).samples_terms
    small = [spec((2**13, 2**12), "float32")] * 2
    with pytest.raises(Rejected, match="differs in a finite field"):
        check_stage(offered(lambda x, y: loss(x.ravel()[:-1], y.ravel()[:-1]), loss, *small))


def test_a_stress_that_nearly_overflows_the_program_itself_is_eased():
    examples = [spec(shape, "float16") for shape in [(1024, 1024), (1024, 1024), (1024, 8)]]
    for step in planned(lambda a, b, c: a @ b @ c, *examples)[1].steps:
        assert check_stage(step.stage).trials


def test_a_program_is_held_only_to_its_own_accuracy():
    assert check_stage(stage_of(plain_softmax, ROWS)).trials


def test_float32_operands_may_not_be_rounded_to_float16():
    stage = stage_of(lambda x, w: x @ w, ROWS, spec((256, 64), "float32"))
    for mutant in mutants(
        stage, "values", lambda v, _: replace(v, unit="float16") if v.kind == "product" else None
    ):
        with pytest.raises(Rejected, match="relative error"):
            check_stage(mutant)


def test_a_running_max_needs_its_stand_in_while_all_is_masked():
    def masked(q, k, v, keep):
        return softmax(np.where(keep, q @ k.swapaxes(1, 2), -np.inf)) @ v

    def unguard(value, program):
        guards = value.op == "select" and program.values[value.args[2]].kind == "running"
        return replace(value, op="cast", args=value.args[2:]) if guards else None

    stage = stage_of(masked, *[spec((16, 1024, 32), "float16")] * 3, spec((1024, 1024), "bool"))
    check_stage(stage)
    for mutant in mutants(stage, "values", unguard):
        with pytest.raises(Rejected):
            check_stage(mutant)


def test_the_examples_are_among_the_trials():
    stage = offered(lambda x: x * x * x / (x * x), lambda x: x * x / x, ROWS)
    check_stage(stage)
    with pytest.raises(Rejected, match="on the examples"):
        check_stage(stage, [np.full(ROWS.shape, 1e15, np.float32)])


def test_an_example_of_the_wrong_shape_is_never_read():
    with pytest.raises(pysuper.Error, match=r"must be float32\[8, 256\]"):
        check_stage(stage_of(softmax, ROWS), [np.ones((8, 255), np.float32)])


def test_a_sum_of_long_sums_may_be_reordered_though_the_original_averages_their_errors():
    x, w = spec((16, 8192), "float32"), spec((8192, 256), "float32")
    assert check_stage(offered(lambda x, w: x @ w.sum(1), lambda x, w: (x @ w).sum(1), x, w)).trials >= 4
