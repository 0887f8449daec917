"""What a compiled function does besides computing values: modes, random draws, state and errors."""

import pytest

import pysuper

torch = pytest.importorskip("torch")

from pysuper.pytorch import FallbackWarning, backend, compiler, region  # noqa: E402

F = torch.nn.functional
pytestmark = [
    pytest.mark.usefixtures("results"),
    pytest.mark.filterwarnings("error::pysuper.pytorch.FallbackWarning"),
]


def compiled(function, **options):
    return torch.compile(function, backend=backend, options=options)


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, lambda: torch.set_grad_enabled(True), lambda: torch.inference_mode(False)]
)
def test_gradients_that_the_function_turns_on_are_recorded(mode):
    def function(x, w):
        with mode():
            return (x * w).sum()

    x, w = torch.randn(4), torch.randn(4, requires_grad=True)
    assert not compiled(function, fallback=False)(x, w.detach()).requires_grad
    compiled(function, fallback=False)(x, w).backward()
    assert torch.equal(w.grad, x)


def test_a_gradient_that_reaches_only_an_input_is_recorded():
    def function(total, w):
        with torch.enable_grad():
            total += w * 3

    total, w = torch.zeros(2), torch.ones(2, requires_grad=True)
    compiled(function, fallback=False)(total, w)
    total.backward(torch.ones(2))
    assert w.grad.tolist() == [3, 3]


@pytest.mark.parametrize("inner", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("outer", [torch.enable_grad, torch.inference_mode])
def test_gradients_that_the_function_turns_off_need_no_fallback(inner, outer):
    def function(x, w):
        with inner():
            x.mul_(2)
            y = x * w
            return y, y[1:], w.detach()

    w, ours, theirs = torch.randn(4, requires_grad=True), torch.ones(4), torch.ones(4)
    with outer():
        got, want = (*compiled(function, fallback=False)(ours, w), ours), (*function(theirs, w), theirs)
    torch.testing.assert_close(got, want)
    for a, b in zip(got, want, strict=True):
        assert (a.requires_grad, a.is_inference()) == (b.requires_grad, b.is_inference())


def test_a_mode_that_the_function_leaves_on_stays_on():
    def function(x):
        torch.set_grad_enabled(True)
        return x + 1

    fast = compiled(function, fallback=False)
    for _ in range(2):
        with torch.no_grad():
            fast(torch.ones(2))
            assert torch.is_grad_enabled()


def test_an_operator_that_falls_back_is_not_autocast_twice():
    def function(x):
        with torch.autocast("cpu", enabled=False):
            exact = torch.addbmm(x, x[None], x[None]) + torch.mm(x.double(), x.double()).float()
        return exact, x @ x

    x = torch.eye(4) * 1.001
    with torch.autocast("cpu"), pytest.warns(FallbackWarning):
        torch.testing.assert_close(compiled(function)(x), function(x))


def test_random_numbers_are_drawn_in_order():
    def function(x):
        last = torch.rand(4)
        torch.randn(3)  # its numbers are not used, but they are drawn
        deep = (torch.randn_like(x) * 2).exp().lgamma() + 1
        coins = torch.bernoulli(deep.sigmoid()) + torch.empty(4).uniform_() + torch.ones(4).bernoulli_(0.5)
        return F.dropout(coins) + last, torch.multinomial(x, 2), torch.randperm(5), F.rrelu(-x, training=True)

    fast, x, runs = compiled(function), torch.ones(4), []
    with pytest.warns(FallbackWarning):
        for each in (fast, fast, function):
            torch.manual_seed(1)
            runs.append((each(x), torch.rand(1)))
    torch.testing.assert_close(runs[:2], [runs[2]] * 2)


def test_somebodys_operators_run_on_every_call_and_in_order():
    calls = []

    @torch.library.custom_op("tests::note", mutates_args=())
    def note(x: torch.Tensor, label: int) -> torch.Tensor:
        calls.append(label)
        return x + len(calls)

    note.register_fake(lambda x, label: torch.empty_like(x))

    def function(x):
        first = note(torch.ones(2), 1)
        note(x, 2)
        return note(note(x * 2, 3) * 2, 4) * 2 + first

    fast = compiled(function)
    with pytest.warns(FallbackWarning):
        got = [fast(torch.ones(2)) for _ in range(2)]
    assert calls == [1, 2, 3, 4] * 2
    calls.clear()
    torch.testing.assert_close(got, [function(torch.ones(2)) for _ in range(2)])


def test_a_float_argument_that_has_changed_is_a_scalar(results):
    def function(x, rate):
        return F.leaky_relu(x, rate / 2).clamp(max=rate), 1 / (x * 0 + 1) * rate, rate + 1

    fast, x = compiled(function, fallback=False), torch.tensor([-1.0, 3.0])
    for rate in (0.5, 1.5, 2.5, 1.5):
        torch.testing.assert_close(fast(x, rate), function(x, rate))
    assert len(results) == 2


def test_a_float_that_cannot_be_a_scalar_does_not_keep_searching(results, monkeypatch):
    monkeypatch.setattr(compiler.Variation, "varying", lambda *_: compiler.Varying())  # as in a saved trace
    monkeypatch.setattr(compiler, "MOST_FLOATS", 1)
    fast, x = compiled(lambda x, rate: x * rate), torch.ones(2)
    with pytest.warns(FallbackWarning):
        for rate in (0.5, 1.5, 2.5, 3.5, 4.5, 1.5):
            assert fast(x, rate).tolist() == [rate] * 2
    assert len(results) == 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("AdamW", {"foreach": False}),
        ("AdamW", {"foreach": True, "amsgrad": True}),
        ("Adam", {"foreach": True, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"foreach": True, "momentum": 0.9, "nesterov": True}),
    ],
)
def test_an_optimizer_steps_as_in_eager(kind, settings):
    def trained(wrap):
        torch.manual_seed(0)
        weights = [torch.nn.Parameter(torch.randn(shape)) for shape in [(4, 8), (8,)]]
        optimizer = getattr(torch.optim, kind)(weights, lr=0.05, **settings)
        step = wrap(optimizer.step)
        for _ in range(3):
            for each in weights:
                each.grad = torch.randn_like(each)
            with torch.enable_grad():
                step()
        return weights, optimizer.state_dict()["state"]

    torch.testing.assert_close(
        trained(lambda step: compiled(step, fallback=False)), trained(lambda step: step)
    )


def test_a_tensor_with_a_fixed_address_is_read_on_every_call():
    gain = torch.ones(3)
    torch._dynamo.mark_static_address(gain, guard=True)
    fast = compiled(lambda x: x * gain, fallback=False)
    fast(torch.ones(3))
    gain += 1
    assert fast(torch.ones(3)).tolist() == [2] * 3


def test_a_fault_of_the_compiler_falls_back_or_is_our_error(monkeypatch):
    monkeypatch.setattr(region, "optimize", lambda *args: {}["missing"])
    with pytest.warns(FallbackWarning, match="KeyError"):
        assert compiled(lambda x: x + 1)(torch.ones(1)) == 2
    with pytest.raises(pysuper.Error, match="KeyError"):
        compiled(lambda x: x + 2, fallback=False)(torch.ones(1))


def test_an_error_of_an_operator_that_falls_back_is_ours_and_keeps_its_class():
    with pytest.warns(FallbackWarning), pytest.raises(pysuper.Error, match="positive-definite") as raised:
        compiled(lambda x: torch.linalg.cholesky(x * 2))(-torch.eye(2))
    assert isinstance(raised.value, torch.linalg.LinAlgError)


def test_a_negated_view_runs_in_pytorch():
    x = torch.tensor([1 + 2j]).conj().imag
    with pytest.warns(FallbackWarning, match="negated"):
        assert compiled(lambda x: x + 1)(x) == -1
