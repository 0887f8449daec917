"""Python's loops become scans, and keep their values."""

import numpy as np
import pytest

import pysuper
from pysuper.ir.recurrence import recurrences
from pysuper.ir.traverse import nodes_of
from tests.frontend.checks import assert_as_in_numpy, kinds_in, widened

WEIGHTS = np.random.default_rng(1).standard_normal((4, 4)).astype(np.float32) / 2
TABLE = np.random.default_rng(2).standard_normal((200, 4)).astype(np.float32)


def appended(x, a):
    h, out = np.zeros_like(x[0]), []
    for t in range(len(x)):
        h = np.tanh(a[t] * h + x[t])
        out.append(h)
    return np.stack(out), h


def backward(x, a):
    h, out = np.zeros_like(x[0]), []
    for t in reversed(range(len(x))):
        h = x[t] + np.where(a[t] > 0, 0, 0.9 * h)
        out.append(h)
    return np.stack(out[::-1])


def assigned_rows(x, a):
    h, out = x[0] * 0, np.empty_like(x)
    for t, (row, decay) in enumerate(zip(x, a, strict=True)):
        h = decay * h + row
        out[t] = h * 2
    return out


def read_back(x, a):
    h = np.zeros_like(x)
    h[0] = x[0]
    for t in range(1, len(x)):
        h[t] = a[t] * h[t - 1] + x[t]
    return h


def changed_in_place(x, a):
    y = x.transpose(1, 0, 2).copy()
    for t in range(len(x) - 2, -1, -1):
        y[:, t] += a[t] * y[:, t + 1]
    return y


def first_step_differs(x, a):
    h, out = None, []
    for t in range(len(x)):
        h = x[t] if h is None else a[t] * h + x[t]
        out.append((h * a[t]).sum(-1))
    return np.stack(out, -1)


def from_a_number(x, a):
    h, out = 0, []
    for row in x:
        h = 0.5 * h + row
        out.append(h)
    return np.stack(out)


def with_the_first_state(x, a):
    out = [a[0]]
    for row in x:
        out.append(np.sin(out[-1]) + row)
    return np.stack(out)


def read_before_the_update(x, a):
    h, out = a[3], []
    for row in x:
        out.append(h[:, :2] * 3)
        h = np.tanh(h @ WEIGHTS + row)
    return np.stack(out)


def second_order(x, a):
    y = np.zeros_like(x)
    for t in range(len(x)):
        y[t] = x[t]
        if t >= 1:
            y[t] += 0.5 * y[t - 1] + 0.1 * x[t - 1]
        if t >= 2:
            y[t] -= 0.3 * y[t - 2]
    return y


def two_delays(x, a):
    old = older = np.zeros_like(x[0])
    out = []
    for row in x:
        old, older = row + 0.5 * old - 0.25 * older, old
        out.append(old[None])
    return np.concatenate(out), old, older


def constants_of_each_step(x, a):
    mean, out = np.zeros_like(x[0]), []
    for t in range(len(x)):
        mean = mean + (x[t] * np.exp(a[0]) - mean) / (t + 1) + TABLE[t]
        out.append(np.where(np.arange(4, like=x) < t % 5, mean, t))
    return np.stack(out)


def gates(x, a):
    h = c = np.zeros_like(x[0, :, :2])
    out = []
    for row in x:
        enter, leave = np.split(row + h @ (a[0, :2] + 1), 2, -1)
        c = np.tanh(enter) * c + enter
        h = leave * np.tanh(c)
        out.append(h)
    return np.stack(out, 1), c


def growing_join(x, a):
    out = x[:1]
    h = x[0]
    for t in range(1, len(x)):
        h = np.maximum(h * a[t], x[t])
        out = np.concatenate([out, h[None]])
    return out


def chunks_of_rows(x, a):
    x = np.repeat(x, 2, 0)
    h, out = np.zeros_like(x[0]), np.zeros_like(x)
    for t in range(0, len(x), 2):
        out[t : t + 2] = x[t : t + 2] + h
        h = np.tanh(h + a[t // 2])
    return out


def joined_with_the_state(x, a):
    h, w = np.zeros_like(x[0]), np.concatenate([WEIGHTS, WEIGHTS.T])
    for row in x:
        h = np.tanh(np.concatenate([row, h], -1) @ w)
    return h


def two_layers_in_one_loop(x, a):
    states, weights, out = [a[0], a[1]], [a[2].T @ a[3] / 4, a[4].T @ a[5] / 4], []
    for t in range(len(x)):
        row = np.sin(x[t])
        for layer, w in enumerate(weights):
            states[layer] = row = np.tanh(states[layer] @ w + row)
        out.append(row)
    return np.stack(out)


def both_directions(x, a):
    def run(rows):
        h, out = np.zeros_like(x[0]), []
        for row in rows:
            h = np.tanh(h @ WEIGHTS + row)
            out.append(h)
        return out

    ahead = run(list(x))
    behind = run(ahead[::-1])[::-1]
    return np.stack([np.concatenate([p, q * 2], -1) for p, q in zip(ahead, behind, strict=True)]), ahead[5]


def no_state(x, a):
    return np.stack([(x[t] - x[t - 1]) @ a[t].T for t in range(1, len(x))], 1)


ONE_LOOP = [
    appended,
    backward,
    assigned_rows,
    read_back,
    changed_in_place,
    first_step_differs,
    from_a_number,
    with_the_first_state,
    read_before_the_update,
    second_order,
    two_delays,
    constants_of_each_step,
    gates,
    growing_join,
    chunks_of_rows,
    joined_with_the_state,
    two_layers_in_one_loop,
]


def arrays(steps):
    return list(np.random.default_rng(0).uniform(-1, 1, (2, steps, 3, 4)).astype(np.float32))


def loops_in(graph):
    return list(recurrences(nodes_of(graph.kn)))


@pytest.mark.parametrize("function", [*ONE_LOOP, both_directions, no_state])
def test_the_graph_does_not_grow_with_the_loop(function):
    short, long = (assert_as_in_numpy(function, *arrays(steps), tolerance=1e-5) for steps in (20, 45))
    assert len(short.kn) == len(long.kn)
    assert len(loops_in(long)) == {both_directions: 2, no_state: 0}.get(function, 1)


@pytest.mark.parametrize("function", ONE_LOOP)
def test_the_first_steps_are_in_the_scan_too(function):
    graph = pysuper.trace(function, *arrays(20))
    (loop,) = loops_in(graph)
    assert graph.kn.node(loop.steps).shape[0] == 20 + (function is with_the_first_state)
    assert loop.reversed == (function in (backward, changed_in_place))


@pytest.mark.parametrize("function", [*ONE_LOOP, no_state])
def test_a_loop_is_rolled_beside_a_run_time_size(function):
    rows = pysuper.spec((20, pysuper.Dim("batch", 2, 9), 4), "float32")
    graph = pysuper.trace(function, rows, rows)
    assert all(len(loops_in(case)) == (function is not no_state) for case in graph.cases)
    x, a = arrays(20)
    got, wanted = graph.evaluate(x, a), function(widened(x), widened(a))
    for pair in zip(got, wanted, strict=True) if graph.returns_tuple else [(got, wanted)]:
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5)


def test_a_step_that_differs_parts_the_loop():
    def function(x, a):
        h, out = a[0], []
        for t, row in enumerate(x):
            h = np.cos(h) if t == 17 else np.tanh(h + row)
            out.append(h)
        return np.stack(out)

    assert len(loops_in(assert_as_in_numpy(function, *arrays(50)))) == 2


def test_a_value_of_the_first_step_that_later_steps_read():
    def function(x, a):
        h, out = a[0], []
        for row in x:
            h = np.tanh(h + row) * (out[0] if out else a[1])
            out.append(h)
        return np.stack(out)

    assert len(loops_in(assert_as_in_numpy(function, *arrays(30)))) == 1


def layers_with_stacked_weights(x, a):
    h = x[0]
    for w in a:
        h = np.tanh(h @ w.T @ w)
    return h


def layers_with_constant_weights(x, a):
    h = x[0]
    for layer in range(30):
        h = np.tanh(h @ TABLE[4 * layer : 4 * layer + 4])
    return h


def taps(x, a):
    return sum(x[tap : tap + 10] * a[tap] for tap in range(31))


def heat(x, a):
    u, frames = x[0], []
    for source in a:
        around = np.pad(u, 1)
        u = source + 0.2 * (around[2:, 1:-1] + around[:-2, 1:-1])
        frames.append(u)
    return np.stack(frames)


@pytest.mark.parametrize("function", [layers_with_stacked_weights, layers_with_constant_weights, taps, heat])
def test_what_is_better_unrolled_stays_so(function):
    assert not loops_in(assert_as_in_numpy(function, *arrays(40), tolerance=1e-5))


def test_a_short_loop_stays():
    assert not loops_in(pysuper.trace(appended, *arrays(8)))


def test_a_loop_inside_the_step_of_a_scan_stays():
    def function(x, a):
        return pysuper.scan(lambda h, row: appended(a + h + row, a)[::-1], x[0], x[:3])

    assert len(loops_in(assert_as_in_numpy(function, *arrays(14)))) == 1


def test_rows_of_an_argument_are_written_by_one_update():
    def function(x, state, out):
        for t, row in enumerate(x):
            state[...] = np.tanh(state + row)
            out[t + 2] = state
        return state, out

    x, out = arrays(20)[0], np.ones((100, 3, 4), np.float32)
    graph = pysuper.trace(function, x, pysuper.in_place(x[0]), pysuper.in_place(out))
    assert kinds_in(graph).count("update") == 2
    for got, wanted in zip(
        graph.evaluate(x, x[0], out), function(*map(widened, (x, x[0], out))), strict=True
    ):
        np.testing.assert_allclose(got, wanted)


def test_a_state_that_is_narrowed_and_widened_again_is_rounded():
    def function(x):
        h, out = np.zeros(4, np.float16, like=x), []
        for row in x:
            h = (h.astype(np.float32) + row).astype(np.float16)
            out.append(h)
        return np.stack(out)

    graph = pysuper.trace(function, TABLE)
    assert len(loops_in(graph)) == 1
    np.testing.assert_array_equal(graph.evaluate(TABLE), function(TABLE))


def test_a_replayed_call_sees_that_its_operands_differ():
    def function(x, a):
        table, results = np.ones(4, np.float32), []
        for t in range(6):
            table[0] = t % 2
            results += [x * (x if t == 5 else a), x * table, x + (0.0 if t < 5 else -0.0), x ** (a * 0 + 2)]
        return results

    assert_as_in_numpy(function, *arrays(2))
