// Ways to make two launches of one region, with scratch buffers between them.
#pragma once

#include "search/region/region.h"

namespace pysuper {

// Split-K: a reduction that many blocks share. Each stores its partial results, and a second launch combines
// them in a fixed order, with the same correction that repair applies from iteration to iteration.
//
// An output that has an element for each term, and needs none of the results, is written in the same pass. So
// `(y, sum of z over rows)` reads what y and z are made of once.
class SplitK {
 public:
  // Nothing, unless the reductions over `axes` can all run in one pass of one block program.
  static std::optional<SplitK> of(const Region& region, AxisSet axes, AxisSet looped);

  // The extent of the split axis is a stand-in, since sizing chooses it.
  const Region& partial() const { return partial_; }
  int split_axis() const { return split_axis_; }
  AxisSet axes() const { return axes_; }
  bool shares_its_pass() const { return partial_.stores.size() > reductions_.size(); }  // with outputs
  Region combine(Extent splits) const;  // its buffers have their real shapes

 private:
  Region whole_, partial_;
  int split_axis_ = -1;
  AxisSet axes_ = 0;
  std::vector<int> reductions_;
};

// The sums that other reductions use and that different blocks would repeat.
std::vector<int> repeated_sums(const Region& region);

// One region that stores the term, and one that loads it.
std::pair<Region, Region> cut_at(const Region& region, int term);

}  // namespace pysuper
