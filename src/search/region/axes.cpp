#include "search/region/axes.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace pysuper {
namespace {

struct Use {
  Index index;
  int buffer = -1;  // if the index is an offset into one; states are numbered after the buffers
};

// Every integer expression that a kernel would have to compute.
std::vector<Use> uses_of(const Region& region) {
  std::vector<Use> uses;
  const auto add_access = [&](int buffer, const std::vector<Index>& index) {
    const Buffer& accessed = region.buffers[buffer];
    uses.push_back({offset_of(accessed, index, region.extents), buffer});
    for (size_t dim = 0; dim < index.size(); ++dim) {
      if (!index[dim].within(accessed.shape[dim], region.extents)) uses.push_back({index[dim]});
    }
  };
  // These come first, since a step that reads its state on the state's own axes needs no window.
  const auto add_state = [&](int id) {
    const Shape& shape = region.carried(id).shape;
    uses.push_back(
        {offset_of({.shape = shape, .strides = row_major(shape)}, region[id].index, region.extents),
         int(region.buffers.size() + region[id].scalar.integer)});
  };
  const std::vector<int> live = region.live();
  for (const auto& [number, carried] : region.carries) add_state(carried.state);
  for (int id : live) {
    if (reads_state(region[id])) add_state(id);
  }
  for (int id : live) {
    const Value& value = region[id];
    if (value.kind == ValueKind::load) {
      add_access(value.buffer, value.index);
    } else if (!value.index.empty()) {
      uses.push_back({value.index[0]});
    }
  }
  for (const Store& store : region.stores) add_access(store.buffer, store.index);
  return uses;
}

// The sets of axes that some term or store has together.
std::vector<AxisSet> companies(const Region& region) {
  std::vector<AxisSet> all;
  for (int id : region.live()) {
    all.push_back(region.axes(id));
    if (region[id].sorts()) all.push_back(region.axes(id) | region[id].over);
  }
  for (const Store& store : region.stores) all.push_back(store.axes());
  if (!region.carries.empty()) {
    for (int axis : members(region.state_axes())) all.push_back(region.step_axes() | bit(axis));
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

struct AxisSplit {
  int axis;
  Extent low;  // the extent of its faster factor
};

std::optional<AxisSplit> find_split(const Index& index, const Shape& extents) {
  for (const IndexTerm& term : index.terms()) {
    if (!term.dividend) continue;
    if (const auto inner = find_split(*term.dividend, extents)) return inner;
    for (const IndexTerm& part : term.dividend->terms()) {
      if (part.dividend) continue;
      const Extent low = term.divisor / common_divisor(part.coefficient, term.divisor);
      if (low > 1 && low < extents[part.axis] && extents[part.axis] % low == 0)
        return AxisSplit{part.axis, low};
    }
  }
  return {};
}

void split_axis(Region& region, AxisSplit split) {
  Shape extents = region.extents;
  std::vector<Index> replacements = identity_index(extents.size());
  replacements[split.axis] = Index::axis(split.axis) * split.low + Index::axis(extents.size());
  extents[split.axis] /= split.low;
  extents.push_back(split.low);
  region = remap(region, extents, replacements);
}

// An input that is overwritten must be read as it is written, so `x[k]` is split to match `x[128 * n + p]`.
bool split_to_match(Region& region) {
  std::vector<std::pair<int, IndexTerm>> steps;
  for (const Use& use : uses_of(region)) {
    if (!std::ranges::count(region.stores, use.buffer, &Store::buffer) || region.loads_of(use.buffer).empty())
      continue;
    for (const IndexTerm& term : use.index.terms()) {
      if (!term.dividend) steps.emplace_back(use.buffer, term);
    }
  }
  for (const auto& [buffer, whole] : steps) {
    for (const auto& [other, part] : steps) {
      const Extent extent = region.extents[whole.axis], low = region.extents[part.axis];
      if (other != buffer || part.coefficient != whole.coefficient || low >= extent || extent % low) continue;
      if (region.step_axes() & bit(whole.axis)) continue;
      if (region.extents.size() >= kMaxAxes) return false;
      split_axis(region, {whole.axis, low});
      return true;
    }
  }
  return false;
}

// A sort takes one axis.
bool is_sorted_axis(const Region& region, int axis) {
  return std::ranges::any_of(region.live(),
                             [&](int id) { return region[id].sorts() && region[id].over == bit(axis); });
}

bool split_one(Region& region) {
  if (region.extents.size() >= kMaxAxes) return false;
  for (const Use& use : uses_of(region)) {
    if (use.buffer >= 0 && split_divided_axis(region, use.index)) return true;
  }
  return false;
}

bool merge_all(Region& region) {
  std::vector<AxisSet> together = companies(region);
  std::vector<int> merged_into(region.extents.size());
  std::iota(merged_into.begin(), merged_into.end(), 0);
  const auto try_merge = [&](int a, int b) {
    const AxisSet both = bit(a) | bit(b);
    if (a == b || std::ranges::any_of(together, [&](AxisSet set) { return (set & both) == both; }))
      return false;
    for (AxisSet& set : together) set |= set & both ? bit(a) : 0;
    std::ranges::replace(merged_into, b, a);
    return true;
  };
  std::map<std::tuple<int, Extent, Extent>, std::vector<int>> walkers;  // by buffer, stride and extent
  bool changed = false;
  for (const Use& use : uses_of(region)) {
    for (const IndexTerm& term : use.index.terms()) {
      if (use.buffer < 0 || term.dividend) continue;
      std::vector<int>& earlier = walkers[{use.buffer, term.coefficient, region.extents[term.axis]}];
      if (std::ranges::count(earlier, term.axis)) continue;
      for (int other : earlier) changed |= try_merge(merged_into[other], merged_into[term.axis]);
      earlier.push_back(term.axis);
    }
  }
  if (!changed) return false;
  std::vector<Index> replacements;
  for (int axis : merged_into) replacements.push_back(Index::axis(axis));
  region = remap(region, region.extents, replacements);
  return true;
}

bool fuse_one(Region& region) {
  const std::vector<Use> uses = uses_of(region);
  const std::vector<AxisSet> together = companies(region);
  AxisSet eligible = 0;
  for (AxisSet set : together) eligible |= set;
  for (const Use& use : uses) eligible &= ~use.index.divided_axes();
  eligible &= ~region.state_axes();
  for (int high : members(eligible)) {
    for (int low : members(eligible & ~bit(high))) {
      const AxisSet both = bit(high) | bit(low);
      const Extent run = region.extents[low];
      const auto parted = [&](AxisSet set) { return (set & both) && (set & both) != both; };
      const auto in_step = [&](const Use& use) {
        return use.index.coefficient(high) == run * use.index.coefficient(low);
      };
      if (std::ranges::any_of(together, parted) || !std::ranges::all_of(uses, in_step)) continue;
      Shape extents = region.extents;
      extents[high] *= run;
      std::vector<Index> replacements = identity_index(extents.size());
      replacements[high] = Index::axis(high).quotient(run);
      replacements[low] = Index::axis(high).remainder(run);
      Region fused = remap(region, extents, replacements);
      // Where the two halves do not simplify into one again, `split_one` would undo this, for ever.
      const auto divides = [&](const Use& use) { return use.index.divided_axes() & bit(high); };
      if (std::ranges::any_of(uses_of(fused), divides)) continue;
      region = std::move(fused);
      return true;
    }
  }
  return false;
}

bool overlaps_itself(const Index& index, const Region& region) {
  const Interval span = index.range(region.extents);
  return region.volume(index.axes()) > span.high - span.low + 1;
}

// A window is copied whole whichever way its taps run, but a mirrored filter has no vectors.
Region with_filters_forward(const Region& region) {
  AxisSet in_windows = 0, mirrored = 0, fixed = region.stored_axes() | region.state_axes();
  for (int id : region.live()) {
    if (region[id].kind != ValueKind::load) continue;
    for (const Index& index : region[id].index) {
      fixed |= index.divided_axes();
      const bool is_window = overlaps_itself(index, region);
      for (int axis : members(index.axes()))
        (is_window ? in_windows : index.coefficient(axis) < 0 ? mirrored : fixed) |= bit(axis);
    }
  }
  const AxisSet reversed = in_windows & mirrored & ~fixed;
  if (!reversed) return region;
  std::vector<Index> replacements = identity_index(region.extents.size());
  for (int axis : members(reversed)) replacements[axis] = Index(region.extents[axis] - 1) - Index::axis(axis);
  return remap(region, region.extents, replacements);
}

}  // namespace

bool split_divided_axis(Region& region, const Index& index) {
  const auto split = find_split(index, region.extents);
  if (!split || is_sorted_axis(region, split->axis) || region.step_axes() & bit(split->axis)) return false;
  split_axis(region, *split);
  return true;
}

Region arrange_axes(Region region) {
  while (split_one(region) || split_to_match(region)) region = extract(region, region.stores);
  while (split_one(region) || merge_all(region) || fuse_one(region)) region = extract(region, region.stores);
  return with_filters_forward(extract(region, region.stores));
}

}  // namespace pysuper
