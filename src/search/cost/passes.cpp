#include "search/cost/passes.h"

#include <algorithm>

namespace pysuper {
namespace {

constexpr double kShortestPass = 512;  // positions; registers hold a shorter one

// Whether two loads in different loops touch the same element at the same position of each.
bool are_twins(const TBGraph& graph, const Access& first, const Access& later) {
  const Value &a = graph.values[first.id], &b = graph.values[later.id];
  const std::vector<int>&own = graph.loops[first.scope].axes, &other = graph.loops[later.scope].axes;
  if (a.buffer != b.buffer || first.scope == later.scope || own.size() != other.size()) return false;
  std::vector<Index> renaming;
  for (size_t axis = 0; axis < graph.axes.size(); ++axis) renaming.push_back(Index::axis(axis));
  for (size_t at = 0; at < own.size(); ++at) {
    if (graph.axes[own[at]].extent != graph.axes[other[at]].extent) return false;
    renaming[other[at]] = Index::axis(own[at]);
  }
  return std::ranges::equal(a.index, b.index, {}, {},
                            [&](const Index& each) { return each.substitute(renaming); });
}

// What other blocks read too stays in L2. Data may bound a loop far short of its row.
bool is_worth_keeping(const Features& features, const Access& load) {
  const TBGraph& graph = features.unsized.graph;
  const Loop& loop = graph.loops[load.scope];
  double positions = 1;
  for (int axis : loop.axes) positions *= graph.axes[axis].extent;
  return positions >= kShortestPass && !((set_of(graph.grid) | set_of(loop.axes)) & ~load.axes) &&
         (loop.limits.empty() || load.has_run_time_edge);
}

void join_twins(std::vector<AxisSet>& sets, AxisSet pair) {
  for (AxisSet each : sets) pair |= each & pair ? each : 0;
  std::erase_if(sets, [&](AxisSet each) { return each & pair; });
  sets.push_back(pair);
}

}  // namespace

void find_passes(Features& features, const Nest& nest) {
  const TBGraph& graph = features.unsized.graph;
  if (graph.loops.size() < 2) return;
  std::vector<int> earlier;
  for (const Statement& loop : nest.body) {
    for (int at = 0; loop.kind == Statement::Kind::loop && at < int(features.accesses.size()); ++at) {
      Access& load = features.accesses[at];
      if (load.scope != loop.id || !can_be_resident(features, load) || !is_worth_keeping(features, load))
        continue;
      const auto twin = std::ranges::find_if(
          earlier, [&](int each) { return are_twins(graph, features.accesses[each], load); });
      if (twin == earlier.end()) {
        earlier.push_back(at);
        continue;
      }
      Access& first = features.accesses[*twin];
      load.first_pass = first.first_pass = *twin;
      const std::vector<int>& axes = graph.loops[load.scope].axes;
      for (size_t rank = 0; rank < axes.size(); ++rank)
        join_twins(features.twin_axes, bit(axes[rank]) | bit(graph.loops[first.scope].axes[rank]));
    }
  }
}

bool can_be_resident(const Features& features, const Access& load) {
  const TBGraph& graph = features.unsized.graph;
  return !load.stores && load.scope >= 0 && features.parent[load.scope] < 0 && features.products.empty() &&
         graph.values[load.id].args.empty() && graph.loops[load.scope].split_axis < 0 && !features.step_axes;
}

bool can_divide_loops(const Features& features) {
  const TBGraph& graph = features.unsized.graph;
  for (size_t loop = 0; loop < graph.loops.size(); ++loop) {
    const Loop& own = graph.loops[loop];
    if (features.parent[loop] >= 0 || features.bounded[loop] || !own.limits.empty() || own.split_axis >= 0)
      return false;
  }
  // What a block overwrites must be its own run of a row that every pass reads alike.
  const auto is_unsafe = [&](const Access& store) {
    const auto is_beside = [&](const Access& load) {
      return !load.stores && load.first_pass < 0 &&
             graph.values[load.id].buffer == graph.stores[store.id].buffer;
    };
    return store.overwrites && (store.scope < 0 || std::ranges::any_of(features.accesses, is_beside));
  };
  return features.products.empty() && features.sorts.empty() &&
         std::ranges::none_of(features.reductions, &Reduction::followed) &&
         std::ranges::none_of(features.accesses, is_unsafe);
}

}  // namespace pysuper
