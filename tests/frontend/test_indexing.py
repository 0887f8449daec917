"""Reading and writing through keys, and NumPy's rules for arrays that share memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps

import pysuper
from tests.frontend.checks import ARRAYS, assert_as_in_numpy, kinds_in, traced

SHAPE = (3, 4, 5)
X = np.arange(60, dtype=np.float32).reshape(SHAPE)
quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)


@st.composite
def mixed_keys(draw):
    key = []
    for extent in SHAPE[: draw(st.integers(1, 3))]:
        position = st.integers(-extent, extent - 1)
        arrays = nps.arrays(np.int64, st.sampled_from([(2,), (3, 1), (1, 2)]), elements=position)
        key += [None] * draw(st.booleans()) + [draw(position | st.slices(extent) | arrays)]
    return tuple(key)


@quick
@given(nps.basic_indices(SHAPE, allow_newaxis=True) | mixed_keys(), st.booleans())
def test_any_key_reads_and_writes_as_in_numpy(key, as_arguments):
    entries = key if isinstance(key, tuple) else (key,)
    passed = {at: each for at, each in enumerate(entries) if as_arguments and isinstance(each, np.ndarray)}

    def read_and_write(x, *indices):
        used = tuple((dict(enumerate(entries)) | dict(zip(passed, indices, strict=True))).values())
        old, y = x[used], x.copy()
        y[used] = np.arange(old.size).reshape(old.shape) - old
        return old, y

    assert_as_in_numpy(read_and_write, X, *passed.values())


def test_a_traced_index_out_of_range_reads_zero():
    index = np.array([2, 3, -3, -4, 2**62], np.int64)
    got = pysuper.trace(lambda x, i: x[i, 1, 0], X, index).evaluate(X, index)
    assert got.tolist() == [45, 0, 5, 0, 0]


def augmented(x, y, w):
    total = x * 2
    alias = total
    total += y
    total *= 3
    total @= w @ w.T
    x -= 1
    return alias, x


def into_a_numpy_array(x):
    total = np.zeros(6, np.float32)
    for row in x:
        total += row
    return total


def scalars_do_not_change(x):
    first = total = x.sum()
    total += 1
    return first, total


def through_slices(x, y):
    out = np.empty_like(x)
    left = out[:, :3]
    out[:, 0::2], out[:, 1::2] = x[:, :3], y[0, 3:]
    out[1:, 2] += 1
    left[::-1][0] *= 5
    return out, left


def swap_halves(x):
    y = x.copy()
    y[:2], y[2:] = y[2:], y[:2]
    return y


def under_masks(x, b, n):
    y, m = x.copy(), n.copy()
    y[b] = 0
    y[:, b[0]] = 1
    y[b[:, 0]] = x[0]
    y[np.triu_indices(4, 2)] = -np.inf
    y[np.eye(4, 6, 1, bool)] = 7
    np.fill_diagonal(y, 9)
    np.nan_to_num(m, False, 1, 2, 3)
    return y, m


def with_out(x, y, b):
    out = np.zeros_like(x)
    np.divide(x, y, out=out, where=b)
    np.exp(out, out)
    np.clip(out, 0, 2, out=out)
    np.sum(x, axis=0, out=out[0])
    np.copyto(out, 3, where=x > 1)
    out[-1].fill(4)
    out[1].sort()
    return out


def keep_the_top_two(x):
    top = np.argsort(-x, axis=-1)[:, :2]
    out = np.zeros_like(x)
    np.put_along_axis(out, top, np.take_along_axis(x, top, -1), -1)
    return out


def scale_one_part(x):
    q, k, v = np.split(x * 2, 3, axis=-1)
    q = q.reshape(2, 2, 2).transpose(1, 0, 2)
    q *= 0.5
    k += 1
    return q, k, v


@pytest.mark.parametrize(
    "function",
    [
        augmented,
        into_a_numpy_array,
        scalars_do_not_change,
        through_slices,
        swap_halves,
        under_masks,
        with_out,
        keep_the_top_two,
        scale_one_part,
    ],
)
def test_changes_in_place_are_as_in_numpy(function):
    assert_as_in_numpy(function)


def test_a_change_to_one_slice_leaves_the_others_plain_views():
    def scale_first(x):
        first, second = np.split(x, 2)
        first *= 2
        return second

    assert kinds_in(traced(scale_first)) == ["input", "view"]


def test_an_input_is_never_changed():
    before = ARRAYS["x"].copy()
    traced(augmented).evaluate(ARRAYS["x"], ARRAYS["y"], ARRAYS["w"])
    assert np.array_equal(ARRAYS["x"], before)


@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_that_may_reach_a_reshape_is_refused(changed):
    def function(x):
        both = [y := x * 2, y.reshape(-1)]
        both[changed] += 1
        return both[1 - changed] * 2

    with pytest.raises(pysuper.Error, match="may share memory"):
        traced(function)
