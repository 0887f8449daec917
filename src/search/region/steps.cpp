#include "search/region/steps.h"

#include <algorithm>
#include <bit>

#include "search/region/axes.h"

namespace pysuper {
namespace {

class StepAligner {
 public:
  StepAligner(Region& region, int inputs) : region_(region), inputs_(inputs) {}

  void run() {
    for (int id; (id = stray_read()) >= 0;) {
      const Index position = region_[id].index[0];
      position.divided_axes() ? split(position) : identify(position, region_.carried(id));
    }
    for (int axis : members(region_.step_axes())) {
      if (walks_memory_backward(axis)) reverse(axis);
    }
  }

 private:
  int stray_read() {
    region_ = extract(region_, region_.stores);
    for (int id : region_.live()) {
      if (region_[id].kind == ValueKind::state &&
          region_[id].index[0] != region_.step_of(region_.carried(id)))
        return id;
    }
    return -1;
  }

  // Whether an axis can take more positions. Each store must then leave its buffer along it.
  bool may_grow(int axis) const {
    const auto overhangs = [&](const Store& store) {
      if (!(store.axes() & bit(axis))) return true;
      const auto has_it = [&](const Index& index) { return bool(index.axes() & bit(axis)); };
      if (store.buffer < inputs_ || std::ranges::count_if(store.index, has_it) != 1) return false;
      const auto index = std::ranges::find_if(store.index, has_it);
      const Interval span = index->range(region_.extents);
      return !index->divided_axes() &&
             std::abs(index->coefficient(axis)) * region_.extents[axis] > span.high - span.low;
    };
    const auto binds = [&](int id) { return region_[id].over & bit(axis); };
    return std::ranges::all_of(region_.stores, overhangs) && std::ranges::none_of(region_.live(), binds);
  }

  void split(const Index& position) {
    if (position.divided_axes() & region_.state_axes() || region_.extents.size() >= kMaxAxes)
      throw Infeasible{};
    if (split_divided_axis(region_, position)) return;
    const IndexTerm& term = position.terms()[0];
    const int axis = term.dividend ? term.dividend->plain_axis() : -1;
    if (axis < 0 || region_.extents[axis] % term.divisor == 0 || !may_grow(axis)) throw Infeasible{};
    Shape extents = region_.extents;
    extents[axis] = ceil_div(extents[axis], term.divisor) * term.divisor;
    region_ = remap(region_, extents, identity_index(extents.size()));
  }

  // Replaces the axis of a position `offset + axis`, or `offset - axis`, with the scan's own. The loop then
  // covers the positions of both, and a step outside the scan's leaves its states as they are.
  void identify(const Index& position, const Carried& carried) {
    if (!std::has_single_bit(position.axes())) throw Infeasible{};
    const Index step = region_.step_of(carried);
    const int axis = std::countr_zero(position.axes()), own = std::countr_zero(step.axes());
    const Extent sign = position.coefficient(axis);
    const Interval read = position.range(region_.extents), taken = step.range(region_.extents);
    const Extent low = std::min(read.low, taken.low), count = std::max(read.high, taken.high) - low + 1;
    const auto has_both = [&](AxisSet axes) { return axes & bit(axis) && axes & bit(own); };
    if (std::abs(sign) != 1 || axis == own || std::ranges::any_of(region_.stores, has_both, &Store::axes) ||
        std::ranges::any_of(region_.live(), [&](int id) { return has_both(region_.axes(id)); }))
      throw Infeasible{};
    for (const auto& [number, other] : region_.carries) {
      const bool is_in_step = region_.step_of(other).axes() == bit(axis) &&
                              other.reversed == carried.reversed && sign == 1 &&
                              count == region_.extents[axis];
      if (region_.axes(other.state) & bit(axis) && !is_in_step) throw Infeasible{};
    }
    for (int each : {axis, own}) {
      if (count > region_.extents[each] && !may_grow(each)) throw Infeasible{};
    }

    Shape extents = region_.extents;
    extents[own] = count;
    std::vector<Index> replacements = identity_index(extents.size());
    replacements[own] = Index::axis(own) + (low - taken.low);
    replacements[axis] = (Index::axis(own) + (low - position.constant())) * sign;
    region_ = remap(region_, extents, replacements);
    const Index now = Index::axis(own) + low;
    const int is_taken =
        region_.map(Op::bit_and, {region_.test(now - taken.low), region_.test(Index(taken.high) - now)});
    for (auto& [number, each] : region_.carries) {
      if (region_.step_of(each).axes() == bit(own))
        each.next = region_.map(Op::select, {is_taken, each.next, each.state});
    }
  }

  bool walks_memory_backward(int axis) const {
    int votes = 0;
    const auto count = [&](const std::vector<Index>& index) {
      for (const Index& each : index) votes += (each.coefficient(axis) < 0) - (each.coefficient(axis) > 0);
    };
    for (const Store& store : region_.stores) count(store.index);
    for (int id : region_.live()) {
      if (region_[id].kind == ValueKind::load) count(region_[id].index);
    }
    return votes > 0;
  }

  void reverse(int axis) {
    std::vector<Index> replacements = identity_index(region_.extents.size());
    replacements[axis] = Index(region_.extents[axis] - 1) - Index::axis(axis);
    region_ = remap(region_, region_.extents, replacements);
    for (auto& [number, each] : region_.carries) each.reversed ^= region_.step_of(each).axes() == bit(axis);
  }

  Region& region_;
  const int inputs_;
};

}  // namespace

void align_steps(Region& region, int inputs) { StepAligner(region, inputs).run(); }

}  // namespace pysuper
