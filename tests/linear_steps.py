"""Steps that are linear in a matrix state, in the spellings that papers and models have.

Each takes the state [heads, keys, values] and a token's q, k, v and gates, and gives the state and an output.
"""

import numpy as np

import pysuper


def read(q, state):
    return np.einsum("hk,hkv->hv", q, state)


def outer(k, v):
    return k[:, :, None] * v[:, None, :]


def no_decay(state, q, k, v, a, b):
    state = state + np.einsum("hk,hv->hkv", k, v)
    return state, read(q, state)


def scalar_decay(state, q, k, v, a, b):
    state = a[:, :1, None] * state + outer(k * b[:, :1], v)
    return state, np.tanh((state * (q / 3)[..., None]).sum(1)) + v


def constant_decay(state, q, k, v, a, b):
    state = 0.9 * (state + k[..., None] @ v[:, None])
    return state, (q[:, None] @ state)[:, 0]


def shared_keys(state, q, k, v, a, b):
    state = state * a[:, :1, None] + (b[:, :1] * v)[:, None] * k[0, :, None]
    return state, q[0] @ state


def several_queries(state, q, k, v, a, b):
    state = state * a[:, :1, None] + outer(k, v)
    return state, np.einsum("ghk,hkv->hgv", np.stack([q, b, k]), state)


def resets(state, q, k, v, a, b):
    state = np.where(b[:, :1, None] > 0.8, 0, state) + outer(k, v)
    return state, read(q, state)


def channel_decay(state, q, k, v, a, b):
    state = a[..., None] * state + outer(k, v)
    return state, read(q, state)


def with_a_bonus(state, q, k, v, a, b):
    written = outer(k, v)
    return written + a[..., None] * state, read(q, state + b[..., None] * written)


def scalar_decay_with_a_bonus(state, q, k, v, a, b):
    return outer(k, v) + a[:, :1, None] * state, read(q, state + b[..., None] * outer(k, v))


def delta_rule(state, q, k, v, a, b):
    state = state - outer(k, b[:, :1] * (read(k, state) - v))
    return state, read(q, state)


def gated_delta_rule(state, q, k, v, a, b):
    return delta_rule(a[:, :1, None] * state, q, k, v, a, b)


def delta_rule_with_channel_decay(state, q, k, v, a, b):
    return delta_rule(a[..., None] * state, q, k, v, a, b)


def delta_rule_as_a_matrix(state, q, k, v, a, b):
    beta = b[:, :1, None]
    state = a[:, :1, None] * (np.eye(k.shape[-1], dtype=k.dtype) - beta * outer(k, k)) @ state + beta * outer(
        k, v
    )
    return state, read(q, state)


def separate_removal(state, q, k, v, a, b):
    state = state * a[..., None] - outer(k * b, read(k, state)) + outer(b, v)
    return state, read(q, state)


def mapped_keys(state, q, k, v, a, b):
    state = a[..., None] * state + outer(np.where(k > 0, k + 1, np.exp(k)) * (1 - a), v)
    return state, read(q / (1 + b) - k, state)


def two_writes(state, q, k, v, a, b):
    state = a[:, :1, None] * state + (outer(k, v) + outer(b, v * v)) / 2
    return state, read(q, state)


STEPS = [
    mapped_keys,
    two_writes,
    no_decay,
    scalar_decay,
    constant_decay,
    shared_keys,
    several_queries,
    resets,
    channel_decay,
    with_a_bonus,
    scalar_decay_with_a_bonus,
    delta_rule,
    gated_delta_rule,
    delta_rule_with_channel_decay,
    delta_rule_as_a_matrix,
    separate_removal,
]


def looped(step, reverse=False):
    def program(first, q, k, v, a, b):
        return pysuper.scan(lambda state, x: step(state, *x), first, (q, k, v, a, b), reverse)

    return program


def arrays(length, heads=2, keys=8, values=4, dtype=np.float32):
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((2, length, heads, keys)) / np.sqrt(keys)
    first, v = rng.standard_normal((heads, keys, values)), rng.standard_normal((length, heads, values))
    gates = rng.uniform(0.7, 1, q.shape), rng.uniform(0, 1, q.shape)
    return [each.astype(dtype) for each in (first, q, k, v, *gates)]
