"""Under `torch.compile`, tensors share memory where eager PyTorch's do, and nowhere else."""

import itertools

import pytest

import pysuper

torch = pytest.importorskip("torch")

from pysuper.frontend import aten  # noqa: E402
from pysuper.ir import reference  # noqa: E402
from pysuper.ir.traverse import nodes_of  # noqa: E402
from pysuper.pytorch import FallbackWarning, backend  # noqa: E402

pytestmark = pytest.mark.usefixtures("results")


def compiled(function, **options):
    return torch.compile(function, backend=backend, options=options)


def table(skipped=0):
    return torch.arange(40.0)[skipped : skipped + 24].view(4, 6)


def assert_acts_as(fast, function, make=lambda: [table()]):
    """The same values at once, and again after a write into each output and input in turn."""
    ours, theirs = make(), make()
    ours, theirs = [*fast(*ours), *ours], [*function(*theirs), *theirs]
    torch.testing.assert_close(ours, theirs)
    assert [a is b for a, b in itertools.combinations(ours, 2)] == [
        a is b for a, b in itertools.combinations(theirs, 2)
    ]
    for number, pair in enumerate(zip(ours, theirs, strict=True)):
        for each in pair:
            each[(-1,) * each.ndim] = 50 + number
        torch.testing.assert_close(ours, theirs)


def views_of_an_input(x):
    return x[2], x.T, x.detach(), x.diagonal(1), x.unfold(1, 2, 3), x[0].expand(3, 6), x, x.sum(0)


def views_of_a_result(x):
    y = (x * 2).T
    return y[1:], y, y, *y.chunk(2, 1), y.detach()


def views_of_a_result_that_is_not_returned(x):
    y, z = x + 1, x[0] * 3
    return y[:, 1::2], y.view(-1)[3:], z.expand(2, 6)


def views_in_another_dtype(x):
    y = x + 1
    return x[1:].view(torch.int16), y.view(torch.int32), y, x.view(torch.int64)


def views_of_what_is_written(x):
    row, y = x[1], x * 2
    part = y[:, :2]
    x.diagonal().add_(100)
    part.data.neg_()
    y.T[4:].diagonal(1).zero_()
    return row, part, y, x.mul_(2)


def copies(x):
    y = x * 2
    return x.clone(), y, y.clone(), y + 0, torch.nn.functional.pad(x, (0, 0)), x.T.reshape(-1), torch.cat([x])


ALIASING = [
    views_of_an_input,
    views_of_a_result,
    views_of_a_result_that_is_not_returned,
    views_in_another_dtype,
    views_of_what_is_written,
    copies,
]


@pytest.mark.parametrize("function", ALIASING)
def test_outputs_alias_as_in_eager_from_the_cache_too(function, monkeypatch):
    fast = compiled(function, fallback=False)
    assert_acts_as(fast, function)
    assert_acts_as(fast, function, lambda: [table(skipped=8)])
    torch.compiler.reset()
    monkeypatch.delattr(aten, "export")
    assert_acts_as(compiled(function, fallback=False), function, lambda: [table(skipped=4)])


@pytest.mark.parametrize("function", ALIASING)
def test_outputs_alias_as_in_eager_beside_an_operator_that_falls_back(function):
    def with_more(x):
        return *function(x), *function(x.abs().add(1).lgamma())

    with pytest.warns(FallbackWarning, match="lgamma"):
        assert_acts_as(compiled(with_more), with_more)


def test_a_write_after_a_graph_break_reaches_every_alias():
    def function(x):
        y = x * 2
        left, column = y[:, :3], x[:, 1]
        torch._dynamo.graph_break()
        left.mul_(-1)
        column.zero_()
        return y + x, left

    with pytest.warns(FallbackWarning, match="overlaps"):
        assert_acts_as(compiled(function), function)


def test_a_saved_trace_keeps_aliases_and_sees_overlap(tmp_path):
    def function(a, b):
        a += 1
        return b * 2, a[1:]

    first = torch.compile(function, backend=backend, fullgraph=True).aot_compile((apart(), {}))
    first.save_compiled_function(str(tmp_path / "saved"))
    with (tmp_path / "saved").open("rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    assert_acts_as(loaded, function, apart)
    with pytest.warns(FallbackWarning, match="overlaps"):
        assert_acts_as(loaded, function, overlapping)


def apart():
    return table()[:, :2], table()[:, :2]


def interleaved():
    both = table()
    return both[:, :2], both[:, 4:]


def overlapping():
    both = table()
    return both[:, :2], both[:, 1:3]


def coinciding():
    both = table()
    return both[:, :2], both[:, :2]


@pytest.mark.parametrize("last", [torch.tanh, torch.lgamma])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.filterwarnings("ignore::pysuper.pytorch.FallbackWarning")
def test_inputs_may_overlap_on_any_call(last, order):
    def function(a, b):
        a.add_(1)
        return last(b / 8 + 1), b[1], a[1]

    fast = compiled(function)
    for make in [apart, interleaved, overlapping, coinciding][::order]:
        assert_acts_as(fast, function, make)


def test_without_a_fallback_only_true_overlap_is_refused_and_nothing_is_written():
    def function(a, b):
        return (a.add_(1) * b,)

    fast = compiled(function, fallback=False)
    assert_acts_as(fast, function, apart)
    assert_acts_as(fast, function, interleaved)
    given = overlapping()
    with pytest.raises(pysuper.Error, match="overlaps another"):
        fast(*given)
    torch.testing.assert_close(given, overlapping())


def test_inputs_that_are_only_read_may_overlap():
    def function(a, b):
        return a * b, b[1]

    fast = compiled(function, fallback=False)
    for make in (coinciding, apart, overlapping):
        assert_acts_as(fast, function, make)


WRITES = {
    "unfold": lambda x: x.unfold(1, 2, 3)[1:].mul_(-2),
    "expand": lambda x: x[1].broadcast_to(3, 6)[2].fill_(torch.inf),
    "as_strided": lambda x: x.as_strided((3,), (7,)).zero_(),
}


@pytest.mark.parametrize("view", WRITES)
@pytest.mark.parametrize("start", [lambda x: x, lambda x: x + 1], ids=["input", "result"])
def test_a_write_through_a_view_that_cannot_be_followed_is_refused(view, start):
    def function(x):
        y = start(x)
        WRITES[view](y)
        return (y * 2,)

    with pytest.warns(FallbackWarning, match=f"view that {view} made"):
        assert_acts_as(compiled(function), function)
    with pytest.raises(pysuper.Error, match=f"view that {view} made"):
        compiled(function, fallback=False)(table())


def test_such_a_write_is_refused_in_a_file_too(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            y = x + 1
            with torch.no_grad():
                total = WRITES["unfold"](y).sum()
            return y + total

    with torch.enable_grad():
        torch.export.save(torch.export.export(Model(), (table(),)), tmp_path / "model.pt2")
    with pytest.raises(pysuper.Error, match="view that unfold made"):
        pysuper.load(tmp_path / "model.pt2")


def test_such_views_may_be_read_and_their_copies_written():
    def function(x):
        windows, wide = x.unfold(1, 2, 3), x[0].expand(2, 6)
        x.add_(1)
        return windows * 2, wide.contiguous().neg_(), (x * 2).T.as_strided((3, 2), (5, 1), 4) + 1

    assert_acts_as(compiled(function, fallback=False), function)


@pytest.mark.parametrize(
    ("size", "stride", "offset"),
    [((3, 2, 4), (6, 6, 1), 1), ((2, 3, 1), (0, 7, 5), 2), ((3, 0), (1, 7), 0), ((), (), 23)],
)
def test_a_read_through_as_strided_is_a_view_and_stores_no_table(size, stride, offset):
    class Windows(torch.nn.Module):
        def forward(self, x):
            return (x * 2).as_strided(size, stride, offset) + 1

    graph = pysuper.trace(Windows(), table())
    assert not {"gather", "array"} & {node.kind for node in nodes_of(graph.kn)}
    assert reference.evaluate(graph.kn, [table().numpy()])[0].tolist() == Windows()(table()).tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x * 2)[2:].as_strided((4,), (1,), 1) + 1,),
        lambda x: (x.as_strided((4,), (2,), 1) + 1, x.as_strided((2,), (1,), 0)),
        lambda x: (x.as_strided((26,), (1,)) + 1,),
    ],
)
def test_strides_that_reach_outside_a_tensor_run_in_pytorch(function):
    with pytest.warns(FallbackWarning, match="as_strided"):
        assert_acts_as(compiled(function), function, lambda: [table(skipped=4)])


@pytest.mark.filterwarnings("ignore::pysuper.pytorch.FallbackWarning")
def test_an_input_that_repeats_elements_or_changes_its_shape():
    def first_row(x):
        x[0] += 1
        return (x * 2,)

    def with_an_axis(x):
        return (x.unsqueeze_(0) * 2,)

    assert_acts_as(compiled(first_row), first_row, lambda: [torch.ones(3).expand(2, 3)])
    assert_acts_as(compiled(with_an_axis), with_an_axis)


@pytest.mark.filterwarnings("ignore::pysuper.pytorch.FallbackWarning")
def test_where_an_input_starts_in_its_storage_is_not_stale():
    fast = torch.compile(lambda x: x + x.storage_offset(), backend=backend, dynamic=True)
    for skipped in (4, 8):
        torch.testing.assert_close(fast(table(skipped)), table(skipped) + skipped)
