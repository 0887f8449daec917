"""Sums through added terms, distances, and products whose casts stand elsewhere."""

import numpy as np
import pytest
from search.proposing import half, launches, programs, rewrites, single, start, verified, weights
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper.ir.specs import numpy_dtype


def brain(*shape):
    return pysuper.spec(shape, "bfloat16")


def wide(x):
    return x.astype(np.float32)


def units(plan):
    return [value.unit for each in programs(plan) for value in each.values if value.kind == "product"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, a, b: (x @ w + a - b).mean(1),
        lambda x, w, a, b: (a - (x @ w - b) * 0.5).sum(1),
        lambda x, w, a, b: ((x @ w - a) / np.sqrt(b * b + 1) - 2).sum(1),
        lambda x, w, a, b: (b - x @ w - a).sum(0),
    ],
)
def test_a_sum_passes_through_the_terms_beside_a_product(function):
    plan = verified(function, half(1024, 512), half(512, 1024), half(1024), half(1024))
    assert not sum(each.counts["tensor_flops"] for each in launches(plan))


def test_the_terms_beside_a_product_keep_their_difference():
    def function(x, w, a, b):
        return (a + x @ w - b).sum(1)

    x, w, a, _ = drawn([single(256, 128), single(128, 512), single(512), single(512)])
    best = optimized(function, x, w, a, a)
    assert "expand a product over a sum" in best.report.steps
    assert_agrees(best, function, x, w, a + 1e6, a + 1e6)


def test_a_square_of_a_difference_is_not_opened():
    plan = start(lambda x, w, y: ((x @ w - y) ** 2).sum(), half(4096, 16), half(16, 4096), half(4096)).best()
    assert "expand a product over a sum" not in rewrites(plan)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1),
        lambda a, b: abs(a[:, None] - b).sum(-1).min(1),
        lambda a, b: (np.maximum(a[:, None] + b, 0) * a[0]).sum(-1),
    ],
)
def test_a_sum_over_pairs_of_rows_is_tiled_in_registers(function):
    plan = verified(function, single(4096, 32), single(1024, 32))
    assert {x.instruction for each in programs(plan) for x in each.values if x.kind == "product"} == {
        "tiled_fma"
    }
    arrays = drawn([single(301, 19), single(203, 19)])
    assert_agrees(optimized(function, *arrays), function, *arrays)


@pytest.mark.parametrize("spec", [half, brain])
def test_attention_in_float32_takes_the_type_of_its_inputs(spec):
    def function(q, k, v):
        return (weights(wide(q) / 8 @ wide(k).mT) @ wide(v)).astype(q.dtype)

    plan = verified(function, *[spec(8, 1024, 64)] * 3)
    assert set(units(plan)) == {spec(1).dtype} and len(launches(plan)) == 1


@pytest.mark.parametrize(
    ("function", "x", "w"),
    [
        (lambda x, w: np.tanh(wide(x)) @ wide(w), brain, brain),
        (lambda x, w: (x @ wide(w)).astype(w.dtype), single, brain),
        (lambda x, w: np.exp(np.tanh(wide(x)) @ wide(w)).astype(w.dtype), brain, brain),
        (lambda x, w: (np.exp(wide(x)) @ wide(w)).astype(w.dtype), half, half),
        (lambda x, w: (np.tanh(wide(x)) @ wide(w)).astype(numpy_dtype("float16")), brain, brain),
    ],
    ids=["long result", "long input", "exponent", "out of range", "finer result"],
)
def test_an_operand_is_not_rounded_where_that_could_show(function, x, w):
    assert not {"float16", "bfloat16"} & set(units(verified(function, x(512, 512), w(512, 512))))
