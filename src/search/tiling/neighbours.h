// Where hill climbing starts, and the changes that it tries on one program's TileConfig.
#pragma once

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "search/methods/legality.h"
#include "search/tiling/hill_climb.h"

namespace pysuper {

// These bound and steer the climb, and are no part of the model.
constexpr int kLargestTile = 1 << 17;
constexpr int kTilesPerOctave = 4;  // so a tile is a power of two, times 1, 3, 5 or 7
constexpr int kMostTensorWarps = 8, kMostStages = 6, kMostSplits = 512;
constexpr int kFirstStages = 3, kFirstWarpgroupTile = 64, kFirstChainColumns = 128;
constexpr int kFirstSteps = 16, kMostSteps = 512;  // of a scan, to a tile
constexpr int kExactTileUnit = 32;  // a product's whole axis of any multiple of this is not padded
constexpr int kShortAxis = 8;       // an axis under this, such as the taps of a window, is tried whole
constexpr double kSplitFactors[] = {0.5, 0.67, 0.8, 0.92, 1.08, 1.25, 1.5, 2};

struct Start {
  int row_bytes;                     // of each access's tile
  int side;                          // of each product's
  int most_taps = kLargestTile;      // that start whole; a large filter leaves no room for its channels
  bool divides_shared_rows = false;  // among several warps, if a chain of products has enough
  bool shares_states = false;        // among as many blocks as a cluster has
};

inline bool is_tile(Extent tile) {
  return tile > 0 && tile >> std::countr_zero(std::uint64_t(tile)) < 2 * kTilesPerOctave;
}

inline int halved(int tile) {
  return std::has_single_bit(unsigned(tile)) ? tile / 2 : std::bit_floor(unsigned(tile));
}

class Moves {
 public:
  explicit Moves(const Features& features) : features_(features), graph_(features.unsized.graph) {
    for (int axis = 0; axis < int(graph_.axes.size()); ++axis) {
      if (axis != features.unsized.split_axis && !((features.whole | features.step_axes) & bit(axis)))
        tiled_.push_back(axis);
    }
    tensor_ = members(features.tensor_axes);
    for (const DataBound& bound : features.data_bounds) {
      const std::vector<int>& walked = graph_.loops[bound.loop].axes;
      if (bound.expected >= 0) narrow_ |= bound.axes;
      if (bound.limit.is_bitmap && walked.size() > 1) narrow_ |= bit(walked[0]);
    }
    const auto is_product = [&](int consumer) { return features.consumers[consumer].product >= 0; };
    pipelined_ = std::ranges::any_of(features.accesses, [&](const Access& access) {
      return features.is_in_innermost_loop(access) &&
             (access.axes & features.step_axes ? !access.stores
                                               : std::ranges::any_of(access.consumers, is_product));
    });
  }

  // The smallest tiles that the tensor cores take, grown so that loads are wide.
  TileConfig start(Start wanted) const {
    TileConfig config{.stages = pipelined_ ? kFirstStages : 1,
                      .splits = features_.unsized.split_axis < 0 ? 1 : kFirstSplits};
    config.tile.fill(1);
    config.warps.fill(1);
    for (int axis : members(features_.whole)) {
      const bool fills_instructions = features_.tensor_axes & bit(axis) && extent(axis) % kExactTileUnit == 0;
      config.tile[axis] =
          fills_instructions && extent(axis) <= kLargestTile ? extent(axis) : tile_covering(extent(axis));
    }
    for (int blocks = wanted.shares_states ? features_.architecture.cluster_blocks : 1;
         int axis : members(features_.exchanged_axes))
      config.tile[axis] = tile_covering(ceil_div(extent(axis), std::max(std::exchange(blocks, 1), 1)));
    while (tensor_.empty() && config.steps < kFirstSteps && scale_steps(config, 2)) continue;
    for (Extent taps = 1; int axis : tiled_ | std::views::reverse) {
      if (!(features_.reduced & bit(axis)) || extent(axis) >= kShortAxis) continue;
      if ((taps *= extent(axis)) <= wanted.most_taps) config.tile[axis] = extent(axis);
    }
    for (const Access& access : features_.accesses) {
      if (access.steps.empty() || access.steps[0].axis == features_.unsized.split_axis) continue;
      if (!tensor_.empty() && narrow_ & bit(access.steps[0].axis)) continue;  // the lengths themselves
      grow(config, bit(access.steps[0].axis), wanted.row_bytes / access.bytes);
    }
    for (const Product& product : features_.products) {
      for (int which : {0, 1}) grow(config, product.side(which), wanted.side);
      if (!product.instruction(config.mma)) continue;
      const MmaInstruction& instruction = *product.instruction(config.mma);
      product.within_block ? cover_blocks(config, product) : pad(config, product.over, instruction.depth);
      const int longer = volume(product.side(1)) > volume(product.side(0)) ? 1 : 0;
      pad(config, product.side(longer), instruction.rows);
      pad(config, product.side(1 - longer), instruction.column_step);
    }
    if (!tensor_.empty()) config.block_warps = 1;
    if (wanted.divides_shared_rows) divide_shared_rows(config);
    return config;
  }

  // A warpgroup's usual tiles, with the warps along one side of the first product.
  TileConfig start_warpgroup(Mma kind, int side) const {
    TileConfig config = start({.row_bytes = 1, .side = 1});
    for (int axis : tiled_) config.tile[axis] = 1;
    config.mma = kind;
    config.tma = reads_shared_memory(features_.architecture, kind);
    for (const Product& product : features_.products) {
      if (product.unit == Unit::scalar) continue;
      const MmaInstruction& instruction = *product.instruction(kind);
      for (AxisSet axes : {product.side(0), product.side(1), product.over}) {
        const int axis = leading_axis(axes, axes == product.over ? instruction.depth : kStagingRows);
        if (product.within_block && axes == product.over) cover_blocks(config, product);
        if (axis < 0 || (product.within_block && axes == product.over)) continue;
        if (!(features_.whole & bit(axis)))
          config.tile[axis] =
              std::min<Extent>(kFirstWarpgroupTile, std::bit_ceil(std::uint64_t(extent(axis))));
        const int unit = axes == product.over ? instruction.depth : instruction.column_step;
        if (config.tile[axis] % unit != 0) config.tile[axis] = tile_covering(config.tile[axis], unit);
        if (config.block_warps > 1 || axes != product.side(side)) continue;
        const int other = leading_axis(axes & ~bit(axis), instruction.warps);
        const bool is_short =
            config.tile[axis] < instruction.rows && other >= 0 && extent(other) >= instruction.warps;
        config.tile[axis] = tile_covering(config.tile[axis], is_short ? kStagingRows : instruction.rows);
        config.warps[is_short ? other : axis] = config.block_warps = instruction.warps;
        if (is_short) config.tile[other] = tile_covering(config.tile[other], instruction.warps);
      }
    }
    return config;
  }

  // Two warpgroups whose accumulators are as wide as can be. Small steps seldom get there.
  TileConfig start_two_warpgroups(Mma kind, int side) const {
    TileConfig config = start_warpgroup(kind, side);
    const int columns =
        std::ranges::find(features_.architecture.mmas, kind, &MmaInstruction::kind)->most_columns;
    const int rows = std::ranges::max_element(config.warps) - config.warps.begin();
    if (!std::ranges::count(tiled_, rows) || !widen(config, rows) || !add_warps(config, rows)) return config;
    const auto sums = std::ranges::count_if(features_.products, &Product::accumulates);
    for (int axis : graph_.grid) {
      if (axis == rows || config.tile[axis] == 1) continue;
      grow(config, bit(axis), columns / std::max<Extent>(sums, 1));
      // The rows of a grouped product's tile were counted out to be taken together.
      if (features_.working_share < 1 && extent(axis) < 2 * config.tile[axis] && is_tile(extent(axis)))
        cover(config, axis);
    }
    config.stages = std::min(config.stages, 2);
    return config;
  }

  // With what several loops read kept in shared memory. Those loops then take equal tiles.
  TileConfig start_resident(Start wanted) const {
    TileConfig config = start(wanted);
    config.resident = true;
    for (AxisSet twins : features_.twin_axes) {
      for (int axis : members(twins)) config.tile[axis] = config.tile[std::countr_zero(twins)];
    }
    return config;
  }

  // Twice the tile and twice the warps along one axis, and with `in_pairs` twice the tile along another too.
  std::vector<TileConfig> doubled(const TileConfig& from, bool in_pairs) const {
    std::vector<TileConfig> found;
    for (int a : graph_.grid) {
      for (int b : graph_.grid) {
        TileConfig to = from;
        if (a != features_.unsized.split_axis && b != features_.unsized.split_axis && widen(to, a) &&
            add_warps(to, a) && (a == b || (in_pairs && widen(to, b))))
          found.push_back(to);
      }
    }
    return found;
  }

  template <class Visit>
  void each(const TileConfig& from, bool fine, Visit visit) const {
    const auto offer = [&](auto change) {
      TileConfig to = from;
      if (!change(to)) return;
      if (to.resident) follow_twins(from, to);
      visit(to);
    };
    for (int a : tiled_) {
      offer([&](TileConfig& to) { return widen(to, a); });
      offer([&](TileConfig& to) { return narrow(to, a); });
      offer([&](TileConfig& to) { return widen(to, a) && add_warps(to, a); });
      offer([&](TileConfig& to) { return narrow(to, a) && drop_warps(to, a); });
      offer([&](TileConfig& to) { return widen(to, a) && scale_splits(to, 2); });
      if (extent(a) < kShortAxis && from.tile[a] != extent(a))
        offer([&](TileConfig& to) { return cover(to, a); });
      if (!fine) continue;
      const double more = features_.reduced & bit(a) ? 2 : 0.5;  // a narrower loop has more runs to share
      offer([&](TileConfig& to) { return narrow(to, a) && scale_splits(to, more); });
      for (int deeper : {-1, 1}) {
        offer([&](TileConfig& to) {
          return (deeper > 0 ? narrow(to, a) : widen(to, a)) && deepen(to, deeper);
        });
      }
      offer([&](TileConfig& to) { return widen(to, a) && deepen(to, -2); });
      const int largest = std::min(2 * from.tile[a] - 1, kLargestTile);
      for (int tile = from.tile[a] / 2 + 1; tile <= largest; tile = tile_covering(tile) + 1) {
        offer([&](TileConfig& to) { return resize(to, a, tile_covering(tile)); });
      }
      for (int b : tiled_) {
        if (a == b) continue;
        offer([&](TileConfig& to) { return widen(to, a) && narrow(to, b); });
        offer([&](TileConfig& to) { return widen(to, a) && narrow(to, b) && move_warps(to, b, a); });
      }
    }
    for (int a : tensor_.empty() ? std::vector{-1} : tensor_) {
      offer([&](TileConfig& to) { return add_warps(to, a); });
      offer([&](TileConfig& to) { return drop_warps(to, a); });
      for (int b : tensor_) {
        offer([&](TileConfig& to) { return move_warps(to, a, b); });
        if (!fine || std::ranges::count(tiled_, b) == 0) continue;
        offer([&](TileConfig& to) { return move_warps(to, a, b) && widen(to, b); });
        offer([&](TileConfig& to) { return move_warps(to, b, a) && narrow(to, b); });
      }
    }
    for (int deeper : {-1, 1}) offer([&](TileConfig& to) { return deepen(to, deeper); });
    for (int axis : graph_.grid) {
      if (from.tma) offer([&](TileConfig& to) { return toggle_cluster(to, axis); });
    }
    if (features_.stepped_axes) {
      for (double factor : {0.5, 2.0}) {
        offer([&](TileConfig& to) { return scale_steps(to, factor); });
        offer([&](TileConfig& to) { return scale_steps(to, factor) && deepen(to, factor > 1 ? -1 : 1); });
        for (int a : tiled_)
          offer([&](TileConfig& to) {
            return scale_steps(to, factor) && (factor > 1 ? narrow(to, a) : widen(to, a));
          });
      }
    }
    if (fine && pipelined_ && has_optional_tma(features_.architecture)) {
      offer([&](TileConfig& to) { return (to.tma = !to.tma) != from.tma; });
    }
    if (from.resident) {
      offer([&](TileConfig& to) { return (to.row_blocks *= 2) > 0; });
      offer([&](TileConfig& to) { return (to.row_blocks /= 2) > 0; });
      offer([&](TileConfig& to) { return (to.row_blocks *= 2) > 0 && (to.block_warps /= 2) > 0; });
      for (int a : tiled_) offer([&](TileConfig& to) { return (to.row_blocks *= 2) > 0 && narrow(to, a); });
    }
    for (double factor : kSplitFactors) {
      // Under stream-K, a shorter run may pay only if the pipeline then holds all of it.
      if (fine && factor > 1 && features_.unsized.split_axis < 0)
        offer([&](TileConfig& to) { return scale_splits(to, factor) && deepen(to, 1); });
      if (fine || factor == 0.5 || factor == 2)
        offer([&](TileConfig& to) { return scale_splits(to, factor); });
    }
  }

 private:
  Extent extent(int axis) const { return graph_.axes[axis].extent; }

  double volume(AxisSet axes) const {
    double points = 1;
    for (int axis : members(axes)) points *= extent(axis);
    return points;
  }

  static Extent elements(const TileConfig& config, AxisSet axes) {
    Extent points = 1;
    for (int axis : members(axes)) points *= config.tile[axis];
    return points;
  }

  // Those that are contiguous somewhere come first, and those along which a wide tile would lose a limit
  // last.
  std::vector<int> by_preference(AxisSet axes) const {
    std::vector<int> order = members(axes);
    std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
      const auto leads = [&](const Access& access) {
        return !access.steps.empty() && access.steps[0].axis == axis;
      };
      return std::tuple(!(narrow_ & bit(axis)), std::ranges::any_of(features_.accesses, leads), extent(axis));
    });
    return order;
  }

  // Warps along any other axis of a chain repeat its first product, and so do blocks along its last one's
  // columns. A climb from one warp often runs out of registers on its way to either.
  void divide_shared_rows(TileConfig& config) const {
    AxisSet rows = set_of(tiled_) & set_of(graph_.grid), columns = 0;
    bool is_chain = false;
    for (const Product& product : features_.products) {
      if (product.unit == Unit::scalar) continue;
      rows &= product.side(0) | product.side(1);
      columns = product.axes & set_of(tiled_) & (product.side(0) | product.side(1));
      for (int source : features_.consumers[product.consumer].sources)
        is_chain |= features_.consumers[source].product >= 0;
    }
    const int axis = leading_axis(rows, kFirstWarpgroupTile);
    if (!is_chain || axis < 0 || extent(axis) < kFirstWarpgroupTile) return;
    for (int other : members(rows)) config.tile[other] = 1;
    config.tile[axis] = kFirstWarpgroupTile;
    config.warps[axis] = config.block_warps = kWarpgroupWarps;
    grow(config, columns & ~rows, kFirstChainColumns);
  }

  // The axis that had best fill an instruction's side by itself, or -1 if there is none.
  int leading_axis(AxisSet axes, Extent least) const {
    if (!axes) return -1;
    const auto merit = [&](int axis) {
      const auto gathers = [&](const Access& access) { return access.gathering & bit(axis); };
      return std::tuple(extent(axis) >= least, bool(features_.whole & bit(axis)),
                        std::ranges::none_of(features_.accesses, gathers));
    };
    return std::ranges::max(by_preference(axes), {}, merit);
  }

  void grow(TileConfig& config, AxisSet axes, Extent wanted) const {
    for (int axis : by_preference(axes)) {
      while (elements(config, axes) < wanted && widen(config, axis)) continue;
    }
  }

  // Whole blocks of scaled elements, as many as fill a row of the widest swizzle.
  void cover_blocks(TileConfig& config, const Product& product) const {
    for (int axis : members(product.over & ~features_.whole))
      config.tile[axis] = product.within_block & bit(axis) ? extent(axis) : 1;
    const int axis = product.block_axis;
    const Extent blocks = kWavefrontBytes / product.operands[0].staged_bytes / volume(product.within_block);
    config.tile[axis] = tile_covering(
        features_.whole & bit(axis) ? extent(axis) : std::min(blocks, extent(axis)), kWordBytes);
  }

  // Doubles tiles that divide their axes, then pads the axis that wastes the least.
  void pad(TileConfig& config, AxisSet axes, Extent multiple) const {
    const auto short_by = [&] { return multiple / common_divisor(multiple, elements(config, axes)); };
    while (short_by() > 1) {
      const auto padded = [&](int axis) {
        const int unit = 2 * (config.tile[axis] & -config.tile[axis]);
        return tile_covering(config.tile[axis], unit);
      };
      const std::vector<int> order = by_preference(axes);
      const int axis = *std::ranges::min_element(order, {}, [&](int each) {
        return double(ceil_div(extent(each), padded(each)) * padded(each)) /
               (ceil_div(extent(each), config.tile[each]) * config.tile[each]);
      });
      config.tile[axis] = padded(axis);
    }
  }

  bool widen(TileConfig& config, int axis) const {
    if (config.tile[axis] >= extent(axis) || 2 * config.tile[axis] > kLargestTile ||
        features_.step_axes & bit(axis))
      return false;
    const int doubled = 2 * config.tile[axis];
    config.tile[axis] =
        doubled > extent(axis) && extent(axis) < kShortAxis && tensor_.empty() ? extent(axis) : doubled;
    return true;
  }

  void follow_twins(const TileConfig& from, TileConfig& to) const {
    for (AxisSet twins : features_.twin_axes) {
      const std::vector<int> axes = members(twins);
      const auto moved =
          std::ranges::find_if(axes, [&](int axis) { return to.tile[axis] != from.tile[axis]; });
      if (moved == axes.end()) continue;
      for (int axis : axes) to.tile[axis] = to.tile[*moved];
    }
  }

  bool cover(TileConfig& config, int axis) const {
    config.tile[axis] = extent(axis);
    return true;
  }

  static bool toggle_cluster(TileConfig& config, int axis) {
    config.cluster_axis = config.cluster_axis == axis ? -1 : axis;
    return true;
  }

  static bool narrow(TileConfig& config, int axis) {
    return (config.tile[axis] = halved(config.tile[axis])) > 0;
  }

  bool resize(TileConfig& config, int axis, int tile) const {
    const bool is_ample =
        config.tile[axis] >= extent(axis) || (tensor_.empty() && tile > tile_covering(extent(axis)));
    const bool pointless = tile > config.tile[axis] && is_ample;
    config.tile[axis] = tile;
    return !pointless && is_tile(tile) && tile <= kLargestTile;
  }

  // In a tensor-core program, warps belong to the products' axes.
  bool add_warps(TileConfig& config, int axis) const {
    if (tensor_.empty()) return (config.block_warps *= 2) <= kMostWarps;
    config.warps[axis] *= 2;
    return features_.tensor_axes & bit(axis) && (config.block_warps *= 2) <= kMostTensorWarps;
  }

  bool drop_warps(TileConfig& config, int axis) const {
    return (config.block_warps /= 2) > 0 && (tensor_.empty() || (config.warps[axis] /= 2) > 0);
  }

  bool move_warps(TileConfig& config, int from, int to) const {
    return !tensor_.empty() && from != to && drop_warps(config, from) && add_warps(config, to);
  }

  bool deepen(TileConfig& config, int by) const {
    config.stages += by;
    return pipelined_ && config.stages >= (features_.step_axes ? 1 : 2) && config.stages <= kMostStages;
  }

  bool scale_steps(TileConfig& config, double factor) const {
    const int steps = config.steps * factor;
    const auto has_more = [&](int axis) { return 2 * extent(axis) > steps; };
    if (steps < 1 || steps > kMostSteps || std::ranges::none_of(members(features_.stepped_axes), has_more))
      return false;
    config.steps = steps;
    return true;
  }

  bool scale_splits(TileConfig& config, double factor) const {
    const bool is_split = config.splits > 1;
    config.splits = factor > 1 ? std::ceil(config.splits * factor) : std::floor(config.splits * factor);
    return is_split && config.splits >= 2 && config.splits <= kMostSplits;
  }

  const Features& features_;
  const TBGraph& graph_;
  std::vector<int> tiled_, tensor_;
  AxisSet narrow_ = 0;
  bool pipelined_;
};

}  // namespace pysuper
