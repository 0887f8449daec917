"""The driver keeps a rewrite only if it pays and passes, and the kernels then compute the program."""

import numpy as np
from search.proposing import weights
from serving.agreement import assert_agrees, drawn, optimized

import pysuper
from pysuper.driver import forms
from pysuper.rewrites.argmax import OnePassArgmax
from pysuper.rewrites.gathers import ConstantIndices, SunkGathers
from pysuper.rewrites.joins import SplitJoins
from pysuper.rewrites.one_hot import OneHotSums

HALF = "float16"


def with_a_sink(q, k, v):
    return weights(np.pad(q @ k.T, [(0, 0), (0, 1)]))[:, :-1] @ v


ATTENTION = [pysuper.spec((512, 32), HALF)] * 3


def assert_takes(rule, function, *examples, integers=8, **sizes):
    best = optimized(function, *examples)
    report = (best.report.parts or [best.report])[-1]
    assert rule.name in report.steps and any(rule.name in each for each in report.verification)
    assert_agrees(best, function, *drawn(examples, integers=integers, **sizes))
    return report


def test_a_joined_sink_is_one_launch():
    assert len(assert_takes(SplitJoins, with_a_sink, *ATTENTION).launches) == 1


def test_fields_in_another_order_are_unpacked_in_the_product():
    def function(x, words):
        fields = words[..., None] >> np.arange(0, 32, 4, dtype=np.int32) & 15
        return x @ fields[..., [3, 0, 6, 1, 7, 2, 5, 4]].reshape(len(words), -1).astype(x.dtype)

    examples = pysuper.spec((16, 256), HALF), pysuper.spec((256, 32), "int32")
    assert len(assert_takes(ConstantIndices, function, *examples, integers=2**31).launches) == 1


def test_rows_are_picked_before_they_are_computed():
    examples = pysuper.spec((256, 256), "int8"), pysuper.spec((256, 1), HALF), pysuper.spec((200,), "uint8")
    assert len(assert_takes(SunkGathers, lambda w, scale, ids: (w * scale)[ids], *examples).launches) == 1


def test_a_one_hot_product_with_a_run_time_size():
    def function(table, ids):
        return (ids[:, None] == np.arange(len(table))).astype(table.dtype) @ table

    examples = pysuper.spec((16384, 128), HALF), pysuper.spec((pysuper.Dim("n", 40, 100),), "int32")
    assert_takes(OneHotSums, function, *examples, integers=17000, n=77)


def test_an_argmax_is_split_among_blocks_and_keeps_ties_and_nan():
    x = np.random.default_rng(0).integers(-50, 1, (4, 100_000)).astype(HALF)
    x[1, [70_000, 90_000]], x[2], x[3, :9] = np.nan, -np.inf, -0.0
    best = optimized(lambda x: x.argmax(1), x)
    assert OnePassArgmax.name in best.report.steps
    np.testing.assert_array_equal(best.simulate(x)[0], x.argmax(1))


def test_a_rewrite_that_gains_nothing_is_kept_for_one_that_it_allows():
    def function(x, up, down):
        hidden = np.maximum(x @ up, 0).astype(np.float32)
        return (hidden[:, :, None] * down.astype(np.float32)).sum(1).astype(x.dtype)

    examples = [pysuper.spec(each, "bfloat16") for each in [(2048, 1024), (1024, 4096), (4096, 1024)]]
    plain = pysuper.estimate(lambda x, up, down: np.maximum(x @ up, 0) @ down, *examples)
    assert pysuper.estimate(function, *examples) <= 1.02 * plain


def test_a_rewrite_that_gains_nothing_is_left_out():
    best = optimized(lambda x: x.argmax(1), pysuper.spec((4, 8), "float32"))
    assert OnePassArgmax.name not in best.report.steps


def test_a_wrong_rewrite_is_refused_and_reported(monkeypatch):
    class Forgetful(SplitJoins):
        def _constant(self, id, depth=0):
            return 0 if self.node(id).shape[-1] == 1 else None

    monkeypatch.setattr(forms, "REWRITES", [Forgetful])
    best = pysuper.superoptimize(with_a_sink, *ATTENTION, target="a100", measure=False, cache=False)
    assert Forgetful.name not in best.report.steps
    assert (best.report.rejections[0].candidate, best.report.rejections[0].by) == (Forgetful.name, "verifier")
    assert_agrees(best, with_a_sink, *drawn(ATTENTION))


def test_a_plan_of_many_distinct_stages_is_not_searched_again(monkeypatch):
    rewritten = pysuper.estimate(with_a_sink, *ATTENTION, target="a100")
    monkeypatch.setattr(forms, "MOST_STAGES", 0)
    assert pysuper.estimate(with_a_sink, *ATTENTION, target="a100") > rewritten
