// One tensor-core instruction: a 16 x 8 tile of sums, plus a 16 x k tile times a k x 8 tile. k is 32 bytes.
#pragma once

#include "float8.cuh"

namespace ps {

#define PS_MMA(shape_and_types, sum)                                                  \
  asm volatile("mma.sync.aligned." shape_and_types                                    \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" \
               : "=" sum(c0), "=" sum(c1), "=" sum(c2), "=" sum(c3)                   \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), sum(c0), sum(c1), sum(c2), sum(c3))

template <class T, class Sum>
PS_DEVICE void mma(Sum& c0, Sum& c1, Sum& c2, Sum& c3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                   unsigned b0, unsigned b1) {
  if constexpr (is_same<T, f16>)
    PS_MMA("m16n8k16.row.col.f32.f16.f16.f32", "f");
  else if constexpr (is_same<T, bf16>)
    PS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f");
  else if constexpr (is_same<T, tf32>)
    PS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "f");
  else if constexpr (is_same<T, e4m3>)
    PS_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "f");
  else if constexpr (is_same<T, e5m2>)
    PS_MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "f");
  else
    PS_MMA("m16n8k32.row.col.s32.s8.s8.s32", "r");
}

#undef PS_MMA

// A float32 as the sum of two TF32s. The tensor cores ignore an operand's last 13 bits, so adding half of
// their range rounds the low one. An infinity or a NaN counts as a large number, since a zero half must not
// make a NaN of it.
struct Halves {
  unsigned high, low;
};

PS_DEVICE Halves halves_of(unsigned word) {
  const float largest = __int_as_float(0x7f7ffffc);  // whose low half does not round up
  float finite;
#if __CUDA_ARCH__ >= 860
  asm("min.xorsign.abs.f32 %0, %1, %2;" : "=f"(finite) : "f"(__uint_as_float(word)), "f"(largest));
#else
  finite = fminf(fmaxf(__uint_as_float(word), -largest), largest);
#endif
  const unsigned high = __float_as_uint(finite) & 0xffffe000;
  return {high, __float_as_uint(finite - __uint_as_float(high)) + 0x1000};
}

// 3xTF32. The tensor cores truncate their sums, so they start from zero and take the small terms first. The
// last product takes the operands as they are, with their infinities and NaNs. The compiler splits each
// operand once, however many instructions it is in.
template <>
PS_DEVICE void mma<float>(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1, unsigned a2,
                          unsigned a3, unsigned b0, unsigned b1) {
  const Halves a[] = {halves_of(a0), halves_of(a1), halves_of(a2), halves_of(a3)};
  const Halves b[] = {halves_of(b0), halves_of(b1)};
  float d0 = 0, d1 = 0, d2 = 0, d3 = 0;
  mma<tf32>(d0, d1, d2, d3, a[0].low, a[1].low, a[2].low, a[3].low, b[0].high, b[1].high);
  mma<tf32>(d0, d1, d2, d3, a[0].high, a[1].high, a[2].high, a[3].high, b[0].low, b[1].low);
  mma<tf32>(d0, d1, d2, d3, a0, a1, a2, a3, b0, b1);
  c0 += d0, c1 += d1, c2 += d2, c3 += d3;
}

// Of an 8 x 8 matrix of 16-bit elements, which a warp holds as one word a lane.
PS_DEVICE unsigned transpose(unsigned word) {
  unsigned result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(word));
  return result;
}

}  // namespace ps
