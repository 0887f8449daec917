"""The benchmark programs, and a few with what those lack: gathers, a mask by position, a long chain."""

import numpy as np

from pysuper.bench.programs import BENCHMARKS, Benchmark


def embedded_tokens(table, ids, scale):
    return table[ids] * scale


def label_losses(logits, labels):
    top = logits.max(-1)
    total = np.exp(logits - top[:, None]).sum(-1)
    return np.log(total) + top - np.take_along_axis(logits, labels[:, None], -1)[:, 0]


def attention_to_a_prefix(q, k, v):
    scores = np.where(np.arange(k.shape[1], like=k) < k.shape[1] * 3 // 4, q @ k.mT / 8, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def two_layers(x, up, down):
    return np.maximum(x @ up, 0) @ down


PROGRAMS = BENCHMARKS | {
    each.function.__name__: each
    for each in [
        Benchmark(
            embedded_tokens,
            ["float16 words d", "int32 n", "float16 d"],
            {"words": (8192, 20), "d": (1024, 8), "n": (4096, 5)},
        ),
        Benchmark(label_losses, ["bfloat16 n words", "int32 n"], {"n": (1024, 5), "words": (16384, 20)}),
        Benchmark(
            attention_to_a_prefix,
            ["bfloat16 heads n d", *["bfloat16 heads m d"] * 2],
            {"heads": (16, 2), "n": (1024, 5), "m": (2048, 16), "d": (64, 4)},
        ),
        Benchmark(
            two_layers,
            ["bfloat16 n d", "bfloat16 d wide", "bfloat16 wide d"],
            {"n": (2048, 5), "d": (1024, 6), "wide": (4096, 7)},
        ),
    ]
}
