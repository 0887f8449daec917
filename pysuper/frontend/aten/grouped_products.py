"""Products whose groups are given by their ends. Each is the plain gather, which the search may group."""

from pysuper.errors import Error
from pysuper.frontend.aten.rules import converted, rule
from pysuper.frontend.operands import as_traced
from pysuper.frontend.primitives import cast, positions, scalar, scatter
from pysuper.frontend.traced import Traced, numpy
from pysuper.ir.specs import E8M0, dtype_name
from pysuper.ops.operation import Array


def _groups(ends: Array, length: int) -> Traced:
    """Of each position. Past the last end it is out of range, so the result is zero there."""
    is_past = cast(as_traced(ends), "int64") <= positions([length, 1], 0)
    return is_past.sum(-1, dtype="int32")


def _product(a: Traced, b: Traced, ends: Array) -> Traced:
    """The ends divide the rows, the columns or the depth: whichever belongs to the operands that are 2-D."""
    if a.ndim == b.ndim == 3:
        return a @ b
    if b.ndim == 3:
        return numpy.einsum("mk,mkn->mn", a, b[_groups(ends, a.shape[0])])
    if a.ndim == 3:
        return numpy.einsum("nmk,kn->mn", a[_groups(ends, b.shape[1])], b)
    totals = scalar(0, a.type, (ends.shape[0], a.shape[0], b.shape[1]))
    return scatter("add", totals, a.T[:, :, None] * b[:, None], _groups(ends, b.shape[0]))


@rule("_grouped_mm", "transformers.grouped_mm_fallback.default")
def grouped_mm(a: Array, b: Array, offs: Array = None, bias: Array = None, out_dtype: object = None) -> Array:
    if bias is not None:
        raise Error("a bias is not supported, as it is not in PyTorch; add it to the result")
    dtype = dtype_name(out_dtype or a.dtype)
    return _product(as_traced(a, dtype), as_traced(b, dtype), offs)


@rule("transformers.grouped_mm_fallback_backward.default")
def grouped_mm_gradients(x: Array, weight: Array, offs: Array, gradient: Array) -> tuple[Array, Array]:
    x, weight, gradient = map(as_traced, (x, weight, gradient))
    return _product(gradient, weight.mT, offs), _product(x.T, gradient, offs)


@rule("_scaled_grouped_mm.default")
def scaled_grouped_mm(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    offs: Array = None,
    bias: Array = None,
    scale_result: Array = None,
    out_dtype: object = None,
    use_fast_accum: bool = False,
) -> Array:
    """FP8 operands, with a scale for each row of `a` and each column of each matrix of `b`."""
    if b.ndim != 3 or scale_a.dtype.name == E8M0 or bias is not None or scale_result is not None:
        raise Error("only a stack of matrices with float32 scales by row and column is supported")
    a, b, scale_a, scale_b = (as_traced(each, "float32") for each in (a, b, scale_a, scale_b))
    columns = scale_b[:, None] if a.ndim == 3 else scale_b[_groups(offs, a.shape[0])]
    return converted(_product(a, b, offs) * scale_a[..., None] * columns, dtype_name(out_dtype or "bfloat16"))
