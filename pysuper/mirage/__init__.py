"""Mirage's Python API, on top of `builder`: graphs that can be called, and the module-level names."""

from pysuper.builder.dtypes import (
    bfloat16,
    convert_dtype_to_torch_type,
    convert_torch_type_to_dtype,
    dtype,
    float8,
    float8_e4m3,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from pysuper.builder.kernels import InputNotFoundError
from pysuper.builder.tensors import DTensor, STensor
from pysuper.builder.threadblock import TBGraph, new_threadblock_graph
from pysuper.mirage.functions import (
    generate_cuda_program,
    generate_nki_program,
    generate_triton_program,
    get_shared_memory_capacity,
    search,
)
from pysuper.mirage.graph import KNGraph, new_kernel_graph
from pysuper.mirage.settings import bypass_compile_errors, global_config, graph_dataset, set_gpu_device_id

CyKNGraph, CyTBGraph = KNGraph, TBGraph  # a graph is its own `cygraph`

__all__ = [
    "CyKNGraph",
    "CyTBGraph",
    "DTensor",
    "InputNotFoundError",
    "KNGraph",
    "STensor",
    "TBGraph",
    "bfloat16",
    "bypass_compile_errors",
    "convert_dtype_to_torch_type",
    "convert_torch_type_to_dtype",
    "dtype",
    "float8",
    "float8_e4m3",
    "float16",
    "float32",
    "float64",
    "generate_cuda_program",
    "generate_nki_program",
    "generate_triton_program",
    "get_shared_memory_capacity",
    "global_config",
    "graph_dataset",
    "int8",
    "int16",
    "int32",
    "int64",
    "new_kernel_graph",
    "new_threadblock_graph",
    "search",
    "set_gpu_device_id",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
