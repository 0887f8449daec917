#include "search/region/lower.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "ir/limits.h"
#include "search/region/axes.h"
#include "search/region/halos.h"
#include "search/region/steps.h"
#include "search/schedule/aliasing.h"

namespace pysuper {
namespace {

constexpr size_t kMostVisits = 1 << 15;  // of a node at new indices; they need not give new terms

constexpr int kDeepestIndex = 6;  // operators through which an index is seen not to be negative

using Indices = std::vector<Index>;

class Lowering {
 public:
  Lowering(const KNGraph& graph, bool allow_tf32, Halos* halos)
      : graph_(graph), allow_tf32_(allow_tf32), halos_(halos) {}

  Region run() {
    for (int id : graph_.inputs()) {
      buffer_of_[id] = region_.buffers.size();
      region_.buffers.push_back(buffer_of(graph_.node(id)));
    }
    for (size_t output = 0; output < graph_.outputs().size(); ++output) {
      const int id = graph_.outputs()[output];
      if (graph_.node(id).kind == NodeKind::update) {
        store_update(id);
      } else {
        store_output(id, graph_.output_buffers()[output]);
      }
    }
    for (size_t number = 0; number < states_.size(); ++number) close(number);  // which may add more
    if (!states_.empty()) align_steps(region_, graph_.inputs().size());
    check_updates(graph_, region_);
    return std::move(region_);
  }

 private:
  // Where the values of a step are being taken.
  struct Step {
    const Recurrence* loop = nullptr;
    Index position;

    auto operator<=>(const Step&) const = default;
  };

  Index fresh(Extent extent) { return extent == 1 ? Index() : Index::axis(region_.add_axis(extent)); }

  Indices fresh(const Shape& shape) {
    Indices index;
    for (Extent extent : shape) index.push_back(fresh(extent));
    return index;
  }

  void store_output(int id, const Buffer& buffer) {
    region_.buffers.push_back(buffer);
    if (element_count(buffer.shape) == 0) return;
    const Indices index = halos_ ? halos_->output_index(region_) : fresh(buffer.shape);
    region_.stores.push_back({int(region_.buffers.size()) - 1, index, term(id, index)});
  }

  void store_update(int id) {
    const Node &update = graph_.node(id), &values = graph_.node(update.args[1]);
    if (element_count(values.shape) == 0) return;
    const Indices element = fresh(values.shape);
    const auto index = composed(update.index, element, region_.extents);
    if (!index) throw Infeasible{};
    Store store{.buffer = buffer_of_.at(graph_.memory_of(id)),
                .index = *index,
                .value = term(update.args[1], element),
                .scattered = update.dims,
                .over = axes_of(element) & ~axes_of(*index),
                .combine = update.combine};
    for (int place : update.args | std::views::drop(2)) store.args.push_back(term(place, element));
    const std::vector<std::string>& sizes = values.run_time.sizes;
    for (size_t dim = 0; dim < sizes.size() && !store.scattered.empty(); ++dim) {
      if (!sizes[dim].empty()) store.edges.push_back({element[dim], sizes[dim]});
    }
    region_.stores.push_back(std::move(store));
  }

  // Every use of a reduction binds the same axes, so that uses at equal indices are one term.
  Index bound(int node, int label, Extent extent) {
    const auto [at, added] = bound_.try_emplace({node, label});
    if (added) at->second = fresh(extent);
    return at->second;
  }

  int constant(DType dtype, Scalar scalar) {
    return is_float(dtype) ? region_.real(scalar.real) : region_.integer(scalar.integer, dtype);
  }

  int term(int id, const Indices& index) {
    const Step step = graph_.is_in_step(id) ? step_ : Step{};
    if (const auto found = terms_.find({id, step, index}); found != terms_.end()) return found->second;
    if (terms_.size() > kMostVisits) throw Infeasible{};
    const auto compute = [&](const Indices& at) { return make(id, at); };
    const int made =
        halos_ && halos_->is_windowed(id) ? halos_->window(region_, id, index, compute) : compute(index);
    return terms_[{id, step, index}] = made;
  }

  int make(int id, const Indices& index) {
    const Node& node = graph_.node(id);
    switch (node.kind) {
      case NodeKind::input: return region_.load(buffer_of_.at(id), index);
      case NodeKind::scalar: return constant(node.dtype, node.scalar);
      case NodeKind::iota: return region_.cast(region_.position(index[0], DType::i64), node.dtype);
      case NodeKind::map: return map(node, index);
      case NodeKind::reduce: return reduce(id, index);
      case NodeKind::contract: return contract(id, index);
      case NodeKind::view: return view(node, index);
      case NodeKind::gather: return gather(node, index);
      case NodeKind::sort:
      case NodeKind::argsort: return sort(id, index);
      case NodeKind::slice: return term(node.args[0], after(step_.position, index));
      case NodeKind::state: return state(id, index);
      case NodeKind::scan:
        return in_step({loop_of(node), index[0]}, node.args[1], {index.begin() + 1, index.end()});
      case NodeKind::last: return last(node, index);
      case NodeKind::scatter: fail("a scatter must be expanded before the search");
      case NodeKind::update: throw Infeasible{};  // only a later launch can read it
      default: fail("a stage takes its constant arrays as inputs");
    }
  }

  static Indices after(const Index& first, Indices rest) {
    rest.insert(rest.begin(), first);
    return rest;
  }

  Extent length(const Recurrence& loop) const { return graph_.node(loop.steps).shape[0]; }

  const Recurrence* loop_of(const Node& result) {
    const auto [at, added] = loops_.try_emplace(Recurrence(result));
    if (added && length(at->first) > 1) at->second = fresh(length(at->first));
    return &at->first;
  }

  int in_step(Step step, int id, const Indices& index) {
    std::swap(step, step_);
    const int made = term(id, index);
    step_ = step;
    return made;
  }

  int read_state(ValueKind kind, const Recurrence* loop, int id, Indices index) {
    const size_t number = std::ranges::find(states_, std::pair(loop, id)) - states_.begin();
    if (number == states_.size()) states_.emplace_back(loop, id);
    const DType dtype = graph_.node(id).dtype;
    return region_.add({.kind = kind,
                        .dtype = is_float(dtype) ? DType::f32 : dtype,
                        .scalar = {.integer = Extent(number)},
                        .index = std::move(index)});
  }

  int state(int id, const Indices& index) {
    if (length(*step_.loop) == 1) return term(graph_.node(id).args[0], index);
    return read_state(ValueKind::state, step_.loop, id, after(step_.position, index));
  }

  int last(const Node& node, const Indices& index) {
    const Recurrence* loop = loop_of(node);
    const int id = node.args[1];
    if (length(*loop) == 0) return term(graph_.node(id).args[0], index);
    if (length(*loop) == 1) return in_step({loop}, loop->next.at(id), index);
    return read_state(ValueKind::last, loop, id, after(0, index));
  }

  // Writes the equations of a state, on axes of its own.
  void close(int number) {
    const auto [loop, id] = states_[number];
    const Step step{loop, loops_.at(*loop)};
    Shape shape = graph_.node(id).shape;
    const Indices index = fresh(shape);
    shape.insert(shape.begin(), length(*loop));
    Carried carried{.shape = shape,
                    .state = in_step(step, id, index),
                    .first = term(graph_.node(id).args[0], index),
                    .next = in_step(step, loop->next.at(id), index),
                    .reversed = loop->reversed};
    region_.carries[number] = std::move(carried);
  }

  int map(const Node& node, const Indices& index) {
    std::vector<int> args;
    for (int arg : node.args) args.push_back(term(arg, index));
    return node.op == Op::cast ? region_.cast(args[0], node.dtype) : region_.map(node.op, args);
  }

  int reduce(int id, const Indices& index) {
    const Node& node = graph_.node(id);
    const Shape& shape = graph_.node(node.args[0]).shape;
    if (element_count(shape) == 0) return constant(node.dtype, identity_of(node.op, node.dtype));
    Indices inner = index;
    AxisSet over = 0;
    for (int dim : node.dims) {
      inner.insert(inner.begin() + dim, bound(id, dim, shape[dim]));
      over |= inner[dim].axes();
    }
    const int arg = term(node.args[0], inner);
    return region_.reduce(node.op, arg, over, node.op == Op::add ? unit_for(node.dtype, arg) : Unit::scalar);
  }

  int sort(int id, const Indices& index) {
    const Node& node = graph_.node(id);
    const int dim = node.dims[0];
    Indices inner = index;
    inner[dim] = bound(id, dim, node.shape[dim]);
    return region_.add({.kind = node.kind == NodeKind::sort ? ValueKind::sort : ValueKind::argsort,
                        .dtype = is_float(node.dtype) ? DType::f32 : node.dtype,
                        .args = {term(node.args[0], inner)},
                        .index = {index[dim]},
                        .over = inner[dim].axes()});
  }

  int contract(int id, const Indices& index) {
    const Node& node = graph_.node(id);
    for (int arg : node.args) {
      if (element_count(graph_.node(arg).shape) == 0) return constant(node.dtype, {});
    }
    const std::vector<int>& kept = node.labels[2];
    std::vector<int> operands;
    AxisSet over = 0;
    for (int side : {0, 1}) {
      Indices inner;
      for (int label : node.labels[side]) {
        const size_t dim = std::ranges::find(kept, label) - kept.begin();
        const Extent extent = graph_.node(node.args[side]).shape[inner.size()];
        inner.push_back(dim < kept.size() ? index[dim] : bound(id, label, extent));
        if (dim == kept.size()) over |= inner.back().axes();
      }
      operands.push_back(term(node.args[side], inner));
    }
    const int product = region_.map(Op::mul, operands);
    return region_.reduce(Op::add, product, over, unit_for(node.dtype, product));
  }

  // The dtype in which a term lies in memory, if it is only widened from there.
  std::optional<DType> stored_dtype(int id) const {
    const Value& value = region_[id];
    if (value.kind == ValueKind::load) return region_.buffers[value.buffer].dtype;
    const bool widens = region_.is_map(id, Op::cast) && value.dtype == DType::i32;
    return widens ? stored_dtype(value.args[0]) : std::nullopt;
  }

  Unit unit_for(DType dtype, int summand) const {
    if (region_.is_map(summand, Op::mul)) {
      const std::vector<int>& operands = region_[summand].args;
      auto stored = stored_dtype(operands[0]), other = stored_dtype(operands[1]);
      const auto is_byte = [](std::optional<DType> each) {
        return each && (is_float8(*each) || *each == DType::e2m1);
      };
      if (is_byte(stored)) std::swap(stored, other);
      if (is_byte(stored)) stored = DType::f16;  // either 16-bit format holds every float8
      if (stored && (stored == other || is_byte(other))) {
        if (*stored == DType::i8 && dtype == DType::i32) return Unit::i8;
        if (is_half(*stored)) dtype = *stored;  // widened operands lose nothing on the tensor cores
      }
    }
    if (is_half(dtype)) return dtype == DType::f16 ? Unit::f16 : Unit::bf16;
    return dtype == DType::f32 && allow_tf32_ ? Unit::tf32 : Unit::scalar;
  }

  // Whether a term is a load or a window that gives zero by itself wherever `index` leaves [0, extent).
  bool guards(int id, const Index& index, Extent extent) const {
    if (halos_ && halos_->guards(id, index, extent)) return true;
    const Value& value = region_[id];
    if (value.kind != ValueKind::load || !value.gathered.empty()) return false;
    for (size_t dim = 0; dim < value.index.size(); ++dim) {
      if (value.index[dim] == index && region_.buffers[value.buffer].shape[dim] == extent) return true;
    }
    return false;
  }

  int view(const Node& node, const Indices& index) {
    const Shape& source = graph_.node(node.args[0]).shape;
    const int zero = constant(node.dtype, {});
    if (element_count(source) == 0) return zero;
    const auto found = composed(node.index, index, region_.extents);
    if (!found) throw Infeasible{};
    const Indices& inner = *found;
    const int value = term(node.args[0], inner);
    int inside = region_.integer(1, DType::boolean);
    for (size_t dim = 0; dim < source.size(); ++dim) {
      if (guards(value, inner[dim], source[dim])) continue;
      const Interval span = node.index[dim].range(node.shape);
      if (span.low < 0) inside = region_.map(Op::bit_and, {inside, region_.test(inner[dim])});
      if (span.high >= source[dim]) {
        inside = region_.map(Op::bit_and, {inside, region_.test(Index(source[dim] - 1) - inner[dim])});
      }
    }
    return region_.map(Op::select, {inside, value, zero});
  }

  bool may_be_negative(int id, int depth = kDeepestIndex) const {
    static const Op shift_right = op_named("shr"), modulo = op_named("mod");
    const Value& value = region_[id];
    if (is_float(value.dtype)) return true;
    if (!is_signed(value.dtype)) return false;
    if (value.kind == ValueKind::constant) return value.scalar.integer < 0;
    if (value.kind != ValueKind::map || depth == 0) return true;
    const auto may_be = [&](int operand) { return may_be_negative(value.args[operand], depth - 1); };
    switch (value.op) {
      case Op::bit_and:
      case Op::max: return may_be(0) && may_be(1);
      case Op::bit_or:
      case Op::min: return may_be(0) || may_be(1);
      case Op::select: return may_be(1) || may_be(2);
      case Op::cast: {
        const DType source = region_[value.args[0]].dtype;
        return size_of(source) + !is_signed(source) > size_of(value.dtype) || may_be(0);
      }
      default: return value.op == shift_right ? may_be(0) : value.op != modulo || may_be(1);
    }
  }

  int from_the_end_if_negative(int index, Extent extent) {
    DType dtype = region_[index].dtype;
    if (!may_be_negative(index)) return index;
    dtype = dtype == DType::i64 || extent != wrap(extent, DType::i32) ? DType::i64 : DType::i32;
    index = region_.cast(index, dtype);
    const int negative = region_.map(Op::lt, {index, region_.integer(0, dtype)});
    return region_.map(Op::select,
                       {negative, region_.map(Op::add, {index, region_.integer(extent, dtype)}), index});
  }

  // `start + position`, where that can neither wrap nor be negative: the unsigned start, and the position.
  std::optional<std::pair<int, Index>> as_slice(int coordinate) const {
    const Value& sum = region_[coordinate];
    if (!region_.is_map(coordinate, Op::add) || sum.dtype != DType::i64) return {};
    for (int side : {0, 1}) {
      const Value& position = region_[sum.args[side]];
      if (position.kind != ValueKind::position || !region_.is_map(sum.args[1 - side], Op::cast)) continue;
      const int start = region_[sum.args[1 - side]].args[0];
      if (region_[start].dtype == DType::u32 && position.index[0].plain_axis() >= 0)
        return std::pair(start, position.index[0]);
    }
    return {};
  }

  int gather(const Node& node, const Indices& index) {
    int table = node.args[0];
    while (graph_.node(table).kind == NodeKind::map && graph_.node(table).op == Op::cast &&
           is_float(graph_.node(table).dtype) && is_float(graph_.node(graph_.node(table).args[0]).dtype)) {
      table = graph_.node(table).args[0];
    }
    if (graph_.node(table).kind != NodeKind::input) throw Infeasible{};
    const Shape& shape = graph_.node(table).shape;
    Value load{.kind = ValueKind::load,
               .dtype = is_float(node.dtype) ? DType::f32 : node.dtype,
               .buffer = buffer_of_.at(table)};
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const int given = term(node.args[dim + 1], index);
      const auto slice = as_slice(given);
      const int coordinate = slice ? slice->first : from_the_end_if_negative(given, shape[dim]);
      const Value& value = region_[coordinate];
      const bool known = value.kind == ValueKind::position && size_of(value.dtype) >= 4;
      load.index.push_back(known ? value.index[0] : slice ? slice->second : Index());
      if (known) continue;
      load.args.push_back(coordinate);
      load.gathered.push_back(dim);
    }
    return region_.add(std::move(load));
  }

  const KNGraph& graph_;
  const bool allow_tf32_;
  Halos* const halos_;
  Region region_;
  std::map<int, int> buffer_of_;
  std::map<std::pair<int, int>, Index> bound_;
  std::map<std::tuple<int, Step, Indices>, int> terms_;
  Step step_;
  std::map<Recurrence, Index> loops_;                      // with the axis that counts the steps of each
  std::vector<std::pair<const Recurrence*, int>> states_;  // the nodes, by their numbers in the region
};

}  // namespace

Region terms_of(const KNGraph& graph, bool allow_tf32, Halos* halos) {
  return Lowering(graph, allow_tf32, halos).run();
}

Region lower(const KNGraph& graph, bool allow_tf32) { return arrange_axes(terms_of(graph, allow_tf32)); }

}  // namespace pysuper
