"""The quick mode. `sweep.py --gradients` is the long one."""

import random

import pytest

from pysuper.frontend.autodiff import reverse
from tests.random.gradients import Gradients, check_gradients
from tests.random.programs import Input, Program, Statement, program_from

NORM = Program(
    (Input("x0", (9, 17), "float32"),), (Statement("v0", "softmax(x0, 1) * np.tanh(x0)", False),), ("v0",)
)


def test_the_gradients_of_random_programs_match_finite_differences():
    checked = 0
    for seed in range(200):
        gradients = Gradients(program := program_from(random.Random(seed)))
        try:
            checked += bool(gradients.graph and gradients.check_graph())
        except AssertionError as error:
            pytest.fail(f"seed {seed}: {error}\n{program!r}")
    assert checked > 100


def test_every_finalist_of_a_random_gradient_matches_its_graph():
    counts = [check_gradients(program_from(random.Random(seed), 4)) for seed in range(5)]
    assert sum(map(bool, counts)) >= 3


def test_finite_differences_notice_a_lost_path(monkeypatch):
    assert Gradients(NORM).check_graph()
    rule = reverse.partial_derivative
    monkeypatch.setattr(
        reverse, "partial_derivative", lambda op, *rest: None if op == "tanh" else rule(op, *rest)
    )
    with pytest.raises(AssertionError, match="the slope is"):
        Gradients(NORM).check_graph()
