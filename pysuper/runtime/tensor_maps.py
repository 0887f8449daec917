"""Has the driver encode a tensor map. Exported modules hold a copy of this file, so it needs only ctypes."""

import ctypes
from collections.abc import Mapping
from typing import Any


def encode_tensor_map(described: Mapping[str, Any], address: int) -> Any:
    """`described` is as in a launch plan. The calling thread must have a CUDA context."""
    shape, strides, box = (described[key][::-1] for key in ("shape", "strides_bytes", "box"))
    longs, ints, room = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5, ctypes.create_string_buffer(256)
    encoded = (ctypes.c_uint64 * 16).from_buffer(room, -ctypes.addressof(room) % 128)
    status = ctypes.CDLL(
        "libcuda.so.1"
    ).cuTensorMapEncodeTiled(
        encoded,
        {1: 0, 2: 1, 4: 2, 8: 4}[strides[0]],  # the unsigned type of that size
        len(shape),
        ctypes.c_void_p(address),
        longs(*shape),
        longs(*strides[1:]),
        ints(*box),
        ints(1, 1, 1, 1, 1),  # no element is skipped
        0,  # nor interleaved
        (0, 32, 64, 128).index(described["swizzle"]),
        2,  # L2 fetches 128 bytes at a time
        0,  # zeros lie outside
    )
    if status:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed ({status}) for {described} at {address:#x}")
    return encoded
