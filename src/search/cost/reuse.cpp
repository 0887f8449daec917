#include "search/cost/reuse.h"

#include <algorithm>
#include <cmath>

namespace pysuper {
namespace {

// One loop of the nest that numbers the blocks. A grouped axis has two.
struct Level {
  int axis;
  double count;
};

// Of the points of an access, where each axis has `covered` positions. The taps of a window overlap.
template <class Covered>
double distinct_share(const Access& access, Covered covered) {
  double share = 1;
  for (const AddressPattern::Window& window : access.windows) {
    if (window.steps.size() < 2) continue;
    double size = 1, points = 1;
    for (const auto [axis, step, dim] : window.steps) {
      size += std::abs(step) * (covered(axis) - 1);
      points *= covered(axis);
    }
    if (size > 0 && size < points) share *= size / points;
  }
  return share;
}

class BlockOrder {
 public:
  BlockOrder(const Tiling& tiling, const TileSchedule& schedule) : tiling_(tiling) {
    const int cluster_axis = tiling.config.cluster_axis;
    for (int axis : tiling.features.unsized.graph.grid) {
      if (axis != cluster_axis && tiling.tiles(axis) > 1) add(axis, tiling.tiles(axis));
    }
    if (cluster_axis >= 0) add(cluster_axis, tiling.tiles(cluster_axis));
    if (schedule.group) group(schedule.row_axis, schedule.group);
  }

  std::span<const Level> levels() const { return std::span(levels_).first(size_); }

  // That so many blocks in a row touch.
  double bytes(double blocks, bool with_stores) const {
    std::array<double, kMostAxes> share;
    AxisSet grid = 0;
    for (const Level& level : levels()) {
      share[level.axis] = 1 / tiling_.tiles(level.axis);
      grid |= bit(level.axis);
    }
    for (int at = size_ - 1; at >= 0 && blocks > 1; --at) {
      share[levels_[at].axis] *= std::min(blocks, levels_[at].count);
      blocks /= levels_[at].count;
    }
    double total = 0;
    for (const Access& access : tiling_.features.accesses) {
      if (access.stores && !with_stores) continue;
      const double part = product_over(access.axes & grid, [&](int axis) { return share[axis]; });
      const auto covered = [&](int axis) {
        return tiling_.extent(axis) * (grid & bit(axis) ? share[axis] : 1);
      };
      // Tiles that are counted off are in the order of their keys, so those that gather alike are neighbours.
      const bool is_ordered = tiling_.features.working_share < 1;
      const double all = is_ordered ? std::min(access.all_bytes, access.buffer_bytes) : access.all_bytes;
      total += std::min(all * part * distinct_share(access, covered), access.buffer_bytes);
    }
    return total;
  }

  double refetched_bytes(double wave, double capacity) const {
    const double all = tiling_.blocks();
    double sharing = std::min(wave, all);  // the most blocks in a row that read nothing twice
    double inner = 1;
    for (int at = size_ - 1; at >= 0; --at) {
      const double outer = inner * levels_[at].count;
      if (outer > sharing) {
        if (bytes(std::max(inner, wave), true) > capacity) break;
        sharing = outer;
      }
      inner = outer;
    }
    return std::max(0.0, bytes(sharing, false) * all / sharing - bytes(all, false));
  }

 private:
  void add(int axis, double count) { levels_[size_++] = {axis, count}; }

  void group(int row_axis, double columns) {
    const int row = std::ranges::find(levels(), row_axis, &Level::axis) - levels().begin();
    int first_inside = size_;
    while (first_inside > row + 1 && levels_[first_inside - 1].count <= columns)
      columns /= levels_[--first_inside].count;
    if (first_inside <= row + 1) return;
    // The level that the group's edge cuts is split, and the rows go between its halves.
    Level& cut = levels_[first_inside - 1];
    std::copy_backward(levels_.begin() + first_inside, levels_.begin() + size_, levels_.begin() + size_ + 1);
    ++size_;
    levels_[first_inside] = {cut.axis, columns};
    cut.count /= columns;
    std::rotate(levels_.begin() + row, levels_.begin() + row + 1, levels_.begin() + first_inside);
  }

  const Tiling& tiling_;
  std::array<Level, kMostAxes + 1> levels_;
  int size_ = 0;
};

double usable_l2(const Device& device) { return kUsableL2 * device.l2_bytes; }

// At worst, each wave reads again all that several blocks share.
bool may_refetch(const Tiling& tiling, double wave, const Device& device) {
  const Features& features = tiling.features;
  const double waves = features.footprint > usable_l2(device) ? tiling.blocks() / wave : 0;
  if (waves <= 1) return false;
  AxisSet grid = 0;
  for (int axis : features.unsized.graph.grid) grid |= tiling.tiles(axis) > 1 ? bit(axis) : 0;
  double shared = 0;
  for (const Access& access : features.accesses)
    shared += !access.stores && grid & ~access.axes ? std::min(access.all_bytes, access.buffer_bytes) : 0;
  return shared * (waves - 1) > kNegligibleRefetch * features.footprint;
}

// Between two reads of a tile come the rest of the wave's rows, and up to as many bytes of results.
double refetched_by_passes(const Tiling& tiling, double wave, const Device& device) {
  const std::vector<Access>& accesses = tiling.features.accesses;
  if (tiling.features.twin_axes.empty() || tiling.config.resident) return 0;
  double first = 0, later = 0;
  for (int at = 0; at < int(accesses.size()); ++at) {
    if (accesses[at].first_pass >= 0)
      (accesses[at].first_pass == at ? first : later) += accesses[at].all_bytes;
  }
  const double rows = first * std::min(1.0, wave / tiling.blocks());
  return later * std::clamp(2 - usable_l2(device) / rows, 0.0, 1.0);
}

}  // namespace

Traffic traffic_of(const Tiling& tiling, const TileSchedule& schedule, double wave, const Device& device) {
  wave /= tiling.config.row_blocks;
  double refetched = refetched_by_passes(tiling, wave, device);
  if (may_refetch(tiling, wave, device))
    refetched += BlockOrder(tiling, schedule).refetched_bytes(wave, usable_l2(device));
  return {tiling.features.read_footprint + refetched, refetched};
}

TileSchedule grouped_for_l2(const Tiling& tiling, TileSchedule schedule, double wave, const Device& device) {
  wave /= tiling.config.row_blocks;
  if (!may_refetch(tiling, wave, device)) return schedule;
  const BlockOrder plain(tiling, schedule);
  const double footprint = tiling.features.footprint;
  const double least_group = tiling.config.cluster_axis >= 0 ? kClusterBlocks : 1;
  double to_beat = (footprint + plain.refetched_bytes(wave, usable_l2(device))) * kGroupingGain;
  double columns = tiling.blocks();
  TileSchedule trial = schedule;
  for (const Level& rows : plain.levels()) {
    columns /= rows.count;
    trial.row_axis = rows.axis;
    trial.group = std::bit_floor(unsigned(std::clamp(std::round(columns) - 1, 0.0, kLargestGroup)));
    for (; trial.group >= least_group && to_beat > footprint; trial.group /= 2) {
      const double moved = footprint + BlockOrder(tiling, trial).refetched_bytes(wave, usable_l2(device));
      if (moved >= to_beat) continue;
      to_beat = moved * kGroupingGain;
      schedule = trial;
    }
  }
  return schedule;
}

}  // namespace pysuper
