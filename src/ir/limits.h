// The largest graphs that the IR takes (docs/limits.md). Within them, no count of bytes and no index
// overflows.
#pragma once

#include <optional>

#include "ir/error.h"
#include "ir/index.h"

namespace pysuper {

constexpr std::size_t kMaxRank = 32;
constexpr std::size_t kMaxNodes = 1 << 21;
constexpr std::size_t kMaxValues = 1 << 13;  // of a block program
constexpr int kElementBits = 56;             // of a tensor's size, of its span in memory, and of an index
constexpr int kMaxIndexTerms = 256;          // with those inside its quotients and remainders

struct Overflow : Error {
  using Error::Error;
};
[[noreturn]] void fail_overflow();

// Each fails rather than overflow. No result is the lowest integer, so each can be negated.
inline Extent checked(bool overflowed, Extent result) {
  if (overflowed || result == INT64_MIN) fail_overflow();
  return result;
}
inline Extent plus(Extent a, Extent b) {
  const bool overflowed = __builtin_add_overflow(a, b, &a);
  return checked(overflowed, a);
}
inline Extent times(Extent a, Extent b) {
  const bool overflowed = __builtin_mul_overflow(a, b, &a);
  return checked(overflowed, a);
}

void check_shape(const Shape& shape);
void check_layout(const Buffer& buffer);

void check_terms(const Index& index);
void check_reach(const Index& index, const Shape& extents);

// `outer` at `inner`, unless that is past the limits. Reshapes and transposes in turn double the terms each
// time.
std::optional<std::vector<Index>> composed(const std::vector<Index>& outer, const std::vector<Index>& inner,
                                           const Shape& extents, int most_terms = kMaxIndexTerms);

}  // namespace pysuper
