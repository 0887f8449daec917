// One tensor-core instruction: a 16 x 8 tile of sums, plus a 16 x k tile times a k x 8 tile. k is 32 bytes.
#pragma once

#include "float8.cuh"

namespace ps {

#define PS_MMA(shape_and_types, sum)                                                  \
  asm volatile("mma.sync.aligned." shape_and_types                                    \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" \
               : "=" sum(c0), "=" sum(c1), "=" sum(c2), "=" sum(c3)                   \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), sum(c0), sum(c1), sum(c2), sum(c3))

// Only FP8 may have another format in the second operand.
template <class T, class Second = T, class Sum>
PS_DEVICE void mma(Sum& c0, Sum& c1, Sum& c2, Sum& c3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                   unsigned b0, unsigned b1) {
  if constexpr (is_same<T, f16>)
    PS_MMA("m16n8k16.row.col.f32.f16.f16.f32", "f");
  else if constexpr (is_same<T, bf16>)
    PS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f");
  else if constexpr (is_same<T, tf32>)
    PS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "f");
  else if constexpr (is_same<T, e4m3> && is_same<Second, e4m3>)
    PS_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "f");
  else if constexpr (is_same<T, e4m3>)
    PS_MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", "f");
  else if constexpr (is_same<Second, e4m3>)
    PS_MMA("m16n8k32.row.col.f32.e5m2.e4m3.f32", "f");
  else if constexpr (is_same<T, e5m2>)
    PS_MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "f");
  else
    PS_MMA("m16n8k32.row.col.s32.s8.s8.s32", "r");
}

#undef PS_MMA

// A float32, and two TF32s whose sum it is. In those, an infinity or a NaN counts as a large number, since
// the other operand's low half may be zero.
struct Halves {
  unsigned whole, high, low;
};

// The tensor cores ignore an operand's last 13 bits, so adding half of their range rounds it. The limit is
// the largest number whose low half does not round up.
PS_DEVICE Halves split(unsigned word) {
  Halves halves{word};
  asm("{ .reg .b32 finite;"
#if __CUDA_ARCH__ >= 860
      " min.xorsign.abs.f32 finite, %2, 0f7f7ffffc;"
#else
      " max.f32 finite, %2, 0fff7ffffc; min.f32 finite, finite, 0f7f7ffffc;"
#endif
      " and.b32 %0, finite, 0xffffe000; sub.f32 finite, finite, %0; add.u32 %1, finite, 0x1000; }"
      : "=r"(halves.high), "=r"(halves.low)
      : "r"(word));
  return halves;
}

// 3xTF32. The tensor cores truncate their sums, so they start from zero and take the small terms first. The
// last product brings the operands' infinities and NaNs.
PS_DEVICE void mma_3xtf32(float& c0, float& c1, float& c2, float& c3, Halves a0, Halves a1, Halves a2,
                          Halves a3, Halves b0, Halves b1) {
  float d0 = 0, d1 = 0, d2 = 0, d3 = 0;
  mma<tf32>(d0, d1, d2, d3, a0.low, a1.low, a2.low, a3.low, b0.high, b1.high);
  mma<tf32>(d0, d1, d2, d3, a0.high, a1.high, a2.high, a3.high, b0.low, b1.low);
  mma<tf32>(d0, d1, d2, d3, a0.whole, a1.whole, a2.whole, a3.whole, b0.whole, b1.whole);
  c0 += d0, c1 += d1, c2 += d2, c3 += d3;
}

// Of an 8 x 8 matrix of 16-bit elements, which a warp holds as one word a lane.
PS_DEVICE unsigned transpose(unsigned word) {
  unsigned result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(word));
  return result;
}

}  // namespace ps
