"""Image layouts, and moves between channels and positions. Each is one view."""

import numpy as np

from pysuper.ops.operation import Array, one_of, operation

# Where (channel, row in the block, column in the block) lie among the factors of the deep channel axis.
FACTORS = {"DCR": "ijc", "CRD": "cij"}


def channels_first(x: Array, layout: str) -> Array:
    one_of("layout", layout, ["NCHW", "NHWC"])
    if x.ndim != 4:
        raise ValueError(f"expected an array of rank 4, in {layout}, not shape {x.shape}")
    return x if layout == "NCHW" else np.moveaxis(x, 3, 1)


def in_layout(x: Array, layout: str) -> Array:
    return x if layout == "NCHW" else np.moveaxis(x, 1, 3)


@operation
def depth_to_space(x: Array, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Array:
    """Spreads each pixel's channels over a square block of pixels.

    In mode "DCR" (TensorFlow's) the place in the block varies slowest along the channels, and in "CRD"
    (PyTorch's `pixel_shuffle`) fastest.
    """
    x, factors = channels_first(x, layout), _factors(block_size, mode)
    n, depth, h, w = x.shape
    if depth % block_size**2:
        raise ValueError(f"{depth} channels do not fill blocks of {block_size} x {block_size}")
    c = depth // block_size**2
    cells = x.reshape(n, *(c if each == "c" else block_size for each in factors), h, w)
    moved = _transposed(cells, f"n{factors}hw", "nchiwj")
    return in_layout(moved.reshape(n, c, h * block_size, w * block_size), layout)


@operation
def space_to_depth(x: Array, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Array:
    """The inverse of `depth_to_space`."""
    x, factors = channels_first(x, layout), _factors(block_size, mode)
    n, c, height, width = x.shape
    if height % block_size or width % block_size:
        raise ValueError(f"{height} x {width} pixels do not fill blocks of {block_size} x {block_size}")
    h, w = height // block_size, width // block_size
    moved = _transposed(x.reshape(n, c, h, block_size, w, block_size), "nchiwj", f"n{factors}hw")
    return in_layout(moved.reshape(n, c * block_size**2, h, w), layout)


def _factors(block_size: int, mode: str) -> str:
    if not isinstance(block_size, int | np.integer) or block_size < 1:
        raise ValueError(f"block_size must be a positive integer, not {block_size!r}")
    return FACTORS[one_of("mode", mode, FACTORS)]


def _transposed(x: Array, before: str, after: str) -> Array:
    return x.transpose([before.index(each) for each in after])
