"""Top-p sampling over 128k tokens: a sort, a prefix sum and two counts, as plain NumPy."""

import numpy as np

import pysuper

TOKENS = 131072


def sample(logits, uniform):
    """Draws from the likeliest tokens that together have 90% of the probability."""
    order = np.argsort(-logits, axis=-1, stable=True)
    ranked = np.take_along_axis(logits, order, -1)
    mass = np.cumsum(np.exp(ranked - ranked[:, :1]), -1)
    last = (mass < 0.9 * mass[:, -1:]).sum(-1, keepdims=True)
    drawn = (mass < uniform[:, None] * np.take_along_axis(mass, last, -1)).sum(-1, keepdims=True)
    return np.take_along_axis(order, drawn, -1)[:, 0]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    logits, uniform = 4 * rng.standard_normal((1, TOKENS), np.float32), rng.random(1, np.float32)
    best = pysuper.superoptimize(sample, logits, uniform)
    print(best.report)
    tokens, _ = best.simulate(logits, uniform)
    print("The same token as NumPy:", np.array_equal(tokens, sample(logits.astype(np.float64), uniform)))
