"""Arrays to check and time kernels on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper.arrays import Spec, is_float, numpy_dtype, to_host
from pysuper.records import Buffer
from pysuper.runtime import memory

POOL = 262_139  # distinct values in a drawn array; a prime, so that no tile sees them repeat in step


def values_of(examples: Sequence[Any], count: int) -> list[np.ndarray | None]:
    """Each of `count` inputs' example in host memory, where it has values worth testing on."""
    arrays = [None if isinstance(each, Spec) else to_host(each) for each in examples]
    return [each if each is not None and _varies(each) else None for each in arrays] or [None] * count


def _varies(array: np.ndarray) -> bool:
    """An array of zeros or ones, passed only for its shape, would hide wrong indices."""
    spread = array.flat[:: max(1, array.size // 1021)]
    return array.size <= 1 or bool(np.any(spread != spread[0]))


def filled(buffers: Sequence[Buffer], values: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """An array for each buffer: its values where they are given, and random ones elsewhere."""
    return [
        draw(buffer, seed) if given is None else memory.placed(buffer, given)
        for seed, (buffer, given) in enumerate(zip(buffers, values, strict=True))
    ]


def draw(buffer: Buffer, seed: int, *, positive: bool = False) -> np.ndarray:
    rng, dtype = np.random.default_rng(seed), numpy_dtype(buffer.dtype)
    before, nbytes = memory.extent(buffer)
    count = min(POOL, nbytes // dtype.itemsize)
    pool: np.ndarray
    if not is_float(buffer.dtype):
        pool = rng.integers(0, 2 if dtype.kind == "b" else 100, count)
    elif positive:
        pool = rng.uniform(0.5, 1.5, count)
    else:
        depth = max(*buffer.shape[-2:], 1) if len(buffer.shape) > 1 else 1
        pool = rng.standard_normal(count) * depth**-0.25  # so that a product of two matrices is near 1
    storage = memory.poisoned_bytes(nbytes, buffer.alignment - before)
    pattern = pool.astype(dtype).view(np.uint8)
    for start in range(0, nbytes, max(pattern.size, 1)):
        storage[start : start + pattern.size] = pattern[: nbytes - start]
    return memory.view(buffer, storage)
