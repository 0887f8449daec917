"""Random programs that once failed, cut down. Each is its inputs, then its statements."""

import pytest

from tests.random.oracle import check
from tests.random.programs import Input, Program, Statement

CASES = {
    "axes that split and fuse by turns": ([((8, 16, 33), "float32")], "x0.reshape(-1, 48)"),
    "a product of all elements": ([((3, 24), "bfloat16")], "np.prod(x0, 0)"),
    "a strided input that is an output": ([((5, 3), "bool", "transposed")], "x0"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_program_that_once_failed(name):
    inputs, *expressions = CASES[name]
    statements = tuple(Statement(f"v{n}", each, exact=False) for n, each in enumerate(expressions))
    arguments = tuple(Input(f"x{n}", *each) for n, each in enumerate(inputs))
    assert check(Program(arguments, statements, (statements[-1].name,))) >= 1
