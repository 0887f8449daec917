#include "search/schedule/planner.h"

#include <algorithm>
#include <map>

#include "search/algebra/algebra.h"
#include "search/methods/recording.h"
#include "search/schedule/stream_k.h"
#include "search/tiling/fixed_sizes.h"

namespace pysuper {
namespace {

constexpr double kWorthTheRisk = 0.9;  // of the best safe time; the accuracy test then decides
constexpr size_t kMostRefined = 4, kMostRefinedStreamK = 3;
constexpr double kMostSchedules = 120;  // of one piece, after which no other variant is begun
constexpr int kMostCuts = 2;
constexpr Extent kWorkspaceAlignment = 256;  // as in runtime/workspace.py

constexpr const char* kRepair = "rescale a sum by a running extremum";
constexpr const char* kSplit = "split a reduction among blocks";
constexpr const char* kStreamK = "share tiles among blocks, and merge them in the last";
constexpr const char* kSkip = "skip masked tiles";
constexpr const char* kShare = "run several block programs in one launch";
constexpr const char* kScan = "run a scan step by step, with its state on chip";
constexpr const char* kShareState = "share a state among the blocks of a cluster";
constexpr const char* kCut = "store a new sum between launches";

void append(Candidate& first, Candidate second) {
  first.buffers = std::move(second.buffers);
  std::ranges::move(second.launches, std::back_inserter(first.launches));
  for (const std::string& rewrite : second.rewrites) first.note(rewrite);
}

class Planner {
 public:
  Planner(const Constraints& constraints, Effort& effort, double last_schedule, size_t first_scratch)
      : constraints_(constraints),
        device_(constraints.limits.device),
        effort_(effort),
        last_schedule_(last_schedule),
        first_scratch_(first_scratch) {}

  // `cuts` is how many more new sums may be stored.
  std::optional<Candidate> best(const Region& region, double cutoff, int cuts, bool may_split) {
    if (region.stores.empty()) return Candidate{region.buffers};
    std::optional<Candidate> best;
    size_t too_large = 0;  // for the workspace; such a candidate takes no other's turn
    const auto keep = [&](std::optional<Candidate> candidate) {
      if (!candidate || candidate->score() >= cutoff) return;
      if (workspace_bytes(candidate->buffers, first_scratch_) > constraints_.limits.scratch_bytes) {
        ++too_large;
        return;
      }
      cutoff = candidate->score();
      best = std::move(candidate);
    };
    for (int term : cuts > 0 ? repeated_sums(region) : std::vector<int>{}) {
      if (effort_.schedules <= last_schedule_ && !effort_.spent()) keep(with_cut(region, term, cutoff, cuts));
    }
    const std::vector<RoughSchedule> rough_schedules =
        enumerate_schedules(region, constraints_, may_split, cutoff, effort_);
    std::map<AxisSet, double> combine_scores;
    size_t refined = 0, refined_stream_k = 0;
    for (const RoughSchedule& rough : rough_schedules) {
      if ((constraints_.prune && rough.sized.score > kRoughMargin * cutoff) || (best && effort_.spent()))
        break;
      const bool is_stream_k = !rough.split && rough.sized.configs[0].splits > 1;
      const bool has_turn =
          is_stream_k ? refined_stream_k++ < kMostRefinedStreamK : refined++ < kMostRefined + too_large;
      if (has_turn || !constraints_.prune) keep(finished(rough, cutoff, may_split, combine_scores));
    }
    return best;
  }

 private:
  std::optional<Candidate> with_cut(const Region& region, int term, double cutoff, int cuts) {
    auto [producer, consumer] = cut_at(region, term);
    auto first = best(producer, cutoff - least_score(device_), 0, true);
    if (!first) return {};
    consumer.buffers = first->buffers;
    auto second = best(consumer, cutoff - first->score(), cuts - 1, true);
    if (!second) return {};
    append(*first, std::move(*second));
    first->note(kCut);
    return first;
  }

  // Splits of the same axes have much the same second launch. `combine_scores` is the least that each can be.
  std::optional<Candidate> finished(const RoughSchedule& rough, double cutoff, bool may_split,
                                    std::map<AxisSet, double>& combine_scores) {
    Sized sized = size_finely(rough.programs(), constraints_.limits, rough.sized);
    if (may_split) sized = with_last_wave_shared(rough.programs(), constraints_.limits, std::move(sized));
    Candidate candidate{rough.program_features[0]->unsized.graph.buffers,
                        {launch_at(rough, sized, constraints_.limits)}};
    if (candidate.launches[0].programs[0].schedule.parts > 1) candidate.note(kStreamK);
    if (rough.repaired) candidate.note(kRepair);
    if (rough.program_features.size() > 1) candidate.note(kShare);
    for (const auto& features : rough.program_features) {
      if (!features->unsized.masks.empty()) candidate.note(kSkip);
    }
    for (const TBGraph& program : candidate.launches[0].programs) {
      if (std::ranges::any_of(program.loops, &Loop::is_scan)) candidate.note(kScan);
      if (program.cluster > 1 && program.exchanged_axes()) candidate.note(kShareState);
    }
    if (!rough.split) return candidate;
    candidate.note(kSplit);
    if (rough.split->shares_its_pass()) candidate.note(kSharePass);
    const double allowed = cutoff - candidate.score();
    double& expected = combine_scores[rough.split->axes()];
    if (constraints_.prune && expected >= allowed) return {};
    auto combine = best(rough.split->combine(sized.configs[0].splits), allowed, 0, false);
    expected = combine ? combine->score() : allowed;
    if (!combine) return {};
    append(candidate, std::move(*combine));
    return candidate;
  }

  static Launch launch_at(const RoughSchedule& rough, const Sized& sized, const ResourceLimits& limits) {
    Launch launch = launch_of(rough.programs(), sized.configs, limits.device);
    launch.schedule = rough.signature;
    launch.neighbours = [=] {
      std::vector<Launch> launches;
      for (const Sized& near : configs_near(rough.programs(), limits, sized))
        launches.push_back(launch_at(rough, near, limits));
      return launches;
    };
    launch.resized = [=](const FixedSizes& fixed) -> std::optional<Launch> {
      const ResourceLimits own{.device = limits.device, .fixed = fixed};
      const Sized found = size_as_fixed(rough.programs(), own, sized);
      if (!std::isfinite(found.score)) return {};
      return launch_at(rough, found, limits);
    };
    return launch;
  }

  const Constraints& constraints_;
  const Device& device_;
  Effort& effort_;
  const double last_schedule_;  // after which no more cuts are tried
  const size_t first_scratch_;  // among the buffers
};

}  // namespace

Launch launch_of(const Programs& programs, const std::vector<TileConfig>& configs, const Device& device) {
  Launch launch;
  std::vector<Usage> usages;
  Methods methods;
  for (size_t at = 0; at < programs.size(); ++at) {
    const Tiling tiling(*programs[at], configs[at]);
    choose_methods(tiling, methods);
    const Usage& usage = usages.emplace_back(usage_of(tiling, methods, device, programs.size() == 1));
    TBGraph& graph = launch.programs.emplace_back(sized_graph(*programs[at], configs[at]));
    record_methods(*programs[at], methods, usage.schedule, graph);
    launch.work.add(usage.work, usage.blocks * usage.busy_share);
    launch.footprint += usage.footprint;
    launch.dram_read_bytes += usage.traffic.read_bytes;
    launch.registers = std::max(launch.registers, usage.registers);
    launch.shared_bytes = std::max(launch.shared_bytes, usage.shared_bytes);
  }
  const Cost cost = cost_of(usages, device);
  launch.pipes = cost.pipes;
  launch.round_trips = cost.round_trips;
  launch.microseconds = cost.microseconds;
  launch.score = cost.score;
  return launch;
}

double Candidate::score() const {
  double total = 0;
  for (const Launch& launch : launches) total += launch.score;
  return total;
}

void Candidate::note(const std::string& rewrite) {
  if (!std::ranges::count(rewrites, rewrite)) rewrites.push_back(rewrite);
}

void Candidate::settle_buffers() {
  const size_t first = buffers.size() - stream_k_buffers;
  scratch_bytes -= workspace_bytes(buffers, first);
  buffers.resize(first);
  for (Launch& launch : launches) add_stream_k_buffers(launch.programs[0], buffers);
  stream_k_buffers = buffers.size() - first;
  scratch_bytes += workspace_bytes(buffers, first);
  for (Launch& launch : launches) {
    for (TBGraph& program : launch.programs) program.buffers = buffers;
  }
}

double workspace_bytes(std::span<const Buffer> buffers, size_t first) {
  double bytes = 0;
  for (const Buffer& buffer : buffers.subspan(first)) {
    const Extent own = element_count(buffer.shape) * size_of(buffer.dtype);
    bytes += ceil_div(own, kWorkspaceAlignment) * kWorkspaceAlignment;
  }
  return bytes;
}

std::optional<Candidate> plan_region(const Region& region, const Constraints& constraints, double cutoff,
                                     Effort& effort) {
  const std::vector<Variant> variants = constraints.as_written
                                            ? std::vector<Variant>{{region}}
                                            : variants_of(region, *constraints.limits.device.architecture);
  std::optional<Candidate> best;
  // Without a cutoff there is nothing to fall back on.
  const double last_schedule =
      constraints.prune && std::isfinite(cutoff) ? effort.schedules + kMostSchedules : INFINITY;
  const bool has_scratch =
      !constraints.as_written && constraints.limits.scratch_bytes > 0 && region.carries.empty();
  for (const Variant& variant : variants) {
    if ((best && effort.spent()) || effort.schedules > last_schedule) break;
    const std::size_t algebra = hash_of(variant.region);
    if (variant.risky || constraints.banned.contains(algebra)) continue;
    try {
      auto found = Planner(constraints, effort, last_schedule, region.buffers.size())
                       .best(variant.region, best && variant.may_cancel ? kWorthTheRisk * cutoff : cutoff,
                             variant.has_new_sums && has_scratch ? kMostCuts : 0, has_scratch);
      if (!found) continue;
      best = std::move(found);
    } catch (const Infeasible&) {
      continue;
    }
    best->algebra = algebra;
    best->rewrites.insert(best->rewrites.begin(), variant.rewrites.begin(), variant.rewrites.end());
    cutoff = best->score();
  }
  if (!best) return {};
  best->scratch_bytes = workspace_bytes(best->buffers, region.buffers.size());
  best->settle_buffers();
  return best;
}

}  // namespace pysuper
