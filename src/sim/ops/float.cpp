// Floating-point arithmetic. One slow path serves every type and modifier: it works in float64,
// keeps a trace of any inexactness in the last bit, and rounds once to the instruction's type.
// The common float32 and float16 forms have vector code beside it, which gives the same bits if it is exact.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "sim/ops/lanewise.h"
#include "sim/ops/opcodes.h"

namespace pysuper::sim {
namespace {

// In the order of the names in operation_named.
enum Operation : u8 {
  kAdd,
  kSub,
  kMul,
  kFma,
  kDiv,
  kMin,
  kMax,
  kAbs,
  kNeg,
  kRcp,
  kSqrt,
  kRsqrt,
  kEx2,
  kLg2,
  kSin,
  kCos,
  kTanh
};
enum Variant : u8 {
  kApproximate = 1,
  kFullRange = 2,
  kKeepsNan = 4,
  kXorSign = 8,
  kMagnitudes = 16,
  kThreeInputs = 32
};

Operation operation_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"add", "sub",  "mul",   "fma", "div", "min", "max", "abs", "neg",
                                         "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"};
  return name == "mad" ? kFma : Operation(std::ranges::find(kNames, name) - kNames);
}

u32 arity(u8 operation) { return operation == kFma ? 3 : operation <= kMax ? 2 : 1; }

double evaluate(u8 operation, double a, double b, double c) {
  switch (operation) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kFma: return std::fma(a, b, c);
    case kDiv: return a / b;
    case kRcp: return 1 / a;
    case kSqrt: return std::sqrt(a);
    case kRsqrt: return 1 / std::sqrt(a);
    case kEx2: return std::exp2(a);
    case kLg2: return std::log2(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    default: return std::tanh(a);
  }
}

double evaluate_rounded(Rounding rounding, u8 operation, double a, double b, double c) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
  // Volatile, or the compiler may move the arithmetic across the change of mode.
  volatile double inputs[] = {a, b, c};
  std::fesetround(kModes[static_cast<int>(rounding)]);
  volatile double result = evaluate(operation, inputs[0], inputs[1], inputs[2]);
  std::fesetround(FE_TONEAREST);
  return result;
}

// a * b + c, where the product is exact, rounded to odd: rounding that again is as good as rounding once.
double fused_to_odd(double a, double b, double c) {
  const double product = a * b, sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<u64>(sum) % 2) return sum;
  return std::nextafter(sum, error * INFINITY);
}

double keep_bits(double value, int bits) {
  if (!std::isfinite(value)) return value;
  const u64 unit = u64{1} << (53 - bits);
  return std::bit_cast<double>((std::bit_cast<u64>(value) + unit / 2) & -unit);
}

// Loses about as much as the manual allows, so that a kernel cannot rely on more.
double approximate(Modifiers m, double a, double b) {
  if (m.mode == kDiv) {
    const bool reciprocal_underflows = std::abs(b) > 0x1p126 && !(m.variant & kFullRange);
    return a * (reciprocal_underflows ? std::copysign(0.0, b) : keep_bits(1 / b, 24));
  }
  const double exact = evaluate(m.mode, a, b, 0);
  if (m.type == kF64) return m.flush ? keep_bits(exact, 21) : exact;
  if (m.type.width == 16) return exact;
  switch (m.mode) {
    case kTanh: return keep_bits(exact, 12);
    case kSin:
    case kCos: return std::nearbyint(exact * 0x1p21) * 0x1p-21;
    case kLg2: return std::nearbyint(exact * 0x1p23) * 0x1p-23;
    default: return keep_bits(exact, 23);
  }
}

double extreme(Modifiers m, double a, double b) {
  const bool opposite = std::signbit(a) != std::signbit(b);
  if (m.variant & kMagnitudes) {
    a = std::abs(a);
    b = std::abs(b);
  }
  double result = (a == b ? std::signbit(a) : a < b) == (m.mode == kMin) ? a : b;
  if (std::isnan(a) || std::isnan(b)) result = m.variant & kKeepsNan ? NAN : std::isnan(a) ? b : a;
  return m.variant & kXorSign && opposite ? -result : result;
}

u64 compute_element(Modifiers m, u64 a_bits, u64 b_bits, u64 c_bits) {
  const Type type = m.type.element();
  const auto flushed = [&](u64 bits) { return m.flush ? flush_subnormal(bits, type) : bits; };
  const u64 sign = u64{1} << (type.width - 1);
  if (m.mode == kAbs) return flushed(a_bits) & (sign - 1);
  if (m.mode == kNeg) return (flushed(a_bits) ^ sign) & low_bits(type.width);

  const double a = decode_float(flushed(a_bits), m.source_type),
               b = decode_float(flushed(b_bits), m.other_type);
  const double c = decode_float(flushed(c_bits), type);
  double result;
  if (m.mode == kMin || m.mode == kMax) {
    result = extreme(m, a, b);
    if (m.variant & kThreeInputs) result = extreme(m, result, c);
  } else if (m.variant & kApproximate) {
    result = approximate(m, a, b);
  } else if (m.rounding != Rounding::nearest_even) {
    result = evaluate_rounded(m.rounding, m.mode, a, b, c);
  } else {
    result = m.mode == kFma && type != kF64 ? fused_to_odd(a, b, c) : evaluate(m.mode, a, b, c);
  }
  if (m.saturate) result = result > 0 ? std::min(result, 1.0) : 0.0;
  if (m.relu && result <= 0) result = 0;
  return flushed(encode_float(result, type, m.rounding));
}

u64 compute_any(Modifiers m, u64 a, u64 b, u64 c) {
  const u64 low = compute_element(m, a, b, c);
  return m.type.count == 1 ? low : low | compute_element(m, a >> 16, b >> 16, c >> 16) << 16;
}

template <class Function>
Computation float32_form(Modifiers m, Function) {
  return m.flush ? vectorized([](float a, float b, float c) {
    return canonical(flushed(Function{}(flushed(a), flushed(b), flushed(c))));
  })
                 : vectorized([](float a, float b, float c) { return canonical(Function{}(a, b, c)); });
}

template <class Function>
Computation float16_form(Function) {
  return vectorized([](u32 a, u32 b, u32) {
    const auto half = [&](u32 shift) {
      return to_half(Function{}(from_half(a >> shift), from_half(b >> shift)));
    };
    return half(0) | half(16) << 16;
  });
}

// A series in place of the library's call, so that it becomes vector code. It errs by up to 2 ulp.
float ex2_approximate(float a) {
  constexpr float kTerms[] = {1.5252734e-5f, 1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f,
                              5.5504109e-2f, 0.24022651f,   0.69314718f,   1};
  constexpr float kRounder = 0x1.8p23f;
  const float bounded = float_of(choose(a < -160, bits_of(-160), choose(a > 160, bits_of(160), bits_of(a))));
  const float shifted = bounded + kRounder, fraction = bounded - (shifted - kRounder);
  float series = 0;
#pragma GCC unroll 8
  for (float term : kTerms) series = std::fma(series, fraction, term);
  const s32 whole = bits_of(shifted) - bits_of(kRounder), half = whole >> 1;
  const auto power = [](u32 exponent) { return float_of((exponent + 127) << 23); };
  return float_of(bits_of(series) & ~1u) * power(half) * power(whole - half);
}

std::optional<Computation> fast_form(Modifiers m) {
  if (m.saturate || m.relu || m.rounding != Rounding::nearest_even) return std::nullopt;
  if (m.type.element() == kF16 && !m.flush) {
    if (m.mode == kAdd) return float16_form(std::plus<float>{});
    if (m.mode == kSub) return float16_form(std::minus<float>{});
    if (m.mode == kMul) return float16_form(std::multiplies<float>{});
  }
  if (m.type != kF32 || m.source_type != kF32) return std::nullopt;
  const auto form = [&](auto function) { return float32_form(m, function); };
  if (m.mode == kEx2) return form([](float a, float, float) { return ex2_approximate(a); });
  if (m.variant == kKeepsNan && m.mode == kMax)
    return form([](float a, float b, float) { return extreme32<true>(a, b, 1); });
  if (m.variant == kThreeInputs && m.mode == kMax)
    return form([](float a, float b, float c) { return extreme32<true>(extreme32<true>(a, b, 0), c, 0); });
  if (m.variant) return std::nullopt;
  switch (m.mode) {
    case kAdd: return form([](float a, float b, float) { return a + b; });
    case kSub: return form([](float a, float b, float) { return a - b; });
    case kMul: return form([](float a, float b, float) { return a * b; });
    case kDiv: return form([](float a, float b, float) { return a / b; });
    case kFma: return form([](float a, float b, float c) { return std::fma(a, b, c); });
    case kMin: return form([](float a, float b, float) { return extreme32<false>(a, b, 0); });
    case kMax: return form([](float a, float b, float) { return extreme32<true>(a, b, 0); });
    default: return std::nullopt;
  }
}

void take_modifiers(Decoder& d) {
  Instruction& m = d.instruction;
  m.flush = d.take("ftz");
  if (m.mode <= kFma) {
    m.saturate = d.take("sat");
    m.relu = m.mode == kFma && d.take("relu");
  }
  if (m.mode == kMin || m.mode == kMax) {
    if (d.take("NaN")) m.variant |= kKeepsNan;
    if (m.type == kF32 && d.operands_left() == 4) m.variant |= kThreeInputs;
    if (!(m.variant & kThreeInputs) && d.take("xorsign")) m.variant |= kXorSign;
    if (m.variant & (kThreeInputs | kXorSign) && d.take("abs")) m.variant |= kMagnitudes;
    return;
  }
  if (m.mode == kDiv && d.take("full")) m.variant = kApproximate | kFullRange;
  if ((m.mode == kDiv || m.mode >= kRcp) && d.take("approx")) m.variant = kApproximate;
  d.require(m.mode < kRsqrt || m.variant, "it lacks .approx");
  if (!m.variant) d.take_rounding();
}

void choose_form(Decoder& d) {
  while (d.in.size() < 3 * d.instruction.type.rows()) d.read_constant(0);
  d.compute(fast_form(d.instruction).value_or(by_rows(d.instruction.type, []<class T>(T) {
    return lanewise([](Modifiers m, T a, T b, T c) -> T { return compute_any(m, a, b, c); });
  })));
}

// f32x2 becomes an instruction for each half.
void split_pair(Decoder& d) {
  Instruction half = d.instruction;
  half.type = kF32;
  const std::vector<RowId> in = d.in, out = d.out;
  for (u32 index = 0; index < 2; ++index) {
    if (index) d.then();
    d.instruction = half;
    d.instruction.counted = !index;
    d.in.clear();
    for (u32 row = index; row < in.size(); row += 2) d.in.push_back(in[row]);
    d.out = {out[index]};
    choose_form(d);
  }
}

void decode_copy_sign(Decoder& d) {
  const Type type = d.take_type();
  d.write(type);
  d.read(type, 2);
  d.compute(by_rows(type, []<class T>(T) {
    return lanewise(
        [](T sign, T magnitude) -> T { return (sign & ~(~T{0} >> 1)) | (magnitude & ~T{0} >> 1); });
  }));
}

template <class T>
bool is_of_class(Modifiers m, T a) {
  const int kind = std::fpclassify(a);
  const bool answers[] = {std::isfinite(a),
                          kind == FP_INFINITE,
                          kind != FP_NAN,
                          kind == FP_NAN,
                          kind == FP_NORMAL || kind == FP_ZERO,
                          kind == FP_SUBNORMAL};
  return answers[m.mode];
}

void decode_test(Decoder& d) {
  d.instruction.mode = d.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = d.take_type();
  d.write(kPred);
  d.read(type);
  d.compute(type == kF32 ? lanewise([](Modifiers m, float a) { return is_of_class(m, a); })
                         : lanewise([](Modifiers m, double a) { return is_of_class(m, a); }));
}

constexpr Opcode kOpcodes[] = {
    {"fma", decode_float_arithmetic},   {"rcp", decode_float_arithmetic}, {"sqrt", decode_float_arithmetic},
    {"rsqrt", decode_float_arithmetic}, {"ex2", decode_float_arithmetic}, {"lg2", decode_float_arithmetic},
    {"sin", decode_float_arithmetic},   {"cos", decode_float_arithmetic}, {"tanh", decode_float_arithmetic},
    {"copysign", decode_copy_sign},     {"testp", decode_test},
};

}  // namespace

void decode_float_arithmetic(Decoder& d) {
  Instruction& m = d.instruction;
  m.mode = operation_named(d.name());
  m.type = d.take_type();
  d.require(m.type.family == Family::ieee || m.type.family == Family::bfloat);
  // Blackwell adds 16-bit values, or their product, to a float32.
  const bool is_mixed = m.type == kF32 && m.mode <= kFma && m.mode != kMul && d.has_type();
  m.source_type = is_mixed ? d.take_type() : m.type.element();
  m.other_type = m.mode == kFma ? m.source_type : m.type.element();
  d.require(!is_mixed || m.source_type == kF16 || m.source_type == kBF16);
  take_modifiers(d);
  d.write(m.type);
  d.read(m.type, m.variant & kThreeInputs ? 3 : arity(m.mode));
  if (m.type.count == 2 && m.type.width == 32) return split_pair(d);
  if (m.type.count == 2) m.spread = Spread::halves;
  choose_form(d);
}

Opcodes float_opcodes() { return kOpcodes; }

}  // namespace pysuper::sim
