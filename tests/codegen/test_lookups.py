"""A small table is held by a warp, and looked up by shuffles."""

import numpy as np
import pytest
from serving.agreement import assert_agrees, optimized

from pysuper.ir.specs import numpy_dtype

RNG = np.random.default_rng(0)


def shuffles(best):
    return any("ps::from_lane" in each.kernel.source for each in best.executable.binaries)


@pytest.mark.parametrize(
    ("entries", "index", "length"),
    [("float32", "int32", 32), ("bfloat16", "uint8", 5), ("int8", "int64", 16), ("int64", "int8", 7)],
)
def test_an_index_counts_from_the_end_and_reads_zero_outside(entries, index, length):
    table = RNG.integers(1, 100, (length, 3)).astype(numpy_dtype(entries))[::-1, 1]
    ids = np.resize([*range(-70, 70), 2**32 + 1, 2**32 - 1], (64, 256)).astype(index)
    best = optimized(lambda table, ids: table[ids], table, ids)
    got = best.simulate(table, ids)[0]
    wide = ids.astype(np.int64)
    np.testing.assert_array_equal(got, np.where((wide >= -length) & (wide < length), table[wide % length], 0))
    assert shuffles(best)


@pytest.mark.parametrize("shape", [(3, 7), (33, 35), (7, 11, 13), (1000, 6)])
def test_lanes_that_sit_out_do_not_change_the_result(shape):
    def function(table, ids):
        return table[ids & 7] * 2, table[ids & 7].sum(-1)

    table, ids = RNG.standard_normal(8, np.float32), RNG.integers(0, 256, shape, np.uint8)
    assert_agrees(optimized(function, table, ids), function, table, ids)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_a_codebook_feeds_the_tensor_cores(target):
    def function(x, packed, codebook, scales):
        codes = np.stack([packed >> 4, packed & 15], -1).reshape(len(packed), -1)
        return x @ (codebook[codes] * np.repeat(scales, 64, 1)).astype(x.dtype).T

    x, packed = RNG.standard_normal((16, 256)).astype(np.float16), RNG.integers(0, 256, (72, 128), np.uint8)
    arrays = x, packed, RNG.uniform(-1, 1, 16).astype(np.float32), RNG.random((72, 4), np.float32)
    best = optimized(function, *arrays, target=target)
    (counters,) = assert_agrees(best, function, *arrays)
    assert shuffles(best) and counters.tensor_flops


def test_a_table_of_addresses_is_read_from_memory():
    def function(rows, table, ids):
        return rows[table[ids]]

    arrays = RNG.standard_normal((9, 64), np.float32), RNG.integers(0, 9, 4, np.int32), RNG.integers(0, 4, 50)
    best = optimized(function, *arrays)
    assert_agrees(best, function, *arrays)
    assert not shuffles(best)
