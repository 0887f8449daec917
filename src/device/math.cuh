// Real functions. Those in `fast` are for results of 16 bits: their relative error is under 4e-5.
#pragma once

#include "base.cuh"

namespace ps {

PS_DEVICE float div(float a, float b) { return __fdiv_rn(a, b); }
PS_DEVICE float sqrt(float x) { return __fsqrt_rn(x); }
PS_DEVICE float exp(float x) { return expf(x); }
PS_DEVICE float exp2(float x) { return x == rintf(x) && fabsf(x) < 200 ? ldexpf(1, int(x)) : exp2f(x); }
PS_DEVICE float log(float x) { return logf(x); }
PS_DEVICE float tanh(float x) { return tanhf(x); }

// The remainder has the sign of the divisor.
PS_DEVICE float mod(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient that goes with that remainder. Rounding `a / b` first would make 1 // 0.1 ten.
PS_DEVICE float floordiv(float a, float b) {
  const float rest = fmodf(a, b);
  return b == 0 ? div(a, b) : rintf(div(a - rest, b)) - (rest != 0 && (rest < 0) != (b < 0));
}

// Exact where the result is whole, so that its floor counts digits.
PS_DEVICE float log10(float x) {
  const float near = log10f(x), whole = rintf(near);
  return x == exp10f(whole) ? whole : near;
}

PS_DEVICE float round_f16(float x) {
  asm("{ .reg .b16 half; cvt.rn.f16.f32 half, %0; cvt.f32.f16 %0, half; }" : "+f"(x));
  return x;
}

PS_DEVICE float round_bf16(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return __uint_as_float(unsigned(bits) << 16);
}

// Of the nearest float16. Every NaN is 0x7fff.
PS_DEVICE unsigned to_bits_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

PS_DEVICE float from_bits_f16(unsigned bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
  return x;
}

namespace fast {

// Wherever there is a `factor`, the argument is `factor * x`: a constant factor costs nothing.
PS_DEVICE float exp2(float x, float factor = 1) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * factor));
  return result;
}

// It flushes, so `x` must be zero, infinite, or between 2^-126 and 2^126 in size.
PS_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

PS_DEVICE float sqrt(float x) {
  float result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

PS_DEVICE float exp(float x, float factor = 1) { return exp2(x, factor * 1.44269504f); }

// The instruction's error is absolute, so near 1 a series takes over.
PS_DEVICE float log(float x) {
  const float d = x - 1;
  return fabsf(d) < 0.01f ? fmaf(-0.5f * d, d, d) : __logf(x);
}

// Off by 3e-7, however small the result is.
PS_DEVICE float absolute_tanh(float x, float factor = 1) {
  return fmaf(-2, reciprocal(exp(x, 2 * factor) + 1), 1);
}

PS_DEVICE float tanh(float x, float factor = 1) {
  return fabsf(x * factor) < 0.01f ? x * factor : absolute_tanh(x, factor);
}

// Off by 5e-4 of the result, which bfloat16 hides but a later exp would magnify.
PS_DEVICE float rough_tanh(float x, float factor = 1) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x * factor));
  return result;
}

}  // namespace fast
}  // namespace ps
