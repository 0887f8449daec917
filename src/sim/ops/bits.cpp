// Logic, shifts, bit fields and byte permutations.
#include <algorithm>

#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

Type take_integer_type(Decoder& d) {
  const Type type = d.instruction.type = d.take_type();
  d.require(!type.is_float() && type.count == 1 && type.width <= 64);
  return type;
}

template <class Operation>
void decode_logic(Decoder& d) {
  const Type type = take_integer_type(d);
  d.write(type);
  if (d.name() == "not") d.read(Operand{.value = ~u64{0}}, type);
  d.read(type, d.name() == "not" ? 1 : 2);
  d.instruction.spread = d.name() == "and" || d.name() == "or" ? Spread::masked : Spread::bitwise;
  d.instruction.mode = d.name() == "or";
  d.compute(type.rows() == 1 ? lanewise([](u32 a, u32 b) { return Operation{}(a, b); })
                             : lanewise([](u32 a, u32 a_high, u32 b, u32 b_high) {
                                 return Results<2>{Operation{}(a, b), Operation{}(a_high, b_high)};
                               }));
}

void decode_logical_not(Decoder& d) {
  const Type type = take_integer_type(d);
  d.write(type);
  d.read(type);
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](Modifiers m, T a) -> T { return extend(a, m.type) == 0; });
  }));
}

void decode_lookup_logic(Decoder& d) {
  d.write(take_integer_type(d));
  d.read(kB32, 3);
  d.read_constant(d.next_integer());
  d.instruction.spread = Spread::bitwise;
  d.compute(vectorized([](u32 a, u32 b, u32 c, u32 table) {
    const auto pick = [](u32 by, u32 one, u32 zero) { return (by & one) | (~by & zero); };
    const auto by_c = [&](u32 entry) { return pick(c, -(table >> (entry + 1) & 1), -(table >> entry & 1)); };
    return pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)));
  }));
}

// Takes the result, `data` operands whose bits move, and `controls` operands that say where.
Type take_moving_operands(Decoder& d, u32 data, u32 controls) {
  const Type type = take_integer_type(d);
  d.write(type);
  while (data--) d.read_data(d.next(), type);
  d.read(kB32, controls);
  return type;
}

void decode_shift_left(Decoder& d) {
  d.compute(by_rows(take_moving_operands(d, 1, 1), []<class T>(T) {
    constexpr u32 kBits = 8 * sizeof(T);
    return vectorized([](T a, u32 by) -> T { return a << by % kBits & -T{by < kBits}; });
  }));
}

void decode_shift_right(Decoder& d) {
  const Type type = take_moving_operands(d, 1, 1);
  d.require(type.width >= 16);
  d.compute(by_integer_type(type, []<class T>(T) {
    return vectorized([](T a, u32 by) -> T {
      constexpr u32 kLast = 8 * sizeof(T) - 1;
      return a >> std::min(by, kLast) & -T{std::is_signed_v<T> || by <= kLast};
    });
  }));
}

void decode_funnel_shift(Decoder& d) {
  d.instruction.mode = d.take_one({"r", "l"});
  d.instruction.saturate = d.take_one({"wrap", "clamp"});
  take_moving_operands(d, 2, 1);
  d.compute(lanewise([](Modifiers m, u64 both, u32 by) -> u32 {
    by = m.saturate ? std::min(by, 32u) : by % 32;
    return both >> (m.mode ? 32 - by : by);
  }));
}

u64 extract_field(u64 value, u32 position, u32 length, Type type) {
  if (length == 0) return 0;
  value = extend(value, type);
  const u64 shifted = type.is_signed() ? s64(value) >> std::min(position, 63u)
                      : position < 64  ? value >> position
                                       : 0;
  return extend(shifted, {type.family, u8(std::min(length, 64u))});
}

void decode_extract(Decoder& d) {
  d.compute(by_rows(take_moving_operands(d, 1, 2), []<class T>(T) {
    return lanewise([](Modifiers m, T a, u8 position, u8 length) -> T {
      return extract_field(a, position, length, m.type);
    });
  }));
}

void decode_insert(Decoder& d) {
  d.compute(by_rows(take_moving_operands(d, 2, 2), []<class T>(T) {
    return lanewise([](T field, T into, u8 position, u8 length) -> T {
      if (position >= 8 * sizeof(T)) return into;
      const T mask = low_bits(length) << position;
      return (into & ~mask) | (field << position & mask);
    });
  }));
}

void decode_extend(Decoder& d) {
  d.instruction.saturate = d.take_one({"wrap", "clamp"});
  take_moving_operands(d, 1, 1);
  d.compute(lanewise([](Modifiers m, u32 a, u32 length) -> u32 {
    return extract_field(a, 0, m.saturate ? std::min(length, 32u) : length % 32, m.type);
  }));
}

void decode_mask(Decoder& d) {
  d.instruction.saturate = d.take_one({"wrap", "clamp"});
  take_moving_operands(d, 0, 2);
  d.compute(lanewise([](Modifiers m, u32 position, u32 length) -> u32 {
    return m.saturate ? low_bits(length) << std::min(position, 32u) : low_bits(length % 32) << position % 32;
  }));
}

void decode_reverse(Decoder& d) {
  d.compute(by_rows(take_moving_operands(d, 1, 0), []<class T>(T) {
    return lanewise([](T a) {
      T reversed = 0;
      for (u32 bit = 0; bit < 8 * sizeof(T); ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  }));
}

enum Count : u8 { kOnes, kLeadingZeros, kHighestBit, kShiftToTop };

template <class T>
u32 count_bits(Modifiers m, T a) {
  if (m.mode == kOnes) return std::popcount(a);
  if (m.mode == kLeadingZeros) return std::countl_zero(a);
  if (m.type.is_signed() && s64(extend(a, m.type)) < 0) a = ~a;
  return a == 0 ? ~0u : m.mode == kShiftToTop ? std::countl_zero(a) : std::bit_width(a) - 1;
}

template <Count kCount>
void decode_count(Decoder& d) {
  d.instruction.mode = kCount == kHighestBit && d.take("shiftamt") ? kShiftToTop : kCount;
  const Type type = take_integer_type(d);
  d.write(kB32);
  d.read(type);
  d.compute(
      by_rows(type, []<class T>(T) { return lanewise([](Modifiers m, T a) { return count_bits(m, a); }); }));
}

void decode_find_nth_set(Decoder& d) {
  take_moving_operands(d, 0, 3);
  d.compute(lanewise([](u32 mask, u32 position, s32 offset) {
    if (offset == 0) return position < 32 && has(mask, position) ? position : ~0u;
    const s32 step = offset > 0 ? 1 : -1;
    for (; position < 32; position += step) {
      if (has(mask, position) && (offset -= step) == 0) return position;
    }
    return ~0u;
  }));
}

u32 permute_bytes(u64 bytes, u32 selectors) {
  u32 result = 0;
  for (u32 index = 0; index < 4; ++index) {
    const u32 selector = selectors >> 4 * index;
    const s8 byte = bytes >> 8 * (selector & 7);
    result |= u32{u8(selector & 8 ? byte >> 7 : byte)} << 8 * index;
  }
  return result;
}

// The selectors that each named mode of prmt stands for, by the low two bits of its operand.
constexpr u16 kNamedPermutations[][4] = {
    {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
    {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
};

void decode_permute(Decoder& d) {
  const auto named = d.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  d.instruction.mode = named.value_or(0);
  take_moving_operands(d, 2, 1);
  d.compute(named ? lanewise([](Modifiers m, u64 bytes, u32 selector) {
    return permute_bytes(bytes, kNamedPermutations[m.mode][selector % 4]);
  })
                  : lanewise([](u64 bytes, u32 selectors) { return permute_bytes(bytes, selectors); }));
}

constexpr Opcode kOpcodes[] = {
    {"and", decode_logic<std::bit_and<u32>>},
    {"or", decode_logic<std::bit_or<u32>>},
    {"xor", decode_logic<std::bit_xor<u32>>},
    {"not", decode_logic<std::bit_xor<u32>>},
    {"cnot", decode_logical_not},
    {"lop3", decode_lookup_logic},
    {"shl", decode_shift_left},
    {"shr", decode_shift_right},
    {"shf", decode_funnel_shift},
    {"bfe", decode_extract},
    {"bfi", decode_insert},
    {"szext", decode_extend},
    {"bmsk", decode_mask},
    {"brev", decode_reverse},
    {"popc", decode_count<kOnes>},
    {"clz", decode_count<kLeadingZeros>},
    {"bfind", decode_count<kHighestBit>},
    {"fns", decode_find_nth_set},
    {"prmt", decode_permute},
};

}  // namespace

Opcodes bit_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
