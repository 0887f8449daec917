#include "eval/demand.h"

#include <algorithm>
#include <ranges>

#include "eval/symbolic.h"
#include "ir/error.h"

namespace pysuper {
namespace {

constexpr double kLargestTile = 1 << 14;  // elements, where the interpreter chooses
constexpr double kElementWork = 8, kProductWork = 1.5, kSortWork = 80, kTileWork = 600;
constexpr double kLoggingWork = 200;  // for each write into a log, which is sorted
constexpr int kMostSweeps = 6;        // through a scan, after which an axis that still grows is taken whole

// What is known of something of this dtype that depends on an input.
Knowledge of_data(DType dtype, Domain domain) {
  const bool plain = domain == Domain::plain || (domain == Domain::mixed && !is_float(dtype));
  return plain ? Knowledge::drawn : Knowledge::unknown;
}

// Returns whether a state turned out to depend on an input, through its next value.
bool carry_knowledge(const TBGraph& program, std::vector<ValueDemand>& values) {
  bool changed = false;
  for (const Loop& loop : program.loops) {
    for (const auto [state, next] : loop.carries) {
      changed |= values[state].knowledge < values[next].knowledge;
      values[state].knowledge = std::max(values[state].knowledge, values[next].knowledge);
    }
  }
  return changed;
}

void find_knowledge(const Pipeline& pipeline, Domain domain, Demand& demand) {
  const auto depend = [&](ValueDemand& on_data, DType dtype) { on_data.knowledge = of_data(dtype, domain); };
  for (int input : pipeline.inputs) depend(demand.buffers[input], pipeline.buffers[input].dtype);
  for (const TBGraph& program : pipeline.programs) {
    auto& values = demand.programs.emplace_back().values;
    values.resize(program.values.size());
    do {
      for (size_t id = 0; id < values.size(); ++id) {
        const Value& value = program.values[id];
        bool fixed =
            value.kind != ValueKind::load || demand.buffers[value.buffer].knowledge == Knowledge::fixed;
        for (int operand : value.operands()) fixed &= values[operand].knowledge == Knowledge::fixed;
        ValueDemand& own = values[id];
        if (!fixed) depend(own, value.dtype);
        const bool exact = !is_float(value.dtype) || value.kind == ValueKind::constant ||
                           value.kind == ValueKind::position || value.sorts() ||
                           (value.kind == ValueKind::map && is_exact_on_reals(operation_of(program, value)));
        own.embedded = own.known() && exact;
      }
    } while (carry_knowledge(program, values));
    for (const Store& store : program.stores) {
      if (values[store.value].knowledge == Knowledge::fixed) continue;
      depend(demand.buffers[store.buffer], pipeline.buffers[store.buffer].dtype);
    }
  }
}

// For each program, the positions of each axis that a reduction takes. They follow from the sampled positions
// of the inputs, through the loads and stores, so that two forms of one sum take the same terms.
std::vector<PositionSet> reduced_positions(const Pipeline& pipeline) {
  std::map<int, PositionSet> sampled = pipeline.sampled;
  std::vector<PositionSet> found;
  for (const TBGraph& program : pipeline.programs) {
    const Shape extents = program.extents();
    PositionSet& axes = found.emplace_back(extents.size());
    for (const Value& load : program.values) {
      PositionSet own(extents.size());
      if (!sampled.contains(load.buffer) || !load.gathered.empty()) continue;
      add_preimage(load.index, sampled[load.buffer], extents, own);
      for (size_t axis = 0; axis < extents.size(); ++axis) {
        if (own[axis].size() < extents[axis]) axes[axis].include(own[axis]);
      }
    }
    AxisSet thinned = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      thinned |= axes[axis].size() ? bit(axis) : 0;
      if (!axes[axis].size()) axes[axis] = Positions::all(extents[axis]);
    }
    for (const Store& store : program.stores) {
      if (!(axes_of(store.index) & thinned) || pipeline.is_given(store.buffer)) continue;
      PositionSet& region = sampled[store.buffer] = {};
      for (size_t dim = 0; dim < store.index.size(); ++dim)
        region.push_back(image(store.index[dim], axes, pipeline.buffers[store.buffer].shape[dim]));
    }
  }
  return found;
}

void want(BufferDemand& buffer, const PositionSet& region, PlaneSet planes) {
  if (std::ranges::any_of(region, [](const Positions& each) { return each.size() == 0; })) return;
  buffer.region.resize(region.size());
  for (size_t dim = 0; dim < region.size(); ++dim) buffer.region[dim].include(region[dim]);
  buffer.planes |= planes;
}

// Data may send a value anywhere along a scattered dimension.
bool add_points(const Store& store, PositionSet wanted, ProgramDemand& demand) {
  std::vector<Index> index = store.index;
  for (int dim : store.scattered) {
    index[dim] = Index();
    wanted[dim] = Positions::all(1);
  }
  if (!add_preimage(index, wanted, demand.program.extents(), demand.axes)) return false;
  for (int axis : members(free_axes(store))) demand.axes[axis].include(demand.terms[axis]);
  return true;
}

// Keeps the stores that write something wanted, and finds the positions at which they do.
void choose_stores(const std::vector<BufferDemand>& buffers, ProgramDemand& demand) {
  TBGraph& program = demand.program;
  demand.axes.resize(program.axes.size());
  std::erase_if(program.stores, [&](const Store& store) {
    const BufferDemand& buffer = buffers[store.buffer];
    return buffer.planes.none() || !add_points(store, buffer.region, demand);
  });
  for (const Store& store : program.stores) {
    demand.values[store.value].planes |= buffers[store.buffer].planes;
    for (int arg : store.args) {
      require(demand.values[arg].known(), "the interpreter cannot scatter by an unknown index");
      demand.values[arg].planes.set(kPlain);
    }
    const AxisSet splits = splits_around(program, store);
    for (int axis : members(set_of(program.grid) & ~store.axes()))
      demand.axes[axis].include(Positions::all(splits & bit(axis) ? program.axes[axis].extent : 1));
  }
}

void want_some_position(AxisSet axes, ProgramDemand& demand) {
  for (int axis : members(axes)) {
    if (demand.axes[axis].size() == 0) demand.axes[axis] = Positions::all(1);
  }
}

AxisSet all_axes(const TBGraph& program) {
  return program.axes.empty() ? 0 : ~AxisSet{0} >> (kMaxAxes - program.axes.size());
}

bool has_scan(const TBGraph& program) { return std::ranges::any_of(program.loops, &Loop::is_scan); }

void keep_to_block(Extent block, ProgramDemand& demand) {
  block = demand.program.tile_of(block);
  for (int id : demand.program.grid | std::views::reverse) {
    const Axis& axis = demand.program.axes[id];
    const Extent number = block % axis.tiles();
    const Extent first = (axis.reversed ? axis.tiles() - 1 - number : number) * axis.tile;
    demand.axes[id] = Positions({{first, std::min(first + axis.tile, axis.extent) - 1}});
    block /= axis.tiles();
  }
}

PlaneSet computed_planes(const ValueDemand& value) {
  return value.embedded && value.planes.any() ? PlaneSet().set(kPlain) : value.planes;
}

// The values that decide its own axes come later in the program, so those positions are known by now.
void want_window(const Value& window, ProgramDemand& demand) {
  const std::vector<int> over = members(window.over);
  for (size_t i = 0; i < over.size(); ++i)
    demand.axes[over[i]].include(image(window.index[i], demand.axes, demand.program.axes[over[i]].extent));
}

std::vector<Interval> skipped_positions(const Pipeline& pipeline, int number) {
  const std::vector<Axis>& axes = pipeline.programs[number].axes;
  std::vector<Interval> positions(axes.size(), Interval{0, -1});
  for (const auto& [place, steps] : pipeline.skipped_steps) {
    if (place.first != number) continue;
    const Extent last = axes[place.second].extent - 1;
    positions[place.second] =
        axes[place.second].reversed ? Interval{last - steps.high, last - steps.low} : steps;
  }
  return positions;
}

void want_unless_skipped(int axis, Interval span, ProgramDemand& demand) {
  const Interval skipped = demand.skipped_steps[axis];
  for (const Interval part : {Interval{span.low, std::min(span.high, skipped.low - 1)},
                              Interval{std::max(span.low, skipped.high + 1), span.high}}) {
    if (part.low <= part.high) demand.axes[axis].include(Positions({part}));
  }
}

// A step needs all the steps before it, and the next value in every plane of the state.
void want_earlier_steps(int state, ProgramDemand& demand) {
  const Loop& loop = demand.program.loops[demand.nest.scope[state]];
  const Axis& axis = demand.program.axes[loop.axes[0]];
  const Positions& steps = demand.axes[loop.axes[0]];
  const Interval earlier = axis.reversed ? Interval{steps.runs().front().low, axis.extent - 1}
                                         : Interval{0, steps.runs().back().high};
  want_unless_skipped(loop.axes[0], earlier, demand);
  demand.values[std::ranges::find(loop.carries, state, &Carry::state)->next].planes |=
      computed_planes(demand.values[state]);
}

void find_planes(ProgramDemand& demand) {
  for (const Loop& loop : demand.program.loops) {
    for (const Limit& limit : loop.limits) demand.values[limit.value].planes.set(kPlain);
  }
  for (int id = demand.values.size(); id-- > 0;) {
    const Value& value = demand.program.values[id];
    const PlaneSet planes = computed_planes(demand.values[id]);
    demand.values[id].planes |= planes;
    for (int plane = 0; plane < kPlanes; ++plane) {
      if (!planes[plane]) continue;
      for (int operand : value.operands()) {
        ValueDemand& wanted = demand.values[operand];
        if (value.kind == ValueKind::load) {
          wanted.planes.set(wanted.known() ? kPlain : 0);
          continue;
        }
        wanted.planes.set(operand_plane(demand, id, plane));
        if (reads_plain(demand, id, operand)) wanted.planes.set(kPlain);
      }
    }
    if (planes.none()) continue;
    want_some_position(demand.value_axes[id], demand);
    if (value.kind == ValueKind::state) want_earlier_steps(id, demand);
    if (value.kind == ValueKind::window) {
      want_window(value, demand);
      continue;
    }
    for (int axis : members(value.over)) {
      value.reduces() ? demand.axes[axis].include(demand.terms[axis])
                      : want_unless_skipped(axis, {0, demand.program.axes[axis].extent - 1}, demand);
    }
  }
}

// What a state needs of its next value comes later in the program, so this sweeps until nothing is added.
void find_planes_of_scan(ProgramDemand& demand) {
  for (int sweep = 1;; ++sweep) {
    const PositionSet axes = demand.axes;
    const std::vector<ValueDemand> values = demand.values;
    find_planes(demand);
    bool grew = !std::ranges::equal(values, demand.values, {}, &ValueDemand::planes, &ValueDemand::planes);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].size() == demand.axes[axis].size()) continue;
      if (sweep >= kMostSweeps) demand.axes[axis] = Positions::all(demand.program.axes[axis].extent);
      grew = true;
    }
    if (!grew) return;
  }
}

// The blocks of a cluster that share a state take their steps together, as one block would.
void join_cluster(ProgramDemand& demand) {
  for (int axis : members(demand.program.exchanged_axes())) {
    demand.program.axes[axis].tile = demand.program.axes[axis].extent;
    demand.terms[axis] = demand.axes[axis];
  }
}

void want_loads(const Pipeline& pipeline, int number, Demand& demand) {
  const ProgramDemand& own = demand.programs[number];
  for (size_t id = 0; id < own.values.size(); ++id) {
    const Value& load = own.program.values[id];
    PlaneSet planes = computed_planes(own.values[id]);
    if (load.kind != ValueKind::load || planes.none() || pipeline.is_given(load.buffer)) continue;
    const Shape& shape = pipeline.buffers[load.buffer].shape;
    PositionSet region;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const bool gathered = std::ranges::count(load.gathered, dim);
      region.push_back(gathered ? Positions::all(shape[dim]) : image(load.index[dim], own.axes, shape[dim]));
    }
    BufferDemand& buffer = demand.buffers[load.buffer];
    want(buffer, region, planes);
    buffer.last_reader = std::max(buffer.last_reader, number);
  }
}

// The axes along which a value is laid out while it is computed.
AxisSet spread_of(const ProgramDemand& demand, int id) {
  const Value& value = demand.program.values[id];
  return demand.value_axes[id] | (value.kind == ValueKind::reduce ? value.over : 0);
}

void choose_tiles(ProgramDemand& demand) {
  auto& axes = demand.program.axes;
  AxisSet sorted = 0;  // a sort needs its whole axis, and is done again for each tile of its ranks
  for (const Value& value : demand.program.values)
    sorted |= value.sorts() || value.kind == ValueKind::window ? value.over | axes_of(value.index) : 0;
  const auto length = [&](int axis) { return std::min(demand.axes[axis].size(), axes[axis].tile); };
  const auto shrink = [&](AxisSet spread) {
    for (const std::vector<int> own = members(spread & ~sorted); !own.empty();) {
      double size = 1;
      for (int axis : members(spread)) size *= length(axis);
      const int longest = *std::ranges::max_element(own, {}, length);
      if (size <= kLargestTile || length(longest) == 1) return;
      axes[longest].tile = ceil_div(length(longest), 2);
    }
  };
  shrink(set_of(demand.program.grid));
  for (size_t id = 0; id < demand.values.size(); ++id) {
    if (demand.values[id].planes.any()) shrink(spread_of(demand, id));
  }
}

double work_of(const ProgramDemand& demand) {
  const TBGraph& program = demand.program;
  double work = 0;
  for (size_t id = 0; id < demand.values.size(); ++id) {
    const Value& value = program.values[id];
    const AxisSet own = value.sorts() ? demand.value_axes[value.args[0]]
                                      : demand.value_axes[id] | (value.reduces() ? value.over : 0);
    AxisSet walked = set_of(program.grid), parts = 0;
    for (int loop = demand.nest.scope[id]; loop >= 0; loop = demand.nest.parent[loop]) {
      walked |= set_of(program.loops[loop].axes);
      if (program.loops[loop].split_axis >= 0) parts |= bit(program.loops[loop].split_axis);
    }
    double elements = 1, tiles = 1;
    for (int axis : members((own | walked) & ~parts)) {
      const double count = demand.axes[axis].tiles(program.axes[axis].tile).size();
      elements *= own & bit(axis) ? demand.axes[axis].size() : count;
      tiles *= count;
    }
    const double each = value.kind == ValueKind::product ? kProductWork
                        : value.sorts()                  ? kSortWork
                                                         : kElementWork;
    work += demand.values[id].planes.count() * (elements * each + tiles * kTileWork);
  }
  return work;
}

double logging_work(const Pipeline& pipeline, const ProgramDemand& demand) {
  double writes = 0;
  for (const Store& store : demand.program.stores) {
    double elements = pipeline.is_logged(store.buffer);
    for (int axis : members(store.axes())) elements *= demand.axes[axis].size();
    writes += elements;
  }
  return writes * kLoggingWork;
}

}  // namespace

AxisSet free_axes(const Store& store) {
  AxisSet free = store.axes();
  for (int dim = 0; dim < int(store.index.size()); ++dim) {
    if (!std::ranges::count(store.scattered, dim)) free &= ~store.index[dim].axes();
  }
  return free;
}

AxisSet splits_around(const TBGraph& program, const Store& store) {
  AxisSet splits = 0;
  for (const Loop& loop : program.loops) {
    if (loop.split_axis >= 0 && store.axes() & set_of(loop.axes)) splits |= bit(loop.split_axis);
  }
  return splits;
}

Operation operation_of(const TBGraph& program, const Value& map) {
  return {map.op, program.values[map.args.back()].dtype, map.dtype};
}

int operand_plane(const ProgramDemand& demand, int id, int plane) {
  const Value& value = demand.program.values[id];
  if (value.sorts()) return demand.values[value.args[0]].known() ? kPlain : 0;
  if (value.kind != ValueKind::map) return plane;
  if (plane != kPlain) return operand_level(operation_of(demand.program, value), plane);
  return std::ranges::all_of(value.args, [&](int arg) { return demand.values[arg].known(); }) ? kPlain : 0;
}

bool reads_plain(const ProgramDemand& demand, int id, int operand) {
  const Value& value = demand.program.values[id];
  if (value.kind != ValueKind::map || !demand.values[operand].known()) return false;
  return value.op == Op::mul || value.op == Op::div || value.op == Op::cast ||
         is_exact_on_reals(operation_of(demand.program, value));
}

Demand demand_of(const Pipeline& pipeline, const std::vector<PositionSet>& outputs, Domain domain) {
  require(outputs.size() == pipeline.outputs.size(), "there must be a region for each output");
  Demand demand;
  demand.buffers.resize(pipeline.buffers.size());
  find_knowledge(pipeline, domain, demand);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Buffer& buffer = pipeline.buffers.at(pipeline.outputs[i]);
    require(outputs[i].size() == buffer.shape.size(), "a region must have its output's rank");
    BufferDemand& output = demand.buffers[pipeline.outputs[i]];
    want(output, outputs[i], PlaneSet().set(of_data(buffer.dtype, domain) == Knowledge::drawn ? kPlain : 0));
    output.last_reader = pipeline.programs.size();
  }
  const std::vector<PositionSet> reduced = reduced_positions(pipeline);
  for (int number = pipeline.programs.size(); number-- > 0;) {
    ProgramDemand& own = demand.programs[number];
    own.program = pipeline.programs[number];
    own.terms = reduced[number];
    own.skipped_steps = skipped_positions(pipeline, number);
    choose_stores(demand.buffers, own);
    if (own.program.stores.empty()) continue;
    if (!has_scan(own.program)) want_some_position(all_axes(own.program), own);
    if (pipeline.block) keep_to_block(*pipeline.block, own);
    join_cluster(own);
    own.nest = nest_of(own.program);
    own.value_axes = own.program.value_axes();
    has_scan(own.program) ? find_planes_of_scan(own) : find_planes(own);
    want_some_position(all_axes(own.program), own);
    if (!pipeline.tiled && !has_scan(own.program)) choose_tiles(own);
    want_loads(pipeline, number, demand);
    demand.work += work_of(own) + logging_work(pipeline, own);
  }
  for (const BufferDemand& buffer : demand.buffers) {
    double words = buffer.planes.count();
    for (const Positions& dim : buffer.region) words *= dim.size();
    demand.words += words;
  }
  return demand;
}

}  // namespace pysuper
