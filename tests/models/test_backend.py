"""`torch.compile` with the back end, and results as custom operators. The kernels run in the executor."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest

import pysuper

torch = pytest.importorskip("torch")

from pysuper.pytorch import FallbackWarning, backend, bucketed, compiler, custom_op, region, whole  # noqa: E402

nn = torch.nn
pytestmark = [
    pytest.mark.usefixtures("results"),
    pytest.mark.filterwarnings("error::pysuper.pytorch.FallbackWarning"),
]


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


def test_other_dtypes_run_in_pytorch_and_random_numbers_are_not_frozen():
    def function(x):
        return (x.double() / 3).float() + 1, torch.rand(4) + x

    fast, x = compiled(function), torch.randn(4)
    with pytest.warns(FallbackWarning, match="float64"):
        first = fast(x)
    torch.testing.assert_close(first[0], function(x)[0])
    assert not torch.equal(first[1], fast(x)[1])


def test_a_call_that_needs_gradients_has_a_forward_and_a_backward_pass(results):
    model = nn.Linear(4, 2)
    with torch.enable_grad():
        compiled(model)(torch.ones(3, 4)).sum().backward()
    assert model.weight.grad.tolist() == [[3] * 4] * 2
    assert [each.report.name for each in results] == ["region_forward", "region_backward"]


def test_changes_to_inputs_are_written_back():
    def append(cache, at, row):
        return cache.index_copy_(0, at, row * 2).sum(0)

    cache, fast = torch.zeros(3, 4), compiled(append, fallback=False)
    fast(cache, torch.tensor([0]), torch.ones(1, 4))
    assert fast(cache, torch.tensor([2]), torch.ones(1, 4)).tolist() == [4] * 4
    assert cache[:, 0].tolist() == [2, 0, 2]


def _append(cache, at, row):
    return (cache.index_copy_(0, at, row * 2).sum(0),)


def _old_and_new(cache, at, row):
    old = cache.clone()
    cache[at] = row
    return cache - old, old


def _with_a_copy(cache, at, row):
    cache[at] = row
    return cache.clone(), cache


def _twice(cache, at, row):
    cache[0, :2] = 7
    cache[at] = row + cache[0]
    cache.mul_(2)
    return (cache.max(),)


def _swap(cache, at, row):
    old = row.clone()
    row.copy_(cache[at])
    cache[at] = old
    return (at + 1,)


@pytest.mark.parametrize("function", [_append, _old_and_new, _with_a_copy, _twice, _swap])
@pytest.mark.parametrize("layout", [torch.clone, lambda x: x.T.contiguous().T])
def test_inputs_are_changed_in_their_own_memory(function, layout, results):
    ours, theirs = (
        [layout(torch.arange(32.0).reshape(8, 4)), torch.tensor([5]), torch.ones(1, 4)] for _ in range(2)
    )
    fast = compiled(function, fallback=False)
    for _ in range(2):
        version = ours[0]._version
        found, expected = fast(*ours), function(*theirs)
        torch.testing.assert_close((found, ours), (expected, theirs))
        assert [each is ours[0] for each in found] == [each is theirs[0] for each in expected]
        assert ours[0]._version > version
    (result,) = results
    assert set(result.executable.inputs) & set(result.executable.outputs)


def test_a_row_of_a_cache_is_all_that_is_written(results):
    cache, at, row = torch.zeros(4096, 64), torch.tensor([5]), torch.ones(1, 64)
    compiled(lambda cache, at, row: cache.index_copy_(0, at, row * 2) is None, fallback=False)(cache, at, row)
    assert cache.sum() == 128
    assert results[0].report.modelled_bytes < cache.nbytes / 16


def test_views_of_one_buffer_are_changed_too():
    def store(keys, values, row):
        keys[1], values[1] = row, -row

    both = torch.zeros(3, 2, 4)
    compiled(store, fallback=False)(both[:, 0], both[:, 1], torch.ones(4))
    assert both[:, :, 0].tolist() == [[0, 0], [1, -1], [0, 0]]


def test_a_later_start_finds_the_whole_graph_in_the_cache(monkeypatch):
    exports, export = [], bucketed.export
    monkeypatch.setattr(bucketed, "export", lambda *args: exports.append(args) or export(*args))

    def run(scale, x, **options):
        def step(total, x):
            total += x * torch.tensor([scale, 1.0])
            return (total + 1).T, total

        torch.compiler.reset()
        ours, theirs = torch.ones(3, 2), torch.ones(3, 2)
        torch.testing.assert_close(compiled(step, **options)(ours, x), step(theirs, x), check_stride=True)
        torch.testing.assert_close(ours, theirs)
        return len(exports)

    x = torch.randn(7)
    assert [run(2.0, x[:2]), run(2.0, x[4:6])] == [1, 1]
    assert [run(3.0, x[:2]), run(2.0, x[1:3]), run(2.0, x[:2], cache=False)] == [2, 3, 4]


def test_a_whole_graph_from_the_cache_is_tested_on_the_new_tensors(results, monkeypatch):
    tested = []
    monkeypatch.setattr(whole, "holds_on", lambda _, examples: tested.append(examples[0].tolist()))
    for value in (1.0, 2.0):
        torch.compiler.reset()
        assert compiled(lambda x: x * 3)(torch.tensor([0, value])).tolist() == [0, 3 * value]
    assert (tested, len(results)) == ([[0.0, 2.0]], 2)


def test_a_graph_that_calls_somebodys_function_is_read_again():
    for factor in (2, 3):
        torch.compiler.reset()
        scale = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        assert compiled(lambda x, scale=scale: scale(x) + 1)(torch.ones(1)) == factor + 1


def test_a_size_that_has_changed_is_symbolic_and_a_new_alignment_gets_its_own_kernels(results):
    fast, numbers = compiled(lambda x: x * len(x), fallback=False), torch.arange(9.0)
    for x in (numbers[:4], numbers[:5], numbers[:6], numbers[:5], numbers[1:6]):
        torch.testing.assert_close(fast(x), x * len(x))
    assert [len(each.executable.dims) for each in results] == [0, 1, 1]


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
        run = result.run
        result.run = lambda arguments: calls.append(arguments) or run(arguments)
        return result

    monkeypatch.setattr(region, "optimize", measured)
    monkeypatch.setattr(region, "microseconds", lambda *_: next(timings))
    assert compiled(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]
    assert len(calls) == launches


def test_an_unknown_option():
    with pytest.raises(pysuper.Error, match="unknown option 'fall_back'; there are fallback"):
        compiled(lambda x: x + 1, fall_back=False)(torch.ones(2))


def test_a_module_as_a_custom_operator():
    model, x = nn.Sequential(nn.Linear(8, 4), nn.ReLU()), torch.randn(3, 8)
    operator = custom_op(pysuper.superoptimize(model, x), "tests::linear_relu")
    torch.library.opcheck(operator, (x,), test_utils=["test_schema", "test_faketensor"])
    outer = torch.compile(lambda x: torch.ops.tests.linear_relu(x) + 1, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(outer(x), model(x) + 1)


def test_a_saved_trace_runs_from_the_cache_and_still_checks_shapes(results, tmp_path):
    def scaled(x):
        return x.tanh() * 2

    x = torch.randn(4, 8)
    first = compiled(scaled, target="l4").aot_compile(((x,), {}))
    first(x)
    first.save_compiled_function(str(tmp_path / "saved"))
    with (tmp_path / "saved").open("rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    torch.testing.assert_close(loaded(x), scaled(x))
    assert [each.executable.arch for each in results] == ["sm_89"]
    with pytest.raises(RuntimeError, match="size mismatch"):
        loaded(x[:2])


def test_a_saved_trace_of_format_1_opens_and_a_newer_one_is_refused():
    holder = torch._dynamo.aot_compile_types.GraphModuleSerializableCallable
    graph = holder.serialize_compile_artifacts(holder(torch.fx.symbolic_trace(lambda x: (x + 1,))))
    opened = compiler.Compiled.deserialize_compile_artifacts(
        pickle.dumps((1, graph, False, {"fallback": False}))
    )
    assert opened(torch.ones(3))[0].tolist() == [2, 2, 2]
    with pytest.raises(pysuper.Error, match="format 2"):
        compiler.Compiled.deserialize_compile_artifacts(pickle.dumps((2, graph)))
