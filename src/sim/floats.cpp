#include "sim/floats.h"

#include <algorithm>
#include <cmath>

namespace pysuper::sim {
namespace {

struct Format {
  int exponent_bits, fraction_bits;
  int padding = 0;           // unused low bits
  bool has_infinity = true;  // e4m3 spends that exponent on numbers, and keeps one NaN
  bool has_nan = true;       // formats of under 8 bits have only numbers

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  u64 sign() const { return u64{1} << (exponent_bits + fraction_bits); }
  u64 nan() const { return sign() - 1; }
  u64 overflow() const {
    return has_infinity ? low_bits(exponent_bits) << fraction_bits : has_nan ? nan() : sign();
  }
};

Format format_of(Type type) {
  switch (type.family) {
    case Family::bfloat: return {8, 7};
    case Family::tf32: return {8, 10, 13};
    case Family::e4m3:
    case Family::ue4m3: return {4, 3, 0, false};
    case Family::e2m1: return {2, 1, 0, false, false};
    case Family::e2m3: return {2, 3, 0, false, false};
    case Family::e3m2: return {3, 2, 0, false, false};
    case Family::e5m2: return {5, 2};
    default: return type.width == 16 ? Format{5, 10} : type.width == 32 ? Format{8, 23} : Format{11, 52};
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(u64(exponent + 1023) << 52); }

bool rounds_outward(Rounding rounding, bool negative) {
  return rounding == (negative ? Rounding::down : Rounding::up);
}

// ue8m0 is only an exponent. It has no zero, no sign and one NaN.
constexpr int kExponentBias = 127, kExponentNan = 255;

u64 encode_exponent(double value, bool upward, bool stay_finite) {
  if (std::isnan(value)) return kExponentNan;
  const double size =
      std::clamp(std::abs(value), power_of_two(-kExponentBias), power_of_two(kExponentBias + 1));
  const int exponent = std::ilogb(size);
  return std::min(exponent + (upward && size > power_of_two(exponent)) + kExponentBias,
                  kExponentNan - stay_finite);
}

}  // namespace

double decode_float(u64 bits, Type type) {
  if (type == kF64) return std::bit_cast<double>(bits);
  if (type == kF32) return float_of(bits);
  if (type == kUE8M0) return u8(bits) == kExponentNan ? NAN : power_of_two(u8(bits) - kExponentBias);
  if (type == kUE4M3) bits &= 0x7f;
  const Format format = format_of(type);
  bits >>= format.padding;
  const u64 magnitude = bits & format.nan();
  const int exponent = magnitude >> format.fraction_bits;
  const u64 significand = (magnitude & low_bits(format.fraction_bits)) | u64{exponent > 0}
                                                                             << format.fraction_bits;
  double value = significand * power_of_two(std::max(exponent, 1) - format.bias() - format.fraction_bits);
  if (magnitude >= format.overflow()) {
    value = format.has_infinity && magnitude == format.overflow() ? INFINITY : NAN;
  }
  return bits & format.sign() ? -value : value;
}

u64 encode_float(double value, Type type, Rounding rounding, bool stay_finite) {
  if (type == kF64) return std::bit_cast<u64>(value);
  if (type == kUE8M0) return encode_exponent(value, rounding == Rounding::up, stay_finite);
  const Format format = format_of(type);
  stay_finite |= !format.has_nan;
  if (std::isnan(value)) return format.nan() << format.padding;
  const bool negative = std::signbit(value);
  const bool nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
  const bool outward = rounds_outward(rounding, negative);

  u64 magnitude = format.overflow();
  if (!std::isinf(value)) {
    const int smallest = 1 - format.bias();
    const int exponent = std::max<int>((std::bit_cast<u64>(value) >> 52 & 0x7ff) - 1023, smallest);
    const double scaled = std::abs(value) * power_of_two(format.fraction_bits - exponent);
    const u64 whole = static_cast<s64>(scaled);
    const double rest = scaled - whole;
    const bool wins_tie = rounding == Rounding::nearest_away || whole % 2;
    const bool up = nearest ? rest > 0.5 || (rest == 0.5 && wins_tie) : outward && rest > 0;
    // The implicit one, and any carry of the rounding, spill into the exponent.
    magnitude = std::min((u64(exponent - smallest) << format.fraction_bits) + whole + up, magnitude);
    stay_finite |= !nearest && !outward;
  }
  if (stay_finite && magnitude == format.overflow()) --magnitude;
  return (magnitude | (negative ? format.sign() : 0)) << format.padding;
}

u64 flush_subnormal(u64 bits, Type type) {
  const Format format = format_of(type);
  const bool subnormal = (bits >> format.padding & format.nan()) >> format.fraction_bits == 0;
  return subnormal ? bits & format.sign() << format.padding : bits;
}

}  // namespace pysuper::sim
