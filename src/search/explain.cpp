#include "search/explain.h"

#include <map>

#include "ir/error.h"
#include "search/algebra/algebra.h"
#include "search/partition/fusion_roots.h"
#include "search/region/lower.h"

namespace pysuper {
namespace {

// A reduction, or a map with several users, gets a line of its own. Other terms stand inside their user.
class RegionLister {
 public:
  explicit RegionLister(const Region& region) : region_(region) {
    for (size_t axis = 0; axis < region.extents.size(); ++axis) axes_.push_back(text('a', axis));
  }

  std::string run() {
    std::vector<std::string> extents;
    for (size_t axis = 0; axis < axes_.size(); ++axis)
      extents.push_back(text(axes_[axis], " < ", region_.extents[axis]));
    std::string listing = "axes " + with_commas(extents) + "\n";
    std::map<int, int> users;
    for (int id : region_.live()) {
      for (int arg : region_[id].args) ++users[arg];
    }
    for (int id : region_.live()) {
      if (!region_[id].over && (region_[id].kind != ValueKind::map || users[id] < 2)) continue;
      const std::string name = text('t', names_.size(), '[', axis_list(region_.axes(id)), ']');
      listing += name + " = " + definition(id) + "\n";
      names_[id] = name;
    }
    for (const auto& [number, carried] : region_.carries) {
      listing += text(term(carried.state), " starts as ", term(carried.first), ", and becomes ",
                      term(carried.next), carried.reversed ? ", in reverse\n" : "\n");
    }
    for (const Store& store : region_.stores)
      listing +=
          element(store.buffer, store.index, store.scattered, store.args) + " = " + term(store.value) + "\n";
    return listing;
  }

 private:
  static std::string with_commas(const std::vector<std::string>& items) {
    std::string all;
    for (const std::string& item : items) all += (all.empty() ? "" : ", ") + item;
    return all;
  }

  static const char* infix(const Value& value) {
    static const std::map<Op, const char*> kSigns{
        {Op::add, " + "}, {Op::sub, " - "}, {Op::mul, " * "}, {Op::div, " / "}};
    return value.kind == ValueKind::map && kSigns.contains(value.op) ? kSigns.at(value.op) : nullptr;
  }

  std::string axis_list(AxisSet axes) const {
    std::vector<std::string> names;
    for (int axis : members(axes)) names.push_back(axes_[axis]);
    return with_commas(names);
  }

  std::string element(int buffer, const std::vector<Index>& index, const std::vector<int>& data_dims,
                      const std::vector<int>& data) const {
    std::vector<std::string> dims;
    for (const Index& each : index) dims.push_back(each.format(axes_));
    for (size_t i = 0; i < data.size(); ++i) dims[data_dims[i]] += " + " + operand(data[i]);
    return text(region_.buffers[buffer].name, '[', with_commas(dims), ']');
  }

  std::string term(int id) const { return names_.contains(id) ? names_.at(id) : definition(id); }

  std::string operand(int id) const {
    return infix(region_[id]) && !names_.contains(id) ? text('(', term(id), ')') : term(id);
  }

  std::string definition(int id) const {
    const Value& value = region_[id];
    if (infix(value)) return operand(value.args[0]) + infix(value) + operand(value.args[1]);
    std::vector<std::string> args;
    for (int arg : value.args) args.push_back(term(arg));
    switch (value.kind) {
      case ValueKind::load: return element(value.buffer, value.index, value.gathered, value.args);
      case ValueKind::constant:
        return is_float(value.dtype) ? text(value.scalar.real) : text(value.scalar.integer);
      case ValueKind::position: return text('(', value.index[0].format(axes_), ')');
      case ValueKind::test: return text('(', value.index[0].format(axes_), " >= 0)");
      case ValueKind::state:
      case ValueKind::last: {
        std::vector<std::string> dims;
        for (const Index& each : value.index) dims.push_back(each.format(axes_));
        if (value.kind == ValueKind::last) dims[0] = "last";
        return text("state", value.scalar.integer, '[', with_commas(dims), ']');
      }
      case ValueKind::sort:
      case ValueKind::argsort:
        return text(value_kind_name(value.kind), " over ", axis_list(value.over), " of ", args[0], " at ",
                    value.index[0].format(axes_));
      case ValueKind::reduce:
        return text(value.op == Op::add ? "sum" : op_info(value.op).name, " over ", axis_list(value.over),
                    " of ", args[0]);
      default: return text(op_info(value.op).name, '(', with_commas(args), ')');
    }
  }

  const Region& region_;
  std::vector<std::string> axes_;
  std::map<int, std::string> names_;
};

}  // namespace

std::vector<int> fusion_roots_of(const KNGraph& graph) {
  const ScopedGraph scoped(graph, {});
  const FusionRoots roots(scoped, kMostInlined);
  std::vector<int> nodes;
  for (int root = 0; root < roots.size(); ++root) nodes.push_back(roots[root].node);
  return nodes;
}

std::vector<ListedRegion> list_variants(const KNGraph& graph) {
  const Region written = lower(graph, false);
  std::vector<ListedRegion> listed{{{}, RegionLister(written).run()}};
  for (const Variant& variant : variants_of(written, architectures()[0])) {
    if (!variant.rewrites.empty() && !variant.risky)
      listed.push_back({variant.rewrites, RegionLister(variant.region).run()});
  }
  return listed;
}

}  // namespace pysuper
