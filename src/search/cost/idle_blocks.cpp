#include "search/cost/idle_blocks.h"

#include <algorithm>

namespace pysuper {
namespace {

double share_with_places(const TBGraph& graph, const Store& store) {
  static const Op expect = op_named("expect");
  const auto is_map = [](const Value& value, Op op) {
    return value.kind == ValueKind::map && value.op == op;
  };
  if (store.args.empty() || !is_map(graph.values[store.args[0]], Op::select)) return 1;
  const std::vector<int>& choice = graph.values[store.args[0]].args;
  const Value &test = graph.values[choice[0]], &nowhere = graph.values[choice[2]];
  if (!is_map(test, Op::lt) || nowhere.kind != ValueKind::constant || nowhere.scalar.integer >= 0) return 1;
  const Value &position = graph.values[test.args[0]], &count = graph.values[test.args[1]];
  if (position.kind != ValueKind::position || !is_map(count, expect)) return 1;
  const int axis = position.index[0].plain_axis();
  const Value& usual = graph.values[count.args[1]];
  if (!std::ranges::count(graph.grid, axis) || usual.kind != ValueKind::constant) return 1;
  return std::clamp<double>(usual.scalar.integer, 1, graph.axes[axis].extent) / graph.axes[axis].extent;
}

}  // namespace

double working_share(const TBGraph& graph) {
  double most = graph.stores.empty();
  for (const Store& store : graph.stores) most = std::max(most, share_with_places(graph, store));
  return most;
}

}  // namespace pysuper
