#include "ir/index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "ir/error.h"
#include "ir/limits.h"

namespace pysuper {
namespace {

using Kind = IndexTerm::Kind;

// Orders terms by everything but their coefficients.
std::strong_ordering compare_atoms(const IndexTerm& a, const IndexTerm& b) {
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Kind::axis) return a.axis <=> b.axis;
  if (a.divisor != b.divisor) return a.divisor <=> b.divisor;
  return *a.dividend <=> *b.dividend;
}

Extent apply(Kind kind, Extent value, Extent divisor) {
  const Extent rest = value % divisor;
  return kind == Kind::quotient ? floor_div(value, divisor) : rest < 0 ? rest + divisor : rest;
}

constexpr Extent kLongestPeriod = 256;

// After so many steps along an axis, an index has grown by the same amount wherever it started. Or more than
// kLongestPeriod.
Extent period_of(const Index& index) {
  Extent period = 1;
  for (const IndexTerm& term : index.terms()) {
    if (!term.dividend) continue;
    if (term.divisor > kLongestPeriod) return term.divisor;
    const Extent own = term.divisor * period_of(*term.dividend);
    period = std::min(period / common_divisor(period, own) * own, kLongestPeriod + 1);
    if (period > kLongestPeriod) break;
  }
  return period;
}

// The terms of `4 * a - 7 * (a // 2)` pull against each other, so the sum of their ranges is far too wide. An
// index of one axis has its extremes in its first period or its last.
std::optional<Interval> range_by_periods(const Index& index, const Shape& extents) {
  const auto has_sign = [&](int sign) {
    return std::ranges::any_of(index.terms(),
                               [&](const IndexTerm& term) { return term.coefficient * sign > 0; });
  };
  if (!has_sign(-1) || !has_sign(1) || !index.divided_axes() || !std::has_single_bit(index.axes())) return {};
  const int axis = std::countr_zero(index.axes());
  const Extent period = period_of(index), extent = extents[axis];
  if (period > kLongestPeriod || extent == 0) return {};
  Interval span{INT64_MAX, INT64_MIN};
  std::array<Extent, kMaxAxes> point;
  for (Extent step = 0; step < std::min(period, extent); ++step) {
    for (Extent position : {step, extent - 1 - step}) {
      point[axis] = position;
      const Extent value = index.evaluate(point.data());
      span = {std::min(span.low, value), std::max(span.high, value)};
    }
  }
  return span;
}

}  // namespace

std::vector<int> members(AxisSet axes) {
  std::vector<int> found;
  for (; axes; axes &= axes - 1) found.push_back(std::countr_zero(axes));
  return found;
}

AxisSet set_of(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (int axis : axes) set |= Index::axis(axis).axes();
  return set;
}

Index Index::of(IndexTerm term) {
  Index index;
  index.terms_.push_back(std::move(term));
  return index;
}

Index Index::axis(int id) {
  require(id >= 0 && id < kMaxAxes, "axis ", id, " is outside the limit of ", kMaxAxes, " axes");
  return of({.axis = id});
}

Index Index::operator+(const Index& other) const {
  Index sum(plus(constant_, other.constant_));
  auto a = terms_.begin(), b = other.terms_.begin();
  while (a != terms_.end() && b != other.terms_.end()) {
    const auto order = compare_atoms(*a, *b);
    IndexTerm term = order > 0 ? *b++ : *a++;
    if (order == 0) term.coefficient = plus(term.coefficient, (b++)->coefficient);
    if (term.coefficient) sum.terms_.push_back(std::move(term));
  }
  sum.terms_.insert(sum.terms_.end(), a, terms_.end());
  sum.terms_.insert(sum.terms_.end(), b, other.terms_.end());
  return sum;
}

Index Index::operator*(Extent factor) const {
  if (factor == 0) return 0;
  Index product = *this;
  product.constant_ = times(constant_, factor);
  for (IndexTerm& term : product.terms_) term.coefficient = times(term.coefficient, factor);
  return product;
}

Index Index::quotient(Extent divisor) const { return divide(Kind::quotient, divisor); }
Index Index::remainder(Extent divisor) const { return divide(Kind::remainder, divisor); }

Index Index::divide(Kind kind, Extent divisor) const {
  require(divisor > 0, "an index cannot be divided by ", divisor);
  Index whole(floor_div(constant_, divisor)), rest(apply(Kind::remainder, constant_, divisor));
  for (IndexTerm term : terms_) {
    const bool divides = term.coefficient % divisor == 0;
    if (divides) term.coefficient /= divisor;
    (divides ? whole : rest).terms_.push_back(std::move(term));
  }
  if (kind == Kind::remainder) whole = 0;
  if (rest.terms_.empty()) return whole + apply(kind, rest.constant_, divisor);

  const IndexTerm& only = rest.terms_[0];
  if (rest.terms_.size() == 1 && rest.constant_ == 0 && only.coefficient == 1 && only.kind == kind) {
    if (kind == Kind::quotient) return whole + only.dividend->quotient(times(only.divisor, divisor));
    if (only.divisor % divisor == 0) return only.dividend->remainder(divisor);
  }
  return whole + of({.kind = kind, .dividend = std::make_shared<Index>(rest), .divisor = divisor});
}

// Writes the dividend as `unit * high + low` with 0 <= low < unit, for a unit that divides the divisor.
// Then `low` cannot change the quotient.
Index Index::divide_within(Kind kind, Extent divisor, const Shape& extents) const {
  Shape units{divisor};
  for (const IndexTerm& term : terms_) units.push_back(common_divisor(term.coefficient, divisor));
  std::ranges::sort(units, std::greater{});
  for (Extent unit : units) {
    if (unit == 1) break;
    Index high, low(constant_);
    for (IndexTerm term : terms_) {
      const bool divides = term.coefficient % unit == 0;
      if (divides) term.coefficient /= unit;
      (divides ? high : low).terms_.push_back(std::move(term));
    }
    const Interval span = low.range(extents);
    const Extent carry = floor_div(span.low, unit);
    if (carry != floor_div(span.high, unit)) continue;
    const Index reduced = (high + carry).divide_within(kind, divisor / unit, extents);
    return kind == Kind::quotient ? reduced : reduced * unit + low - times(carry, unit);
  }
  return divide(kind, divisor);
}

// n * (e // n) + e % n is e.
Index Index::recombine() const {
  for (const IndexTerm& term : terms_) {
    if (term.kind != Kind::remainder) continue;
    const Index expanded = *term.dividend - term.dividend->quotient(term.divisor) * term.divisor;
    const Index other = *this - of(term) + expanded * term.coefficient;
    const auto divisions = [](const Index& index) {
      return std::ranges::count_if(index.terms_,
                                   [](const IndexTerm& each) { return each.kind != Kind::axis; });
    };
    if (divisions(other) < divisions(*this)) return other.recombine();
  }
  return *this;
}

Index Index::simplify(const Shape& extents) const {
  Index sum(constant_);
  for (const IndexTerm& term : terms_) {
    if (term.kind != Kind::axis) {
      const Index dividend = term.dividend->simplify(extents);
      sum = sum + dividend.divide_within(term.kind, term.divisor, extents) * term.coefficient;
    } else if (extents.at(term.axis) != 1) {
      sum.terms_.push_back(term);  // axes come first, and in order
    }
  }
  return sum.recombine();
}

std::strong_ordering Index::operator<=>(const Index& other) const {
  if (constant_ != other.constant_) return constant_ <=> other.constant_;
  if (terms_.size() != other.terms_.size()) return terms_.size() <=> other.terms_.size();
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (auto order = compare_atoms(terms_[i], other.terms_[i]); order != 0) return order;
    if (auto order = terms_[i].coefficient <=> other.terms_[i].coefficient; order != 0) return order;
  }
  return std::strong_ordering::equal;
}

AxisSet Index::axes() const {
  AxisSet axes = 0;
  for (const IndexTerm& term : terms_) axes |= term.dividend ? term.dividend->axes() : bit(term.axis);
  return axes;
}

AxisSet Index::divided_axes() const {
  AxisSet axes = 0;
  for (const IndexTerm& term : terms_) axes |= term.dividend ? term.dividend->axes() : 0;
  return axes;
}

int Index::plain_axis() const {
  return constant_ == 0 && terms_.size() == 1 && terms_[0].coefficient == 1 ? terms_[0].axis : -1;
}

Extent Index::coefficient(int axis) const {
  for (const IndexTerm& term : terms_) {
    if (term.axis == axis) return term.coefficient;
  }
  return 0;
}

std::size_t Index::hash() const {
  std::size_t seed = constant_;
  for (const IndexTerm& term : terms_) {
    hash_into(seed, std::size_t(term.coefficient) * 4 + static_cast<int>(term.kind));
    hash_into(seed, term.dividend ? term.dividend->hash() + term.divisor : term.axis);
  }
  return seed;
}

Extent Index::evaluate(const Extent* point) const {
  Extent sum = constant_;
  for (const IndexTerm& term : terms_) {
    sum += term.coefficient * (term.dividend ? apply(term.kind, term.dividend->evaluate(point), term.divisor)
                                             : point[term.axis]);
  }
  return sum;
}

Index Index::substitute(const std::vector<Index>& replacements) const {
  Index sum(constant_);
  for (const IndexTerm& term : terms_) {
    const Index atom = term.dividend ? term.dividend->substitute(replacements).divide(term.kind, term.divisor)
                                     : replacements.at(term.axis);
    sum = sum + atom * term.coefficient;
  }
  return sum;
}

Interval Index::range(const Shape& extents) const {
  Interval sum{constant_, constant_};
  for (const IndexTerm& term : terms_) {
    Interval atom{0, term.divisor - 1};
    if (term.kind == Kind::axis) {
      atom.high = std::max<Extent>(extents.at(term.axis) - 1, 0);
    } else if (term.kind == Kind::quotient) {
      const Interval inner = term.dividend->range(extents);
      atom = {floor_div(inner.low, term.divisor), floor_div(inner.high, term.divisor)};
    }
    sum.low = plus(sum.low, times(term.coefficient, term.coefficient > 0 ? atom.low : atom.high));
    sum.high = plus(sum.high, times(term.coefficient, term.coefficient > 0 ? atom.high : atom.low));
  }
  return terms_.size() > 1 && terms_.back().dividend ? range_by_periods(*this, extents).value_or(sum) : sum;
}

bool Index::within(Extent limit, const Shape& extents) const {
  const Interval span = range(extents);
  return span.low >= 0 && span.high < limit;
}

std::string Index::format(const std::vector<std::string>& names) const {
  std::string out;
  const auto append = [&](Extent coefficient, const std::string& atom) {
    out += coefficient < 0 ? (out.empty() ? "-" : " - ") : (out.empty() ? "" : " + ");
    const Extent size = std::abs(coefficient);
    out += atom.empty() ? text(size) : size == 1 ? atom : text(size, " * ", atom);
  };
  for (const IndexTerm& term : terms_) {
    if (term.kind == Kind::axis) {
      append(term.coefficient, names.empty() ? text('a', term.axis) : names.at(term.axis));
      continue;
    }
    std::string dividend = term.dividend->format(names);
    if (term.dividend->plain_axis() < 0) dividend = text('(', dividend, ')');
    append(term.coefficient,
           text('(', dividend, term.kind == Kind::quotient ? " // " : " % ", term.divisor, ')'));
  }
  if (constant_ || out.empty()) append(constant_, "");
  return out;
}

std::vector<Index> identity_index(size_t rank) {
  std::vector<Index> index;
  for (size_t dim = 0; dim < rank; ++dim) index.push_back(Index::axis(dim));
  return index;
}

Index offset_of(const Buffer& buffer, const std::vector<Index>& index, const Shape& extents) {
  Index offset;
  for (size_t dim = 0; dim < index.size(); ++dim) offset = offset + index[dim] * buffer.strides.at(dim);
  return offset.simplify(extents);
}

}  // namespace pysuper
