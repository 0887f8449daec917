"""Complex tensors inside a model are spelled in their parts."""

import pytest

torch = pytest.importorskip("torch")

import pysuper  # noqa: E402
from tests.models.test_aten import Function, assert_as_in_pytorch  # noqa: E402


def rotated(x, angles):
    turns = torch.polar(torch.ones_like(angles), angles.transpose(0, 1).T) * 1.5
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * turns[1:, None]).flatten(2)


def by_parts(x, angles):
    z = torch.complex(x[..., :4], angles[0]) * angles[1]
    return (-z * z).reshape(-1, 2).imag


@pytest.mark.parametrize("function", [rotated, by_parts])
def test_products_and_views(function):
    torch.manual_seed(0)
    assert_as_in_pytorch(Function(function), torch.randn(5, 3, 8), torch.randn(6, 4))


def test_any_other_use_is_refused():
    with pytest.raises(pysuper.Error, match=r"complex|polar"):
        pysuper.trace(Function(lambda x: torch.view_as_real(torch.polar(x, x).exp())), torch.rand(4))
