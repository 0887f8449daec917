#include "search/schedule/stream_k.h"

#include <algorithm>

#include "ir/error.h"
#include "search/cost/constants.h"

namespace pysuper {
namespace {

// What a value takes from the loop's earlier iterations, and from its current tiles, through any operators.
struct Dependence {
  bool on_running = false, on_previous = false, on_tiles = false;
};

std::vector<Dependence> dependences(const TBGraph& program, const Nest& nest, int loop) {
  std::vector<Dependence> all(program.values.size());
  for (size_t id = 0; id < all.size(); ++id) {
    const Value& value = program.values[id];
    if (value.follows() && program.loop_of(program.values[value.args[0]].over) == loop) {
      (value.kind == ValueKind::running ? all[id].on_running : all[id].on_previous) = true;
      continue;
    }
    all[id].on_tiles = value.kind != ValueKind::map && nest.scope[id] >= 0;
    for (int operand : value.operands()) {
      all[id].on_running |= all[operand].on_running;
      all[id].on_previous |= all[operand].on_previous;
      all[id].on_tiles |= all[operand].on_tiles;
    }
  }
  return all;
}

// Partial results merge as iterations do, unless an iteration needs more of the past than an extremum.
bool has_mergeable_results(const TBGraph& program, const Nest& nest, int loop) {
  const std::vector<Dependence> all = dependences(program, nest, loop);
  for (const Value& value : program.values) {
    if (value.follows() && program.loop_of(program.values[value.args[0]].over) == loop) {
      const Op op = program.values[value.args[0]].op;
      if (op != Op::max && op != Op::min) return false;
    }
    if (program.loop_of(value.over) != loop) continue;
    const auto is_unsafe = [&](int arg) {
      return all[arg].on_previous || (all[arg].on_running && value.rescale < 0);
    };
    const bool has_plain_factor =
        value.rescale < 0 || (all[value.rescale].on_previous && !all[value.rescale].on_tiles);
    if (size_of(value.dtype) != kWordBytes || std::ranges::any_of(value.args, is_unsafe) || !has_plain_factor)
      return false;
  }
  return true;
}

bool has_store(const std::vector<Statement>& body) {
  return std::ranges::any_of(body, [](const Statement& each) {
    return each.kind == Statement::Kind::store || has_store(each.body);
  });
}

std::array<Buffer, 2> needed_buffers(const TBGraph& program, size_t first) {
  const Extent tiles = program.blocks() - program.schedule.whole;
  const int loop = shareable_loop(program, nest_of(program));
  const Shape partials{tiles * program.schedule.parts * partial_layout(program, loop).words}, tickets{tiles};
  return {Buffer{text("partial", first), DType::f32, partials, row_major(partials)},
          Buffer{text("tickets", first + 1), DType::u64, tickets, row_major(tickets)}};
}

}  // namespace

int shareable_loop(const TBGraph& program, const Nest& nest) {
  const auto is_loop = [](const Statement& each) { return each.kind == Statement::Kind::loop; };
  if (std::ranges::count_if(nest.body, is_loop) != 1) return -1;
  const Statement& loop = *std::ranges::find_if(nest.body, is_loop);
  if (program.loops[loop.id].split_axis >= 0 || program.loops[loop.id].is_scan() || has_store(loop.body))
    return -1;
  // Only the last block runs what follows the loop, so a matrix product there rules out a producer warp. That
  // is worth it only where data makes some loops much longer than others.
  const std::vector<AxisSet> axes = program.value_axes();
  for (size_t id = 0; id < program.values.size() && program.loops[loop.id].limits.empty(); ++id) {
    const Value& value = program.values[id];
    if (value.kind != ValueKind::product || nest.scope[id] >= 0) continue;
    const AxisSet first = axes[value.args[0]], second = axes[value.args[1]];
    if (value.unit != Unit::scalar || (first & ~second && second & ~first)) return -1;
  }
  return has_mergeable_results(program, nest, loop.id) ? loop.id : -1;
}

Extent partial_words(Extent elements) {
  constexpr Extent kVectorWords = kVectorBytes / kWordBytes;
  return ceil_div(elements, kVectorWords) * kVectorWords;
}

PartialLayout partial_layout(const TBGraph& program, int loop) {
  const std::vector<AxisSet> axes = program.value_axes();
  PartialLayout layout;
  for (size_t id = 0; id < program.values.size(); ++id) {
    if (program.loop_of(program.values[id].over) != loop) continue;
    Extent elements = 1;
    for (int axis : members(axes[id])) elements *= program.axes[axis].tile;
    layout.starts[id] = layout.words;
    layout.words += partial_words(elements);
  }
  return layout;
}

void add_stream_k_buffers(TBGraph& program, std::vector<Buffer>& buffers) {
  if (program.schedule.parts == 1) return;
  program.schedule.partials = buffers.size();
  program.schedule.tickets = buffers.size() + 1;
  for (const Buffer& each : needed_buffers(program, buffers.size())) buffers.push_back(each);
}

bool has_stream_k_buffers(const TBGraph& program, const std::vector<Buffer>& buffers) {
  if (program.schedule.parts == 1) return true;
  const auto suffices = [&](int id, const Buffer& needed) {
    if (size_t(id) >= buffers.size() || program.loads(id)) return false;
    const Buffer& given = buffers[id];
    return given.dtype == needed.dtype && given.strides == needed.strides && given.shape >= needed.shape &&
           given.alignment >= kVectorBytes && !std::ranges::count(program.stores, id, &Store::buffer);
  };
  const auto [partials, tickets] = needed_buffers(program, 0);
  return suffices(program.schedule.partials, partials) && suffices(program.schedule.tickets, tickets);
}

}  // namespace pysuper
