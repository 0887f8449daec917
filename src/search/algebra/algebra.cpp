#include "search/algebra/algebra.h"

#include <algorithm>
#include <set>

#include "search/algebra/narrow_operands.h"
#include "search/algebra/operand_range.h"
#include "search/algebra/polynomial.h"
#include "search/algebra/separate_reductions.h"
#include "search/algebra/split_operands.h"

namespace pysuper {
namespace {

constexpr double kWorthwhile = 0.9;  // a new arrangement of sums must leave at most this share of the work
constexpr int kMostDeclined = 4;

constexpr const char* kHoist = "apply a factor after the sum";
constexpr const char* kRegroup = "regroup a sum as a matrix product";
constexpr const char* kReorder = "reorder the contractions";
constexpr const char* kExpand = "expand a product over a sum";
constexpr const char* kFactor = "factor out a common operand";
constexpr const char* kCollect = "collect like terms";
constexpr const char* kSplitExponential = "take a finished sum out of an exponential";
constexpr const char* kDistribute = "distribute a sum over a finished result";
constexpr const char* kWiden = "keep new operands in the range of float32";
constexpr const char* kShift = "subtract the maximum inside an exponential";

struct Policy {
  bool restructure = false;  // reorder, expand and factor, wherever that saves work
  int declined = -1;         // except at this opportunity
  bool shift = false;
  bool separate = false;
  bool keep_float16 = false;  // hoist only what leaves the written operands safe in float16
};

bool is_sum(const Region& region, int id) {
  return region.is_reduce(id, Op::add) && is_float(region[id].dtype);
}

std::vector<int> raw_exponentials(Region& region, int term, AxisSet summed) {
  std::vector<int> found;
  for (Factor factor : factors_of(region, term)) {
    if (!region.is_exponential(factor.term) || !(region.axes(factor.term) & summed)) continue;
    if (!factor.divides && !needs_extremum(region, factor.term, summed)) found.push_back(factor.term);
  }
  return found;
}

class Decider {
 public:
  Decider(const Region& region, Policy policy)
      : variant_{region}, region_(variant_.region), policy_(policy) {}

  int opportunities() const { return opportunities_; }

  std::optional<Variant> run() {
    if (policy_.shift && !shift_exponentials()) return {};
    if (policy_.separate && !separate()) return {};
    Rewriter rewriter(region_, [&](int id) { return decide(rewriter.rebuilt(id)); });
    rewriter.rewrite_stores();
    for (int id : region_.live()) {
      if (shifts_.contains(id)) return {};  // it did not cancel, and could overflow
    }
    region_ = extract(region_, region_.stores);
    return std::move(variant_);
  }

 private:
  void note(const char* rewrite) {
    if (!std::ranges::count(variant_.rewrites, rewrite)) variant_.rewrites.push_back(rewrite);
  }

  bool accept(const char* rewrite) {
    if (opportunities_++ == policy_.declined) return false;
    note(rewrite);
    return variant_.has_new_sums = true;
  }

  bool separate() {
    const Separation done = separate_passes(region_);
    if (done.splits_exponential) note(kSplitExponential);
    if (done.distributes) note(kDistribute);
    variant_.may_cancel = done.distributes;
    return done.splits_exponential || done.distributes;
  }

  // exp(s) is exp(s - M) exp(M), where M is the maximum of s. In a ratio of sums, exp(M) then cancels.
  bool shift_exponentials() {
    std::unordered_map<int, AxisSet> summed_over;
    for (int id : region_.reductions()) {
      if (!region_.is_matrix_product(id) || region_[id].unit != Unit::f16) continue;
      for (int found : raw_exponentials(region_, region_[id].args[0], region_[id].over)) {
        summed_over.emplace(found, region_[id].over & region_.axes(found));
      }
    }
    Rewriter shifted(region_, [&](int id) -> std::optional<int> {
      if (!summed_over.contains(id)) return {};
      const int argument = shifted(region_[id].args[0]);
      const int top = region_.reduce(Op::max, argument, summed_over[id]);
      const int scale = region_.map(region_[id].op, {top});
      return region_.map(Op::mul,
                         {region_.map(region_[id].op, {region_.map(Op::sub, {argument, top})}), scale});
    });
    shifted.rewrite_stores();
    note(kShift);
    return !summed_over.empty();
  }

  bool cancel_shifts(std::vector<Factor>& factors) const {
    const size_t before = factors.size();
    for (int shift : shifts_) {
      while (std::ranges::count(factors, Factor{shift, false}) &&
             std::ranges::count(factors, Factor{shift, true})) {
        for (bool divides : {false, true}) factors.erase(std::ranges::find(factors, Factor{shift, divides}));
      }
    }
    return factors.size() < before;
  }

  int decide(int id) {
    if (!is_float(region_[id].dtype)) return id;
    if (policy_.shift && region_.is_exponential(id) && region_.is_reduce(region_[id].args[0], Op::max)) {
      shifts_.insert(id);
    }
    if (is_sum(region_, id)) return decide_sum(flattened(id));
    const bool adds = region_.is_map(id, Op::add) || region_.is_map(id, Op::sub);
    if (policy_.restructure && adds && reduction_work(region_, id) > 0)
      return in_range(restructured(id, id), id);
    if (!shifts_.empty() && (region_.is_map(id, Op::mul) || region_.is_map(id, Op::div))) {
      std::vector<Factor> factors = factors_of(region_, id);
      if (cancel_shifts(factors)) return product_of(region_, factors);
    }
    return id;
  }

  // A sum of the results of a chain of products joins the last one's depth, and so shares its accumulators.
  int flattened(int id) {
    const Value &outer = region_[id], &inner = region_[outer.args[0]];
    const auto is_product = [&](int each) { return region_.is_matrix_product(each); };
    if (!is_product(outer.args[0]) || outer.over & inner.over ||
        std::ranges::none_of(region_.reachable(inner.args), is_product))
      return id;
    const int joined = region_.reduce(Op::add, inner.args[0], outer.over | inner.over, inner.unit);
    if (!is_product(joined)) return id;
    note(kRegroup);
    return joined;
  }

  int decide_sum(int id) {
    const Value& sum = region_[id];
    const Monomial monomial{factors_of(region_, sum.args[0]), sum.over, sum.unit};
    const bool hoists = !invariant_factors(region_, monomial).empty();
    int best = id;
    if (policy_.keep_float16 && sum.unit == Unit::f16 && region_.is_matrix_product(id)) {
      best = hoisted_from_safe_operands(id, invariant_factors(region_, monomial));
      if (best != id) note(kHoist);
    } else if (hoists || !region_.is_matrix_product(id)) {
      const int regrouped = cheapest_term(region_, monomial);
      if (hoists || region_.is_matrix_product(regrouped)) {
        best = regrouped;
        note(hoists ? kHoist : kRegroup);
      }
    }
    if (policy_.restructure) best = restructured(best, id);
    if (best != id && sum.unit == Unit::f16 && region_.is_matrix_product(id)) {
      const auto invariant = invariant_factors(region_, monomial);
      const bool rescaled = std::ranges::any_of(invariant, [&](Factor f) { return region_.axes(f.term); });
      variant_.risky |= rescaled && !raw_exponentials(region_, sum.args[0], sum.over).empty();
    }
    return in_range(best, id);
  }

  int in_range(int rewritten, int written) {
    const int kept = with_operands_in_range(region_, rewritten, written);
    if (kept != rewritten) note(kWiden);
    return kept;
  }

  int hoisted_from_safe_operands(int id, const std::vector<Factor>& invariant) {
    const Value& sum = region_[id];
    std::vector<int> operands = region_[sum.args[0]].args;
    std::vector<Factor> outside;
    for (int& operand : operands) {
      std::vector<Factor> inside = factors_of(region_, operand);
      const auto leaving = std::ranges::stable_partition(
          inside, [&](Factor factor) { return !std::ranges::count(invariant, factor); });
      const int rest = product_of(region_, {inside.begin(), leaving.begin()});
      if (leaving.empty() || !stays_in_float16(region_, rest, sum.over, id)) continue;
      operand = rest;
      outside.insert(outside.end(), leaving.begin(), leaving.end());
    }
    outside.push_back({region_.reduce(Op::add, region_.map(Op::mul, operands), sum.over, sum.unit)});
    return product_of(region_, outside);
  }

  // The term as rebuilt from its normal form, if that leaves less work.
  int restructured(int id, int written) {
    std::pair<int, const char*> best{id, nullptr};
    for (Distribution distribution : {Distribution::none, Distribution::additions}) {
      try {
        const Polynomial polynomial = normal_form(region_, written, distribution);
        const auto [term, factored] = cheapest_term(region_, polynomial);
        if (reduction_work(region_, term) >= kWorthwhile * reduction_work(region_, best.first)) continue;
        const bool expands = distribution != Distribution::none && polynomial.size() > 1;
        best = {term, expands                    ? kExpand
                      : factored                 ? kFactor
                      : is_sum(region_, written) ? kReorder
                                                 : kCollect};
      } catch (const Infeasible&) {
        break;
      }
    }
    return best.second && accept(best.second) ? best.first : id;
  }

  Variant variant_;
  Region& region_;
  const Policy policy_;
  int opportunities_ = 0;
  std::set<int> shifts_;  // exponentials of a maximum
};

}  // namespace

std::vector<Variant> variants_of(const Region& region, const Architecture& architecture) {
  std::vector<Variant> variants;
  std::set<std::size_t> seen{hash_of(region)};
  const auto add = [&](Policy policy) {
    Decider decider(region, policy);
    try {
      auto variant = decider.run();
      if (variant && seen.insert(hash_of(variant->region)).second) variants.push_back(std::move(*variant));
    } catch (const Infeasible&) {
      return 0;
    }
    return decider.opportunities();
  };
  add({});
  const int opportunities = add({.restructure = true});
  for (int declined = 0; opportunities > 1 && declined < std::min(opportunities, kMostDeclined); ++declined) {
    add({.restructure = true, .declined = declined});
  }
  if (!variants.empty() && std::ranges::count(variants[0].rewrites, kWiden)) add({.keep_float16 = true});
  if (std::ranges::any_of(variants, &Variant::risky)) add({.shift = true});
  variants.push_back({region});
  add({.separate = true});
  std::vector<Variant> narrow;
  for (const Variant& variant : variants) {
    for (Variant& each : with_narrow_operands(variant, architecture)) {
      if (seen.insert(hash_of(each.region)).second) narrow.push_back(std::move(each));
    }
  }
  for (const Variant& variant : variants) {
    if (auto split = with_split_operands(variant, architecture)) narrow.push_back(std::move(*split));
  }
  variants.insert(variants.begin(), std::move_iterator(narrow.begin()), std::move_iterator(narrow.end()));
  std::ranges::stable_sort(variants, {}, &Variant::may_cancel);
  return variants;
}

}  // namespace pysuper
