#include "search/tiling/fixed_sizes.h"

#include "search/tiling/neighbours.h"

namespace pysuper {
namespace {

constexpr int kWarpShares[] = {1, 8, 16};  // the least of a free tile that each of its warps is given
constexpr int kMostClimbs = 200;

int fixed_or(const std::map<std::string, int>& fixed, const std::string& name, int otherwise) {
  const auto found = fixed.find(name);
  return found == fixed.end() ? otherwise : found->second;
}

class FixedSizer {
 public:
  FixedSizer(const Features& features, const ResourceLimits& limits)
      : features_(features), graph_(features.unsized.graph), limits_(limits), fixed_(*limits.fixed) {}

  Sized best(const TileConfig& current) {
    for (TileConfig config : starts(current)) {
      for (size_t axis = 0; axis < graph_.axes.size(); ++axis)
        config.tile[axis] = fixed_or(fixed_.tiles, graph_.axes[axis].name, config.tile[axis]);
      if (fixed_.stages && !graph_.loops.empty()) config.stages = fixed_.stages;
      config.splits = current.splits;
      config.cluster_axis = -1;
      if (features_.tensor_axes) {
        config.block_warps = 1;
        lay_warps(config, members(features_.tensor_axes));
      } else {
        if (fixed_.warps) config.block_warps = fixed_.warps;
        climb(config);
      }
    }
    return best_;
  }

 private:
  std::vector<TileConfig> starts(const TileConfig& current) const {
    const Moves moves(features_);
    std::vector<TileConfig> found{current, moves.start({.row_bytes = 64, .side = 16})};
    for (int kind = 0; features_.tensor_axes && kind < int(kMmaKinds); ++kind) {
      const auto has_warpgroups = [&](const Product& product) {
        const MmaInstruction* instruction = product.instruction(Mma(kind));
        return product.unit == Unit::scalar || (instruction && instruction->warps > 1);
      };
      if (!std::ranges::all_of(features_.products, has_warpgroups)) continue;
      for (int side : {0, 1}) found.push_back(moves.start_warpgroup(Mma(kind), side));
    }
    return found;
  }

  void lay_warps(const TileConfig& config, std::vector<int> axes) {
    if (axes.empty()) return grow_free_tiles(config);
    const int axis = axes.back();
    axes.pop_back();
    const int most = fixed_.warps ? fixed_.warps : kMostWarps;
    for (int warps = 1; config.block_warps * warps <= most; warps *= 2) {
      if (fixed_or(fixed_.axis_warps, graph_.axes[axis].name, warps) != warps) continue;
      TileConfig laid = config;
      laid.warps[axis] = warps;
      laid.block_warps *= warps;
      lay_warps(laid, axes);
    }
  }

  void grow_free_tiles(TileConfig config) {
    for (int share : kWarpShares) {
      for (int axis : members(features_.tensor_axes)) {
        if (!fixed_.tiles.contains(graph_.axes[axis].name))
          config.tile[axis] = tile_covering(config.tile[axis], share * config.warps[axis]);
      }
      if (climb(config)) return;
    }
  }

  // Returns whether the start is legal.
  bool climb(const TileConfig& start) {
    if (!fixed_.admits(graph_, start) || !is_legal(Tiling(features_, start))) return false;
    if (++climbs_ > kMostClimbs && std::isfinite(best_.score)) return true;
    Sized found = size_from({&features_}, limits_, {start});
    if (found.score < best_.score) best_ = std::move(found);
    return true;
  }

  const Features& features_;
  const TBGraph& graph_;
  const ResourceLimits& limits_;
  const FixedSizes& fixed_;
  Sized best_;
  int climbs_ = 0;
};

}  // namespace

bool FixedSizes::admits(const TBGraph& graph, const TileConfig& config) const {
  for (size_t axis = 0; axis < graph.axes.size(); ++axis) {
    const std::string& name = graph.axes[axis].name;
    if (fixed_or(tiles, name, config.tile[axis]) != config.tile[axis] ||
        fixed_or(axis_warps, name, config.warps[axis]) != config.warps[axis])
      return false;
  }
  return (!warps || config.block_warps == warps) &&
         (!stages || graph.loops.empty() || config.stages == stages) && (!splits || config.splits == splits);
}

Sized size_as_fixed(const Programs& programs, const ResourceLimits& limits, const Sized& current) {
  std::vector<TileConfig> configs;
  ResourceLimits own = limits;
  for (size_t at = 0; at < programs.size(); ++at) {
    own.fixed->splits = current.configs[at].splits;  // the next launch combines that many
    if (programs.size() > 1 && !own.fixed->warps) own.fixed->warps = current.configs[at].block_warps;
    const Sized alone = FixedSizer(*programs[at], own).best(current.configs[at]);
    if (!std::isfinite(alone.score)) return {};
    configs.push_back(alone.configs[0]);
    if (programs.size() > 1) configs.back().cluster_axis = -1;
  }
  return size_from(programs, own, configs);
}

}  // namespace pysuper
