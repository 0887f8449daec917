"""Mamba-2 and gated DeltaNet, from their steps: prefill in chunks, and decoding in place."""

import ml_dtypes
import numpy as np

import pysuper

TOKENS, HEADS, DEPTH = 600, 4, 64
RNG = np.random.default_rng(0)


def mamba2(state, x, dt, b, c, a):
    state = np.exp(dt * a)[:, None, None] * state + (dt[:, None] * x)[:, :, None] * b
    return state, state @ c


def gated_deltanet(state, q, k, v, g, beta):
    state = np.exp(g)[:, None, None] * state
    update = beta[:, None] * (v - np.einsum("hk,hkv->hv", k, state))
    state = state + k[:, :, None] * update[:, None, :]
    return state, np.einsum("hk,hkv->hv", q, state)


def serve(step, first, tokens, weights):
    """Prefills all the tokens but the last, and decodes that one."""

    def prefill(state, *arrays):
        out = []
        for token in zip(*arrays[: len(tokens)], strict=True):
            state, y = step(state, *token, *arrays[len(tokens) :])
            out.append(y)
        return state, np.stack(out)

    def decode(state, *arrays):
        state[...], y = step(state, *arrays)
        return state, y

    prompt, last = [each[:-1] for each in tokens], [each[-1] for each in tokens]
    fast_prefill = pysuper.superoptimize(prefill, first, *prompt, *weights, target="h100")
    fast_decode = pysuper.superoptimize(decode, pysuper.in_place(first), *last, *weights, target="h100")
    (state, _), _ = fast_prefill.simulate(first, *prompt, *weights)
    (_, y), _ = fast_decode.simulate(state, *last, *weights)

    wanted_state, wanted = prefill(*(each.astype(np.float64) for each in (first, *tokens, *weights)))
    error = max(
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in [(state, wanted_state), (y, wanted[-1])]
    )
    print(f"{step.__name__}: {fast_prefill.report.steps[0]}. Relative error: {error:.0e}")


def drawn(low, high, *shape):
    return RNG.uniform(low, high, shape).astype(ml_dtypes.bfloat16)


if __name__ == "__main__":
    first = drawn(-1, 1, HEADS, DEPTH, DEPTH)
    q, k, v = drawn(-0.2, 0.2, 3, TOKENS, HEADS, DEPTH)
    b, c = drawn(-1, 1, 2, TOKENS, DEPTH)
    serve(mamba2, first, [v, drawn(0.001, 0.1, TOKENS, HEADS), b, c], [drawn(-4, -1, HEADS)])
    serve(gated_deltanet, first, [q, k, v, drawn(-0.1, 0, TOKENS, HEADS), drawn(0, 1, TOKENS, HEADS)], [])
