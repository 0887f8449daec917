// Comparisons and selections. A comparison is the set of outcomes for which it holds.
#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

enum Outcome : u8 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

// Listed so that a name's position is its set of outcomes, less one.
u8 take_comparison(Decoder& d) {
  if (const auto found = d.take_any({"lo", "hi", "ls", "hs"})) {
    return (*found % 2 ? kGreater : kLess) | (*found / 2 ? kEqual : 0);
  }
  return 1 + d.take_one({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu",
                         "geu"});
}

template <class T>
u32 holds(u32 outcomes, T a, T b) {
  const u32 less = a<b, equal = a == b, greater = a> b;
  const u32 unordered = (less | equal | greater) ^ 1;
  return (less & outcomes) | (equal & outcomes >> 1) | (greater & outcomes >> 2) |
         (unordered & outcomes >> 3);
}

u32 compare_element(Modifiers m, u64 a, u64 b) {
  const Type type = m.source_type.element();
  if (type.is_signed()) return holds<s64>(m.mode, extend(a, type), extend(b, type));
  if (!type.is_float()) return holds(m.mode, extend(a, type), extend(b, type));
  const auto value = [&](u64 bits) {
    return decode_float(m.flush ? flush_subnormal(bits, type) : bits, type);
  };
  return holds(m.mode, value(a), value(b));
}

enum Combination : u8 { kAnd, kOr, kXor };

u32 combine(Modifiers m, u32 result, u32 other) {
  return m.variant == kAnd ? result & other : m.variant == kOr ? result | other : result ^ other;
}

// Reads a, b and the predicate that is combined with their comparison. Returns whether there is one.
bool read_comparison(Decoder& d) {
  d.instruction.mode = take_comparison(d);
  d.instruction.flush = d.take("ftz");
  d.instruction.source_type = d.take_type();
  d.require(d.instruction.source_type.width >= 16);
  d.read(d.instruction.source_type, 2);
  const auto combination = d.take_any({"and", "or", "xor"});
  d.instruction.variant = combination.value_or(kAnd);
  combination ? d.read(kPred) : d.read_constant(1);
  return combination.has_value();
}

void decode_set_predicate(Decoder& d) {
  d.write_with_predicate(kPred);
  const bool combines = read_comparison(d);
  const Type type = d.instruction.source_type;
  if (!combines && d.out.size() == 1 && !d.instruction.flush && (type == kF32 || !type.is_float())) {
    d.in.back() = d.linker.constant(d.instruction.mode);
    const auto form = []<class T>(T) {
      return vectorized([](T a, T b, u32 outcomes) { return holds(outcomes, a, b); });
    };
    return d.compute(type == kF32 ? form(float{}) : by_integer_type(type, form));
  }
  d.out.resize(2, d.linker.sink());
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b, u32 other) {
      const u32 first = compare_element(m, a, b);
      const u32 second = m.source_type.count == 2 ? compare_element(m, a >> 16, b >> 16) : first ^ 1;
      return Results<2>{combine(m, first, other), combine(m, second, other)};
    });
  }));
}

void decode_set(Decoder& d) {
  const Type type = d.instruction.type = d.take_type();
  d.write(type);
  read_comparison(d);
  const bool is_pair = d.instruction.source_type.count == 2;
  if (is_pair) d.instruction.spread = Spread::halves;
  d.instruction.size = type.is_float() ? encode_float(1, type.element()) : is_pair ? 0xffff : ~0u;
  d.compute(by_rows(d.instruction.source_type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b, u32 other) {
      const auto answer = [&](u32 shift) {
        return combine(m, compare_element(m, a >> shift, b >> shift), other) ? m.size << shift : 0;
      };
      return m.source_type.count == 2 ? answer(0) | answer(16) : answer(0);
    });
  }));
}

Type take_choices(Decoder& d) {
  const Type type = d.take_type();
  d.write(type);
  d.read_data(d.next(), type);
  d.read_data(d.next(), type);
  return type;
}

void decode_select(Decoder& d) {
  const Type type = take_choices(d);
  d.read(kPred);
  d.compute(type.rows() == 1 ? lanewise([](u32 a, u32 b, u32 first) { return choose(first, a, b); })
                             : lanewise([](u32 a, u32 a_high, u32 b, u32 b_high, u32 first) {
                                 return Results<2>{choose(first, a, b), choose(first, a_high, b_high)};
                               }));
}

void decode_select_by_sign(Decoder& d) {
  const Type type = take_choices(d);
  d.instruction.flush = d.take("ftz");
  d.instruction.mode = kEqual | kGreater;
  d.read(d.instruction.source_type = d.take_type());
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b, u32 sign) { return compare_element(m, sign, 0) ? a : b; });
  }));
}

constexpr Opcode kOpcodes[] = {
    {"setp", decode_set_predicate},
    {"set", decode_set},
    {"selp", decode_select},
    {"slct", decode_select_by_sign},
};

}  // namespace

Opcodes compare_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
