"""Backward passes: products are computed again, and gradients share their passes."""

from dataclasses import replace

import numpy as np
import pytest
from search.proposing import count, launches, log_weights, programs, rewrites, start, unit_rows, weights
from verify.proposals import mutants

import pysuper
from pysuper import verify
from pysuper.driver._search import PlannedPieces
from pysuper.driver.bounded_search import workspace_bytes

RECOMPUTES = "compute a product again instead of storing it"
SHARES = "write outputs in the pass that sums their terms"


def brain(*shape):
    return pysuper.spec(shape, "bfloat16")


def causal(q, k, v):
    position = np.arange(q.shape[-2], like=q)
    return weights(np.where(position[:, None] >= position, q @ k.swapaxes(-1, -2) / 8, -np.inf)) @ v


def repeated(q, k, v):
    return causal(q, np.repeat(k, 2, 0), np.repeat(v, 2, 0))


def token_loss(x, w, labels):
    return -np.take_along_axis(log_weights(x @ w.T), labels[:, None], -1).mean()


def norm(x, gain, bias):
    return unit_rows(x - x.mean(-1, keepdims=True)) * gain + bias


def assert_right(function, *arrays, sizes=None, **options):
    """Returns the report."""
    best = pysuper.superoptimize(function, *(sizes or arrays), measure=False, **options)
    wanted = pysuper.trace(function, *arrays).evaluate(*arrays)
    for got, exact in zip(best.simulate(*arrays)[0], wanted, strict=True):
        assert np.linalg.norm(got.astype(np.float64) - exact) < 3e-3 * np.linalg.norm(exact)
    assert not [each for each in best.report.rejections if "spill" not in each.reason]
    return best.report


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.7, each).astype(np.float16) for each in shapes]


@pytest.mark.parametrize(
    ("function", "queries", "keys"),
    [(causal, (12,), (12,)), (causal, (6, 2), (6, 1)), (repeated, (12,), (6,))],
    ids=["plain", "broadcast", "repeated"],
)
def test_attention_stores_no_scores_and_takes_nine_masked_products(function, queries, keys):
    q, k = brain(*queries, 3072, 64), brain(*keys, 3072, 64)
    plan = start(pysuper.vjp(function, (0, 1, 2)), q, k, k, q).best()
    assert RECOMPUTES in rewrites(plan)
    assert workspace_bytes(plan) < 12 * 3072 * 3072 / 4
    assert count(plan, "tensor_flops") < 9.7 * 12 * 3072 * 3072 * 64


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_recomputed_scores_give_the_right_gradients_at_ragged_sizes(target):
    arrays = drawn((2, 300, 32), (2, 300, 32), (2, 300, 16), (2, 300, 16))
    report = assert_right(pysuper.vjp(causal, (0, 1, 2)), *arrays, target=target, max_workspace=50_000)
    assert RECOMPUTES in report.steps


def test_a_deep_product_is_recomputed_only_if_the_workspace_demands_it():
    search = start(
        pysuper.vjp(lambda x, w: np.tanh(x @ w.T).sum(1), (0, 1)), *[brain(4096, 1024)] * 2, brain(4096)
    )
    assert RECOMPUTES not in rewrites(stored := search.best())
    search.limit_workspace(2**20)
    assert count(plan := search.best(), "tensor_flops") > 1.3 * count(stored, "tensor_flops")
    assert workspace_bytes(plan) <= 2**20 and stored.microseconds < plan.microseconds
    assert RECOMPUTES not in rewrites(search.unfused())


def test_a_product_that_is_compared_with_its_maximum_is_not_recomputed():
    x = brain(4096, 32)
    plan = start(pysuper.vjp(lambda x, w: (x @ w.T).max(1), (0, 1)), x, x, brain(4096)).best()
    assert RECOMPUTES not in rewrites(plan)


def test_a_loss_over_many_words_runs_without_its_logits():
    labels = np.random.default_rng(0).integers(-900, 900, 200, np.int32)
    function = pysuper.grad(lambda *args: 200 * token_loss(*args), (0, 1))
    report = assert_right(
        function, *drawn((200, 32), (900, 32)), labels, target="a100", max_workspace=200_000
    )
    assert RECOMPUTES in report.steps


def test_the_operands_of_a_gated_layer_leave_its_three_products_together():
    def gated(x, gate, up, down):
        return (np.tanh(x @ gate) * (x @ up)) @ down

    x, w = brain(2048, 1024), brain(1024, 1536)
    plan = start(pysuper.vjp(gated, (0, 1, 2, 3)), x, w, w, brain(1536, 1024), x).best()
    first = plan.steps[0].stage
    assert [each.dtype for each in first.graph.output_buffers] == ["bfloat16"] * 3
    assert len(launches(plan)) <= 4


def test_the_gradients_of_biases_take_no_launch_and_no_wider_operand():
    def biased(x, up, first, down, second):
        return np.tanh(x @ up + first) @ down + second

    x, shapes = brain(2048, 512), [(512, 2048), (2048,), (2048, 512), (512,)]
    plan = start(pysuper.vjp(biased, (0, 1, 2, 3, 4)), x, *(brain(*each) for each in shapes), x).best()
    assert all(
        each.counts["tensor_flops"] or each.counts["footprint_bytes"] > 2**22 for each in launches(plan)
    )
    (stage,) = (x.stage for x in plan.steps if (2048,) in [y.shape for y in x.stage.graph.output_buffers])
    assert {each.dtype for each in stage.graph.input_buffers} == {"bfloat16"}


def test_a_product_that_is_only_added_to_a_later_one_is_not_stored():
    def adapted(x, w, a, b):
        return x @ w.T + (x @ a.T) @ b.T

    x = brain(2048, 2048)
    plan = start(pysuper.vjp(adapted, (0, 2, 3)), x, x, brain(16, 2048), brain(2048, 16), x).best()
    assert workspace_bytes(plan) < 2048 * 2048


def test_searches_of_related_graphs_plan_an_equal_piece_once():
    """The second is for another GPU only so that it shows whose plan it took."""
    x, planned = brain(512, 256), PlannedPieces()
    (first,) = launches(start(lambda x: x @ x.T, x, planned=planned).best())
    (again,) = launches(start(lambda y: y @ y.T, x, planned=planned, target="h100").best())
    (fresh,) = launches(start(lambda y: y @ y.T, x, target="h100").best())
    assert first.microseconds == again.microseconds != fresh.microseconds


@pytest.fixture(scope="module")
def shared_pass():
    x, gain = brain(5000, 520), brain(520)
    return start(pysuper.vjp(norm, (0, 1, 2)), x, gain, gain, x).best()


def test_a_norm_s_gradients_read_their_rows_once(shared_pass):
    assert SHARES in rewrites(shared_pass) and len(launches(shared_pass)) == 2
    assert count(shared_pass, "footprint_bytes") < 1.25 * 3 * 5000 * 520 * 2
    assert not any(store.combine for program in programs(shared_pass) for store in program.stores)
    verify.check_stage(shared_pass.steps[0].stage)


def test_a_store_that_each_block_of_a_split_loop_takes_for_its_own_is_rejected(shared_pass):
    def by_part(store, program):
        split = [each.split_axis for each in program.loops if store.axes.intersection(each.axes)]
        return replace(store, over=tuple(split)) if split and split[0] >= 0 else None

    for mutant in mutants(shared_pass.steps[0].stage, "stores", by_part):
        with pytest.raises(verify.Rejected, match="skips tiles"):
            verify.check_stage(mutant)


@pytest.mark.parametrize("rows", [None, pysuper.Dim("rows", 2049, 4096)], ids=["fixed", "dim"])
def test_a_shared_pass_gives_the_right_gradients(rows):
    arrays = drawn((3001, 136), (136,), (136,), (3001, 136))
    sizes = [pysuper.spec((rows, 136), "float16") if x.ndim == 2 and rows else x for x in arrays]
    report = assert_right(pysuper.vjp(norm, (0, 1, 2)), *arrays, sizes=sizes, target="a100")
    assert rows or SHARES in report.steps
