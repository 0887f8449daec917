"""Pools of values for inputs. The interpreter draws from a pool as it reads, so no input is ever built."""

from __future__ import annotations

import functools
import math

import numpy as np

from pysuper.ir.specs import E8M0, FLOAT8, is_float, numpy_dtype
from pysuper.verify.roles import Role
from pysuper.verify.sampling import Source

POOL = 4096
SIGMAS = 4  # where normal values are cut off
TYPICAL_INTEGER = 128


def normal(role: Role, scale: float, mean: float = 0) -> Source:
    return _pool(role, _standard_normal() * scale + mean)


@functools.cache
def _standard_normal() -> np.ndarray:
    values = np.random.default_rng(0).standard_normal(POOL // 2).clip(-SIGMAS, SIGMAS)
    return np.concatenate([values, -values])


def integers(role: Role, limit: float = math.inf) -> Source:
    """Of every size below the limit, and within range if the input is an index. Some are negative."""
    if role.node.dtype == "bool":
        return _pool(role, np.array([False, True]))
    if dim := role.dim:  # near its top, where the fewest terms are masked
        return _pool(role, np.arange(max(dim.low, dim.high - min(dim.high // 4, POOL)), dim.high + 1))
    rng, info = np.random.default_rng(0), np.iinfo(role.node.dtype)
    top = max(1, min(limit if role.limit is None else role.limit, info.max + 1, 2**62))
    sizes = (top + 1.0) ** rng.random(POOL) - 1
    values = np.minimum(sizes.astype(np.int64), int(top) - 1)
    return _pool(role, np.where(rng.random(POOL) < (0.25 if info.min else 0), ~values, values))


def typical(role: Role) -> Source:
    return normal(role, role.scale) if is_float(role.node.dtype) else integers(role, TYPICAL_INTEGER)


def special(role: Role) -> Source:
    """Typical values, of which one in sixteen is infinite or NaN."""
    values = typical(role).values.astype(np.float64)
    values[::16] = np.resize([np.inf, -np.inf, np.nan], POOL // 16)
    return _pool(role, values)


def masked(role: Role) -> Source:
    """Long runs of one value, so that whole tiles and whole rows are masked."""
    values = np.array([-np.inf, -np.inf, 0]) if is_float(role.node.dtype) else np.array([False, True])
    row = next((extent for extent in reversed(role.node.shape) if extent > 1), 1)
    return _pool(role, values, run=-(-row // 3))


def _pool(role: Role, values: np.ndarray, run: int = 1) -> Source:
    values = values.clip(-448, 448) if role.node.dtype == FLOAT8 else values  # past these it has only NaN
    values = np.abs(values) if role.node.dtype == E8M0 else values  # and this below zero
    return Source(values.astype(numpy_dtype(role.node.dtype)), drawn=True, run=run)
