#include "ir/threadblock_graph.h"

#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "ir/limits.h"
#include "ir/names.h"

namespace pysuper {
namespace {

constexpr const char* kValueKindNames[] = {"load",    "constant", "position", "test",     "map",
                                           "reduce",  "product",  "running",  "previous", "sort",
                                           "argsort", "window",   "state",    "last"};
constexpr const char* kScheduleNames[] = {"plain", "persistent", "clustered"};

size_t arity(const Value& value) {
  switch (value.kind) {
    case ValueKind::load: return value.gathered.size();
    case ValueKind::map: return op_info(value.op).arity;
    case ValueKind::product: return 2;
    case ValueKind::reduce:
    case ValueKind::sort:
    case ValueKind::argsort:
    case ValueKind::window:
    case ValueKind::state:
    case ValueKind::last:
    case ValueKind::running:
    case ValueKind::previous: return 1;
    default: return 0;
  }
}

void check_known(const TBGraph& graph, AxisSet axes) {
  require(size_t(std::bit_width(axes)) <= graph.axes.size(), "there is no axis ", std::bit_width(axes) - 1);
}

void check_indices(const TBGraph& graph, const std::vector<Index>& indices) {
  check_known(graph, axes_of(indices));
  const Shape extents = indices.empty() ? Shape{} : graph.extents();
  for (const Index& index : indices) {
    check_terms(index);
    check_reach(index, extents);
  }
}

void check_access(const TBGraph& graph, int buffer, const std::vector<Index>& index) {
  require(buffer >= 0 && buffer < int(graph.buffers.size()), "there is no buffer ", buffer);
  const Buffer& accessed = graph.buffers[buffer];
  check_layout(accessed);
  require(index.size() == accessed.shape.size(), accessed.name, " has shape ", accessed.shape, " but ",
          index.size(), " indices");
  check_indices(graph, index);
}

void check_roles(const TBGraph& graph) {
  require(graph.axes.size() <= kMaxAxes, "a block program has over ", kMaxAxes, " axes");
  std::vector<int> tiled = graph.grid;
  for (const Loop& loop : graph.loops) tiled.insert(tiled.end(), loop.axes.begin(), loop.axes.end());
  check_known(graph, set_of(tiled));
  Extent warps = 1;
  Shape blocks;
  for (int id = 0; id < int(graph.axes.size()); ++id) {
    const Axis& axis = graph.axes[id];
    require(axis.extent > 0 && axis.tile > 0 && axis.warps > 0 && axis.tile % axis.warps == 0, "axis ",
            axis.name, " has extent ", axis.extent, ", tile ", axis.tile, " and ", axis.warps, " warps");
    check_shape({std::max(axis.extent, axis.tile)});
    if (std::ranges::count(graph.grid, id)) blocks.push_back(axis.tiles());
    const auto roles = std::ranges::count(tiled, id);
    require(roles <= 1, "axis ", axis.name, " has two roles");
    require(roles || axis.tiles() == 1, "axis ", axis.name, " is whole, but its tile does not cover it");
    warps = times(warps, axis.warps);
  }
  element_count(blocks);
  require(graph.warps > 0 && graph.warps <= 32 && graph.warps % warps == 0, "a block of ", graph.warps,
          " warps cannot give its axes ", warps);
  require(graph.stages > 0, "a pipeline needs at least one stage");
  require(graph.cluster > 0, "a cluster needs at least one block");
  const bool is_persistent = graph.schedule.kind == TileSchedule::Kind::persistent;
  require(is_persistent ? graph.schedule.blocks > 0 : graph.schedule.blocks == 0, "a ",
          schedule_name(graph.schedule.kind), " schedule cannot have ", graph.schedule.blocks, " blocks");
  require(graph.schedule.group > 0 ? std::ranges::count(graph.grid, graph.schedule.row_axis) > 0
                                   : graph.schedule.group == 0 && graph.schedule.row_axis == -1,
          "a grouped schedule needs a grid axis for its rows, and at least one column");
  const TileSchedule& schedule = graph.schedule;
  require(schedule.kind != TileSchedule::Kind::clustered || (graph.cluster > 1 && schedule.parts == 1),
          "a clustered schedule needs a cluster of several blocks, and no stream-K");
  const auto is_buffer = [&](int id) { return size_t(id) < graph.buffers.size(); };
  require(schedule.parts == 1
              ? schedule.whole == 0 && schedule.partials == -1 && schedule.tickets == -1
              : schedule.parts > 1 && schedule.whole >= 0 && schedule.whole < graph.blocks() &&
                    is_buffer(schedule.partials) && is_buffer(schedule.tickets),
          "stream-K needs a tile to share, several parts, and buffers for its partial results and tickets");
  for (const Loop& loop : graph.loops) {
    require(!loop.axes.empty(), "a loop has no axis");
    require(loop.axes.size() == 1 || (loop.first.empty() && loop.last.empty()),
            "a bounded loop has one axis");
    for (const auto* bounds : {&loop.first, &loop.last, &loop.kept}) check_indices(graph, *bounds);
    for (const Limit& limit : loop.limits) {
      require(size_t(limit.value) < graph.values.size() && limit.divisor > 0, "a loop's limit has no value");
      const DType dtype = graph.values[limit.value].dtype;
      require(limit.is_bitmap ? dtype == DType::i64 : !is_float(dtype) && dtype != DType::u64,
              "a loop's limit cannot be ", dtype_name(dtype));
    }
    require(loop.split_axis < 0 ||
                (std::ranges::count(graph.grid, loop.split_axis) && graph.axes[loop.split_axis].tile == 1),
            "the part of a loop must be a grid axis with tile 1");
  }
}

void check_window(const TBGraph& graph, int id) {
  const Value& value = graph.values[id];
  const std::vector<int> over = members(value.over);
  const ValueKind source = graph.values[value.args[0]].kind;
  const bool is_of_state = source == ValueKind::state || source == ValueKind::last;
  require(!over.empty() && value.index.size() == over.size() &&
              (is_of_state || !(axes_of(value.index) & value.over)),
          "value ", id, " needs a position on each axis of its window");
  require((is_of_state || !(value.over & set_of(graph.grid))) && graph.loop_of(value.over) < 0, "value ", id,
          " must be a window of whole axes");
  require(value.dtype == graph.values[value.args[0]].dtype, "value ", id, " must have its operand's dtype");
  if (is_of_state) return;
  for (size_t i = 0; i < over.size(); ++i) {
    require(value.index[i].within(graph.axes[over[i]].extent, graph.extents()), "the window of value ", id,
            " leaves axis ", graph.axes[over[i]].name);
  }
}

void check_state(const TBGraph& graph, int id) {
  const Value& value = graph.values[id];
  const int loop = graph.loop_of(axes_of(value.index));
  require(loop >= 0 && std::ranges::count(graph.loops[loop].carries, id, &Carry::state) == 1, "value ", id,
          " is a state, so its loop must carry it once");
  require(graph.loop_of(axes_of(value.index) & ~set_of(graph.loops[loop].axes)) < 0 &&
              std::ranges::all_of(value.index, [](const Index& each) { return each.plain_axis() >= 0; }),
          "value ", id, " must list the axis of its steps, and axes that are whole or on the grid");
}

void check_scan(const TBGraph& graph, const Loop& loop, const std::vector<AxisSet>& value_axes) {
  require(loop.steps == 1 || (loop.steps > 1 && loop.is_scan()), "a loop cannot take ", loop.steps,
          " steps to a tile");
  if (!loop.is_scan()) return;
  require(loop.axes.size() == 1 && graph.axes[loop.axes[0]].tile == 1 && loop.first.empty() &&
              loop.last.empty() && loop.kept.empty() && loop.limits.empty() && loop.split_axis < 0,
          "a scan takes every step of one axis, one at a time");
  require(graph.schedule.parts == 1 && graph.schedule.kind != TileSchedule::Kind::clustered,
          "blocks cannot share the steps of a scan");
  for (const auto [state, next] : loop.carries) {
    require(size_t(state) < graph.values.size() && size_t(next) < graph.values.size() &&
                graph.values[state].kind == ValueKind::state && value_axes[state] & bit(loop.axes[0]),
            "a scan must carry its own states");
    const Value& own = graph.values[state];
    const AxisSet axes = axes_of(own.index);
    require(!(value_axes[next] & ~axes) && !(value_axes[own.args[0]] & ~(axes & ~bit(loop.axes[0]))) &&
                graph.values[next].dtype == own.dtype && graph.values[own.args[0]].dtype == own.dtype,
            "the first and next values of state ", state, " must have its dtype, and no other axes");
  }
}

// The blocks that read one another's states are neighbours, and a cluster.
void check_exchange(const TBGraph& graph) {
  AxisSet rest = graph.exchanged_axes();
  if (!rest) return;
  Extent blocks = 1;
  for (auto axis = graph.grid.rbegin(); rest & bit(*axis); ++axis) {
    blocks *= graph.axes[*axis].tiles();
    if (!(rest &= ~bit(*axis))) break;
  }
  require(!rest && blocks == graph.cluster && graph.schedule == TileSchedule{},
          "the blocks that share a state must be the last of the grid, and form one cluster");
}

void check_value(const TBGraph& graph, int id) {
  const Value& value = graph.values[id];
  require(value.args.size() == arity(value), "value ", id, " needs ", arity(value), " operands");
  for (int operand : value.operands()) {
    require(operand >= 0 && operand < id, "value ", id, " uses ", operand, ", which is not before it");
  }
  require(!is_float(value.dtype) || value.dtype == DType::f32, "value ", id, " is ", dtype_name(value.dtype),
          "; floats in a block are float32");
  check_known(graph, value.over);
  check_indices(graph, value.index);
  if (value.kind == ValueKind::load) {
    check_access(graph, value.buffer, value.index);
    for (int dim : value.gathered)
      require(size_t(dim) < value.index.size(), "value ", id, " gathers no dimension");
  } else if (value.kind == ValueKind::position || value.kind == ValueKind::test) {
    require(value.index.size() == 1, "value ", id, " needs one index");
  } else if (value.kind == ValueKind::running || value.kind == ValueKind::previous) {
    require(graph.loop_of(graph.values[value.args[0]].over) >= 0, "value ", id,
            " follows no reduction in a loop");
  } else if (value.sorts()) {
    require(value.index.size() == 1 && !(value.index[0].axes() & value.over), "value ", id,
            " needs one rank");
    require(std::has_single_bit(value.over) && !(value.over & set_of(graph.grid)) &&
                graph.loop_of(value.over) < 0,
            "value ", id, " must sort one whole axis");
    const DType dtype = value.kind == ValueKind::sort ? graph.values[value.args[0]].dtype : DType::i32;
    require(value.dtype == dtype, "value ", id, " must be ", dtype_name(dtype));
  } else if (value.kind == ValueKind::window) {
    check_window(graph, id);
  } else if (value.kind == ValueKind::state) {
    check_state(graph, id);
  } else if (value.kind == ValueKind::last) {
    const Value& state = graph.values[value.args[0]];
    require(state.kind == ValueKind::state && value.dtype == state.dtype &&
                value.over == set_of(graph.loops[graph.loop_of(axes_of(state.index))].axes),
            "value ", id, " must be the last of a state, over its steps");
  } else if (value.reduces()) {
    require(is_reduction(value.op), op_info(value.op).name, " is not a reduction");
    const int loop = graph.loop_of(value.over);
    const AxisSet walked = loop < 0 ? 0 : set_of(graph.loops[loop].axes);
    require(!(value.over & set_of(graph.grid)), "value ", id, " reduces a grid axis");
    require(!(walked & ~value.over) && graph.loop_of(value.over & ~walked) < 0, "value ", id,
            " must reduce all the axes of one loop");
    require(value.rescale < 0 || (loop >= 0 && value.op == Op::add), "only a sum in a loop can be rescaled");
  }
}

void check_store(const TBGraph& graph, const Store& store, const std::vector<AxisSet>& value_axes) {
  check_access(graph, store.buffer, store.index);
  check_known(graph, store.over);
  const Buffer& buffer = graph.buffers[store.buffer];
  for (int operand : store.operands()) {
    require(size_t(operand) < graph.values.size(), "the store to ", buffer.name, " has no value");
    require(!(value_axes[operand] & ~store.axes()), "the store to ", buffer.name,
            " lacks an axis of its value");
  }
  require(store.args.size() == store.scattered.size(), "the store to ", buffer.name,
          " needs a place for each scattered dimension");
  for (size_t i = 0; i < store.args.size(); ++i) {
    require(size_t(store.scattered[i]) < store.index.size() && !is_float(graph.values[store.args[i]].dtype),
            "the store to ", buffer.name, " must scatter a dimension by an integer");
  }
  for (const Edge& edge : store.edges) check_indices(graph, {edge.position});
  if (store.combine) check_combiner(*store.combine, buffer.dtype);
}

}  // namespace

std::string value_kind_name(ValueKind kind) { return kValueKindNames[static_cast<int>(kind)]; }
ValueKind value_kind_named(const std::string& name) {
  return named<ValueKind>(kValueKindNames, name, "value");
}
std::string schedule_name(TileSchedule::Kind kind) { return kScheduleNames[static_cast<int>(kind)]; }
TileSchedule::Kind schedule_named(const std::string& name) {
  return named<TileSchedule::Kind>(kScheduleNames, name, "schedule");
}

AxisSet axes_of(const std::vector<Index>& index) {
  AxisSet axes = 0;
  for (const Index& each : index) axes |= each.axes();
  return axes;
}

AxisSet Loop::bounding_axes() const { return axes_of(first) | axes_of(last) | axes_of(kept); }

std::vector<int> Value::operands() const {
  std::vector<int> all = args;
  if (rescale >= 0) all.push_back(rescale);
  return all;
}

AxisSet Store::axes() const { return axes_of(index) | over; }

std::vector<int> Store::operands() const {
  std::vector<int> all{value};
  all.insert(all.end(), args.begin(), args.end());
  return all;
}

Store Store::substituted(const std::vector<Index>& replacements, const Shape& extents) const {
  Store store = *this;
  for (Index& each : store.index) each = each.substitute(replacements).simplify(extents);
  for (Edge& edge : store.edges) edge.position = edge.position.substitute(replacements).simplify(extents);
  store.over = 0;
  for (int axis : members(axes())) store.over |= replacements[axis].axes() & ~axes_of(store.index);
  return store;
}

Extent TBGraph::columns() const {
  Extent count = 1;
  for (auto at = grid.rbegin(); at != grid.rend() && *at != schedule.row_axis; ++at)
    count *= axes[*at].tiles();
  return count;
}

Extent TBGraph::tile_of(Extent block) const {
  if (!schedule.group) return block;
  const Extent rows = axes[schedule.row_axis].tiles(), all = columns();
  const Extent within = block % (rows * all), first = within / rows / schedule.group * schedule.group;
  const Extent place = within - first * rows, width = std::min<Extent>(schedule.group, all - first);
  return block - within + place / width * all + first + place % width;
}

bool TBGraph::loads(int buffer) const {
  return std::ranges::any_of(
      values, [&](const Value& value) { return value.kind == ValueKind::load && value.buffer == buffer; });
}

bool TBGraph::is_decided() const {
  const auto is_open = [](const Value& value) {
    return (value.kind == ValueKind::load && value.copy.method == CopyMethod::undecided) ||
           (value.kind == ValueKind::product && value.multiply.instruction == Mma::undecided);
  };
  const auto is_open_store = [](const Store& store) { return store.copy.method == CopyMethod::undecided; };
  return std::ranges::none_of(values, is_open) && std::ranges::none_of(stores, is_open_store);
}

Shape TBGraph::extents() const {
  Shape all;
  for (const Axis& axis : axes) all.push_back(axis.extent);
  return all;
}

Extent TBGraph::blocks() const {
  Extent count = 1;
  for (int axis : grid) count *= axes[axis].tiles();
  return count;
}

Extent TBGraph::work_items() const {
  if (schedule.kind == TileSchedule::Kind::clustered) return times(blocks(), cluster);
  return schedule.whole + times(blocks() - schedule.whole, schedule.parts);
}

int TBGraph::loop_of(AxisSet wanted) const {
  for (size_t loop = 0; loop < loops.size(); ++loop) {
    for (int axis : loops[loop].axes) {
      if (wanted & bit(axis)) return loop;
    }
  }
  return -1;
}

AxisSet TBGraph::exchanged_axes() const {
  AxisSet all = 0;
  for (const Value& value : values) all |= value.kind == ValueKind::window ? value.over : 0;
  return all & set_of(grid);
}

std::vector<AxisSet> TBGraph::value_axes() const {
  std::vector<AxisSet> all;
  for (const Value& value : values) {
    AxisSet own = 0;
    for (int operand : value.operands()) own |= all[operand];
    const int loop = loop_of(value.over);
    if (loop >= 0 && loops[loop].split_axis >= 0) own |= bit(loops[loop].split_axis);
    all.push_back((own & ~value.over) | axes_of(value.index));
  }
  return all;
}

void TBGraph::validate() const {
  require(values.size() <= kMaxValues, "a block program has ", values.size(), " values, over the limit of ",
          kMaxValues, "; divide it among several kernels");
  check_roles(*this);
  for (size_t id = 0; id < values.size(); ++id) check_value(*this, id);
  const std::vector<AxisSet> all = value_axes();
  for (size_t id = 0; id < values.size(); ++id) {
    AxisSet missing = values[id].over;
    for (int arg : values[id].args) missing &= ~all[arg];
    require(!missing, "value ", id, " reduces an axis that its operands lack");
  }
  for (const Store& store : stores) check_store(*this, store, all);
  for (const Loop& loop : loops) check_scan(*this, loop, all);
  check_exchange(*this);
}

}  // namespace pysuper
