"""PyTorch's grouped products, and Hugging Face's stand-in for them."""

import pytest

torch = pytest.importorskip("torch")

import pysuper  # noqa: E402
from pysuper.rewrites.grouping import grouped  # noqa: E402
from tests.models.test_aten import Function, assert_as_in_pytorch  # noqa: E402

ENDS = torch.tensor([8, 8, 32, 48], dtype=torch.int32)


def whole_numbers(*shape):
    """Their products are exact in bfloat16."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(0)).bfloat16()


@pytest.mark.parametrize(
    ("a", "b"),
    [((48, 16), (4, 16, 24)), ((4, 24, 16), (16, 48)), ((16, 48), (48, 24)), ((4, 8, 16), (4, 16, 24))],
)
def test_each_layout(a, b):
    ends = [] if len(a) == len(b) == 3 else [ENDS]
    module = Function(lambda a, b, *ends: torch._grouped_mm(a.bfloat16(), b.bfloat16(), *ends).float())
    arrays = [whole_numbers(*a).float(), whole_numbers(*b).float(), *ends]
    assert_as_in_pytorch(module, *arrays)
    if len(a) != len(b):
        assert all(grouped(pysuper.trace(module, *arrays), always=True).keys.values())  # they need no sort


def test_float8_operands_with_scales():
    def scaled(a, b, rows, columns, ends):
        return torch._scaled_grouped_mm(a, b.mT, rows, columns, ends, out_dtype=torch.bfloat16)

    a, b, rows, columns = whole_numbers(48, 16), whole_numbers(4, 32, 16), torch.rand(48), torch.rand(4, 32)
    arrays = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), rows, columns, ENDS
    group = torch.searchsorted(ENDS, torch.arange(48), right=True)
    wanted = torch._grouped_mm(a, b.mT, ENDS).double() * rows[:, None] * columns[group]
    torch.testing.assert_close(
        torch.from_numpy(pysuper.trace(Function(scaled), *arrays).evaluate(*arrays)), wanted
    )


def test_hugging_faces_stand_in(monkeypatch):
    pytest.importorskip("transformers.integrations.moe")
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")

    def both(x, w, ends, gradient):
        operators = torch.ops.transformers
        return operators.grouped_mm_fallback(x, w, ends), *operators.grouped_mm_fallback_backward(
            x, w, ends, gradient
        )

    arrays = torch.randn(50, 16), torch.randn(4, 16, 24), ENDS, torch.randn(50, 24)
    compiled = torch.compile(both, backend="pysuper", options={"fallback": False})
    torch.testing.assert_close(compiled(*arrays), both(*arrays), rtol=1e-4, atol=1e-4)
