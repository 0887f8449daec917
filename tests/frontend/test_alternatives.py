"""The ways round that errors name are right, and can themselves be traced."""

import numpy as np
import pytest
import scipy.special

import pysuper
from pysuper.frontend.alternatives import SPELLINGS

rng = np.random.default_rng(0)
ARRAYS = {
    **dict(zip("xy", rng.normal(size=(2, 4, 6)).astype(np.float32), strict=True)),
    **dict(zip("vw", rng.normal(size=(2, 3)).astype(np.float32), strict=True)),
    **dict(zip("ij", rng.integers(0, 3, (2, 3), np.int32), strict=True)),
    "a": np.array(0.5, np.float32),
    "b": np.array(2, np.float32),
    "bits": rng.integers(0, 2, 16, np.uint8),
    "u": np.array([0, 7, 200], np.uint8),
}
CONSTANTS = {"np": np, "m": 3, "n": 5, "q": 0.6, "p": 60, "edges": np.linspace(-3, 3, 5, dtype=np.float32)}


@pytest.mark.parametrize("call", SPELLINGS)
def test_a_spelling_is_traced_and_equals_the_call(call):
    name = call.partition("(")[0]
    function = next(
        getattr(each, name) for each in (np.linalg, np.fft, np, scipy.special) if hasattr(each, name)
    )
    other = eval(f"lambda {', '.join(ARRAYS)}: {SPELLINGS[call]}", CONSTANTS)
    got = pysuper.trace(other, *ARRAYS.values()).evaluate(*ARRAYS.values())
    np.testing.assert_allclose(got, eval(call, {**CONSTANTS, **ARRAYS, name: function}), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: np.cov(x), r"for cov\(x\), write \(x - "),
        (lambda x: np.linalg.pinv(x), "pass its result as an argument"),
        (lambda x: np.fft.rfft(x), "cosines and sines"),
        (lambda x: scipy.special.softmax(x), r"write np.exp\(v - v.max\(\)\)"),
        (lambda x: np.unwrap(x), "write it out with simpler functions"),
        (lambda x: np.mean(x, 0, None, x), "pass only .*axis"),
    ],
)
def test_an_error_names_a_way_round(function, advice):
    with pytest.raises(pysuper.Error, match=f"cannot be traced.*{advice}"):
        pysuper.trace(function, ARRAYS["x"])
