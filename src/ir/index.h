// Integer expressions over axes: a constant plus multiples of axes, quotients and remainders.
//
// Row `a0` of a (6, 4) array read as (3, 8) is `a0 // 2`, and its column is `4 * (a0 % 2) + a1`.
// Terms are kept sorted and merged, so equal sums compare equal. Division rounds down.
#pragma once

#include <compare>
#include <memory>
#include <string>
#include <vector>

#include "ir/types.h"

namespace pysuper {

using AxisSet = std::uint64_t;  // bit i stands for axis i
constexpr int kMaxAxes = 64;
constexpr AxisSet bit(int axis) { return AxisSet{1} << axis; }
std::vector<int> members(AxisSet axes);
AxisSet set_of(const std::vector<int>& axes);

class Index;

struct IndexTerm {
  enum class Kind : std::uint8_t { axis, quotient, remainder };

  Extent coefficient = 1;
  Kind kind = Kind::axis;
  int axis = -1;
  std::shared_ptr<const Index> dividend;
  Extent divisor = 1;
};

struct Interval {
  Extent low = 0, high = 0;  // inclusive
};

class Index {
 public:
  Index(Extent constant = 0) : constant_(constant) {}
  static Index axis(int id);

  Extent constant() const { return constant_; }
  const std::vector<IndexTerm>& terms() const { return terms_; }

  Index operator+(const Index& other) const;
  Index operator-(const Index& other) const { return *this + other * -1; }
  Index operator*(Extent factor) const;
  Index quotient(Extent divisor) const;
  Index remainder(Extent divisor) const;
  std::strong_ordering operator<=>(const Index& other) const;
  bool operator==(const Index& other) const { return (*this <=> other) == 0; }

  AxisSet axes() const;
  AxisSet divided_axes() const;        // those under a quotient or a remainder
  int plain_axis() const;              // the axis that this is, or -1
  Extent coefficient(int axis) const;  // outside any quotient or remainder
  std::size_t hash() const;

  // In these, entry i of the argument belongs to axis i.
  Extent evaluate(const Extent* point) const;
  Index substitute(const std::vector<Index>& replacements) const;
  Interval range(const Shape& extents) const;
  bool within(Extent limit, const Shape& extents) const;  // always in [0, limit)
  Index simplify(const Shape& extents) const;             // equal wherever every axis is inside its extent
  std::string format(const std::vector<std::string>& names = {}) const;

 private:
  static Index of(IndexTerm term);
  Index divide(IndexTerm::Kind kind, Extent divisor) const;
  Index divide_within(IndexTerm::Kind kind, Extent divisor, const Shape& extents) const;
  Index recombine() const;

  Extent constant_ = 0;
  std::vector<IndexTerm> terms_;
};

// Axes 0 to rank - 1, in order.
std::vector<Index> identity_index(size_t rank);

// The element of `buffer` at `index`, counted from its first.
Index offset_of(const Buffer& buffer, const std::vector<Index>& index, const Shape& extents);

}  // namespace pysuper
