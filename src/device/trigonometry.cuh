// Sine and cosine of any float. sinf and cosf keep a table for large arguments in local memory; these do not.
#pragma once

#include "base.cuh"

namespace ps {

// Returns r and sets `quarter` such that x = quarter * pi / 2 + r modulo a turn, with |r| <= pi / 4.
PS_DEVICE float reduce_angle(float x, int& quarter) {
  if (fabsf(x) < 65536) {
    const float n = rintf(x * 0.636619772f);
    quarter = int(n);
    return fmaf(n, -5.39030253e-15f, fmaf(n, -7.54978942e-8f, fmaf(n, -1.57079625f, x)));
  }
  // |x| is mantissa * 2^(skip - 64). Only 64 bits of 1 / (2 pi), from bit skip - 64 on, change its angle.
  const unsigned bits = __float_as_uint(x);
  const int skip = int(bits >> 23 & 255) - 86, shift = skip % 64;
  const unsigned long long a = 0x28be60db9391054a, b = 0x7f09d5f47d4d3770, c = 0x36d8a5664f10e410;
  const unsigned long long high = skip < 64    ? 0
                                  : skip < 128 ? a
                                               : b,
                           low = skip < 64    ? a
                                 : skip < 128 ? b
                                              : c;
  const unsigned long long size = (high << shift | low >> 1 >> (63 - shift)) * (bits & 0x7fffff | 0x800000);
  const unsigned long long turn = x < 0 ? 0 - size : size;
  quarter = int((turn + (1ull << 61)) >> 62);
  return float((long long)(turn << 2)) * 8.51530395e-20f + (x - x);  // pi / 2^65; infinity gives NaN
}

PS_DEVICE float sine_after(float x, int quarters) {
  int quarter;
  const float r = reduce_angle(x, quarter), s = r * r;
  quarter += quarters;
  const float sine = fmaf(fmaf(fmaf(-1.9515296e-4f, s, 8.3321609e-3f), s, -0.16666655f), s * r, r);
  const float even = fmaf(fmaf(fmaf(2.4433157e-5f, s, -1.3887316e-3f), s, 4.1666646e-2f), s, -0.5f);
  const float size = quarter & 1 ? fmaf(even, s, 1) : sine;
  return quarter & 2 ? -size : size;
}

PS_DEVICE float sin(float x) { return sine_after(x, 0); }
PS_DEVICE float cos(float x) { return sine_after(x, 1); }

}  // namespace ps
