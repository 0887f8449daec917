"""Triangular systems."""

import numpy as np
import pytest

import pysuper
from tests.frontend.checks import assert_as_in_numpy

A, B = np.random.default_rng(0).standard_normal((2, 3, 7, 7)).astype(np.float32) / 2
EYE, BELOW = np.eye(7, dtype=np.float32), np.tri(7, k=-1, dtype=bool)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.linalg.solve(EYE + np.tril(a, -1), b[..., :3]),
        lambda a, b: np.linalg.solve(EYE - np.triu(a, 1), b[0]),
        lambda a, b: np.linalg.solve(np.eye(7, like=a) + a[0] * BELOW * np.exp(b[0]), b[0, 0]),
        lambda a, b: np.linalg.solve(np.tril(a) + 4 * EYE, b),
        lambda a, b: np.linalg.inv(np.where(BELOW, a @ b, EYE)),
        lambda a, b: np.linalg.inv((EYE + b[..., :1] * np.tril(a, -1)).mT),
    ],
)
def test_as_in_numpy(function):
    assert_as_in_numpy(function, A, B)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: np.linalg.solve(a, b), "triangular as it is written"),
        (lambda a, b: np.linalg.inv(np.tril(a, 1)), "triangular as it is written"),
        (lambda a, b: np.linalg.inv(np.tril(a)[:, :3]), "must be square"),
        (lambda a, b: np.linalg.solve(np.tril(a), b[:, :3]), "does not fit a right side"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(function, A, B)
