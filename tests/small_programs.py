"""Small programs, and their results, that the tests of the driver, the export and the GPU path share."""

import dataclasses
import functools
import re

import numpy as np

import pysuper
from pysuper.devices import DEVICES

SHIFT = np.linspace(-1, 1, 24, dtype=np.float32)


def gated(x, w):
    return np.tanh(x @ w) * 2


def with_workspace(x, w):
    """Every row needs a sum over all of x, so that goes through memory. SHIFT is a constant."""
    return np.tanh(x @ w / pysuper.stored(np.mean(np.abs(x)))) + SHIFT, x.max(axis=1)


SHAPES = {gated: [(16, 64), (64, 32)], with_workspace: [(2048, 128), (128, 24)]}


def draw(function, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=shape) / 8).astype(np.float16) for shape in SHAPES[function]]


@functools.cache
def best(function, target="a100"):
    return pysuper.superoptimize(function, *draw(function), target=target, measure=False, cache=False)


def beginning_with(statement):
    """A function that puts the statement at the start of a kernel."""

    def fault(kernel):
        source = re.sub(r"\)\s*\{\n", lambda found: f"{found[0]}{statement}\n", kernel.source, count=1)
        return dataclasses.replace(kernel, source=source)

    return fault


def assert_computes(function, outputs, inputs):
    expected = function(*[each.astype(np.float64) for each in inputs])
    if not isinstance(expected, tuple):
        outputs, expected = [outputs], [expected]
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(np.asarray(got).astype(np.float64), want, rtol=5e-3, atol=5e-3)


@functools.cache
def on_warpgroups():
    """A result with tensor maps of one and two dimensions, its inputs, and the right answer."""

    def scaled_product(x, gain, w):
        return (x * gain) @ w

    rng = np.random.default_rng(0)
    x, gain, w = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(256, 256), 256, (256, 384)])
    slow_tensor_cores = dataclasses.replace(DEVICES["h100"], sms=2, tensor_tflops=5, shared_per_sm=128 * 1024)
    result = pysuper.superoptimize(scaled_product, x, gain, w, target=slow_tensor_cores, measure=False)
    assert result.report.arch == "sm_90a"
    return result, (x, gain, w), scaled_product(x, gain, w)
