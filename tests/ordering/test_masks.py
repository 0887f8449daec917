"""A mask skips tiles where the examples show that it pays, and is right for any other data."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from serving.agreement import assert_agrees, drawn, optimized
from verify.proposals import mutants

import pysuper
from pysuper import spec
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.driver.preparation import PROVED, prepare
from pysuper.frontend import skipping
from pysuper.frontend.skipping import choosing, summaries
from pysuper.ir import reference
from pysuper.ir._core import Index
from pysuper.ir.records import Node
from pysuper.ir.terms import Terms
from pysuper.verify import Rejected, check_stage

TOKENS = 1024
RNG = np.random.default_rng(0)
ENDS = np.array([300, 301, 500, 830, TOKENS], np.int32)
DOCUMENTS = np.searchsorted(ENDS, np.arange(TOKENS), "right").astype(np.int32)
SHUFFLED = np.array([9, 0, 1, 8, 2], np.int32)[DOCUMENTS]
BLOCKS = np.eye(8, dtype=bool) | np.eye(8, k=4, dtype=bool) | np.eye(8, k=-4, dtype=bool)
# With so few SMs, even these small programs are bound by their work.
SCALED = {"sms": 4, "tensor_tflops": 12, "float32_tflops": 1, "memory_gbps": 80}
SMALL = {name: replace(DEVICES[name], **SCALED) for name in ("a100", "h100")}
HEADS = [spec((2, TOKENS, 32), "float16")] * 3


@pytest.fixture(autouse=True)
def any_saving_will_do(monkeypatch):
    monkeypatch.setattr(choosing, "LEAST_SAVING", 0.01)
    monkeypatch.setattr(choosing, "FLOPS_PER_MASK_ELEMENT", 1e-3)


def attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def behind(q, k):
    return np.arange(q.shape[-2], like=q)[:, None] - np.arange(k.shape[-2], like=q)


def by_documents(q, k, v, document):
    return attend(np.where((document[:, None] == document) & (behind(q, k) >= 0), q @ k.mT, -np.inf), v)


def by_offsets(q, k, v, ends):
    scores, document = q @ k.mT, np.searchsorted(ends, np.arange(TOKENS, like=q), "right")
    return attend(np.where((document[:, None] != document) | (behind(q, k) < 0), -np.inf, scores), v)


def by_first_tokens(q, k, v, is_first):
    return by_documents(q, k, v, np.cumsum(is_first))


def by_flags(q, k, v, seen):
    return np.where(seen & (behind(q, k) >= 0), np.maximum(q @ k.mT, 0), 0) @ v


def by_blocks(q, k, v, blocks):
    return attend(np.where(blocks.repeat(128, 0).repeat(128, 1), q @ k.mT, -np.inf), v)


def by_a_bias(q, k, v, seen):
    return attend(q @ k.mT + np.where(seen, 0, -np.inf).astype(q.dtype), v)


def by_a_factor(q, k, v, document):
    return (q @ k.mT * ((document[:, None] == document) | (document == 1))) @ v


def prepared(function, *examples):
    values = [each if isinstance(each, np.ndarray) else None for each in examples]
    return prepare(pysuper.trace(function, *examples), values, DEVICES["a100"])


def loop_of(best):
    programs = (program for call in best.executable.calls for program in call.origin.programs)
    return next(loop for program in programs for loop in program.loops if loop.limits)


@pytest.mark.parametrize(
    ("function", "example", "other", "has_gaps", "target"),
    [
        (by_documents, DOCUMENTS, RNG.integers(0, 3, TOKENS, np.int32), False, "h100"),
        (by_offsets, ENDS, np.array([0, 0, 0, 1, 1], np.int32), False, "a100"),
        (by_flags, DOCUMENTS[:, None] == DOCUMENTS, RNG.random((TOKENS, TOKENS)) < 1e-5, False, "a100"),
        (by_blocks, BLOCKS, RNG.random((8, 8)) < 0.2, True, "h100"),
        (by_a_bias, np.kron(BLOCKS, np.tri(128)) > 0, RNG.random((TOKENS, TOKENS)) < 1e-4, True, "a100"),
    ],
)
def test_hidden_tiles_are_skipped(function, example, other, has_gaps, target):
    best, arrays = optimized(function, *HEADS, example, target=SMALL[target]), drawn(HEADS)
    assert any("as in the examples" in each for each in best.report.verification)
    assert PROVED in best.report.verification and len(best.report.launches) <= 2
    assert any(each.is_bitmap for each in loop_of(best).limits) == has_gaps
    counters = assert_agrees(best, function, *arrays, example)
    assert sum(each.tensor_flops for each in counters) < 0.5 * 4 * 2 * TOKENS**2 * 32
    assert_agrees(best, function, *arrays, other)


def test_a_cumulative_sum_is_stored_and_leaves_the_keys_one_axis():
    is_first = np.diff(DOCUMENTS, prepend=-1) != 0
    best = optimized(by_first_tokens, *HEADS, is_first, target=SMALL["a100"])
    assert len(loop_of(best).axes) == 1
    assert_agrees(best, by_first_tokens, *drawn(HEADS), RNG.random(TOKENS) < 0.01)


def test_one_long_sequence_among_many_is_shared_among_blocks():
    def decode(q, k, v, lengths):
        return attend(np.where(np.arange(8192, like=q) < lengths[:, None, None], q @ k.mT, -np.inf), v)

    examples = [spec((20, 16, 64), "float16"), *[spec((20, 8192, 64), "float16")] * 2]
    lengths = np.int32([8192, *[100] * 19])
    best = optimized(decode, *examples, lengths, target=replace(DEVICES["a100"], sms=16))
    (counters,) = assert_agrees(best, decode, *drawn(examples), lengths[::-1].copy())
    assert max(each.tensor_flops for each in counters.blocks) < counters.tensor_flops / 3


def test_a_backward_pass_skips_tiles_along_the_queries_too():
    function, arrays = pysuper.vjp(by_documents, (0, 1, 2)), drawn([*HEADS, HEADS[0]])
    best = optimized(function, *HEADS, DOCUMENTS, HEADS[0], target=SMALL["h100"])
    for documents in (RNG.integers(0, 3, TOKENS, np.int32), DOCUMENTS):
        got, counters = best.simulate(*arrays[:3], documents, arrays[3])
        for mine, exact in zip(got, function(*arrays[:3], documents, arrays[3]), strict=True):
            assert np.linalg.norm((mine - exact).astype(float)) < 5e-3 * np.linalg.norm(exact.astype(float))
    assert sum(each.tensor_flops for each in counters) < 0.35 * 9 * 4 * TOKENS**2 * 32


def sinks_and_window(q, k, v):
    is_sink = np.arange(k.shape[-2], like=q) < 4
    return attend(np.where((behind(q, k) >= 0) & ((behind(q, k) < 128) | is_sink), q @ k.mT, -np.inf), v)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_a_gap_between_positions_takes_no_launch(target):
    heads = [spec((4, 2048, 32), "float16")] * 3
    best = optimized(sinks_and_window, *heads, target=SMALL[target])
    (counters,) = assert_agrees(best, sinks_and_window, *drawn(heads))
    assert counters.tensor_flops < 0.2 * 4 * 4 * 2048**2 * 32


def test_a_split_loop_shares_the_tiles_that_gaps_leave():
    """Its keys need two words, and end inside a tile."""

    def decode(q, k, v, lengths):
        key, end = np.arange(k.shape[-2], like=q), lengths[:, None, None]
        return attend(np.where((key < end) & ((key < 300) | (key >= end - 3000)), q @ k.mT, -np.inf), v)

    examples = [spec((2, 4, 64), "float16"), *[spec((2, 16001, 64), "float16")] * 2, spec(2, "int32")]
    best, arrays = optimized(decode, *examples), drawn(examples[:3])
    assert sum(each.is_bitmap for each in loop_of(best).limits) > 1
    counters = assert_agrees(best, decode, *arrays, np.array([16001, 9000], np.int32))
    assert sum(each.footprint_bytes for each in counters) < 0.3 * sum(each.nbytes for each in arrays)
    assert_agrees(best, decode, *arrays, np.array([1, 2**31 - 1], np.int32))


def test_a_length_that_is_joined_with_a_tree_mask_is_shared_among_blocks():
    def verify_drafts(q, k, v, new_k, new_v, lengths, tree):
        past = np.broadcast_to(np.arange(2048, like=q) < lengths[:, None, None], (2, 16, 2048))
        seen, keys = np.concatenate([past, tree], -1), np.concatenate([k, new_k], 1)
        return attend(np.where(seen, q @ keys.mT, -np.inf), np.concatenate([v, new_v], 1))

    new, cache = spec((2, 16, 64), "float16"), spec((2, 2048, 64), "float16")
    lengths, tree = (
        np.array([2048, 100], np.int32),
        np.tril(RNG.random((2, 16, 16)) < 0.3) | np.eye(16, dtype=bool),
    )
    best, arrays = (
        optimized(verify_drafts, new, cache, cache, new, new, lengths, tree),
        drawn([new, cache, cache, new, new]),
    )
    (counters,) = assert_agrees(best, verify_drafts, *arrays, lengths, tree)
    assert "share tiles among blocks, and merge them in the last" in best.report.steps
    assert counters.footprint_bytes < 0.8 * sum(each.nbytes for each in arrays)
    assert_agrees(best, verify_drafts, *arrays, np.array([0, 1999], np.int32), tree)


def near(q, k, v, position):
    wide = position.astype(np.int64)
    return attend(np.where(abs(wide[:, None] - wide) < 40, q @ k.mT, -np.inf), v)


def wrapping(q, k, v, position):
    return attend(np.where(abs(position[:, None] - position) < 40, q @ k.mT, -np.inf), v)


def by_a_table(q, k, v, blocks):
    block = np.arange(TOKENS, like=q) // 128
    return attend(np.where(blocks[block[:, None], block], q @ k.mT, -np.inf), v)


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (by_documents, SHUFFLED),
        (by_a_factor, DOCUMENTS),
        (near, np.arange(TOKENS, dtype=np.int32)),
        (wrapping, np.arange(TOKENS, dtype=np.int32)),
        (by_a_table, BLOCKS),
    ],
)
def test_a_table_never_changes_a_result(function, example):
    found, arrays = prepared(function, *HEADS, example), drawn(HEADS)
    assert PROVED in found.notes
    extremes = RNG.choice(np.array([-(2**31), -1, 0, 1, 2**31 - 1]), 16).astype(example.dtype)
    for data in (example, np.resize(extremes.repeat(64 if example.ndim == 1 else 1), example.shape)):
        wanted = pysuper.trace(function, *HEADS, example).evaluate(*arrays, data)
        np.testing.assert_array_equal(found.graph.evaluate(*arrays, data), wanted)


def test_a_mask_that_hides_no_more_than_its_positions_is_left_alone():
    assert not prepared(by_flags, *HEADS, RNG.random((TOKENS, TOKENS)) < 0.5).notes
    assert not prepared(by_flags, *HEADS, spec((TOKENS, TOKENS), "bool")).notes
    for function, example in (
        (by_documents, spec(TOKENS, "int32")),
        (by_offsets, spec(5, "int32")),
        (by_blocks, spec((8, 8), "bool")),
    ):
        assert "for want of examples" in prepared(function, *HEADS, example).notes[0]


def tighter(limit):
    if limit.is_bitmap:
        return replace(limit, offset=limit.offset + limit.divisor)
    return replace(limit, offset=limit.offset + (-1 if limit.last else 1))


@pytest.mark.parametrize(("function", "example"), [(by_documents, DOCUMENTS), (by_blocks, BLOCKS)])
def test_a_skipped_live_tile_is_caught(function, example):
    def skip_more(loop, _):
        return replace(loop, limits=tuple(map(tighter, loop.limits))) if loop.limits else None

    stage = Search(prepared(function, *HEADS, example).graph.kn, SMALL["a100"]).best().steps[-1].stage
    for mutant in mutants(stage, "loops", skip_more):
        with pytest.raises(Rejected, match="not shown to be masked"):
            check_stage(mutant)


def short_by_one(live, tiling, real=skipping.hull_of):
    first, last = real(live, tiling)
    return [first, last - 1]


def one_bit_off(live, tiling, real=skipping.bitmap_of):
    return real(np.roll(live, 1, tiling.mask.key), tiling)


def wrong_way_round(self, term, is_upper, real=summaries.Summary._extreme):
    return real(self, term, not is_upper)


def all_but_a_row(op, x, dims, keepdims, real=summaries.fold):
    return real(op, x[..., 1:, :] if x.shape[-2] > 64 else x, dims, keepdims)


@pytest.mark.parametrize(
    ("function", "example", "owner", "name", "damage"),
    [
        (by_documents, DOCUMENTS, skipping, "hull_of", short_by_one),
        (by_blocks, BLOCKS, skipping, "bitmap_of", one_bit_off),
        (by_documents, DOCUMENTS, summaries.Summary, "_extreme", wrong_way_round),
        (by_documents, DOCUMENTS, summaries, "fold", all_but_a_row),
    ],
)
def test_a_table_that_may_hide_a_live_tile_is_refused(monkeypatch, function, example, owner, name, damage):
    monkeypatch.setattr(owner, name, damage)
    found = prepared(function, *HEADS, example)
    assert found.rejections and PROVED not in found.notes
    assert len(found.graph.kn) == len(pysuper.trace(function, *HEADS, example).kn)


@pytest.mark.parametrize(
    "op", ["add", "sub", "min", "max", "lt", "le", "eq", "ne", "neg", "abs", "mul", "and"]
)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_laws_of_order_hold_for_every_byte(op, dtype):
    """Bytes may wrap, unless they are widened first."""
    terms = Terms([Node("input", "int8", (256,))], (256, 256))
    operands = [terms.map("cast", terms.at(0, [Index.axis(axis)]), dtype=dtype) for axis in (0, 1)]
    written = terms.map(op, *operands[: 1 if op in ("neg", "abs") else 2])

    def value(term):
        if term.op == "element":
            return np.arange(-128, 128, dtype=np.int8)[:, None].swapaxes(0, min(term.axes))
        args = map(value, term.args) if term.args else [term.span[0]]
        return np.asarray(reference.function_of(term.op if term.args else "cast")(*args)).astype(term.dtype)

    term = terms.in_monotone_operators(written)
    assert (value(term) == value(written)).all()
    assert term.span[0] <= value(term).min() and value(term).max() <= term.span[1]
    if term.args == tuple(operands):
        for axis, rises in zip(itertools.count(), term.rises or ()):
            assert (np.diff(value(term).astype(int), axis=axis) * (1 if rises else -1) >= 0).all()


def test_run_time_sizes():
    def packed(q, k, v, document):
        return attend(np.where(document[:, None] == document, q @ k.mT, -np.inf), v)

    tokens = pysuper.Dim("tokens", 300, TOKENS)
    examples = [*[spec((8, tokens, 32), "float16")] * 3, spec(tokens, "int32")]
    best = optimized(packed, *examples)
    assert "for want of examples" in " ".join(best.report.verification)
    assert_agrees(best, packed, *drawn(examples[:3], tokens=421), DOCUMENTS[:421])
