#include "search/cost/scans.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace pysuper {
namespace {

double map_clocks(const Value& map) {
  const OpInfo& op = op_info(map.op);
  return kDependentClocks * op.instructions + (op.special ? kSpecialClocks : 0);
}

void describe_chain(Features& features, int number) {
  const TBGraph& graph = features.unsized.graph;
  std::vector<double> ready(graph.values.size(), -INFINITY);  // clocks after the states
  std::vector<char> is_awaited(graph.values.size());
  for (const auto [state, next] : graph.loops[number].carries) ready[state] = 0, is_awaited[next] = true;
  for (size_t id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    const double own = value.kind == ValueKind::map    ? map_clocks(value)
                       : value.kind == ValueKind::load ? kLookupClocks
                                                       : 0;
    for (int arg : value.args) ready[id] = std::max(ready[id], ready[arg] + own);
    if (is_awaited[id]) features.chain_clocks[number] = std::max(features.chain_clocks[number], ready[id]);
  }
  for (int id = graph.values.size() - 1; id >= 0; --id) {
    for (int arg : graph.values[id].args) is_awaited[arg] |= is_awaited[id];
  }
  const auto mark = [&](Reduction& reduction) {
    if (is_awaited[reduction.id] && ready[reduction.id] >= 0) reduction.serial_in = number;
  };
  std::ranges::for_each(features.reductions, mark);
  std::ranges::for_each(features.products, mark);
}

// An address that is data is not known for a whole tile of steps, and a store in place waits for every load.
bool can_take_steps(const Features& features, int loop) {
  const TBGraph& graph = features.unsized.graph;
  return features.innermost[loop] && std::ranges::none_of(features.accesses, [&](const Access& access) {
           if (access.scope != loop) return false;
           return access.stores ? access.overwrites || graph.stores[access.id].over ||
                                      !graph.stores[access.id].args.empty()
                                : !graph.values[access.id].args.empty();
         });
}

double reduction_clocks(const Tiling& tiling, const Methods& methods, const Reduction& reduction) {
  const ConsumerLayout& layout = methods.consumers[reduction.consumer];
  const double across_warps = layout.ends_in_shared ? kSharedExchangeClocks : 0;
  if (layout.blocked >= 0) {
    const ThreadLayout& threads = methods.layouts[layout.blocked];
    const double lanes = threads.lanes_along(reduction.over);
    const double terms = tiling.elements(reduction.over) / lanes / threads.warps_along(reduction.over);
    return kDependentClocks * terms + kShuffleClocks * std::log2(lanes) + across_warps;
  }
  const ProductMethod& method = methods.products[layout.product];
  const double depth = tiling.elements(reduction.over) / tiling.warps_along(reduction.over);
  if (layout.is_inherited) return kShuffleClocks * std::log2(kFragmentRowLanes) + across_warps;
  if (!method.instruction) return kDependentClocks * depth / method.depth_threads + across_warps;
  return kMmaClocks * std::max(1.0, depth / method.instruction->depth) + across_warps;
}

}  // namespace

void describe_scans(Features& features, const Nest& nest) {
  const TBGraph& graph = features.unsized.graph;
  features.chain_clocks.resize(graph.loops.size());
  features.exchanged_axes = graph.exchanged_axes();
  for (int loop = 0; loop < int(graph.loops.size()); ++loop) {
    if (!graph.loops[loop].is_scan()) continue;
    if (nest.parent[loop] >= 0) throw Infeasible{};
    describe_chain(features, loop);
    if (can_take_steps(features, loop)) features.stepped_axes |= bit(graph.loops[loop].axes[0]);
  }
}

int blocks_sharing_states(const Tiling& tiling) {
  return std::min(product_over(tiling.features.exchanged_axes, [&](int axis) { return tiling.tiles(axis); }),
                  1e9);
}

TileFootprint stepped_footprint(const Tiling& tiling, const Access& access) {
  TileConfig config = tiling.config;
  for (int axis : members(tiling.features.stepped_axes)) config.tile[axis] = config.steps;
  TileFootprint footprint = Tiling(tiling.features, config).footprint(access);
  const int fastest = access.fastest_among(footprint.tiled);
  const bool is_padded =
      tiling.features.stepped_axes & bit(std::max(fastest, 0)) || std::popcount(footprint.tiled) > 2;
  if (footprint.form == TileFootprint::Form::box && fastest >= 0 && is_padded)
    footprint.shared_bytes += kVectorBytes * footprint.elements / config.tile[fastest];
  return footprint;
}

// Where the steps are neighbours in memory, a step takes an element from each row, and rows are whole
// vectors.
double step_conflicts(const Tiling& tiling, const Access& access) {
  const AxisSet others = tiling.tiled(access.axes), steps = tiling.features.stepped_axes;
  const int fastest = access.fastest_among(others | steps);
  if (fastest < 0 || !(steps & bit(fastest))) return 1;
  return std::clamp(tiling.elements(others) * kVectorBytes / kWavefrontBytes, 1.0,
                    double(kVectorBytes / kWordBytes));
}

double short_row_penalty(const Features& features, int steps) {
  int widest = 0;  // of the elements that lie along the steps
  for (const Access& access : features.accesses) {
    if (access.contiguous_axis >= 0 && features.stepped_axes & bit(access.contiguous_axis))
      widest = std::max(widest, access.bytes);
  }
  return widest ? kShortRowPenalty * std::max(0.0, 1 - steps * widest / kLongRowBytes) : 0;
}

double serial_clocks(const Tiling& tiling, const Methods& methods) {
  const Features& features = tiling.features;
  const std::vector<Loop>& loops = features.unsized.graph.loops;
  double total = 0;
  for (int loop = 0; loop < int(loops.size()); ++loop) {
    if (!loops[loop].is_scan()) continue;
    const int axis = loops[loop].axes[0];
    std::map<int, double> levels;  // reductions that do not need each other run side by side
    const auto add = [&](const Reduction& reduction) {
      if (reduction.serial_in != loop) return;
      double& longest = levels[features.consumers[reduction.consumer].level];
      longest = std::max(longest, reduction_clocks(tiling, methods, reduction));
    };
    std::ranges::for_each(features.reductions, add);
    std::ranges::for_each(features.products, add);
    double clocks = features.chain_clocks[loop] +
                    kStepTileClocks / (features.stepped_axes & bit(axis) ? tiling.config.steps : 1);
    for (const auto& [level, longest] : levels) clocks += longest;
    if (std::ranges::any_of(features.states,
                            [&](const State& each) { return each.scope == loop && !each.windows.empty(); }))
      clocks += methods.cluster > 1 ? kClusterExchangeClocks : kSharedExchangeClocks;
    total += clocks * tiling.extent(axis);
  }
  return total;
}

}  // namespace pysuper
