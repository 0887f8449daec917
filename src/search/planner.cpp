#include "search/planner.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <numeric>

#include "search/algebra.h"
#include "search/bounds.h"
#include "search/cuts.h"
#include "search/repair.h"

namespace pysuper {
namespace {

constexpr double kRoughMargin = 1.5;   // fine sizing seldom gains more over rough
constexpr double kWorthTheRisk = 0.9;  // of the best safe time; the accuracy test then decides
constexpr size_t kMostRefined = 4;
constexpr int kMostCuts = 2;
constexpr size_t kMostPrograms = 16;

constexpr const char* kRepair = "rescale a sum by a running extremum";
constexpr const char* kSplit = "split a reduction among blocks";
constexpr const char* kSkip = "skip masked tiles";
constexpr const char* kShare = "run several block programs in one launch";
constexpr const char* kCut = "store a new sum between launches";

// A schedule, with rough sizes.
struct Draft {
  std::vector<std::shared_ptr<const Profile>> profiles;
  std::shared_ptr<const Split> split;
  bool repaired = false;
  std::size_t signature = 0;
  Sized sized;

  Programs programs() const {
    Programs all;
    for (const auto& profile : profiles) all.push_back(profile.get());
    return all;
  }
};

void note(std::vector<std::string>& rewrites, const std::string& rewrite) {
  if (!std::ranges::count(rewrites, rewrite)) rewrites.push_back(rewrite);
}

void append(Candidate& first, Candidate second) {
  first.buffers = std::move(second.buffers);
  std::ranges::move(second.launches, std::back_inserter(first.launches));
  for (const std::string& rewrite : second.rewrites) note(first.rewrites, rewrite);
}

// Outputs share a block program if one has all the axes of the other.
std::vector<std::vector<Store>> store_groups(const Region& region) {
  std::vector<Store> stores = region.stores;
  std::ranges::stable_sort(stores, std::greater{},
                           [](const Store& store) { return std::popcount(axes_of(store.index)); });
  std::vector<std::vector<Store>> groups;
  for (const Store& store : stores) {
    const auto hosts = [&](const auto& group) { return !(axes_of(store.index) & ~axes_of(group[0].index)); };
    auto group = std::ranges::find_if(groups, hosts);
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(store);
  }
  return groups;
}

Device share_of(Device device, double share) {
  for (double* rate : {&device.sms, &device.memory_gbps, &device.tensor_tflops, &device.float32_tflops})
    *rate *= share;
  return device;
}

class Planner {
 public:
  Planner(const Constraints& constraints, Effort& effort)
      : constraints_(constraints), device_(constraints.limits.device), effort_(effort) {}

  // `cuts` is how many more new sums may be stored.
  std::optional<Candidate> best(const Region& region, double cutoff, int cuts, bool may_split) {
    if (region.stores.empty()) return Candidate{region.buffers};
    std::optional<Candidate> best;
    const auto keep = [&](std::optional<Candidate> candidate) {
      if (!candidate || candidate->score() >= cutoff) return;
      cutoff = candidate->score();
      best = std::move(candidate);
    };
    for (int term : cuts > 0 ? repeated_sums(region) : std::vector<int>{})
      keep(with_cut(region, term, cutoff, cuts));
    const std::vector<Draft> drafts = drafts_of(region, may_split, cutoff);
    for (size_t rank = 0; rank < drafts.size(); ++rank) {
      const bool hopeless = rank >= kMostRefined || drafts[rank].sized.score > kRoughMargin * cutoff;
      if ((constraints_.prune && hopeless) || (best && effort_.spent())) break;
      keep(finished(drafts[rank], cutoff));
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
    note(first->rewrites, kCut);
    return first;
  }

  // Best first.
  std::vector<Draft> drafts_of(const Region& region, bool may_split, double cutoff) {
    std::vector<Draft> drafts;
    const std::vector<std::vector<Store>> groups = store_groups(region);
    if (groups.size() == 1) {
      drafts = single_programs(region, constraints_.limits, may_split, cutoff);
    } else {
      if (least(region) < cutoff) add_shared_launch(region, groups, drafts);
    }
    if (region.stores.size() > groups.size() && !region.reductions().empty() && least(region) < cutoff) {
      std::vector<std::vector<Store>> apart;
      for (const Store& store : region.stores) apart.push_back({store});
      add_shared_launch(region, apart, drafts);
    }
    std::ranges::stable_sort(drafts, {}, [](const Draft& draft) { return draft.sized.score; });
    return drafts;
  }

  // Each program is scheduled for its share of the GPU, and then all are sized together.
  void add_shared_launch(const Region& region, const std::vector<std::vector<Store>>& groups,
                         std::vector<Draft>& drafts) {
    if (groups.size() > kMostPrograms) return;
    std::vector<Region> pieces;
    std::vector<double> work;
    for (const auto& stores : groups) {
      const Region& piece = pieces.emplace_back(extract(region, stores));
      work.push_back(piece.volume(piece.stored_axes()));
      for (int id : piece.live()) work.back() = std::max(work.back(), piece.volume(piece.axes(id)));
    }
    Draft joint;
    for (size_t at = 0; at < pieces.size(); ++at) {
      Limits limits = constraints_.limits;
      const double share = work[at] / std::accumulate(work.begin(), work.end(), 0.0);
      limits.device = share_of(limits.device, std::ceil(share * limits.device.sms) / limits.device.sms);
      const std::vector<Draft> own = single_programs(pieces[at], limits, false, INFINITY);
      if (own.empty()) return;
      const Draft& best =
          *std::ranges::min_element(own, {}, [](const Draft& draft) { return draft.sized.score; });
      joint.profiles.push_back(best.profiles[0]);
      joint.repaired |= best.repaired;
      hash_into(joint.signature, best.signature);
    }
    if (constraints_.banned.contains(joint.signature)) return;
    joint.sized = size_roughly(joint.programs(), constraints_.limits);
    if (std::isfinite(joint.sized.score)) drafts.push_back(std::move(joint));
  }

  double least(const Region& region, AxisSet split = 0) const {
    return constraints_.prune ? least_score(device_, 0, least_bytes_of_a_block(region, split)) : 0;
  }

  std::vector<Draft> single_programs(const Region& region, const Limits& limits, bool may_split,
                                     double cutoff) {
    std::vector<Draft> drafts;
    const auto add = [&](const Region& form, const Roles& roles, Draft draft) {
      if ((effort_.spent() && !drafts.empty()) || !sketch(form, roles, limits, draft)) return;
      if (constraints_.prune) cutoff = std::min(cutoff, draft.sized.score);
      drafts.push_back(std::move(draft));
    };
    const double unsplit = least(region);
    std::map<AxisSet, double> least_of_split;
    for (bool scalar : {false, true}) {
      for (AxisSet looped : loop_choices(region)) {
        std::set<AxisSet> splits = may_split ? loops_of(region, looped) : std::set<AxisSet>{};
        std::erase_if(splits, [&](AxisSet axes) { return least_of_split[axes] >= cutoff; });
        if (unsplit >= cutoff && splits.empty()) continue;
        const std::optional<Region> mended =
            constraints_.as_written ? std::nullopt : repaired(region, looped);
        for (const Region* form : {mended ? &*mended : nullptr, &region}) {
          if (!form) continue;
          for (Roles roles : unsplit < cutoff ? role_choices(*form, looped) : std::vector<Roles>{}) {
            roles.scalar = scalar;
            add(*form, roles, {.repaired = form != &region});
          }
          for (AxisSet axes : splits) {
            auto found = Split::of(*form, axes, looped);
            if (!found) continue;
            double& bound = least_of_split[axes];
            if (bound == 0) bound = least(found->partial(), axes) + least(found->combine(2));
            if (bound >= cutoff) continue;
            const auto split = std::make_shared<const Split>(std::move(*found));
            add(split->partial(), {.looped = looped, .split = axes, .part = split->part(), .scalar = scalar},
                {.split = split, .repaired = form != &region});
          }
        }
      }
      if (!drafts.empty() || constraints_.banned.empty()) break;  // scalar products are the last resort
    }
    return drafts;
  }

  static std::set<AxisSet> loops_of(const Region& region, AxisSet looped) {
    std::set<AxisSet> loops;
    for (int id : region.reductions()) loops.insert(region[id].over & looped);
    loops.erase(0);
    return loops;
  }

  bool sketch(const Region& region, const Roles& roles, const Limits& limits, Draft& draft) {
    draft.signature = hash_of(region);
    for (AxisSet role : {roles.looped, roles.kept, roles.split, AxisSet(2 * roles.walked + roles.scalar)}) {
      hash_into(draft.signature, role);
    }
    if (constraints_.banned.contains(draft.signature)) return false;
    ++effort_.schedules;
    try {
      draft.profiles = {std::make_shared<const Profile>(instantiate(region, roles))};
    } catch (const Infeasible&) {
      return false;
    }
    draft.sized = size_roughly(draft.programs(), limits);
    return std::isfinite(draft.sized.score);
  }

  std::optional<Candidate> finished(const Draft& draft, double cutoff) {
    const Sized sized = size_finely(draft.programs(), constraints_.limits, draft.sized);
    Candidate candidate{draft.profiles[0]->skeleton.graph.buffers,
                        {drafted_launch(draft, sized, constraints_.limits)}};
    if (draft.repaired) note(candidate.rewrites, kRepair);
    if (draft.profiles.size() > 1) note(candidate.rewrites, kShare);
    for (const auto& profile : draft.profiles) {
      if (!profile->skeleton.masks.empty()) note(candidate.rewrites, kSkip);
    }
    if (!draft.split) return candidate;
    note(candidate.rewrites, kSplit);
    auto combine = best(draft.split->combine(sized.sizes[0].parts), cutoff - candidate.score(), 0, false);
    if (!combine) return {};
    append(candidate, std::move(*combine));
    return candidate;
  }

  static Launch drafted_launch(const Draft& draft, const Sized& sized, const Limits& limits) {
    Launch launch = launch_of(draft.programs(), sized.sizes, limits.device);
    launch.schedule = draft.signature;
    launch.neighbours = [=] {
      std::vector<Launch> launches;
      for (const Sized& near : sizes_near(draft.programs(), limits, sized))
        launches.push_back(drafted_launch(draft, near, limits));
      return launches;
    };
    return launch;
  }

  const Constraints& constraints_;
  const Device& device_;
  Effort& effort_;
};

}  // namespace

Launch launch_of(const Programs& programs, const std::vector<Sizes>& sizes, const Device& device) {
  Launch launch;
  std::vector<Usage> usages;
  for (size_t at = 0; at < programs.size(); ++at) {
    launch.programs.push_back(sized_graph(*programs[at], sizes[at]));
    const Usage& usage = usages.emplace_back(usage_of(*programs[at], sizes[at]));
    launch.work.add(usage.work, usage.blocks);
    launch.footprint += usage.footprint;
    launch.round_trips = std::max(launch.round_trips, usage.round_trips);
    launch.registers = std::max(launch.registers, usage.registers);
    launch.shared_bytes = std::max(launch.shared_bytes, usage.shared_bytes);
  }
  const Cost cost = cost_of(usages, device);
  launch.pipes = cost.pipes;
  launch.microseconds = cost.microseconds;
  launch.score = cost.score;
  return launch;
}

double Candidate::score() const {
  double total = 0;
  for (const Launch& launch : launches) total += launch.score;
  return total;
}

std::optional<Candidate> plan_region(const Region& region, const Constraints& constraints, double cutoff,
                                     Effort& effort) {
  std::vector<Variant> variants =
      constraints.as_written ? std::vector<Variant>{{region}} : variants_of(region);
  std::optional<Candidate> best;
  for (Variant& variant : variants) {
    if (best && effort.spent()) break;
    if (variant.has_new_sums && constraints.banned.contains(hash_of(variant.region)))
      variant = widened(std::move(variant));
    const std::size_t algebra = hash_of(variant.region);
    if (variant.risky || constraints.banned.contains(algebra)) continue;
    try {
      auto found = Planner(constraints, effort)
                       .best(variant.region, best && variant.may_cancel ? kWorthTheRisk * cutoff : cutoff,
                             variant.has_new_sums ? kMostCuts : 0, !constraints.as_written);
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
  for (Launch& launch : best->launches) {
    for (TBGraph& program : launch.programs) program.buffers = best->buffers;
  }
  return best;
}

}  // namespace pysuper
