"""Random programs are too small for tables of tiles or a radix sort. Here the thresholds are as small."""

import random

import numpy as np
from ordering.test_expansions import SMALL

import pysuper
from pysuper.devices import DEVICES
from pysuper.driver.preparation import PROVED, prepare
from pysuper.frontend.expansion import expanded
from pysuper.frontend.skipping import choosing
from pysuper.ir.records import SORTS
from tests.random.oracle import run_in_numpy
from tests.random.programs import program_from

ROWS, KEYS = 256, 700
TESTS = [
    "a[:, None] == b",
    "a[:, None] != b",
    "a[:, None] < b",
    "a[:, None] - b >= 1",
    "abs(a.astype(np.int64)[:, None] - b) < 2",
    "b % 3 == 0",
    "a[:, None] > 2",
    "3 * i - k >= 100",
    "k < 70",
    "(a[::64, None] * 100 < k).sum(0) == (a[::64] * 100 < i).sum(1, keepdims=True)",
    "k < 100 * a[:, None]",
    "k // 128 % 2 == i // 128",
    "k // 100 == a[:, None]",
    "flags",
    "flags[i // 64, k // 64]",
    "np.where(k < 300, flags, b == 1)",
]


def test_the_expansions_of_random_programs_match_numpy():
    checked = 0
    for seed in range(400):
        program = program_from(random.Random(seed))
        if not any(word in program.source for word in ("sort", "combined_at", "bincount", "histogram")):
            continue
        arrays = [each.array() for each in program.inputs]
        graph = pysuper.trace(program.function(), *arrays)
        checked += any(graph.kn.node(id).kind in (*SORTS, "scatter") for id in range(len(graph.kn)))
        for got, wanted in zip(
            expanded(graph, SMALL).evaluate(*arrays), run_in_numpy(program, arrays), strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6, strict=True, err_msg=repr(program))
    assert checked >= 15


def random_mask(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return f"{rng.choice(['', '', '~'])}({rng.choice(TESTS)})"
    return f"({random_mask(rng, depth - 1)} {rng.choice('&&|')} {random_mask(rng, depth - 1)})"


def random_data(rng, is_ordered):
    a, b = (rng.integers(0, 7, n, np.int32) for n in (ROWS, KEYS))
    if is_ordered:
        return (
            np.sort(a),
            np.sort(b),
            np.kron(rng.random((2, 6)) < 0.4, np.ones((128, 128), bool))[:, :KEYS].copy(),
        )
    a[0], b[-1] = np.iinfo(np.int32).max, np.iinfo(np.int32).min
    return a, b, rng.random((ROWS, KEYS)) < 1e-4


def test_a_random_mask_is_proved_and_hides_nothing_more(monkeypatch):
    monkeypatch.setattr(choosing, "LEAST_SAVING", 1e-6)
    monkeypatch.setattr(choosing, "FLOPS_PER_MASK_ELEMENT", 1e-6)
    narrowed = 0
    for seed in range(30):
        mask, rng = random_mask(random.Random(seed)), np.random.default_rng(seed)

        def function(q, keys, a, b, flags, mask=mask):
            i, k = np.arange(ROWS, like=q)[:, None], np.arange(KEYS, like=q)
            seen = eval(mask, {"np": np, "a": a, "b": b, "flags": flags, "i": i, "k": k})
            return np.where(seen, q @ keys.T, 0).sum(1)

        operands = [rng.standard_normal((n, 4), np.float32) for n in (ROWS, KEYS)]
        examples = [*operands, *random_data(rng, is_ordered=True)]
        found = prepare(pysuper.trace(function, *examples), examples, DEVICES["a100"])
        assert not found.rejections, mask
        narrowed += PROVED in found.notes
        for arrays in (examples, [*operands, *random_data(rng, is_ordered=False)]):
            wanted = function(*(each.astype(float) for each in operands), *arrays[2:])
            np.testing.assert_allclose(found.graph.evaluate(*arrays), wanted, atol=1e-9, err_msg=mask)
    assert narrowed >= 12
