"""How fast the PTX executor runs the project's own kernels, by processor time on one core."""

import os
import time

import numpy as np

import pysuper


def product(x, w):
    return x @ w


def softmax(x):
    grown = np.exp(x - x.max(-1, keepdims=True))
    return grown / grown.sum(-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(1, 2) / 8) @ v


CASES = [
    (product, "a100", [(1024, 1024), (1024, 2048)]),
    (product, "h100", [(1024, 1024), (1024, 2048)]),
    (attention, "a100", [(16, 1024, 64)] * 3),
    (attention, "h100", [(16, 1024, 64)] * 3),
    (softmax, "a100", [(2048, 4096)]),
]


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(
        "| Program | Target | Million warp instructions a second | Tensor GFLOP a second |\n"
        + "| --- " * 4
        + "|"
    )
    for function, target, shapes in CASES:
        inputs = [np.random.default_rng(0).standard_normal(shape).astype(np.float16) for shape in shapes]
        best, seconds = pysuper.superoptimize(function, *inputs, target=target, measure=False), []
        for _ in range(3):
            started = time.process_time()
            _, launches = best.simulate(*inputs)
            seconds.append(time.process_time() - started)
        instructions = sum(each.warp_instructions for each in launches) / min(seconds) / 1e6
        flops = sum(each.tensor_flops for each in launches) / min(seconds) / 1e9
        print(f"| {function.__name__} | {target} | {instructions:.1f} | {flops:.1f} |", flush=True)


if __name__ == "__main__":
    main()
