// The float8 formats. e4m3 has no infinity, and NaN where all seven low bits are set. e5m2 is the high byte
// of a float16. e8m0 is the exponent of a float32, and e2m1 is four bits with only numbers, in a byte.
#pragma once

#include "base.cuh"

namespace ps {

struct e4m3 {
  unsigned char bits;
};
struct e5m2 {
  unsigned char bits;
};
struct e8m0 {
  unsigned char bits;
};
struct e2m1 {
  unsigned char bits;
};

// Two float16, from the bytes numbered `first` and `first + 1`.
PS_DEVICE unsigned e4m3_as_f16(unsigned word, int first) {
  unsigned result;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"((unsigned short)(word >> 8 * first)));
#else
  // Moved to the place of float16's fields, the bits stand for 1/256 of the value. Only a NaN's carry over.
  const unsigned spread = __byte_perm(word, 0, first ? 0x3424 : 0x1404), size = spread >> 1 & 0x3f803f80;
  const unsigned small = spread & 0x80008000 | size | size + 0x00800080 & 0x40004000;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(small), "r"(0x5c005c00));
#endif
  return result;
}

// To nearest, ties to even: adding `shifter` pushes the unwanted bits off the end. Overflow gives NaN.
PS_DEVICE float round_e4m3(float x) {
  const float shifter = fmaxf(__uint_as_float(__float_as_uint(x) & 0x7f800000), 0x1p-6f) * 0x1p20f;
  const float size = __fsub_rn(__fadd_rn(fabsf(x), shifter), shifter);
  return size <= 448 ? copysignf(size, x) : nan();
}

PS_DEVICE unsigned e4m3_bits(float x) {
  const unsigned scaled = __float_as_uint(round_e4m3(x) * 0x1p-120f);
  return scaled >> 24 & 0x80 | scaled >> 20 & 0x7f;
}

PS_DEVICE unsigned e5m2_as_f16(unsigned word, int first) {
  return __byte_perm(word, 0, first ? 0x3424 : 0x1404);
}

PS_DEVICE float round_e5m2(float x) {
  const float binade = __uint_as_float(__float_as_uint(x) & 0x7f800000);
  const float shifter = fminf(fmaxf(binade, 0x1p-14f), 0x1p16f) * 0x1p21f;
  const float size = __fsub_rn(__fadd_rn(fabsf(x), shifter), shifter);
  return copysignf(size > 57344 ? inf() : size, x);
}

PS_DEVICE unsigned e5m2_bits(float x) {
  const unsigned scaled = __float_as_uint(round_e5m2(x) * 0x1p-112f);
  return scaled >> 24 & 0x80 | scaled >> 21 & 0x7f;
}

// Its least value is subnormal as a float32.
PS_DEVICE float widen_e8m0(unsigned bits) {
  return bits == 0xff ? nan() : __uint_as_float(bits ? bits << 23 : 0x00400000);
}

// To nearest, ties upward. What is not positive, or overflows, gives NaN.
PS_DEVICE unsigned e8m0_bits(float x) {
  const unsigned given = __float_as_uint(x);
  return !(x > 0) ? 0xff : given < 0x00600000 ? 0 : given + 0x00400000 >> 23;
}

PS_DEVICE float round_e8m0(float x) { return widen_e8m0(e8m0_bits(x)); }

// Moved to the low end of float32's fields, the bits stand for 2^-126 of the value.
PS_DEVICE float widen_e2m1(unsigned bits) {
  return __uint_as_float((bits & 7) << 22) * (bits > 7 ? -0x1p126f : 0x1p126f);
}

// To nearest, ties to even. It saturates, and NaN gives zero.
PS_DEVICE float round_e2m1(float x) {
  const float size = fminf(fmaxf(fabsf(x), 0), 6);
  const float shifter = fmaxf(__uint_as_float(__float_as_uint(size) & 0x7f800000), 1) * 0x1p22f;
  return copysignf(__fsub_rn(__fadd_rn(size, shifter), shifter), x);
}

PS_DEVICE unsigned e2m1_bits(float x) {
  const unsigned scaled = __float_as_uint(round_e2m1(x) * 0x1p-126f);
  return scaled >> 28 & 8 | scaled >> 22 & 7;
}

}  // namespace ps
