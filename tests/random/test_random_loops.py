"""Random programs around a loop over time, which appends, assigns to rows, or is written as a scan."""

import random

import numpy as np
import pytest

import pysuper
from pysuper.ir.recurrence import recurrences
from pysuper.ir.traverse import nodes_of
from tests.random.oracle import check, run_in_numpy
from tests.random.programs import program_with_a_loop


def test_they_trace_right_and_most_hold_a_scan():
    scans = 0
    for seed in range(40):
        program = program_with_a_loop(random.Random(seed))
        arrays = [each.array() for each in program.inputs]
        graph = pysuper.trace(program.function(), *arrays)
        for got, wanted in zip(graph.evaluate(*arrays), run_in_numpy(program, arrays), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6, err_msg=repr(program))
        scans += bool(recurrences(nodes_of(graph.kn)))
    assert scans >= 35


@pytest.mark.parametrize("seed", range(3))
def test_every_finalist_matches_numpy(seed):
    assert check(program_with_a_loop(random.Random(seed))) >= 1
