"""Has the driver encode tensor maps, which CuPy does not wrap."""

import ctypes
import functools

import cupy
import numpy as np
from cuda.bindings import driver

from pysuper.errors import Error
from pysuper.kernel import TensorMap

_ENCODED = np.dtype([("opaque", np.uint64, 16)])  # CuPy passes a structure of one element by value
_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}  # a copy needs only the size


@functools.lru_cache(maxsize=1024)
def encoded(described: TensorMap, address: int) -> np.ndarray:
    cupy.cuda.Device().use()  # gives this thread a context
    itemsize, *strides = reversed(described.strides_bytes)
    swizzle = f"{described.swizzle}B" if described.swizzle else "NONE"
    status, tensor_map = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_TYPES[itemsize]}"),
        len(described.shape),
        address,
        [driver.cuuint64_t(each) for each in reversed(described.shape)],
        [driver.cuuint64_t(each) for each in [*strides, 0]],  # never empty, even with one dimension
        [driver.cuuint32_t(each) for each in reversed(described.box)],
        [driver.cuuint32_t(1) for _ in described.box],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise Error(f"the driver refused {described} at {address:#x}: {status.name}")
    return np.frombuffer(ctypes.string_at(tensor_map.getPtr(), _ENCODED.itemsize), _ENCODED)
