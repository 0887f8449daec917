#include "search/algebra/polynomial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "search/region/lower.h"

namespace pysuper {
namespace {

constexpr size_t kMostTerms = 16, kMostTermsInFull = 1024, kMostFactors = 32;
constexpr int kMostNamings = 720;               // past this, like terms may go unnoticed
constexpr std::int64_t kLargestPart = 1 << 24;  // of a coefficient, so that float32 holds it exactly

Rational ratio(std::int64_t numerator, std::int64_t denominator) {
  const std::int64_t common = common_divisor(numerator, denominator) * (denominator < 0 ? -1 : 1);
  const Rational reduced{numerator / common, denominator / common};
  if (std::max(std::abs(reduced.numerator), reduced.denominator) > kLargestPart) throw Infeasible{};
  return reduced;
}

Rational operator*(Rational a, Rational b) {
  return ratio(a.numerator * b.numerator, a.denominator * b.denominator);
}
Rational operator+(Rational a, Rational b) {
  return ratio(a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator);
}

// Other constants are factors.
std::optional<Rational> as_rational(const Value& value) {
  constexpr int kScale = 256;
  const double scaled = value.scalar.real * kScale;
  if (value.kind != ValueKind::constant || !(std::abs(scaled) <= kLargestPart) ||
      scaled != std::round(scaled))
    return {};
  return ratio(scaled, kScale);
}

// Hashes terms by what they mean. `names` stands for the region's axes, and a summed axis is named by its
// depth.
class Hasher {
 public:
  using Names = std::vector<int>;

  explicit Hasher(Region& region) : region_(region) {}

  std::size_t of(const Monomial& monomial, const Names& names, int depth) {
    return under(monomial.summed, names, depth, [&](const Names& inner, int deeper) {
      std::size_t sum = 0;
      for (Factor factor : monomial.factors)
        sum += mixed(of_factor(factor.term, inner, deeper), factor.divides);
      return sum;
    });
  }

  std::size_t of(int term, const Names& names, int depth) {
    if (!is_float(region_[term].dtype)) return of_factor(term, names, depth);
    std::size_t sum = 0;
    for (const Term& each : normal_form(region_, term, Distribution::all)) {
      sum += mixed(mixed(of(each.monomial, names, depth), each.coefficient.numerator),
                   each.coefficient.denominator);
    }
    return sum;
  }

  std::size_t of_indices(const std::vector<Index>& indices, const Names& names) const {
    std::vector<Index> replacements;
    for (int name : names) replacements.push_back(Index::axis(name));
    std::size_t seed = 0;
    for (const Index& index : indices) seed = mixed(seed, index.substitute(replacements).hash());
    return seed;
  }

  bool opens_factors = false;  // or else they are taken as written

 private:
  static std::size_t mixed(std::size_t seed, std::size_t value) {
    hash_into(seed, 1), hash_into(seed, value);
    return seed;
  }

  // The least hash over the ways to name the axes. They are sorted by how the body uses each, so that only
  // those that it uses alike need be permuted.
  template <class Body>
  std::size_t under(AxisSet bound, Names names, int depth, Body body) {
    const std::vector<int> axes = members(bound);
    const int deeper = depth + axes.size(), first_name = kMaxAxes - 1 - depth;
    if (deeper > kMaxAxes) throw Infeasible{};
    names.resize(region_.extents.size());
    std::map<std::size_t, std::vector<int>> alike;
    for (int axis : axes) alike[region_.extents[axis]].push_back(axis);
    for (size_t before = 0; before < alike.size() && alike.size() < axes.size();) {
      before = alike.size();
      int name = first_name;
      for (const auto& [use, group] : alike) {
        --name;
        for (int axis : group) names[axis] = name;
      }
      for (const auto& [use, group] : std::exchange(alike, {})) {
        for (int axis : group) {
          const int shared = std::exchange(names[axis], first_name);
          alike[group.size() > 1 ? mixed(use, body(names, deeper)) : use].push_back(axis);
          names[axis] = shared;
        }
      }
    }
    const auto permute = [](auto& group) { return std::ranges::next_permutation(group.second).found; };
    std::size_t least = SIZE_MAX;
    int tries = 0;
    do {
      std::size_t uses = 0;
      int name = first_name;
      for (const auto& [use, group] : alike) {
        for (int axis : group) {
          names[axis] = name--;
          uses = mixed(uses, use);
        }
      }
      least = std::min(least, mixed(uses, body(names, deeper)));
    } while (++tries < kMostNamings && std::ranges::any_of(alike, permute));
    return least;
  }

  std::size_t of_factor(int id, const Names& names, int depth) {
    std::vector<int> key{id, depth};
    for (int axis : members(region_.axes(id))) key.push_back(names[axis]);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    const Value& value = region_[id];
    if (value.over && !opens_factors)
      return std::accumulate(key.begin() + 2, key.end(), std::size_t(id), mixed);
    return known_[key] = under(value.over, names, depth, [&](const Names& inner, int deeper) {
             std::vector<std::size_t> args;
             for (int arg : value.args)
               args.push_back(opens_factors ? of(arg, inner, deeper) : of_factor(arg, inner, deeper));
             if (value.kind == ValueKind::map && op_info(value.op).commutative) std::ranges::sort(args);
             std::size_t seed =
                 mixed(int(value.kind) << 16 | int(value.dtype) << 8 | int(value.op), value.buffer);
             seed = mixed(mixed(seed, std::bit_cast<std::uint64_t>(value.scalar.real)), value.scalar.integer);
             for (int dim : value.gathered) seed = mixed(seed, dim);
             return std::accumulate(args.begin(), args.end(), mixed(seed, of_indices(value.index, inner)),
                                    mixed);
           });
  }

  Region& region_;
  std::map<std::vector<int>, std::size_t> known_;
};

class Opener {
 public:
  Opener(Region& region, Distribution distribution) : region_(region), distribution_(distribution) {}

  // Where a term stands.
  enum class Place {
    top,
    inside,     // a product or a sum
    quadratic,  // a product with a second factor that also holds a matrix product
  };

  Polynomial open(int id, Place place) {
    if (const auto found = known_.find({id, place}); found != known_.end()) return found->second;
    return known_[{id, place}] = merged(terms_of(id, place));
  }

 private:
  static Polynomial atom(int id, bool divides = false) { return {{{}, {{{id, divides}}}}}; }

  static Polynomial negated(Polynomial polynomial) {
    for (Term& term : polynomial) term.coefficient.numerator *= -1;
    return polynomial;
  }

  Polynomial terms_of(int id, Place place) {
    const Value& value = region_[id];
    const bool inside = place != Place::top;
    const Place inner = std::max(place, Place::inside);
    if (const auto constant = as_rational(value)) return {{*constant}};
    if (region_.is_reduce(id, Op::add)) return summed(open(value.args[0], inner), value);
    if (value.kind != ValueKind::map) return atom(id);
    if (value.op == Op::neg) return negated(open(value.args[0], place));
    if (value.op == Op::mul) {
      const bool twice = distribution_ == Distribution::additions &&
                         std::ranges::all_of(value.args, [&](int arg) { return holds(arg).product; });
      const Place each = twice ? Place::quadratic : inner;
      return product(open(value.args[0], each), open(value.args[1], each));
    }
    if (value.op == Op::div) return product(open(value.args[0], inner), reciprocal(value.args[1]));
    if (value.op != Op::add && value.op != Op::sub) return atom(id);
    if (place == Place::inside && distribution_ == Distribution::additions) {
      if (auto terms = around_a_product(id)) return std::move(*terms);
    }
    const Distribution needed = value.op == Op::add ? Distribution::additions : Distribution::all;
    if (inside && distribution_ < needed) return atom(id);
    if (inside && distribution_ == Distribution::additions && may_cancel_exactly(value)) return atom(id);
    Polynomial all = open(value.args[0], place), second = open(value.args[1], place);
    std::ranges::move(value.op == Op::add ? second : negated(second), std::back_inserter(all));
    return all;
  }

  struct Holds {
    bool reduction = false, product = false;
  };

  Holds holds(int id) {
    while (int(holds_.size()) <= id) {
      const int next = holds_.size();
      Holds found{region_[next].kind == ValueKind::reduce, region_.is_matrix_product(next)};
      for (int arg : region_[next].args)
        found = {found.reduction || holds_[arg].reduction, found.product || holds_[arg].product};
      holds_.push_back(found);
    }
    return holds_[id];
  }

  // `x @ w + a - b` is `x @ w` and `a - b`. The product has lost as many digits as taking it apart from the
  // rest can, and the rest stays one factor, with its differences.
  std::optional<Polynomial> around_a_product(int id) {
    int rest = -1;
    bool subtracts = false, is_negated = false, rest_is_negated = false;
    while (region_.is_map(id, Op::add) || region_.is_map(id, Op::sub)) {
      const Value& value = region_[id];
      const int side = holds(value.args[1]).product;
      const int other = value.args[1 - side];
      if (!holds(value.args[side]).product || holds(other).reduction) break;
      const bool other_is_negated = is_negated != (value.op == Op::sub && side == 0);
      if (rest < 0) rest_is_negated = other_is_negated;
      rest = rest < 0 ? other
                      : region_.map(other_is_negated == rest_is_negated ? Op::add : Op::sub, {rest, other});
      subtracts |= value.op == Op::sub;
      is_negated ^= value.op == Op::sub && side == 1;
      id = value.args[side];
    }
    if (!subtracts) return {};
    Polynomial all = is_negated ? negated(open(id, Place::inside)) : open(id, Place::inside);
    all.push_back((rest_is_negated ? negated(atom(rest)) : atom(rest))[0]);
    return all;
  }

  // Where x is near -y, the program's `x + y` is exact, and sums of each would keep few of its digits. They
  // keep enough of numbers that have 16 bits, and an addend that is itself a sum has lost as many already.
  bool may_cancel_exactly(const Value& addition) const {
    const std::vector<int> terms = region_.reachable(addition.args);
    const auto is_long = [&](int id) {
      const Value& value = region_[id];
      return value.kind == ValueKind::load && size_of(region_.buffers[value.buffer].dtype) > 2;
    };
    return std::ranges::any_of(terms, is_long) &&
           std::ranges::none_of(terms, [&](int id) { return region_.is_reduce(id, Op::add); });
  }

  Polynomial reciprocal(int id) {
    Polynomial divisor = open(id, Place::quadratic);
    if (divisor.size() != 1 || divisor[0].monomial.summed) return atom(id, true);
    divisor[0].coefficient = ratio(divisor[0].coefficient.denominator, divisor[0].coefficient.numerator);
    for (Factor& factor : divisor[0].monomial.factors) factor.divides = !factor.divides;
    return divisor;
  }

  int spare_axis(Extent extent, AxisSet taken) {
    for (int axis : members(spares_ & ~taken)) {
      if (region_.extents[axis] == extent) return axis;
    }
    const int axis = region_.add_axis(extent);
    spares_ |= bit(axis);
    return axis;
  }

  // Renames those of its summed axes that are in `taken`.
  Monomial apart(Monomial monomial, AxisSet taken) {
    for (int axis : members(monomial.summed & taken)) {
      const int fresh = spare_axis(region_.extents[axis], taken | monomial.summed);
      for (Factor& factor : monomial.factors) factor.term = rename(region_, factor.term, axis, fresh);
      monomial.summed ^= bit(axis) | bit(fresh);
    }
    return monomial;
  }

  static Unit unit_of(const Monomial& a, const Monomial& b) {
    return !a.summed ? b.unit : !b.summed || a.unit == b.unit ? a.unit : Unit::scalar;
  }

  Polynomial summed(Polynomial polynomial, const Value& sum) {
    for (Term& term : polynomial) {
      term.monomial = apart(term.monomial, sum.over);
      term.monomial.unit = unit_of(term.monomial, {{}, sum.over, sum.unit});
      term.monomial.summed |= sum.over;
    }
    return polynomial;
  }

  Polynomial product(const Polynomial& first, const Polynomial& second) {
    Polynomial all;
    for (const Term& a : first) {
      for (const Term& b : second) {
        Monomial left = apart(a.monomial, axes_of(region_, b.monomial.factors) & ~b.monomial.summed);
        const Monomial right = apart(b.monomial, axes_of(region_, left.factors));
        left.factors.insert(left.factors.end(), right.factors.begin(), right.factors.end());
        all.push_back({a.coefficient * b.coefficient,
                       {left.factors, left.summed | right.summed, unit_of(left, right)}});
      }
    }
    return all;
  }

  // x - x and x / x may be NaN, as in a row that is masked throughout.
  bool cancels() const { return distribution_ == Distribution::all; }

  void simplify(Term& term) const {
    std::vector<Factor> kept;
    for (Factor factor : term.monomial.factors) {
      const auto inverse = std::ranges::find(kept, Factor{factor.term, !factor.divides});
      inverse == kept.end() || !cancels() ? kept.push_back(factor) : void(kept.erase(inverse));
    }
    if (kept.size() > kMostFactors) throw Infeasible{};
    std::ranges::sort(kept);
    for (int axis : members(term.monomial.summed & ~axes_of(region_, kept))) {
      term.coefficient = term.coefficient * ratio(region_.extents[axis], 1);
      term.monomial.summed &= ~bit(axis);
    }
    term.monomial.factors = std::move(kept);
  }

  // Like terms have the same outline, which is far cheaper than a hash.
  std::size_t outline(const Monomial& monomial) const {
    std::size_t sum = 0;
    for (Factor factor : monomial.factors) {
      const Value& value = region_[factor.term];
      std::size_t seed = value.kind == ValueKind::reduce ? factor.term : int(value.op);
      hash_into(seed, value.buffer);
      hash_into(seed, std::bit_cast<std::uint64_t>(region_.volume(region_.axes(factor.term))));
      sum += seed;
    }
    return sum;
  }

  Polynomial merged(Polynomial terms) {
    std::map<std::size_t, int> outlines;
    for (Term& term : terms) {
      simplify(term);
      ++outlines[outline(term.monomial)];
    }
    Hasher::Names names(region_.extents.size());
    std::iota(names.begin(), names.end(), 0);
    std::map<std::size_t, size_t> place_of;
    Polynomial all;
    for (const Term& term : terms) {
      const std::size_t rough = outline(term.monomial);
      const std::size_t hash = outlines[rough] > 1 ? hasher_.of(term.monomial, names, 0) : rough;
      const auto [place, added] =
          place_of.emplace(hash + (!cancels() && term.coefficient.numerator < 0), all.size());
      if (added) all.push_back(term);
      if (!added) all[place->second].coefficient = all[place->second].coefficient + term.coefficient;
    }
    std::erase_if(all, [](const Term& term) { return term.coefficient.numerator == 0; });
    if (all.size() > (distribution_ == Distribution::all ? kMostTermsInFull : kMostTerms)) throw Infeasible{};
    return all;
  }

  Region& region_;
  const Distribution distribution_;
  AxisSet spares_ = 0;  // axes that only monomials sum, so no factor binds them
  Hasher hasher_{region_};
  std::map<std::pair<int, Place>, Polynomial> known_;
  std::vector<Holds> holds_;  // of each term
};

// A term's value without its sign.
int size_of(Region& region, Term term) {
  std::vector<Factor>& factors = term.monomial.factors;
  if (const double times = std::abs(term.coefficient.numerator); times != 1)
    factors.push_back({region.real(times)});
  if (term.coefficient.denominator != 1) factors.push_back({region.real(term.coefficient.denominator), true});
  return term.monomial.summed ? cheapest_term(region, term.monomial) : product_of(region, factors);
}

int sum_of(Region& region, Polynomial terms) {
  std::ranges::stable_partition(terms, [](const Term& term) { return term.coefficient.numerator > 0; });
  int sum = -1;
  for (const Term& term : terms) {
    const int size = size_of(region, term);
    const bool adds = term.coefficient.numerator > 0;
    sum = sum >= 0 ? region.map(adds ? Op::add : Op::sub, {sum, size})
          : adds   ? size
                   : region.map(Op::neg, {size});
  }
  return sum < 0 ? region.real(0) : sum;
}

// sum(c a) + sum(c b) is sum(c (a + b)).
std::optional<Term> joined(Region& region, const Term& a, const Term& b) {
  Monomial common{{}, 0, a.monomial.summed ? a.monomial.unit : b.monomial.unit};
  std::ranges::set_intersection(a.monomial.factors, b.monomial.factors, std::back_inserter(common.factors));
  const AxisSet axes = axes_of(region, common.factors);
  common.summed = a.monomial.summed & axes;
  if (common.factors.empty() || common.summed != (b.monomial.summed & axes)) return {};
  if (common.summed && a.monomial.unit != b.monomial.unit) return {};
  Polynomial rests;
  for (const Term* whole : {&a, &b}) {
    Term& rest = rests.emplace_back(
        Term{whole->coefficient, {{}, whole->monomial.summed & ~axes, whole->monomial.unit}});
    std::ranges::set_difference(whole->monomial.factors, common.factors,
                                std::back_inserter(rest.monomial.factors));
  }
  common.factors.push_back({sum_of(region, rests)});
  std::ranges::sort(common.factors);
  return Term{{}, common};
}

}  // namespace

Polynomial normal_form(Region& region, int term, Distribution distribution) {
  return Opener(region, distribution).open(term, Opener::Place::top);
}

std::size_t fingerprint(const KNGraph& graph) {
  Region region = terms_of(graph, false);
  std::size_t seed = 0;
  for (const Store& store : region.stores) {
    Hasher hasher(region);
    hasher.opens_factors = true;
    Hasher::Names names(region.extents.size());
    int named = 0;
    for (const Index& index : store.index) {
      for (int axis : members(index.axes())) names[axis] = named++;
    }
    hash_into(seed, hasher.of_indices(store.index, names));
    hash_into(seed, hasher.of(store.value, names, 0));
  }
  return seed;
}

Rebuilt cheapest_term(Region& region, Polynomial terms) {
  const auto work = [&](const Polynomial& some) { return reduction_work(region, sum_of(region, some)); };
  for (bool factored = false;; factored = true) {
    struct {
      double saving = 0;
      size_t first, second;
      std::optional<Term> term;
    } best;
    for (size_t second = 0; second < terms.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        const std::optional<Term> term = joined(region, terms[first], terms[second]);
        if (!term) continue;
        const double saving = work({terms[first], terms[second]}) - work({*term});
        if (saving >= best.saving) best = {saving, first, second, term};
      }
    }
    if (!best.term) return {sum_of(region, terms), factored};
    terms[best.first] = *best.term;
    terms.erase(terms.begin() + best.second);
  }
}

}  // namespace pysuper
