#include "search/schedule/mask_bounds.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <set>

namespace pysuper {
namespace {

constexpr size_t kMostAlternatives = 8;

using Known = std::optional<double>;

// What a map must be when only some operands are known. The others are taken to be finite.
Known partly_known(const Value& map, Known a, Known b) {
  const auto either = [&](double number) { return a == number || b == number; };
  const auto infinite = [](Known known) { return known && std::isinf(*known); };
  switch (map.op) {
    case Op::mul:
    case Op::bit_and: return either(0) ? Known(0) : std::nullopt;
    case Op::bit_or: return map.dtype == DType::boolean && either(1) ? Known(1) : std::nullopt;
    case Op::div: return a == 0 ? a : std::nullopt;
    case Op::add: return infinite(a) ? a : infinite(b) ? b : std::nullopt;
    case Op::sub: return infinite(a) ? a : infinite(b) ? Known(-*b) : std::nullopt;
    default: return {};
  }
}

Known map_result(const TBGraph& graph, const Value& map, const std::vector<Known>& known) {
  const Known a = known[map.args[0]], b = known[map.args.back()];
  if (map.op == Op::select)
    return a ? known[map.args[*a ? 1 : 2]] : known[map.args[1]] == b ? b : std::nullopt;
  if (!a || !b) return partly_known(map, a, b);
  const DType operand = graph.values[map.args[0]].dtype;
  if (map.op == Op::cast) return *a == 0 || *a == 1 ? a : std::nullopt;
  if (is_float(operand)) return op_info(map.op).real(std::array{*a, *b}.data());
  if (operand != DType::boolean) return partly_known(map, a, b);
  return op_info(map.op).integer(std::array{std::int64_t(*a), std::int64_t(*b)}.data(), operand) != 0;
}

double number_of(Scalar scalar, DType dtype) { return is_float(dtype) ? scalar.real : scalar.integer; }

// The axes whose tiles are fixed while the loop runs.
AxisSet axes_outside(const TBGraph& graph, const std::vector<AxisSet>& value_axes, int loop) {
  AxisSet outside = ~AxisSet{0};
  for (const Loop& each : graph.loops) outside &= ~set_of(each.axes);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (graph.loop_of(graph.values[id].over) == loop) outside |= value_axes[id];
  }
  return outside;
}

// Positions at which all of some indices are at least zero, for any of several such sets.
using Alternatives = std::set<std::set<Index>>;
const Alternatives kEverywhere{{}};

Alternatives both(const Alternatives& a, const Alternatives& b) {
  if (a.size() * b.size() > kMostAlternatives) return a;
  Alternatives joined;
  for (const std::set<Index>& left : a) {
    for (std::set<Index> right : b) {
      right.insert(left.begin(), left.end());
      joined.insert(std::move(right));
    }
  }
  return joined;
}

bool is_logic(const Value& value) {
  return value.kind == ValueKind::map && value.dtype == DType::boolean &&
         (value.op == Op::bit_and || value.op == Op::bit_or || value.op == Op::bit_not);
}

// Covers every position at which a condition may be `outcome`.
Alternatives where(const TBGraph& graph, int id, bool outcome, int depth = 6) {
  const Value& value = graph.values[id];
  if (value.kind == ValueKind::test) return {{outcome ? value.index[0] : value.index[0] * -1 - 1}};
  if (!is_logic(value) || depth == 0) return kEverywhere;
  if (value.op == Op::bit_not) return where(graph, value.args[0], !outcome, depth - 1);
  Alternatives a = where(graph, value.args[0], outcome, depth - 1),
               b = where(graph, value.args[1], outcome, depth - 1);
  if ((value.op == Op::bit_and) == outcome) return both(a, b);
  a.merge(b);
  return a.size() > kMostAlternatives ? kEverywhere : a;
}

Alternatives needed_by(const TBGraph& graph, int loop) {
  Alternatives needed = kEverywhere;
  std::vector<char> covered(graph.values.size());
  for (int id = graph.values.size() - 1; id >= 0; --id) {
    const Value& value = graph.values[id];
    if (value.kind != ValueKind::test && !is_logic(value)) continue;
    for (bool outcome : {true, false}) {
      if (covered[id] || !adds_nothing(graph, loop, id, !outcome)) continue;
      needed = both(needed, where(graph, id, outcome));
      covered[id] = true;
    }
    for (int arg : value.args) covered[arg] |= covered[id];
  }
  return needed;
}

// Solves `needed >= 0` for a loop's axis.
class Solver {
 public:
  Solver(const TBGraph& graph, int loop)
      : graph_(graph),
        walked_(graph.loops[loop].axes[0]),
        outside_(axes_outside(graph, graph.value_axes(), loop)) {}

  void narrow(Mask& mask, const Index& needed) const {
    const auto moves = [&](const IndexTerm& term) {
      return term.kind != IndexTerm::Kind::remainder && atom_of(term).axes() & bit(walked_);
    };
    if (std::ranges::count_if(needed.terms(), moves) != 1) return;
    const IndexTerm& term = *std::ranges::find_if(needed.terms(), moves);
    const Index rest = extreme(needed - atom_of(term) * term.coefficient, true);
    if (term.coefficient > 0) {
      const Index least = (rest * -1 + term.coefficient - 1).quotient(term.coefficient);
      return term.dividend ? narrow(mask, *term.dividend - least * term.divisor)
                           : mask.first.push_back(least);
    }
    const Index most = rest.quotient(-term.coefficient);
    term.dividend ? narrow(mask, (most + 1) * term.divisor - 1 - *term.dividend) : mask.last.push_back(most);
  }

 private:
  static Index atom_of(const IndexTerm& term) {
    if (!term.dividend) return Index::axis(term.axis);
    return term.kind == IndexTerm::Kind::quotient ? term.dividend->quotient(term.divisor)
                                                  : term.dividend->remainder(term.divisor);
  }

  // The most or the least that an index is over the current tiles.
  Index extreme(const Index& index, bool most) const {
    Index sum = index.constant();
    for (const IndexTerm& term : index.terms())
      sum = sum + extreme(term, most == (term.coefficient > 0)) * term.coefficient;
    return sum;
  }

  Index extreme(const IndexTerm& term, bool most) const {
    if (term.kind == IndexTerm::Kind::remainder) return most ? term.divisor - 1 : 0;
    if (term.dividend) return extreme(*term.dividend, most).quotient(term.divisor);
    if (term.axis >= int(kMostAxes)) return Index::axis(term.axis);
    if (outside_ & bit(term.axis)) return Index::axis(term.axis + (most ? kMostAxes : 0));
    return most ? graph_.axes[term.axis].extent - 1 : 0;
  }

  const TBGraph& graph_;
  const int walked_;
  const AxisSet outside_;
};

// The alternative that moves the most gives the bounds, and the ends of the others are kept.
Mask hull_of(const TBGraph& graph, int loop, const Alternatives& needed) {
  const Solver solver(graph, loop);
  std::vector<Mask> spans;
  for (const std::set<Index>& tests : needed) {
    Mask& span = spans.emplace_back(Mask{loop});
    for (const Index& test : tests) solver.narrow(span, test);
    if (span.first.empty() && span.last.empty()) return span;
  }
  const auto moves = [](const Index& bound) { return bound.axes() != 0; };
  std::ranges::stable_sort(spans, std::greater{}, [&](const Mask& span) {
    return std::ranges::count_if(span.first, moves) + std::ranges::count_if(span.last, moves);
  });
  Mask hull = spans[0];
  const Extent end = graph.axes[graph.loops[loop].axes[0]].extent - 1;
  for (const Mask& span : std::span(spans).subspan(1)) {
    hull.kept.push_back(span.first.empty() ? 0 : *std::ranges::min_element(span.first, {}, moves));
    hull.kept.push_back(span.last.empty() ? end : *std::ranges::min_element(span.last, {}, moves));
  }
  return hull;
}

using Corners = std::array<Extent, 2 * kMostAxes>;

Interval walked_positions(const TBGraph& graph, const Mask& mask, const Corners& at) {
  const Extent end = graph.axes[graph.loops[mask.loop].axes[0]].extent - 1;
  Interval span{0, end};
  for (const Index& first : mask.first) span.low = std::max(span.low, first.evaluate(at.data()));
  for (const Index& last : mask.last) span.high = std::min(span.high, last.evaluate(at.data()));
  for (const Index& kept : mask.kept) {
    const Extent position = std::clamp<Extent>(kept.evaluate(at.data()), 0, end);
    span = {std::min(span.low, position), std::max(span.high, position)};
  }
  return span;
}

}  // namespace

bool adds_nothing(const TBGraph& graph, int loop, int test, bool outcome) {
  std::vector<Known> known(graph.values.size());
  for (size_t id = 0; id < known.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.kind == ValueKind::constant &&
        (size_of(value.dtype) <= 4 || std::uint64_t(value.scalar.integer) <= 1)) {
      known[id] = number_of(value.scalar, value.dtype);
    }
    if (value.kind == ValueKind::map) known[id] = map_result(graph, value, known);
    if (int(id) == test) known[id] = outcome;
    if (graph.loop_of(value.over) != loop) continue;
    const double identity = number_of(identity_of(value.op, value.dtype), value.dtype);
    if (std::ranges::none_of(value.args, [&](int arg) { return known[arg] == identity; })) return false;
  }
  return true;
}

std::vector<Mask> find_masks(const TBGraph& graph) {
  std::vector<Mask> masks;
  if (!std::ranges::count(graph.values, ValueKind::test, &Value::kind)) return masks;
  for (int loop = 0; loop < int(graph.loops.size()); ++loop) {
    const std::vector<int>& axes = graph.loops[loop].axes;
    const auto stores = [&](const Store& store) { return store.axes() & bit(axes[0]); };
    if (axes.size() > 1 || std::ranges::any_of(graph.stores, stores)) continue;
    Mask mask = hull_of(graph, loop, needed_by(graph, loop));
    if (!mask.first.empty() || !mask.last.empty()) masks.push_back(std::move(mask));
  }
  return masks;
}

void order_longest_first(TBGraph& graph, const std::vector<Mask>& masks) {
  const auto growth = [&](int axis) {
    Corners far{};
    far[axis] = far[axis + kMostAxes] = graph.axes[axis].extent - 1;
    Extent positions = 0;
    for (const Mask& mask : masks) {
      const Interval before = walked_positions(graph, mask, {}), after = walked_positions(graph, mask, far);
      positions += (after.high - after.low) - (before.high - before.low);
    }
    return positions;
  };
  std::ranges::stable_partition(graph.grid, growth);
  for (int axis : graph.grid) graph.axes[axis].reversed = growth(axis) > 0;
}

Iterations masked_iterations(const TBGraph& graph, const Mask& mask, const TileConfig& config, int samples) {
  AxisSet corners = 0;
  for (const auto* bounds : {&mask.first, &mask.last, &mask.kept}) corners |= axes_of(*bounds);
  const AxisSet axes = (corners | corners >> kMostAxes) & (bit(kMostAxes) - 1);
  const Extent walked = config.tile[graph.loops[mask.loop].axes[0]];
  Corners at;
  Iterations found;
  for (int sample = 0; sample < samples; ++sample) {
    const double along = double(sample) / (samples - 1);
    for (AxisSet rest = axes; rest; rest &= rest - 1) {
      const int axis = std::countr_zero(rest);
      const Extent extent = graph.axes[axis].extent, tile = config.tile[axis];
      at[axis] = Extent(along * ((extent - 1) / tile) + 0.5) * tile;
      at[axis + kMostAxes] = at[axis] + std::min(tile, extent) - 1;
    }
    const Interval span = walked_positions(graph, mask, at);
    const double iterations =
        std::max<Extent>(0, floor_div(span.high, walked) - floor_div(span.low, walked) + 1);
    found.mean += iterations / samples;
    found.most = std::max(found.most, iterations);
  }
  return found;
}

void bound_loops(TBGraph& graph, const std::vector<Mask>& masks) {
  std::vector<Index> corners(2 * kMostAxes);
  for (size_t axis = 0; axis < graph.axes.size(); ++axis) {
    const Axis& own = graph.axes[axis];
    corners[axis] = own.tiles() > 1 ? Index::axis(axis) : 0;
    corners[axis + kMostAxes] = corners[axis] + std::min(own.tile, own.extent) - 1;
  }
  for (const Mask& mask : masks) {
    Loop& loop = graph.loops[mask.loop];
    for (const Index& first : mask.first) loop.first.push_back(first.substitute(corners));
    for (const Index& last : mask.last) loop.last.push_back(last.substitute(corners));
    for (const Index& kept : mask.kept) loop.kept.push_back(kept.substitute(corners));
  }
}

}  // namespace pysuper
