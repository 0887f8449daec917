// cvt: between integers and floats of every width, with every rounding.
#include <algorithm>
#include <cmath>

#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

enum Variant : u8 { kToInteger = 1, kStaysFinite = 2 };

u64 largest(Type type) { return low_bits(type.width - type.is_signed()); }
s64 smallest(Type type) { return type.is_signed() ? ~largest(type) : 0; }

u64 integer_to_integer(u64 value, Type from, Type to, bool saturate) {
  value = extend(value, from);
  if (!saturate) return extend(value, to);
  const bool negative = from.is_signed() && s64(value) < 0;
  return negative ? std::max<s64>(value, smallest(to)) : std::min(value, largest(to));
}

// Rounds the magnitude to float64's 53 bits: as asked if that is the result, and otherwise to odd.
double integer_to_double(Modifiers m, u64 value) {
  value = extend(value, m.source_type);
  const bool negative = m.source_type.is_signed() && s64(value) < 0;
  const u64 magnitude = negative ? -value : value;
  const int lost = std::max<int>(std::bit_width(magnitude), 53) - 53;
  const bool inexact = magnitude & low_bits(lost);
  u64 kept = magnitude >> lost;
  if (m.type != kF64) {
    kept |= inexact;
  } else if (m.rounding == (negative ? Rounding::down : Rounding::up)) {
    kept += inexact;
  }
  const bool to_nearest = m.type == kF64 && m.rounding == Rounding::nearest_even;
  const double rounded = to_nearest ? double(magnitude) : double(kept) * double(1 << lost);
  return negative ? -rounded : rounded;
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::toward_zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

u64 double_to_integer(Modifiers m, double value) {
  if (std::isnan(value)) {
    const bool gives_top_bit = m.source_type == kF64 || m.type.width == 64;
    return gives_top_bit ? extend(u64{1} << (m.type.width - 1), m.type) : 0;
  }
  if (value <= double(smallest(m.type))) return smallest(m.type);
  if (value >= double(largest(m.type))) return largest(m.type);
  return value < 0 ? u64(s64(value)) : u64(value);
}

u64 convert_element(Modifiers m, u64 bits) {
  const Type from = m.source_type.element(), to = m.type.element();
  if (!from.is_float() && !to.is_float()) return integer_to_integer(bits, from, to, m.saturate);
  if (m.flush && from == kF32) bits = flush_subnormal(bits, from);
  double value = from.is_float() ? decode_float(bits, from) : integer_to_double(m, bits);
  if (m.variant & kToInteger) value = round_to_integer(value, m.rounding);
  if (!to.is_float()) return double_to_integer(m, value);
  if (m.saturate) value = value > 0 ? std::min(value, 1.0) : 0.0;
  if (m.relu && value <= 0) value = 0;
  bits = encode_float(value, to, m.rounding, m.variant & kStaysFinite);
  return m.flush && to == kF32 ? flush_subnormal(bits, to) : bits;
}

u32 convert_pair(Modifiers m, u32 upper, u32 lower) {
  return convert_element(m, upper) << m.type.width | convert_element(m, lower);
}

std::optional<Computation> fast_integer_form(Type from, Type to) {
  if (from.width == 32 && to.width == 64) {
    return from.is_signed() ? lanewise([](s32 a) { return Results<2>{u32(a), u32(a >> 31)}; })
                            : lanewise([](u32 a) { return Results<2>{a, 0}; });
  }
  if (from.width == 64 && to.width == 32) return lanewise([](u32 low, u32) { return low; });
  if (from.width + to.width == 48 && !(from.width == 16 ? from : to).is_signed()) {
    return lanewise([](u32 a) { return a & 0xffff; });
  }
  return std::nullopt;
}

std::optional<Computation> fast_form(Modifiers m) {
  const Type from = m.source_type, to = m.type;
  if (m.saturate || m.relu || m.flush || m.variant || m.rounding != Rounding::nearest_even)
    return std::nullopt;
  if (!from.is_float() && !to.is_float()) return fast_integer_form(from, to);
  if (to == kF32) {
    const auto quiet = [](float a) { return choose(a != a, 0x7fffffff, bits_of(a)); };
    using Quiet = decltype(quiet);
    if (from == kF16) return vectorized([](u32 a) { return Quiet{}(from_half(a)); });
    if (from == kBF16) return lanewise([](u32 a) { return from_bfloat(a); });
    if (from == kS32) return lanewise([](s32 a) { return static_cast<float>(a); });
  }
  if (from != kF32) return std::nullopt;
  if (to == kF16) return vectorized([](float a) { return to_half(a); });
  if (to == kBF16) return vectorized([](float a) { return to_bfloat(a); });
  if (to.element() == kF16) return vectorized([](float a, float b) { return to_half(a) << 16 | to_half(b); });
  if (to.element() == kBF16)
    return vectorized([](float a, float b) { return to_bfloat(a) << 16 | to_bfloat(b); });
  return std::nullopt;
}

Computation general_form(Type from, Type to) {
  if (from.count == 2) {
    return lanewise([](Modifiers m, u32 both) { return convert_pair(m, both >> m.source_type.width, both); });
  }
  if (to.count == 2) return lanewise([](Modifiers m, u32 a, u32 b) { return convert_pair(m, a, b); });
  return by_rows(from, [&]<class From>(From) {
    return by_rows(to, []<class To>(To) {
      return lanewise([](Modifiers m, From a) -> To { return convert_element(m, a); });
    });
  });
}

void decode_convert(Decoder& d) {
  Instruction& m = d.instruction;
  const Type to = m.type = d.take_type(), from = m.source_type = d.take_type();
  d.require(std::min(to.bits(), from.bits()) >= 8 && (to.count == 1 || to.bits() <= 32) &&
            std::max(to.width, from.width) <= 64 && from.count <= to.count);
  if (const auto rounding = d.take_any({"rni", "rzi", "rmi", "rpi"})) {
    m.rounding = Rounding(*rounding);
    m.variant = kToInteger;
  } else {
    d.take_rounding();
    d.require(to.is_float() || !from.is_float(), "it lacks a rounding such as .rzi");
  }
  if (d.take("satfinite")) m.variant |= kStaysFinite;
  m.flush = d.take("ftz");
  m.saturate = d.take("sat");
  m.relu = d.take("relu");
  d.require(to.element() != kUE8M0 || m.rounding == Rounding::toward_zero || m.rounding == Rounding::up,
            "it lacks .rz or .rp");

  d.write(to);
  if (!from.is_float() && !to.is_float() && !m.saturate) {
    d.read_data(d.next(), from);
  } else {
    d.read(from, to.count / from.count);
  }
  if (to.count > from.count) m.spread = Spread::packed;
  d.compute(fast_form(m).value_or(general_form(from, to)));
}

// Saturates two integers, and shifts them in below the bits of a third.
void decode_pack(Decoder& d) {
  d.take_one({"sat"});
  const Type to = d.instruction.type = d.take_type();
  d.require(d.take_type() == kS32 && !to.is_float() && to.width <= 16);
  d.write(kB32);
  d.read(kS32, 2);
  d.take("b32") ? d.read(kB32) : d.read_constant(0);
  d.compute(lanewise([](Modifiers m, u32 a, u32 b, u32 rest) -> u32 {
    const auto narrowed = [&](u32 value) {
      return integer_to_integer(value, kS32, m.type, true) & low_bits(m.type.width);
    };
    return (u64{rest} << m.type.width | narrowed(a)) << m.type.width | narrowed(b);
  }));
}

constexpr Opcode kOpcodes[] = {{"cvt", decode_convert}, {"cvt.pack", decode_pack}};

}  // namespace

Opcodes convert_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
