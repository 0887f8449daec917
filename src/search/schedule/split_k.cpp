#include "search/schedule/split_k.h"

#include <algorithm>
#include <map>

#include "ir/error.h"

namespace pysuper {
namespace {

constexpr double kMostPartialResults = 1 << 22;  // with more, the grid fills any GPU

// A term's axes, in the order in which the first output that has them is laid out.
std::vector<Index> layout_of(const Region& region, int term) {
  std::vector<Index> index;
  for (int axis : region.slowest_first(region.stores[0], region.axes(term)))
    index.push_back(Index::axis(axis));
  return index;
}

int add_scratch(Region& region, const char* name, DType dtype, const std::vector<Index>& index) {
  Shape shape;
  for (const Index& each : index) shape.push_back(region.extents[each.plain_axis()]);
  region.buffers.push_back({text(name, region.buffers.size()), dtype, shape, row_major(shape)});
  return region.buffers.size() - 1;
}

// The stores of each reduction's results, into new buffers whose first dimension is the split.
std::vector<Store> add_partials(Region& region, const std::vector<int>& reductions, int split_axis) {
  std::vector<Store> stores;
  for (int id : reductions) {
    std::vector<Index> index = layout_of(region, id);
    index.insert(index.begin(), Index::axis(split_axis));
    stores.push_back({add_scratch(region, "partial", region[id].dtype, index), index, id});
  }
  return stores;
}

// Whether a reduction needs the finished result of another over the same axes.
bool needs_earlier_pass(const Region& region, int reduction) {
  return std::ranges::any_of(region.reachable({reduction}), [&](int id) {
    const Value& user = region[id];
    if (user.kind == ValueKind::running || user.kind == ValueKind::previous) return false;
    return std::ranges::any_of(user.args, [&](int arg) { return region[arg].over & region[reduction].over; });
  });
}

// Whether an output can be written by the loop over `walked` that adds up `reductions`, whose results have
// the axes `kept`.
bool joins_the_pass(const Region& region, const Store& store, const std::vector<int>& reductions,
                    AxisSet walked, AxisSet kept) {
  if ((store.axes() & ~kept) != walked || store.combine || !store.args.empty() ||
      !region.loads_of(store.buffer).empty())
    return false;
  return std::ranges::none_of(region.reachable({store.value}),
                              [&](int id) { return std::ranges::count(reductions, id) > 0; });
}

// 16 bits are enough for a term that only the tensor cores read.
DType scratch_dtype(const Region& region, int term) {
  std::map<int, Unit> unit_of_product;
  for (int id : region.reductions()) {
    if (region.is_matrix_product(id)) unit_of_product[region[id].args[0]] = region[id].unit;
  }
  Unit unit = Unit::scalar;
  for (int id : region.live()) {
    if (!std::ranges::count(region[id].args, term)) continue;
    if ((unit = unit_of_product[id]) != Unit::f16 && unit != Unit::bf16) return region[term].dtype;
  }
  const bool stored = std::ranges::count(region.stores, term, &Store::value);
  return stored ? region[term].dtype : unit == Unit::f16 ? DType::f16 : DType::bf16;
}

}  // namespace

std::optional<SplitK> SplitK::of(const Region& region, AxisSet axes, AxisSet looped) {
  SplitK split;
  AxisSet widest = 0;
  for (int id : region.reductions()) {
    if (!(region[id].over & axes)) continue;
    if ((region[id].over & looped) != axes || needs_earlier_pass(region, id)) return {};
    split.reductions_.push_back(id);
    widest |= region.axes(id);
  }
  const auto is_widest = [&](int id) { return region.axes(id) == widest; };
  if (std::ranges::none_of(split.reductions_, is_widest) || region.volume(widest) > kMostPartialResults)
    return {};
  split.axes_ = axes;
  split.whole_ = split.partial_ = region;
  split.split_axis_ = split.partial_.add_axis(2);
  split.partial_.stores = add_partials(split.partial_, split.reductions_, split.split_axis_);
  split.whole_.stores.clear();
  for (const Store& store : region.stores) {
    const bool joins = joins_the_pass(region, store, split.reductions_, axes, widest);
    (joins ? split.partial_ : split.whole_).stores.push_back(store);
  }
  return split;
}

Region SplitK::combine(Extent splits) const {
  Region region = whole_;
  const int split_axis = region.add_axis(splits);
  std::map<int, int> partial_of;
  for (const Store& store : add_partials(region, reductions_, split_axis)) {
    partial_of[store.value] = region.load(store.buffer, store.index);
  }
  Rewriter combined(region, [&](int id) -> std::optional<int> {
    const Value& value = region[id];
    if (value.kind == ValueKind::previous && partial_of.contains(value.args[0]))
      return partial_of[value.args[0]];
    if (value.kind == ValueKind::running && partial_of.contains(value.args[0]))
      return combined(value.args[0]);
    if (!partial_of.contains(id)) return {};
    const int partial = partial_of[id];
    const int corrected =
        value.rescale < 0 ? partial : region.map(Op::mul, {partial, combined(value.rescale)});
    const int carried =
        value.args.size() < 2 ? corrected : region.map(Op::add, {corrected, combined(value.args[1])});
    return region.reduce(value.op, carried, bit(split_axis));
  });
  combined.rewrite_stores();
  return extract(region, region.stores);
}

std::vector<int> repeated_sums(const Region& region) {
  std::vector<int> found;
  for (int user : region.reductions()) {
    for (int id : region.reachable(region[user].args)) {
      if (!region.is_reduce(id, Op::add) || !(region.axes(user) & ~region.axes(id))) continue;
      if (!std::ranges::count(found, id)) found.push_back(id);
    }
  }
  std::ranges::sort(found);
  return found;
}

std::pair<Region, Region> cut_at(const Region& whole, int term) {
  Region region = whole;
  const std::vector<Index> index = layout_of(region, term);
  const int buffer = add_scratch(region, "scratch", scratch_dtype(region, term), index);
  Rewriter loaded(
      region, [&](int id) { return id == term ? std::optional(region.load(buffer, index)) : std::nullopt; });
  loaded.rewrite_stores();
  return {extract(region, {{buffer, index, term}}), extract(region, region.stores)};
}

}  // namespace pysuper
