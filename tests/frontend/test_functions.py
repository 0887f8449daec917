"""NumPy's functions mean on traced arrays what they mean on its own."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pysuper
from tests.frontend.checks import assert_as_in_numpy, kinds_in, source_of, traced

ELEMENTWISE = [
    lambda x, v: (x + v, 2 - x, x * 0.5, 1 / x, -x, +x, abs(x), x // 0.3, x % 0.7, *divmod(x, 2)),
    lambda x: [abs(x) ** p for p in (0, 1, 2, 3, 3.0, 7, -1, -2, 0.5, -0.5, 1.5, 0.3, 40)],
    lambda x, y: (2**x, np.e**x, 10000 ** (-x / 6), abs(x) ** y, 1**x, 2.0 ** np.floor(x)),
    lambda i: (i**0, i**2, i**5, 2 ** abs(i), (-1) ** abs(i), 2.0**i, i / 3, i // 3, i % -3),
    lambda x, i: (np.ldexp(x, i), np.float_power(i, 2)),
    lambda x, y: (x < y, x <= 0, x > y, x <= 0, x == y, x != y, (x > 0) & ~(y > 0)),
    lambda u, q: (u >> 4, (u & 15) << 1, u ^ 3, u < 300, u >= -1, q == 2**70, q > -(2**70), u - 8),
    lambda j: (j.astype(np.uint64) > j, j.astype(np.uint64) == j),
    lambda x, b, i: (np.where(b, x, -np.inf), np.where(i, 1, 2), np.where(b, 0.0, x), np.where(True, x, 0)),
    lambda x, y: np.select([x > 1, x > 0], [x, y], 3),
    lambda x, y: (np.clip(x, -1, 1), x.clip(0), x.clip(max=y), np.clip(x, None, 0.5)),
    lambda u, q: (np.clip(u, -5, 300), np.clip(q, 0, 127), np.clip(q, 0.5, 7)),
    lambda x, i: (np.round(x), x.round(1), np.around(x * 100, -1), np.round(i), np.round(i * 7, -1)),
    lambda n: (np.nan_to_num(n, nan=1, posinf=2, neginf=3), np.isposinf(n), np.isneginf(n)),
    lambda x, n: (np.isclose(x, x + 1e-7), np.isclose(n, n), np.isclose(n, n, equal_nan=True)),
    lambda x, v: (np.sinc(x), np.polyval([1, 2, 3], x), np.polyval(v, x), np.polyval([2], x), np.fix(x)),
    lambda x, q: ((x * 9).astype(np.int8), x.astype(bool), q.astype(np.float16), q.astype("uint8")),
    lambda q, u: (q.view(np.uint8), np.unpackbits(u, 1), np.unpackbits(u, bitorder="little")),
    lambda q: (np.multiply(q, q, dtype=np.int32), np.add(q, [1, 2, 3, 4, 5, 6])),
    lambda x, v: (np.multiply.outer(v, x), np.subtract.outer(v, v), x.real, x.conj()),
    lambda x, y: (sum([x, y]), np.float32(2) * x, x * np.array(3, np.float32)),
]

REDUCTIONS = [
    lambda t: (t.sum(), t.sum(1), np.sum(t, (0, -1), keepdims=True), t.sum(()), t.prod(0), t.mean((1, 2))),
    lambda t: (t.max(), t.min(axis=-1, keepdims=True), np.amax(t, (1, 3)), np.ptp(t, 0)),
    lambda t: (t.var(), t.std(-1), np.var(t, 1, ddof=1, keepdims=True), np.std(t, axis=(0, 2), correction=1)),
    lambda x: np.var(x, 1, mean=x.mean(1, keepdims=True)),
    lambda q, u, b: (
        q.sum(0),
        u.sum(),
        b.sum(1),
        q.sum(dtype=np.int8),
        q.mean(1),
        b.mean(),
        u.max(0),
        q.var(),
    ),
    lambda b, x: (b.any(), b.all(0), np.any(x > 1, axis=1, keepdims=True), b.max(1), np.count_nonzero(b, 0)),
    lambda x, b: (x.sum(1, where=b), x.max(0, where=b, initial=-9), x.mean(where=b), x.var(where=b)),
    lambda e: (e.sum(0), e.sum(1), e.prod(0), e.max(0, initial=1), e.max(1), e.T @ e, e + 1),
    lambda s: (s.sum(), s.max(), s.mean(), s.argmax(), s.cumsum(), s[None], s[...], s[()]),
    lambda n: (n.max(1), n.min(0), n.argmax(1), n.argmin(1), np.nansum(n, 1), np.nanmax(n, 0)),
    lambda n: (np.nanmin(n[:2], 1), np.nanmean(n[:2, :2], 1), np.nanstd(n[:2, :2]), np.nanprod(n, 0)),
    lambda t, i: (t.argmax(), t.argmin(1, keepdims=True), np.argmax(t, keepdims=True), i.argmax(-1)),
    lambda x, v: (np.average(x), np.average(x, 1, abs(v)), np.average(x, weights=abs(x))),
    lambda x: [np.linalg.norm(x, p, -1, True) for p in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)],
    lambda x, t: [np.linalg.norm(t), *(np.linalg.norm(x, p) for p in ("fro", 1, -1, np.inf))],
    lambda t: (np.linalg.vector_norm(t, axis=(1, 2), ord=1), np.linalg.matrix_norm(t)),
    lambda x: (np.add.reduce(x), np.maximum.reduce(x, axis=1), np.logaddexp.reduce(x * 500, axis=-1)),
    lambda x, b, n: (x.cumsum(1), np.cumsum(x), x.cumprod(0), b.cumsum(-1), n.cumsum(1)),
    lambda x, i: (np.maximum.accumulate(x, 1), np.minimum.accumulate(i), np.add.accumulate(x)),
    lambda x, n, i: (np.sort(x), np.sort(n), np.argsort(n, stable=True), i.argsort(0, kind="stable")),
    lambda x, n: (np.median(x, 1), np.median(n[:, :3], 1, keepdims=True), np.median(x)),
    lambda x: (np.sort(np.partition(x, -2)[:, -2:]), np.sort(np.argpartition(x, 2)[:, :2])),
    lambda x, v, i: (
        np.searchsorted(np.sort(v), x),
        np.searchsorted([-1, 0, 2], i, "right"),
        np.isin(i, [1, 3]),
    ),
]

PRODUCTS = [
    lambda x, w, v, t: (x @ w, x @ v, v @ w, v @ v, t @ w, t @ v, v @ t.mT, x @ t.mT),
    lambda t: (t @ t[:1].mT, t[:, :1] @ t[:1].mT, t[..., :1] @ t[..., :1, :]),
    lambda q, b: (q @ q.T, np.matmul(q, q.T, dtype=np.int32), b @ b.T),
    lambda j: (j * 2**40) @ (j * 2**30 + 1),
    lambda x, w, t, s: (x.dot(w), np.dot(t, t.mT), np.dot(s, x), np.inner(t, x), np.vdot(x, x)),
    lambda x, v, t: (np.outer(x, v), np.kron(x, v), np.kron(x, x), np.vecdot(t, v), np.vecdot(x, x, axis=0)),
    lambda t, x: (np.tensordot(t, x), np.tensordot(t, x, ([3, 2], [1, 0])), np.tensordot(x, x, 0)),
    lambda x, w: (np.linalg.multi_dot([x, w, w.T]), np.linalg.matrix_power(x @ x.T, 3), np.trace(x, 1)),
    lambda x, w: (np.einsum("ij,jk->ki", x, w), np.einsum("ij, jk", x, w), np.einsum("ij,jk->", x, w)),
    lambda x, w, v: (np.einsum("ij,jk,lk,l->i", x, w, w, v, optimize=True), np.einsum("ij,j->ij", x, v)),
    lambda t, x: (np.einsum("...ij,kj->...k", t, x), np.einsum("a...->...a", t), np.einsum("ba", x)),
    lambda x: (np.einsum("ii->i", x[:, :4]), np.einsum("ii", x[:, :4]), np.einsum("ij,ij->i", x, x[:, :1])),
    lambda x, w: (np.einsum(x, [0, 1], w, [1, 2], [2, 0]), np.einsum(x, [..., 1], w, [1, 2])),
    lambda v: [f(v, v[:k], m) for f in (np.convolve, np.correlate) for k in (3, 4) for m in ("full", "same")],
    lambda v: [f(v[:4], v, m) for f in (np.convolve, np.correlate) for m in ("full", "same", "valid")],
]

VIEWS = [
    lambda t: (t.reshape(6, -1), t.reshape((4, 9, 4)), np.reshape(t, -1), t.reshape(8, 18, order="F")),
    lambda t: (
        t.T,
        t.mT,
        t.transpose(1, 0, 3, 2),
        t.transpose((3, 0, 1, 2)),
        t.swapaxes(0, -1),
        t.transpose(),
    ),
    lambda t: (
        np.moveaxis(t, (0, 1), (-1, 0)),
        np.rollaxis(t, 2),
        np.rollaxis(t, 0, 3),
        t.T.ravel(),
        t.flatten(),
    ),
    lambda x: (np.expand_dims(x, (0, -1)), x[:, None].squeeze(), np.squeeze(x[None, :1], 1), x.copy()),
    lambda s, v: (np.atleast_1d(s), np.atleast_2d(v), np.atleast_3d(v), np.broadcast_to(v, (2, 1, 6))),
    lambda x, v: (*np.broadcast_arrays(x, v), *np.meshgrid(v, x[:, 0]), *np.meshgrid(v, v, indexing="ij")),
    lambda t: (np.flip(t), np.flip(t, 1), np.flipud(t), np.fliplr(t), np.rot90(t), np.rot90(t, -1, (2, 3))),
    lambda x: (np.roll(x, 2), np.roll(x, -1, 1), np.roll(x, (1, 9), (0, 1))),
    lambda x: (x.repeat(3), np.repeat(x, 2, -1), np.tile(x, 2), np.tile(x, (2, 1, 3))),
    lambda t: (t.diagonal(), np.diagonal(t, 1, 3, 2), np.diagonal(t, -1, 2, 3), np.diag(t[0, 0], 2)),
    lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(np.pad(x, 1), 3, 1)[:, ::2]),
    lambda x: (*np.split(x, 3, -1), *np.split(x, [1, 3]), *np.array_split(x, 4, 1), *np.hsplit(x, 2), *x),
    lambda x: (x[:, [0, 2, 4]], x[np.arange(4), np.arange(4) + 1], x[:, 1 : 2**63 - 1], x[-1, ::-2]),
]

OTHERS = [
    lambda x, y, h: (np.concatenate([x, y[:1], h]), np.concatenate((x, y), -1), np.concatenate([x, y], None)),
    lambda x, e, i: (np.concatenate([e, x, e]), np.concatenate([e, e]), np.concatenate([i, [[1] * 6]])),
    lambda x, y, v: (np.stack([x, y, x], -1), np.vstack([x, v]), np.hstack([v, v]), np.dstack([x, y])),
    lambda x, v: (np.column_stack([x.T, v]), np.append(v, 1), np.block([[x, x], [v, v]]), np.stack(x, 1)),
    lambda x: (np.stack([x[:, ::2], -x[:, 1::2]], -1).reshape(x.shape), np.add(x, [x[0]] * 4)),
    lambda x, b: (np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x), np.diff(b)),
    lambda x: (
        np.pad(x, 2),
        np.pad(x, ((0, 1), (2, 0)), constant_values=-np.inf),
        np.pad(x, 1, constant_values=(1, 2)),
    ),
    lambda x: [np.pad(x, ((1, 9), (7, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    lambda x, e: (x.repeat([1, 0, 2, 1], 0), x.repeat(0, 1), e.reshape(3, 0), np.delete(x, [1, 2], 1)),
    lambda t, v, b: (np.tril(t), np.triu(t, 1), np.tril(v, -1), np.triu(b), np.diag(v), np.diag(v, -2)),
    lambda x, i: (np.zeros_like(x), np.ones_like(i), np.full_like(x, 2.5), np.ones_like(x, bool, shape=3)),
    lambda x: (np.zeros(3, like=x), np.ones((2, 2), np.int8, like=x), np.full((4, 6), 2, like=x) * x),
    lambda x: (np.eye(3, 4, 1, like=x), np.identity(2, like=x), np.tri(4, dtype=bool, like=x)),
    lambda x: (
        np.arange(5, like=x),
        np.arange(9, 2, -3, like=x),
        np.arange(0, 1, 0.3, like=x),
        np.arange(0, like=x),
    ),
    lambda x: (np.arange(3.0, like=x), np.arange(4, dtype=np.int8, like=x), np.array([1, 5, 2], like=x)),
    lambda x, j, i: (x[j], x[:, i], x[j, j], x[j[:, None], [0, 5, 1]], x[j[0]], x[1, j], x[[3, 0, 1]]),
    lambda t, j: (t[0, :, j], t[:, 0, j], t[..., j, None], t[:, [2, 0, 1, 0], :, j], t[None, :, :, j, 1:]),
    lambda x: (
        x[np.array([True, False, True, True])],
        x[np.tri(4, 6, dtype=bool)],
        x[[]],
        x[np.ix_([1, 0], [3, 5])],
    ),
    lambda x, j, i: (
        np.take(x, j),
        x.take(j, 1),
        np.take(x, i * 5, 0, mode="wrap"),
        x.take(i * 5, mode="clip"),
    ),
    lambda x, i, j: (np.take_along_axis(x, i, 1), np.take_along_axis(x, j[:, None], -1)),
    lambda x, h, eps=1e-3: x.astype(np.result_type(h, np.int8, x, 1.0)) * np.size(x, 1) / len(x) + eps,
]


@pytest.mark.parametrize("function", ELEMENTWISE + REDUCTIONS + PRODUCTS + VIEWS + OTHERS, ids=source_of)
def test_a_function_is_as_in_numpy(function):
    assert_as_in_numpy(function)


@pytest.mark.parametrize("function", VIEWS, ids=source_of)
def test_moving_elements_takes_only_views(function):
    assert set(kinds_in(traced(function))) == {"input", "view"}


def test_a_broadcast_batch_axis_is_not_repeated():
    graph = traced(lambda t: t @ t[:1].mT)
    product = graph.kn.node(graph.kn.outputs[0])
    assert [len(labels) for labels in product.labels] == [4, 3, 4]


def test_unused_work_is_dropped():
    assert kinds_in(traced(lambda x, y: (np.exp(y), -x)[1])) == ["input", "input", "map"]


def test_a_node_is_named_for_the_users_function():
    def halve(x):
        return x / 2

    graph = traced(lambda x: halve(x))
    assert graph.kn.node(graph.kn.outputs[0]).name == "halve"


def test_a_join_of_many_parts_is_not_padded_to_the_whole_for_each():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)

    def stacked(x):
        return np.stack([x + step for step in range(1100)], 1)

    graph = pysuper.trace(stacked, x)
    np.testing.assert_array_equal(graph.evaluate(x), stacked(x))
    assert sum(np.prod(graph.kn.node(id).shape) for id in range(len(graph.kn))) < 400 * stacked(x).size
