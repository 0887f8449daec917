"""A grouping keeps the program's value for any keys, and the verifier catches one that does not."""

import random
import re

import numpy as np
import pytest
from frontend.checks import as_tuple
from grouping.programs import DENSE_ROUTINGS, PROGRAMS, keys, linear, normal

import pysuper
from pysuper.frontend.traced import numpy
from pysuper.ir.traverse import nodes_of
from pysuper.rewrites import rewritten
from pysuper.rewrites.grouping import (
    GroupedSums,
    SeparatedRows,
    grouped,
    groupings,
    products,
    sums,
    tiles,
    worth,
)
from pysuper.rewrites.grouping.reading import RowReader
from pysuper.rewrites.grouping.tile_space import TileSpace
from pysuper.verify import tile_proofs
from pysuper.verify.groupings import find_grouping_fault
from pysuper.verify.miniatures import TINY
from pysuper.verify.rewrites import find_fault
from tests.random.gathered import program_with_gathered_products
from tests.random.oracle import run_in_numpy


def grouping_of(graph, examples=(), **options):
    if separating := rewritten(graph, SeparatedRows):
        assert not find_fault(separating)
        graph = separating.after.pruned()
    return grouped(graph, examples, always=True, **options)


def assert_same_values(graph, change, arrays):
    results = (as_tuple(each.evaluate(*arrays)) for each in (change.after.pruned(), graph))
    for got, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-11, atol=1e-11, strict=True)


def kinds_of(change):
    return [node.kind for node in nodes_of(change.after.pruned().kn)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_grouping_keeps_the_value_and_gathers_no_matrix_by_row(name):
    function, *arrays = PROGRAMS[name]()
    graph = pysuper.trace(function, *arrays)
    change = grouping_of(graph, arrays)
    assert not find_grouping_fault(change)
    assert_same_values(graph, change, arrays)
    nodes = nodes_of(change.after.pruned().kn)
    matrices = [x for x in nodes if x.kind == "gather" and x.args[0] in graph.kn.inputs and len(x.shape) > 3]
    assert matrices and all(each.shape[1] == 1 for each in matrices)
    assert ("sort" not in kinds_of(change)) == ("offsets" in name or name == "sizes_of_groups")


@pytest.mark.parametrize("name", ["plain", "int4_unpacked_first", "float8_weights"])
@pytest.mark.parametrize("ids", [[3], [0, 4], [-5, -1, 2, 5, -6, 2**31 - 1, -(2**31)], [9]], ids=str)
def test_any_keys(name, ids):
    function, *arrays = PROGRAMS[name]()
    graph = pysuper.trace(function, *arrays)
    assert_same_values(graph, grouping_of(graph, arrays), [*arrays[:-1], np.resize(np.int32(ids), 70)])


@pytest.mark.parametrize("groups", [5, 70])
@pytest.mark.parametrize("ends", [[0], [70], [30], [60, 2, 2**31 - 1, -4, 33, 33, -(2**31)]], ids=str)
def test_any_ends(groups, ends):
    function, x, w, _ = PROGRAMS["offsets"](70, groups)
    graph = pysuper.trace(function, x, w, ends := np.resize(np.int32(ends), groups))
    assert_same_values(graph, grouping_of(graph), [x, w, ends])


def test_more_rows_than_one_block_sorts():
    arrays = normal(9000, 2), normal(300, 2, 2), keys(310, 9000)
    graph = pysuper.trace(linear, *arrays)
    change = grouping_of(graph, arrays)
    assert not find_grouping_fault(change)
    assert_same_values(graph, change, arrays)


def test_a_chain_stays_in_its_tiles():
    function, *arrays = PROGRAMS["experts"]()
    nodes = nodes_of(grouping_of(pysuper.trace(function, *arrays)).after.pruned().kn)
    hidden, results = (node for node in nodes if node.kind == "update")
    assert (hidden.dtype, hidden.dims, results.dtype, results.dims) == ("bfloat16", (0,), "float32", (0, 1))
    assert sum(node.kind == "sort" for node in nodes) == 1


def test_a_dense_product_may_join_the_tiles():
    function, *arrays = PROGRAMS["adapters"]()
    graph = pysuper.trace(function, *arrays)
    assert grouping_of(graph).has_dense_products
    change = grouping_of(graph, takes_dense=True)
    assert not find_grouping_fault(change)
    assert_same_values(graph, change, arrays)
    assert all(len(x.shape) == 3 for x in nodes_of(change.after.pruned().kn) if x.kind == "contract")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, ids: np.einsum("td,td->t", x, w[ids, 0]),
        lambda x, w, ids: np.einsum("td,tfd->tf", x, w[ids] * x[:, None]),
        lambda x, w, ids: np.einsum("td,tfd->tf", x, w[ids] + w[ids[::-1]]),
        lambda x, w, ids: np.einsum("sd,tfd->tsf", x, w[ids]),
    ],
)
def test_what_shares_no_matrix_is_left_alone(function):
    assert not grouping_of(pysuper.trace(function, *PROGRAMS["plain"]()[1:]))


def test_the_examples_give_the_tiles_and_the_report_says_so():
    x, w = pysuper.spec((1024, 128), "bfloat16"), pysuper.spec((64, 128, 128), "bfloat16")
    graph = pysuper.trace(linear, x, w, ids := keys(2, 1024))
    ((measured,),), ((assumed,),) = (list(groupings(graph, each)) for each in ([None, None, ids], []))
    assert "choose 2 of 64 matrices and fill 9 tiles of 128, as in the examples" in measured.assumed[0]
    assert "choose 64 of 64 matrices and fill 64 tiles of 32, as if they fell evenly" in assumed.assumed[0]


def _changing_tiles(monkeypatch, change):
    for name in ("sorted_tiles", "tiles_of_runs"):
        make = getattr(products, name)
        monkeypatch.setattr(products, name, lambda *args, make=make: change(make(*args)))


def loses_a_row(monkeypatch):
    _changing_tiles(monkeypatch, lambda own: own._replace(is_row=own.is_row & (own.row != 41)))


def counts_a_row_twice(monkeypatch):
    def change(own):
        row = numpy.where(own.is_row, own.row, own.row[:, :1])
        return own._replace(row=row, is_row=own.is_row | own.is_used)

    _changing_tiles(monkeypatch, change)


def skips_a_live_tile(monkeypatch):
    def change(own):
        return own._replace(
            is_used=own.is_used & (numpy.arange(len(own.is_used), like=own.row) != 1)[:, None]
        )

    _changing_tiles(monkeypatch, change)


def takes_the_next_matrix(monkeypatch):
    _changing_tiles(monkeypatch, lambda own: own._replace(group=own.group + 1))


def clips_a_key_that_is_out_of_range(monkeypatch):
    _changing_tiles(monkeypatch, lambda own: own._replace(group=numpy.minimum(own.group, 4)))


def reads_the_next_row(monkeypatch):
    def gathered(self, id, place):
        return RowReader(self.nodes, self.table_of, self.row + 1, self.rows)._gathered(id, place)

    monkeypatch.setattr(TileSpace, "_gathered", gathered, raising=False)


@pytest.mark.parametrize("name", ["experts", "offsets"])
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (loses_a_row, "is written 0 times"),
        (counts_a_row_twice, r"is written ([2-9]|\d\d+) times"),
        (skips_a_live_tile, "is written 0 times"),
        (takes_the_next_matrix, "is in a tile of another key"),
        (clips_a_key_that_is_out_of_range, "is in a tile of another key"),
        (reads_the_next_row, "row .* differs"),
    ],
)
def test_damage_is_caught(name, damage, complaint, monkeypatch):
    damage(monkeypatch)
    assert re.search(complaint, find_grouping_fault(grouping_of(pysuper.trace(*PROGRAMS[name]()))))


@pytest.mark.parametrize("thresholds", [None, TINY, tiles.THRESHOLDS])
def test_a_grid_with_one_tile_too_few_is_caught_in_a_miniature(thresholds, monkeypatch):
    prove, most = tile_proofs.tiles_counterexample.__wrapped__, tiles.most_tiles
    assert prove(thresholds) is None
    monkeypatch.setattr(tiles, "most_tiles", lambda *args: most(*args) - 1)
    assert prove(thresholds) is not None


@pytest.mark.parametrize(
    ("name", "damaged", "size"),
    [
        ("tiles_in", lambda sizes, height: (sizes + 127 - (sizes == 3073)) // height, 3073),
        ("tiles_in", lambda sizes, height: sizes // height + 1, 0),
        ("start_of", lambda tile, padding, height: tile * height - padding - (tile == 20), 2433),
    ],
)
def test_a_fault_in_a_group_of_one_size_is_caught_at_full_size(name, damaged, size, monkeypatch):
    prove = tile_proofs.size_counterexample.__wrapped__
    assert prove(4096, 128) is None
    monkeypatch.setattr(tile_proofs, name, damaged)
    assert prove(4096, 128) == size


def test_other_heights_are_offered_where_they_fit_the_groups():
    function, x, w, _ = PROGRAMS["plain"](600, 4)
    arrays = [x, w, np.arange(600, dtype=np.int32) % 4]
    graph = pysuper.trace(function, *arrays)
    variants = list(grouping_of(graph, arrays).variants())
    assert any("fill 4 tiles of 192" in each.assumed[0] for each in variants)
    for each in variants:
        assert not find_fault(each)
        assert_same_values(graph, each, [x, w, keys(10, 600) - 5])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_flat_table_reads_zeros_for_the_same_keys(dtype):
    function, x, w, _ = PROGRAMS["flat_weights"]()
    limits = np.iinfo(dtype)
    ids = np.resize(np.array([0, 4, -1, -5, -6, 5, limits.min, limits.max, limits.min // 4], dtype), 70)
    graph, wanted = pysuper.trace(function, x, w, ids), pysuper.trace(linear, x, w.reshape(5, 24, 32), ids)
    for each in (graph, grouping_of(graph).after.pruned()):
        np.testing.assert_allclose(each.evaluate(x, w, ids), wanted.evaluate(x, w.reshape(5, 24, 32), ids))


@pytest.mark.parametrize("name", DENSE_ROUTINGS)
def test_products_with_every_matrix_are_grouped_if_few_are_kept(name, monkeypatch):
    monkeypatch.setattr(worth, "LEAST_TERMS", 0)
    arrays = [normal(35, 16), keys(8, 35, 2), normal(35, 2), normal(8, 24, 16), normal(8, 16, 24)]
    graph = pysuper.trace(DENSE_ROUTINGS[name], *arrays)
    *_, changes = groupings(graph, arrays)
    assert not any(map(find_fault, changes))
    products = [x for x in nodes_of(changes[-1].after.pruned().kn) if x.kind == "contract"]
    assert len(changes[-1].keys) == 1 and all(8 not in each.shape[2:] for each in products)
    for chosen in (arrays[1], keys(20, 35, 2) - 10, np.full_like(arrays[1], 3)):
        assert_same_values(graph, changes[-1], [arrays[0], chosen, *arrays[2:]])


def _with_sum(function):
    return pysuper.grad(lambda x, w, ids, dy: (function(x, w, ids) * dy).sum(), 1)


def _added(x, w, ids, dy):
    total = w.copy()
    np.add.at(total, ids, dy[:, :, None] * x[:, None] + x[:, :24, None] * x[:, None])
    return total


@pytest.mark.parametrize("function", [_with_sum(linear), _added])
def test_a_scatter_of_outer_products(function, monkeypatch):
    monkeypatch.setattr(sums, "LEAST_TERMS", 0)
    _, x, w, ids = PROGRAMS["plain"]()
    graph = pysuper.trace(function, x, w, ids, dy := normal(70, 24))
    change = rewritten(graph, GroupedSums)
    assert not find_fault(change) and "scatter" not in kinds_of(change)
    for each in (ids, np.full_like(ids, 2), keys(14, 70) - 7):
        assert_same_values(graph, change, [x, w, each, dy])


def test_random_programs():
    count = 0
    for program in (program_with_gathered_products(random.Random(seed)) for seed in range(12)):
        arrays = [each.array() for each in program.inputs]
        if program.outputs and (change := grouping_of(pysuper.trace(program.function(), *arrays), arrays)):
            assert not find_grouping_fault(change), repr(program)
            results = zip(change.after.pruned().evaluate(*arrays), run_in_numpy(program, arrays), strict=True)
            for got, wanted in results:
                np.testing.assert_allclose(
                    got, wanted, rtol=1e-6, atol=1e-6, strict=True, err_msg=repr(program)
                )
            count += 1
    assert count >= 6
