"""Triton kernels for the benchmark programs. Sizes are constants, so a needless mask is dropped."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def load_rows(pointers, rows, ROWS: tl.constexpr, TILE: tl.constexpr):
    if ROWS % TILE == 0:
        values = tl.load(pointers)
    else:
        values = tl.load(pointers, mask=rows[:, None] < ROWS, other=0.0)
    return values


@triton.jit
def grouped(number, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GROUP: tl.constexpr):
    """The row and column of a tile. Walking down GROUP rows at a time keeps their operands in L2."""
    band, place = number // (GROUP * COLUMNS), number % (GROUP * COLUMNS)
    height = tl.minimum(ROWS - GROUP * band, GROUP)
    return GROUP * band + place % height, place // height


@triton.jit
def squared_relu_layer(
    x, w, bias, out,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    tl.static_assert(K % BK == 0)
    row, column = grouped(tl.program_id(0), (M + BM - 1) // BM, (N + BN - 1) // BN, 8)
    m, n = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    left, right = x + m[:, None] * K + k[None, :], w + n[:, None] * K + k[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        total = tl.dot(load_rows(left, m, M, BM), tl.trans(load_rows(right, n, N, BN)), total)
        left += BK
        right += BK
    y = tl.maximum(total + tl.load(bias + n, mask=n < N)[None, :], 0)
    inside = (m[:, None] < M) & (n[None, :] < N)
    tl.store(out + m[:, None] * N + n[None, :], (y * y).to(out.dtype.element_ty), mask=inside)


@triton.jit
def squared_relu_layer_tma(
    x, w, bias, out,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    GRID: tl.constexpr, SPECIALIZES: tl.constexpr,
):  # fmt: skip
    """Persistent, with one pipeline through all of a block's tiles. A result is stored in two halves."""
    rows: tl.constexpr = (M + BM - 1) // BM
    columns: tl.constexpr = (N + BN - 1) // BN
    for tile in tl.range(tl.program_id(0), rows * columns, GRID, flatten=True, warp_specialize=SPECIALIZES):
        row, column = grouped(tile, rows, columns, 8)
        total = tl.zeros((BM, BN), tl.float32)
        for step in range((K + BK - 1) // BK):
            total = tl.dot(x.load([row * BM, step * BK]), w.load([column * BN, step * BK]).T, total)
        n = column * BN + tl.arange(0, BN)
        y = tl.maximum(total + tl.load(bias + n, mask=n < N)[None, :], 0)
        left, right = (y * y).to(out.dtype).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        out.store([row * BM, column * BN], left)
        out.store([row * BM, column * BN + BN // 2], right)


@triton.jit
def packed_swiglu(
    x, w, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """For at most 16 rows. The weights take the long side of the tensor cores."""
    tl.static_assert(K % BK == 0 and M <= 16)
    m, n, k = tl.arange(0, 16), tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BK)
    rows, weights = x + m[:, None] * K + k[None, :], w + n[:, None] * K + k[None, :]
    gate, up = tl.zeros((BN, 16), tl.float32), tl.zeros((BN, 16), tl.float32)
    for _ in range(K // BK):
        columns = tl.trans(load_rows(rows, m, M, 16))
        gate = tl.dot(load_rows(weights, n, N, BN), columns, gate)
        up = tl.dot(load_rows(weights + N * K, n, N, BN), columns, up)
        rows += BK
        weights += BK
    y = (gate * tl.sigmoid(gate) * up).to(out.dtype.element_ty)
    tl.store(out + m[None, :] * N + n[:, None], y, mask=(m[None, :] < M) & (n[:, None] < N))


@triton.jit
def residual_layer_norm(
    x, skip, gain, bias, out, M: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr
):
    m, d = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.arange(0, BD)[None, :]
    at, inside = m * D + d, (m < M) & (d < D)
    scale, shift = tl.load(gain + d, mask=d < D), tl.load(bias + d, mask=d < D)
    y = tl.load(x + at, mask=inside, other=0.0).to(tl.float32) + tl.load(skip + at, mask=inside, other=0.0)
    centred = tl.where(d < D, y - tl.sum(y, 1)[:, None] * (1 / D), 0)
    spread = tl.rsqrt(tl.sum(centred * centred, 1) * (1 / D) + 1e-5)
    tl.store(out + at, (centred * spread[:, None] * scale + shift).to(out.dtype.element_ty), mask=inside)


@triton.jit
def log_probabilities(logits, out, N: tl.constexpr, BN: tl.constexpr):
    """A block takes a row: in registers if it fits one tile, and otherwise in two passes."""
    start, n = tl.program_id(0) * N, tl.arange(0, BN)
    if N <= BN:
        row = tl.load(logits + start + n, mask=n < N, other=float("-inf"))
        row -= tl.max(row)
        tl.store(out + start + n, row - tl.log(tl.sum(tl.exp(row))), mask=n < N)
    else:
        peak, total = float("-inf"), 0.0
        for first in range(0, N, BN):
            part = tl.load(logits + start + first + n, mask=first + n < N, other=float("-inf"))
            higher = tl.maximum(peak, tl.max(part))
            total = total * tl.exp(peak - higher) + tl.sum(tl.exp(part - higher))
            peak = higher
        for first in range(0, N, BN):
            part = tl.load(logits + start + first + n, mask=first + n < N)
            tl.store(out + start + first + n, part - peak - tl.log(total), mask=first + n < N)


@triton.jit
def fold(state, scores, values, D: tl.constexpr):
    """One step of a running softmax."""
    peak, weight, total = state
    scale: tl.constexpr = LOG2_E / D**0.5
    higher = tl.maximum(peak, tl.max(scores, 1) * scale)
    shares, fading = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
    weight = weight * fading + tl.sum(shares, 1)
    return higher, weight, tl.dot(shares.to(values.dtype), values, total * fading[:, None])


@triton.jit
def attend(
    state, queries, keys, values, first, last, limit, D: tl.constexpr, BN: tl.constexpr, MASKED: tl.constexpr
):
    """Folds keys `first` to `last` into a running softmax. If MASKED, a query stops at its `limit`."""
    for start in tl.range(first, last, BN):
        n = tl.multiple_of(start, BN) + tl.arange(0, BN)
        at = n[:, None] * D + tl.arange(0, D)[None, :]
        if MASKED:
            present = n[:, None] < last
            scores = tl.dot(queries, tl.trans(tl.load(keys + at, mask=present, other=0.0)))
            scores = tl.where(n[None, :] < limit[:, None], scores, float("-inf"))
            tile = tl.load(values + at, mask=present, other=0.0)
        else:
            scores = tl.dot(queries, tl.trans(tl.load(keys + at)))
            tile = tl.load(values + at)
        state = fold(state, scores, tile, D)
    return state


@triton.jit
def nothing_seen(BM: tl.constexpr, D: tl.constexpr):
    return (
        tl.full((BM,), float("-inf"), tl.float32),
        tl.zeros((BM,), tl.float32),
        tl.zeros((BM, D), tl.float32),
    )


@triton.jit
def masked_self_attention(
    q, k, v, out,
    H: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    """Within a GROUP of heads the longest blocks start first. Only tiles on the diagonal are masked."""
    tiles: tl.constexpr = (N + BM - 1) // BM
    head, rank = grouped(tl.program_id(0), H, tiles, GROUP)
    head, top = head * (N * D), (tiles - 1 - rank) * BM
    m = top + tl.arange(0, BM)
    at = head + m[:, None] * D + tl.arange(0, D)[None, :]
    queries, clear = load_rows(q + at, m, N, BM), top // BN * BN
    state = attend(nothing_seen(BM, D), queries, k + head, v + head, 0, clear, m, D, BN, False)
    last = tl.minimum(top + BM, N)
    _, weight, total = attend(state, queries, k + head, v + head, clear, last, m + 1, D, BN, True)
    tl.store(out + at, (total * (1 / weight)[:, None]).to(out.dtype.element_ty), mask=m[:, None] < N)


@triton.jit
def masked_self_attention_tma(
    q, k, v, out,
    H: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    tiles: tl.constexpr = (N + BM - 1) // BM
    head, rank = grouped(tl.program_id(0), H, tiles, GROUP)
    top = (tiles - 1 - rank) * BM
    queries, clear, state = q.load([head, top, 0]).reshape(BM, D), top // BN * BN, nothing_seen(BM, D)
    for start in tl.range(0, clear, BN):
        scores = tl.dot(queries, k.load([head, start, 0]).reshape(BN, D).T)
        state = fold(state, scores, v.load([head, start, 0]).reshape(BN, D), D)
    for start in tl.range(clear, tl.minimum(top + BM, N), BN):
        scores = tl.dot(queries, k.load([head, start, 0]).reshape(BN, D).T)
        is_seen = start + tl.arange(0, BN)[None, :] <= top + tl.arange(0, BM)[:, None]
        scores = tl.where(is_seen, scores, float("-inf"))
        state = fold(state, scores, v.load([head, start, 0]).reshape(BN, D), D)
    _, weight, total = state
    out.store([head, top, 0], (total * (1 / weight)[:, None]).to(out.dtype).reshape(1, BM, D))


@triton.jit
def decode_part(
    q, k, v, means, sizes,
    H: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
    PARTS: tl.constexpr, SPAN: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """A block takes SPAN keys for a group's H heads. It leaves their mean value and their log weight."""
    group, part = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS
    h, d = tl.arange(0, 16), tl.arange(0, D)[None, :]
    queries = load_rows(q + (group * H + h[:, None]) * D + d, h, H, 16)
    last, limit = tl.minimum(part * SPAN + SPAN, N), tl.full((16,), N, tl.int32)
    keys, values = k + group * (N * D), v + group * (N * D)
    peak, weight, total = attend(
        nothing_seen(16, D), queries, keys, values, part * SPAN, last, limit, D, BN, N % BN != 0
    )
    row = (group * H + h) * PARTS + part
    tl.store(means + row[:, None] * D + d, total * (1 / weight)[:, None], mask=h[:, None] < H)
    tl.store(sizes + row, peak + tl.log2(weight), mask=h < H)


@triton.jit
def decode_join(means, sizes, out, D: tl.constexpr, PARTS: tl.constexpr, BP: tl.constexpr):
    part, d = tl.arange(0, BP), tl.arange(0, D)
    row = tl.program_id(0) * PARTS + part
    logs = tl.load(sizes + row, mask=part < PARTS, other=float("-inf"))
    partial = load_rows(means + row[:, None] * D + d[None, :], part, PARTS, BP)
    shares = tl.exp2(logs - tl.max(logs))
    y = tl.sum(partial * shares[:, None], 0) / tl.sum(shares)
    tl.store(out + tl.program_id(0) * D + d, y.to(out.dtype.element_ty))


@triton.jit
def grouped_linear(
    x, w, ends, out,
    G: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    PADDED: tl.constexpr,
):  # fmt: skip
    """Each block finds its group in the ends. The grid is for the most tiles that any ends can need."""
    tl.static_assert(K % BK == 0 and N % BN == 0)
    tile, column, g = tl.program_id(0) // (N // BN), tl.program_id(0) % (N // BN), tl.arange(0, PADDED)
    end = tl.load(ends + g, mask=g < G, other=0)
    start = tl.load(ends + g - 1, mask=(g > 0) & (g < G), other=0)
    tiles = (end - start + BM - 1) // BM
    rank = tile - (tl.cumsum(tiles, 0) - tiles)
    is_own = (rank >= 0) & (rank < tiles)
    group, stop = tl.sum(tl.where(is_own, g, 0)), tl.sum(tl.where(is_own, end, 0))
    if stop > 0:
        m = tl.sum(tl.where(is_own, start + rank * BM, 0)) + tl.arange(0, BM)
        n, k = column * BN + tl.arange(0, BN), tl.arange(0, BK)
        left = x + tl.minimum(m, stop - 1)[:, None] * K + k[None, :]
        right = w + (group * N + n[:, None]) * K + k[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for _ in range(K // BK):
            total = tl.dot(tl.load(left), tl.trans(tl.load(right)), total)
            left += BK
            right += BK
        tl.store(out + m[:, None] * N + n[None, :], total.to(out.dtype.element_ty), mask=m[:, None] < stop)
