"""Causal attention over sequences that are packed into one row, as plain NumPy. Hidden tiles are skipped."""

import numpy as np

import pysuper

HEADS, TOKENS, DEPTH = 8, 4096, 128


def packed_prefill(q, k, v, cu_seqlens):
    """`cu_seqlens` has the place where each sequence begins, and then the end of the last."""
    position = np.arange(q.shape[1], like=q)
    sequence = np.searchsorted(cu_seqlens, position, side="right")
    seen = (sequence[:, None] == sequence) & (position[:, None] >= position)
    scores = np.where(seen, q @ k.mT / DEPTH**0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, HEADS, TOKENS, DEPTH), np.float32).astype(np.float16)
    usual = np.array([0, 700, 730, 1500, 1501, 2400, 2900, 3650, TOKENS], np.int32)
    best = pysuper.superoptimize(packed_prefill, q, k, v, usual, target="h100")
    print(best.report)

    # The example only chose the plan. The kernels are right for any other packing.
    other = np.array([0, 0, 200, 1000, 1800, 2048, 3000, 3333, TOKENS], np.int32)
    y, counters = best.simulate(q, k, v, other)
    share = sum(each.tensor_flops for each in counters) / (4 * HEADS * TOKENS**2 * DEPTH)
    wanted = packed_prefill(*(each[:1].astype(np.float32) for each in (q, k, v)), other)
    print(f"It computed {share:.0%} of the tiles. Largest error: {np.abs(y[:1] - wanted).max():.1e}")
