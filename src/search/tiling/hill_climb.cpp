#include "search/tiling/hill_climb.h"

#include <algorithm>
#include <bit>

#include "search/cost/scans.h"
#include "search/methods/legality.h"
#include "search/schedule/data_bounds.h"
#include "search/tiling/neighbours.h"
#include "search/tiling/score_cache.h"

namespace pysuper {
namespace {

// These steer the climb, and are no part of the model.
constexpr double kUnfit = 1e12;  // the score of a config that exceeds a limit, times the excess
constexpr double kLeastGain = 1e-4;
constexpr double kMostBlocks = 1 << 30;
constexpr double kLeastSharingGain = 0.03;  // of a launch's waves, for more parts to be tried
constexpr double kBorneShareOfL2 = 0.125;   // for partial results, with no penalty
constexpr int kManyAxes = 6;
constexpr double kFullShare = 0.75;  // of the limit on registers
constexpr Start kRoughStart{.row_bytes = 64, .side = 16, .divides_shared_rows = true};
constexpr Start kFineStarts[] = {{.row_bytes = 128, .side = 64, .most_taps = 32},
                                 {.row_bytes = 512, .side = 8}};

// The programs of a launch have equal blocks.
void share_warps(std::vector<TileConfig>& configs) {
  const int warps = std::ranges::max(configs, {}, &TileConfig::block_warps).block_warps;
  for (TileConfig& config : configs) config.block_warps = warps;
}

Sized faster(Sized a, Sized b) { return b.score < a.score ? b : a; }

class Descent {
 public:
  // Its starts have so many `parts` of stream-K.
  Descent(const Programs& programs, const ResourceLimits& limits, int parts = 1)
      : programs_(programs),
        limits_(limits),
        parts_(parts),
        usages_(programs.size()),
        counted_(programs.size()),
        cache_(programs) {
    for (const Features* features : programs) moves_.emplace_back(*features);
  }

  // With any products on the instruction that one warp issues.
  Sized from(Start start, bool fine) {
    if (multiplies() && !allows(Mma::mma_sync)) return {};
    return settle([&](const Moves& moves) { return moves.start(start); }, fine);
  }

  // With the products on each kind of instruction that several warps issue together.
  Sized with_warpgroups(bool fine) {
    Sized best;
    for (int kind = 0; kind < int(kMmaKinds); ++kind) {
      if (!has_warpgroups(Mma(kind))) continue;
      for (const auto start : {&Moves::start_warpgroup, &Moves::start_two_warpgroups}) {
        for (int side : {0, 1}) {
          const auto started = [&](const Moves& moves) { return (moves.*start)(Mma(kind), side); };
          best = faster(std::move(best), settle(started, fine));
        }
      }
    }
    return best;
  }

  // With the rows that several loops read kept in shared memory.
  Sized with_resident_rows(bool fine) {
    if (programs_.size() > 1 || programs_[0]->twin_axes.empty()) return {};
    return settle([](const Moves& moves) { return moves.start_resident(kRoughStart); }, fine);
  }

  // With the states that steps read through windows shared among the blocks of a cluster.
  Sized with_shared_states(bool fine) {
    if (programs_.size() > 1 || !programs_[0]->exchanged_axes ||
        programs_[0]->architecture.cluster_blocks < 2)
      return {};
    return from({.row_bytes = kVectorBytes, .side = 1, .shares_states = true}, fine);
  }

  Sized descend(Sized best, bool fine) {
    best.score = score_of(best.configs);
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t program = 0; program < programs_.size(); ++program) moved |= step(best, program, fine);
      if (programs_.size() > 1) moved |= step_together(best);
    }
    if (best.score >= kUnfit) best.score = INFINITY;
    return best;
  }

  // Wave quantization leaves many local minima where there are many axes, and where a block of few warps is
  // out of registers. This doubles the block along each axis in turn, and descends again.
  Sized enlarged(const Sized& from) {
    Sized best = from;
    if (programs_.size() > 1 || !multiplies() || !count(0, from.configs[0])) return best;
    const bool has_many_axes = std::popcount(programs_[0]->tensor_axes) >= kManyAxes;
    if (!has_many_axes && (from.configs[0].tma || usages_[0].registers < kFullShare * limits_.registers))
      return best;
    for (const TileConfig& config : moves_[0].doubled(from.configs[0], has_many_axes))
      best = faster(std::move(best), descend({{config}}, true));
    return best;
  }

  // Programs with equal configs move together.
  std::vector<Sized> near(const std::vector<TileConfig>& from) {
    std::vector<Sized> found;
    for (size_t program = 0; program < from.size(); ++program) {
      const auto visit = [&](const TileConfig& config) {
        if (config.splits != from[program].splits) return;
        Sized next{moved_together(from, program, config)};
        share_warps(next.configs);
        next.score = score_of(next.configs);
        if (next.score < kUnfit && next.configs != from &&
            !std::ranges::count(found, next.configs, &Sized::configs))
          found.push_back(std::move(next));
      };
      moves_[program].each(from[program], false, visit);
      // Where shared memory is full, another stage needs a narrower tile.
      moves_[program].each(from[program], true, [&](const TileConfig& config) {
        if (config.stages > from[program].stages) visit(config);
      });
    }
    std::ranges::stable_sort(found, {}, &Sized::score);
    return found;
  }

 private:
  // The last config of a program whose usage was counted.
  struct Counted {
    std::optional<TileConfig> config;
    Methods methods;
  };

  bool multiplies() const { return std::ranges::all_of(programs_, &Features::tensor_axes); }
  bool allows(Mma kind) const { return limits_.mma.value_or(kind) == kind; }

  bool has_warpgroups(Mma kind) const {
    const auto has_it = [&](const Product& product) {
      return product.unit == Unit::scalar ||
             (product.instruction(kind) && product.instruction(kind)->warps > 1);
    };
    return multiplies() && allows(kind) && std::ranges::all_of(programs_, [&](const Features* features) {
             return std::ranges::all_of(features->products, has_it);
           });
  }

  template <class Started>
  Sized settle(Started started, bool fine) {
    Sized sized;
    for (const Moves& moves : moves_) sized.configs.push_back(started(moves));
    if (parts_ > 1) sized.configs[0].splits = parts_;
    sized = descend(std::move(sized), false);
    return fine && std::isfinite(sized.score) ? descend(std::move(sized), true) : sized;
  }

  static bool keep_if_better(Sized& best, const std::vector<TileConfig>& configs, double score) {
    if (!(score < best.score * (1 - kLeastGain))) return false;
    best.configs = configs;
    best.score = score;
    return true;
  }

  bool step(Sized& best, size_t program, bool fine) {
    std::vector<TileConfig> trial = best.configs;
    bool moved = false;
    moves_[program].each(TileConfig(trial[program]), fine, [&](const TileConfig& config) {
      if (best.score < kUnfit && has_too_many_accumulators(*programs_[program], config)) return;
      trial[program] = config;
      moved |= keep_if_better(best, trial, score_of(trial));
    });
    return moved;
  }

  // Programs of one shape gain from a change only if all make it, since a launch is as slow as its slowest.
  bool step_together(Sized& best) {
    const std::vector<TileConfig> from = best.configs;
    bool moved = false;
    moves_[0].each(from[0], false, [&](const TileConfig& config) {
      const std::vector<TileConfig> trial = moved_together(from, 0, config);
      moved |= keep_if_better(best, trial, score_of(trial));
    });
    return moved;
  }

  // Gives `config` to the leader, and to each program with the leader's config that can make that move.
  std::vector<TileConfig> moved_together(const std::vector<TileConfig>& from, size_t leader,
                                         const TileConfig& config) const {
    std::vector<TileConfig> trial = from;
    trial[leader] = config;
    for (size_t program = 0; program < from.size(); ++program) {
      if (program == leader || from[program] != from[leader]) continue;
      moves_[program].each(from[leader], false, [&](const TileConfig& own) {
        if (own == config) trial[program] = config;
      });
    }
    return trial;
  }

  double excess(const Usage& usage) const {
    const double share = double(limits_.device.architecture->registers_per_sm) / (kLanes * usage.warps);
    const double registers = std::min(limits_.registers, share - kSpareRegisters);
    const auto over = [](double used, double limit) { return used > limit ? used / limit : 0; };
    return over(usage.registers, registers) + over(usage.shared_bytes, limits_.most_shared_bytes()) +
           over(usage.code, kMostCode) + over(usage.blocks, kMostBlocks) +
           over(usage.tensor_columns, kTensorColumns);
  }

  double score_of(const std::vector<TileConfig>& configs) {
    return cache_.score(configs, [&] { return modelled_score(configs); });
  }

  // Returns whether the config is legal. A step changes one program of a launch, and the others keep their
  // usage.
  bool count(size_t program, const TileConfig& config) {
    Counted& last = counted_[program];
    if (last.config == config) return true;
    const Tiling tiling(*programs_[program], config);
    if (!is_legal(tiling)) return false;
    AxisSet resized = last.config && last.config->splits == config.splits ? 0 : ~AxisSet{0};
    for (size_t axis = 0; last.config && axis < programs_[program]->unsized.graph.axes.size(); ++axis) {
      if (config.tile[axis] != last.config->tile[axis]) resized |= bit(axis);
    }
    choose_methods(tiling, last.methods, resized);
    last.config = config;
    usages_[program] = usage_of(tiling, last.methods, limits_.device, programs_.size() == 1);
    return true;
  }

  // A quick answer for many of the configs that would exceed the limit on registers.
  bool has_too_many_accumulators(const Features& features, const TileConfig& config) const {
    if (config.mma == Mma::tcgen05) return false;
    double registers = kBaseRegisters + kTensorRegisters;
    for (const Product& product : features.products) {
      if (product.unit == Unit::scalar || product.scope != features.products.back().scope) continue;
      const auto share = [&](int axis) { return double(config.tile[axis]) / config.warps[axis]; };
      registers += product_over(product.axes, share) / kLanes;
    }
    return features.tensor_axes && registers > limits_.registers;
  }

  double modelled_score(const std::vector<TileConfig>& configs) {
    const int warps = std::ranges::max(configs, {}, &TileConfig::block_warps).block_warps;
    const bool is_alone = configs.size() == 1;
    double unfit = 0;
    for (size_t program = 0; program < configs.size(); ++program) {
      TileConfig own = configs[program];
      if (own.tma && (own.block_warps != warps || (own.cluster_axis >= 0 && !is_alone))) return INFINITY;
      own.block_warps = warps;
      if (limits_.fixed && !limits_.fixed->admits(programs_[program]->unsized.graph, own)) return INFINITY;
      if (!count(program, own)) return INFINITY;
      // A cluster must have something to multicast.
      if (own.cluster_axis >= 0 && counted_[program].methods.cluster == 1) return INFINITY;
      if (!is_alone && counted_[program].methods.cluster > 1) return INFINITY;
      unfit += excess(usages_[program]);
    }
    const double scratch = programs_[0]->split_footprint * configs[0].splits + usages_[0].scratch_bytes;
    if (scratch > limits_.scratch_bytes) unfit += scratch / std::max(limits_.scratch_bytes, 1.0);
    if (unfit > 0) return kUnfit * unfit;
    const Cost cost = cost_of(usages_, limits_.device);
    double penalties = 0;
    for (size_t program = 0; program < configs.size(); ++program)
      penalties += penalty(programs_[program]->unsized.graph, configs[program], usages_[program]);
    if (programs_[0]->stepped_axes) penalties += short_row_penalty(*programs_[0], configs[0].steps);
    const double share =
        penalties / configs.size() + kIdlePenalty * std::max(0.0, 1 - cost.warps_per_sm / kAmpleWarps);
    return cost.score + share * (cost.microseconds - limits_.device.launch_microseconds) +
           combining(*programs_[0], configs[0].splits);
  }

  // As a share of the launch's time.
  double penalty(const TBGraph& graph, const TileConfig& config, const Usage& usage) const {
    const Device& device = limits_.device;
    double share = kRegisterPenalty * usage.registers / device.architecture->registers_per_thread +
                   kCodePenalty * usage.code / kMostCode +
                   kSharedPenalty * usage.shared_bytes / device.shared_per_sm +
                   kIdlePenalty * std::max(0.0, 1 - usage.warps / kUsualWarps);
    if (config.tma && config.stages == 2) share += kShallowPenalty;
    if (programs_[0]->working_share < 1 && config.stages == 2) share += kShallowGatherPenalty;
    if (config.cluster_axis >= 0) share += kClusterPenalty;
    if (usage.schedule.parts > 1)
      share += kSharingPenalty + kPartialsPenalty * usage.scratch_bytes / usage.footprint;
    // Those of split-K count where they outweigh all else that the launch moves, and crowd L2.
    const double partials = programs_[0]->split_footprint * config.splits;
    const double borne = std::max(programs_[0]->footprint, kBorneShareOfL2 * device.l2_bytes);
    if (partials > borne) share += kPartialsPenalty * (partials - borne) / usage.footprint;
    share += kClusterPenalty * std::log2(config.row_blocks);
    const auto is_covered = [&](int axis) { return config.tile[axis] >= graph.axes[axis].extent; };
    for (const Loop& loop : graph.loops) {
      if (std::ranges::all_of(loop.axes, is_covered)) share += kRaggedPenalty;
    }
    for (size_t axis = 0; axis < graph.axes.size(); ++axis) {
      const int tile = config.tile[axis];
      if (is_covered(axis) || std::has_single_bit(unsigned(tile))) continue;
      share += graph.axes[axis].extent % tile ? kRaggedPenalty : kOddTilePenalty;
    }
    return share;
  }

  double combining(const Features& features, int splits) const {
    if (features.unsized.split_axis < 0) return 0;
    return least_score(limits_.device, features.split_footprint * splits) +
           limits_.device.round_trip_microseconds * (kCombineRoundTrips + splits / kSplitsPerRoundTrip);
  }

  const Programs& programs_;
  const ResourceLimits& limits_;
  const int parts_;
  std::vector<Moves> moves_;
  std::vector<Usage> usages_;
  std::vector<Counted> counted_;
  ScoreCache cache_;
};

}  // namespace

int tile_covering(Extent least, Extent multiple) {
  least = std::min<Extent>(least, kLargestTile);
  const Extent step = std::max<Extent>(multiple, std::bit_floor(std::uint64_t(least)) / kTilesPerOctave);
  return ceil_div(least, step) * step;
}

Sized size_roughly(const Programs& programs, const ResourceLimits& limits, int parts) {
  Descent descent(programs, limits, parts);
  const Sized plain = faster(descent.from(kRoughStart, false), descent.with_warpgroups(false));
  return faster(faster(plain, descent.with_resident_rows(false)), descent.with_shared_states(false));
}

Sized size_finely(const Programs& programs, const ResourceLimits& limits, Sized rough) {
  const bool shares_tiles = programs[0]->unsized.split_axis < 0 && rough.configs[0].splits > 1;
  Descent descent(programs, limits, shares_tiles ? kFirstSplits : 1);
  Sized best = faster(descent.descend(std::move(rough), true), descent.with_warpgroups(true));
  best = faster(std::move(best), descent.with_resident_rows(true));
  best = faster(std::move(best), descent.with_shared_states(true));
  for (Start start : kFineStarts) best = faster(std::move(best), descent.from(start, true));
  if (std::isfinite(best.score)) best = descent.enlarged(best);
  share_warps(best.configs);
  return best;
}

Sized size_from(const Programs& programs, const ResourceLimits& limits, std::vector<TileConfig> start) {
  Sized best = Descent(programs, limits).descend({std::move(start)}, true);
  share_warps(best.configs);
  return best;
}

Sized with_last_wave_shared(const Programs& programs, const ResourceLimits& limits, Sized sized) {
  if (programs.size() > 1 || programs[0]->shareable_loop < 0 || sized.configs[0].splits > 1) return sized;
  const double sms = limits.device.sms, tiles = Tiling(*programs[0], sized.configs[0]).blocks();
  const double rest = std::fmod(tiles, sms), waves = std::ceil(tiles / sms);
  Sized shared = sized;
  double gain = 0;
  for (int parts = 2; parts <= kFirstSplits && rest > 0; ++parts) {
    const double spared = (1 - std::ceil(rest * parts / sms) / parts) / waves;
    if (spared < gain + kLeastSharingGain) continue;
    gain = spared;
    shared.configs[0].splits = parts;
  }
  const double least_cost = (kTicketRoundTrips + 1) * limits.device.round_trip_microseconds;
  if (gain * sized.score < least_cost) return sized;
  return faster(std::move(sized), Descent(programs, limits).descend(std::move(shared), true));
}

std::vector<Sized> configs_near(const Programs& programs, const ResourceLimits& limits, const Sized& sized) {
  return Descent(programs, limits).near(sized.configs);
}

TBGraph sized_graph(const Features& features, const TileConfig& config) {
  TBGraph graph = features.unsized.graph;
  for (size_t axis = 0; axis < graph.axes.size(); ++axis) {
    graph.axes[axis].tile = config.tile[axis];
    graph.axes[axis].warps = config.warps[axis];
  }
  if (features.unsized.split_axis >= 0) graph.axes[features.unsized.split_axis].extent = config.splits;
  graph.warps = config.block_warps;
  graph.stages = config.stages;
  for (Loop& loop : graph.loops) loop.steps = features.stepped_axes & bit(loop.axes[0]) ? config.steps : 1;
  std::ranges::stable_partition(graph.grid, [&](int axis) { return axis != config.cluster_axis; });
  for (int id : features.unsized.tile_tests) {
    Index& index = graph.values[id].index[0];
    const IndexTerm term = index.terms()[0];
    index = Index::axis(term.axis).remainder(config.tile[term.axis]) * term.coefficient;
  }
  bound_loops(graph, features.unsized.masks);
  drop_wide_limits(graph);
  return graph;
}

}  // namespace pysuper
