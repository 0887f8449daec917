"""Independent parts of a program share launches."""

from dataclasses import replace

import numpy as np
import pytest

import pysuper
from pysuper import verify
from pysuper.driver import Options, side_by_side
from pysuper.driver.run import start_search

SHAPES = [(8, 64), (64,), (3, 5, 7), (300, 40), (1,)] * 2


def step(rate, *arrays):
    weights, gradients, counts = arrays[::3], arrays[1::3], arrays[2::3]
    for weight, gradient, count in zip(weights, gradients, counts, strict=True):
        count += 1
        weight -= np.sqrt(rate) * gradient / count
    return *weights, *counts


def arrays():
    rng = np.random.default_rng(0)
    return [rng.uniform(1, 2, each).astype(np.float32) for shape in SHAPES for each in (shape, shape, ())]


def test_many_tensors_are_updated_in_place_by_a_few_launches(monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_BUFFERS", 28)
    examples = [x if at % 3 == 1 else pysuper.in_place(x) for at, x in enumerate(arrays())]
    best = pysuper.superoptimize(step, pysuper.scalar(), *examples, measure=False, cache=False)
    assert len(best.report.launches) <= 3 and not best.report.rejections
    assert side_by_side.SHARING in best.report.steps
    best.simulate(0.25, *(got := arrays()))
    step(0.25, *(wanted := arrays()))
    for each, reference in zip(got, wanted, strict=True):
        np.testing.assert_allclose(each, reference, rtol=1e-6)


def test_outputs_that_share_an_array_or_a_sum_are_one_part():
    def count(function):
        return len(side_by_side.independent_parts(pysuper.trace(function, *[np.ones(4, np.float32)] * 20)))

    assert count(lambda *x: tuple(each * 2 for each in x)) == 20
    assert count(lambda *x: tuple(each * x[at % 2] for at, each in enumerate(x))) == 2
    assert count(lambda *x: tuple(each / x[0].sum() for each in x)) == 0


def with_programs_swapped(stage):
    first, second, *rest = stage.launches[0].programs
    return replace(stage, launches=(replace(stage.launches[0], programs=(second, first, *rest)),))


def with_a_member_twice(stage):
    return replace(stage, members=(stage.members[0], *stage.members[:-1]))


def without_a_member(stage):
    return replace(stage, members=stage.members[:-1])


@pytest.mark.parametrize("damage", [with_programs_swapped, with_a_member_twice, without_a_member])
def test_a_damaged_shared_launch_is_rejected(damage):
    graph = pysuper.trace(lambda *x: tuple(each * 2 for each in x), *[np.ones(4, np.float32)] * 20)
    (step,) = start_search(graph, Options.from_user("a100", measure=False)).best().steps
    assert verify.check_members(step.stage, [None] * 20).elements == 80
    with pytest.raises(verify.Rejected, match="shared launch"):
        verify.check_members(damage(step.stage), [None] * 20)
