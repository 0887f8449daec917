"""The configurations that are tried of each program's Triton kernels, given the shapes of its inputs."""

from collections.abc import Callable, Iterator

from triton import cdiv, next_power_of_2

from pysuper.bench.baselines import triton_kernels as kernels
from pysuper.bench.triton_programs import Configuration, Launch
from pysuper.devices import Device

Shape = tuple[int, ...]

GROUP_BYTES = 8 << 20  # of the keys and values of the heads that run together, which L2 is to keep


def squared_relu_layer(x: Shape, w: Shape, bias: Shape) -> Iterator[Configuration]:
    (m, k), n = x, w[0]
    for bm, bn, bk, warps, stages in [
        (128, 128, 32, 4, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 4), (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 3), (128, 256, 32, 8, 4), (64, 128, 64, 4, 4), (128, 64, 64, 4, 4),
    ]:  # fmt: skip
        sizes = {"M": m, "N": n, "K": k, "BM": bm, "BN": bn, "BK": bk}
        yield Configuration(
            [Launch(kernels.squared_relu_layer, cdiv(m, bm) * cdiv(n, bn), warps, stages, sizes)]
        )


def packed_swiglu(x: Shape, w: Shape) -> Iterator[Configuration]:
    (m, k), n = x, w[0] // 2
    for bn, bk, warps, stages in [
        (16, 128, 1, 4), (16, 256, 2, 4), (32, 128, 2, 4), (32, 128, 2, 6), (32, 256, 2, 3), (64, 64, 4, 6),
        (64, 128, 4, 4), (64, 256, 4, 3),
    ]:  # fmt: skip
        sizes = {"M": m, "N": n, "K": k, "BN": bn, "BK": min(bk, k)}
        yield Configuration([Launch(kernels.packed_swiglu, cdiv(n, bn), warps, stages, sizes)])


def residual_layer_norm(x: Shape, *others: Shape) -> Iterator[Configuration]:
    m, d = x
    for bm, warps in [(1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8)]:
        sizes = {"M": m, "D": d, "BM": bm, "BD": next_power_of_2(d)}
        yield Configuration([Launch(kernels.residual_layer_norm, cdiv(m, bm), warps, 1, sizes)])


def log_probabilities(logits: Shape) -> Iterator[Configuration]:
    m, n = logits
    whole = next_power_of_2(n)
    for share, warps in [(1, 16), (1, 32), (2, 16), (4, 16), (4, 32), (8, 8), (8, 16), (8, 32)]:
        yield Configuration([Launch(kernels.log_probabilities, m, warps, 1, {"N": n, "BN": whole // share})])


def masked_self_attention(q: Shape, *others: Shape) -> Iterator[Configuration]:
    heads, n, d = q
    for bm, bn, warps, stages in [
        (64, 64, 4, 2), (64, 64, 4, 3), (64, 128, 4, 3), (64, 32, 4, 4), (32, 64, 2, 3), (128, 64, 4, 3),
        (128, 64, 8, 3), (128, 128, 8, 3),
    ]:  # fmt: skip
        sizes = {"H": heads, "N": n, "D": d, "BM": bm, "BN": bn, "GROUP": _heads_in_group(q)}
        yield Configuration(
            [Launch(kernels.masked_self_attention, heads * cdiv(n, bm), warps, stages, sizes)]
        )


def grouped_decoding(q: Shape, k: Shape, v: Shape) -> Iterator[Configuration]:
    (groups, heads, d), n = q, k[1]
    for span, bn, warps, stages in [
        (128, 64, 4, 3), (128, 128, 4, 1), (256, 64, 2, 3), (256, 64, 4, 4), (256, 128, 4, 3),
        (320, 64, 4, 4), (384, 128, 4, 3), (512, 128, 4, 3),
    ]:  # fmt: skip
        parts = cdiv(n, span)
        sizes = {"H": heads, "N": n, "D": d, "PARTS": parts, "SPAN": span, "BN": bn}
        joining = {"D": d, "PARTS": parts, "BP": next_power_of_2(parts)}
        launches = [
            Launch(kernels.decode_part, groups * parts, warps, stages, sizes),
            Launch(kernels.decode_join, groups * heads, 4, 1, joining),
        ]
        yield Configuration(
            launches, scratch={"means": groups * heads * parts * d, "sizes": groups * heads * parts}
        )


def grouped_linear(x: Shape, w: Shape, ends: Shape) -> Iterator[Configuration]:
    (m, k), (groups, n, _) = x, w
    for bm, bn, bk, warps, stages in [
        (128, 128, 32, 4, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 4), (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 3), (128, 256, 32, 8, 4), (64, 128, 64, 4, 4), (64, 256, 64, 4, 3),
    ]:  # fmt: skip
        sizes = {"G": groups, "N": n, "K": k, "BM": bm, "BN": bn, "BK": bk, "PADDED": next_power_of_2(groups)}
        blocks = (m + groups * (bm - 1)) // bm * cdiv(n, bn)
        yield Configuration([Launch(kernels.grouped_linear, blocks, warps, stages, sizes)])


def squared_relu_layer_tma(x: Shape, w: Shape, bias: Shape, *, device: Device) -> Iterator[Configuration]:
    """Its warps are specialized where the accumulators lie in tensor memory."""
    (m, k), n = x, w[0]
    specializes = ("tcgen05", "float16") in device.architecture.mmas
    for bm, bn, warps, stages, resident in [
        (128, 256, 8, 3, 1), (128, 256, 8, 4, 1), (256, 128, 8, 4, 1), (128, 128, 4, 3, 2),
        (128, 128, 8, 5, 1), (64, 256, 4, 4, 1),
    ]:  # fmt: skip
        blocks = min(device.sms * resident, cdiv(m, bm) * cdiv(n, bn))
        sizes = {
            "M": m,
            "N": n,
            "K": k,
            "BM": bm,
            "BN": bn,
            "BK": 64,
            "GRID": blocks,
            "SPECIALIZES": specializes,
        }
        boxes = {"x": (bm, 64), "w": (bn, 64), "out": (bm, bn // 2)}
        yield Configuration([Launch(kernels.squared_relu_layer_tma, blocks, warps, stages, sizes, boxes)])


def masked_self_attention_tma(q: Shape, *others: Shape, device: Device) -> Iterator[Configuration]:
    heads, n, d = q
    for bm, bn, warps, stages in [
        (64, 64, 4, 2), (64, 64, 4, 3), (64, 128, 4, 2), (128, 64, 8, 3), (128, 128, 8, 2), (128, 128, 8, 3),
    ]:  # fmt: skip
        sizes = {"H": heads, "N": n, "D": d, "BM": bm, "BN": bn, "GROUP": _heads_in_group(q)}
        boxes = {"q": (1, bm, d), "k": (1, bn, d), "v": (1, bn, d), "out": (1, bm, d)}
        blocks = heads * cdiv(n, bm)
        yield Configuration([Launch(kernels.masked_self_attention_tma, blocks, warps, stages, sizes, boxes)])


def _heads_in_group(q: Shape) -> int:
    heads, n, d = q
    return max(1, min(heads, GROUP_BYTES // (2 * 2 * n * d)))


# Further configurations, for the GPUs that have TMA.
WITH_TMA: dict[str, Callable[..., Iterator[Configuration]]] = {
    "squared_relu_layer": squared_relu_layer_tma,
    "masked_self_attention": masked_self_attention_tma,
}
