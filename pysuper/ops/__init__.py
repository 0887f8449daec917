"""Common operators, written in NumPy. They take traced and plain arrays alike, and the search sees inside."""

from pysuper.ops.block_scaled import (
    dequantize_blocks,
    pack_fp4,
    quantize_mxfp4,
    quantize_mxfp8,
    quantize_nvfp4,
    unpack_fp4,
)
from pysuper.ops.layout import depth_to_space, space_to_depth
from pysuper.ops.quantized import (
    dequantize,
    pack_int4,
    quantize,
    quantize_float8,
    quantized_relu,
    unpack_int4,
)
from pysuper.ops.selection import top_k
from pysuper.ops.transformer import attention, gelu, layer_norm, rms_norm, rope, silu, softmax
from pysuper.ops.windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "attention",
    "avg_pool2d",
    "conv2d",
    "depth_to_space",
    "dequantize",
    "dequantize_blocks",
    "gelu",
    "layer_norm",
    "max_pool2d",
    "pack_fp4",
    "pack_int4",
    "quantize",
    "quantize_float8",
    "quantize_mxfp4",
    "quantize_mxfp8",
    "quantize_nvfp4",
    "quantized_relu",
    "rms_norm",
    "rope",
    "silu",
    "softmax",
    "space_to_depth",
    "top_k",
    "unpack_fp4",
    "unpack_int4",
]
