#include "search/cost/staged_windows.h"

#include <algorithm>
#include <map>
#include <set>

#include "search/region/region.h"

namespace pysuper {
namespace {

constexpr double kRowsBeside = 1.25;  // that a thread reads, over those that it holds

}  // namespace

bool is_window_of_state(const TBGraph& graph, const Value& value) {
  return value.kind == ValueKind::window && reads_state(graph.values[value.args[0]]);
}

std::vector<StagedTile> staged_tiles(const TBGraph& graph, const std::vector<AxisSet>& value_axes,
                                     const Nest& nest) {
  std::vector<StagedTile> tiles;
  if (!std::ranges::count(graph.values, ValueKind::window, &Value::kind)) return tiles;
  AxisSet taps = 0;
  for (const Value& value : graph.values) taps |= value.reduces() ? value.over : 0;
  std::map<int, size_t> numbers;
  std::set<std::pair<int, std::vector<Index>>> columns;
  for (int id = 0; id < int(graph.values.size()); ++id) {
    const Value& window = graph.values[id];
    if (window.kind != ValueKind::window || is_window_of_state(graph, window)) continue;
    const int source = window.args[0];
    const auto [at, is_new] = numbers.try_emplace(source, tiles.size());
    if (is_new) tiles.push_back({value_axes[source], nest.scope[source], size_of(window.dtype), id});
    StagedTile& tile = tiles[at->second];
    tile.last = id;

    double reads = 1, conflicts = 1;
    if (window.index.size() > 1 && nest.scope[id] == tile.scope) {
      if (!columns.emplace(source, std::vector(window.index.begin() + 1, window.index.end())).second)
        continue;
      reads = kRowsBeside;
      for (int axis : members(window.index[0].axes() & taps)) reads /= graph.axes[axis].extent;
    }
    for (const IndexTerm& term : window.index.back().terms()) {
      if (!term.dividend && !(taps & bit(term.axis))) conflicts = common_divisor(term.coefficient, 32);
    }
    tile.reads.push_back({value_axes[id], nest.scope[id], reads, reads * conflicts});
  }
  return tiles;
}

}  // namespace pysuper
