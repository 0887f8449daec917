"""A norm and a projection. The search moves the division past the product, which leaves one kernel.

python examples/rmsnorm_matmul.py
"""

import numpy as np

import pysuper


def rmsnorm_matmul(x, gain, w):
    mean_square = np.mean(x * x, axis=-1, keepdims=True)
    return (x / np.sqrt(mean_square + 1e-6) * gain) @ w


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, gain, w = (rng.normal(size=shape).astype(np.float16) for shape in [(16, 512), (512,), (512, 1024)])

    best = pysuper.superoptimize(rmsnorm_matmul, x, gain, w)
    print(best.report)

    y, _ = best.simulate(x, gain, w)  # on a GPU: y = best(x, gain, w)
    exact = rmsnorm_matmul(*(each.astype(np.float64) for each in (x, gain, w)))
    print(f"\nRelative error: {np.linalg.norm(y - exact) / np.linalg.norm(exact):.1e}")
