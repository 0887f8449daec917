"""However a program is spelled, its modelled time is near that of its best spelling."""

import itertools
import random

import numpy as np
import pytest

import pysuper
from tests.respelling.identities import IDENTITIES, with_one
from tests.respelling.programs import PROGRAMS
from tests.respelling.sweep import slow_spellings


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_spelling_is_near_the_best(name):
    assert not slow_spellings(name, range(5), "h100")


@pytest.mark.parametrize("identity", IDENTITIES)
def test_an_identity_finds_work_and_is_true(identity):
    rng = np.random.default_rng(0)
    graphs = (pysuper.trace(each.function, *each.specs(small=True)) for each in reversed(PROGRAMS.values()))
    changes = ((graph, with_one(graph, IDENTITIES[identity], random.Random(0))) for graph in graphs)
    found = list(itertools.islice(((graph, change[0]) for graph, change in changes if change), 3))
    assert found
    for graph, other in found:
        arrays = [
            rng.integers(0, 20, x.shape, x.dtype)
            if "int" in x.dtype
            else rng.standard_normal(x.shape, np.float32)
            for x in graph.inputs.values()
        ]
        assert other.outputs == graph.outputs
        np.testing.assert_allclose(other.evaluate(*arrays), graph.evaluate(*arrays), 1e-9, 1e-9)
