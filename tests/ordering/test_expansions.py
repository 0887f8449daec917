"""Sorts and scatters mean what NumPy's do, and so do their expansions, with many small tiles."""

from dataclasses import replace

import numpy as np
import pytest

import pysuper
from pysuper import Dim, in_place, spec
from pysuper.frontend.expansion import (
    Thresholds,
    atomics,
    expanded,
    grouping,
    merging,
    methods_of,
    segments,
    sparse,
)
from pysuper.ir.traverse import nodes_of
from pysuper.verify import expansions, miniatures

SMALL = Thresholds(
    longest_sort=32, merge_tile=16, radix_tile=16, cells=64, dense_terms=0, dense_extent=1, shortest_loop=8
)
RNG = np.random.default_rng(0)


def assert_as_in_numpy(function, *arrays, limits=SMALL, method=None):
    with np.errstate(all="ignore"):
        wanted = function(*(each.astype(float if each.dtype.kind == "f" else each.dtype) for each in arrays))
    graph = pysuper.Graph.from_json(pysuper.trace(function, *arrays).to_json())
    for each in (graph, expanded(graph, limits, method=method)):
        got = each.evaluate(*arrays)
        for mine, theirs in zip(*(x if type(x) is tuple else [x] for x in (got, wanted)), strict=True):
            assert mine.shape == theirs.shape
            check = np.testing.assert_allclose if mine.dtype.kind == "f" else np.testing.assert_array_equal
            check(mine, theirs)


def keys(dtype, *shape):
    if dtype == "float32":
        return RNG.choice(np.array([*range(-9, 9), -0.0, np.inf, -np.inf, np.nan], dtype), shape)
    if dtype == "bool":
        return RNG.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return RNG.choice(
        np.array([limits.min, limits.max, *RNG.integers(limits.min, limits.max, 20, dtype)], dtype), shape
    )


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint32", "int64", "uint64", "bool"])
@pytest.mark.parametrize("length", [33, 64, 117])
def test_a_sort_is_stable_with_nan_last(dtype, length):
    assert_as_in_numpy(lambda x: (np.sort(x, 1), np.argsort(x, 1, stable=True)), keys(dtype, 2, length, 3))


def test_a_merge_keeps_the_order_of_the_two_zeros(monkeypatch):
    x = RNG.choice(np.array([-1, -0.0, 0.0, 1], np.float32), 117)
    graph, wanted = pysuper.trace(np.sort, x), np.signbit(np.sort(x, stable=True))
    np.testing.assert_array_equal(np.signbit(expanded(graph, SMALL).evaluate(x)), wanted)
    monkeypatch.setattr(merging, "comes_before", lambda a, b, real=merging.comes_before: ~real(b, a))
    assert not np.array_equal(np.signbit(expanded(graph, SMALL).evaluate(x)), wanted)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("ranks", [slice(3), slice(-5, None), slice(None, -41, -1), slice(7, 9), 0])
def test_a_few_ranks(dtype, ranks):
    x = keys(dtype, 3, 1001)
    x[0], x[1, 10:] = x[0, 0], np.sort(x[1])[-1]
    assert_as_in_numpy(lambda x: (np.sort(x)[:, ranks], np.argsort(x, stable=True)[:, ranks]), x)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [5, 65, 256, 1000])
def test_searchsorted(side, length):
    edges = np.sort(keys("float32", length))
    assert_as_in_numpy(lambda edges, x: np.searchsorted(edges, x, side), edges, keys("float32", 3, 50))


def test_isin_of_two_long_arrays():
    assert_as_in_numpy(np.isin, *RNG.integers(0, 900, (2, 400)))


def combining(ufunc):
    def function(table, ids, rows):
        table = table.copy()
        ufunc.at(table, ids, rows)
        return table

    return function


SPREADS = {
    "even": lambda rows, places: RNG.integers(-places, places, rows),
    "skewed": lambda rows, places: np.minimum(RNG.zipf(1.3, rows), places) - 1,
    "one": lambda rows, places: np.full(rows, places // 2),
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    ("rows", "places"), [(12, 9), (20, 9), (30, 5000), (500, 3), (700, 400), (300, 2000), (4200, 100)]
)
@pytest.mark.parametrize("method", ["segments", "sparse", "atomics"])
def test_every_row_is_added_once(spread, rows, places, method):
    table, values = (RNG.integers(-(2**40), 2**40, (each, 2)) for each in (places, rows))
    assert_as_in_numpy(combining(np.add), table, SPREADS[spread](rows, places), values, method=method)


@pytest.mark.parametrize("method", ["segments", "sparse"])
@pytest.mark.parametrize("ufunc", [np.subtract, np.multiply, np.maximum, np.minimum])
def test_other_combiners(ufunc, method):
    table, values = keys("float32", 50, 3), RNG.standard_normal((200, 3), np.float32)
    assert_as_in_numpy(combining(ufunc), table, SPREADS["skewed"](200, 50), values, method=method)


@pytest.mark.parametrize(
    "key",
    [
        lambda i, j: (slice(None), i),
        lambda i, j: (i, slice(1, 4), j),
        lambda i, j: (2, i[:, None], j[:7]),
        lambda i, j: (..., None, j),
        lambda i, j: (slice(None, None, -2), 3),
        lambda i, j: (np.array([1, 1, 0]), slice(None), i[:3]),
    ],
)
def test_any_key(key):
    def function(table, i, j):
        table = table.copy()
        np.add.at(table, key(i, j), table[key(i, j)] * 3 + 1)
        return table

    assert_as_in_numpy(function, RNG.integers(0, 99, (5, 6, 7)), *RNG.integers(-5, 5, (2, 40)))


def test_an_index_out_of_range_touches_nothing():
    ids, rows = RNG.integers(-30, 30, 300), RNG.integers(0, 99, 300)
    ids[:2] = 2**32 + 1, -(2**40)
    inside = (ids >= -20) & (ids < 20)
    graph = pysuper.trace(combining(np.add), np.zeros(20, int), ids, rows)
    for each in (graph, *(expanded(graph, SMALL, method=x) for x in ("segments", "sparse", "atomics"))):
        wanted = combining(np.add)(np.zeros(20, int), ids[inside], rows[inside])
        np.testing.assert_array_equal(each.evaluate(np.zeros(20, int), ids, rows), wanted)


def test_rows_are_computed_where_they_are_read():
    def function(x, source, weights, target):
        total = np.zeros_like(x)
        np.add.at(total, target, np.tanh(x[source] * weights[:, None] + x[target, ::-1] + x[0]))
        return total

    source, target = (RNG.integers(-40, 40, 300, dtype) for dtype in (np.int32, np.int8))
    assert_as_in_numpy(
        function, RNG.standard_normal((40, 3), np.float32), source, keys("int8", 300) / np.float32(99), target
    )


@pytest.mark.parametrize("limits", [(-4, 4), (0.1, 0.7), (1000, 1000.1), (-3e37, 3e37)])
def test_an_element_at_an_even_edge_falls_as_in_numpy(limits):
    edges = np.histogram_bin_edges(np.zeros(0, np.float32), 777, limits)
    x = np.concatenate([edges, *(np.nextafter(edges, np.float32(end)) for end in (-np.inf, np.inf))])
    x[5:8] = np.nan, np.inf, -np.inf
    got = pysuper.trace(lambda x: np.histogram(x, 777, limits)[0], x).evaluate(x)
    np.testing.assert_array_equal(got, np.histogram(x[np.isfinite(x)], edges)[0])


def test_counts_and_histograms():
    def function(ids, x):
        return (
            np.bincount(ids, minlength=50),
            np.bincount(ids % 3, minlength=3),
            np.bincount(ids, x, 50),
            *np.histogram(x, 16, (-2, 2)),
            np.histogram(x, [-1, 0, 0.25, 3], density=True)[0],
            *np.histogram(x, 100, weights=x * x),
        )

    assert_as_in_numpy(
        function, RNG.integers(0, 50, 900), np.r_[2, -2, RNG.standard_normal(898)].astype(np.float32)
    )


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
@pytest.mark.parametrize("starts", [[0, 3, 3, 64, 128, 700, 999], [900, 5, 640, 0], [17]])
def test_reduceat(ufunc, starts):
    x = RNG.integers(-99, 99, (2, 1000))
    assert_as_in_numpy(lambda x, starts: ufunc.reduceat(x, starts, axis=1), x, np.array(starts))


def test_ranges_of_gathered_rows_are_read_from_their_table():
    def bags(table, ids, weights, starts):
        return np.add.reduceat(table[ids] * weights[:, None], starts)

    arrays = RNG.integers(-99, 99, (50, 3)), *RNG.integers(-50, 50, (2, 1000)), np.array([0, 7, 8, 300, 128])
    assert_as_in_numpy(bags, *arrays)
    assert (1000, 3) not in [node.shape for node in nodes_of(pysuper.trace(bags, *arrays).kn)]


def test_the_last_of_many_assignments_wins():
    def function(x, ids, values):
        y, z = x.copy(), x.copy()
        y[:, ids[0]] = values
        np.put_along_axis(z, ids, values, 1)
        return y, z

    assert_as_in_numpy(
        function, keys("int8", 2, 300), RNG.integers(-300, 300, (2, 400)), keys("int8", 2, 400)
    )


@pytest.mark.parametrize("rows", [30, 9000])
def test_a_few_rows_of_an_argument_are_changed_in_place(rows):
    def function(table, ids, values):
        np.add.at(table, ids, values)
        return table

    table, ids, values = np.ones(40000, np.float32), RNG.integers(-20, 20, rows), np.ones(rows, np.float32)
    graph = pysuper.trace(function, in_place(table), ids, values)
    assert graph.kn.node(graph.kn.node(graph.kn.outputs[0]).args[1]).shape == (rows,)
    np.testing.assert_array_equal(graph.evaluate(table, ids, values), function(table.copy(), ids, values))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, ids: np.bincount(ids), "pass minlength"),
        (lambda x, ids: np.bincount(x, minlength=4), "vector of integers"),
        (lambda x, ids: np.bincount(ids, x[1:], 4), "weights have shape"),
        (lambda x, ids: np.histogram(x, "auto"), "positive number or their edges"),
        (lambda x, ids: np.add.at(np.zeros(4), ids, x), "like=x"),
        (lambda x, ids: np.add.at(ids, ids, x), "convert it with .astype"),
        (lambda x, ids: np.add.at(x, x > 0, 1), "traced mask"),
    ],
)
def test_errors(function, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(function, spec(9, "float32"), spec(9, "int32"))


def test_equivalent_sees_through_a_scatter_and_a_sort():
    def by_comparing(table, ids, rows):
        places = np.where(ids < 0, ids + 5, ids)
        return table + np.where(places == np.arange(5, dtype=np.int32, like=ids)[:, None], rows, 0).sum(1)

    examples = spec(5, "float32"), spec(40, "int32"), spec(40, "float32")
    assert pysuper.equivalent(combining(np.add), by_comparing, *examples)
    assert pysuper.equivalent(combining(np.add), combining(np.maximum), *examples).status == "different"
    assert pysuper.equivalent(np.sort, lambda x: np.sort(x[::-1]), examples[2])
    assert pysuper.equivalent(np.argsort, lambda x: np.argsort(x[::-1]), examples[2]).status == "different"


def test_a_graph_with_dims_keeps_them():
    n = Dim("n", 1, 500)
    graph = pysuper.trace(
        combining(np.add), spec(Dim("m", 1, 90), "int64"), spec(n, "int64"), spec(n, "int64")
    )
    arrays = RNG.integers(-7, 7, 7), *RNG.integers(-7, 7, (2, 99))
    got = pysuper.Graph.from_json(graph.to_json()).evaluate(*arrays)
    np.testing.assert_array_equal(got, combining(np.add)(*arrays))


def losing_the_last_row(number, longest, usual, real=segments.first_terms):
    return real(np.minimum(number, longest - 1), longest, usual)


def counting_a_row_twice(number, longest, usual, real=segments.first_terms):
    return real(number + 1, longest, usual)


def keeping_strays(ids, groups, limits, real=grouping.grouped):
    return real(np.clip(ids, 0, groups - 1), groups, limits)


def repeating_a_row(ids, groups, limits, real=grouping.grouped):
    found = real(ids, groups, limits)
    return found._replace(row_at=lambda place: np.maximum(found.row_at(place), 1))


@pytest.mark.parametrize(
    ("module", "name", "damage"),
    [
        (segments, "first_terms", losing_the_last_row),
        (segments, "first_terms", counting_a_row_twice),
        (segments, "grouped", keeping_strays),
        (segments, "grouped", repeating_a_row),
        (merging, "comes_before", lambda a, b: a < b),
        (merging, "_as_integers", lambda x, real=merging._as_integers: real(np.where(x == x, x, 0))),
    ],
)
@pytest.mark.parametrize("check", ["proof", "trials"])
def test_the_verifier_catches_a_damaged_expansion(monkeypatch, module, name, damage, check):
    def function(x, ids):
        return (np.sort(x), np.argsort(x)) if module is merging else np.bincount(ids, x, 5000)

    graph = pysuper.trace(function, spec(20000, "float32"), spec(20000, "int32"))
    monkeypatch.setattr(module, name, damage)
    for kind in ("sort", "scatter"):  # both checks remember what passed
        proof, trials = f"{kind}_counterexample", f"_check_{kind}"
        monkeypatch.setattr(expansions, trials, getattr(expansions, trials).__wrapped__)
        finds = getattr(miniatures, proof).__wrapped__ if check == "proof" else lambda *_: None
        monkeypatch.setattr(miniatures, proof, finds)
    with pytest.raises(pysuper.Error, match="loses or repeats|misplaces" if check == "proof" else "differs"):
        expansions.check_expansions(graph)


@pytest.mark.parametrize(
    ("rows", "places"),
    [(900, 32000), (5000, 32000), (5000, 20), (20000, 700), (20000, 5000), (2**18, 2**15), (2**22, 2**17)],
)
def test_a_miniature_takes_the_path_of_its_scatter(rows, places):
    def path(rows, places, thresholds):
        tile, passes = grouping.radix_plan(rows, places, thresholds)
        short, chunk = segments.short_and_chunk(rows, places, thresholds)
        return tile < rows, min(passes, 2), rows <= tile * thresholds.paired_tiles, short < chunk

    tiny = miniatures.scatter_like(rows, places, Thresholds())
    assert path(miniatures.ROWS, miniatures.PLACES, tiny) == path(rows, places, Thresholds())
    assert miniatures.scatter_counterexample(tiny, "segments") is None


def rows_by_id(x, ids, places=30000):
    table = np.zeros((places, *x.shape[1:]), x.dtype, like=x)
    np.add.at(table, ids, x)
    return table


@pytest.mark.parametrize(
    ("function", "dtype", "methods"),
    [
        (rows_by_id, "float32", ["sparse"]),
        (lambda x, ids: rows_by_id(x, ids) * 2, "float32", ["segments"]),
        (lambda x, ids: rows_by_id(x, ids, 9000), "float32", ["segments"]),
        (lambda x, ids: rows_by_id(x, ids, 9), "float32", ["pairs"]),
        (rows_by_id, "int64", ["atomics"]),
        (lambda x, ids: np.bincount(ids, minlength=30000), "float32", ["atomic counts"]),
        (
            lambda x, ids: (rows_by_id(x, ids, 9000), np.bincount(ids, minlength=9000)),
            "float32",
            ["segments", "counts"],
        ),
    ],
)
def test_each_scatter_gets_its_method_and_is_proved(function, dtype, methods):
    graph = pysuper.trace(function, spec((8000, 2), dtype), spec(8000, "int32"))
    assert list(methods_of(graph, Thresholds()).values()) == methods
    assert bool(expansions.check_expansions(graph)) == (methods != ["pairs"])


def writing_zeros_again(table, dim, place, rows, combine="", real=sparse.written_at):
    return real(table, dim, np.maximum(place, 0), rows, combine)


def losing_a_place(table, dim, place, rows, combine="", real=sparse.written_at):
    return real(table, dim, np.where(place == 1, -1, place), rows, combine)


@pytest.mark.parametrize(
    ("module", "name", "damage"),
    [
        (sparse, "written_at", writing_zeros_again),
        (sparse, "written_at", losing_a_place),
        (sparse, "first_terms", counting_a_row_twice),
        (atomics, "written_at", losing_a_place),
    ],
)
def test_the_proof_catches_damaged_writes(monkeypatch, module, name, damage):
    monkeypatch.setattr(module, name, damage)
    method = "atomics" if module is atomics else "sparse"
    assert miniatures.scatter_counterexample.__wrapped__(miniatures.TINY, method) is not None


def test_no_limit_changes_a_result():
    limits = replace(SMALL, radix_tile=4, cells=8)  # many passes, and more tiles than a paired scan takes
    assert_as_in_numpy(
        combining(np.add),
        np.zeros(900, int),
        *RNG.integers(0, 900, (2, 1100)),
        limits=limits,
        method="segments",
    )
