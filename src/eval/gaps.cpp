#include "eval/gaps.h"

#include <algorithm>

namespace pysuper {

Interval iterations_of_bit(const TBGraph& program, const Loop& loop, const Limit& bitmap, int place) {
  Extent elements = 1;
  for (int axis : loop.axes) elements *= program.axes[axis].tile;
  const Extent first = place * bitmap.divisor - bitmap.offset, last = first + bitmap.divisor - 1;
  return {floor_div(first + elements - 1, elements), floor_div(last, elements)};
}

void Gaps::add(const TBGraph& program, const Loop& loop, const Limit& bitmap, const Words& tile) {
  for (int place = 0; place < Limit::kBits; ++place) {
    if (std::ranges::all_of(tile, [&](Word word) { return word >> place & 1; }))
      hidden_.push_back(iterations_of_bit(program, loop, bitmap, place));
  }
}

bool Gaps::hide(Extent iteration) const {
  return std::ranges::any_of(hidden_,
                             [&](Interval gap) { return gap.low <= iteration && iteration <= gap.high; });
}

Interval Gaps::part_of(Interval iterations, Extent part, Extent parts) const {
  std::vector<Extent> left;  // listed only if there are gaps, since a plain loop may be very long
  for (Extent each = iterations.low; each <= iterations.high && !hidden_.empty(); ++each) {
    if (!hide(each)) left.push_back(each);
  }
  const Extent count =
      hidden_.empty() ? std::max<Extent>(iterations.high - iterations.low + 1, 0) : left.size();
  const Extent run = ceil_div(count, parts), first = run * part, last = std::min(first + run, count) - 1;
  if (first > last) return {0, -1};
  return hidden_.empty() ? Interval{iterations.low + first, iterations.low + last}
                         : Interval{left[first], left[last]};
}

}  // namespace pysuper
