import numpy as np
import pytest
from search.proposing import count, half, programs, rewrites, verified, weights

LENGTH, DEPTH, HEADS = 2048, 32, 8
MASKS = {
    "causal": lambda i, j: j <= i,
    "upper": lambda i, j: ~(j < i),
    "window": lambda i, j: abs(i - j) < 200,
    "chunks": lambda i, j: i // 512 == j // 512,
    "causal chunks": lambda i, j: (i // 512 == j // 512) & (j <= i),
    "prefix": lambda i, j: (j <= i) | (j < 700),
    "half speed": lambda i, j: 2 * j <= i,
}


def masked(mask, fill=-np.inf):
    def function(q, k, v):
        at = np.arange(LENGTH, like=q)
        return weights(np.where(mask(at[:, None], at), q @ k.swapaxes(1, 2), fill)) @ v

    return verified(function, *[half(HEADS, LENGTH, DEPTH)] * 3)


@pytest.mark.parametrize("name", MASKS)
def test_little_is_computed_under_a_mask(name):
    plan, at = masked(MASKS[name]), np.arange(LENGTH)
    needed = 4 * HEADS * DEPTH * np.count_nonzero(MASKS[name](at[:, None], at))
    assert "skip masked tiles" in rewrites(plan)
    assert needed * 0.9 <= count(plan, "tensor_flops") <= needed * 1.5


@pytest.mark.parametrize(("name", "last_rows_first"), [("causal", True), ("upper", False)])
def test_the_longest_blocks_start_first(name, last_rows_first):
    (program,) = programs(masked(MASKS[name]))
    slowest = program.axes[program.grid[0]]
    assert (slowest.extent, slowest.reversed) == (LENGTH, last_rows_first)


def test_a_finite_fill_skips_nothing():
    assert "skip masked tiles" not in rewrites(masked(MASKS["causal"], fill=-5.0))
