#include <algorithm>

#include "ir/error.h"
#include "ir/nest.h"

namespace pysuper {
namespace {

template <class Items, class Format>
std::string joined(const Items& items, Format format) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : ", ") + format(item);
  return out;
}

class Lister {
 public:
  explicit Lister(const TBGraph& graph) : graph_(graph) {
    for (const Axis& axis : graph.axes) names_.push_back(axis.name);
  }

  std::string run() {
    std::vector<int> whole;
    for (int axis = 0; axis < int(graph_.axes.size()); ++axis) {
      if (!(set_of(graph_.grid) & bit(axis)) && graph_.loop_of(bit(axis)) < 0) whole.push_back(axis);
    }
    if (!graph_.grid.empty()) out_ += "grid " + tiling(graph_.grid) + "\n";
    if (const TileSchedule& schedule = graph_.schedule; schedule.group)
      out_ += text("grouped by ", schedule.group, " tiles after ", names_[schedule.row_axis], "\n");
    if (const TileSchedule& schedule = graph_.schedule; schedule.parts > 1) {
      out_ += text("stream-K: ", schedule.parts, " blocks share each tile",
                   schedule.whole ? text(" after the first ", schedule.whole) : "", "\n");
    }
    if (graph_.schedule.kind == TileSchedule::Kind::clustered)
      out_ += text("a cluster of ", graph_.cluster, " blocks divides each loop\n");
    if (graph_.exchanged_axes() && graph_.cluster > 1)
      out_ += text("a cluster of ", graph_.cluster, " blocks shares the state\n");
    if (!whole.empty()) out_ += "whole " + tiling(whole) + "\n";
    list(nest_of(graph_).body, "");
    return out_;
  }

 private:
  std::string tiling(const std::vector<int>& axes) const {
    return joined(axes, [&](int id) {
      const Axis& axis = graph_.axes[id];
      return text(axis.name, " < ", axis.extent, axis.tile == axis.extent ? "" : text(" by ", axis.tile),
                  axis.warps > 1 ? text(" on ", axis.warps, " warps") : "", axis.reversed ? " reversed" : "");
    });
  }

  std::string indices(const std::vector<Index>& index) const {
    return joined(index, [&](const Index& each) { return each.format(names_); });
  }

  std::string name(int id) const {
    const Value& value = graph_.values[id];
    if (value.kind != ValueKind::constant) return text('v', id);
    return is_float(value.dtype) ? text(value.scalar.real) : text(value.scalar.integer);
  }

  // `args` are added to the index along `data_dims`.
  std::string element(int buffer, const std::vector<Index>& index, const std::vector<int>& data_dims,
                      const std::vector<int>& args) const {
    std::vector<std::string> dims;
    for (const Index& each : index) dims.push_back(each.format(names_));
    for (size_t i = 0; i < data_dims.size(); ++i) {
      std::string& dim = dims[data_dims[i]];
      dim = name(args[i]) + (dim == "0" ? "" : " + " + dim);
    }
    return text(graph_.buffers[buffer].name, '[', joined(dims, std::identity{}), ']');
  }

  std::string assignment(const Store& store) const {
    const std::string target = element(store.buffer, store.index, store.scattered, store.args);
    if (!store.combine) return text(target, " = ", name(store.value));
    return text(target, " = ", op_info(*store.combine).name, '(', target, ", ", name(store.value),
                ") atomically");
  }

  int next_of(int state) const {
    const Loop& loop = graph_.loops[graph_.loop_of(axes_of(graph_.values[state].index))];
    return std::ranges::find(loop.carries, state, &Carry::state)->next;
  }

  std::string definition(int id) const {
    const Value& value = graph_.values[id];
    const std::string args = joined(value.args, [&](int arg) { return name(arg); });
    const std::string over = joined(members(value.over), [&](int axis) { return names_[axis]; });
    const std::string rescale = value.rescale < 0 ? "" : ", rescaled by " + name(value.rescale);
    switch (value.kind) {
      case ValueKind::load:
        return element(value.buffer, value.index, value.gathered, value.args) +
               (value.copy.resident ? ", resident" : "");
      case ValueKind::position: return indices(value.index);
      case ValueKind::test: return indices(value.index) + " >= 0";
      case ValueKind::map:
        return text(value.op == Op::cast ? dtype_name(value.dtype) : op_info(value.op).name, '(', args, ')');
      case ValueKind::reduce:
        return text(value.op == Op::add ? "sum" : op_info(value.op).name, '(', args, ") over ", over,
                    rescale);
      case ValueKind::sort:
      case ValueKind::argsort:
      case ValueKind::window:
        return text(value_kind_name(value.kind), '(', args, ") over ", over, " at ", indices(value.index));
      case ValueKind::state:
        return text("state(", args, ") over ", indices(value.index), ", then ", name(next_of(id)));
      case ValueKind::product:
        return text("dot(", args, ") over ", over,
                    value.unit == Unit::scalar ? "" : " on " + unit_name(value.unit) + " tensor cores",
                    rescale);
      default: return text(value_kind_name(value.kind), '(', args, ')');
    }
  }

  std::string limits(const Loop& loop) const {
    std::string all;
    for (const Limit& limit : loop.limits) {
      if (limit.is_bitmap) {
        all += text(" but for the runs of ", limit.divisor, " in ", name(limit.value));
        continue;
      }
      const Index bound = (Index::axis(0) + limit.offset).quotient(limit.divisor);
      all += (limit.last ? " to " : " from ") + bound.format({name(limit.value)});
    }
    return all;
  }

  std::string header(const Loop& loop) const {
    return text("for ", tiling(loop.axes), loop.first.empty() ? "" : " from " + indices(loop.first),
                loop.last.empty() ? "" : " to " + indices(loop.last),
                loop.kept.empty() ? "" : " and through " + indices(loop.kept), limits(loop),
                loop.split_axis < 0 ? "" : " in part " + names_[loop.split_axis],
                loop.steps > 1 ? text(", ", loop.steps, " steps to a tile") : "", ":");
  }

  void list(const std::vector<Statement>& body, const std::string& indent) {
    for (const Statement& statement : body) {
      if (statement.kind == Statement::Kind::loop) {
        out_ += indent + header(graph_.loops[statement.id]) + "\n";
        list(statement.body, indent + "  ");
      } else if (statement.kind == Statement::Kind::store) {
        out_ += indent + assignment(graph_.stores[statement.id]) + "\n";
      } else if (graph_.values[statement.id].kind != ValueKind::constant) {
        out_ += text(indent, name(statement.id), " = ", definition(statement.id), '\n');
      }
    }
  }

  const TBGraph& graph_;
  std::vector<std::string> names_;
  std::string out_;
};

}  // namespace

std::string listing(const TBGraph& graph) { return Lister(graph).run(); }

}  // namespace pysuper
