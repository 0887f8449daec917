"""The rewrites that backward passes give work to."""

import numpy as np
import pytest
from frontend.checks import kinds_in
from numpy.lib.stride_tricks import sliding_window_view
from rewrites.test_identities import checked, softmax

import pysuper
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites import rewritten
from pysuper.rewrites.known_sums import KnownSums
from pysuper.rewrites.overlap_add import OverlapAdds
from pysuper.rewrites.picked_rows import GatheredRows, ScatteredRows

RNG = np.random.default_rng(0)


def drawn(*shapes):
    return [RNG.normal(size=each).astype(np.float32) for each in shapes]


def sums_along(graph, extent):
    nodes = nodes_of(graph.kn)
    sums = [node for node in nodes if (node.kind, node.op) == ("reduce", "add")]
    return sum(extent in [nodes[node.args[0]].shape[dim] for dim in node.dims] for node in sums)


WEIGHTS = {
    "plain": lambda s, keep: softmax(s),
    "dropped": lambda s, keep: np.where(keep, softmax(s) / 0.9, 0),
    "flattened": lambda s, keep: softmax(s.reshape(2, 3, 5, 7)).reshape(6, 5, 7),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_sum_in_a_softmax_s_gradient_is_taken_from_the_forward_result(name):
    def loss(q, k, v, keep):
        return np.tanh(WEIGHTS[name](q @ k.swapaxes(1, 2), keep) @ v).sum()

    arrays = [*drawn((6, 5, 4), (6, 7, 4), (6, 7, 4)), RNG.random((6, 5, 7)) < 0.8]
    assert sums_along(checked(pysuper.grad(loss, (0, 1)), KnownSums, *arrays), 7) == 1


@pytest.mark.parametrize("weigh", [lambda p: p * p, lambda p: p.T, lambda p: p * p[:, :1]])
def test_a_result_of_other_terms_does_not_replace_a_sum(weigh):
    def function(p, a, b):
        return weigh(p) @ b, (p * (a @ b.T)).sum(1)

    assert not rewritten(pysuper.trace(function, *drawn((5, 5), (5, 5), (5, 5))), KnownSums)


@pytest.mark.parametrize("rows", [(24,), (2, 12)])
def test_picked_rows_join_the_products_beside_them(rows):
    def loss(x, w, bias, labels):
        return np.log(np.take_along_axis(softmax(x @ w.T + bias), labels[..., None], -1)).mean()

    arrays = [*drawn((*rows, 4), (90, 4), (90,)), RNG.integers(-90, 90, rows, np.int32)]
    function = pysuper.grad(loss, (0, 1, 2))
    assert "scatter" not in kinds_in(checked(function, ScatteredRows, *arrays))
    checked(function, GatheredRows, *arrays)


def test_rows_of_another_array_stay_scattered():
    def function(a, x, y, ids):
        total = np.zeros((9, 4), x.dtype, like=x)
        np.add.at(total, ids, y)
        return a.T @ x + total

    graph = pysuper.trace(function, *drawn((20, 9), (20, 4), (20, 4)), RNG.integers(0, 9, 20))
    assert not rewritten(graph, ScatteredRows)


@pytest.mark.parametrize(("stride", "taps"), [(1, 3), (2, 3), (2, 4), (3, 5)])
def test_a_convolution_s_gradient_is_one_product(stride, taps):
    def convolution(x, w):
        padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (2, 1)))
        windows = sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwij,ocij->nohw", windows, w)

    x, w = drawn((2, 3, 13, 14), (4, 3, taps, taps))
    after = checked(pysuper.vjp(convolution), OverlapAdds, x, w, convolution(x, w))
    assert "reduce" not in kinds_in(after)
