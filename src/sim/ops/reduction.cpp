#include "sim/ops/reduction.h"

#include <cmath>

namespace pysuper::sim {
namespace {

enum Variant : u8 { kMagnitudes = 1, kKeepsNan = 2 };

u64 reduce_floats(Reduction reduction, Type type, u64 a_bits, u64 b_bits) {
  // The float32 sum flushes subnormals; the 16-bit ones are spelled .noftz.
  const auto flushed = [&](u64 bits) {
    return type == kF32 && reduction == kSum ? flush_subnormal(bits, type) : bits;
  };
  const double a = decode_float(flushed(a_bits), type), b = decode_float(flushed(b_bits), type);
  return flushed(encode_float(reduction == kSum     ? a + b
                              : reduction == kLeast ? std::fmin(a, b)
                                                    : std::fmax(a, b),
                              type));
}

u64 reduce_element(Reduction reduction, Type type, u64 a, u64 b) {
  if (type.is_float() && reduction <= kGreatest) return reduce_floats(reduction, type, a, b);
  const bool less = type.is_signed() ? s64(extend(a, type)) < s64(extend(b, type)) : a < b;
  switch (reduction) {
    case kSum: return a + b;
    case kLeast: return less ? a : b;
    case kGreatest: return less ? b : a;
    case kAllBits: return a & b;
    case kAnyBits: return a | b;
    case kOddBits: return a ^ b;
    case kIncrement: return a >= b ? 0 : a + 1;
    case kDecrement: return a == 0 || a > b ? b : a - 1;
    default: return b;
  }
}

}  // namespace

Reduction take_reduction(Decoder& d, Type type) {
  d.take("noftz");
  const auto reduction =
      Reduction(d.take_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  d.require(type.width >= 16 && (type.width <= 64 || reduction >= kExchange));
  return reduction;
}

void reduce(Reduction reduction, Type type, u8* value, const u8* operand, u32 size) {
  const u32 step = std::min(type.width / 8, 8);
  for (u32 offset = 0; offset < size; offset += step) {
    u64 a = 0, b = 0;
    std::memcpy(&a, value + offset, step);
    std::memcpy(&b, operand + offset, step);
    a = reduce_element(reduction, {type.family, u8(8 * step)}, a, b);
    std::memcpy(value + offset, &a, step);
  }
}

void take_word_reduction(Decoder& d, Type type) {
  Instruction& m = d.instruction;
  m.type = type;
  m.mode = take_reduction(d, type);
  d.require(type.bits() == 32 && type.count == 1 && m.mode <= kOddBits);
  if (!type.is_float()) return;
  d.require(type == kF32 && (m.mode == kLeast || m.mode == kGreatest));
  m.variant = (d.take("abs") ? kMagnitudes : 0) | (d.take("NaN") ? kKeepsNan : 0);
}

u32 reduce_word(const Instruction& m, u32 a, u32 b) {
  if (m.type != kF32) return reduce_element(Reduction(m.mode), m.type, a, b);
  const u32 kept = m.variant & kMagnitudes ? low_bits(31) : low_bits(32);
  const auto extreme = m.mode == kGreatest ? extreme32<true> : extreme32<false>;
  return bits_of(extreme(float_of(a & kept), float_of(b & kept), m.variant & kKeepsNan));
}

}  // namespace pysuper::sim
