import numpy as np
import pytest

from pysuper.driver.closeness import disagreement, tolerance_of

X = np.random.default_rng(0).normal(size=1000).astype(np.float32)


def judge(function, got, x=X):
    def evaluate(inputs):
        return [function(inputs[0].astype(np.float64))]

    return disagreement([got], evaluate([x]), tolerance_of([got.dtype.name]), evaluate, [x])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rounding_is_allowed(dtype):
    assert judge(np.tanh, np.tanh(X).astype(dtype)) is None


@pytest.mark.parametrize("damage", [np.nan, np.inf, 0, 1.01 * np.tanh(X[6])])
def test_one_wrong_element_is_not(damage):
    got = np.tanh(X)
    got[6] = damage
    assert "1 of 1000 elements are wrong" in judge(np.tanh, got)[1]


def test_what_is_not_finite_must_match():
    with np.errstate(all="ignore"):
        assert judge(np.log, np.log(X)) is None
        assert judge(np.log, np.nan_to_num(np.log(X))) is not None
        assert judge(lambda x: x * 1e5, (X * 1e5).astype(np.float16)) is None


def test_a_step_may_fall_either_way_only_at_its_edge():
    def step(x):
        return np.floor(x).astype(np.int32)

    x = np.array([2.9999998, 2.5], np.float32)
    assert judge(step, np.array([3, 2], np.int32), x) is None
    assert judge(step, np.array([2, 3], np.int32), x) is not None
    assert judge(step, np.array([9, 2], np.int32), x) is not None
