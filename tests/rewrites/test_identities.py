"""Each graph rewrite keeps the program's value, does its work, and passes the verifier."""

import random

import numpy as np
import pytest
from frontend.checks import ARRAYS, arguments_of, as_tuple, assert_as_in_numpy, kinds_in, source_of, traced

import pysuper
from pysuper.ir.specs import numpy_dtype
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites import REWRITES, rewritten, worth_trying
from pysuper.rewrites.argmax import OnePassArgmax
from pysuper.rewrites.casts import RoundedOperands, WidenedOperands
from pysuper.rewrites.fields import JoinedFields
from pysuper.rewrites.gathers import ConstantIndices, SunkGathers
from pysuper.rewrites.joins import SplitJoins
from pysuper.rewrites.one_hot import OneHotSums
from pysuper.rewrites.products import SumsOfProducts
from pysuper.rewrites.shifts import SecondShifts
from pysuper.rewrites.tables import SmallTables
from pysuper.verify.rewrites import find_fault
from tests.random.programs import program_from


def checked(function, rule, *arrays):
    """The rewritten graph."""
    arrays = arrays or arguments_of(function)
    graph = pysuper.trace(function, *arrays)
    assert worth_trying(graph, [rule])
    change = rewritten(graph, rule)
    assert change and not find_fault(change)
    after = change.after.pruned()
    assert after.outputs == graph.outputs
    for got, wanted in zip(as_tuple(after.evaluate(*arrays)), as_tuple(graph.evaluate(*arrays)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-12, strict=True)
    return after


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def filled(x, y):
    out = np.zeros((4, 7), x.dtype, like=x)
    out[:, :-1], out[:, -1] = x, y[:, 0]
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, w: softmax(np.concatenate([x, y[:, :1]], -1))[:, :-1] @ w,
        lambda x, y, w: softmax(np.concatenate([y[:, :1], x], -1))[:, 1:] @ w,
        lambda x, y, w: softmax(filled(x, y))[:, :-1] @ w,
        lambda x, w: softmax(np.pad(x, [(0, 0), (1, 0)]))[:, 1:] @ w,
        lambda x, w: softmax(np.pad(x, [(0, 0), (0, 1)], constant_values=-2))[:, :6] @ w,
        lambda x, y, t: softmax(x @ np.concatenate([y, t[0, 0]]).T) @ np.concatenate([x, t[1, 2]]),
        lambda x, y, h: np.stack([x, y, h]).min(0),
        lambda x, y: np.concatenate([x, y * 2]).T.prod(1),
        lambda x, y, w: np.split(np.concatenate([x, y]) @ w + 1, 2)[0],
        lambda i, q: np.concatenate([i, q], 1).sum(1),
        lambda x, w: softmax(np.where(np.arange(6, like=x) < 4, x, -np.inf)) @ w,
        lambda x, y: np.where(np.arange(6, like=x) == 2, x, y).sum(1),
        lambda x, y: np.where(~(np.arange(6, like=x) >= 5) & (np.arange(6, like=x) > 1), x, y).max(1),
    ],
    ids=source_of,
)
def test_no_choice_by_position_is_left_under_a_reduction(function):
    assert not [node for node in nodes_of(checked(function, SplitJoins).kn) if node.op == "select"]


@pytest.mark.parametrize(
    "mask", [lambda x, shown: np.where(shown, x, -np.inf), lambda x, shown: x + np.where(shown, 0, -np.inf)]
)
def test_a_hidden_piece_is_dropped(mask):
    after = checked(lambda x, w: softmax(mask(x, np.arange(6, like=x) < 4)) @ w, SplitJoins)
    assert (kinds_in(after).count("reduce"), kinds_in(after).count("contract")) == (2, 1)


def test_a_masked_row_of_a_join_is_still_nan():
    x = np.array([[-np.inf] * 6, [0, 1, 2, -np.inf, 0, 0]], np.float32)
    checked(
        lambda x, w: softmax(np.where(np.arange(6, like=x) < 4, x, -np.inf)) @ w, SplitJoins, x, ARRAYS["w"]
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: np.concatenate([-x[:, 3:], x[:, :3]], 1) @ w,
        lambda x, y: pysuper.stored(np.concatenate([x, y], 1)).sum(1),
        lambda x, y: np.concatenate([x, y], 1).sum(0),
    ],
    ids=source_of,
)
def test_joins_that_are_left_alone(function):
    assert not rewritten(traced(function), SplitJoins)


def fields(words):
    return words[..., None] >> np.arange(0, 32, 4, dtype=np.int32) & 15


@pytest.mark.parametrize(
    "function",
    [
        lambda i: fields(i)[..., [0, 4, 1, 5, 2, 6, 3, 7]],
        lambda i: fields(i)[..., [6, 0, 3, 7, 2, 5, 1, 4]],
        lambda i: i[..., None] >> np.array([0, 16, 4, 20, 8, 24, 12, 28], np.int32),
        lambda x: np.exp(x)[:, [0, 0, 1, 1, 2, 2]] + np.array([-3, 5, 1, 1, 9, -3], np.int8),
        lambda x: (x + 1)[[0, 2, 1, 3], [[5], [4], [3]]],
        lambda x: np.tanh(x)[:, 5 - np.arange(6, like=x)],
    ],
    ids=source_of,
)
def test_a_regular_or_short_index_needs_no_memory(function):
    assert {"array", "gather"}.isdisjoint(kinds_in(checked(function, ConstantIndices)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, v, i: (np.exp(x) * v)[i[:, 0]],
        lambda x, y, q: np.take_along_axis(x + y + 1, q // 16, 1),
        lambda u, i: np.stack([u & 15, u >> 4], -1).reshape(4, 12)[:, i[0] * 4],
        lambda x, y, i: np.concatenate([x + 1, y])[i[0] * 3],
        lambda x, i, j: (x[j] + 1)[i[1] * 2],
    ],
    ids=source_of,
)
def test_a_gather_ends_at_memory_and_still_reads_zero_outside(function):
    nodes = nodes_of(checked(function, SunkGathers).kn)
    assert {nodes[node.args[0]].kind for node in nodes if node.kind == "gather"} == {"input"}


@pytest.mark.parametrize(
    "function",
    [
        lambda table, ids: (ids[:, None] == np.arange(10)).astype(table.dtype) @ table,
        lambda table, ids: np.eye(10, dtype=table.dtype, like=table)[ids] @ table,
        lambda table, ids: (table.T * (np.arange(10) == ids[:, None])).sum(1),
        lambda table, ids: np.sum(np.where(np.arange(2, 12)[:, None] != ids, 0, np.exp(table))),
        lambda table, ids: np.einsum("kn,kn->n", table, np.where(np.arange(10)[:, None] == ids, 0.5, 0)),
        lambda table, ids: -((table.T @ table @ table.T) * (ids[:, None] == np.arange(10)) / 3).mean(1),
    ],
    ids=source_of,
)
def test_a_one_hot_sum_becomes_a_gather(function):
    table, ids = np.random.default_rng(0).standard_normal((10, 6), np.float32), np.array([9, 0, -1, 10, 3, 3])
    assert "gather" in kinds_in(checked(function, OneHotSums, table, ids))


def test_a_comparison_that_varies_along_the_sum_is_no_one_hot():
    def function(x, ids):
        return (x * (ids == np.arange(10))).sum(1)

    graph = pysuper.trace(function, pysuper.spec((4, 10), "float32"), pysuper.spec((4, 10), "int32"))
    assert not rewritten(graph, OneHotSums)


EDGES = np.array(
    [
        [1, np.nan, -2, np.inf, np.nan],
        [3, 3, -np.inf, 0, -np.inf],
        [-0.0, 0, -0.0, -1e-45, 1e-45],
        [0, -0.0, 0, 0, -0.0],
        [-np.nan, -np.inf, -np.inf, -np.inf, -np.inf],
        [-np.inf] * 5,
    ],
    np.float32,
)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.argmax(1),
        lambda x: x.argmin(1),
        lambda x: x.argmax(0),
        lambda x: x.argmin(),
        lambda x: np.where(x == x.max(1, keepdims=True), np.arange(5), 99).min(1),
        lambda x: np.where(x.min(1)[:, None] == x, np.arange(5), -1).max(1),
    ],
    ids=source_of,
)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint32", "int8", "bool"])
def test_the_position_of_an_extreme_takes_one_reduction(function, dtype):
    integers = np.array([0, 1, -1, 2**31 - 1, -(2**31)])[np.random.default_rng(0).integers(0, 5, EDGES.shape)]
    x = (EDGES if "float" in dtype else integers).astype(dtype)
    after = checked(function, OnePassArgmax, x)
    assert kinds_in(after).count("reduce") == 1
    np.testing.assert_array_equal(after.evaluate(x), function(x))


def test_the_extreme_may_be_wanted_beside_its_position():
    checked(lambda x, w: ((x @ w).max(1), (x @ w).argmax(1)), OnePassArgmax)


def test_a_maximum_is_subtracted_once():
    after = checked(lambda h: softmax((h - h.max(1, keepdims=True)).astype(np.float32)), SecondShifts)
    assert kinds_in(after).count("reduce") == 2
    assert not rewritten(traced(lambda x: softmax(x - x.max(0))), SecondShifts)
    assert not rewritten(traced(lambda x, y: softmax(x - y.max(1, keepdims=True))), SecondShifts)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: np.concatenate([u & 15, u >> 4], -1),
        lambda u, v: np.concatenate([v[u >> 6], v[u & 3]], 0) + 1,
    ],
    ids=source_of,
)
def test_joined_fields_are_read_without_padding(function):
    nodes = nodes_of(checked(function, JoinedFields).kn)
    assert all(index.constant == 0 for node in nodes for index in node.index)


def test_interleaved_assignments_read_their_values_alike():
    def function(u):
        out = np.zeros((4, 12), u.dtype, like=u)
        out[:, ::2], out[:, 1::2] = u & 15, u >> 4
        return out

    nodes = nodes_of(assert_as_in_numpy(function).kn)
    assert len({node.index for node in nodes if node.kind == "view" and node.dtype == "uint8"}) == 1


def four_bit_float(code):
    exponent, fraction = (code >> 1 & 3).astype(np.int32), (code & 1).astype(np.float32)
    size = np.where(exponent == 0, fraction / 2, np.ldexp(1 + fraction / 2, exponent - 1))
    return np.where(code & 8 != 0, -size, size)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: four_bit_float(u >> 4),
        lambda q, x: four_bit_float(q >> 4) * x,
        lambda u: four_bit_float(np.stack([u & 15, u >> 4], -1)).astype(np.float16),
        lambda i: four_bit_float(i % 13),
    ],
    ids=source_of,
)
def test_a_formula_of_a_few_bits_becomes_a_table(function):
    nodes = nodes_of(checked(function, SmallTables).kn)
    assert "exp2" not in {node.op for node in nodes} and "gather" in {node.kind for node in nodes}


def wide(x):
    return x.astype(np.float32)


def product_types(graph):
    return [node.dtype for node in nodes_of(graph.kn) if node.kind == "contract"]


BRAIN = [ARRAYS[each].astype(numpy_dtype("bfloat16")) for each in "xw"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x[:, :, None] * w).sum(1),
        lambda x, t: (np.exp(t)[:, :, None, :, :, None] * t[0, :, :, :, None]).sum((3, 4)),
        lambda i, q: (i[:, None] * q.astype(np.int32)).sum(-1, dtype=np.int32),
    ],
    ids=source_of,
)
def test_a_sum_of_products_becomes_a_contraction(function):
    assert "reduce" not in kinds_in(checked(function, SumsOfProducts))


def test_a_graph_that_reads_what_it_overwrites_is_left_alone():
    def function(x, y):
        total = np.concatenate([x, y], 1).sum(1)
        x[0] = y[0]
        return total, x

    x = pysuper.spec((4, 6), "float32")
    assert not worth_trying(pysuper.trace(function, pysuper.in_place(x), x), [SplitJoins])


def test_widened_operands_are_multiplied_in_their_own_type():
    after = checked(lambda x, w: np.exp(wide(np.tanh(x)) @ wide(w)).astype(x.dtype), WidenedOperands, *BRAIN)
    assert product_types(after) == ["bfloat16"]
    assert product_types(checked(lambda q: q.astype(np.int64) @ q.T.astype(np.int64), WidenedOperands)) == [
        "int32"
    ]
    assert not rewritten(pysuper.trace(lambda x, w: wide(np.tanh(x)) @ wide(w), *BRAIN), WidenedOperands)
    deep = pysuper.spec((2, 2**17), "int8")
    assert not rewritten(
        pysuper.trace(lambda q: q.astype(np.int64) @ q.T.astype(np.int64), deep), WidenedOperands
    )


def test_an_operand_is_rounded_only_where_the_results_hide_it():
    def layers(x, w):
        return (np.tanh(wide(x) @ wide(w)) @ wide(w).T + 1).astype(w.dtype)

    assert product_types(checked(layers, RoundedOperands, *BRAIN)) == ["float32", "bfloat16"]
    assert not rewritten(pysuper.trace(layers, ARRAYS["x"], BRAIN[1]), RoundedOperands)
    assert not rewritten(pysuper.trace(lambda x, w: np.exp(layers(x, w)), *BRAIN), RoundedOperands)


def test_a_rounding_that_cancellation_shows_is_refused():
    def variance(x, w):
        share = np.full_like(wide(w), 1 / 8)
        mean = wide(x) @ share
        return ((wide(x) * wide(x)) @ share - mean * mean).astype(x.dtype)

    graph = pysuper.trace(variance, *[pysuper.spec((8, 8), "bfloat16")] * 2)
    assert "relative error" in find_fault(rewritten(graph, RoundedOperands))


def test_the_verifier_finds_a_wrong_rewrite_behind_a_deep_graph():
    class LosesAPiece(SplitJoins):
        def _operands(self, node, label, start, stop):
            return super()._operands(node, label, start, stop - (stop == 7 and start == 4))

    def function(x, y, w):
        for _ in range(20):
            x = softmax(x @ w @ w.T)
        return np.concatenate([x[:, :4], y[:, :3]], 1).sum(1)

    assert not find_fault(rewritten(traced(function), SplitJoins))
    assert "differs" in find_fault(rewritten(traced(function), LosesAPiece))


def test_random_programs_keep_their_values_under_every_rule():
    changed = 0
    for seed in range(300):
        program = program_from(random.Random(seed))
        arrays = [each.array() for each in program.inputs]
        graph = pysuper.trace(program.function(), *arrays)
        for change in filter(None, (rewritten(graph, rule) for rule in worth_trying(graph, REWRITES))):
            pairs = zip(
                as_tuple(change.after.evaluate(*arrays)), as_tuple(graph.evaluate(*arrays)), strict=True
            )
            for got, wanted in pairs:
                np.testing.assert_allclose(got, wanted, 1e-9, 1e-9, strict=True, err_msg=repr(program))
            changed += 1
    assert changed >= 20


def test_a_piece_may_be_a_sum_that_the_graph_has_anyway():
    def function(x, w):
        both = np.concatenate([x, (x - x.sum(0)) @ w], 1)
        return (both - both.sum(0)).sum(1)

    checked(function, SplitJoins)
