#include "search/algebra.h"

#include <algorithm>
#include <set>

#include "search/monomial.h"

namespace pysuper {
namespace {

constexpr double kWorthwhile = 0.9;  // a new arrangement of sums must leave at most this share of the work
constexpr int kExpansionDepth = 2;
constexpr int kMostDeclined = 4;

constexpr const char* kHoist = "apply a factor after the sum";
constexpr const char* kRegroup = "regroup a sum as a matrix product";
constexpr const char* kReorder = "reorder the contractions";
constexpr const char* kExpand = "expand a product over a sum";
constexpr const char* kFactor = "factor out a common operand";
constexpr const char* kShift = "subtract the maximum inside an exponential";

struct Policy {
  bool restructure = false;  // reorder, expand and factor, wherever that saves work
  int declined = -1;         // except at this opportunity
  bool shift = false;
};

bool is_sum(const Region& region, int id) {
  return region.is_reduce(id, Op::add) && is_float(region[id].dtype);
}

// Whether an exponential's argument involves the extremum over `axes`, as `x - max(x)` does.
bool is_shifted(const Region& region, int exponential, AxisSet axes) {
  return std::ranges::any_of(region.reachable({exponential}), [&](int id) {
    return (region.is_reduce(id, Op::max) || region.is_reduce(id, Op::min)) && region[id].over & axes;
  });
}

std::vector<int> raw_exponentials(Region& region, int term, AxisSet summed) {
  std::vector<int> found;
  for (Factor factor : factors_of(region, term)) {
    if (!region.is_map(factor.term, Op::exp) || !(region.axes(factor.term) & summed)) continue;
    if (!factor.divides && !is_shifted(region, factor.term, summed)) found.push_back(factor.term);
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
      const int scale = region_.map(Op::exp, {top});
      return region_.map(Op::mul, {region_.map(Op::exp, {region_.map(Op::sub, {argument, top})}), scale});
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
    if (policy_.shift && region_.is_map(id, Op::exp) && region_.is_reduce(region_[id].args[0], Op::max)) {
      shifts_.insert(id);
    }
    if (is_sum(region_, id)) return decide_sum(id);
    if (policy_.restructure && (region_.is_map(id, Op::add) || region_.is_map(id, Op::sub)))
      return factored(id);
    if (!shifts_.empty() && (region_.is_map(id, Op::mul) || region_.is_map(id, Op::div))) {
      std::vector<Factor> factors = factors_of(region_, id);
      if (cancel_shifts(factors)) return product_of(region_, factors);
    }
    return id;
  }

  int decide_sum(int id) {
    const Value& sum = region_[id];
    const Monomial monomial{factors_of(region_, sum.args[0]), sum.over, sum.unit};
    const bool hoists = !invariant_factors(region_, monomial).empty();
    int best = id;
    if (hoists || !region_.is_matrix_product(id)) {
      const int regrouped = cheapest_term(region_, monomial);
      if (hoists || region_.is_matrix_product(regrouped)) best = regrouped, note(hoists ? kHoist : kRegroup);
    }
    if (policy_.restructure) {
      const auto [term, rewrite] = restructured(monomial, kExpansionDepth);
      if (reduction_work(region_, term) < kWorthwhile * reduction_work(region_, best) && accept(rewrite))
        best = term;
    }
    if (best != id && sum.unit == Unit::f16 && region_.is_matrix_product(id)) {
      const auto invariant = invariant_factors(region_, monomial);
      const bool rescaled = std::ranges::any_of(invariant, [&](Factor f) { return region_.axes(f.term); });
      variant_.risky |= rescaled && !raw_exponentials(region_, sum.args[0], sum.over).empty();
    }
    return best;
  }

  // A difference is never expanded: the program took it first, and its terms may cancel.
  std::pair<int, const char*> restructured(Monomial monomial, int depth) {
    absorb_sums(region_, monomial);
    std::pair<int, const char*> best{cheapest_term(region_, monomial), kReorder};
    for (size_t at = 0; depth > 0 && at < monomial.factors.size(); ++at) {
      const Factor factor = monomial.factors[at];
      if (factor.divides || !region_.is_map(factor.term, Op::add)) continue;
      if (!(region_.axes(factor.term) & monomial.summed) || std::ranges::count(monomial.factors, factor) > 1)
        continue;
      std::vector<int> halves;
      for (int addend : region_[factor.term].args) {
        Monomial half = monomial;
        half.factors.erase(half.factors.begin() + at);
        for (Factor inner : factors_of(region_, addend)) half.factors.push_back(inner);
        halves.push_back(restructured(half, depth - 1).first);
      }
      const int expanded = region_.map(Op::add, halves);
      if (reduction_work(region_, expanded) < kWorthwhile * reduction_work(region_, best.first)) {
        best = {expanded, kExpand};
      }
    }
    return best;
  }

  // sum(a w) + sum(b w) is sum((a + b) w), and likewise for a difference.
  std::optional<int> common_operand(Op op, int left, int right) {
    if (!is_sum(region_, left) || !is_sum(region_, right) || left == right) return {};
    const Value &a = region_[left], &b = region_[right];
    if (a.over != b.over || a.unit != b.unit) return {};
    if (!region_.is_map(a.args[0], Op::mul) || !region_.is_map(b.args[0], Op::mul)) return {};
    const std::vector<int>&first = region_[a.args[0]].args, &second = region_[b.args[0]].args;
    for (int i : {0, 1}) {
      for (int j : {0, 1}) {
        if (first[i] != second[j] || region_.axes(first[1 - i]) != region_.axes(second[1 - j])) continue;
        const int joined = region_.map(op, {first[1 - i], second[1 - j]});
        return region_.reduce(Op::add, region_.map(Op::mul, {joined, first[i]}), a.over, a.unit);
      }
    }
    return {};
  }

  // Joins `addend` with one of the terms that `sum` adds up.
  std::optional<int> join_into(int sum, Op op, int addend, int depth) {
    if (const auto joined = common_operand(op, sum, addend)) return joined;
    if (depth == 0 || !region_.is_map(sum, Op::add)) return {};
    const std::vector<int>& terms = region_[sum].args;
    for (int side : {0, 1}) {
      if (const auto joined = join_into(terms[side], op, addend, depth - 1)) {
        return region_.map(Op::add, {*joined, terms[1 - side]});
      }
    }
    return {};
  }

  int factored(int id) {
    const Value& value = region_[id];
    auto joined = join_into(value.args[0], value.op, value.args[1], kExpansionDepth);
    if (!joined && value.op == Op::add)
      joined = join_into(value.args[1], value.op, value.args[0], kExpansionDepth);
    return joined && accept(kFactor) ? *joined : id;
  }

  Variant variant_;
  Region& region_;
  const Policy policy_;
  int opportunities_ = 0;
  std::set<int> shifts_;  // exponentials of a maximum
};

}  // namespace

std::vector<Variant> variants_of(const Region& region) {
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
  const int opportunities = add({.restructure = true});
  for (int declined = 0; opportunities > 1 && declined < std::min(opportunities, kMostDeclined); ++declined) {
    add({.restructure = true, .declined = declined});
  }
  add({});
  if (std::ranges::any_of(variants, &Variant::risky)) add({.shift = true});
  variants.push_back({region});
  return variants;
}

}  // namespace pysuper
