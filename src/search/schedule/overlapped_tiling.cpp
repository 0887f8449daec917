#include "search/schedule/overlapped_tiling.h"

#include <algorithm>
#include <bit>
#include <map>

#include "search/region/halos.h"

namespace pysuper {
namespace {

constexpr const char* kHalo = "compute a windowed value once, with a halo";
constexpr std::size_t kHaloSignature = 0x68616c6f;  // a rejection holds for every size of tile
constexpr int kDeepestInlined = 3, kDeepest = 10;   // windowed values that each feed the next
constexpr Extent kProbeTile = 8;
constexpr Extent kStoreRun =
    8;  // a row of the outputs' tile is a multiple of this, so that it starts a sector
constexpr Extent kLongSides[] = {32, 64, 96, 128, 160, 192, 224, 256, 512, 1024, 2048, 4096, 8192};
constexpr Extent kShortSides[] = {4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512};
constexpr Extent kFirstElements = 4096;  // of a tile

// Threads divide a window only along the axes that nothing reduces.
bool reduces_a_whole_window(const Region& region) {
  AxisSet reduced = 0;
  for (int id : region.reductions()) reduced |= region[id].over;
  return std::ranges::any_of(region.live(), [&](int id) {
    const AxisSet places = axes_of(region[id].index);
    return region[id].kind == ValueKind::window && places && !(places & ~reduced);
  });
}

class HaloSizer {
 public:
  HaloSizer(Halos& halos, bool allow_tf32, Constraints constraints, Effort& effort)
      : halos_(halos),
        allow_tf32_(allow_tf32),
        constraints_(std::move(constraints)),
        effort_(effort),
        dims_(members(halos.tiled_dims())) {
    constraints_.as_written = true;
  }

  // It climbs only from a start that is near the cutoff.
  std::optional<Candidate> best(double cutoff) {
    Shape probe = halos_.shape();
    for (int dim : dims_) probe[dim] = std::min(kProbeTile, ceil_div(probe[dim], 2));
    const Region region = halos_.lowered(probe, allow_tf32_);
    if (std::ranges::any_of(region.reductions(), [&](int id) { return region.is_matrix_product(id); }))
      return {};
    if (reduces_a_whole_window(region)) return {};
    for (int dim : dims_) list_tiles(dim);

    std::vector<int> at = start();
    while (!attempt(at) && shrink(at)) continue;
    for (bool moved = best_ && best_->score() < kRoughMargin * cutoff; moved && !effort_.spent();) {
      moved = false;
      for (size_t i = 0; i < at.size(); ++i) {
        for (int step : {1, -1, 2}) {
          std::vector<int> next = at;
          next[i] += step;
          if (size_t(next[i]) >= choices_[i].size() || !attempt(next)) continue;
          at = next;
          moved = true;
        }
      }
    }
    return std::move(best_);
  }

 private:
  // In ascending order. At least a third of a halo's tile is the block's own.
  void list_tiles(int dim) {
    const Extent extent = halos_.shape()[dim], width = halos_.width(dim);
    const bool is_last = size_t(dim) + 1 == halos_.shape().size();
    Shape& tiles = choices_.emplace_back();
    for (Extent side : is_last ? std::span<const Extent>(kLongSides) : kShortSides) {
      Extent tile = side - width;
      if (is_last && tile > 4 * kStoreRun) tile -= tile % kStoreRun;
      if (3 * tile < side || tile < 2) continue;
      tiles.push_back(std::min(tile, extent));
      if (tile >= extent) break;
    }
    if (tiles.empty()) throw Infeasible{};
  }

  // Rows of about four warps' lanes, unless that is the only dimension.
  std::vector<int> start() const {
    std::vector<int> at(dims_.size());
    Extent room = kFirstElements;
    for (int i = dims_.size() - 1; i >= 0; --i) {
      const bool is_last = size_t(dims_[i]) + 1 == halos_.shape().size();
      const Extent root = Extent(std::pow(room, 1.0 / (i + 1)));
      const Extent most = !is_last ? std::min(root, Extent(kLanes)) : i == 0 ? room : Extent(4 * kLanes);
      at[i] = std::max<int>(std::ranges::upper_bound(choices_[i], most) - choices_[i].begin() - 1, 0);
      room = std::max<Extent>(room / choices_[i][at[i]], 1);
    }
    return at;
  }

  static bool shrink(std::vector<int>& at) { return (*std::ranges::max_element(at))-- > 0; }

  // Returns whether it is the best so far.
  bool attempt(const std::vector<int>& at) {
    if (!tried_.insert(at).second) return false;
    Shape tiles = halos_.shape();
    for (size_t i = 0; i < at.size(); ++i) tiles[dims_[i]] = choices_[i][at[i]];
    const double cutoff = best_ ? best_->score() : INFINITY;
    auto found = plan_region(halos_.lowered(tiles, allow_tf32_), constraints_, cutoff, effort_);
    if (found) best_ = std::move(found);
    return best_ && best_->score() < cutoff;
  }

  Halos& halos_;
  const bool allow_tf32_;
  Constraints constraints_;
  Effort& effort_;
  const std::vector<int> dims_;
  std::vector<Shape> choices_;  // of the outputs' tile, for each of those
  std::set<std::vector<int>> tried_;
  std::optional<Candidate> best_;
};

}  // namespace

Overlapped plan_with_halos(const KNGraph& graph, bool allow_tf32, const Constraints& constraints,
                           double cutoff, Effort& effort) {
  if (constraints.as_written || constraints.banned.contains(kHaloSignature)) return {};
  Halos halos(graph);
  if (!halos.tiled_dims()) return {};
  if (std::popcount(halos.tiled_dims()) * (halos.depth() + 2) > int(kMostAxes) || halos.depth() > kDeepest)
    return {.is_too_deep_to_inline = true};
  Overlapped found;
  try {
    found.best = HaloSizer(halos, allow_tf32, constraints, effort).best(cutoff);
  } catch (const Infeasible&) {
    return {};
  }
  if (!found.best) return {};
  found.is_too_deep_to_inline = halos.depth() > kDeepestInlined;
  found.best->rewrites.insert(found.best->rewrites.begin(), kHalo);
  found.best->algebra = found.best->launches[0].schedule = kHaloSignature;
  if (found.best->score() >= cutoff) found.best.reset();
  return found;
}

}  // namespace pysuper
