"""`torch._scaled_mm` and `torch.nn.functional.scaled_mm`: products of scaled FP8 and FP4 operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pysuper import ops
from pysuper.errors import Error
from pysuper.frontend.aten.rules import converted, rule
from pysuper.frontend.extents import surely
from pysuper.frontend.operands import as_traced
from pysuper.ir.specs import E8M0, FLOAT8, dtype_name
from pysuper.ops.block_scaled import MX_BLOCK, NV_BLOCK
from pysuper.ops.operation import Array

TILE = 128  # the rows of a swizzled tile of scales, and the side of a block that a float32 scale covers
TENSOR_WISE, ROW_WISE = 0, 1  # of torch's ScalingType
BLOCKS_OF_RECIPE = {2: NV_BLOCK, 3: MX_BLOCK}
BLOCKS_OF_DTYPE = {FLOAT8: NV_BLOCK, E8M0: MX_BLOCK}


@rule("view.dtype")
def view_as(x: Array, dtype: Any) -> Array:
    return as_traced(x).view(dtype_name(dtype))


@rule("_scaled_mm.default")
def scaled_mm(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array = None,
    scale_result: Array = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Array:
    """The scales' dtype and shapes say how they are laid out."""
    if scale_result is not None:
        raise Error("scale_result is not supported")
    rows, columns = _rows(a), _rows(b.T)
    if block := BLOCKS_OF_DTYPE.get(scale_a.dtype.name):
        rows, columns = (
            _scaled(x, _unswizzled(scales, x, block), block)
            for x, scales in [(rows, scale_a), (columns, scale_b)]
        )
        product = rows @ columns.T
    elif scale_a.ndim < 2 or (
        surely(scale_a.shape[1] == 1) and _covers(scale_a, rows) and _covers(scale_b.T, columns)
    ):
        product = rows @ columns.T * scale_a * scale_b
    else:
        product = _scaled_by_tiles(rows, scale_a) @ _scaled_by_tiles(columns, scale_b.T).T
    return _finished(product, bias, out_dtype or a.dtype)


@rule("_scaled_mm_v2.default")
def scaled_mm_by_recipes(
    a: Array,
    b: Array,
    scale_a: Sequence[Array],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[Array],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Array,
    out_dtype: Any,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Array:
    if list(contraction_dim) not in ([], [1, 0]):
        raise Error(f"contraction_dim {contraction_dim} is not supported")
    rows, of_rows = _by_recipes(_rows(a), scale_a, recipe_a, swizzle_a)
    columns, of_columns = _by_recipes(_rows(b.T), scale_b, recipe_b, swizzle_b)
    product = rows @ columns.T
    for factor in [*of_rows, *(each.T for each in of_columns)]:
        product = product * factor
    return _finished(product, bias, out_dtype or a.dtype)


def _by_recipes(
    x: Array, scales: Sequence[Array], recipes: Sequence[int], swizzles: Sequence[int]
) -> tuple[Array, list[Array]]:
    """The operand with its blocks' scales, and the columns of scales that may wait for the product."""
    later = []
    for at, (scale, recipe) in enumerate(zip(scales, recipes, strict=True)):
        if recipe in (TENSOR_WISE, ROW_WISE):
            later.append(scale.reshape(-1, 1))
        elif block := BLOCKS_OF_RECIPE.get(recipe):
            is_swizzled = at < len(swizzles) and swizzles[at]
            x = _scaled(x, _unswizzled(scale, x, block) if is_swizzled else scale.reshape(len(x), -1), block)
        else:
            raise Error("blocks of 128 are supported only in torch._scaled_mm")
    return x, later


def _rows(x: Array) -> Array:
    x = as_traced(x)
    return (ops.unpack_fp4(x) if x.dtype == np.uint8 else x).astype(np.float32)


def _covers(scales: Array, x: Array) -> bool:
    """Whether there is one for each row, or one for all."""
    return surely(scales.shape[0] == x.shape[0]) or surely(scales.shape[0] == 1)


def _unswizzled(scales: Array, x: Array, block: int) -> Array:
    """In memory, each tile of 128 rows by 4 is 32 lines, with the scales of 4 rows that are 32 apart."""
    down, across = -(-x.shape[0] // TILE), -(-x.shape[1] // (4 * block))
    tiles = scales.reshape(down, across, 32, 4, 4).transpose(0, 3, 2, 1, 4)
    return tiles.reshape(down * TILE, 4 * across)[: x.shape[0]]


def _scaled(x: Array, scales: Array, block: int) -> Array:
    return x * np.repeat(scales.astype(np.float32), block, 1)[:, : x.shape[1]]


def _scaled_by_tiles(x: Array, scales: Array) -> Array:
    return _scaled(x, scales if _covers(scales, x) else np.repeat(scales, TILE, 0)[: x.shape[0]], TILE)


def _finished(product: Array, bias: Array, dtype: Any) -> Array:
    return converted(product if bias is None else product + bias, dtype_name(dtype))
