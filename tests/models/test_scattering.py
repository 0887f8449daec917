"""PyTorch's scatters, at sizes past those of its own samples."""

import pytest

torch = pytest.importorskip("torch")

from tests.models.test_aten import Function, assert_as_in_pytorch  # noqa: E402

F = torch.nn.functional


def scatters(x, rows, ids, places):
    return (
        x.index_add(0, ids, rows, alpha=2),
        x.index_put((ids,), rows, accumulate=True),
        x.index_put((x[:, 0] > 0,), x[0], accumulate=True),
        x.scatter_add(0, ids[:, None].expand(-1, 4), rows),
        x.scatter_add(0, places, rows),
        *(x.scatter_reduce(0, places, rows, each, include_self=False) for each in ("mean", "amax", "prod")),
        x.T.scatter_reduce(1, places.T[:, :9], rows.T, "amin"),
        torch.histc(rows, 20, -1, 2),
        torch.histc(rows, 7),
        torch.bucketize(rows, x[:, 0].sort().values, right=True),
    )


def test_scatters():
    torch.manual_seed(0)
    ids, places = torch.randint(100, (300,)), torch.randint(100, (300, 4))
    assert_as_in_pytorch(Function(scatters), torch.randn(100, 4), torch.randn(300, 4), ids, places)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags(mode):
    def bags(table, words, offsets, weights):
        return (
            F.embedding_bag(words, table, offsets, mode=mode, padding_idx=3),
            F.embedding_bag(words, table, offsets, mode=mode, include_last_offset=True),
            F.embedding_bag(words.view(-1, 8), table, mode=mode),
            F.embedding_bag(words, table, offsets, mode="sum", per_sample_weights=weights),
        )

    torch.manual_seed(0)
    offsets = torch.tensor([0, 0, 5, 64, 128, 130, 700, 1000])
    assert_as_in_pytorch(
        Function(bags), torch.randn(9, 4), torch.randint(9, (1000,)), offsets, torch.randn(1000)
    )
