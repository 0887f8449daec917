// Blackwell's instructions as inline PTX, for test_blackwell_forms.py.

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void wait_for(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::
          "r"(barrier),
      "r"(parity)
      : "memory");
}

extern "C" __global__ void move_bytes(const uint4* x, unsigned* out) {
  __shared__ uint4 given[16], stored[8];
  const unsigned lane = threadIdx.x, row = shared_address(&given[lane % 16]);
  given[lane % 16] = x[lane % 16];
  __syncwarp();
  unsigned fields;
  asm volatile("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%0, %1}, [%2];"
               : "=r"(out[lane]), "=r"(out[32 + lane])
               : "r"(row)
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {%0}, [%1];" : "=r"(fields) : "r"(row));
  asm volatile(
      "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%0], {%1};" ::"r"(shared_address(&stored[lane % 8])),
      "r"(fields)
      : "memory");
  __syncwarp();
  out[64 + lane] = fields;
  out[96 + lane] = reinterpret_cast<unsigned*>(stored)[lane];
}

extern "C" __global__ void reverse_wide(unsigned* x) {
  asm volatile(
      "{ .reg .b32 v<8>; ld.global.v8.b32 {v0, v1, v2, v3, v4, v5, v6, v7}, [%0+0];"
      "st.global.v8.b32 [%0], {v7, v6, v5, v4, v3, v2, v1, v0}; }" ::"l"(x + 8 * threadIdx.x)
      : "memory");
}

extern "C" __global__ void take_over(unsigned* visits) {
  __shared__ uint4 response, zeros;
  __shared__ unsigned long long answered;
  const unsigned barrier = shared_address(&answered), place = shared_address(&response);
  asm volatile("st.bulk.shared::cta [%0], 16, 0;" ::"r"(shared_address(&zeros)) : "memory");
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
  for (unsigned block = blockIdx.x, step = 0, more = 1; more; ++step) {
    visits[block] += 1 + zeros.w;
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16;"
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%1], [%0];" ::
            "r"(barrier),
        "r"(place)
        : "memory");
    wait_for(barrier, step % 2);
    asm volatile(
        "{ .reg .b128 answer; .reg .pred taken; ld.shared.b128 answer, [%2];"
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 taken, answer; selp.b32 %0, 1, 0, taken;"
        "@taken clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, answer; fence.proxy.async; "
        "}"
        : "=r"(more), "+r"(block)
        : "r"(place)
        : "memory");
  }
}

// Unswizzled and K-major: the second 16 bytes of each row come `rows` pieces after the first.
__device__ unsigned long long matrix_descriptor(const void* start, unsigned rows) {
  return shared_address(start) >> 4 | rows << 16 | 8ull << 32 | 1ull << 46;
}

// Adds a[128, 16] @ b[64, 16].T to eights, or what else the descriptor says.
extern "C" __global__ void multiply(const uint4* a, const uint4* b, unsigned descriptor, float* out) {
  __shared__ __align__(128) uint4 left[2][128], right[2][64];
  __shared__ unsigned long long finished;
  __shared__ unsigned base;
  const unsigned thread = threadIdx.x, barrier = shared_address(&finished);
  if (thread < 32) {
    asm volatile(
        "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 64;" ::"r"(shared_address(&base))
        : "memory");
  }
  if (thread == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
  for (unsigned half = 0; half < 2; ++half) left[half][thread] = a[2 * thread + half];
  right[thread % 2][thread / 2] = b[thread];
  asm volatile("fence.proxy.async; bar.sync 0;" ::: "memory");

  const unsigned own = base + (thread / 32 * 32 << 16);
  for (unsigned column = 0; column < 64; ++column)
    asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0+0], {%1};" ::"r"(own + column), "f"(8.f));
  asm volatile("tcgen05.wait::st.sync.aligned;");
  asm volatile("tcgen05.fence::before_thread_sync; bar.sync 1; tcgen05.fence::after_thread_sync;" ::
                   : "memory");
  if (thread == 0) {
    asm volatile(
        "{ .reg .pred accumulates; setp.eq.u32 accumulates, 0, 0;"
        "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, accumulates; }" ::"r"(base),
        "l"(matrix_descriptor(left, 128)), "l"(matrix_descriptor(right, 64)), "r"(descriptor)
        : "memory");
    asm volatile(
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier));
  }
  wait_for(barrier, 0);
  asm volatile("tcgen05.fence::after_thread_sync;");
  for (unsigned column = 0; column < 64; ++column)
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                 : "=f"(out[64 * thread + column])
                 : "r"(own + column));
  asm volatile("tcgen05.wait::ld.sync.aligned;");
  asm volatile("bar.sync 2;" ::: "memory");
  if (thread < 32) asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 64;" ::"r"(base));
}
