"""The search takes a grouping by its cost, and the kernels are right for any keys."""

import numpy as np
import pytest
from grouping.programs import PROGRAMS, by_offsets, ends_of, keys, linear, normal
from serving.agreement import assert_agrees, optimized

import pysuper
from pysuper import Dim, spec
from pysuper.rewrites.grouping import GroupedProducts, GroupedSums


def is_grouped(report):
    return GroupedProducts.name in report.steps


def programs_of(best):
    return [program for call in best.executable.calls for program in call.origin.programs]


def instructions_of(best):
    return {
        value.instruction for each in programs_of(best) for value in each.values if value.kind == "product"
    }


def assert_evaluates(best, function, *arrays):
    """For keys that NumPy would refuse. Returns the counters."""
    got, counters = best.simulate(*arrays)
    wanted = pysuper.trace(function, *arrays).evaluate(*arrays)
    np.testing.assert_allclose(got.astype(float), wanted, rtol=0.02, atol=0.02)
    return counters


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("interleaved_experts_with_biases", "a100"),
        ("adapters", "a100"),
        ("int4_unpacked_first", "a100"),
        ("float8_on_both_sides", "h100"),
    ],
)
def test_many_rows_are_grouped_on_the_tensor_cores(name, target):
    function, *arrays = PROGRAMS[name](4096 if name == "adapters" else 1024, 4, 256)
    best = optimized(function, *arrays, target=target)
    assert is_grouped(best.report) and instructions_of(best) & {"mma.sync", "wgmma"}
    assert any("as in the examples" in line for line in best.report.verification)
    assert_agrees(best, function, *arrays)


def test_one_token_streams_its_experts():
    function, *arrays = PROGRAMS["experts"](1, 8, 256)
    best = optimized(function, *arrays)
    assert not is_grouped(best.report) and len(best.report.launches) <= 2
    assert_agrees(best, function, *arrays)


def test_any_keys_and_surplus_tiles_do_no_work():
    _, x, w, ids = PROGRAMS["plain"](1024, 8, 256)
    best = optimized(linear, x, w, ids)
    assert is_grouped(best.report)
    product = best.report.launches[-1]
    assert product.useful_flops == pytest.approx(2 * 1024 * w[0].size, rel=0.02)
    assert product.issued_flops > 1.05 * product.useful_flops
    assert_evaluates(best, linear, x, w, keys(24, 1024) - 12)
    counters = assert_evaluates(best, linear, x, w, np.full_like(ids, 5))[-1]
    assert counters.tensor_flops <= 1.15 * 2 * 1024 * w[0].size
    assert counters.global_store_bytes == 2 * 1024 * 192
    assert min(block.warp_instructions for block in counters.blocks) < 40 * programs_of(best)[-1].warps


def test_groups_given_by_offsets_take_tma_and_wgmma():
    _, x, w, ends = PROGRAMS["offsets"](2048, 4, 1024)
    best = optimized(by_offsets, x, w, ends, target="h100")
    (_, *_, product) = programs_of(best)
    loads = [
        value.copy.method for value in product.values if value.kind == "load" and value.dtype == "float32"
    ]
    assert len(best.report.launches) == 2 and instructions_of(best) == {"wgmma"} and loads == ["tma", "tma"]
    got = best.simulate(x, w, np.int32([0, 777, 778, 2000]))[0].astype(np.float32)
    x, w = x.astype(np.float32), w.astype(np.float32)
    wanted = np.concatenate([x[:777] @ w[1].T, x[777:778] @ w[2].T, x[778:2000] @ w[3].T, 0 * got[2000:]])
    np.testing.assert_allclose(got, wanted, rtol=0.01, atol=0.01, equal_nan=False)


@pytest.mark.parametrize("function", [linear, by_offsets])
def test_a_dim_of_rows_does_only_their_work(function):
    rows, w = Dim("rows", 200, 1024), normal(4, 256, 256)
    given = spec((rows,) if function is linear else (4,), "int32")
    best = optimized(function, spec((rows, 256), "bfloat16"), w, given, target="h100")
    assert is_grouped(best.report)
    for count in (201, 1024):
        ids = keys(4, count) if function is linear else ends_of(count, 4)
        counters = assert_agrees(best, function, normal(count, 256), w, ids)
        assert counters[-1].tensor_flops <= 2 * (count + 4 * 128) * w[0].size


def test_the_gradient_by_the_matrices_is_grouped():
    _, x, w, ids = PROGRAMS["plain"](1024, 20, 256)
    function, dy = (
        pysuper.grad(lambda x, w, ids, dy: (linear(x, w, ids) * dy).sum(), 1),
        normal(1024, 192) / 16,
    )
    best = optimized(function, x, w, ids, dy)
    assert GroupedSums.name in best.report.steps
    got, counters = best.simulate(x, w, ids, dy)
    wanted = [dy[ids == each].astype(float).T @ x[ids == each].astype(float) for each in range(20)]
    np.testing.assert_allclose(got.astype(float), wanted, rtol=0.01, atol=0.01)
    assert 0 < counters[-1].tensor_flops < 3 * 2 * 1024 * w[0].size


def test_a_saved_result_runs_again(tmp_path):
    function, *arrays = PROGRAMS["offsets"](1024, 4, 256)
    optimized(function, *arrays).save(tmp_path / "grouped.pysuper")
    best = pysuper.load(tmp_path / "grouped.pysuper")
    assert is_grouped(best.report)
    assert_agrees(best, function, *arrays)
