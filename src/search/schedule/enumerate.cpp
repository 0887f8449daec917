#include "search/schedule/enumerate.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "search/partition/lower_bounds.h"
#include "search/schedule/aliasing.h"
#include "search/schedule/online_rescale.h"

namespace pysuper {
namespace {

constexpr size_t kMostPrograms = 16;
constexpr size_t kMostPursued = 3;  // choices of loops for which every role is tried
constexpr size_t kFewChoices = 5;
// Of a tile of stream-K. The executor checks such a tile whole, and beyond this a second launch costs under
// 3%.
constexpr double kMostSharedBytes = 1 << 28;
constexpr double kSharingMargin = 1.25;  // times the cutoff, under which a split is also tried as stream-K
constexpr double kLeastWork = 200;       // of a schedule; see Effort
constexpr double kHopeless = 2.5;        // times the cutoff, for a choice of loops with its plainest roles
constexpr double kWorthRepeating =
    0.7;  // of a shared pass's rough score, for programs that each repeat its products
constexpr double kLargeShare =
    0.25;  // of a shared launch's work, from which one program can make it hopeless

// The axes of the scans that a store needs.
AxisSet scans_of(const Region& region, const Store& store) {
  AxisSet steps = 0;
  if (region.carries.empty()) return steps;
  for (int id : region.needed_by({store})) steps |= reads_state(region[id]) ? region.axes(id) : 0;
  return steps & region.step_axes();
}

// Outputs share a block program if they need the same scan. One that needs none joins one that has all its
// axes.
std::vector<std::vector<Store>> store_groups(const Region& region) {
  std::vector<Store> stores = region.stores;
  std::ranges::stable_sort(stores, std::greater{},
                           [](const Store& store) { return std::popcount(store.axes()); });
  std::vector<std::vector<Store>> groups;
  for (const Store& store : stores) {
    const AxisSet scans = scans_of(region, store);
    const auto shares_scan = [&](const Store& other) { return scans & scans_of(region, other); };
    const auto hosts = [&](const auto& group) {
      return scans ? std::ranges::any_of(group, shares_scan) : !(store.axes() & ~group[0].axes());
    };
    auto group = std::ranges::find_if(groups, hosts);
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(store);
  }
  return groups;
}

// The sums of each row that a sum over the rows needs, as a norm's gradient by its gain does.
std::set<int> row_sums_under_column_sums(const Region& region) {
  std::set<int> found;
  for (int id : region.reductions()) {
    for (int inner : region.is_matrix_product(id) ? std::vector<int>{} : region.reachable(region[id].args)) {
      if (region[inner].over && region.axes(inner) == region[id].over &&
          region.axes(id) == region[inner].over)
        found.insert(inner);
    }
  }
  return found;
}

// Groups are joined if they need the same matrix product or such sum, so that one pass computes it for all.
std::vector<std::vector<Store>> joined_groups(const Region& region,
                                              const std::vector<std::vector<Store>>& groups) {
  const std::set<int> row_sums = row_sums_under_column_sums(region);
  std::vector<std::vector<Store>> joined;
  std::map<int, size_t> group_of;  // each term
  for (const std::vector<Store>& group : groups) {
    std::vector<int> values;
    for (const Store& store : group) values.push_back(store.value);
    std::vector<int> terms = region.reachable(values);
    std::erase_if(terms, [&](int id) { return !region.is_matrix_product(id) && !row_sums.contains(id); });
    const auto known = std::ranges::find_if(terms, [&](int id) { return group_of.contains(id); });
    const size_t host = known == terms.end() ? joined.size() : group_of[*known];
    if (host == joined.size()) joined.emplace_back();
    joined[host].insert(joined[host].end(), group.begin(), group.end());
    for (int id : terms) group_of.emplace(id, host);
  }
  return joined;
}

Device share_of(Device device, double share) {
  for (double* rate : {&device.sms, &device.memory_gbps, &device.tensor_tflops, &device.float32_tflops})
    *rate *= share;
  return device;
}

double least_of(const Region& region, const Constraints& constraints, AxisSet split = 0) {
  return constraints.prune ? least_score(constraints.limits.device, 0, least_bytes_of_a_block(region, split))
                           : 0;
}

bool chains_products(const Region& region) {
  const auto is_product = [&](int id) { return region.is_matrix_product(id); };
  return std::ranges::any_of(region.reductions(), [&](int id) {
    return is_product(id) && std::ranges::any_of(region.reachable(region[id].args), is_product);
  });
}

bool has_expected_lengths(const Region& region) {
  static const Op expect = op_named("expect");
  return std::ranges::any_of(region.live(), [&](int id) { return region[id].op == expect; });
}

void sort_best_first(std::vector<RoughSchedule>& rough_schedules) {
  std::ranges::stable_sort(rough_schedules, {}, [](const RoughSchedule& rough) { return rough.sized.score; });
}

// The schedules of a single block program. Every choice of loops is tried with its plainest roles, and the
// best few with all the others.
class Enumerator {
 public:
  Enumerator(const Region& region, const Constraints& constraints, const ResourceLimits& limits,
             double cutoff, Effort& effort)
      : region_(region),
        constraints_(constraints),
        limits_(limits),
        cutoff_(cutoff),
        effort_(effort),
        least_unsplit_(least_of(region, constraints)),
        spared_(least_score(limits.device) - kTicketRoundTrips * limits.device.round_trip_microseconds) {}

  std::vector<RoughSchedule> run(bool may_split) {
    try_loops(may_split);
    if (rough_schedules_.empty() && !constraints_.banned.empty()) {
      scalar_ = true;  // the last resort
      try_loops(may_split);
    }
    sort_best_first(rough_schedules_);
    return std::move(rough_schedules_);
  }

  // Only the splits whose pass also writes outputs. All other outputs are left to the second launch.
  std::vector<RoughSchedule> shared_passes() {
    only_shared_passes_ = true;
    for (AxisSet looped : loop_choices(region_)) {
      Choice choice{looped};
      try_splits(choice, region_);
    }
    return std::move(rough_schedules_);
  }

 private:
  struct Choice {
    AxisSet looped;
    std::optional<Region> mended;
    double score = INFINITY;
  };

  void try_loops(bool may_split) {
    std::vector<Choice> choices;
    const std::vector<AxisSet> all = loop_choices(region_);
    const auto splits_at_once = [&](AxisSet looped) {
      return all.size() <= kFewChoices || looped == all.back();
    };
    for (AxisSet looped : all) {
      if (least_unsplit_ >= cutoff_ && (!may_split || splits_of(looped).empty())) continue;
      const bool may_repair = !constraints_.as_written && region_.carries.empty();
      Choice& choice = choices.emplace_back(looped, may_repair ? repaired(region_, looped) : std::nullopt);
      const Region& form = choice.mended ? *choice.mended : region_;
      try_roles(choice, form, false);
      if (may_split && splits_at_once(looped)) try_splits(choice, form);
    }
    std::ranges::stable_sort(choices, {}, &Choice::score);
    for (size_t rank = 0; rank < choices.size(); ++rank) {
      const bool hopeless = rank >= kMostPursued || choices[rank].score > kHopeless * cutoff_;
      if (constraints_.prune && hopeless && !rough_schedules_.empty()) break;
      Choice& choice = choices[rank];
      try_roles(choice, region_, true);
      if (may_split && !splits_at_once(choice.looped))
        try_splits(choice, choice.mended ? *choice.mended : region_);
      if (!choice.mended) continue;
      try_roles(choice, *choice.mended, true);
      try_roles(choice, region_, false);
      if (may_split) try_splits(choice, region_);
    }
  }

  void try_roles(Choice& choice, const Region& form, bool walking) {
    for (const Roles& roles : role_choices(form, choice.looped)) {
      if (bool(roles.walked) == walking && least_unsplit_ < cutoff_)
        sketch(choice, form, roles, {.repaired = &form != &region_});
    }
  }

  std::set<AxisSet> splits_of(AxisSet looped) {
    std::set<AxisSet> loops;
    for (int id : region_.reductions()) loops.insert(region_[id].over & looped);
    std::erase_if(loops, [&](AxisSet axes) { return !axes || least_of_split_[axes] - spared_ >= cutoff_; });
    return loops;
  }

  void try_splits(Choice& choice, const Region& form) {
    for (AxisSet axes : splits_of(choice.looped)) {
      auto found = SplitK::of(form, axes, choice.looped);
      if (!found || (only_shared_passes_ && !found->shares_its_pass())) continue;
      double& least = least_of_split_[axes];
      if (least == 0) {
        const Region combine = found->combine(2);
        least = least_of(found->partial(), constraints_, axes) + least_of(combine, constraints_);
        if (constraints_.prune && chains_products(combine)) least = INFINITY;  // that is a stage of its own
      }
      // Stream-K runs such a chain in a tile's last block, if the loop's limits make that worth it.
      if (std::isinf(least) && !only_shared_passes_ && has_expected_lengths(form))
        sketch(choice, form, {.looped = choice.looped}, {.repaired = &form != &region_}, kFirstSplits);
      if (least - spared_ >= cutoff_) continue;
      const auto split = std::make_shared<const SplitK>(std::move(*found));
      const Roles roles =
          split->shares_its_pass()
              ? roles_of_shared_pass(split->partial(), choice.looped, axes, split->split_axis())
              : Roles{.looped = choice.looped, .split = axes, .split_axis = split->split_axis()};
      const double score =
          sketch(choice, split->partial(), roles, {.split = split, .repaired = &form != &region_});
      if (!only_shared_passes_ && (!constraints_.prune || score - spared_ < kSharingMargin * cutoff_))
        sketch(choice, form, {.looped = choice.looped}, {.repaired = &form != &region_}, kFirstSplits);
    }
  }

  // Returns its score. With several `parts`, it is stream-K.
  double sketch(Choice& choice, const Region& form, Roles roles, RoughSchedule rough, int parts = 1) {
    if (effort_.spent() && !rough_schedules_.empty()) return INFINITY;
    roles.scalar = scalar_;
    rough.signature = hash_of(form);
    for (AxisSet role : {roles.looped, roles.kept, roles.split, roles.walked, AxisSet(roles.scalar)}) {
      hash_into(rough.signature, role);
    }
    if (parts > 1) hash_into(rough.signature, parts);
    if (constraints_.banned.contains(rough.signature)) return INFINITY;
    ++effort_.schedules;
    try {
      rough.program_features = {std::make_shared<const Features>(
          instantiate(form, roles), *limits_.device.architecture, *constraints_.known_sizes)};
    } catch (const Infeasible&) {
      return INFINITY;
    }
    if (parts > 1 && rough.program_features[0]->shareable_loop < 0) return INFINITY;
    const TBGraph& graph = rough.program_features[0]->unsized.graph;
    effort_.work += kLeastWork + graph.values.size() * graph.axes.size();
    rough.sized = size_roughly(rough.programs(), limits_, parts);
    const double score = rough.sized.score;
    if (!std::isfinite(score)) return score;
    // With tiles enough for every SM, the unshared schedule leads to the same (`with_last_wave_shared`).
    const Tiling tiling(*rough.program_features[0], rough.sized.configs[0]);
    const TileSchedule sharing = choose_sharing(tiling, limits_.device);
    if (parts > 1 && (sharing.parts == 1 || sharing.whole > 0)) return score;
    if (parts > 1 && rough.program_features[0]->read_footprint > kMostSharedBytes * tiling.blocks())
      return score;
    choice.score = std::min(choice.score, score);
    // A split's score holds only a guess at its second launch.
    if (constraints_.prune && !rough.split) cutoff_ = std::min(cutoff_, score);
    rough_schedules_.push_back(std::move(rough));
    return score;
  }

  const Region& region_;
  const Constraints& constraints_;
  const ResourceLimits& limits_;
  double cutoff_;
  Effort& effort_;
  const double least_unsplit_;
  const double spared_;  // by stream-K over split-K, at most: it waits for a ticket, and not for a launch
  std::map<AxisSet, double> least_of_split_;
  bool scalar_ = false, only_shared_passes_ = false;
  std::vector<RoughSchedule> rough_schedules_;
};

// Each program is scheduled for its share of the GPU, and then all are sized together.
std::optional<RoughSchedule> shared_launch(const Region& region,
                                           const std::vector<std::vector<Store>>& groups,
                                           const Constraints& constraints, double cutoff, Effort& effort) {
  if (groups.size() > kMostPrograms || least_of(region, constraints) >= cutoff) return {};
  std::vector<Region> pieces;
  std::vector<double> work;
  for (const auto& stores : groups) {
    const Region& piece = pieces.emplace_back(extract(region, stores));
    if (reads_what_others_overwrite(piece, region)) return {};
    work.push_back(piece.volume(piece.stored_axes()));
    for (int id : piece.live()) work.back() = std::max(work.back(), piece.volume(piece.axes(id)));
  }
  RoughSchedule joint;
  for (size_t at = 0; at < pieces.size(); ++at) {
    ResourceLimits limits = constraints.limits;
    const double share = work[at] / std::accumulate(work.begin(), work.end(), 0.0);
    limits.device = share_of(limits.device, std::ceil(share * limits.device.sms) / limits.device.sms);
    const std::vector<RoughSchedule> own =
        Enumerator(pieces[at], constraints, limits, cutoff, effort).run(false);
    if (own.empty() || (constraints.prune && share > kLargeShare && own[0].sized.score > kHopeless * cutoff))
      return {};
    joint.program_features.push_back(own[0].program_features[0]);
    joint.repaired |= own[0].repaired;
    hash_into(joint.signature, own[0].signature);
  }
  if (constraints.banned.contains(joint.signature)) return {};
  joint.sized = size_roughly(joint.programs(), constraints.limits);
  return std::isfinite(joint.sized.score) ? std::optional(std::move(joint)) : std::nullopt;
}

}  // namespace

Programs RoughSchedule::programs() const {
  Programs all;
  for (const auto& features : program_features) all.push_back(features.get());
  return all;
}

std::vector<RoughSchedule> enumerate_schedules(const Region& region, const Constraints& constraints,
                                               bool may_split, double cutoff, Effort& effort) {
  std::vector<RoughSchedule> rough_schedules;
  const auto add_shared = [&](const std::vector<std::vector<Store>>& groups, double most = INFINITY) {
    auto rough = shared_launch(region, groups, constraints, cutoff, effort);
    if (rough && rough->sized.score < most) rough_schedules.push_back(std::move(*rough));
  };
  const std::vector<std::vector<Store>> groups = store_groups(region);
  const auto joined = groups.size() > 1 ? joined_groups(region, groups) : groups;
  if (joined.size() == 1)
    rough_schedules = Enumerator(region, constraints, constraints.limits, cutoff, effort).run(may_split);
  if (joined.size() > 1 && may_split && !row_sums_under_column_sums(region).empty())
    rough_schedules = Enumerator(region, constraints, constraints.limits, cutoff, effort).shared_passes();
  if (joined.size() > 1 && joined.size() < groups.size()) add_shared(joined);
  const bool shares_a_chain = joined.size() == 1 && !rough_schedules.empty() && chains_products(region);
  if (groups.size() > 1)
    add_shared(groups, shares_a_chain && constraints.prune ? kWorthRepeating * rough_schedules[0].sized.score
                                                           : INFINITY);
  if (region.stores.size() > groups.size() && !region.reductions().empty() && region.carries.empty()) {
    std::vector<std::vector<Store>> apart;
    for (const Store& store : region.stores) apart.push_back({store});
    add_shared(apart);
  }
  sort_best_first(rough_schedules);
  return rough_schedules;
}

}  // namespace pysuper
