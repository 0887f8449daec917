// The iterations that a loop's bitmaps leave out.
#pragma once

#include <vector>

#include "eval/arithmetic.h"
#include "ir/threadblock_graph.h"

namespace pysuper {

// Those for which one bit of a bitmap stands. They may lie outside the loop's.
Interval iterations_of_bit(const TBGraph& program, const Loop& loop, const Limit& bitmap, int place);

class Gaps {
 public:
  // `tile` has the elements of the bitmap's value.
  void add(const TBGraph& program, const Loop& loop, const Limit& bitmap, const Words& tile);

  bool hide(Extent iteration) const;

  // Cuts what is left of some iterations into equal runs, rounded up, and gives the ends of one.
  Interval part_of(Interval iterations, Extent part, Extent parts) const;

 private:
  std::vector<Interval> hidden_;
};

}  // namespace pysuper
