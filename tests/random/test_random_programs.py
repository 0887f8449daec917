"""The quick mode. `sweep.py` is the long one."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings

import pysuper
from pysuper import Dim, spec
from pysuper.ir._core import operators
from pysuper.ir.specs import DTYPES, FROM_BITS, TO_BITS
from tests.frontend.checks import padded_value
from tests.random.oracle import check, run_in_numpy
from tests.random.programs import NAMES, Input, Program, Statement, program_from, programs, with_a_dim


# Each try costs seconds, so nothing is shrunk.
@settings(
    max_examples=15,
    derandomize=True,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_every_finalist_of_a_random_program_matches_numpy(program):
    assert check(program) >= 1


def test_random_programs_trace_right_and_reach_every_operator_dtype_and_rank():
    nodes = []
    for seed in range(500):
        program = program_from(random.Random(seed))
        arrays = [each.array() for each in program.inputs]
        graph = pysuper.trace(program.function(), *arrays)
        for got, wanted in zip(graph.evaluate(*arrays), run_in_numpy(program, arrays), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6, strict=True, err_msg=repr(program))
        nodes += map(graph.kn.node, range(len(graph.kn)))
    # Those that tests/serving and test_bit_casts.py reach, and one that only a mask's table needs.
    elsewhere = {"round_e4m3", "round_e5m2", "round_e2m1", "round_e8m0", *TO_BITS, *FROM_BITS}
    elsewhere |= {"has_bit"}
    elsewhere |= {"detach", "surrogate", "opaque", "philox"}  # tests/autodiff and tests/ops reach these
    assert {node.op for node in nodes} == set(operators()) - elsewhere
    assert {node.dtype for node in nodes if node.kind == "input"} == set(DTYPES)
    assert {len(node.shape) for node in nodes if node.kind == "input"} == set(range(7))


def test_random_programs_trace_right_with_a_dim():
    checked = 0
    for seed in range(120):
        program = program_from(rng := random.Random(seed))
        source, extent = with_a_dim(program, rng) or (None, 0)
        exec(source or "program = None", names := dict(NAMES))

        def examples(size, program=program, extent=extent):
            return [spec([size if n == extent else n for n in x.shape], x.dtype) for x in program.inputs]

        sizes = [1, 2, 3, extent - 1, extent]
        try:
            fixed = {size: pysuper.trace(names["program"], *examples(size)) for size in sizes}
        except pysuper.Error:  # it needs its own extent
            continue
        graph = pysuper.trace(names["program"], *examples(Dim("n", 1, extent)))
        for size in sizes:
            shapes = zip(program.inputs, examples(size), strict=True)
            arrays = [replace(each, shape=own.shape).array() for each, own in shapes]
            wanted = fixed[size].evaluate(*arrays)
            for results in graph.evaluate(*arrays), padded_value(graph, arrays, {"n": size}):
                for got, expected in zip(results, wanted, strict=True):
                    np.testing.assert_allclose(
                        got, expected, rtol=1e-6, atol=1e-6, strict=True, err_msg=source
                    )
        checked += 1
    assert checked > 60


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_the_oracle_notices_a_dropped_element(dtype, monkeypatch):
    program = Program((Input("x0", (9, 17), dtype),), (Statement("v0", "x0.sum(1)", False),), ("v0",))
    monkeypatch.setattr(Program, "function", lambda _: lambda x: (x[:, :-1].sum(1),))
    with pytest.raises(AssertionError, match="elements are wrong"):
        check(program)
