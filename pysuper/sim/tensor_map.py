"""The descriptor that a TMA copy takes, checked as cuTensorMapEncodeTiled checks it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
from numpy.typing import DTypeLike

from pysuper.errors import Error

_MOST_AXES = 5
_LAYOUT = struct.Struct("<Q5Q5I5I4sII28s")  # of src/sim/tensor_map.h


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A view of `array` that is copied a `box` at a time. The innermost axis comes last."""

    array: np.ndarray
    dtype: DTypeLike
    shape: Sequence[int]
    strides_bytes: Sequence[int]
    box: Sequence[int]
    swizzle: int = 0  # bytes

    def __post_init__(self) -> None:
        _require(isinstance(self.array, np.ndarray), "it needs a NumPy array")
        size = self._element().itemsize
        rank = len(self.shape)
        _require(1 <= rank <= _MOST_AXES, f"it has {rank} axes, but may have 1 to {_MOST_AXES}")
        _require(len(self.strides_bytes) == len(self.box) == rank, "shape, strides and box differ in length")
        _require(all(0 < each < 2**32 for each in self.shape), f"shape {self.shape} is empty or too large")
        _require(all(0 < each <= 256 for each in self.box), f"box {self.box} is not 1 to 256 on each axis")
        _require(math.prod(self.box) * size <= 2**18, f"box {self.box} is larger than shared memory")
        *outer, inner = self.strides_bytes
        _require(inner == size, f"its innermost stride is {inner} bytes, not one element")
        _require(
            all(0 <= each < 2**40 and each % 16 == 0 for each in outer),
            f"strides {outer} are not multiples of 16 bytes",
        )
        _require(self.array.ctypes.data % 16 == 0, "its array does not start at a multiple of 16 bytes")
        _require(self.swizzle in (0, 32, 64, 128), f"swizzle is {self.swizzle}, not 0, 32, 64 or 128")
        row = self.box[-1] * size
        _require(row % 16 == 0, f"a row of its box has {row} bytes, not a multiple of 16")
        _require(
            self.swizzle in (0, row), f"a row of its box has {row} bytes, but its swizzle {self.swizzle}"
        )

    def encode(self) -> bytes:
        """Its 128 bytes, with the array's address left zero."""
        axes = [
            int(value)
            for values in (self.strides_bytes, self.shape, self.box)
            for value in [*reversed(values), *[0] * (_MOST_AXES - len(values))]
        ]
        return _LAYOUT.pack(
            0, *axes, b"TMAP", len(self.shape), self.swizzle, _ptx_type(self._element()).encode()
        )

    def _element(self) -> np.dtype:
        try:
            return np.dtype(self.dtype)
        except TypeError as error:
            raise Error(f"TensorMap: {self.dtype!r} is not a dtype") from error


def _ptx_type(dtype: np.dtype) -> str:
    family = "bf" if dtype.name == "bfloat16" else {"f": "f", "i": "s"}.get(dtype.kind, "u")
    family = (
        "u" if dtype.name.startswith(("float8", "float4")) else family
    )  # a tensor map moves them as bytes
    return f"{family}{8 * dtype.itemsize}"


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Error(f"TensorMap: {problem}")
