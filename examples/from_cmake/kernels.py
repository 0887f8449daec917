import numpy as np


def penalized(logits, seen):
    return logits - 0.5 * seen


def probabilities(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
