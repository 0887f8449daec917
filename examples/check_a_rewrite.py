"""Checks two rewrites made by hand: a right one, and a wrong one.

python examples/check_a_rewrite.py
"""

import numpy as np

import pysuper


def original(x, w):
    return (x - x.mean(axis=1, keepdims=True)) @ w


def centred_afterwards(x, w):
    return x @ w - x.mean(axis=1, keepdims=True) * w.sum(axis=0)


def centred_wrongly(x, w):
    return x @ w - np.mean(x @ w, axis=1, keepdims=True)


if __name__ == "__main__":
    x, w = pysuper.spec((8, 64), "float32"), pysuper.spec((64, 32), "float32")
    for rewrite in (centred_afterwards, centred_wrongly):
        print(f"{rewrite.__name__}: {pysuper.equivalent(original, rewrite, x, w)}")
