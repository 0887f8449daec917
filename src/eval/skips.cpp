// Under `key <= query`, the block that holds queries 64..127 may skip keys from 128 on. This shows it by
// bounding the terms over that box, and by halving the box wherever the bounds are too loose to tell.
#include <algorithm>
#include <optional>

#include "eval/bounds.h"
#include "eval/coverage.h"
#include "eval/gaps.h"
#include "eval/plain.h"
#include "eval/window.h"
#include "ir/error.h"

namespace pysuper {
namespace {

constexpr int kMostBoxes = 1 << 20;

// The axes on which masks depend: those of positions, and of loads that may fall in padding.
AxisSet mask_axes(const TBGraph& program) {
  AxisSet axes = 0;
  for (const Value& value : program.values) {
    for (size_t dim = 0; dim < value.index.size(); ++dim) {
      const bool inside =
          value.kind == ValueKind::load &&
          value.index[dim].within(program.buffers[value.buffer].shape[dim], program.extents());
      if (!inside) axes |= value.index[dim].axes();
    }
  }
  return axes;
}

class SkipProof {
 public:
  SkipProof(const TBGraph& program, int loop)
      : program_(program), loop_(loop), mask_axes_(mask_axes(program)) {}

  std::string find_fault() {
    const Loop& loop = program_.loops[loop_];
    const std::vector<int> outer = members(loop.bounding_axes());
    std::vector<size_t> tiles(outer.size()), limits;
    for (int axis : outer) limits.push_back(program_.axes[axis].tiles());
    Shape origin(program_.axes.size());
    IntervalBox box = box_of(program_.extents());
    for (const Limit& limit : loop.limits) {
      if (limit.is_bitmap ? are_gaps_masked(limit) : is_masked(box, settled_beyond(limit))) continue;
      return text("the loop over ", program_.axes[loop.axes[0]].name, " skips what lies ",
                  limit.is_bitmap ? "in the gaps of v" : "beyond v", limit.value,
                  ", which is not shown to be masked");
    }
    do {
      for (size_t i = 0; i < outer.size(); ++i) {
        const Axis& axis = program_.axes[outer[i]];
        origin[outer[i]] = tiles[i] * axis.tile;
        box[outer[i]] = {origin[outer[i]], std::min(origin[outer[i]] + axis.tile, axis.extent) - 1};
      }
      const Axis& walked = program_.axes[loop.axes[0]];
      const Interval iterations = bounded_iterations(program_, loop, origin);
      const Interval before{0, std::min(iterations.low * walked.tile, walked.extent) - 1};
      const Interval after{std::max<Extent>((iterations.high + 1) * walked.tile, 0), walked.extent - 1};
      for (const Interval& skipped : {before, after}) {
        box[loop.axes[0]] = skipped;
        if (skipped.low > skipped.high) continue;
        if (const auto found = find_unmasked(box)) return describe(*found);
      }
    } while (advance(tiles, limits));
    return {};
  }

 private:
  // The comparisons of a position with the limit's value, where they come out one way all beyond the limit.
  // Past a last position, `divisor * p > value + offset`; before a first, `divisor * (p + 1) <= value +
  // offset`.
  std::map<int, bool> settled_beyond(const Limit& limit) const {
    const Index scaled = Index::axis(program_.loops[loop_].axes[0]) * limit.divisor;
    std::map<int, bool> settled;
    for (size_t id = 0; id < program_.values.size(); ++id) {
      const Value& value = program_.values[id];
      if (value.kind != ValueKind::map || (value.op != Op::lt && value.op != Op::le)) continue;
      const bool is_left = value.args[1] == limit.value;  // the position is
      const Value& position = program_.values[value.args[!is_left]];
      if (value.args[is_left] != limit.value || position.kind != ValueKind::position) continue;
      const Interval all = position.index[0].range(program_.extents());
      if (wrap(all.low, position.dtype) != all.low || wrap(all.high, position.dtype) != all.high) continue;
      const Interval rest = (position.index[0] - scaled).range(program_.extents());
      // How far the position is at least above the value, or at least below it.
      const Extent gap = limit.last ? rest.low + limit.offset + 1 : limit.divisor - limit.offset - rest.high;
      const bool holds = is_left != limit.last;
      if (gap >= (holds == (value.op == Op::lt))) settled[id] = holds;
    }
    return settled;
  }

  // Whatever the other bits are, each one's iterations must be masked where it is set.
  bool are_gaps_masked(const Limit& bitmap) const {
    static const Op has_bit = op_named("has_bit");
    for (int place = 0; place < Limit::kBits; ++place) {
      const auto box = box_around(iterations_of_bit(program_, program_.loops[loop_], bitmap, place));
      if (!box) continue;
      const std::vector<Bounds> values = bounds_of(program_, *box);
      std::map<int, bool> settled;
      for (size_t id = 0; id < program_.values.size(); ++id) {
        const Value& value = program_.values[id];
        if (value.kind != ValueKind::map || value.op != has_bit || value.args[0] != bitmap.value) continue;
        if (values[value.args[1]].is(place)) settled[id] = true;
      }
      if (!is_masked(*box, settled)) return false;
    }
    return true;
  }

  // It holds every position of these iterations, if the loop has any of them.
  std::optional<IntervalBox> box_around(Interval iterations) const {
    const std::vector<int>& walked = program_.loops[loop_].axes;
    Extent inner = 1;
    for (int axis : walked) inner *= program_.axes[axis].tiles();
    Extent low = std::max<Extent>(iterations.low, 0), high = std::min(iterations.high, inner - 1);
    if (low > high) return {};
    IntervalBox box = box_of(program_.extents());
    for (int id : walked) {
      const Axis& axis = program_.axes[id];
      inner /= axis.tiles();
      box[id] = {low / inner * axis.tile, std::min((high / inner + 1) * axis.tile, axis.extent) - 1};
      if (low / inner != high / inner) break;
      low %= inner;
      high %= inner;
    }
    return box;
  }

  bool is_masked(const IntervalBox& box, const std::map<int, bool>& settled = {}) const {
    const std::vector<Bounds> values = bounds_of(program_, box, settled);
    return std::ranges::all_of(program_.values, [&](const Value& value) {
      if (program_.loop_of(value.over) != loop_) return true;
      const Word identity = word_of(identity_of(value.op, value.dtype), value.dtype);
      return term_bounds(value, values).is(to_real(identity, value.dtype));
    });
  }

  std::optional<IntervalBox> find_unmasked(const IntervalBox& box) {
    if (is_masked(box)) return std::nullopt;
    IntervalBox lower, upper;
    if (++boxes_ > kMostBoxes || halve(box, mask_axes_, lower, upper) < 0) return box;
    const auto found = find_unmasked(lower);
    return found ? found : find_unmasked(upper);
  }

  std::string describe(const IntervalBox& box) const {
    const int walked = program_.loops[loop_].axes[0];
    std::string where;
    for (int axis : members(mask_axes_ | bit(walked))) {
      where += text(where.empty() ? "" : ", ", program_.axes[axis].name, " = ", box[axis].low);
    }
    return text("the loop over ", program_.axes[walked].name, " skips ", where,
                ", which is not shown to be masked");
  }

  const TBGraph& program_;
  int loop_;
  AxisSet mask_axes_;
  int boxes_ = 0;
};

}  // namespace

std::string find_skip_fault(const TBGraph& program) {
  for (size_t loop = 0; loop < program.loops.size(); ++loop) {
    if (std::string fault = SkipProof(program, loop).find_fault(); !fault.empty()) return fault;
  }
  return {};
}

}  // namespace pysuper
