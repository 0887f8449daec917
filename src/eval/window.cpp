#include "eval/window.h"

#include <algorithm>
#include <utility>

#include "ir/error.h"

namespace pysuper {
namespace {

constexpr size_t kShortRow = 32;  // elements

}  // namespace

Window::Window(const std::vector<Axis>& axes, const PositionSet& demanded)
    : axes_(axes), demanded_(demanded), origin_(axes.size()), positions_(axes.size()) {
  for (size_t axis = 0; axis < axes.size(); ++axis) move(axis, 0);
}

void Window::move(int axis, Extent tile) {
  origin_[axis] = tile * axes_[axis].tile;
  positions_[axis] = demanded_[axis].list({origin_[axis], origin_[axis] + axes_[axis].tile - 1});
}

size_t Window::size(AxisSet axes) const {
  size_t size = 1;
  for (; axes; axes &= axes - 1) size *= positions_[std::countr_zero(axes)].size();
  return size;
}

Words Window::evaluate(const Index& index) const {
  if (const int axis = index.plain_axis(); axis >= 0)
    return {positions_[axis].begin(), positions_[axis].end()};
  const std::vector<int> axes = members(index.axes());
  std::vector<size_t> counters(axes.size()), limits;
  for (int axis : axes) limits.push_back(positions_[axis].size());
  Words tile;
  tile.reserve(size(index.axes()));
  Extent point[kMaxAxes];
  do {
    for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = positions_[axes[i]][counters[i]];
    tile.push_back(index.evaluate(point));
  } while (advance(counters, limits));
  return tile;
}

// An axis with one position has no part in a layout.
Window::Order Window::order_of(std::initializer_list<AxisSet> groups) const {
  Order order;
  order.reserve(axes_.size());
  for (AxisSet axes : groups) {
    for (; axes; axes &= axes - 1) {
      if (const int axis = std::countr_zero(axes); positions_[axis].size() > 1) order.push_back(axis);
    }
  }
  return order;
}

void Window::copy(const Words& from, const Order& from_order, Words& to, const Order& to_order) const {
  size_t strides[kMaxAxes], stride = 1, total = 1;
  for (int axis : to_order) {
    strides[axis] = 0;
    total *= positions_[axis].size();
  }
  for (size_t i = from_order.size(); i-- > 0; stride *= positions_[from_order[i]].size()) {
    require(std::ranges::count(to_order, from_order[i]), "an operand has an axis that its user lacks");
    strides[from_order[i]] = stride;
  }
  to.resize(total);
  // A row spans several axes if they are short, as the taps of a window are.
  std::vector<size_t> places{0};
  int outer_axes = to_order.size();
  while (outer_axes > 0 && places.size() < kShortRow) {
    const int axis = to_order[--outer_axes];
    const size_t inner = places.size();
    places.resize(inner * positions_[axis].size());
    for (size_t i = inner; i < places.size(); ++i) places[i] = places[i - inner] + strides[axis];
  }
  const size_t length = places.size();
  std::vector<size_t> counters(outer_axes);
  size_t start = 0;
  for (Word* row = to.data(); row != to.data() + total; row += length) {
    const Word* const source = from.data() + start;
    for (size_t i = 0; i < length; ++i) row[i] = source[places[i]];
    for (int outer = outer_axes - 1; outer >= 0; --outer) {
      const int axis = to_order[outer];
      start += strides[axis];
      if (++counters[outer] < positions_[axis].size()) break;
      start -= strides[axis] * std::exchange(counters[outer], 0);
    }
  }
}

const Words& Window::arrange(const Words& tile, AxisSet axes, std::initializer_list<AxisSet> groups,
                             Words& spare) const {
  if (groups.size() == 1 && *groups.begin() == axes) return tile;
  const Order from = order_of({axes}), to = order_of(groups);
  if (from == to) return tile;
  copy(tile, from, spare, to);
  return spare;
}

Words Window::restore(const Words& arranged, std::initializer_list<AxisSet> groups) const {
  const Order from = order_of(groups);
  Order to = from;
  std::ranges::sort(to);
  Words tile;
  copy(arranged, from, tile, to);
  return tile;
}

Interval bounded_iterations(const TBGraph& program, const Loop& loop, const Shape& origin) {
  Extent iterations = 1;
  for (int axis : loop.axes) iterations *= program.axes[axis].tiles();
  Interval span{0, iterations - 1};
  const auto trip_of = [&](const Index& bound) {
    return floor_div(bound.evaluate(origin.data()), program.axes[loop.axes[0]].tile);
  };
  for (const Index& first : loop.first) span.low = std::max(span.low, trip_of(first));
  for (const Index& last : loop.last) span.high = std::min(span.high, trip_of(last));
  for (const Index& kept : loop.kept) {
    const Extent iteration = std::clamp<Extent>(trip_of(kept), 0, iterations - 1);
    span = {std::min(span.low, iteration), std::max(span.high, iteration)};
  }
  return span;
}

}  // namespace pysuper
