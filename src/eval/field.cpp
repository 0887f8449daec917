#include "eval/field.h"

#include <algorithm>
#include <cmath>

namespace pysuper {
namespace {

// Each is just under a power of two, and over 2^53, so that no finite double but zero is a multiple of one.
constexpr Word kPrimes[kLevels] = {288230376149889599, 144115188074944799, 72057594037472399,
                                   36028797018736199};
constexpr size_t kProductsPerSum = 2048;  // as many as 128 bits hold
constexpr int kExponents = 2047, kExponentBias = 1075;

constexpr Word kMultiplier = 0xd6e8feb86659fd93ull;
constexpr Word kInverseMultiplier = 0xcfee444d8b59a89bull;
static_assert(kMultiplier * kInverseMultiplier == 1);

}  // namespace

Field::Field(int level, Word seed)
    : prime_(kPrimes[level]),
      key_(keyed(seed, level)),
      infinity_(random(keyed(key_, 0))),
      bits_(std::bit_width(prime_)) {
  Word two = power((prime_ + 1) / 2, kExponentBias);
  for (int exponent = 0; exponent < kExponents; ++exponent, two = add(two, two))
    powers_of_two_.push_back(two);

  Word generator = power(random(keyed(key_, 1)), 2);  // the order of a square is the next prime
  for (size_t byte = 0; byte < sizeof(Word); ++byte) {
    Word entry = 1;
    for (int i = 0; i < 256; ++i, entry = times(entry, generator)) powers_of_generator_.push_back(entry);
    generator = entry;
  }
}

// The power of two just above the prime is a small number in the field, so high bits fold into low ones.
Word Field::reduce(Wide a) const {
  const Word excess = -prime_ & (~Word{0} >> (64 - bits_)), word_excess = excess << (64 - bits_);
  const auto fold = [&] { a = Wide(Word(a >> 64)) * word_excess + Word(a); };
  fold();
  fold();
  while (a >> 64) fold();
  const Word folded = (Word(a) >> bits_) * excess + (Word(a) & (prime_ + excess - 1));
  return std::min(folded, folded - prime_);
}

Word Field::power(Word base, Word exponent) const {
  Word result = 1;
  for (; exponent; exponent >>= 1, base = times(base, base)) {
    if (exponent & 1) result = times(result, base);
  }
  return result;
}

Word Field::of_real(double real) const {
  if (std::isnan(real)) return kPoison;
  if (std::isinf(real)) return real > 0 ? kInfinity : kMinusInfinity;
  constexpr Word kHiddenBit = Word{1} << 52;
  const Word bits = word_of(std::abs(real)), exponent = bits >> 52;
  const Word significand = exponent ? (bits % kHiddenBit) | kHiddenBit : bits * 2;
  const Word size = times(significand, powers_of_two_[exponent]);
  return real < 0 ? neg(size) : size;
}

Word Field::of_integer(Word bits, DType dtype) const {
  const bool negative = is_signed(dtype) && std::int64_t(bits) < 0;
  Word size = negative ? -bits : bits;
  // Reducing it would confuse two constants that are a prime apart.
  if (size > prime_ / 2) size = random(keyed(key_, size));
  return negative ? neg(size) : size;
}

Word Field::finite(Word a) const {
  return a == kInfinity ? infinity_ : a == kMinusInfinity ? neg(infinity_) : a;
}

Word Field::neg(Word a) const {
  if (is_special(a)) return a == kPoison ? a : a == kInfinity ? kMinusInfinity : kInfinity;
  return a ? prime_ - a : 0;
}

Word Field::add(Word a, Word b) const {
  if (!is_special(a | b)) return std::min(a + b, a + b - prime_);
  return is_special(a & b) && a != b ? kPoison : std::max(a, b);
}

Word Field::mul(Word a, Word b) const {
  if (!is_special(a | b)) return times(a, b);
  if (a == kPoison || b == kPoison || a == 0 || b == 0) return kPoison;
  if (is_special(a & b)) return a == b ? kInfinity : kMinusInfinity;
  if (std::min(a, b) == 1) return std::max(a, b);
  return times(finite(a), finite(b));
}

Word Field::sum(Word total, std::span<const Word> terms) const {
  Wide finite = 0;
  for (Word term : terms) {
    if (is_special(term)) {
      total = add(total, term);
    } else {
      finite += term;
    }
  }
  return add(total, reduce(finite));
}

Word Field::dot(Word total, const Word* a, const Word* b, size_t count) const {
  for (size_t start = 0; start < count; start += kProductsPerSum) {
    const size_t end = std::min(count, start + kProductsPerSum);
    Wide sum = 0;
    Word seen = 0;
    for (size_t i = start; i < end; ++i) {
      sum += Wide(a[i]) * b[i];
      seen |= a[i] | b[i];
    }
    if (!is_special(seen)) {
      total = add(total, reduce(sum));
      continue;
    }
    for (size_t i = start; i < end; ++i) total = add(total, mul(a[i], b[i]));
  }
  return total;
}

// One inversion serves all the elements.
void Field::invert(std::span<Word> words) const {
  const auto invertible = [](Word a) { return a != 0 && !is_special(a); };
  Words before(words.size());
  Word product = 1;
  for (size_t i = 0; i < words.size(); ++i) {
    before[i] = product;
    if (invertible(words[i])) product = times(product, words[i]);
  }
  Word inverse = power(product, prime_ - 2);
  for (size_t i = words.size(); i-- > 0;) {
    const Word a = words[i];
    words[i] = invertible(a) ? times(inverse, before[i]) : is_infinite(a) ? 0 : a ? kPoison : kInfinity;
    if (invertible(a)) inverse = times(inverse, a);
  }
}

Word Field::exp(Word exponent) const {
  if (is_special(exponent)) return exponent == kMinusInfinity ? 0 : exponent;
  Word result = 1;
  for (const Word* table = powers_of_generator_.data(); exponent; exponent >>= 8, table += 256) {
    result = times(result, table[exponent & 255]);
  }
  return result;
}

// Permutes the words of the prime's width, and goes round again where that leaves the field.
Word Field::permute(Word a) const {
  const Word mask = (Word{1} << bits_) - 1;
  do {
    for (int round = 0; round < 2; ++round) {
      a = (a + key_) * kMultiplier & mask;
      a ^= a >> (bits_ + 1) / 2;
    }
  } while (a >= prime_);
  return a;
}

Word Field::unpermute(Word a) const {
  const Word mask = (Word{1} << bits_) - 1;
  do {
    for (int round = 0; round < 2; ++round) {
      a ^= a >> (bits_ + 1) / 2;
      a = (a * kInverseMultiplier - key_) & mask;
    }
  } while (a >= prime_);
  return a;
}

Word Field::max(Word a, Word b) const {
  if (!is_special(a | b)) return unpermute(add(permute(a), permute(b)));
  if (a == kPoison || b == kPoison) return kPoison;
  return a == kMinusInfinity ? b : b == kMinusInfinity ? a : kInfinity;
}

}  // namespace pysuper
