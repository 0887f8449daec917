"""Recurrences, each with small examples whose lengths and widths leave ragged tiles."""

import ml_dtypes
import numpy as np

import pysuper

PROGRAMS = {}


def normal(*shape, dtype="float32", scale=1.0):
    values = np.random.default_rng(shape).standard_normal(shape) * scale
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def program(*examples):
    def register(function):
        PROGRAMS[function.__name__] = function, examples
        return function

    return register


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def running(x, reverse=False):
    return pysuper.scan(lambda total, row: (total + row, total + row), np.zeros_like(x[0]), x, reverse)[1]


@program(normal(150, 70), normal(150, 70, scale=2) > 3)
def returns(rewards, done):
    def step(total, given):
        total = given[0] + np.where(given[1], 0, 0.9 * total)
        return total, total

    return pysuper.scan(step, 0.0, (rewards, done), reverse=True)


@program(normal(70, 203))
def sums_before_each_column(x):
    return np.pad(running(x[:, :-1].T).T, ((0, 0), (1, 0)))


@program(normal(40, 100, dtype="float16"))
def sums_of_flipped_rows(x):
    return running(x[:, ::-1].T).T[:, ::-1]


@program(normal(90, 40, dtype="bfloat16"), normal(40, 16, dtype="bfloat16"), normal(90, 16, dtype="bfloat16"))
def selective(u, a, b):
    def step(state, given):
        u, b = given
        state = np.exp(-np.abs(u[:, None] * a)) * state + u[:, None] * b
        return state, (state * b).sum(-1)

    return pysuper.scan(step, np.zeros_like(a), (u, b))[1]


def lstm_step(u):
    def step(state, row):
        enter, forget, candidate, leave = np.split(row + state[0] @ u, 4, axis=-1)
        cell = sigmoid(forget) * state[1] + sigmoid(enter) * np.tanh(candidate)
        hidden = sigmoid(leave) * np.tanh(cell)
        return (hidden, cell), hidden

    return step


@program(normal(21, 20, 128, dtype="float16"), normal(32, 128, dtype="float16", scale=0.2))
def lstm(x, u):
    zeros = np.zeros_like(x[0, :, : len(u)])
    (_, cell), ys = pysuper.scan(lstm_step(u), (zeros, zeros), x)
    return ys, cell


@program(normal(12, 2, 256), normal(256, 256, scale=0.05))
def wide_network(x, u):
    return pysuper.scan(lambda h, row: (np.tanh(row + h @ u.T),) * 2, x[0], x)[1]


@program(*[normal(150, 2, n, dtype="bfloat16", scale=0.3) for n in (32, 32, 48)])
def chunked_attention(q, k, v):
    def in_chunks(x):
        return np.pad(x, ((0, 10), (0, 0), (0, 0))).reshape(5, 32, 2, -1)

    def step(state, given):
        q, k, v = given
        scores = np.tril(np.einsum("ihk,jhk->hij", q, k))
        out = np.einsum("ihk,hkv->ihv", q, state) + np.einsum("hij,jhv->ihv", scores, v)
        return 0.5 * state + np.einsum("jhk,jhv->hkv", k, v), out

    first = np.zeros((2, 32, 48), q.dtype, like=q)
    state, out = pysuper.scan(step, first, tuple(map(in_chunks, (q, k[::-1], v))))
    return out.reshape(160, 2, 48)[:150], state


@program(normal(30, 3, 24, scale=0.2), normal(30, 3, 40))
def delta_rule(k, v):
    def step(state, given):
        k, v = given
        state = state + k[:, :, None] * (v - np.einsum("hk,hkv->hv", k, state))[:, None]
        return state, np.einsum("hk,hkv->hv", np.abs(k), state)

    return pysuper.scan(step, 0 * k[0, :, :, None] * v[0, :, None], (k, v))


@program(normal(33, 20), normal(20, 4))
def delay_line(x, taps):
    def step(held, row):
        held = np.concatenate([held[:, 1:], row[:, None]], 1)
        return held, (held * taps).sum(1)

    last, ys = pysuper.scan(step, taps, x)
    return last[:, ::-1], ys


@program(np.arange(50, dtype=np.int32))
def swapped_integers(x):
    return pysuper.scan(lambda pair, each: ((pair[1], pair[0] * 3 + each), pair[0]), (x[1], x[2]), x)[1]


@program(
    np.arange(120, dtype=np.int32).reshape(40, 3) % 5, np.arange(35, dtype=np.int32).reshape(7, 5) ** 2 % 7
)
def automaton(symbols, table):
    return pysuper.scan(lambda at, row: (table[at, row], at), symbols[0], symbols)


@program(normal(25, 3, 12), normal(12, 12))
def best_paths(emissions, moves):
    def step(scores, row):
        scores = (scores[:, :, None] + moves).max(1) + row
        return scores - scores.max(-1, keepdims=True), None

    return pysuper.scan(step, emissions[0], emissions)[0]


@program(normal(45, 10))
def one_after_another(x):
    total, _ = pysuper.scan(lambda h, row: (np.tanh(h + row), None), x[0], running(x))
    return pysuper.scan(lambda h, row: (h * 0.5 + row, h), total, x, reverse=True)[1]
