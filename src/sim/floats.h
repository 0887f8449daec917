// The floating-point formats of PTX, as bits.
#pragma once

#include "sim/ptx/type.h"

namespace pysuper::sim {

// The first four are in the order of their modifiers: rn, rz, rm, rp.
enum class Rounding : u8 { nearest_even, toward_zero, down, up, nearest_away };

// Exact. Only the low bits that `type` has are read.
double decode_float(u64 bits, Type type);

// Rounds once. With `stay_finite`, what is too large becomes the largest finite value.
u64 encode_float(double value, Type type, Rounding rounding = Rounding::nearest_even,
                 bool stay_finite = false);

// A subnormal becomes a zero of its sign.
u64 flush_subnormal(u64 bits, Type type);

// The common cases again, without branches, so that a loop over lanes becomes vector code.

inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }
inline float float_of(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 choose(bool condition, u32 yes, u32 no) {
  return (yes & -u32{condition}) | (no & ~-u32{condition});
}

inline float flushed(float value) {
  const u32 bits = bits_of(value);
  return float_of(choose(bits & 0x7f800000, bits, bits & 0x80000000));
}

// The hardware has one float32 NaN.
inline float canonical(float value) { return float_of(choose(value != value, 0x7fffffff, bits_of(value))); }

template <bool kLargest>
float extreme32(float a, float b, u32 keeps_nan) {
  const u32 tie = kLargest ? bits_of(a) & bits_of(b) : bits_of(a) | bits_of(b);
  const u32 ordered = choose(a == b, tie, choose(kLargest ? a > b : a < b, bits_of(a), bits_of(b)));
  const u32 other = choose(keeps_nan, 0x7fffffff, choose(a != a, bits_of(b), bits_of(a)));
  return canonical(float_of(choose((a != a) | (b != b), other, ordered)));
}

// As the tensor cores round a sum. What overflows still becomes infinite.
inline float toward_zero(double value) {
  const float nearest = value;
  const bool is_outward = __builtin_fabs(nearest) > __builtin_fabs(value) && __builtin_isfinite(nearest);
  return float_of(bits_of(nearest) - is_outward);
}

inline float from_half(u32 half) {
  const s32 magnitude = half & 0x7fff;
  const u32 normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 224 << 23, 112 << 23);
  const u32 subnormal = bits_of(static_cast<float>(magnitude) * 0x1p-24f);
  return float_of(choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16);
}

inline u32 to_half(float value) {
  const s32 magnitude = bits_of(value) & 0x7fffffff;
  // Adding 0.5 lets the hardware round a subnormal at the right place.
  const u32 subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const u32 normal = (u32(magnitude) - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const u32 rounded = choose(magnitude < 113 << 23, subnormal, choose(magnitude < 143 << 23, normal, 0x7c00));
  return choose(magnitude > 0x7f800000, 0x7fff, rounded | (bits_of(value) >> 16 & 0x8000));
}

inline float from_bfloat(u32 half) { return float_of(half << 16); }

inline u32 to_bfloat(float value) {
  const u32 bits = bits_of(value);
  return choose(s32(bits & 0x7fffffff) > 0x7f800000, 0x7fff, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace pysuper::sim
