#include <algorithm>

#include "eval/pipeline.h"
#include "ir/error.h"

namespace pysuper {
namespace {

// A node whose expression is larger gets a buffer. This bounds both recomputation and recursion.
constexpr Extent kLargestInlined = 96;
constexpr int kMostDivisions = 3;  // inlined in a row; each can double the terms of an index
constexpr size_t kManyAxes = 40;   // of a scan, from which the values of its step share them

DType in_block(DType dtype) { return is_float(dtype) ? DType::f32 : dtype; }

// Writes the program that stores one node, by pushing its indices backward until they reach buffers.
class ProgramBuilder {
 public:
  ProgramBuilder(const KNGraph& graph, const std::vector<bool>& stored, const std::vector<int>& buffer_of,
                 Unit float32_unit)
      : graph_(graph), stored_(stored), buffer_of_(buffer_of), float32_unit_(float32_unit) {}

  TBGraph build(int id, int buffer) && {
    const std::vector<Index> index = add_grid(graph_.node(id).shape);
    const int value = buffer == buffer_of_[id] ? compute(id, index) : read(id, index);
    program_.stores.push_back({buffer, index, value});
    return std::move(program_);
  }

  TBGraph build_update(const Node& update, int table) && {
    const std::vector<Index> element = add_grid(graph_.node(update.args[1]).shape);
    Store store{.buffer = table,
                .index = through(update, element),
                .value = read(update.args[1], element),
                .scattered = update.dims,
                .combine = update.combine};
    store.over = axes_of(element) & ~axes_of(store.index);
    for (size_t i = 2; i < update.args.size(); ++i) store.args.push_back(read(update.args[i], element));
    program_.stores.push_back(std::move(store));
    return std::move(program_);
  }

  // All the results of one loop. Each state and each reduction of its step is a whole tile on axes of its
  // own, which others read through windows.
  TBGraph build_scan(const Recurrence& loop, const std::vector<int>& results) && {
    step_ = add_axis(graph_.node(loop.steps).shape[0]);
    program_.axes[0].tile = 1;
    program_.axes[0].reversed = loop.reversed;
    program_.loops.push_back({.axes = {0}});
    for (int id : results) {
      const Node& result = graph_.node(id);
      auto [value, index] = held(result.args[1]);
      if (result.kind == NodeKind::scan) {
        index.insert(index.begin(), *step_);
      } else {
        value = add({.kind = ValueKind::last, .dtype = result.dtype, .args = {value}, .over = step_->axes()});
      }
      program_.stores.push_back({buffer_of_[id], index, value});
    }
    for (size_t at = 0; at < states_.size(); ++at) {  // a next value may read further states
      const auto [state, index] = held(states_[at]);
      const int next = read(loop.next.at(states_[at]), index);
      program_.loops[0].carries.push_back({state, next});
    }
    return std::move(program_);
  }

 private:
  struct Held {
    int value;
    std::vector<Index> index;  // its axes
  };

  // One that is none of those taken.
  Index add_step_axis(Extent extent, AxisSet taken) {
    for (size_t axis = 1; axis < program_.axes.size() && program_.axes.size() >= kManyAxes; ++axis) {
      if (program_.axes[axis].extent == extent && !(taken & bit(axis))) return Index::axis(axis);
    }
    require(program_.axes.size() < kMaxAxes, "the step of a scan has too many shapes");
    return add_axis(extent);
  }

  Held held(int id) {
    if (const auto found = held_.find(id); found != held_.end()) return found->second;
    const Node& node = graph_.node(id);
    std::vector<Index> index;
    for (Extent extent : node.shape) index.push_back(add_step_axis(extent, axes_of(index)));
    if (node.kind != NodeKind::state)
      return held_[id] = {graph_.is_in_step(id) ? compute(id, index) : read(id, index), index};
    Value state{
        .kind = ValueKind::state, .dtype = node.dtype, .args = {read(node.args[0], index)}, .index = index};
    state.index.push_back(*step_);
    states_.push_back(id);
    return held_[id] = {add(state), index};
  }

  // Zero outside the node, as a load is.
  int read_held(int id, const std::vector<Index>& index) {
    const Node& node = graph_.node(id);
    if (element_count(node.shape) == 0) return constant({}, node.dtype);
    const Held source = held(id);
    if (index == source.index) return source.value;
    Value window{.kind = ValueKind::window,
                 .dtype = node.dtype,
                 .args = {source.value},
                 .over = axes_of(source.index)};
    for (int axis : members(window.over))
      window.index.push_back(
          index[std::ranges::find(source.index, Index::axis(axis)) - source.index.begin()]);
    int value = add(window);
    for (size_t dim = 0; dim < index.size(); ++dim) {
      if (index[dim].within(node.shape[dim], program_.extents())) continue;
      for (const Index& margin : {index[dim], Index(node.shape[dim] - 1) - index[dim]}) {
        const int inside = add({.kind = ValueKind::test, .dtype = DType::boolean, .index = {margin}});
        value = map(Op::select, node.dtype, {inside, value, constant({}, node.dtype)});
      }
    }
    return value;
  }

  std::vector<Index> add_grid(const Shape& shape) {
    std::vector<Index> index;
    for (Extent extent : shape) {
      program_.grid.push_back(program_.axes.size());
      index.push_back(add_axis(extent));
    }
    return index;
  }

  Index add_axis(Extent extent) {
    program_.axes.push_back({.extent = extent, .tile = extent});
    return Index::axis(program_.axes.size() - 1);
  }

  Index add_reduced_axis(Extent extent, Value& reduction, const std::vector<Index>& kept) {
    if (step_) {
      const Index axis = add_step_axis(extent, axes_of(kept) | reduction.over);
      reduction.over |= axis.axes();
      return axis;
    }
    if (program_.loops.empty()) program_.loops.emplace_back();
    program_.loops[0].axes.push_back(program_.axes.size());
    reduction.over |= bit(program_.axes.size());
    return add_axis(extent);
  }

  int add(Value value) {
    value.dtype = in_block(value.dtype);
    program_.values.push_back(std::move(value));
    return program_.values.size() - 1;
  }

  int constant(Scalar scalar, DType dtype) { return add({.dtype = dtype, .scalar = scalar}); }
  int map(Op op, DType dtype, std::vector<int> args) {
    return add({ValueKind::map, dtype, std::move(args), op});
  }

  Value load(int id, std::vector<Index> index) const {
    return {
        .kind = ValueKind::load, .dtype = graph_.node(id).dtype, .buffer = buffer_of_[id], .index = index};
  }

  int read(int id, const std::vector<Index>& index) {
    if (const auto found = done_.find({id, index}); found != done_.end()) return found->second;
    if (graph_.is_in_step(id) && stored_[id]) return done_[{id, index}] = read_held(id, index);
    return done_[{id, index}] = buffer_of_[id] >= 0 ? add(load(id, index)) : compute(id, index);
  }

  int compute(int id, const std::vector<Index>& index) {
    const Node& node = graph_.node(id);
    switch (node.kind) {
      case NodeKind::scalar: return constant(node.scalar, node.dtype);
      case NodeKind::iota: return add({.kind = ValueKind::position, .dtype = node.dtype, .index = index});
      case NodeKind::view: return read(node.args[0], through(node, index));
      case NodeKind::reduce: return reduce(node, index);
      case NodeKind::contract: return contract(node, index);
      case NodeKind::gather: return gather(node, index);
      case NodeKind::sort:
      case NodeKind::argsort: return sort(node, index);
      case NodeKind::scatter: return scatter(node, index);
      case NodeKind::slice: {
        std::vector<Index> outer = index;
        outer.insert(outer.begin(), *step_);
        return read(node.args[0], outer);
      }
      case NodeKind::last: return read(graph_.node(node.args[1]).args[0], index);  // of no steps
      case NodeKind::update: fail("the interpreter cannot read the result of an update");
      default: break;
    }
    std::vector<int> args;
    for (int arg : node.args) args.push_back(read(arg, index));
    const bool widens =
        node.op == Op::cast && is_float(node.dtype) && is_float(graph_.node(node.args[0]).dtype);
    return widens ? args[0] : map(node.op, node.dtype, args);
  }

  std::vector<Index> through(const Node& view, const std::vector<Index>& index) const {
    std::vector<Index> composed;
    for (const Index& each : view.index)
      composed.push_back(each.substitute(index).simplify(program_.extents()));
    return composed;
  }

  int reduce(const Node& node, const std::vector<Index>& index) {
    const Shape& shape = graph_.node(node.args[0]).shape;
    if (element_count(shape) == 0) return constant(identity_of(node.op, node.dtype), node.dtype);
    Value reduction{.kind = ValueKind::reduce, .dtype = node.dtype, .op = node.op};
    std::vector<Index> inner;
    auto kept = index.begin();
    for (int dim = 0; dim < int(shape.size()); ++dim) {
      inner.push_back(std::ranges::count(node.dims, dim) ? add_reduced_axis(shape[dim], reduction, index)
                                                         : *kept++);
    }
    reduction.args = {read(node.args[0], inner)};
    return add(reduction);
  }

  int sort(const Node& node, const std::vector<Index>& index) {
    const int dim = node.dims[0];
    std::vector<Index> inner = index;
    inner[dim] = add_axis(node.shape[dim]);
    const int operand = read(node.args[0], inner);
    const bool gives_values = node.kind == NodeKind::sort;
    if (!(program_.value_axes()[operand] & inner[dim].axes()))  // all the elements are equal
      return gives_values ? operand
                          : add({.kind = ValueKind::position, .dtype = node.dtype, .index = {index[dim]}});
    return add({.kind = gives_values ? ValueKind::sort : ValueKind::argsort,
                .dtype = node.dtype,
                .args = {operand},
                .index = {index[dim]},
                .over = inner[dim].axes()});
  }

  // By its definition: each row of the table looks at all the rows of the values.
  int scatter(const Node& node, const std::vector<Index>& index) {
    const Node& ids = graph_.node(node.args[2]);
    const int before = read(node.args[0], index);
    if (ids.shape[0] == 0) return before;
    Value reduction{.kind = ValueKind::reduce, .dtype = node.dtype, .op = node.op};
    std::vector<Index> inner = index;
    inner[0] = add_reduced_axis(ids.shape[0], reduction, index);
    const int row = add({.kind = ValueKind::position, .dtype = ids.dtype, .index = {index[0]}});
    const int is_named = map(Op::eq, DType::boolean, {read(node.args[2], {inner[0]}), row});
    const int neutral = constant(identity_of(node.op, node.dtype), node.dtype);
    reduction.args = {map(Op::select, node.dtype, {is_named, read(node.args[1], inner), neutral})};
    return map(node.op, node.dtype, {before, add(reduction)});
  }

  Unit unit_for(DType dtype) const {
    if (is_half(dtype)) return dtype == DType::f16 ? Unit::f16 : Unit::bf16;
    return is_float(dtype) ? float32_unit_ : Unit::scalar;
  }

  int contract(const Node& node, const std::vector<Index>& index) {
    for (int arg : node.args) {
      if (element_count(graph_.node(arg).shape) == 0) return constant({}, node.dtype);
    }
    Value product{.kind = ValueKind::product, .dtype = node.dtype, .unit = unit_for(node.dtype)};
    std::map<int, Index> axes;
    for (size_t dim = 0; dim < index.size(); ++dim) axes[node.labels[2][dim]] = index[dim];
    for (int side : {0, 1}) {
      std::vector<Index> inner;
      for (int label : node.labels[side]) {
        const Extent extent = graph_.node(node.args[side]).shape[inner.size()];
        if (!axes.contains(label)) axes[label] = add_reduced_axis(extent, product, index);
        inner.push_back(axes[label]);
      }
      product.args.push_back(read(node.args[side], inner));
    }
    return add(product);
  }

  int gather(const Node& node, const std::vector<Index>& index) {
    const Shape& shape = graph_.node(node.args[0]).shape;
    Value loaded = load(node.args[0], std::vector<Index>(shape.size()));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const int given = read(node.args[dim + 1], index);
      const Value value = program_.values[given];
      if (value.kind == ValueKind::position && size_of(value.dtype) >= 4) {
        loaded.index[dim] = value.index[0];
        continue;
      }
      const int wide = map(Op::cast, DType::i64, {given});
      const int negative = map(Op::lt, DType::boolean, {wide, constant({}, DType::i64)});
      const int from_end = map(Op::add, DType::i64, {wide, constant({.integer = shape[dim]}, DType::i64)});
      loaded.args.push_back(map(Op::select, DType::i64, {negative, from_end, wide}));
      loaded.gathered.push_back(dim);
    }
    return add(loaded);
  }

  const KNGraph& graph_;
  const std::vector<bool>& stored_;
  const std::vector<int>& buffer_of_;
  Unit float32_unit_;
  TBGraph program_;
  std::map<std::pair<int, std::vector<Index>>, int> done_;
  std::optional<Index> step_;  // of a scan
  std::map<int, Held> held_;
  std::vector<int> states_;
};

// Which nodes get a buffer, or in a step a tile. The source of a padded view has one, since a load reads zero
// outside it.
std::vector<bool> choose_stored(const KNGraph& graph) {
  const auto& nodes = graph.nodes();
  std::vector<bool> stored(nodes.size());
  std::vector<Extent> sizes;
  std::vector<int> divisions;  // views that divide an index, on the way to each node
  for (const Node& node : nodes) {
    if (node.kind == NodeKind::gather || (node.kind == NodeKind::view && graph.pads(node))) {
      stored[node.args[0]] = true;
    }
    Extent size = 1;
    int divided = 0;
    for (int arg : node.args) {
      size += stored[arg] ? 1 : sizes[arg];
      divided = std::max(divided, stored[arg] ? 0 : divisions[arg]);
    }
    if (node.kind == NodeKind::view && std::ranges::any_of(node.index, &Index::divided_axes)) {
      const bool is_too_deep = divided == kMostDivisions || nodes[node.args[0]].kind == NodeKind::view;
      if (is_too_deep) stored[node.args[0]] = true;
      divided = is_too_deep ? 1 : divided + 1;
    }
    divisions.push_back(divided);
    stored[sizes.size()] = (size > kLargestInlined && node.kind != NodeKind::update) ||
                           node.kind == NodeKind::array || node.kind == NodeKind::reduce ||
                           node.kind == NodeKind::contract || node.kind == NodeKind::scatter ||
                           is_sort(node) || is_scan(node) || node.kind == NodeKind::state;
    sizes.push_back(size);
  }
  return stored;
}

// If a node is the result of a scan that has work to do: it, and the later ones that the same run can give.
std::vector<int> results_with(const KNGraph& graph, int first) {
  const auto has_work = [&](const Node& node) {
    return is_scan(node) && element_count(node.shape) > 0 && graph.node(node.args[0]).shape[0] > 0;
  };
  if (!has_work(graph.node(first))) return {};
  const Recurrence loop(graph.node(first));
  std::vector<int> results;
  for (int id = first; id < int(graph.nodes().size()); ++id) {
    const Node& node = graph.node(id);
    if (has_work(node) && node.args[1] < first && Recurrence(node) == loop) results.push_back(id);
  }
  return results;
}

}  // namespace

Pipeline lower(const KNGraph& graph, Unit float32_unit) {
  Pipeline pipeline{.tiled = false};
  std::vector<int> buffer_of(graph.nodes().size(), -1);
  const std::vector<bool> stored = choose_stored(graph);
  const auto add_buffer = [&](int id, DType dtype) {
    const Node& node = graph.node(id);
    pipeline.buffers.push_back({node.name, dtype, node.shape, row_major(node.shape)});
    return int(pipeline.buffers.size()) - 1;
  };
  const auto add_program = [&](int id, int buffer) {
    if (element_count(graph.node(id).shape) == 0) return;
    pipeline.programs.push_back(ProgramBuilder(graph, stored, buffer_of, float32_unit).build(id, buffer));
  };

  for (int id : graph.inputs())
    pipeline.inputs.push_back(buffer_of[id] = add_buffer(id, graph.node(id).dtype));
  for (size_t id = 0; id < stored.size(); ++id) {
    if (!stored[id] || buffer_of[id] >= 0 || graph.is_in_step(id)) continue;
    const Node& node = graph.node(id);
    if (node.kind == NodeKind::array) {
      buffer_of[id] = add_buffer(id, node.dtype);
      pipeline.constants[buffer_of[id]] = node.data;
    } else if (const std::vector<int> results = results_with(graph, id); !results.empty()) {
      for (int each : results) buffer_of[each] = add_buffer(each, in_block(graph.node(each).dtype));
      pipeline.programs.push_back(
          ProgramBuilder(graph, stored, buffer_of, float32_unit).build_scan(Recurrence(node), results));
    } else {
      buffer_of[id] = add_buffer(id, in_block(node.dtype));
      add_program(id, buffer_of[id]);
    }
  }
  for (int id : graph.outputs()) {
    if (const Node& node = graph.node(id); node.kind == NodeKind::update) {
      pipeline.outputs.push_back(buffer_of[graph.memory_of(id)]);
      if (element_count(graph.node(node.args[1]).shape) == 0) continue;
      pipeline.programs.push_back(
          ProgramBuilder(graph, stored, buffer_of, float32_unit).build_update(node, pipeline.outputs.back()));
      continue;
    }
    pipeline.outputs.push_back(add_buffer(id, graph.node(id).dtype));
    add_program(id, pipeline.outputs.back());
  }
  return pipeline;
}

}  // namespace pysuper
