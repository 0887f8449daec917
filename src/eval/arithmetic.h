// The number types that programs are interpreted in.
//
// An element is one word in each of several planes. The plain plane holds a double or an integer, as the
// dtype says. The others are the levels of a tower of finite fields (symbolic.h). Zero is the zero word in
// all.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/ops.h"

namespace pysuper {

using Word = std::uint64_t;
using Words = std::vector<Word>;

constexpr int kLevels = 4;
constexpr int kPlain = kLevels;
constexpr int kPlanes = kLevels + 1;
using Planes = std::array<Words, kPlanes>;

inline double real_of(Word word) { return std::bit_cast<double>(word); }
inline Word word_of(double real) { return std::bit_cast<Word>(real); }
inline Word word_of(const Scalar& scalar, DType dtype) {
  return is_float(dtype) ? word_of(scalar.real) : Word(scalar.integer);
}

// The finaliser of SplitMix64.
inline Word scramble(Word word) {
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ull;
  word = (word ^ word >> 27) * 0x94d049bb133111ebull;
  return word ^ word >> 31;
}
inline Word keyed(Word key, Word word) { return scramble(key + (word + 1) * 0x9e3779b97f4a7c15ull); }

struct Operation {
  Op op;
  DType from, to;  // of the last operand, and of the result
};

struct Operand {
  const Word* words = nullptr;
  const Word* plain = nullptr;  // the same elements in the plain plane, where they are known and matter
};
using Operands = std::array<Operand, 3>;

class Arithmetic {
 public:
  virtual ~Arithmetic() = default;

  // Turns plain words into this plane's.
  virtual void embed(DType dtype, std::span<Word> words) const = 0;
  virtual void map(const Operation& operation, const Operands& operands, std::span<Word> out) const = 0;
  virtual Word fold(Op op, DType dtype, Word total, std::span<const Word> terms) const = 0;
  // Adds to each total the dot product of `a` with the next row of `b`.
  virtual void dot(DType dtype, std::span<Word> totals, std::span<const Word> a, const Word* b) const = 0;
};

}  // namespace pysuper
