"""Small NumPy programs that between them reach every path of the generator."""

import numpy as np
from codegen.blocks import integers, normal
from numpy.lib.stride_tricks import sliding_window_view

PROGRAMS = {}


def program(*inputs, **options):
    def register(function):
        PROGRAMS[function.__name__] = (function, inputs, options)
        return function

    return register


def half(*shape, scale=1.0, seed=0):
    return normal(shape, "float16", scale, seed)


def brain(*shape, scale=1.0, seed=0):
    return normal(shape, "bfloat16", scale, seed)


def single(*shape, scale=1.0, seed=0):
    return normal(shape, "float32", scale, seed)


def weights(logits):
    grown = np.exp(logits - logits.max(-1, keepdims=True))
    return grown / grown.sum(-1, keepdims=True)


def windows(image, size, axes, stride=1):
    padding = [(size // 2,) * 2 if axis in axes else (0, 0) for axis in range(image.ndim)]
    kept = [slice(None, None, stride if axis in axes else 1) for axis in range(image.ndim)]
    return sliding_window_view(np.pad(image, padding), (size,) * len(axes), axes)[*kept]


@program(half(72, 200), half(200, 88), half(88))
def dense_layer(x, w, bias):
    return np.tanh(x @ w / 16 + bias)


@program(brain(5, 333), brain(77, 333))
def unaligned_rows(x, w):
    return x @ w.T


@program(half(96, 40).T, half(3, 96, 50)[:, :, 1:49])
def strided_operands(x, w):
    return x @ w


@program(brain(6, 384), brain(384), brain(40, 384), brain(40, 384, seed=1))
def normed_gate(x, gain, a, b):
    scaled = x * gain / np.sqrt((x * x).mean(-1, keepdims=True))
    return np.maximum(scaled @ a.T, 0) * (scaled @ b.T)


@program(single(37, 70), single(70, 52))
def single_product(x, w):
    return x @ w


@program(single(40, 72), single(72, 24), single(24, 56), allow_tf32=True)
def tf32_chain(x, a, b):
    return np.abs(x @ a) @ b


@program(integers((24, 160), "int8"), integers((160, 56), "int8"), integers(56, "int32"))
def integer_product(x, w, bias):
    return (x.astype(np.int32) @ w.astype(np.int32) + bias) >> 3


@program(half(9, 256), integers((48, 256), "int8"), half(48, 4, scale=0.01))
def grouped_scales(x, w, scale):
    return x @ (w.astype(x.dtype) * np.repeat(scale, 64, axis=1)).T


@program(brain(16, 128), integers((128, 64), "uint8", 0, 256), brain(128, 1, scale=0.1))
def nibble_weights(x, w, scale):
    return x @ (((w & 15).astype(x.dtype) - 8) * scale)


@program(half(2, 100, 80), half(2, 150, 80, scale=0.3), half(2, 150, 48))
def banded_attention(q, k, v):
    gap = np.arange(150, like=q) - np.arange(100, like=q)[:, None]
    return weights(np.where((gap <= 20) & (gap > -50), q @ k.swapaxes(1, 2) / 3, -np.inf)) @ v


@program(brain(6, 1, 96), brain(2, 300, 96, scale=0.2), brain(2, 300, 96, seed=1))
def grouped_decoding(q, k, v):
    return weights(8 * np.tanh(q @ np.repeat(k, 3, 0).swapaxes(1, 2) / 8)) @ np.repeat(v, 3, 0)


@program(half(50, 32), half(170, 32), half(170, 8))
def kernel_regression(x, centres, y):
    distances = (x * x).sum(-1)[:, None] + (centres * centres).sum(-1) - 2 * (x @ centres.T)
    return np.exp(distances / -32) @ y


@program(half(20, 64), half(300, 64, scale=0.2), integers(20, "int64", -300, 300))
def log_loss(h, w, label):
    logits = h @ w.T
    top = logits.max(-1)
    return np.log(np.exp(logits - top[:, None]).sum(-1)) + top - (h * w[label]).sum(-1)


@program(half(90, 64), integers(44, "int32", 0, 90), half(64, 40))
def gathered_rows(table, rows, w):
    return table[rows] @ w


@program(half(40, 64), half(90, 48), integers(64, "int32", 0, 90))
def gathered_depth(x, table, rows):
    return x @ table[rows]


@program(single(13, 700, scale=9))
def row_weights(x):
    return weights(x)


@program(brain(30, 9, 40))
def several_statistics(x):
    return x.var(0), np.abs(x).max((0, 2)), x.min()


@program(half(7, 6, 96), half(7, 1, 48))
def interleaved_rotation(x, angle):
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], np.cos(angle), np.sin(angle)
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


@program(half(70, 90), half(90, 70, seed=1), integers((70, 90), "uint8", 0, 2).astype(bool))
def transposed_choice(x, y, keep):
    return np.where(keep, x, y.T)


@program(integers((19, 130), "int16", -999, 999), integers(130, "uint8", 1, 200))
def integer_statistics(x, y):
    return (x // y).max(1), (x % y > 9).sum(0)


@program(half(2, 32, 10, 24), half(24, 32, 3, 3, scale=0.1))
def planar_convolution(x, w):
    return np.einsum("nchwij,ocij->nohw", windows(x, 3, (2, 3)), w)


@program(brain(2, 13, 18, 16), brain(3, 3, 16, 24, scale=0.1))
def strided_pixel_convolution(x, w):
    return np.einsum("nhwcij,ijco->nhwo", windows(x, 3, (1, 2), stride=2), w)


@program(single(5, 14, 27), single(12, 5, 5, 5))
def single_convolution(x, w):
    return np.einsum("chwij,ocij->ohw", windows(x, 5, (1, 2)), w)


@program(half(6, 20, 32), half(6, 3, 3))
def depthwise_and_pooled(x, w):
    near = windows(x, 3, (1, 2))
    return (near * w[:, None, None]).sum((3, 4)), near[:, ::2, ::2].max((3, 4))


@program(half(12, 10, 16))
def pixel_shuffle(x):
    return x.reshape(3, 2, 2, 10, 16).transpose(0, 3, 1, 4, 2).reshape(3, 20, 32)
