"""A mask that is data skips tiles where the examples show that it pays, and is right for any other data."""

from dataclasses import replace

import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized
from verify.proposals import mutants

import pysuper
from pysuper import spec
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.frontend import mask_hulls
from pysuper.verify import Rejected, check_stage

TOKENS = 1024
RNG = np.random.default_rng(0)
ENDS = np.array([300, 301, 500, 830, TOKENS], np.int32)
DOCUMENTS = np.searchsorted(ENDS, np.arange(TOKENS), "right").astype(np.int32)
HEADS = [spec((2, TOKENS, 32), "float16")] * 3


@pytest.fixture(autouse=True)
def any_saving_will_do(monkeypatch):
    monkeypatch.setattr(mask_hulls, "LEAST_SAVING", 0.01)
    monkeypatch.setattr(mask_hulls, "FLOPS_PER_MASK_ELEMENT", 0)


def attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def causal(q):
    return np.tri(TOKENS, dtype=bool, like=q)


def by_documents(q, k, v, document):
    return attend(np.where((document[:, None] == document) & causal(q), q @ k.mT, -np.inf), v)


def by_offsets(q, k, v, ends):
    scores, document = q @ k.mT, np.searchsorted(ends, np.arange(TOKENS, like=q), "right")
    return attend(np.where(document[:, None] != document, -np.inf, scores), v)


def by_flags(q, k, v, seen):
    return np.where(seen & causal(q), np.maximum(q @ k.mT, 0), 0) @ v


@pytest.mark.parametrize(
    ("function", "example", "other"),
    [
        (by_documents, DOCUMENTS, RNG.integers(0, 3, TOKENS, np.int32)),
        (by_offsets, ENDS, np.array([0, 0, 0, 1, 1], np.int32)),
        (by_flags, DOCUMENTS[:, None] == DOCUMENTS, RNG.random((TOKENS, TOKENS)) < 1e-5),
    ],
)
def test_hidden_tiles_are_skipped(function, example, other):
    best, arrays = optimized(function, *HEADS, example), drawn(HEADS)
    assert "as in the examples" in str(best.report)
    counters = assert_agrees(best, function, *arrays, example)
    assert sum(each.tensor_flops for each in counters) < 0.5 * 4 * 2 * TOKENS**2 * 32
    assert_agrees(best, function, *arrays, other)


def narrowed(function, example):
    graph = pysuper.trace(function, *HEADS, example)
    values = [None] * 3 + [example if isinstance(example, np.ndarray) else None]
    return mask_hulls.with_mask_hulls(graph, values, DEVICES["a100"])


def test_a_mask_that_hides_no_more_than_its_positions_is_left_alone():
    assert not narrowed(by_flags, RNG.random((TOKENS, TOKENS)) < 0.5)[1]
    assert not narrowed(by_flags, spec((TOKENS, TOKENS), "bool"))[1]
    assert "for want of examples" in narrowed(by_documents, spec(TOKENS, "int32"))[1][0]


def test_a_skipped_live_tile_is_caught():
    def skip_more(loop, _):
        limits = tuple(replace(x, offset=x.offset + (-1 if x.last else 1)) for x in loop.limits)
        return replace(loop, limits=limits) if limits else None

    stage = Search(narrowed(by_documents, DOCUMENTS)[0].kn, DEVICES["a100"]).best().steps[-1].stage
    for mutant in mutants(stage, "loops", skip_more):
        with pytest.raises(Rejected, match="not shown to be masked"):
            check_stage(mutant)


def test_run_time_sizes():
    def packed(q, k, v, document):
        return attend(np.where(document[:, None] == document, q @ k.mT, -np.inf), v)

    tokens = pysuper.Dim("tokens", 300, TOKENS)
    examples = [*[spec((8, tokens, 32), "float16")] * 3, spec(tokens, "int32")]
    best = optimized(packed, *examples)
    assert "for want of examples" in " ".join(best.report.verification)
    assert_agrees(best, packed, *drawn(examples[:3], tokens=421), DOCUMENTS[:421])
