// The block-scaled mma.sync of sm_120: as in mma.cuh, with a scale for each block of the depth.
#pragma once

#include "float8.cuh"

namespace ps {

// Eight FP4 values, negated if that byte of the scales is negative.
PS_DEVICE unsigned with_sign(unsigned elements, unsigned scales, int byte) {
  return elements ^ (int(scales << 24 - 8 * byte) >> 31 & 0x88888888);
}

#define PS_SCALED_MMA(form)                                                                                 \
  asm volatile("mma.sync.aligned." form                                                                     \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %11, {0, 0};" \
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                                     \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "r"(row), "r"(column))
#define PS_MXFP8(types) \
  PS_SCALED_MMA("m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32." types ".f32.ue8m0")

// The scales are those of a thread's two rows and of its column, from the lowest byte on. The first two lanes
// of each four supply them.
template <class A, class B, class Scale>
PS_DEVICE void scaled_mma(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1, unsigned a2,
                          unsigned a3, unsigned b0, unsigned b1, unsigned upper, unsigned lower,
                          unsigned column) {
  unsigned row = threadIdx.x % 2 ? lower : upper;
  if constexpr (is_same<Scale, e4m3>) {  // the instruction's scales have no sign
    const int block = threadIdx.x / 2 % 2;
    a0 = with_sign(a0, upper, block), a2 = with_sign(a2, upper, block + 2);
    a1 = with_sign(a1, lower, block), a3 = with_sign(a3, lower, block + 2);
    b0 = with_sign(b0, column, block), b1 = with_sign(b1, column, block + 2);
    row &= 0x7f7f7f7f, column &= 0x7f7f7f7f;
    PS_SCALED_MMA("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3");
  } else if constexpr (is_same<A, e2m1>) {
    PS_SCALED_MMA("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0");
  } else if constexpr (is_same<A, e4m3> && is_same<B, e4m3>) {
    PS_MXFP8("e4m3.e4m3");
  } else if constexpr (is_same<A, e4m3>) {
    PS_MXFP8("e4m3.e5m2");
  } else if constexpr (is_same<B, e4m3>) {
    PS_MXFP8("e5m2.e4m3");
  } else {
    PS_MXFP8("e5m2.e5m2");
  }
}

#undef PS_MXFP8
#undef PS_SCALED_MMA

}  // namespace ps
