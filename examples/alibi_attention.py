"""Causal attention with a linear bias, written naively.

The search finds the running maximum and skips the masked tiles; the scores never reach memory.

    python examples/alibi_attention.py
"""

import numpy as np

import pysuper


def alibi_attention(q, k, v, slopes):
    position = np.arange(
        q.shape[1], like=q
    )  # `like` keeps it symbolic, so the search can reason about the mask
    age = position[:, None] - position[None, :]
    logits = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1]) - slopes[:, None, None] * age
    logits = np.where(age >= 0, logits, -np.inf)
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


if __name__ == "__main__":
    heads = pysuper.spec((8, 2048, 64), "float16")
    best = pysuper.superoptimize(alibi_attention, heads, heads, heads, pysuper.spec((8,), "float16"))
    print(best.report.explain())
