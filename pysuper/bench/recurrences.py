"""Mamba-2 and gated DeltaNet, a token at a time, as their papers define them."""

from typing import Any

import numpy as np

Array = Any  # NumPy's, or a traced one


def _mamba2(state: Array, x: Array, dt: Array, b: Array, c: Array, a: Array) -> tuple[Array, Array]:
    state = np.exp(dt * a)[..., None, None] * state + (dt[..., None] * x)[..., None] * b[..., None, None, :]
    return state, np.einsum("...hpn,...n->...hp", state, c)


def _gated_deltanet(state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> tuple[Array, Array]:
    state = np.exp(g)[..., None, None] * state
    update = beta[..., None] * (v - np.einsum("...k,...kv->...v", k, state))
    state = state + k[..., None] * update[..., None, :]
    return state, np.einsum("...k,...kv->...v", q, state)


def mamba2_prefill(state: Array, x: Array, dt: Array, b: Array, c: Array, a: Array) -> tuple[Array, Array]:
    out = []
    for token in zip(x, dt, b, c, strict=True):
        state, y = _mamba2(state, *token, a)
        out.append(y)
    return state, np.stack(out)


def mamba2_decoding(state: Array, x: Array, dt: Array, b: Array, c: Array, a: Array) -> tuple[Array, Array]:
    state[...], y = _mamba2(state, x, dt, b, c, a)
    return state, y


def deltanet_prefill(
    state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array
) -> tuple[Array, Array]:
    out = []
    for token in zip(q, k, v, g, beta, strict=True):
        state, y = _gated_deltanet(state, *token)
        out.append(y)
    return state, np.stack(out)


def deltanet_decoding(
    state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array
) -> tuple[Array, Array]:
    state[...], y = _gated_deltanet(state, q, k, v, g, beta)
    return state, y
