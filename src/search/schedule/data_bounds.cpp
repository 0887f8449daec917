#include "search/schedule/data_bounds.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "search/schedule/mask_bounds.h"

namespace pysuper {
namespace {

constexpr Extent kWidestLimit = 16;  // elements

// Of each value, whether it exists outside every loop.
std::vector<char> outermost_values(const TBGraph& graph) {
  const std::vector<AxisSet> axes = graph.value_axes();
  std::vector<char> follows, outermost;
  for (const Value& value : graph.values) {
    const bool own = value.follows();
    follows.push_back(own || std::ranges::any_of(value.operands(), [&](int id) { return follows[id]; }));
    outermost.push_back(!follows.back() && graph.loop_of(axes[outermost.size()]) < 0);
  }
  return outermost;
}

// The limit outside which a comparison is not `needed`, if its operand on this side is a position.
std::optional<Limit> limit_of(const TBGraph& graph, int axis, const Value& comparison, int side,
                              bool needed) {
  const Value& position = graph.values[comparison.args[side]];
  if (position.kind != ValueKind::position || position.dtype == DType::u64) return {};
  const Extent step = position.index[0].coefficient(axis);
  if (step <= 0) return {};
  const Interval rest = (position.index[0] - Index::axis(axis) * step).range(graph.extents());
  const bool last = (side == 0) == needed, strict = (comparison.op == Op::lt) == needed;
  const Extent offset = last ? -strict - rest.low : strict - rest.high + step - 1;
  return Limit{comparison.args[1 - side], offset, step, last};
}

// For `has_bit(word, position // run - 64 * n)`, where the position counts through all of the loop's axes.
std::optional<Limit> bitmap_of(const TBGraph& graph, const Loop& loop, const Value& test) {
  const Value& place = graph.values[test.args[1]];
  if (place.kind != ValueKind::position || place.dtype != DType::i64) return {};
  const Shape extents = graph.extents();
  Index position;
  Extent length = 1;
  for (int axis : loop.axes) {
    position = position * extents[axis] + Index::axis(axis);
    length *= extents[axis];
  }
  const Interval places = place.index[0].range(extents);
  const Extent bits = places.high - places.low + 1;
  if (places.low > 0 || places.low % Limit::kBits != 0) return {};
  const auto other = std::ranges::find_if(loop.limits, &Limit::is_bitmap);
  for (Extent run = ceil_div(length, bits); bits > 1 && (bits - 1) * run < length; ++run) {
    if (position.quotient(run).simplify(extents) + places.low != place.index[0].simplify(extents)) continue;
    if (other != loop.limits.end() && other->divisor != run) break;
    return Limit{.value = test.args[0], .offset = places.low * run, .divisor = run, .is_bitmap = true};
  }
  return {};
}

}  // namespace

void find_limits(TBGraph& graph) {
  static const Op has_bit = op_named("has_bit");
  std::vector<char> outermost;
  for (int id = 0; id < int(graph.values.size()); ++id) {
    const Value& value = graph.values[id];
    if (value.kind != ValueKind::map || (value.op != Op::lt && value.op != Op::le && value.op != has_bit))
      continue;
    if (is_float(graph.values[value.args[0]].dtype)) continue;
    if (outermost.empty()) outermost = outermost_values(graph);
    for (int number = 0; number < int(graph.loops.size()); ++number) {
      Loop& loop = graph.loops[number];
      const auto stores = [&](const Store& store) { return store.axes() & set_of(loop.axes); };
      if (std::ranges::any_of(graph.stores, stores)) continue;
      const auto add = [&](const std::optional<Limit>& limit, bool needed) {
        if (limit && outermost[limit->value] && adds_nothing(graph, number, id, !needed))
          loop.limits.push_back(*limit);
      };
      if (value.op == has_bit) {
        add(bitmap_of(graph, loop, value), false);
        continue;
      }
      for (int side : {0, 1}) {
        for (bool needed : {true, false}) add(limit_of(graph, loop.axes[0], value, side, needed), needed);
      }
    }
  }
}

bool is_usable(const TBGraph& graph, const Loop& loop, const Limit& limit, AxisSet axes,
               const TileConfig& config) {
  Extent held = 1, walked = 1;
  for (; axes; axes &= axes - 1) held *= config.tile[std::countr_zero(axes)];
  if (held > kWidestLimit || !limit.is_bitmap) return held <= kWidestLimit;
  for (int axis : loop.axes) {  // an iteration must be one run of positions
    const Extent extent = graph.axes[axis].extent, tile = config.tile[axis];
    if (axis != loop.axes[0] && (walked > 1 ? tile != extent : extent % tile != 0)) return false;
    walked *= tile;
  }
  return limit.divisor % walked == 0;
}

void drop_wide_limits(TBGraph& graph) {
  TileConfig config;
  std::ranges::transform(graph.axes, config.tile.begin(), &Axis::tile);
  for (Loop& loop : graph.loops) {
    std::erase_if(loop.limits, [&](const Limit& limit) {
      return !is_usable(graph, loop, limit, graph.value_axes()[limit.value], config);
    });
  }
}

}  // namespace pysuper
