#include "search/algebra/zero_terms.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "search/region/axes.h"

namespace pysuper {
namespace {

constexpr Extent kLongestPeriod = 64;

Index atom_of(const IndexTerm& term) {
  if (!term.dividend) return Index::axis(term.axis);
  return term.kind == IndexTerm::Kind::quotient ? term.dividend->quotient(term.divisor)
                                                : term.dividend->remainder(term.divisor);
}

// What is known of terms where `remainder`, an index of the form `e % n`, has one value.
class AtResidue {
 public:
  AtResidue(const Region& region, const Index& remainder, Extent residue)
      : region_(region), remainder_(remainder), residue_(residue) {}

  // Or false, for a boolean.
  bool is_zero(int id) {
    if (const auto found = zero_.find(id); found != zero_.end()) return found->second;
    const bool zero = find_zero(region_[id]);
    return zero_[id] = zero;
  }

 private:
  bool find_zero(const Value& value) {
    if (value.kind == ValueKind::constant) return value.scalar.real == 0 && value.scalar.integer == 0;
    if (value.kind == ValueKind::test) return range(value.index[0]).high < 0;
    if (value.kind == ValueKind::load) return misses(value);
    if (value.kind != ValueKind::map) return false;
    const auto zero = [&](int arg) { return is_zero(arg); };
    switch (value.op) {
      case Op::mul:
      case Op::bit_and: return std::ranges::any_of(value.args, zero);
      case Op::add:
      case Op::sub:
      case Op::max:
      case Op::min:
      case Op::bit_or: return std::ranges::all_of(value.args, zero);
      case Op::div:
      case Op::neg:
      case Op::abs:
      case Op::cast: return zero(value.args[0]);
      case Op::bit_not: return is_true(value.args[0]);
      case Op::select:
        return (zero(value.args[0]) || zero(value.args[1])) &&
               (is_true(value.args[0]) || zero(value.args[2]));
      default: return false;
    }
  }

  bool is_true(int id) {
    const Value& value = region_[id];
    if (value.dtype != DType::boolean) return false;
    if (value.kind == ValueKind::test) return range(value.index[0]).low >= 0;
    const auto holds = [&](int arg) { return is_true(arg); };
    if (region_.is_map(id, Op::bit_and)) return std::ranges::all_of(value.args, holds);
    if (region_.is_map(id, Op::bit_or)) return std::ranges::any_of(value.args, holds);
    return region_.is_map(id, Op::bit_not) && is_zero(value.args[0]);
  }

  bool misses(const Value& load) const {
    for (size_t dim = 0; dim < load.index.size() && load.gathered.empty(); ++dim) {
      const Interval span = range(load.index[dim]);
      if (span.high < 0 || span.low >= region_.buffers[load.buffer].shape[dim]) return true;
    }
    return false;
  }

  Interval range(const Index& index) const {
    Index known = index;
    for (const IndexTerm& term : index.terms()) {
      if (atom_of(term) == remainder_) known = known + (Index(residue_) - remainder_) * term.coefficient;
    }
    return known.range(region_.extents);
  }

  const Region& region_;
  const Index remainder_;
  const Extent residue_;
  std::map<int, bool> zero_;
};

// A term is zero unless `place` is a multiple of `period`.
struct Spread {
  Index place;
  Extent period;
};

std::vector<Spread> spreads_of(const Region& region, int id) {
  std::set<Index> remainders;
  for (int inner : region.reachable({id})) {
    for (const Index& index : region[inner].index) {
      for (const IndexTerm& term : index.terms()) {
        if (term.kind == IndexTerm::Kind::remainder && term.divisor <= kLongestPeriod)
          remainders.insert(atom_of(term));
      }
    }
  }
  std::vector<Spread> spreads;
  for (const Index& remainder : remainders) {
    if (remainder.terms().size() != 1 || !remainder.terms()[0].dividend) continue;
    if (remainder.axes() & ~region.axes(id)) continue;  // it belongs to an inner reduction
    const IndexTerm& term = remainder.terms()[0];
    std::vector<Extent> kept;
    for (Extent residue = 0; residue < term.divisor && kept.size() < 2; ++residue) {
      if (!AtResidue(region, remainder, residue).is_zero(id)) kept.push_back(residue);
    }
    if (kept.size() == 1) spreads.push_back({*term.dividend - kept[0], term.divisor});
  }
  return spreads;
}

// `step * axis` stands for `value`, which is a multiple of the step wherever that matters.
struct Solution {
  int axis;
  Extent step;
  Index value;

  Index in(const Index& index) const {
    Index sum(index.constant());
    for (const IndexTerm& term : index.terms()) {
      if (term.dividend) {
        IndexTerm changed = term;
        changed.dividend = std::make_shared<Index>(in(*term.dividend));
        sum = sum + atom_of(changed) * term.coefficient;
      } else if (term.axis != axis) {
        sum = sum + atom_of(term) * term.coefficient;
      } else {
        const bool is_whole = term.coefficient % step == 0;
        sum = sum + (is_whole ? value * (term.coefficient / step) : value.quotient(step) * term.coefficient);
      }
    }
    return sum;
  }

  int in(Region& region, int id) const {
    Rewriter solved(region, [&](int term) -> std::optional<int> {
      if (!(region.axes(term) & bit(axis))) return term;
      if (region[term].index.empty()) return {};
      Value changed = region[term];
      for (int& arg : changed.args) arg = solved(arg);
      for (Index& index : changed.index) index = in(index);
      return region.add(std::move(changed));
    });
    return solved(id);
  }
};

// Whether a load gives zero by itself wherever `test` is negative.
bool is_implied(const Region& region, const Value& load, const Index& test) {
  Extent unit = 0;
  for (const IndexTerm& term : test.terms()) unit = std::gcd(unit, term.coefficient);
  const Index reduced = test.quotient(std::max<Extent>(unit, 1));
  for (size_t dim = 0; dim < load.index.size(); ++dim) {
    const Index last = region.buffers[load.buffer].shape[dim] - 1;
    for (const Index& margin : {load.index[dim], last - load.index[dim]}) {
      if (const Index slack = reduced - margin; !slack.axes() && slack.constant() >= 0) return true;
    }
  }
  return false;
}

int zero_like(Region& region, int id) { return region.add({.dtype = region[id].dtype}); }

int all_hold(Region& region, const std::vector<Index>& tests) {
  int all = region.integer(1, DType::boolean);
  for (const Index& test : tests) all = region.map(Op::bit_and, {all, region.test(test)});
  return all;
}

// The term where `condition` holds, and zero elsewhere. A padded load needs no test of its own edges.
int zero_unless(Region& region, int condition, int id) {
  const bool is_load = region[id].kind == ValueKind::load && region[id].gathered.empty();
  Rewriter needed(region, [&](int part) -> std::optional<int> {
    if (region.is_map(part, Op::bit_and)) return {};
    const bool is_test = region[part].kind == ValueKind::test;
    return is_load && is_test && is_implied(region, region[id], region[part].index[0])
               ? region.integer(1, DType::boolean)
               : part;
  });
  return region.map(Op::select, {needed(condition), id, zero_like(region, id)});
}

int without_implied_tests(Region& region, int id) {
  Rewriter simpler(region, [&](int term) -> std::optional<int> {
    const int rebuilt = simpler.rebuilt(term);
    if (!region.is_map(rebuilt, Op::select)) return rebuilt;
    const std::vector<int> args = region[rebuilt].args;
    return args[2] == zero_like(region, rebuilt) ? zero_unless(region, args[0], args[1]) : rebuilt;
  });
  return simpler(id);
}

// The part of a place that its remainder depends on.
Index phase_of(const Index& place, Extent period) {
  Index phase(place.constant());
  for (const IndexTerm& term : place.terms()) {
    if (term.coefficient % period) phase = phase + atom_of(term) * term.coefficient;
  }
  return phase;
}

// The axis becomes `period * axis + phase - shift`, where the phase is a new axis.
struct PhaseSplit {
  int axis = -1;  // none
  Extent period = 1, shift = 0;

  Shape extents(Shape before) const {
    if (axis < 0) return before;
    before[axis] = ceil_div(before[axis] + shift, period);
    before.push_back(period);
    return before;
  }

  std::vector<Index> replacements(size_t count) const {
    std::vector<Index> all = identity_index(count);
    if (axis >= 0) all[axis] = Index::axis(axis) * period + Index::axis(count) - shift;
    return all;
  }
};

class ZeroTermDropper {
 public:
  ZeroTermDropper(Region region, int inputs) : region_(std::move(region)), inputs_(inputs) {}

  std::optional<Region> run() {
    while (improve_one()) {
    }
    return dropped_ ? std::optional(extract(region_, region_.stores)) : std::nullopt;
  }

 private:
  bool improve_one() {
    if (region_.extents.size() + 2 > kMaxAxes) return false;
    for (int sum : region_.reductions()) {
      if (region_[sum].op != Op::add || region_[sum].dtype == DType::boolean) continue;
      for (const Spread& spread : spreads_of(region_, region_[sum].args[0])) {
        if (split_divided_axis(region_, spread.place)) return true;  // a reshape of the sum hid its position
        if (skip_phases(sum, spread) || skip_taps(sum, spread)) return dropped_ = true;
      }
    }
    return false;
  }

  // Where the sum's own axes cannot change the remainder by some divisor of the period.
  bool skip_phases(int sum, const Spread& spread) {
    Extent period = spread.period;
    for (int axis : members(region_[sum].over)) period = std::gcd(period, spread.place.coefficient(axis));
    const Index phase = phase_of(spread.place, period);
    if (phase.terms().size() != 1 || phase.divided_axes()) return false;
    int axis = phase.terms()[0].axis;
    const Extent step = phase.terms()[0].coefficient, cycle = period / std::gcd(step, period);
    Extent live = 0;
    while (live < cycle && (step * live + phase.constant()) % period) ++live;
    if (live == cycle) return false;
    if (region_.extents[axis] > cycle) {
      if (region_.extents[axis] % cycle && !may_overhang(axis)) return false;
      sum = split({axis, cycle}, sum);
      axis = region_.extents.size() - 1;
    }
    const int solved = without_implied_tests(region_, Solution{axis, 1, live}.in(region_, sum));
    const Index distance = Index::axis(axis) - live;
    replace(sum, zero_unless(region_, all_hold(region_, {distance, distance * -1}), solved));
    return true;
  }

  // The multiples of the period that a place can be, less those of its terms that always are one.
  static Interval multiples(const Index& place, Extent period, const Shape& extents) {
    const Interval span = phase_of(place, period).range(extents);
    return {-floor_div(-span.low, period), floor_div(span.high, period)};
  }

  // The split of the longest other axis that leaves the fewest terms, if those are fewer than now.
  std::optional<PhaseSplit> best_split(int sum, const Spread& spread, int tap) const {
    std::vector<PhaseSplit> splits{{}};
    const std::vector<int> free = members(spread.place.axes() & ~region_[sum].over);
    if (const auto axis = std::ranges::max_element(free, {}, [&](int each) { return region_.extents[each]; });
        axis != free.end()) {
      const Extent cycle = spread.period / std::gcd(spread.place.coefficient(*axis), spread.period);
      const Extent extent = region_.extents[*axis];
      for (Extent shift = 0; shift < cycle && 1 < cycle && cycle < extent; ++shift) {
        if ((shift == 0 && extent % cycle == 0) || may_overhang(*axis))
          splits.push_back({*axis, cycle, shift});
      }
    }
    std::optional<PhaseSplit> best;
    double least = region_.extents[tap];
    for (const PhaseSplit& each : splits) {
      const Shape extents = each.extents(region_.extents);
      const Index place = spread.place.substitute(each.replacements(region_.extents.size()));
      const Interval taps = multiples(place, spread.period, extents);
      const double growth =
          each.axis < 0 ? 1 : double(extents[each.axis] * each.period) / region_.extents[each.axis];
      const double terms = growth * (taps.high - taps.low + 1);
      if (terms > 0 && terms < least) least = terms, best = each;
    }
    return best;
  }

  // Sums over the elements of the spread operand, in place of an axis that walks its zeros too.
  bool skip_taps(int sum, const Spread& spread) {
    const std::vector<int> summed = members(spread.place.axes() & region_[sum].over);
    if (summed.empty() || spread.place.divided_axes()) return false;
    const int tap = std::ranges::max(summed, {}, [&](int each) { return region_.extents[each]; });
    if (std::ranges::any_of(elements_, [&](const auto& each) { return each.second.plain_axis() == tap; }))
      return false;  // a dilated operand's own zeros: dropping them would give the other a phase too
    const std::optional<PhaseSplit> chosen = best_split(sum, spread, tap);
    if (!chosen) return false;
    const Interval written = spread.place.range(region_.extents);
    const Index place = spread.place.substitute(chosen->replacements(region_.extents.size()));
    sum = split(*chosen, sum);

    const Interval taps = multiples(place, spread.period, region_.extents);
    const Index element = element_axis(tap, taps.high - taps.low + 1);
    const Extent step = place.coefficient(tap), sign = step < 0 ? -1 : 1;
    const Index rest = phase_of(place, spread.period) - Index::axis(tap) * step;
    const Solution solution{tap, sign * step, ((element + taps.low) * spread.period - rest) * sign};
    const Index position = solution.in(Index::axis(tap));
    const int is_tap = all_hold(region_, {position, Index(region_.extents[tap] - 1) - position,
                                          solution.value.remainder(solution.step) * -1});
    const int was_read =
        all_hold(region_, {solution.in(place) - written.low, Index(written.high) - solution.in(place)});

    const Value old = region_[sum];
    const auto solved = [&](int id) { return without_implied_tests(region_, solution.in(region_, id)); };
    int summand = zero_unless(region_, is_tap, solved(old.args[0]));
    if (region_.is_map(old.args[0], Op::mul)) {
      // The operand that lacks the phase is not masked by it, or the two would be no matrix product. It must
      // then be finite wherever the other is zero, so it takes no value that the written sum did not.
      std::vector<int> operands;
      for (int operand : region_[old.args[0]].args) operands.push_back(solved(operand));
      const auto is_shared = [&](int operand) {
        return !(region_.axes(solved(operand)) & rest.axes()) && has_spread(operand, place, spread.period);
      };
      const std::vector<int> written_operands = region_[old.args[0]].args;
      const int shared = std::ranges::find_if(written_operands, is_shared) - written_operands.begin();
      for (int side : {0, 1}) {
        if (side != shared) {
          operands[side] = zero_unless(region_, is_tap, operands[side]);
        } else if (region_[operands[side]].kind != ValueKind::load) {
          operands[side] = zero_unless(region_, was_read, operands[side]);
        }
      }
      summand = region_.map(Op::mul, operands);
    }
    replace(sum, region_.reduce(Op::add, summand, (old.over & ~bit(tap)) | element.axes(), old.unit));
    return true;
  }

  bool has_spread(int id, const Index& place, Extent period) const {
    return std::ranges::any_of(spreads_of(region_, id), [&](const Spread& spread) {
      return spread.period == period && (spread.place - place).remainder(period) == Index();
    });
  }

  // Every use of one written sum binds the same axis, so that uses at equal indices can become one term.
  Index element_axis(int tap, Extent count) {
    const auto [at, added] = elements_.try_emplace({tap, count});
    if (added && count > 1) at->second = Index::axis(region_.add_axis(count));
    return at->second;
  }

  // Whether every store along an axis leaves its buffer where the axis leaves its extent.
  bool may_overhang(int axis) const {
    return std::ranges::all_of(region_.stores, [&](const Store& store) {
      if (!(store.axes() & bit(axis))) return true;
      const auto uses = [&](const Index& index) { return bool(index.axes() & bit(axis)); };
      const size_t dim = std::ranges::find(store.index, Index::axis(axis)) - store.index.begin();
      return store.buffer >= inputs_ && dim < store.index.size() &&
             std::ranges::count_if(store.index, uses) == 1 &&
             region_.buffers[store.buffer].shape[dim] == region_.extents[axis];
    });
  }

  // Returns what `sum` has become.
  int split(const PhaseSplit& split, int sum) {
    if (split.axis < 0) return sum;
    const Index last = region_.extents[split.axis] - 1;
    const std::vector<Index> replacements = split.replacements(region_.extents.size());
    const Index& position = replacements[split.axis];
    Region whole = region_;
    whole.stores.push_back({.value = sum});  // to find it again
    region_ = remap(whole, split.extents(whole.extents), replacements);
    Rewriter masked(region_, [&](int id) -> std::optional<int> {
      if (!(region_[id].over & bit(split.axis))) return {};
      const Value old = region_[id];
      const int neutral = region_.add({.dtype = old.dtype, .scalar = identity_of(old.op, old.dtype)});
      const int inside = all_hold(region_, {position, last - position});
      const int term = region_.map(Op::select, {inside, masked(old.args[0]), neutral});
      return region_.reduce(old.op, term, old.over, old.unit);
    });
    masked.rewrite_stores();
    sum = region_.stores.back().value;
    region_.stores.pop_back();
    return sum;
  }

  void replace(int term, int replacement) {
    Rewriter(region_, [&](int id) {
      return id == term ? std::optional(replacement) : std::nullopt;
    }).rewrite_stores();
  }

  Region region_;
  const int inputs_;
  std::map<std::pair<int, Extent>, Index> elements_;
  bool dropped_ = false;
};

}  // namespace

std::optional<Region> without_zero_terms(Region region, int inputs) {
  try {
    return ZeroTermDropper(std::move(region), inputs).run();
  } catch (const Infeasible&) {
    return {};
  }
}

}  // namespace pysuper
