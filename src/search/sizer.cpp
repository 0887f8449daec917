#include "search/sizer.h"

#include "search/limits.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "search/warpgroups.h"

namespace pysuper {
namespace {

constexpr int kLargestTile = 1 << 17;
constexpr int kMostTensorWarps = 8, kMostWarps = 32, kMostStages = 6, kMostParts = 512;
constexpr double kMostCode = 3000;  // instructions; more compiles slowly and misses the instruction cache
constexpr double kUnfit = 1e12;     // added to the score of sizes that exceed a limit, times the excess
constexpr double kRegisterDoubt = 0.03, kCodeDoubt = 0.03, kSharedDoubt = 0.02, kRaggedDoubt = 0.05;
constexpr double kIdleDoubt = 0.05, kAmpleWarps = 8;
constexpr double kClusterDoubt = 0.01, kShallowDoubt = 0.03;
constexpr int kUsualWarps = 4, kSpareRegisters = 2, kManyAxes = 6;

bool is_tile(Extent tile) { return tile > 0 && tile >> std::countr_zero(std::uint64_t(tile)) <= 7; }

int halved(int tile) {
  return std::has_single_bit(unsigned(tile)) ? tile / 2 : std::bit_floor(unsigned(tile));
}

// The programs of a launch have equal blocks.
void share_warps(std::vector<Sizes>& programs) {
  const int warps = std::ranges::max(programs, {}, &Sizes::block_warps).block_warps;
  for (Sizes& sizes : programs) sizes.block_warps = warps;
}

// Changes to one program's sizes.
class Moves {
 public:
  explicit Moves(const Profile& profile) : profile_(profile), graph_(profile.skeleton.graph) {
    for (int axis = 0; axis < int(graph_.axes.size()); ++axis) {
      if (axis != profile.skeleton.part && !(profile.whole & bit(axis))) tiled_.push_back(axis);
    }
    tensor_ = members(profile.tensor_axes);
    pipelined_ = std::ranges::any_of(profile.accesses, [&](const Access& access) {
      return access.staged && access.scope >= 0 && profile.innermost[access.scope];
    });
  }

  // The smallest sizes that the tensor cores take, grown so that loads are wide.
  Sizes start(int row_bytes, int side) const {
    Sizes sizes{.stages = pipelined_ ? 3 : 1, .parts = profile_.skeleton.part < 0 ? 1 : 8};
    sizes.tile.fill(1);
    sizes.warps.fill(1);
    for (int axis : members(profile_.whole)) sizes.tile[axis] = tile_covering(extent(axis));
    for (int axis : tiled_) {  // the taps of a window, say
      if (profile_.reduced & bit(axis) && extent(axis) < 8) sizes.tile[axis] = extent(axis);
    }
    for (const Access& access : profile_.accesses) {
      if (access.steps.empty() || access.steps[0].axis == profile_.skeleton.part) continue;
      grow(sizes, bit(access.steps[0].axis), row_bytes / access.bytes);
    }
    for (const Product& product : profile_.products) {
      for (int which : {0, 1}) grow(sizes, product.side(which), side);
      if (product.unit == Unit::scalar) continue;
      pad(sizes, product.over, product.depth_multiple());
      const int longer = volume(product.side(1)) > volume(product.side(0));
      pad(sizes, product.side(longer), 16);
      pad(sizes, product.side(1 - longer), 8);
    }
    if (!tensor_.empty()) sizes.block_warps = 1;
    return sizes;
  }

  // A warpgroup's usual tiles, with the warps along one side of the first product.
  Sizes start_warpgroups(int side) const {
    Sizes sizes = start(1, 1);
    for (int axis : tiled_) sizes.tile[axis] = 1;
    sizes.warpgroups = true;
    for (const Product& product : profile_.products) {
      if (product.unit == Unit::scalar) continue;
      for (AxisSet axes : {product.side(0), product.side(1), product.over}) {
        const int axis = by_preference(axes & profile_.whole ? axes & profile_.whole : axes)[0];
        if (!(profile_.whole & bit(axis)))
          sizes.tile[axis] = std::min<Extent>(64, std::bit_ceil(std::uint64_t(extent(axis))));
        sizes.tile[axis] =
            tile_covering(sizes.tile[axis], axes == product.over ? product.depth_multiple() : 8);
        if (sizes.block_warps > 1 || axes != product.side(side)) continue;
        sizes.tile[axis] = tile_covering(sizes.tile[axis], 64);
        sizes.warps[axis] = sizes.block_warps = kWarpgroupWarps;
      }
    }
    return sizes;
  }

  // Two warpgroups whose accumulators are as wide as can be. Small steps seldom get there.
  Sizes start_two_warpgroups(int side) const {
    Sizes sizes = start_warpgroups(side);
    const int rows = std::ranges::max_element(sizes.warps) - sizes.warps.begin();
    if (!std::ranges::count(tiled_, rows) || !widen(sizes, rows) || !add_warps(sizes, rows)) return sizes;
    const auto sums = std::ranges::count_if(profile_.products, &Product::accumulates);
    for (int axis : graph_.grid) {
      if (axis != rows && sizes.tile[axis] > 1) grow(sizes, bit(axis), 256 / std::max<Extent>(sums, 1));
    }
    sizes.stages = std::min(sizes.stages, 2);
    return sizes;
  }

  std::vector<Sizes> doubled(const Sizes& from) const {
    std::vector<Sizes> found;
    for (int a : graph_.grid) {
      for (int b : graph_.grid) {
        Sizes to = from;
        if (a != profile_.skeleton.part && b != profile_.skeleton.part && widen(to, a) && add_warps(to, a) &&
            (a == b || widen(to, b)))
          found.push_back(to);
      }
    }
    return found;
  }

  template <class Visit>
  void each(const Sizes& from, bool fine, Visit visit) const {
    const auto offer = [&](auto change) {
      Sizes to = from;
      if (change(to)) visit(to);
    };
    for (int a : tiled_) {
      offer([&](Sizes& to) { return widen(to, a); });
      offer([&](Sizes& to) { return narrow(to, a); });
      offer([&](Sizes& to) { return widen(to, a) && add_warps(to, a); });
      offer([&](Sizes& to) { return narrow(to, a) && drop_warps(to, a); });
      offer([&](Sizes& to) { return widen(to, a) && scale_parts(to, 2); });
      if (extent(a) < 8 && from.tile[a] != extent(a))
        offer([&](Sizes& to) { return to.tile[a] = extent(a); });
      if (!fine) continue;
      offer([&](Sizes& to) { return narrow(to, a) && scale_parts(to, 0.5); });
      for (int deeper : {-1, 1}) {
        offer([&](Sizes& to) { return (deeper > 0 ? narrow(to, a) : widen(to, a)) && deepen(to, deeper); });
      }
      for (int tile = from.tile[a] / 2 + 1; tile < 2 * from.tile[a]; tile = tile_covering(tile) + 1) {
        offer([&](Sizes& to) { return resize(to, a, tile_covering(tile)); });
      }
      for (int b : tiled_) {
        if (a == b) continue;
        offer([&](Sizes& to) { return widen(to, a) && narrow(to, b); });
        offer([&](Sizes& to) { return widen(to, a) && narrow(to, b) && move_warps(to, b, a); });
      }
    }
    for (int a : tensor_.empty() ? std::vector{-1} : tensor_) {
      offer([&](Sizes& to) { return add_warps(to, a); });
      offer([&](Sizes& to) { return drop_warps(to, a); });
      for (int b : tensor_) {
        offer([&](Sizes& to) { return move_warps(to, a, b); });
        if (!fine || std::ranges::count(tiled_, b) == 0) continue;
        offer([&](Sizes& to) { return move_warps(to, a, b) && widen(to, b); });
        offer([&](Sizes& to) { return move_warps(to, b, a) && narrow(to, b); });
      }
    }
    for (int deeper : {-1, 1}) offer([&](Sizes& to) { return deepen(to, deeper); });
    for (int axis : from.warpgroups ? graph_.grid : std::vector<int>{})
      offer([&](Sizes& to) { return to.paired = to.paired == axis ? -1 : axis, true; });
    for (double factor : {0.5, 0.67, 0.8, 0.92, 1.08, 1.25, 1.5, 2.0}) {
      if (fine || factor == 0.5 || factor == 2) offer([&](Sizes& to) { return scale_parts(to, factor); });
    }
  }

 private:
  Extent extent(int axis) const { return graph_.axes[axis].extent; }

  double volume(AxisSet axes) const {
    double points = 1;
    for (int axis : members(axes)) points *= extent(axis);
    return points;
  }

  static Extent elements(const Sizes& sizes, AxisSet axes) {
    Extent points = 1;
    for (int axis : members(axes)) points *= sizes.tile[axis];
    return points;
  }

  // Those that are contiguous somewhere come first.
  std::vector<int> by_preference(AxisSet axes) const {
    std::vector<int> order = members(axes);
    std::ranges::stable_sort(order, std::greater{}, [&](int axis) {
      const auto leads = [&](const Access& access) {
        return !access.steps.empty() && access.steps[0].axis == axis;
      };
      return std::pair(std::ranges::any_of(profile_.accesses, leads), extent(axis));
    });
    return order;
  }

  void grow(Sizes& sizes, AxisSet axes, Extent wanted) const {
    for (int axis : by_preference(axes)) {
      while (elements(sizes, axes) < wanted && widen(sizes, axis)) continue;
    }
  }

  // Doubles tiles that divide their axes, then pads the axis that wastes the least.
  void pad(Sizes& sizes, AxisSet axes, Extent multiple) const {
    const auto short_by = [&] { return multiple / std::gcd(multiple, elements(sizes, axes)); };
    while (short_by() > 1) {
      const auto padded = [&](int axis) {
        const int unit = 2 * (sizes.tile[axis] & -sizes.tile[axis]);
        return tile_covering(sizes.tile[axis], unit);
      };
      const std::vector<int> order = by_preference(axes);
      const int axis = *std::ranges::min_element(order, {}, [&](int each) {
        return double(ceil_div(extent(each), padded(each)) * padded(each)) /
               (ceil_div(extent(each), sizes.tile[each]) * sizes.tile[each]);
      });
      sizes.tile[axis] = padded(axis);
    }
  }

  bool widen(Sizes& sizes, int axis) const {
    if (sizes.tile[axis] >= extent(axis) || 2 * sizes.tile[axis] > kLargestTile) return false;
    const int doubled = 2 * sizes.tile[axis];
    sizes.tile[axis] = doubled > extent(axis) && extent(axis) < 8 && tensor_.empty() ? extent(axis) : doubled;
    return true;
  }

  static bool narrow(Sizes& sizes, int axis) { return (sizes.tile[axis] = halved(sizes.tile[axis])) > 0; }

  bool resize(Sizes& sizes, int axis, int tile) const {
    const bool is_ample =
        sizes.tile[axis] >= extent(axis) || (tensor_.empty() && tile > tile_covering(extent(axis)));
    const bool pointless = tile > sizes.tile[axis] && is_ample;
    sizes.tile[axis] = tile;
    return !pointless && is_tile(tile) && tile <= kLargestTile;
  }

  // In a tensor-core program, warps belong to the products' axes.
  bool add_warps(Sizes& sizes, int axis) const {
    if (tensor_.empty()) return (sizes.block_warps *= 2) <= kMostWarps;
    sizes.warps[axis] *= 2;
    return profile_.tensor_axes & bit(axis) && (sizes.block_warps *= 2) <= kMostTensorWarps;
  }

  bool drop_warps(Sizes& sizes, int axis) const {
    return (sizes.block_warps /= 2) > 0 && (tensor_.empty() || (sizes.warps[axis] /= 2) > 0);
  }

  bool move_warps(Sizes& sizes, int from, int to) const {
    return !tensor_.empty() && from != to && drop_warps(sizes, from) && add_warps(sizes, to);
  }

  bool deepen(Sizes& sizes, int by) const {
    sizes.stages += by;
    return pipelined_ && sizes.stages >= 2 && sizes.stages <= kMostStages;
  }

  bool scale_parts(Sizes& sizes, double factor) const {
    sizes.parts = factor > 1 ? std::ceil(sizes.parts * factor) : std::floor(sizes.parts * factor);
    return profile_.skeleton.part >= 0 && sizes.parts >= 2 && sizes.parts <= kMostParts;
  }

  const Profile& profile_;
  const TBGraph& graph_;
  std::vector<int> tiled_, tensor_;
  bool pipelined_;
};

Sized faster(Sized a, Sized b) { return b.score < a.score ? b : a; }

class Descent {
 public:
  Descent(const Programs& programs, const Limits& limits) : programs_(programs), limits_(limits) {
    for (const Profile* profile : programs) moves_.emplace_back(*profile);
  }

  Sized from(int row_bytes, int side, bool fine) {
    if (limits_.cores == Cores::warpgroups && multiplies()) return {};
    return settle([&](const Moves& moves) { return moves.start(row_bytes, side); }, fine);
  }

  Sized with_warpgroups(bool fine) {
    if (limits_.device.capability != 90 || limits_.cores == Cores::warps || !multiplies()) return {};
    Sized best;
    for (const auto start : {&Moves::start_warpgroups, &Moves::start_two_warpgroups}) {
      for (int side : {0, 1})
        best =
            faster(std::move(best), settle([&](const Moves& moves) { return (moves.*start)(side); }, fine));
    }
    return best;
  }

  Sized descend(Sized best, bool fine) {
    usages_.resize(programs_.size());
    best.score = score_of(best.sizes);
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t program = 0; program < programs_.size(); ++program) moved |= step(best, program, fine);
      if (programs_.size() > 1) moved |= step_together(best);
    }
    if (best.score >= kUnfit) best.score = INFINITY;
    return best;
  }

  // With many axes, whole waves of blocks leave many local minima. This doubles the block along each axis in
  // turn, and descends again.
  Sized enlarged(const Sized& from) {
    Sized best = from;
    if (programs_.size() > 1 || std::popcount(programs_[0]->tensor_axes) < kManyAxes) return best;
    for (const Sizes& sizes : moves_[0].doubled(from.sizes[0]))
      best = faster(std::move(best), descend({{sizes}}, true));
    return best;
  }

  // Programs of equal sizes move together.
  std::vector<Sized> near(const std::vector<Sizes>& from) {
    usages_.resize(programs_.size());
    std::vector<Sized> found;
    for (size_t program = 0; program < from.size(); ++program) {
      moves_[program].each(from[program], false, [&](const Sizes& sizes) {
        if (sizes.parts != from[program].parts) return;
        Sized next{moved_together(from, program, sizes)};
        share_warps(next.sizes);
        next.score = score_of(next.sizes);
        if (next.score < kUnfit && next.sizes != from &&
            !std::ranges::count(found, next.sizes, &Sized::sizes))
          found.push_back(std::move(next));
      });
    }
    std::ranges::stable_sort(found, {}, &Sized::score);
    return found;
  }

 private:
  bool multiplies() const { return std::ranges::all_of(programs_, &Profile::tensor_axes); }

  template <class Start>
  Sized settle(Start start, bool fine) {
    Sized sized;
    for (const Moves& moves : moves_) sized.sizes.push_back(start(moves));
    sized = descend(std::move(sized), false);
    return fine && std::isfinite(sized.score) ? descend(std::move(sized), true) : sized;
  }

  static bool keep_if_better(Sized& best, const std::vector<Sizes>& sizes, double score) {
    if (!(score < best.score * (1 - 1e-4))) return false;
    best.sizes = sizes;
    best.score = score;
    return true;
  }

  bool step(Sized& best, size_t program, bool fine) {
    std::vector<Sizes> trial = best.sizes;
    bool moved = false;
    moves_[program].each(Sizes(trial[program]), fine, [&](const Sizes& sizes) {
      trial[program] = sizes;
      moved |= keep_if_better(best, trial, score_of(trial));
    });
    return moved;
  }

  // Programs of one shape gain from a change only if all make it, since a launch is as slow as its slowest.
  bool step_together(Sized& best) {
    const std::vector<Sizes> from = best.sizes;
    bool moved = false;
    moves_[0].each(from[0], false, [&](const Sizes& sizes) {
      const std::vector<Sizes> trial = moved_together(from, 0, sizes);
      moved |= keep_if_better(best, trial, score_of(trial));
    });
    return moved;
  }

  // Gives `sizes` to the leader, and to each program of the leader's sizes that can make that move.
  std::vector<Sizes> moved_together(const std::vector<Sizes>& from, size_t leader, const Sizes& sizes) const {
    std::vector<Sizes> trial = from;
    trial[leader] = sizes;
    for (size_t program = 0; program < from.size(); ++program) {
      if (program == leader || from[program] != from[leader]) continue;
      moves_[program].each(from[leader], false, [&](const Sizes& own) {
        if (own == sizes) trial[program] = sizes;
      });
    }
    return trial;
  }

  double excess(const Usage& usage) const {
    const double registers = std::min(limits_.registers, 65536.0 / (32 * usage.warps) - kSpareRegisters);
    const double shared = limits_.device.shared_per_sm - 2048;
    const auto over = [](double used, double limit) { return used > limit ? used / limit : 0; };
    return over(usage.registers, registers) + over(usage.shared_bytes, shared) + over(usage.code, kMostCode) +
           over(usage.blocks, 1 << 30);
  }

  double score_of(const std::vector<Sizes>& sizes) {
    const int warps = std::ranges::max(sizes, {}, &Sizes::block_warps).block_warps;
    double unfit = 0;
    for (size_t program = 0; program < sizes.size(); ++program) {
      if (!fits_tensor_cores(*programs_[program], sizes[program])) return INFINITY;
      Sizes own = sizes[program];
      if (own.warpgroups && (own.block_warps != warps || (own.paired >= 0 && sizes.size() > 1)))
        return INFINITY;
      own.block_warps = warps;
      usages_[program] = usage_of(*programs_[program], own);
      unfit += excess(usages_[program]);
    }
    if (unfit > 0) return kUnfit * unfit;
    const Cost cost = cost_of(usages_, limits_.device);
    const double own = cost.microseconds - limits_.device.launch_microseconds;
    return cost.score + own * doubt(sizes, cost) + combining(*programs_[0], sizes[0].parts);
  }

  // The model's error is a few per cent, so unusual sizes must gain more than that to be chosen.
  double doubt(const std::vector<Sizes>& sizes, const Cost& cost) const {
    double share = 0;
    for (size_t program = 0; program < sizes.size(); ++program) {
      const Usage& usage = usages_[program];
      share += kRegisterDoubt * usage.registers / 255 + kCodeDoubt * usage.code / kMostCode +
               kSharedDoubt * usage.shared_bytes / limits_.device.shared_per_sm;
      share += kShallowDoubt * (sizes[program].warpgroups && sizes[program].stages == 2);
      share += kClusterDoubt * (sizes[program].paired >= 0);
      share += kIdleDoubt * std::max(0, kUsualWarps - usage.warps) / kUsualWarps;
      const TBGraph& graph = programs_[program]->skeleton.graph;
      const std::vector<Axis>& axes = graph.axes;
      const auto is_covered = [&](int axis) { return sizes[program].tile[axis] >= axes[axis].extent; };
      for (const Loop& loop : graph.loops) share += std::ranges::all_of(loop.axes, is_covered) * kRaggedDoubt;
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        const int tile = sizes[program].tile[axis];
        if (is_covered(axis) || std::has_single_bit(unsigned(tile))) continue;
        share += axes[axis].extent % tile ? kRaggedDoubt : kRaggedDoubt / 4;
      }
    }
    return share / sizes.size() + kIdleDoubt * std::max(0.0, 1 - cost.warps_per_sm / kAmpleWarps);
  }

  double combining(const Profile& profile, int parts) const {
    if (profile.skeleton.part < 0) return 0;
    return least_score(limits_.device, profile.part_footprint * parts) +
           limits_.device.round_trip_microseconds * (0.5 + parts / 256.0);
  }

  const Programs& programs_;
  const Limits& limits_;
  std::vector<Moves> moves_;
  std::vector<Usage> usages_;
};

}  // namespace

int tile_covering(Extent least, Extent multiple) {
  least = std::min<Extent>(least, kLargestTile);
  const Extent step = std::max<Extent>(multiple, std::bit_floor(std::uint64_t(least)) / 4);
  return ceil_div(least, step) * step;
}

Sized size_roughly(const Programs& programs, const Limits& limits) {
  Descent descent(programs, limits);
  return faster(descent.from(64, 16, false), descent.with_warpgroups(false));
}

Sized size_finely(const Programs& programs, const Limits& limits, Sized rough) {
  Descent descent(programs, limits);
  Sized best = faster(descent.descend(std::move(rough), true), descent.with_warpgroups(true));
  for (const auto& [row_bytes, side] : {std::pair{128, 64}, {512, 8}})
    best = faster(std::move(best), descent.from(row_bytes, side, true));
  if (std::isfinite(best.score)) best = descent.enlarged(best);
  share_warps(best.sizes);
  return best;
}

std::vector<Sized> sizes_near(const Programs& programs, const Limits& limits, const Sized& sized) {
  return Descent(programs, limits).near(sized.sizes);
}

TBGraph sized_graph(const Profile& profile, const Sizes& sizes) {
  TBGraph graph = profile.skeleton.graph;
  for (size_t axis = 0; axis < graph.axes.size(); ++axis) {
    graph.axes[axis].tile = sizes.tile[axis];
    graph.axes[axis].warps = sizes.warps[axis];
  }
  if (profile.skeleton.part >= 0) graph.axes[profile.skeleton.part].extent = sizes.parts;
  graph.warps = sizes.block_warps;
  graph.stages = sizes.stages;
  graph.warpgroups = sizes.warpgroups;
  graph.cluster = sizes.paired < 0 ? 1 : 2;
  std::ranges::stable_partition(graph.grid, [&](int axis) { return axis != sizes.paired; });
  for (int id : profile.skeleton.tile_tests) {
    Index& index = graph.values[id].index[0];
    const IndexTerm term = index.terms()[0];
    index = Index::axis(term.axis).remainder(sizes.tile[term.axis]) * term.coefficient;
  }
  bound_loops(graph, profile.skeleton.masks);
  drop_wide_limits(graph);
  return graph;
}

}  // namespace pysuper
