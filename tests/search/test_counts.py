"""The model predicts what the executor counts, on programs at their full sizes."""

import numpy as np
import pytest
from search.proposing import weights

import pysuper
from benchmarks.predicted_counts import FIELDS, HELD_OUT, STUDIED, predicted_and_counted, ratios_of
from pysuper.bench.programs import BENCHMARKS
from pysuper.devices import DEVICES
from pysuper.driver._search import Search
from pysuper.ir.specs import numpy_dtype

PROGRAMS = STUDIED | HELD_OUT
TOLERANCES = {"tensor_flops": 0.03, "shared_bytes": 0.1, "warp_instructions": 0.3}


def ratios(program, target):
    return ratios_of(*predicted_and_counted(program, DEVICES[target]))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_predicted_counts_are_within_15_per_cent(name):
    assert ratios(BENCHMARKS[name], "a100") == pytest.approx(dict.fromkeys(FIELDS, 1), rel=0.15)


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "h100") for name in PROGRAMS] + [(name, "a100") for name in PROGRAMS if name not in BENCHMARKS],
)
def test_they_are_near_on_hopper_and_on_programs_that_the_model_was_not_made_for(name, target):
    near = {field: pytest.approx(1, rel=TOLERANCES.get(field, 0.25)) for field in FIELDS}
    assert ratios(PROGRAMS[name], target) == near


def test_the_partial_results_of_split_k_are_combined_in_one_round_trip():
    """A last loop's loads wait for the reductions before it, so a model that overlaps them picks a loop."""
    specs = [pysuper.spec(shape, "float16") for shape in [(64, 128), (32768, 128), (32768, 128)]]
    best = pysuper.superoptimize(lambda q, k, v: weights(q @ k.T) @ v, *specs, target="h100", measure=False)
    _, (_, combining) = best.simulate(*[np.zeros(each.shape, numpy_dtype(each.dtype)) for each in specs])
    assert combining.round_trips == 1


@pytest.mark.parametrize(
    ("step", "dtype", "pipe", "instructions"),
    [
        (lambda x: x ^ x >> 3, "int32", "integer", 2),
        (lambda x: np.where(x < 1, 2, x), "float32", "integer", 2),
        (lambda x: x.astype(np.float32).view(np.int32), "int32", "special", 1),
    ],
)
def test_an_operator_is_counted_on_its_own_pipe(step, dtype, pipe, instructions):
    def repeated(x):
        for _ in range(16):
            x = step(x)
        return x

    device, elements = DEVICES["a100"], 2**26
    graph = pysuper.trace(repeated, pysuper.spec((elements,), dtype))
    (launch,) = Search(graph.kn, device).best().steps[0].stage.launches
    lanes = {"integer": 64, "special": 16}[pipe]
    least = 16 * instructions * elements / (lanes * device.sms * device.clock_mhz)
    assert launch.pipes[pipe] == pytest.approx(least, rel=0.05)
    assert launch.pipes["float32"] == 0
