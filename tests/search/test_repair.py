"""Dependent reductions share one pass."""

import numpy as np
import pytest
from search.proposing import count, half, launches, log_weights, programs, rewrites, single, verified, weights

REPAIR = "rescale a sum by a running extremum"
STREAM_K = "share tiles among blocks, and merge them in the last"
ROWS, KEYS, DEPTH = 108 * 128, 2048, 64


def plain(s, v):
    return weights(s) @ v


def with_a_floor(s, v):
    top = np.maximum(s.max(-1, keepdims=True), 2.0)
    e = np.exp(s - top)
    return e @ v / (e.sum(-1, keepdims=True) + np.exp(2.0 - top))


def through_the_logarithm(s, v):
    return np.exp(log_weights(s)) @ v


def by_the_minimum(s, v):
    e = np.exp((s.min(-1, keepdims=True) - s) / 4)
    return e @ v / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("average", [plain, with_a_floor, through_the_logarithm, by_the_minimum])
def test_a_weighted_average_takes_each_score_once(average):
    plan = verified(
        lambda q, k, v: average(q @ k.T, v), half(ROWS, DEPTH), half(KEYS, DEPTH), half(KEYS, DEPTH)
    )
    assert REPAIR in rewrites(plan)
    assert len(launches(plan)) == 1
    assert count(plan, "tensor_flops") <= 1.1 * 4 * ROWS * KEYS * DEPTH


def test_an_entropy_never_stores_its_logits():
    def entropy(h, w):
        logs = log_weights(h @ w.T)
        return -(np.exp(logs) * logs).sum(-1)

    plan = verified(entropy, half(256, 256), half(16384, 256))
    assert {REPAIR, "distribute a sum over a finished result"} <= rewrites(plan)
    assert count(plan, "tensor_flops") <= 1.1 * 2 * 256 * 256 * 16384
    assert count(plan, "footprint_bytes") < 1.2 * 2 * 16384 * 256


def test_a_norm_by_a_running_maximum_is_split_and_combined():
    def norm(x):
        top = np.abs(x).max(-1, keepdims=True)
        return top[:, 0] * np.sqrt(((x / top) ** 2).sum(-1))

    plan = verified(norm, single(2, 1 << 20))
    assert {REPAIR, STREAM_K} <= rewrites(plan)
    assert count(plan, "footprint_bytes") < 1.05 * 4 * 2**21


def test_a_reduction_is_split_only_when_the_grid_would_not_fill_the_gpu():
    few, many = (verified(lambda x: x.sum(1), single(rows, 2**22 // rows)) for rows in (2, 4096))
    assert (rewrites(few), rewrites(many)) == ({STREAM_K}, set())
    assert programs(few)[0].work_items >= 64
