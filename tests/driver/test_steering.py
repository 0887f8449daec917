"""`max_workspace`, `runner_up` and `fix`."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
from small_programs import assert_computes, best, draw, gated, with_workspace

import pysuper
from pysuper import spec, stored
from pysuper.cli import main
from pysuper.devices import DEVICES
from pysuper.driver.bounded_search import BoundedSearch, workspace_bytes
from pysuper.driver.options import Options

search = functools.partial(pysuper.superoptimize, target="a100", measure=False, cache=False)


def plan_within(nbytes, function, *examples):
    options = Options.from_user("a100", False, max_workspace=nbytes)
    return BoundedSearch(pysuper.trace(function, *examples), options).best()


def mlp(x, up, down):
    return np.tanh(x @ up) @ down


def halves(*shapes):
    return [spec(each, "float16") for each in shapes]


def test_without_a_workspace_a_product_is_computed_again():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.1, shape).astype(np.float16) for shape in [(16, 512), (512, 512), (512, 64)]]
    assert plan_within(None, mlp, *inputs).slots[-1].role == "workspace"
    result = search(mlp, *inputs, max_workspace=0)
    assert result.report.workspace_bytes == result.executable.workspace.nbytes == 0
    assert "at most 0 bytes" in str(result.report)
    assert_computes(mlp, result.simulate(*inputs)[0], inputs)


def test_split_k_takes_as_many_splits_as_there_is_room_for():
    examples = halves((16, 65536), (65536, 64))
    free = plan_within(None, np.matmul, *examples)
    most = workspace_bytes(free) // 4
    limited, unsplit = (plan_within(each, np.matmul, *examples) for each in (most, 0))
    assert workspace_bytes(unsplit) == 0 < workspace_bytes(limited) <= most
    assert free.microseconds <= limited.microseconds < unsplit.microseconds


def growing(x):
    """Packed in order, its values leave a gap."""
    return stored(stored(np.tile(stored(x + 1), 2)) * 2).sum()


def skipping(x):
    first = stored(np.exp(x))
    return stored(stored(first * 2)[::2] + 1).sum() + first


@pytest.mark.parametrize("function", [growing, skipping, lambda x: stored(x[:3] * 2).sum()])
def test_a_limit_that_cannot_be_met_gives_the_least_that_can(function):
    x = spec((1 << 16,), "float32")
    with pytest.raises(pysuper.Error, match=r"workspace of 8 bytes.*max_workspace=\d+") as caught:
        pysuper.estimate(function, x, max_workspace=8)
    least = caught.value.least
    assert workspace_bytes(plan_within(least, function, x)) == least
    assert plan_within(least - 1, function, x) is None


def test_the_least_holds_for_every_size():
    def function(x):
        return stored(x * 2).sum(1)

    x = spec((pysuper.Dim("n", 1, 32), 64), "float32")
    with pytest.raises(pysuper.Error, match="max_workspace=8192 "):
        search(function, x, max_workspace=0)
    assert search(function, x, max_workspace=8192).report.workspace_bytes == 8192


def test_no_finalist_exceeds_the_limit():
    found = pysuper.finalists(mlp, *halves((16, 64), (64, 64), (64, 16)), max_workspace=0)
    assert {each.report.workspace_bytes for each in found} == {0}
    assert found.unfused is None


def test_a_runner_up_is_the_one_with_that_number():
    listed, inputs = best(gated).report.runners_up, draw(gated)
    result = search(gated, *inputs, runner_up=2)
    assert result.report.microseconds == listed[1].microseconds
    assert result.report.launches[0].shape in listed[1].difference
    assert_computes(gated, result.simulate(*inputs)[0], inputs)
    with pytest.raises(pysuper.Error, match=f"no runner-up 99; the search found {len(listed)}"):
        search(gated, *inputs, runner_up=99)


@pytest.mark.parametrize(
    ("target", "sizes"),
    [
        ("a100", {"m": 32, "n": 48, "k": 16, "warps": 2, "depth": 4}),
        ("a100", {"n_warps": 4, "depth": 1}),
        ("h100", {"m": 128, "n": 64, "warps": 8, "depth": 2}),
    ],
)
def test_a_kernel_has_the_sizes_that_were_fixed(target, sizes):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.1, shape).astype(np.float16) for shape in [(136, 1024), (1024, 96)]]
    result = search(gated, *inputs, target=replace(DEVICES[target], sms=1), fix={0: sizes})
    (program,) = result.executable.calls[0].origin.programs
    found = {"warps": program.warps, "depth": program.stages}
    found |= {x.name: x.tile for x in program.axes} | {f"{x.name}_warps": x.warps for x in program.axes}
    assert found.items() >= sizes.items()
    assert_computes(gated, result.simulate(*inputs)[0], inputs)


def test_the_scratch_of_stream_k_follows_fixed_tiles():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.02, shape).astype(np.float16) for shape in [(16, 16384), (16384, 32)]]
    result = search(gated, *inputs, fix={0: {"m": 48, "n": 32}})
    assert "stream-K" in result.report.explain()
    assert result.report.workspace_bytes > workspace_bytes(plan_within(None, gated, *inputs))
    assert_computes(gated, result.simulate(*inputs)[0], inputs)


def test_fixing_one_kernel_leaves_the_others():
    before, inputs = best(with_workspace).report.launches, draw(with_workspace)
    warps = 2 if before[0].block[0] != 64 else 4
    result = search(with_workspace, *inputs, fix={0: {"warps": warps}})
    first, *others = result.report.launches
    assert (first.block[0], [x.shape for x in others]) == (32 * warps, [x.shape for x in before[1:]])
    assert_computes(with_workspace, result.simulate(*inputs)[0], inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_workspace": -1}, "max_workspace, in bytes, must be"),
        ({"max_workspace": "1GB"}, "max_workspace, in bytes, must be"),
        ({"runner_up": True}, "runner_up must be"),
        ({"fix": {"m": 64}}, "a kernel's number"),
        ({"fix": {0: 64}}, "sizes by name"),
        ({"fix": {0: {"m": 100}}}, "the nearest are 96 and 112"),
        ({"fix": {0: {"warps": 3}}}, "power of two"),
        ({"fix": {1: {"m": 16}}}, "no searched kernel 1; it has 0"),
        ({"fix": {0: {"stages": 2}}}, "no size stages; .*warps, depth"),
        ({"fix": {0: {"m": 1, "n": 1}}}, "cannot have m=1 n=1.*the search chose"),
        ({"fix": {0: {"m": 4, "n": 16}}}, "the nearest that can is m=8 n=16"),
    ],
)
def test_what_cannot_be_had_is_an_error(options, message):
    with pytest.raises(pysuper.Error, match=message):
        search(gated, *draw(gated), **options)


def test_each_is_on_the_command_line_and_in_the_key_of_the_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYSUPER_CACHE", str(tmp_path / "cache"))
    pysuper.trace(lambda x: x.sum(1), spec((64, 512), "float32")).save(graph := tmp_path / "graph.json")

    def report(*flags):
        assert main(["search", str(graph), "--no-measure", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    steered = [["--max-workspace", "1.5KiB"], ["--runner-up", "1"], ["--fix", "0:warps=2,m=4"]]
    reports = [report(*each) for each in ([], *steered, steered[-1])]
    assert [each["cached"] for each in reports] == [False] * 4 + [True]
    assert reports[1]["steering"] == ["a workspace of at most 1,536 bytes"]
    assert reports[2]["microseconds"] == reports[0]["runners_up"][0]["microseconds"]
    assert reports[3]["launches"][0]["grid"][0] == 16
    assert main(["search", str(graph), "--fix", "m=4"]) == 2
    assert "such as 0:m=64" in capsys.readouterr().err
