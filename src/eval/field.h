// A prime field, with the two infinities and poison beside its elements.
//
// The infinities obey what IEEE 754 says of them, and poison stands for NaN. An element has no sign, so an
// infinity times one is that multiple of a random element, which stands for an infinity of unknown sign.
#pragma once

#include "eval/arithmetic.h"

namespace pysuper {

constexpr Word kPoison = Word{1} << 63;
constexpr Word kInfinity = kPoison + 1;
constexpr Word kMinusInfinity = kPoison + 2;
inline bool is_special(Word word) { return word >= kPoison; }
inline bool is_infinite(Word word) { return word > kPoison; }

class Field {
 public:
  // Level 0 has the largest prime, and each is twice the next plus one.
  Field(int level, Word seed);

  Word prime() const { return prime_; }
  Word random(Word bits) const { return Wide(bits) * prime_ >> 64; }
  Word of_real(double real) const;
  Word of_integer(Word bits, DType dtype) const;
  Word finite(Word a) const;  // an infinity becomes the element that stands for it

  Word neg(Word a) const;
  Word add(Word a, Word b) const;
  Word sub(Word a, Word b) const { return add(a, neg(b)); }
  Word mul(Word a, Word b) const;
  Word sum(Word total, std::span<const Word> terms) const;
  Word dot(Word total, const Word* a, const Word* b, size_t count) const;
  void invert(std::span<Word> words) const;
  Word exp(Word exponent) const;  // the exponent belongs to the next level

  // Associative and commutative, changed by every operand, and bound by no other law: a sum under a keyed
  // permutation. Minus infinity is its identity.
  Word max(Word a, Word b) const;

 private:
  __extension__ using Wide = unsigned __int128;

  Word times(Word a, Word b) const { return reduce(Wide(a) * b); }
  Word reduce(Wide a) const;
  Word power(Word base, Word exponent) const;
  Word permute(Word a) const;
  Word unpermute(Word a) const;

  Word prime_, key_, infinity_;
  int bits_;
  Words powers_of_two_;        // by the exponent field of a double
  Words powers_of_generator_;  // for each byte of an exponent, by that byte's value
};

}  // namespace pysuper
