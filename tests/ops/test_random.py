"""Random arrays from a key: the published stream, their distributions, and the same bits in the kernels."""

import numpy as np
import pytest
import scipy.stats

import pysuper
from pysuper import random

KEY = np.array(0x299F31D0A4093822, np.uint64)


def test_the_stream_is_philox4x32_10():
    """The known answer of Random123 for a key and a counter of zeros."""
    assert random.bits(0, 4).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_the_distributions():
    count = 20_000
    assert scipy.stats.kstest(random.uniform(KEY, count), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(random.normal(KEY, count), "norm").pvalue > 0.01
    assert scipy.stats.chisquare(np.bincount(random.integers(KEY, count, -3, 7) + 3)).pvalue > 0.01
    assert random.bernoulli(KEY, count, 0.2).mean() == pytest.approx(0.2, abs=0.01)
    assert random.uniform(KEY, count, "bfloat16").max() < 1
    assert random.bernoulli(KEY, 9, 1).all() and not random.bernoulli(KEY, 9, 0).any()


def test_keys_and_streams_are_independent():
    draws = [random.uniform(key, 5000) for key in (KEY, KEY + 1, *random.split(KEY))]
    correlations = np.corrcoef([*draws, random.uniform(KEY, 5000, stream=1)])
    assert np.abs(correlations - np.eye(5)).max() < 0.05


def test_the_kernels_draw_what_numpy_does():
    def draws(key, x):
        first, second = random.split(key)
        return (
            random.dropout(key, x, 0.25, stream=3),
            random.normal(first, x.shape),
            random.integers(second, x.shape, -5, 1000, np.int32),
        )

    x = np.random.default_rng(0).normal(size=(5, 37)).astype(np.float32)
    best = pysuper.superoptimize(draws, KEY, x, measure=False, cache=False)
    for key in (KEY, np.array(1, np.uint64)):
        for got, wanted in zip(best.simulate(key, x)[0], draws(key, x), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


def test_a_dim_keeps_each_elements_place():
    x = pysuper.spec((3, pysuper.Dim("n", 1, 50)), "float32")
    graph = pysuper.trace(lambda key, x: random.dropout(key, x, 0.5), pysuper.scalar("int64"), x)
    np.testing.assert_array_equal(
        graph.evaluate(5, ones := np.ones((3, 7), np.float32)), random.dropout(5, ones, 0.5)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.uniform(np.zeros(2, np.uint32), 3), r"one integer.*uint32\[2\]"),
        (lambda: random.uniform(0.5, 3), "one integer.*float"),
        (lambda: random.uniform(1, 3, np.int32), "not int32"),
        (lambda: random.bits(1, 3, stream=-1), "a stream is"),
        (lambda: random.integers(1, 3, 0, 300, np.uint8), "fits uint8"),
        (lambda: random.dropout(1, np.ones(3), 1.5), "between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pysuper.Error, match=message):
        call()
