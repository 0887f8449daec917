"""Triton kernels for the executor's tests. Triton picks every address, layout and descriptor in them."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def matmul(
    a, b, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), out.dtype.element_ty)
    for start in range(0, k, K):
        across, down = start + tl.arange(0, K)[None, :], start + tl.arange(0, K)[:, None]
        left = a + (across * m + rows if A_TRANSPOSED else rows * k + across)
        right = b + (columns * k + down if B_TRANSPOSED else down * n + columns)
        x = tl.load(left, (rows < m) & (across < k), 0.0)
        y = tl.load(right, (columns < n) & (down < k), 0.0)
        total = tl.dot(x, y, total, out_dtype=out.dtype.element_ty)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def tiled_matmul(a, b, out, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    out.store([row, column], total.to(out.dtype))


@triton.jit
def tiled_sum(x, out, M: tl.constexpr):
    out.atomic_add([0, 0], x.load([tl.program_id(0) * M, 0]))


@triton.jit
def specialized_matmul(a, b, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Triton gives it a producer warp. It writes its own tensor maps."""
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, K])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [N, K])
    result = tl.make_tensor_descriptor(out, [m, n], [n, 1], [M, N])
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for start in tl.range(0, k, K, warp_specialize=True):
        total = tl.dot(left.load([row, start]), right.load([column, start]).T, total)
    result.store([row, column], total.to(result.dtype))


@triton.jit
def attention(q, k, v, out, length, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    rows, features = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.arange(0, D)[None, :]
    queries = tl.load(q + rows * D + features)
    peak, mass = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    total = tl.zeros((M, D), tl.float32)
    for start in range(0, length, N):
        at = (start + tl.arange(0, N))[:, None] * D + features
        scores = tl.dot(queries, tl.load(k + at).T)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        total = tl.dot(weights.to(queries.dtype), tl.load(v + at), total * rescale[:, None])
        peak, mass = higher, mass * rescale + tl.sum(weights, 1)
    tl.store(out + rows * D + features, total / mass[:, None])


@triton.jit
def orderings(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    tl.store(out + at, tl.sort(values))
    tl.store(out + N + at, tl.cumsum(values, 0))
    tl.store(out + 2 * N + at, tl.flip(values, 0))
    tl.store(out + 3 * N + at, tl.gather(values, values % N, 0))
    tl.store(out + 4 * N + at, tl.histogram(values % N, N))
    tl.store(out + 5 * N + at, values // 7 + tl.xor_sum(values, 0) + tl.argmin(values, 0))


@triton.jit
def functions(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    tl.store(out + at, libdevice.pow(values, values))
    tl.store(out + N + at, libdevice.log1p(values) + libdevice.expm1(values))
    tl.store(out + 2 * N + at, libdevice.atan(values) + libdevice.tan(values))
    tl.store(out + 3 * N + at, tl.sin(values * 1e6))
    tl.store(out + 4 * N + at, tl.floor(values * 9) + values % 0.25)


@triton.jit
def atomics(x, peak, total, lock, guarded, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + tl.program_id(0) * N + at)
    tl.atomic_max(peak + at, values.to(tl.float32))
    tl.atomic_add(total + at, values)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(guarded + at, tl.load(guarded + at) + values)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def scaled_matmul(
    a, b, a_scales, b_scales, out, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    A: tl.constexpr, B: tl.constexpr, RUN: tl.constexpr, BLOCKED: tl.constexpr,
):  # fmt: skip
    """`b` is transposed. Two e2m1 share a byte. BLOCKED scales are laid out as the tensor cores take them."""
    total = tl.zeros((M, N), tl.float32)
    for step in range(k // K):
        x = depth_tile(a, step, k, M, K, 2 if A == "e2m1" else 1)
        y = depth_tile(b, step, k, N, K, 2 if B == "e2m1" else 1)
        if BLOCKED:
            x_scales, y_scales = (
                blocked_tile(a_scales, step, k, M, K, RUN),
                blocked_tile(b_scales, step, k, N, K, RUN),
            )
        else:
            x_scales, y_scales = (
                depth_tile(a_scales, step, k, M, K, RUN),
                depth_tile(b_scales, step, k, N, K, RUN),
            )
        total = tl.dot_scaled(x, x_scales, A, y.T, y_scales, B, total)
    tl.store(out + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], total)


@triton.jit
def depth_tile(x, step, k, ROWS: tl.constexpr, K: tl.constexpr, PER: tl.constexpr):
    pitch = tl.multiple_of(k // PER, K // PER)
    return tl.load(
        x + tl.arange(0, ROWS)[:, None] * pitch + step * (K // PER) + tl.arange(0, K // PER)[None, :]
    )


@triton.jit
def blocked_tile(scales, step, k, ROWS: tl.constexpr, K: tl.constexpr, RUN: tl.constexpr):
    tile = scales.load([0, 0, step * (K // RUN // 4), 0, 0]).reshape(ROWS // 128, K // RUN // 4, 32, 4, 4)
    return tile.trans(0, 3, 2, 1, 4).reshape(ROWS, K // RUN)


@triton.jit
def move_rows(x, out, sources, destinations, ROWS: tl.constexpr):
    at = tl.arange(0, ROWS)
    out.scatter(x.gather(tl.load(sources + at), 0), tl.load(destinations + at), 0)
