#include "ir/limits.h"

#include <algorithm>
#include <cmath>

namespace pysuper {
namespace {

constexpr double kMaxElements = Extent{1} << kElementBits;

// No partial sum of the index is further from zero.
double reach_of(const Index& index, const Shape& extents) {
  double reach = std::abs(double(index.constant()));
  for (const IndexTerm& term : index.terms()) {
    const double inner = term.dividend ? reach_of(*term.dividend, extents) : extents.at(term.axis) - 1;
    if (inner > kMaxElements) return inner;
    const double atom = term.kind == IndexTerm::Kind::remainder ? term.divisor - 1 : inner / term.divisor;
    reach += std::abs(double(term.coefficient)) * std::max(atom, 1.0);
  }
  return reach;
}

// Counts no further than one past the limit.
int term_count(const Index& index) {
  int count = 0;
  for (const IndexTerm& term : index.terms()) {
    count += 1 + (term.dividend ? term_count(*term.dividend) : 0);
    if (count > kMaxIndexTerms) break;
  }
  return std::min(count, kMaxIndexTerms + 1);
}

}  // namespace

void fail_overflow() { throw Overflow(text("an index is over the limit of 2**", kElementBits)); }

void check_shape(const Shape& shape) {
  require(shape.size() <= kMaxRank, "rank ", shape.size(), " is over the limit of ", kMaxRank);
  double count = 1;  // an empty tensor has strides too
  for (Extent extent : shape) {
    require(extent >= 0, "shape ", shape, " has a negative extent");
    count *= std::max<Extent>(extent, 1);
  }
  require(count <= kMaxElements, "shape ", shape, " has too many elements: the limit is 2**", kElementBits);
}

void check_layout(const Buffer& buffer) {
  check_shape(buffer.shape);
  require(buffer.strides.size() == buffer.shape.size(), buffer.name, " has shape ", buffer.shape,
          " but strides ", buffer.strides);
  double span = 0;
  for (size_t dim = 0; dim < buffer.shape.size(); ++dim) {
    span += std::abs(double(buffer.strides[dim])) * std::max<Extent>(buffer.shape[dim] - 1, 0);
  }
  require(span <= kMaxElements, "with strides ", buffer.strides, ", ", buffer.name,
          " spans over the limit of 2**", kElementBits, " elements");
}

void check_terms(const Index& index) {
  require(term_count(index) <= kMaxIndexTerms, "an index is over the limit of ", kMaxIndexTerms, " terms");
}

void check_reach(const Index& index, const Shape& extents) {
  if (reach_of(index, extents) > kMaxElements) fail_overflow();
}

std::optional<std::vector<Index>> composed(const std::vector<Index>& outer, const std::vector<Index>& inner,
                                           const Shape& extents, int most_terms) {
  std::vector<Index> all;
  try {
    for (const Index& index : outer) {
      const Index& made = all.emplace_back(index.substitute(inner).simplify(extents));
      if (term_count(made) > most_terms || reach_of(made, extents) > kMaxElements) return {};
    }
  } catch (const Overflow&) {
    return {};
  }
  return all;
}

}  // namespace pysuper
