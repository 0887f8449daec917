"""An assignment in which an index is the row's own position compares nothing across rows."""

import numpy as np
import pytest
from frontend.checks import assert_as_in_numpy, assert_as_in_numpy_at, kinds_in, source_of

import pysuper


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def lowered(x, key):
    x = x.copy()
    x[key] -= 1
    return x


def put(x, index, value):
    x = x.copy()
    np.put_along_axis(x, index, value, 1)
    return x


ONE_A_ROW = [
    lambda x, j: lowered(x, (np.arange(4), j)),
    lambda x, j: lowered(x, (np.arange(4, like=x), j)),
    lambda x, j: lowered(x, (np.arange(4, dtype=np.int32, like=x)[:, None], j[:, None])),
    lambda x, j: assigned(x, (j, np.arange(4)), j),
    lambda x, j: assigned(x, (np.arange(3), j[:3]), 7),
    lambda x, v: assigned(x, (np.arange(4), np.arange(4)), v[:4]),
    lambda x, v: assigned(x, (np.arange(4), [5, 0, 0, 2]), v[:4]),
    lambda t, i: lowered(t, (np.arange(2)[:, None], np.arange(3), i[:2, :3])),
    lambda t, j, x: assigned(t, (slice(None), np.arange(3), j[:3]), x[:3]),
    lambda t, j, x: assigned(t, (np.arange(2), slice(None), j[:2]), x[:3]),
    lambda x, j, y: put(x, j[:, None], y[:, :1]),
]
SEVERAL_A_ROW = [
    lambda x, i, y: assigned(x, (np.arange(4)[:, None], i), y),
    lambda x, i, y: assigned(x, (np.arange(4, like=x), i.T), y.T),
    lambda t, i, x: assigned(t, (slice(None), np.arange(3)[:, None], i[:3, :4]), x),
    lambda x, j: assigned(x, (np.arange(4)[::-1], j), j),
]


@pytest.mark.parametrize("function", ONE_A_ROW, ids=source_of)
def test_one_pick_a_row_needs_no_reduction(function):
    assert "reduce" not in kinds_in(assert_as_in_numpy(function))


@pytest.mark.parametrize("function", SEVERAL_A_ROW, ids=source_of)
def test_the_last_of_several_picks_wins(function):
    assert_as_in_numpy(function)


def test_the_rows_may_be_a_run_time_size():
    def function(x, y):
        return lowered(x, (np.arange(len(x)), (y > 0).astype(np.int32) * 3 - 1))

    rows = pysuper.Dim("rows", 1, 9)
    graph = pysuper.trace(function, pysuper.spec((rows, 6), "float32"), pysuper.spec((rows,), "float32"))
    assert "reduce" not in kinds_in(graph)
    assert_as_in_numpy_at(graph, function, [{"rows": 1}, {"rows": 4}, {"rows": 9}])
