"""Finds each convolution with its bias and ReLU, and hands them to a kernel written in CUDA."""

import json
from pathlib import Path

import numpy as np

import pysuper
from pysuper import ops

KERNEL = """
extern "C" __global__ void {symbol}(const float *x, const float *w, const float *bias, float *y) {{
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x, row = pixel / {width}, column = pixel % {width};
  if (row >= {height}) return;
  float sums[{outputs}] = {{}};
  for (int tap = 0; tap < {inputs} * 9; ++tap) {{
    const unsigned i = row + tap / 3 % 3 - 1, j = column + tap % 3 - 1;
    const float value = i < {height} && j < {width} ? x[(tap / 9 * {height} + i) * {width} + j] : 0;
    for (int o = 0; o < {outputs}; ++o) sums[o] += value * w[o * {inputs} * 9 + tap];
  }}
  for (int o = 0; o < {outputs}; ++o) y[o * {height} * {width} + pixel] = fmaxf(sums[o] + bias[o], 0);
}}
"""


def conv_bias_relu(x, w, bias):
    return np.maximum(ops.conv2d(x, w, padding=1) + bias[:, None, None], 0)


def network(x, w1, b1, w2, b2):
    return conv_bias_relu(conv_bias_relu(x, w1, b1), w2, b2)


def generate(symbol, definition):
    """A code generator: it writes a kernel for the shapes of one match."""
    x, w, _ = definition.inputs.values()
    (outputs, inputs, _, _), (height, width) = w.shape, x.shape[2:]
    source = KERNEL.format(symbol=symbol, inputs=inputs, outputs=outputs, height=height, width=width)
    return pysuper.CudaKernel(source, blocks=-(-height * width // 128), threads=128)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shapes = [(1, 3, 224, 224), (16, 3, 3, 3), (16,), (16, 16, 3, 3), (16,)]
    arrays = [rng.standard_normal(shape, np.float32) / 4 for shape in shapes]

    graph = pysuper.merge_composite(pysuper.trace(network, *arrays), {"mine.conv_bias_relu": conv_bias_relu})
    print(f"{len(graph.composites)} composites")
    graph = pysuper.bind_composite(
        graph, "mine.conv_bias_relu", compiler="mine", symbol="conv_bias_relu_{n}", generate=generate
    )
    best = pysuper.superoptimize(graph)

    best.export("kernels", "network")
    for launch in json.loads(Path("kernels/network.json").read_text())["launches"]:
        print(launch["entry"], "covers", ", ".join(each["name"] for each in launch["operators"]))
    got, _ = best.simulate(*arrays)  # with a GPU: best(*arrays)
    wanted = graph.evaluate(*arrays)
    print(f"Relative error: {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.1e}")
