#include "search/masks.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace pysuper {
namespace {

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

// Whether the loop's reductions gain nothing wherever the value `test` is `outcome`.
bool adds_nothing(const TBGraph& graph, int loop, int test, bool outcome) {
  std::vector<Known> known(graph.values.size());
  known[test] = outcome;
  for (size_t id = 0; id < known.size(); ++id) {
    const Value& value = graph.values[id];
    if (value.kind == ValueKind::constant && (is_float(value.dtype) || std::abs(value.scalar.integer) <= 1)) {
      known[id] = number_of(value.scalar, value.dtype);
    }
    if (value.kind == ValueKind::map) known[id] = map_result(graph, value, known);
    if (graph.loop_of(value.over) != loop) continue;
    const double identity = number_of(identity_of(value.op, value.dtype), value.dtype);
    if (std::ranges::none_of(value.args, [&](int arg) { return known[arg] == identity; })) return false;
  }
  return true;
}

// The axes whose tiles are fixed while the loop runs.
AxisSet axes_outside(const TBGraph& graph, const std::vector<AxisSet>& value_axes, int loop) {
  AxisSet outside = ~AxisSet{0};
  for (const Loop& each : graph.loops) outside &= ~set_of(each.axes);
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (graph.loop_of(graph.values[id].over) == loop) outside |= value_axes[id];
  }
  return outside;
}

}  // namespace

std::vector<Mask> find_masks(const TBGraph& graph) {
  std::vector<Mask> masks;
  for (int id = 0; id < int(graph.values.size()); ++id) {
    if (graph.values[id].kind != ValueKind::test) continue;
    const Index& index = graph.values[id].index[0];
    for (int loop = 0; loop < int(graph.loops.size()); ++loop) {
      const std::vector<int>& axes = graph.loops[loop].axes;
      if (axes.size() > 1 || index.divided_axes() || !index.coefficient(axes[0])) continue;
      const auto stores = [&](const Store& store) { return axes_of(store.index) & bit(axes[0]); };
      if (std::ranges::any_of(graph.stores, stores)) continue;
      if (index.axes() & ~bit(axes[0]) & ~axes_outside(graph, graph.value_axes(), loop)) continue;
      if (adds_nothing(graph, loop, id, false)) {
        masks.push_back({loop, index});
      } else if (adds_nothing(graph, loop, id, true)) {
        masks.push_back({loop, index * -1 - 1});
      }
    }
  }
  return masks;
}

void order_longest_first(TBGraph& graph, const std::vector<Mask>& masks) {
  const auto growth = [&](int axis) {
    Extent trips = 0;
    for (const Mask& mask : masks) trips += mask.needed.coefficient(axis);
    return trips;
  };
  std::ranges::stable_partition(graph.grid, growth);
  for (int axis : graph.grid) graph.axes[axis].reversed = growth(axis) > 0;
}

void bound_loops(TBGraph& graph, const std::vector<Mask>& masks) {
  for (const Mask& mask : masks) {
    Loop& loop = graph.loops[mask.loop];
    const Extent slope = mask.needed.coefficient(loop.axes[0]);
    const Index rest = mask.needed - Index::axis(loop.axes[0]) * slope;
    Index most = rest;
    for (const IndexTerm& term : rest.terms()) {
      const Axis& axis = graph.axes[term.axis];
      if (term.coefficient > 0) most = most + term.coefficient * (std::min(axis.tile, axis.extent) - 1);
    }
    if (slope < 0) loop.last.push_back(most.quotient(-slope));
    if (slope > 0) loop.first.push_back((most * -1 + slope - 1).quotient(slope));
  }
}

}  // namespace pysuper
