"""What nvcc makes of the toolkit's libraries: wmma, CUB, cooperative groups, libcu++, and calls."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from sim.compilers import edited, fault_of, nvcc_file, small_integers

from pysuper import sim

pytestmark = pytest.mark.nvcc


@pytest.fixture(params=["sm_80", "sm_90"])
def ptx(request):
    return nvcc_file("library.cu", request.param)


@pytest.mark.parametrize(
    ("dtype", "total", "m", "n", "k"),
    [
        (np.float16, np.float16, 16, 16, 32),
        (bfloat16, np.float32, 8, 32, 32),
        (np.int8, np.int32, 32, 8, 32),
        (np.float32, np.float32, 16, 16, 16),
        (np.float64, np.float64, 8, 8, 8),
    ],
)
def test_wmma(ptx, dtype, total, m, n, k):
    a, b, out = small_integers(0, (m, k), dtype), small_integers(1, (n, k), dtype), np.zeros((m, n), total)
    counters = sim.launch(ptx, f"wmma_{a.dtype}", 1, 32, [a, b, out])
    np.testing.assert_array_equal(out, 2 * a.astype(int) @ b.astype(int).T)
    assert counters.tensor_flops == 2 * m * n * k


def test_a_radix_sort_and_a_histogram(ptx):
    keys, counts = small_integers(0, 512, np.int32, 10**9), np.zeros(256, np.uint32)
    expected = np.sort(keys)
    sim.launch(ptx, "radix_sort", 1, 128, [keys, counts])
    np.testing.assert_array_equal(keys, expected)
    np.testing.assert_array_equal(counts, np.bincount(expected % 256, minlength=256))


def test_cooperative_groups(ptx):
    x, out = small_integers(0, 128, np.int32, 1000), np.zeros((3, 128), np.int32)
    sim.launch(ptx, "groups", 1, 128, [x, out])
    values, at = x[::-1], np.arange(128)
    np.testing.assert_array_equal(out[0], values.reshape(2, 64).sum(1).repeat(64))
    np.testing.assert_array_equal(out[1], values.reshape(16, 8).cumsum(1).ravel())
    np.testing.assert_array_equal(
        out[2], [values[(at // 32 == i // 32) & (at % 3 == i % 3)].max() for i in at]
    )


def test_a_pipeline_of_mbarriers(ptx):
    x, out = small_integers(0, (7, 64), np.float32), np.zeros(64, np.float32)
    sim.launch(ptx, "pipelined_sum", 1, 64, [x, out, np.int32(7)])
    np.testing.assert_array_equal(out, x.sum(0)[::-1])


def test_a_block_may_wait_for_a_later_one(ptx):
    flags, totals = np.zeros((2, 9), np.int32)
    sim.launch(ptx, "relay", 9, 1, [flags, totals])
    np.testing.assert_array_equal(totals, np.arange(9)[::-1].cumsum()[::-1])


@pytest.mark.parametrize("order", ["acquire", "release"])
def test_a_relay_needs_both_its_acquire_and_its_release(ptx, order):
    damaged = edited(ptx, f".{order}.gpu", ".relaxed.gpu")
    assert fault_of(damaged, "relay", 9, 1, list(np.zeros((2, 9), np.int32))) == "race"


def test_recursion_virtual_calls_and_structures(ptx):
    out, at = np.zeros((3, 32), np.int32), np.arange(32)
    sim.launch(ptx, "calls", 1, 32, [out])
    fibonacci, primes = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]), np.array([2, 3, 5, 7, 11])
    np.testing.assert_array_equal(
        out, [fibonacci[at % 12], np.where(at % 2, at**2, -1), -3 * at * primes[at % 5]]
    )
