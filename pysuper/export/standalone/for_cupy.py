"""Call `run` with CuPy arrays. It launches on CuPy's current stream, and does not wait."""

from typing import Any

import cupy
import numpy

from pysuper.export.standalone.launching import (
    _check,
    _check_sizes,
    _launch,
    _returned,
    _sized,
    _sizes,
    _split,
)
from pysuper.export.standalone.loading import _buffers, _prepare, _program
from pysuper.runtime.capture_pool import allocating_on


def _dtype(buffer: dict[str, Any]) -> numpy.dtype:
    if buffer["dtype"] not in numpy.sctypeDict:
        import ml_dtypes  # CuPy's own bfloat16 comes from there

        return numpy.dtype(getattr(ml_dtypes, buffer["dtype"]))
    return numpy.dtype(buffer["dtype"])


def prepare(gpu: int | None = None) -> None:
    """Loads the kernels and constants, as the first call does otherwise. Do it before capturing a graph."""
    gpu = cupy.cuda.Device(gpu).id
    _prepare(gpu, cupy.cuda.get_current_stream(gpu).ptr)


def run(*arguments: Any) -> Any:
    arrays, scalars = _split(arguments)
    for buffer, array in zip(_buffers("input"), arrays, strict=True):
        if not isinstance(array, cupy.ndarray) or array.device != arrays[0].device:
            raise TypeError(f"{buffer['name']} must be a CuPy array, on the same GPU as the others")
    _check_sizes(sizes := _sizes(arrays))
    for buffer, array in zip(_sized("input", sizes), arrays, strict=True):
        strides = [each // array.itemsize for each in array.strides]
        _check(buffer, array.dtype.name, array.shape, strides, array.data.ptr)
    gpu = arrays[0].device.id if arrays else cupy.cuda.Device().id
    stream = cupy.cuda.get_current_stream(gpu).ptr
    with cupy.cuda.Device(gpu), allocating_on(gpu, stream):
        outputs = [_empty(each) for each in _sized("output", sizes)]
        workspace = cupy.cuda.alloc(_program(gpu, stream).plan["workspace_bytes"])
        pointers = [each.data.ptr for each in (*arrays, *outputs)]
        _launch(gpu, stream, pointers, workspace.ptr, sizes, scalars)
    return _returned(arrays, outputs)


def _empty(buffer: dict[str, Any]) -> Any:
    shape, dtype = buffer["shape"], _dtype(buffer)
    if "strides" not in buffer:
        return cupy.empty(shape, dtype)
    strides = [each * dtype.itemsize for each in buffer["strides"]]
    span = dtype.itemsize + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(span), strides)
