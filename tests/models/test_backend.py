"""`torch.compile` with the back end, and results as custom operators. The kernels run in the executor."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import pysuper

torch = pytest.importorskip("torch")

from pysuper.pytorch import FallbackWarning, backend, custom_op, region  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error::pysuper.pytorch.FallbackWarning")


@pytest.fixture(autouse=True)
def results(monkeypatch):
    """Each that the back end has made."""
    made, optimize = [], region.optimize
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")
    monkeypatch.setattr(region, "optimize", lambda *args: made.append(optimize(*args)) or made[-1])
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def compiled(function, **options):
    return torch.compile(function, backend=backend, fullgraph=True, options=options)


def test_the_python_in_the_manual_runs_through_the_entry_point(results):
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert len(results) == 1


def test_parameters_are_read_where_they_lie(results):
    model, x = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 16), nn.GELU()), torch.randn(4, 32)
    fast = compiled(model, fallback=False)
    torch.testing.assert_close(fast(x), model(x))
    model[1].weight.mul_(3)
    torch.testing.assert_close(fast(x), model(x))
    (result,) = results
    assert (len(result.report.launches), result.executable.constants) == (1, {})


def test_what_pysuper_lacks_runs_in_pytorch_and_is_listed(results):
    def function(x, w):
        order = (x @ w).exp().lgamma().kthvalue(2, keepdim=True)
        return order.values * w.T[0], order.indices

    x, w = torch.randn(4, 8), torch.randn(8, 8)
    with pytest.warns(FallbackWarning, match=r"2 operator\(s\):\n.*lgamma.*\n.*kthvalue"):
        torch.testing.assert_close(compiled(function)(x, w), function(x, w), rtol=1e-4, atol=1e-4)
    assert len(results) == 2
    with pytest.raises(pysuper.Error, match="lgamma"):
        compiled(function, fallback=False)(x, w)


def test_other_dtypes_and_random_numbers_run_in_pytorch():
    def function(x):
        return (x.double() / 3).float() + 1, torch.rand(4) + x

    fast, x = compiled(function), torch.randn(4)
    with pytest.warns(FallbackWarning, match="float64"):
        first = fast(x)
    torch.testing.assert_close(first[0], function(x)[0])
    assert not torch.equal(first[1], fast(x)[1])


def test_a_call_that_needs_gradients_falls_back(results):
    model = nn.Linear(4, 2)
    with torch.enable_grad(), pytest.warns(FallbackWarning, match="needs gradients"):
        compiled(model)(torch.ones(3, 4)).sum().backward()
    assert model.weight.grad.tolist() == [[3] * 4] * 2
    assert not results


def test_changes_to_inputs_are_written_back():
    def append(cache, at, row):
        return cache.index_copy_(0, at, row * 2).sum(0)

    cache, fast = torch.zeros(3, 4), compiled(append, fallback=False)
    fast(cache, torch.tensor([0]), torch.ones(1, 4))
    assert fast(cache, torch.tensor([2]), torch.ones(1, 4)).tolist() == [4] * 4
    assert cache[:, 0].tolist() == [2, 0, 2]


def test_new_sizes_and_alignments_get_their_own_kernels(results):
    fast, numbers = compiled(lambda x: x * len(x), fallback=False), torch.arange(9.0)
    for x in (numbers[:4], numbers[:5], numbers[:6], numbers[:5], numbers[1:6]):
        torch.testing.assert_close(fast(x), x * len(x))
    assert len(results) == 4


def test_outputs_have_pytorchs_strides_and_constants_are_not_shared():
    fast, x = compiled(lambda x: ((x + 1).permute(2, 0, 1), torch.ones(2))), torch.randn(2, 3, 4)
    moved, ones = fast(x)
    torch.testing.assert_close(moved, (x + 1).permute(2, 0, 1), check_stride=True)
    ones.zero_()
    assert fast(x)[1].tolist() == [1, 1]


@pytest.mark.parametrize(("times", "launches"), [([5, 9], 1), ([9, 5], 0)])
def test_a_region_that_measures_slower_stays_with_pytorch(times, launches, monkeypatch):
    optimize, calls, timings = region.optimize, [], iter(times)

    def measured(*args):
        result = optimize(*args)
        result.report = replace(result.report, timing="measured")
        simulate = result.simulate
        result.simulate = lambda *arrays, **out: calls.append(arrays) or simulate(*arrays, **out)
        return result

    monkeypatch.setattr(region, "optimize", measured)
    monkeypatch.setattr(region, "microseconds", lambda *_: next(timings))
    assert compiled(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]
    assert len(calls) == launches


def test_an_unknown_option():
    with pytest.raises(Exception, match="unknown option 'fall_back'; there are fallback"):
        compiled(lambda x: x + 1, fall_back=False)(torch.ones(2))


def test_a_module_as_a_custom_operator():
    model, x = nn.Sequential(nn.Linear(8, 4), nn.ReLU()), torch.randn(3, 8)
    operator = custom_op(pysuper.superoptimize(model, x), "tests::linear_relu")
    torch.library.opcheck(operator, (x,), test_utils=["test_schema", "test_faketensor"])
    outer = torch.compile(lambda x: torch.ops.tests.linear_relu(x) + 1, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(outer(x), model(x) + 1)
