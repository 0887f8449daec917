"""A layer of experts with its router, as plain NumPy, for any number of tokens.

A few tokens stream the experts that they choose. Many are grouped, so that each tile shares an expert.
"""

import numpy as np
from ml_dtypes import bfloat16

import pysuper
from pysuper import ops

EXPERTS, CHOSEN, WIDTH, HIDDEN = 8, 2, 256, 256


def expert_layer(x, router, gate_and_up, down):
    logits, chosen = ops.top_k(x @ router.T, CHOSEN)
    gate, up = np.split(np.einsum("td,tkfd->tkf", x, gate_and_up[chosen]), 2, axis=-1)
    results = np.einsum("tkf,tkdf->tkd", ops.silu(gate) * up, down[chosen])
    return x + (results * ops.softmax(logits)[..., None]).sum(1)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shapes = [(EXPERTS, WIDTH), (EXPERTS, 2 * HIDDEN, WIDTH), (EXPERTS, WIDTH, HIDDEN)]
    weights = [(rng.standard_normal(shape) / 16).astype(bfloat16) for shape in shapes]
    tokens = pysuper.spec((pysuper.Dim("tokens", 1, 512), WIDTH), "bfloat16")
    best = pysuper.superoptimize(expert_layer, tokens, *weights, target="h100")
    print(best.report)

    for name, count in [("Decode", 1), ("Prefill", 100)]:
        x = rng.standard_normal((count, WIDTH)).astype(bfloat16)
        y, counters = best.simulate(x, *weights)
        wanted = expert_layer(*(each.astype(np.float64) for each in (x, *weights)))
        error = np.linalg.norm(y - wanted) / np.linalg.norm(wanted)
        print(f"{name}: {len(counters)} launches, relative error {error:.1e}")
