// Integer arithmetic.
#include <algorithm>

#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

using s128 = __int128;
using u128 = unsigned __int128;

s32 saturated(s64 value) { return std::clamp<s64>(value, INT32_MIN, INT32_MAX); }

// Takes the type, the result and `inputs` operands of that type.
Type take_operands(Decoder& d, u32 inputs) {
  const Type type = d.instruction.type = d.take_type();
  d.require(!type.is_float() && type.width >= 16 && type.width <= 64);
  d.write(type);
  d.read(type, inputs);
  return type;
}

// The upper half of the full product.
u64 high_product(u64 a, u64 b, Type type) {
  const auto widened = [&](u64 value) {
    return type.is_signed() ? u128(s128{s64(extend(value, type))}) : u128{extend(value, type)};
  };
  return widened(a) * widened(b) >> type.width;
}

enum CarryStep : u8 { kAdd, kSubtract, kMultiplyLow, kMultiplyHigh };

// Returns the result's rows, and then the carry or borrow.
template <class T>
auto with_carry(Modifiers m, T a, T b, T c, u32 carry) {
  if (m.mode >= kMultiplyLow) {
    a = m.mode == kMultiplyLow ? a * b : high_product(a, b, m.type);
    b = c;
  }
  const u128 sum = m.mode == kSubtract ? u128{a} - b - carry : u128{a} + b + carry;
  Results<sizeof(T) / 4 + 1> results;
  for (u32 row = 0; row < results.size(); ++row) results[row] = sum >> 32 * row;
  results.back() &= 1;
  return results;
}

// add.cc, addc, sub.cc, subc, mad.cc and madc.
void decode_carry(Decoder& d, bool carries_out) {
  const bool multiplies = d.name().starts_with("mad");
  d.instruction.mode = multiplies ? kMultiplyLow + d.take_one({"lo", "hi"}) : d.name().starts_with("sub");
  const Type type = take_operands(d, multiplies ? 3 : 2);
  d.require(type.width >= 32);
  if (!multiplies) d.read(Operand{}, type);
  d.in.push_back(d.name().ends_with('c') ? d.linker.carry() : d.linker.constant(0));
  d.out.push_back(carries_out ? d.linker.carry() : d.linker.sink());
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b, T c, u32 carry) { return with_carry(m, a, b, c, carry); });
  }));
}

void decode_carry_in(Decoder& d) { decode_carry(d, d.take("cc")); }

void decode_add(Decoder& d) {
  if (d.take("cc")) return decode_carry(d, true);
  const bool adds = d.name() == "add";
  const Type type = take_operands(d, 2);
  if (type.count == 2) {
    d.require(adds);
    d.compute(lanewise([](u32 a, u32 b) { return ((a & 0xffff0000) + (b & 0xffff0000)) | u16(a + b); }));
  } else if (d.take("sat")) {
    d.compute(adds ? lanewise([](s32 a, s32 b) { return saturated(s64{a} + b); })
                   : lanewise([](s32 a, s32 b) { return saturated(s64{a} - b); }));
  } else if (type.width == 64) {
    // In halves, which saves the vector unit from interleaving rows.
    d.compute(adds ? lanewise([](u32 a, u32 a_high, u32 b, u32 b_high) {
      return Results<2>{a + b, a_high + b_high + (a + b < a)};
    })
                   : lanewise([](u64 a, u64 b) { return a - b; }));
  } else {
    d.compute(adds ? lanewise([](u32 a, u32 b) { return a + b; })
                   : lanewise([](u32 a, u32 b) { return a - b; }));
  }
}

Computation wide_product(Type type) {
  if (type.width == 16) {
    return lanewise(
        [](Modifiers m, u32 a, u32 b, u32 c) -> u32 { return extend(a, m.type) * extend(b, m.type) + c; });
  }
  return type.is_signed() ? vectorized([](s32 a, s32 b, u64 c) { return s64{a} * b + c; })
                          : vectorized([](u32 a, u32 b, u64 c) { return u64{a} * b + c; });
}

u32 product24(Modifiers m, u32 a, u32 b, s32 c) {
  const Type narrow{m.type.family, 24};
  const s32 part = extend(a, narrow) * extend(b, narrow) >> 16 * m.mode;
  return m.saturate ? saturated(s64{part} + c) : u32(part) + c;
}

// mul is mad with nothing to add.
void decode_multiply(Decoder& d) {
  if (d.take("cc")) return decode_carry(d, true);
  enum { kLow, kHigh, kWide };
  const u8 part = d.instruction.mode = d.take_one({"lo", "hi", "wide"});
  const Type type = d.instruction.type = d.take_type();
  d.require(!type.is_float() && type.count == 1 && type.width >= 16 &&
            type.width <= (part == kWide ? 32 : 64));
  const Type result{type.family, u8(part == kWide ? 2 * type.width : type.width)};
  d.write(result);
  d.read(type, 2);
  const Operand zero;
  d.read(d.name().starts_with("mad") ? d.next() : zero, result);
  d.instruction.saturate = part == kHigh && type == kS32 && d.take("sat");

  if (d.name().ends_with("24")) {
    d.compute(lanewise([](Modifiers m, u32 a, u32 b, s32 c) { return product24(m, a, b, c); }));
  } else if (part == kWide) {
    d.compute(wide_product(type));
  } else if (part == kLow) {
    d.compute(by_rows(type, []<class T>(T) { return vectorized([](T a, T b, T c) { return a * b + c; }); }));
  } else {
    d.compute(by_rows(type, []<class T>(T) {
      return lanewise([](Modifiers m, T a, T b, T c) -> T {
        const T high = high_product(a, b, m.type);
        return m.saturate ? saturated(s64{s32(high)} + s32(c)) : high + c;
      });
    }));
  }
}

// Division by zero gives all ones, as the hardware does; the manual leaves it open.
u64 divide(u64 a, u64 b, Type type, bool remainder) {
  a = extend(a, type);
  b = extend(b, type);
  if (b == 0) return ~u64{0};
  if (!type.is_signed()) return remainder ? a % b : a / b;
  if (s64(b) == -1) return remainder ? 0 : -a;
  return remainder ? s64(a) % s64(b) : s64(a) / s64(b);
}

void decode_divide(Decoder& d) {
  d.instruction.mode = d.name() == "rem";
  d.compute(by_rows(take_operands(d, 2), []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b) -> T { return divide(a, b, m.type, m.mode); });
  }));
}

bool is_less(u64 a, u64 b, Type type) {
  return type.is_signed() ? s64(extend(a, type)) < s64(extend(b, type)) : extend(a, type) < extend(b, type);
}

u64 extreme(Modifiers m, u64 a, u64 b) {
  u64 result = 0;
  for (u32 shift = 0; shift < m.type.bits(); shift += m.type.width) {
    u64 chosen = (is_less(a >> shift, b >> shift, m.type) == bool(m.mode) ? b : a) >> shift;
    if (m.relu && is_less(chosen, 0, m.type)) chosen = 0;
    result |= (chosen & low_bits(m.type.width)) << shift;
  }
  return result;
}

void decode_extreme(Decoder& d) {
  const bool largest = d.name() == "max";
  d.instruction.mode = largest;
  d.instruction.relu = d.take("relu");
  const Type type = take_operands(d, 2);
  if (type == kS32 && !d.instruction.relu) {
    return d.compute(largest ? lanewise([](s32 a, s32 b) { return a > b ? a : b; })
                             : lanewise([](s32 a, s32 b) { return a < b ? a : b; }));
  }
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b) -> T { return extreme(m, a, b); });
  }));
}

void decode_sign(Decoder& d) {
  d.instruction.mode = d.name() == "neg";
  d.compute(by_rows(take_operands(d, 1), []<class T>(T) {
    return lanewise([](Modifiers m, T a) -> T { return m.mode || s64(extend(a, m.type)) < 0 ? -a : a; });
  }));
}

void decode_absolute_difference(Decoder& d) {
  d.compute(by_rows(take_operands(d, 3), []<class T>(T) {
    return lanewise(
        [](Modifiers m, T a, T b, T c) -> T { return c + (is_less(a, b, m.type) ? b - a : a - b); });
  }));
}

// Of packed bytes or halves: the one video instruction that the hardware still has.
void decode_packed_difference(Decoder& d) {
  d.take_type();
  const Type type = d.take_type();
  d.require(d.take_type() == type && !type.is_float());
  d.instruction.type = {type.family, u8(d.name().ends_with('4') ? 8 : 16)};
  d.instruction.mode = d.take("add");
  d.write(kB32);
  d.read(kB32, 3);
  d.compute(lanewise([](Modifiers m, u32 a, u32 b, u32 c) {
    u32 result = m.mode ? c : 0;
    for (u32 shift = 0; shift < 32; shift += m.type.width) {
      const u32 difference = std::abs(s32(extend(a >> shift, m.type) - extend(b >> shift, m.type)));
      result += difference << (m.mode ? 0 : shift);
    }
    return result;
  }));
}

// dp4a multiplies four bytes by four; dp2a two halves by the lower or upper two bytes.
void decode_dot(Decoder& d) {
  const bool halves = d.name() == "dp2a";
  d.instruction.mode = halves ? 16 * d.take_one({"lo", "hi"}) : 0;
  d.instruction.type = {d.take_type().family, u8(halves ? 16 : 8)};
  d.instruction.source_type = {d.take_type().family, 8};
  d.write(kB32);
  d.read(kB32, 3);
  if (halves) d.instruction.spread = Spread::dot;  // compilers leave the other two bytes unwritten
  d.compute(lanewise([](Modifiers m, u32 a, u32 b, u32 sum) {
    for (u32 term = 0; term * m.type.width < 32; ++term) {
      sum += extend(a >> term * m.type.width, m.type) * extend(b >> (m.mode + 8 * term), m.source_type);
    }
    return sum;
  }));
}

template <void (*kDecodeInteger)(Decoder&)>
void by_type(Decoder& d) {
  d.peek_type().is_float() ? decode_float_arithmetic(d) : kDecodeInteger(d);
}

constexpr Opcode kOpcodes[] = {
    {"add", by_type<decode_add>},
    {"sub", by_type<decode_add>},
    {"mul", by_type<decode_multiply>},
    {"mad", by_type<decode_multiply>},
    {"div", by_type<decode_divide>},
    {"min", by_type<decode_extreme>},
    {"max", by_type<decode_extreme>},
    {"abs", by_type<decode_sign>},
    {"neg", by_type<decode_sign>},
    {"rem", decode_divide},
    {"mul24", decode_multiply},
    {"mad24", decode_multiply},
    {"addc", decode_carry_in},
    {"subc", decode_carry_in},
    {"madc", decode_carry_in},
    {"sad", decode_absolute_difference},
    {"vabsdiff2", decode_packed_difference},
    {"vabsdiff4", decode_packed_difference},
    {"dp4a", decode_dot},
    {"dp2a", decode_dot},
};

}  // namespace

Opcodes integer_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
