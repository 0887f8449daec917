"""The gradients of a random program: by each float input, for random gradients of its float results.

The differentiated graph is held to finite differences of the program in NumPy, and the kernels to that graph.
"""

import numpy as np

import pysuper
from pysuper.ir import reference
from pysuper.ir.specs import is_float, numpy_dtype
from tests.random.oracle import check_finalists, noise_of, run_in_numpy, shaken
from tests.random.programs import widened

STEP = 1e-6
# Rounding passes a gradient through, though no small step moves its result.
ROUNDINGS = ("round_f16", "round_bf16", "round_f32")
EXACT = ("select", "neg", "abs", "max", "min", "floor", "ceil", "trunc", "rint", "stored")


class Gradients:
    def __init__(self, program):
        self.program, self.arrays = program, [each.array() for each in program.inputs]
        self.by = tuple(number for number, each in enumerate(program.inputs) if is_float(each.dtype))
        forward = pysuper.trace(program.function(), *self.arrays)
        self.rounds = any(forward.kn.node(id).op in ROUNDINGS for id in range(len(forward.kn)))
        rng = np.random.default_rng(0)
        floats = [each for each in forward.outputs if is_float(each.dtype)]
        self.seeds = [np.array(rng.normal(size=each.shape), numpy_dtype(each.dtype)) for each in floats]
        is_finite = all(np.isfinite(each).all() for each in run_in_numpy(program, self.arrays))
        self.graph = None
        if self.by and self.seeds and is_finite:
            function = pysuper.vjp(program.function(), self.by, outputs=len(self.seeds))
            self.graph = pysuper.trace(function, *self.arrays, *self.seeds)

    def evaluate(self, noise=0, seed=0):
        rng = np.random.default_rng(seed)

        def maps(op):
            exact = reference.function_of(op)
            return exact if op in EXACT else lambda *args: shaken(np.asarray(exact(*args)), noise, rng)

        arrays = [shaken(widened(each), noise, rng) for each in (*self.arrays, *self.seeds)]
        return [shaken(each, noise, rng) for each in reference.evaluate(self.graph.kn, arrays, maps)]

    def check_graph(self):
        """Along a random direction. Returns False, and checks nothing, at a kink or a step."""
        rng = np.random.default_rng(1)
        directions = {number: rng.normal(size=self.arrays[number].shape) for number in self.by}

        def loss(distance):
            arrays = [
                widened(x) + distance * directions[at] if at in directions else x
                for at, x in enumerate(self.arrays)
            ]
            results = [each for each in run_in_numpy(self.program, arrays) if each.dtype.kind == "f"]
            return sum(np.sum(each * widened(seed)) for each, seed in zip(results, self.seeds, strict=True))

        here = loss(0)
        left, right = (here - loss(-STEP)) / STEP, (loss(STEP) - here) / STEP
        tolerance = 1e-3 * (1 + min(abs(left), abs(right)))
        if self.rounds or not abs(left - right) < tolerance:
            return False
        slope = sum(np.sum(each * directions[at]) for at, each in zip(self.by, self.evaluate(), strict=True))
        assert abs(slope - (left + right) / 2) < tolerance, f"the slope is {right}, not {slope}"
        return True

    def check_kernels(self, target="a100"):
        names = [f"by {self.program.inputs[number].name}" for number in self.by]
        arrays = [*self.arrays, *self.seeds]
        return check_finalists(self.graph, arrays, names, self.evaluate, noise_of(self.program), target)


def check_gradients(program, target="a100"):
    """Returns how many candidates it checked, which is none if the program has no gradient."""
    gradients = Gradients(program)
    if not gradients.graph:
        return 0
    gradients.check_graph()
    return gradients.check_kernels(target)
