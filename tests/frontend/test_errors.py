"""A program that cannot be traced gets an error with the cause, the way out and the user's line."""

import functools
import math

import numpy as np
import pytest
import scipy.special

import pysuper
from pysuper.frontend import as_graph
from tests.frontend.checks import ARRAYS, traced

TABLE = np.sin(np.arange(8))
X = ARRAYS["x"]


def into_constant(x):
    out = np.zeros((4, 6))
    out[:2] = x[:2]


def float_into_integers(i):
    i += 0.5


BAD = {
    r"\(4, 6\) and \(4, 6\).* 6 and 4.*transposed": lambda x: x @ x,
    r"add: shapes \(4, 6\) and \(6, 5\)": lambda x, w: x + w,
    r"subscript 'j': 6 against 5": lambda x, w: np.einsum("ij,kj", x, w),
    r"'ijk' do not fit shape \(4, 6\)": lambda x: np.einsum("ijk->i", x),
    r"a batch axis: 3 against 2": lambda t: t @ t[:, :2].mT,
    r"24 elements.*\(5, -1\)": lambda x: x.reshape(5, -1),
    r"np.sum: axis 2 is out of bounds": lambda x: x.sum(2),
    r"np.concatenate: shapes \(4, 6\) and \(6, 5\)": lambda x, w: np.concatenate([x, w]),
    r"no 4 equal parts": lambda x: np.split(x, 4, 1),
    r"index 4 is out of bounds": lambda x: x[4],
    r"too many indices": lambda x: x[0, 0, 0],
    r"not float32": lambda x: x[x],
    r"max of no elements": lambda e: e.max(0),
    r"np.linalg.svd cannot be traced": lambda x: np.linalg.svd(x),
    r"ufunc gammaln cannot be traced": lambda x: scipy.special.gammaln(x),
    r"scipy.special.softmax cannot be traced": lambda x: scipy.special.softmax(x),
    r"np.mean cannot be traced with these arguments": lambda x: np.mean(x, 0, None, X),
    r"control flow.*np.where": lambda x: x if x.sum() > 0 else -x,
    r"np.maximum": lambda s: max(s, 0),
    r"Python number": lambda s: math.sqrt(s),
    r"np.asarray\(x\).*x.copy\(\)": lambda x: np.asarray(x),
    r"np.stack": lambda x: np.array([x, x]),
    r"x.astype\(np.float32\)": lambda s: np.float32(s),
    r"^NumPy cannot index.*pass the table as an argument": lambda j: TABLE[j],
    r"pass the table as an argument": lambda j: np.take(TABLE, j),
    r"np.zeros\(shape, dtype, like=x\)": into_constant,
    r"out= must be a traced array": lambda x: np.add(TABLE[:6], x[0], out=TABLE[:6]),
    r"cannot store float64 in an array of int32": float_into_integers,
    r"traced mask.*np.where": lambda x: x[x > 0],
    r"np.nonzero.*depends on the data": lambda b: np.nonzero(b),
    r"np.where\(condition, x, y\)": lambda b: np.where(b),
    r"start \+ np.arange": lambda x, j: x[j[0] :],
    r"300 is out of bounds for uint8": lambda u: u + 300,
    r"complex": lambda x: x * 1j,
    r"complex64 is not supported": lambda x: x.astype(np.complex64),
    r"negative power": lambda i: i**-1,
    r"AttributeError.*unsqueeze": lambda x: x.unsqueeze(0),
    r"NameError": lambda x: undefined(x),  # noqa: F821
}


@pytest.mark.parametrize("message", BAD)
def test_an_error_names_the_cause_and_the_line(message):
    with pytest.raises(pysuper.Error, match=message) as caught:
        traced(BAD[message])
    assert f"at {__file__}:" in str(caught.value)


def test_the_line_is_the_users_innermost():
    def project(x):
        return x @ x

    with pytest.raises(pysuper.Error, match=r"in project\n    return x @ x$"):
        traced(lambda x: project(x))


@pytest.mark.parametrize("result", [None, {"y": 1}, "y", (), (1, (2, 3))])
def test_a_function_must_return_arrays(result):
    with pytest.raises(pysuper.Error, match="must return an array"):
        pysuper.trace(lambda x: result, X)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([X.astype(np.float64)], "argument x: float64.*float32"),
        ([1e-6], "argument x: .*functools.partial"),
        ([[1, 2]], "argument x: .*not list"),
        ([], "missing a required argument: 'x'"),
        ([X, X], "2 examples"),
    ],
)
def test_bad_examples(examples, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(lambda x: x, *examples)


def test_a_traced_array_cannot_outlive_its_trace():
    kept = []
    pysuper.trace(lambda x: kept.append(x) or x, X)
    with pytest.raises(pysuper.Error, match="another call"):
        pysuper.trace(lambda x: x + kept[0], X)
    with pytest.raises(pysuper.Error, match="outside"):
        kept[0] + 1


def test_arguments_and_the_graph_take_the_users_names():
    def blend(first, *rest, weight):
        return (first * weight + sum(rest),)

    graph = pysuper.trace(functools.partial(blend, weight=2), X, X, X)
    assert (graph.name, list(graph.inputs), graph.returns_tuple) == (
        "blend",
        ["first", "rest0", "rest1"],
        True,
    )


@pytest.mark.parametrize("arrays", [[X.T], [X.astype(np.int32)], [X, X]])
def test_a_graph_checks_its_arguments(arrays):
    graph = traced(lambda x: x + 1)
    for use in (lambda: graph.evaluate(*arrays), lambda: as_graph(graph, arrays)):
        with pytest.raises(pysuper.Error, match=r"x must be float32\[4,6\]|takes 1 array"):
            use()


def test_a_graph_takes_the_layout_of_new_examples():
    graph = as_graph(traced(lambda x: x + 1), [np.asfortranarray(X)])
    assert graph.inputs["x"].strides == (1, 4)
