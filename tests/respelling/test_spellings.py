"""However a program is spelled, its modelled time is near that of its best spelling."""

import numpy as np
import pytest

import pysuper
from tests.respelling.identities import IDENTITIES, respelled
from tests.respelling.programs import PROGRAMS
from tests.respelling.sweep import slow_spellings


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_spelling_is_near_the_best(name):
    first = 10 * list(PROGRAMS).index(name)
    assert not slow_spellings(name, range(first, first + 5), "h100")


def test_the_identities_are_true_and_each_finds_work():
    rng, seen = np.random.default_rng(0), set()
    for number, program in enumerate(PROGRAMS.values()):
        specs = program.specs(small=True)
        arrays = [
            rng.integers(0, 20, x.shape, x.dtype)
            if "int" in x.dtype
            else rng.standard_normal(x.shape, np.float32)
            for x in specs
        ]
        graph = pysuper.trace(program.function, *specs)
        for seed in range(8 * number, 8 * number + 8):
            other, used = respelled(graph, seed)
            assert other.outputs == graph.outputs
            np.testing.assert_allclose(
                other.evaluate(*arrays), graph.evaluate(*arrays), 1e-9, 1e-9, err_msg=used
            )
            seen.update(each.split()[0] for each in used)
    assert seen == set(IDENTITIES)
