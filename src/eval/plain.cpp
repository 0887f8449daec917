#include "eval/plain.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "ir/rounding.h"

namespace pysuper {
namespace {

void round_words(const FloatFormat& format, std::span<Word> words) {
  for (Word& word : words) word = word_of(round_to(format, real_of(word)));
}

// Out of range it saturates, as the GPU does.
Word truncate(double real, DType dtype) {
  if (dtype == DType::boolean) return real != 0;
  if (std::isnan(real)) return 0;
  if (dtype == DType::u64 && real >= 0) return real < 0x1p64 ? Word(real) : ~Word{0};
  return wrap(std::int64_t(std::clamp(real, -0x1p63, 0x1.fffffffffffffp62)), dtype);
}

template <class Real>
Word real_sum(Word start, std::span<const Word> terms) {
  Real total = real_of(start);
  for (Word term : terms) total += Real(real_of(term));
  return word_of(double(total));
}

// Each sum takes its terms in order, so only running several side by side hides the latency of an addition.
template <class Real, size_t kSums = 4>
void real_dot(std::span<Word> totals, std::span<const Word> a, const Word* b) {
  for (; totals.size() >= kSums; totals = totals.subspan(kSums), b += kSums * a.size()) {
    Real sums[kSums];
    for (size_t row = 0; row < kSums; ++row) sums[row] = real_of(totals[row]);
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t row = 0; row < kSums; ++row)
        sums[row] += Real(real_of(a[i]) * real_of(b[row * a.size() + i]));
    }
    for (size_t row = 0; row < kSums; ++row) totals[row] = word_of(double(sums[row]));
  }
  if constexpr (kSums > 1) real_dot<Real, 1>(totals, a, b);
}

double binade_of(double value) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & std::uint64_t{0x7ff} << 52);
}

// Keeps the short accumulator's bits below a binade.
double truncated(double value, double binade) {
  const double last_place = binade / (1 << kShortFractionBits);
  return binade == 0 || std::isinf(binade) ? value : std::trunc(value / last_place) * last_place;
}

// The FP8 tensor cores align a group of products and the sum so far to the largest. Ada's groups are the
// shorter, so they truncate more often.
double short_sum(double total, std::span<const Word> a, const Word* b) {
  constexpr size_t kGroup = 16;
  for (size_t first = 0; first < a.size(); first += kGroup) {
    const size_t end = std::min(first + kGroup, a.size());
    double top = binade_of(total);
    for (size_t i = first; i < end; ++i) top = std::max(top, binade_of(real_of(a[i]) * real_of(b[i])));
    total = truncated(total, top);
    for (size_t i = first; i < end; ++i) total += truncated(real_of(a[i]) * real_of(b[i]), top);
    total = truncated(total, binade_of(total));
  }
  return total;
}

// Drops the last bits of a number's significand.
double with_fraction_bits(double value, int bits) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & ~std::uint64_t{0} << (52 - bits));
}

double low_half(double value) { return value - with_fraction_bits(value, kTF32.fraction_bits); }

// The operands are already sums of two TF32s. The product of the low halves is left out, each instruction's
// sum is truncated, and those are added in float32.
double split_sum(float total, std::span<const Word> a, const Word* b) {
  constexpr size_t kDepth = 8;
  for (size_t first = 0; first < a.size(); first += kDepth) {
    double whole = 0, lows = 0;
    for (size_t i = first; i < std::min(first + kDepth, a.size()); ++i) {
      whole += real_of(a[i]) * real_of(b[i]);
      lows += low_half(real_of(a[i])) * low_half(real_of(b[i]));
    }
    total += float(std::isfinite(whole) ? with_fraction_bits(whole - lows, kFloat32.fraction_bits) : whole);
  }
  return total;
}

void round_to_halves(std::span<Word> words) {
  constexpr double kLargest = 0x1.fffff8p127;
  for (Word& word : words) {
    const double value = std::clamp(real_of(word), -kLargest, kLargest), low = low_half(value);
    if (std::isfinite(real_of(word))) word = word_of(value - low + round_to(kTF32, low));
  }
}

template <class T>
T unaligned(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

double widen_float16(std::uint32_t bits) {
  const std::uint32_t rest = (bits & 0x7fff) << 13;
  const float size = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(rest | 0x7f800000)
                                               : std::bit_cast<float>(rest) * 0x1p112f;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | (bits & 0x8000) << 16);
}

// As in NumPy, any of a byte's upper five bits is the sign.
double widen_e2m1(std::uint32_t bits) {
  constexpr double kSizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return bits > 7 ? -kSizes[bits % 8] : kSizes[bits];
}

double widen_e8m0(int bits) { return bits == 0xff ? NAN : std::ldexp(1, bits - 127); }

double widen_e4m3(std::uint32_t bits) {
  return (bits & 0x7f) == 0x7f ? NAN : 256 * widen_float16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

}  // namespace

double to_real(Word word, DType dtype) {
  if (is_float(dtype)) return real_of(word);
  return dtype == DType::u64 ? double(word) : double(std::int64_t(word));
}

Word apply_plain(const Operation& operation, const std::array<Word, 3>& operands) {
  const auto [op, from, to] = operation;
  if (op == Op::select) return operands[operands[0] ? 1 : 2];
  if (op == Op::cast && is_float(to)) return word_of(to_real(operands[0], from));
  if (!is_float(from)) {
    const auto result =
        op_info(op).integer(std::bit_cast<std::array<std::int64_t, 3>>(operands).data(), from);
    return is_float(to) ? result : wrap(result, to);
  }
  const double real = op_info(op).real(std::bit_cast<std::array<double, 3>>(operands).data());
  return is_float(to) ? word_of(real) : truncate(real, to);
}

Word read_element(const char* address, DType dtype) {
  switch (dtype) {
    case DType::boolean: return *address != 0;
    case DType::i8: return unaligned<std::int8_t>(address);
    case DType::u8: return unaligned<std::uint8_t>(address);
    case DType::i16: return unaligned<std::int16_t>(address);
    case DType::u16: return unaligned<std::uint16_t>(address);
    case DType::i32: return unaligned<std::int32_t>(address);
    case DType::u32: return unaligned<std::uint32_t>(address);
    case DType::e4m3: return word_of(widen_e4m3(unaligned<std::uint8_t>(address)));
    case DType::e5m2: return word_of(widen_float16(unaligned<std::uint8_t>(address) << 8));
    case DType::e2m1: return word_of(widen_e2m1(unaligned<std::uint8_t>(address)));
    case DType::e8m0: return word_of(widen_e8m0(unaligned<std::uint8_t>(address)));
    case DType::f16: return word_of(widen_float16(unaligned<std::uint16_t>(address)));
    case DType::bf16: return word_of(std::bit_cast<float>(unaligned<std::uint16_t>(address) * 0x10000u));
    case DType::f32: return word_of(unaligned<float>(address));
    default: return unaligned<Word>(address);
  }
}

void PlainArithmetic::embed(DType dtype, std::span<Word> words) const {
  if (rounding_ == Rounding::all && is_float(dtype)) round_words(kFloat32, words);
}

void PlainArithmetic::map(const Operation& operation, const Operands& operands, std::span<Word> out) const {
  const int arity = op_info(operation.op).arity;
  const Word *a = operands[0].words, *b = operands[arity > 1].words, *c = operands[arity - 1].words;
  const auto each = [&](auto function) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = word_of(function(real_of(a[i]), real_of(b[i])));
  };
  // The commonest operators are inlined.
  switch (is_float(operation.from) ? operation.op : Op::cast) {
    case Op::add: each(std::plus{}); break;
    case Op::sub: each(std::minus{}); break;
    case Op::mul: each(std::multiplies{}); break;
    case Op::div: each(std::divides{}); break;
    default:
      for (size_t i = 0; i < out.size(); ++i) out[i] = apply_plain(operation, {a[i], b[i], c[i]});
  }
  embed(operation.to, out);
}

Word PlainArithmetic::fold(Op op, DType dtype, Word total, std::span<const Word> terms) const {
  const bool rounds = rounding_ == Rounding::all && is_float(dtype);
  if (op == Op::add && is_float(dtype))
    return rounds ? real_sum<float>(total, terms) : real_sum<double>(total, terms);
  for (Word term : terms) {
    total = apply_plain({op, dtype, dtype}, {total, term});
    if (rounds) total = word_of(float(real_of(total)));
  }
  return total;
}

void PlainArithmetic::dot(DType dtype, std::span<Word> totals, std::span<const Word> a, const Word* b) const {
  if (is_float(dtype))
    return rounding_ == Rounding::all ? real_dot<float>(totals, a, b) : real_dot<double>(totals, a, b);
  for (Word& total : totals) {
    for (Word factor : a) total += factor * *b++;
    total = wrap(total, dtype);
  }
}

void PlainArithmetic::dot_on(Unit unit, DType dtype, std::span<Word> totals, std::span<const Word> a,
                             const Word* b) const {
  const bool is_split = unit == Unit::tf32x3;
  if (!(is_float8(unit) || is_split) || rounding_ != Rounding::all) return dot(dtype, totals, a, b);
  for (Word& total : totals) {
    total = word_of(is_split ? split_sum(real_of(total), a, b) : short_sum(real_of(total), a, b));
    b += a.size();
  }
}

void PlainArithmetic::round_for_store(DType stored, std::span<Word> words) const {
  if (!is_float(stored)) {
    for (Word& word : words) word = wrap(word, stored);
  } else if (rounding_ != Rounding::none && stored == DType::e4m3) {
    for (Word& word : words) word = word_of(round_to_e4m3(real_of(word)));
  } else if (rounding_ != Rounding::none && stored == DType::e5m2) {
    round_words(kE5M2, words);
  } else if (rounding_ != Rounding::none && (stored == DType::e2m1 || stored == DType::e8m0)) {
    const auto round = op_info(op_named(stored == DType::e2m1 ? "round_e2m1" : "round_e8m0")).real;
    for (Word& word : words) word = word_of(round(std::array{real_of(word)}.data()));
  } else if (rounding_ != Rounding::none) {
    round_words(stored == DType::f16 ? kFloat16 : stored == DType::bf16 ? kBFloat16 : kFloat32, words);
  }
}

void PlainArithmetic::round_for_unit(Unit unit, DType dtype, std::span<Word> words) const {
  if (unit == Unit::i8) {
    round_for_store(dtype == DType::u8 ? dtype : DType::i8, words);
  } else if (is_float8(unit)) {
    round_for_store(unit == Unit::e4m3 ? DType::e4m3 : DType::e5m2, words);
  } else if (unit == Unit::tf32x3) {
    if (rounding_ == Rounding::all) round_to_halves(words);
  } else if (unit != Unit::scalar && !is_block_scaled(unit) && rounding_ != Rounding::none) {
    round_words(unit == Unit::f16 ? kFloat16 : unit == Unit::bf16 ? kBFloat16 : kTF32, words);
  }
}

}  // namespace pysuper
