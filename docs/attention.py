"""Draws the manual's picture: `python docs/attention.py [FILE]`."""

import sys
from pathlib import Path

import numpy as np

import pysuper


def attention(query, keys, values):
    scores = query @ keys.transpose(0, 2, 1) / 8
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)) @ values


query, cache = pysuper.spec((2, 64, 128), "float16"), pysuper.spec((2, 32768, 128), "float16")
best = pysuper.superoptimize(attention, query, cache, cache, target="a100", measure=False)
best.visualize("Decoding attention", sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".svg"))
