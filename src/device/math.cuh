// Real functions. Those in `fast` are for results of 16 bits: their relative error is under 4e-5.
#pragma once

#include "base.cuh"

namespace ps {

PS_DEVICE float div(float a, float b) { return __fdiv_rn(a, b); }
PS_DEVICE float sqrt(float x) { return __fsqrt_rn(x); }
PS_DEVICE float exp(float x) { return expf(x); }
PS_DEVICE float log(float x) { return logf(x); }
PS_DEVICE float tanh(float x) { return tanhf(x); }

// The remainder has the sign of the divisor.
PS_DEVICE float mod(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

namespace fast {

PS_DEVICE float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

PS_DEVICE float div(float a, float b) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  return a * inverse;
}

PS_DEVICE float sqrt(float x) {
  float result;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Here and below, of `factor * x`: a constant factor costs nothing.
PS_DEVICE float exp(float x, float factor = 1) { return exp2(x * (factor * 1.44269504f)); }

// The instruction's error is absolute, so near 1 a series takes over.
PS_DEVICE float log(float x) {
  const float d = x - 1;
  return fabsf(d) < 0.01f ? fmaf(-0.5f * d, d, d) : __logf(x);
}

// Off by 3e-7, however small the result is.
PS_DEVICE float absolute_tanh(float x, float factor = 1) {
  return fmaf(-2, div(1, exp(x, 2 * factor) + 1), 1);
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
