"""Blackwell kernels in Gluon, Triton's lower dialect. It takes the layouts that we ask for, and works out
every address and descriptor for them."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier, tma


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))
    return rows[:, None] * N + gl.arange(0, N, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def through_tensor_memory(
    x, out, M: gl.constexpr, N: gl.constexpr, STRIDE: gl.constexpr, STORE: gl.constexpr, LOAD: gl.constexpr
):
    held = blackwell.allocate_tensor_memory(x.dtype.element_ty, [M, N], TensorMemoryLayout((M, N), STRIDE))
    held.store(gl.load(x + offsets(M, N, held.get_reg_layout(instr_variant=STORE))))
    layout: gl.constexpr = held.get_reg_layout(instr_variant=LOAD)
    gl.store(out + offsets(M, N, layout), held.load(layout))


@gluon.jit
def row_peaks(x, out, N: gl.constexpr):
    held = blackwell.allocate_tensor_memory(gl.float32, [128, N], TensorMemoryLayout((128, N), 1))
    held.store(gl.load(x + offsets(128, N, held.get_reg_layout())))
    _, peaks = held.load_max(abs=True)
    gl.store(out + gl.arange(0, 128, peaks.type.layout), peaks)


@gluon.jit
def copy_to_tensor_memory(x, out, N: gl.constexpr, SWIZZLE: gl.constexpr):
    held = blackwell.allocate_tensor_memory(gl.float32, [128, N], TensorMemoryLayout((128, N), 1))
    at = offsets(128, N, held.get_reg_layout())
    staged = gl.allocate_shared_memory(
        gl.float32, [128, N], gl.NVMMASharedLayout(SWIZZLE, 32), gl.load(x + at)
    )
    copied = mbarrier.allocate_mbarrier()
    mbarrier.init(copied, count=1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_copy(staged, held)
    blackwell.tcgen05_commit(copied)
    mbarrier.wait(copied, 0)
    gl.store(out + at, held.load())


@gluon.jit
def paired_matmul(a, b, out, k, SUM: gl.constexpr, MULTICAST: gl.constexpr):
    """Each pair of blocks shares the rows of `a` and the columns of `b`."""
    M: gl.constexpr = a.block_shape[0]
    K: gl.constexpr = a.block_shape[1]
    N: gl.constexpr = b.block_shape[1]
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    total = blackwell.allocate_tensor_memory(gl.float32, [M, N], SUM)
    full, empty = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=blackwell.tcgen05_mma_barrier_count([left, right], MULTICAST, True))
    for step in range(k // K):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, step * K], full, left, multicast=MULTICAST)
        tma.async_load(b, [step * K, 0], full, right, multicast=MULTICAST)
        mbarrier.wait(full, step % 2)
        blackwell.tcgen05_mma(left, right, total, use_acc=step > 0, multicast=MULTICAST, mbarriers=[empty])
        mbarrier.wait(empty, step % 2)
    gl.store(out + offsets(M, N, total.get_reg_layout()), total.load())
