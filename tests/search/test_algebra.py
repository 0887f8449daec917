import numpy as np
import pytest
from search.proposing import (
    count,
    half,
    launches,
    programs,
    rewrites,
    single,
    start,
    unit_rows,
    verified,
    weights,
)

import pysuper

SQUARE, BRAIN = half(512, 512), pysuper.spec((1024, 1024), "bfloat16")


def test_a_norm_is_applied_after_the_product():
    plan = verified(lambda x, w: unit_rows(x) @ w, half(16, 8192), half(8192, 1024))
    assert "apply a factor after the sum" in rewrites(plan)
    assert len(launches(plan)) == 1


@pytest.mark.parametrize(
    ("function", "examples", "rewrite", "flops"),
    [
        (
            lambda a, b, c: a @ b @ c,
            [BRAIN, BRAIN, pysuper.spec((1024, 8), "bfloat16")],
            "reorder the contractions",
            2**25,
        ),
        (
            lambda x, y, w: x @ w - y @ w,
            [pysuper.spec((512, 512), "bfloat16")] * 3,
            "factor out a common operand",
            2**28,
        ),
        (
            lambda x, w, v: x @ w + x @ v,
            [pysuper.spec((rows, 256), "bfloat16") for rows in (4096, 256, 256)],
            "factor out a common operand",
            2**29,
        ),
        (
            lambda x, w, a, b: x @ (w + a @ b),
            [half(16, 2048), half(2048, 2048), half(2048, 256), half(256, 2048)],
            "expand a product over a sum",
            2**28,
        ),
    ],
)
def test_sums_are_rearranged_for_less_work(function, examples, rewrite, flops):
    plan = verified(function, *examples)
    assert rewrite in rewrites(plan)
    assert count(plan, "tensor_flops") <= 1.6 * flops


def test_a_sum_is_taken_before_the_product():
    plan = verified(lambda x, w: (x @ w).sum(1), half(2048, 128), half(128, 2048))
    assert count(plan, "tensor_flops") == 0


def test_every_spelling_reaches_the_same_time():
    spellings = [
        lambda a, b, c: a @ (b @ c),
        lambda a, b, c: (a @ b) @ c,
        lambda a, b, c: (c.T @ (a @ b).T).T,
        lambda a, b, c: np.einsum("ij,jk,kl->il", a, b, c),
    ]
    times = [
        start(each, half(2048, 2048), half(2048, 2048), half(2048, 8)).best().microseconds
        for each in spellings
    ]
    assert max(times) < 1.05 * min(times)


def test_a_mean_is_subtracted_before_operands_are_rounded():
    plan = verified(lambda x, w: (x - x.mean(-1, keepdims=True)) @ w, half(16, 4096), half(4096, 512))
    assert not rewrites(plan) & {"expand a product over a sum", "distribute a sum over a finished result"}


def test_a_variance_keeps_its_two_passes():
    plan = verified(lambda x: x.var(), single(1 << 20))
    assert count(plan, "footprint_bytes") >= 2 * 4 * 2**20


def test_a_raw_exponential_is_shifted_before_it_is_rounded():
    def smooth(x, y, v):
        near = np.exp(x @ y.T)
        return near / near.sum(-1, keepdims=True) @ v

    plan = verified(smooth, half(4096, 32), half(2048, 32), half(2048, 32))
    assert "subtract the maximum inside an exponential" in rewrites(plan)


def test_float32_products_are_rounded_to_tf32_only_when_allowed():
    def units(**options):
        plan = start(np.matmul, *[single(256, 256)] * 2, **options).best()
        return {value.unit for program in programs(plan) for value in program.values} - {"scalar"}

    assert (units(), units(allow_tf32=True)) == ({"3xtf32"}, {"tf32"})


def test_a_new_sum_is_an_operand_in_tf32_and_not_in_float16():
    plan = verified(lambda q, k, v: (q @ k.T) @ v, *[half(8192, 32)] * 3)
    assert {"reorder the contractions", "keep new operands in the range of float32"} <= rewrites(plan)
    assert "tf32" in {value.unit for program in programs(plan) for value in program.values}


def test_a_masked_value_does_not_cancel_against_itself():
    def function(x, keep, w):
        return weights(np.where(keep, x.max(-1, keepdims=True), -np.inf)) @ w

    plan = verified(function, single(17, 4), pysuper.spec((17, 1), "bool"), single(1, 3))
    assert "collect like terms" not in rewrites(plan)


def test_data_that_a_mask_always_hides_is_still_verified():
    plan = verified(lambda x: np.hypot(np.cos(np.triu(x, 1) + 0.3), 2.0), single(9, 1))
    assert len(launches(plan)) == 1
